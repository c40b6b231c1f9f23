"""The gate. A call's way through it reads in this order:

`request` validates and freezes the call. `check` loads the session and drives the rest: `chain`
runs the hooks and policies, `consent` consults the call's approval, and the effects commit with the
record. The caller gets a `decision`, and runs the tool inside a `run`, which ends in a `report`.

`shadows` keeps shadow plugins from deciding anything, and `pauses` resumes an interrupted call.
"""
