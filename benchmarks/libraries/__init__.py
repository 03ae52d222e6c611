"""The ops that the models call, under PyTorch's names, in each of the three libraries."""
