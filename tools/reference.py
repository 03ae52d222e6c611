"""The op reference: each op's signature and docstring, by family."""

import inspect
import re
import textwrap

import fvjp
from fvjp._core import OPS
from tools.signatures import signature_of

FAMILIES = {
    "Arithmetic": "arithmetic powers exponentials trigonometry special rounding clamps",
    "Comparisons": "comparisons",
    "Activations": "rectifiers sigmoids self_gated softmax",
    "Reductions": "sums prod extrema variance distances sorting",
    "Shapes": "reshaping permuting repeating pieces diagonals padding pixels patches",
    "Indexing": "subscripts gathering scattering masking embedding",
    "Products": "products einsum linear",
    "Convolution and pooling": "convolution max_pooling average_pooling",
    "Normalization and dropout": "normalization dropout",
    "Resampling": "interpolation grids",
    "Attention and recurrence": "attention recurrent",
    "Losses": "classification linear_cross_entropy elementwise_losses",
    "Creation": "creation",
}
"""The modules whose ops each section holds."""

_INTRODUCTION = """\
<!-- Written by `python -m tools.generate` from the ops' docstrings. Do not edit. -->

# Op reference

The {count} ops have PyTorch 2.13's names, parameters and defaults; [porting](porting.md) lists
where they differ. Each is a function of `fvjp`, and a method of `Tensor` if its first argument is a
tensor. Those shown as `Tensor.name` are methods only. In the formulas, `g` is the cotangent of the
result `y`.
"""


def _entry(name: str) -> str:
    parameters = [
        p.replace(annotation=p.empty) for p in signature_of(OPS[name]).parameters.values()
    ]
    if name in vars(fvjp):
        call = f"fvjp.{name}{inspect.Signature(parameters)}"
    elif isinstance(getattr(fvjp.Tensor, name), property):
        call = f"Tensor.{name}"
    else:
        call = f"Tensor.{name}{inspect.Signature(parameters[1:])}"
    text = re.sub(
        "^(Backward:|No gradient)", r"**\1**", inspect.getdoc(OPS[name]) or "", flags=re.M
    )
    call = textwrap.fill(call, 88, subsequent_indent="    ", break_on_hyphens=False)
    return f"### `{name}`\n\n```text\n{call}\n```\n\n{text}\n"


def reference() -> str:
    family_of = {module: title for title, modules in FAMILIES.items() for module in modules.split()}
    sections: dict[str, list[str]] = {title: [] for title in FAMILIES}
    for name in sorted(OPS, key=lambda name: (name.lower(), name)):
        sections[family_of[OPS[name].__module__.rpartition(".")[2]]].append(name)
    parts = [_INTRODUCTION.format(count=len(OPS))]
    for title, names in sections.items():
        parts += [f"## {title}\n", *map(_entry, names)]
    return "\n".join(parts)
