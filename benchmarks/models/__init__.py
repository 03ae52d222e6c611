"""Whole models, each written once over one of `benchmarks.libraries`, with random weights."""
