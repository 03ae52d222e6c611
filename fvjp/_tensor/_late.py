from typing import Any

from fvjp._core import OPS


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    name = {"getitem": "__getitem__"}.get(name, name)
    return lambda *args, **kwargs: OPS[name](*args, **kwargs)
