"""fvjp's speed, memory and accuracy beside plain JAX's and PyTorch's."""
