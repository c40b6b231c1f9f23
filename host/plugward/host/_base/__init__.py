"""Tools that know nothing of sessions or plugins: limits, shapes, the config and the clock."""
