"""The ops of `torch.fft`. `python -m tools.generate` writes the stub beside this file."""

from fvjp._functions import export

export("fft", globals())
