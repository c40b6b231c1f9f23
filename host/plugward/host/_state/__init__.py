"""Plugin state: how it is declared, kept in a session, and reached by handles and contexts."""
