"""From a configuration to running plugins.

`discovery` finds each plugin, `loader` runs its `register` against an `api`, and the result is one
immutable generation in `registry`. `events`, `services` and `operations` run what it declared.
"""
