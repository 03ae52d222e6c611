"""The ops of `torch.linalg`. `python -m tools.generate` writes the stub beside this file."""

from fvjp._functions import export

export("linalg", globals())
