"""The fault campaign: `make faults`. See docs/faults.md.

`campaign` runs `worker` processes on a `site`, and injects faults. The workers note what they
really did in the `ledger`, and `audit` holds that against the store.
"""
