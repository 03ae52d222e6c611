"""The op reference: each op's signature and docstring, by family."""

import importlib
import inspect
import re
import textwrap
from itertools import groupby

from fvjp._core import OPS
from fvjp._core.registry import DECLARATIONS
from tools.signatures import signature_of

_INTRODUCTION = """\
<!-- Written by `python -m tools.generate` from the ops' docstrings. Do not edit. -->

# Op reference

The {count} ops have PyTorch 2.13's names, parameters and defaults; [porting](porting.md) lists
where they differ. Each is a function of `fvjp`, and a method of `Tensor` if its first argument is a
tensor. Those shown as `Tensor.name` are methods only. In the formulas, `g` is the cotangent of the
result `y`. For [complex numbers](complex.md) they follow JAX's convention.
"""


def _entry(name: str) -> str:
    op = DECLARATIONS[name]
    parameters = [
        p.replace(annotation=p.empty) for p in signature_of(op.function).parameters.values()
    ]
    if not name.startswith("Tensor."):
        call = f"fvjp.{name}{inspect.Signature(parameters)}"
    else:
        call = name + ("" if op.method == "property" else str(inspect.Signature(parameters[1:])))
    text = re.sub(
        "^(Backward:|No gradient)", r"**\1**", inspect.getdoc(op.function) or "", flags=re.M
    )
    if op.takes_complex:
        text += "\n\nTakes complex numbers."
    if op.names[1:]:
        text += f"\n\nAlso named {', '.join(f'`{alias}`' for alias in op.names[1:])}."
    call = textwrap.fill(call, 88, subsequent_indent="    ", break_on_hyphens=False)
    return f"### `{name}`\n\n```text\n{call}\n```\n\n{text}\n"


def _family(name: str) -> str:
    """The title that the docstring of the op's folder starts with."""
    folder = importlib.import_module(OPS[name].__module__.rpartition(".")[0])
    return (folder.__doc__ or "").partition(":")[0]


def reference() -> str:
    parts = [_INTRODUCTION.format(count=len(OPS))]
    for title, names in groupby(sorted(OPS, key=lambda n: (_family(n), n.lower(), n)), _family):
        parts += [f"## {title}\n", *map(_entry, names)]
    return "\n".join(parts)
