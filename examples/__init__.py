"""Whole programs written with fvjp. Run one with `python -m examples.NAME`."""
