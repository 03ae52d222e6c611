"""Faster bodies for kernels, a folder a platform. They import formulas, and never the reverse."""
