"""Keeps `make test` within minutes. `make test-all` runs what it leaves out."""

import zlib

import pytest


def one_in(count, names, sweep):
    """The names as parameters, all but about one in `count` marked slow.

    Each sweep takes other names, and a new name does not change which.
    """

    def is_taken(name):
        return zlib.crc32(f"{sweep} {name}".encode()) % count == 0

    return [pytest.param(name, marks=() if is_taken(name) else pytest.mark.slow) for name in names]
