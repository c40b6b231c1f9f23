"""From a piece of work to a commit.

Work reads and writes a `Draft`. The `Engine` decides where the work runs and when it must run
again, and the `Writer` commits many drafts at once. `layout` says what is stored under which key.
"""
