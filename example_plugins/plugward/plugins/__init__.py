"""The bundled plugins. Each imports `plugward.sdk` and nothing else of ours."""
