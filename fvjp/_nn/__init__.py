"""The layers and losses of `torch.nn.functional`, a file a family."""
