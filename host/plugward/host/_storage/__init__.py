"""From a piece of work to a commit.

Work is a function that reads and writes a `Draft`. The `Engine` runs it in one of three ways:
inside the `Writer`, which commits many drafts at once, or in the caller as `quick` or `slow` work.
"""
