"""What has happened: `queries` reads it, `replay` judges it again, and the rest removes it."""
