"""PyTorch's ops on JAX, each with a hand-written backward rule."""

import importlib
import pkgutil

from fvjp import _nn, _ops
from fvjp._core import OPS, rule  # noqa: F401

for _package in (_ops, _nn):
    for _module in pkgutil.walk_packages(_package.__path__, _package.__name__ + "."):
        try:
            importlib.import_module(_module.name)
        except Exception as _error:
            print(f"fvjp: skipped {_module.name}: {_error!r}")
globals().update({name: f for name, f in OPS.items() if not name.startswith("_")})

for _from, _names in {
    "_tensor": "Tensor tensor float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 bool long half float double int",
    "_transforms": "grad value_and_grad vjp jvp checked",
    "check": "compare",
    "train": "TrainState train_step",
    "weights": "save load from_state_dict to_state_dict",
}.items():
    try:
        _found = vars(importlib.import_module(f"fvjp.{_from}"))
        globals().update({name: _found[name] for name in _names.split() if name in _found})
    except ModuleNotFoundError:
        pass
    except Exception as _error:
        print(f"fvjp: skipped {_from}: {_error!r}")
try:
    from fvjp import init  # noqa: F401
except ImportError:
    pass
