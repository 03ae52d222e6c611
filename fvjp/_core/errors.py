"""Puts the op's name on an error, so that the code that raises it need not know the name."""

BAD_INPUT = (ValueError, IndexError, TypeError)


def blame(error: Exception, name: str) -> None:
    """Start the message with `name`, in place of that of any op which `name` is spelled with."""
    if type(error) in BAD_INPUT:
        cause = error.__dict__.setdefault("_cause", str(error))
        error.args = (cause if cause.startswith(f"{name}()") else f"{name}: {cause}",)
