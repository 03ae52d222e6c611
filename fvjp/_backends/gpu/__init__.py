"""Bodies for a GPU."""
