"""Single ops, forward and backward. Each file's `CASES` are found by themselves."""
