"""The decision record: what it holds, what is kept out of it, and how it is read back."""
