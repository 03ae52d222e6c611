"""Random ops: draws, and layers that draw. Each takes a JAX random key."""
