"""Losses: over classes, and element by element."""
