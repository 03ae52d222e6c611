"""The process that measures. An allocator is chosen when a process starts, so it is not ours."""

import multiprocessing
import os
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self
from unittest import mock

from benchmarks.jobs import Failure

KEEP_PAGES = {
    "MALLOC_TRIM_THRESHOLD_": str(16 << 30),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",  # Another thread's arena maps anything over 64 MB regardless.
    "MALLOC_TOP_PAD_": str(256 << 20),
}
"""Has glibc reuse what is freed. By default it gives large blocks back, and faults them in anew."""


class Worker:
    """Calls functions by name in one process, so that only it imports JAX and PyTorch."""

    def __init__(self, allocator: str) -> None:
        others = {name: value for name, value in os.environ.items() if name not in KEEP_PAGES}
        # On a GPU, JAX would take most of the memory before PyTorch has asked for any.
        others.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self._environment = others | KEEP_PAGES if allocator == "kept" else others
        self._pool = self._new_pool()

    @staticmethod
    def _new_pool() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def __call__(self, function: str, *args: Any) -> Any:
        """`function` is `module:name`."""
        with mock.patch.dict(os.environ, self._environment, clear=True):
            answer = self._pool.submit(_call, function, *args)  # The first one starts the process.
        try:
            return answer.result()
        except BrokenProcessPool:
            self._pool = self._new_pool()
            raise Failure("the process that was measuring it died") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown()


def _call(function: str, *args: Any) -> Any:
    return pkgutil.resolve_name(function)(*args)
