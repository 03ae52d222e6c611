"""Every op that is a function of `fvjp`. `python -m tools.generate` writes the stub beside it."""

import importlib
import pkgutil
from typing import Any

from fvjp import _ops
from fvjp._backends import cpu, gpu
from fvjp._core.registry import declared_in

for _package in (_ops, cpu, gpu):
    for _module in pkgutil.walk_packages(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_module.name)


def export(namespace: str, names: dict[str, Any]) -> None:
    """Put the ops of `namespace` among a module's `names`."""
    ops = {name: op.function for name, op in declared_in(namespace).items()}
    names.update(ops, __all__=[*ops])


export("", globals())
