"""Plugward beside its peers and the raw limit. Run it with `make bench`."""
