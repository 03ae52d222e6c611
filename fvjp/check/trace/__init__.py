"""Traces the user's function, and compiles the programs that the later stages run."""
