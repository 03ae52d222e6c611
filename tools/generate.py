"""Run `python -m tools.generate` after changing an op's signature or docstring, or a figure."""

from collections.abc import Callable
from functools import partial

from tools import headlines, reference, stubs
from tools.pages import ROOT

FILES: dict[str, Callable[[], str]] = {
    "fvjp/_functions.pyi": stubs.functions,
    **{f"fvjp/{name}.pyi": partial(stubs.functions, name) for name in ("linalg", "fft", "special")},
    "fvjp/_tensor/methods.pyi": stubs.tensor_methods,
    "docs/ops.md": reference.reference,
    "README.md": headlines.readme,
}

if __name__ == "__main__":
    for name, content in FILES.items():
        (ROOT / name).write_text(content(), encoding="utf-8")
