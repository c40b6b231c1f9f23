"""The real coding agents, offline against a scripted model. Only `make agents` runs these."""
