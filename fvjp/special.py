"""The ops of `torch.special`. `python -m tools.generate` writes the stub beside this file."""

from fvjp._functions import export

export("special", globals())
