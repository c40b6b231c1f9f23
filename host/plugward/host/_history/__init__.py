"""The decision log: `queries` reads it, `pruning` shortens it, and `replay` judges it again."""
