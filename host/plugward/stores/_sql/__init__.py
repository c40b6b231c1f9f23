"""What the SQLite and PostgreSQL stores have in common.

`rows` turns rows into values and checks their checksums. `labels` says what the log's index holds,
and `search` reads it. `store` is the base class, which fills the index and finishes an upgrade.
"""
