"""Approvals: `ledger` keeps the books in a draft, and `api` serves the operator."""
