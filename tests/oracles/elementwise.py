"""PyTorch's own `hardsigmoid` has a float32 1/6 in its gradient, even in float64."""

import torch

ORACLES = {"hardsigmoid": lambda x: torch.nn.functional.relu6(x + 3) / 6}
