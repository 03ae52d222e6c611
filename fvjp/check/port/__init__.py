"""PyTorch as the reference."""
