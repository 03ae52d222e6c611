"""A pure program of ops, and how JAX runs it. It knows no particular op."""
