"""The error for what a module does and a JAX function cannot."""


class ConversionError(NotImplementedError):
    """A PyTorch module does something that cannot be converted.

    The message gives the cause, the submodule's path, the source line and what to do.
    """

    # It is no `TypeError`, since PyTorch's operators swallow those.

    def __init__(self, cause: str, place: object = "", remedy: str = "") -> None:
        super().__init__("\n".join(filter(None, [cause, str(place), remedy])))
