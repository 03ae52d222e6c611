"""What JAX logs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_callbacks() -> Iterator[None]:
    """JAX logs the traceback of a callback that raises, even if the error is then caught."""
    logger = logging.getLogger("jax._src.callback")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
