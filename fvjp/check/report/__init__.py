"""What `compare` returns, and how it is shown."""
