"""Approvals: `rules` decides, `ledger` keeps the books in a draft, `api` serves the operator."""
