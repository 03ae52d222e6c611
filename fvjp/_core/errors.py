"""Errors, and the op's name on them, so that the code that raises one need not know it."""

import numpy as np


class IntegerOverflow(OverflowError, ValueError):
    """A value does not fit the 32 bits that stand in for PyTorch's 64."""


class LinAlgError(np.linalg.LinAlgError, RuntimeError):
    """A matrix is singular, or not positive definite. It is caught as NumPy's or PyTorch's is."""

    __module__ = "fvjp.linalg"


BAD_INPUT = (ValueError, IndexError, TypeError, IntegerOverflow, LinAlgError)


def blame(error: Exception, name: str) -> None:
    """Start the message with `name`, in place of that of any op which `name` is spelled with."""
    if type(error) in BAD_INPUT:
        cause = error.__dict__.setdefault("_cause", str(error))
        error.args = (cause if cause.startswith(f"{name}()") else f"{name}: {cause}",)
