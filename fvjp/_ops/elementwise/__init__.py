"""Elementwise: arithmetic, comparisons and the functions of one number."""
