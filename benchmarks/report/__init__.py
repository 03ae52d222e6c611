"""The figures for the terminal and for the manual. Nothing here imports JAX or PyTorch."""
