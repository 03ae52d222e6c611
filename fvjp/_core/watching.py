"""The one gate that every op's call passes, where `fvjp.checked` can watch it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax

from fvjp._core.errors import BAD_INPUT, blame

Run = Callable[[Sequence[Any], dict[str, Any]], Any]
Hook = Callable[[str, Run, Sequence[Any], dict[str, Any]], Any]


class _Watcher:
    def __init__(self) -> None:
        # User contexts are part of `jit`'s cache key, so no unwatched trace is reused.
        self.hook = jax.make_user_context(None)
        """Makes each call in place of `call`, if set."""
        self.place = jax.make_user_context("")
        """The watched op and the user's line, to start a check's message with."""
        self.collects = jax.make_user_context(False)
        """Whether `with_faults` gathers the faults that would otherwise stop the program."""
        self.source = ContextVar("source", default="")
        """The user's line, where that is not on the stack, as for a converted module's op."""

    def call(self, name: str, run: Run, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        hook: Hook | None = self.hook.value
        try:
            return run(args, kwargs) if hook is None else hook(name, run, args, kwargs)
        except BAD_INPUT as error:
            blame(error, name)
            raise

    @contextmanager
    def paused(self, place: str = "") -> Iterator[None]:
        """Let calls through unwatched. Their own checks stay on if they have a `place` to name."""
        with self.hook(None), self.place(place), self.collects(False):
            yield


watcher = _Watcher()
