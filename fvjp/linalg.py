"""The ops of `torch.linalg`. `python -m tools.generate` writes the stub beside this file."""

from fvjp._core.errors import LinAlgError as LinAlgError
from fvjp._functions import export

export("linalg", globals())
