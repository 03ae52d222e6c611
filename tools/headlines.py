"""The README's figures, read from the pages that hold them with their method."""

import re
import textwrap

from fvjp._core import OPS
from tools.pages import ROOT, filled


def _found(page: str, pattern: str) -> tuple[str, ...]:
    match = re.search(pattern, (ROOT / "docs" / f"{page}.md").read_text("utf-8"))
    if not match:
        raise ValueError(f"{page}.md no longer says {pattern}")
    return match.groups()


def _gradients() -> str:
    count, ours, torch, jax = _found(
        "accuracy", r"Of (\d+) functions, .* off in (\d+), PyTorch in (\d+) and JAX in (\d+)"
    )
    return (
        "**Right gradients.** Ties, kinks and extremes keep their conventions under every JAX "
        f"transformation. Of {count} elementwise functions, fvjp has {ours} with a float32 "
        f"gradient more than [8 rounding units](docs/accuracy.md) off, PyTorch {torch} and "
        f"JAX {jax}."
    )


def _meaning() -> str:
    total, same, different = _found("conformance", r"\| samples \| (\S+) \| (\S+) \| (\S+) \|")
    agree, tried = _found("converting", r"(\d+) of these (\d+) agree")
    return (
        f"**PyTorch's meaning.** {len(OPS)} ops. Of PyTorch's own {total} test samples for them, "
        f"{same} agree and {different} [differ on purpose](docs/conformance.md). Of {tried} "
        f"architectures that we chose, {agree} [convert and agree](docs/converting.md#coverage)."
    )


def _speed() -> str:
    def mean(dtype: str, peer: str) -> str:
        row = rf"\| training, {dtype} \|(?:.*\n)*?.*?speed vs {peer} \|.*\| (\S+)× \| \S+ \|"
        return _found("speed", row)[0]

    return (
        "**Fast steps.** On two CPU cores, the training steps of [our benchmark](docs/speed.md) "
        f"run at {mean('float32', 'PyTorch.s best')} times the speed of PyTorch at its best in "
        f"float32 and {mean('bfloat16', 'PyTorch.s best')} times in bfloat16, and at "
        f"{mean('float32', 'JAX')} and {mean('bfloat16', 'JAX')} times plain JAX's. These are "
        "geometric means, and depend on the processor and the allocator. Transformers gain most, "
        "and convolutional networks least."
    )


def _checker() -> str:
    rules, alarms = _found("checking", r"on (\d+) rules of other libraries.\sIt raises (.*?)\.")
    return (
        "**A checker that looks for trouble.** `fvjp.compare` searches ties, extremes, shapes and "
        "options for a wrong gradient, shrinks what it finds, and names the layer where a port "
        f"leaves its original. On [{rules} rules of other libraries](docs/checking.md#score), "
        f"which it was developed against, it raises {alarms}."
    )


def readme() -> str:
    claims = _gradients(), _meaning(), _speed(), _checker()
    lines = [
        textwrap.fill(f"- {c}", 100, subsequent_indent="  ", break_on_hyphens=False) for c in claims
    ]
    return filled(ROOT / "README.md", {"headlines": "\n".join(lines)})
