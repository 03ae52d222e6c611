"""Fourier transforms: of whole tensors, and of a signal's frames."""
