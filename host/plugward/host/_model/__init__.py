"""Plain data and pure rules: what is stored, what is recorded, and what an approval means."""
