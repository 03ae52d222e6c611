"""Run `python -m tools.generate` after changing an op's signature or docstring."""

from pathlib import Path

from tools import reference, stubs

ROOT = Path(__file__).parents[1]
FILES = {
    "fvjp/_functions.pyi": stubs.functions,
    "fvjp/_tensor/methods.pyi": stubs.methods,
    "docs/ops.md": reference.reference,
}

if __name__ == "__main__":
    for name, content in FILES.items():
        (ROOT / name).write_text(content(), encoding="utf-8")
