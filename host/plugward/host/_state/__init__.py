"""Plugin state: how it is declared, where it is kept, and how plugins reach it.

`sessions` is the one owner of the session record. A `family` is a session with its root, `keyed` is
state under a plugin's own keys, and `handles`, `context` and `transaction` are the ways in.
"""
