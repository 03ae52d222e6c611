"""Sample calls of every op, a table a family. They drive `fvjp compare` and the tests.

An op's first sample is its representative: small, with every differentiable argument.
"""

import importlib
import pkgutil

from fvjp._samples.sample import Sample

SAMPLES: dict[str, list[Sample]] = {}

for _module in pkgutil.iter_modules(__path__):
    for _sample in getattr(importlib.import_module(f"{__name__}.{_module.name}"), "TABLE", ()):
        SAMPLES.setdefault(_sample.op, []).append(_sample)
