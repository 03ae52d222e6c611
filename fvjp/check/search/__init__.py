"""Makes the inputs to try."""
