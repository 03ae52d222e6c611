"""ATen, the library of ops beneath PyTorch, in terms of fvjp."""
