"""The loops that slide a window over images."""
