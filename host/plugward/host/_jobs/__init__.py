"""Durable jobs. `queue` keeps them, `events` makes them of events, and `runner` runs them."""
