"""Activations: the nonlinearities of `torch.nn.functional`, and the softmaxes."""
