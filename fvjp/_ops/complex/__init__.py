"""Complex numbers: their parts, their polar form and conjugates."""
