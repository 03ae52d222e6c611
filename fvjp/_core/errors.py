"""Errors, and the op's name on them, so that the code that raises one need not know it."""


class IntegerOverflow(OverflowError, ValueError):
    """A value does not fit the 32 bits that stand in for PyTorch's 64."""


BAD_INPUT = (ValueError, IndexError, TypeError, IntegerOverflow)


def blame(error: Exception, name: str) -> None:
    """Start the message with `name`, in place of that of any op which `name` is spelled with."""
    if type(error) in BAD_INPUT:
        cause = error.__dict__.setdefault("_cause", str(error))
        error.args = (cause if cause.startswith(f"{name}()") else f"{name}: {cause}",)
