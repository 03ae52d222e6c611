"""Runs a suite's cases, and words its score for the manual."""

import textwrap
import warnings
from collections import Counter

import jax

import fvjp
from tests.convert import architectures, samples
from tools.pages import table

AGREE, DRAW, REFUSED, FAIL = "agree", "draw numbers", "refused", "fail"
SUITES = {
    "architectures": (architectures.BUILDERS, lambda name: [name], architectures.check),
    "modules": (samples.MODULES, samples.of_module, samples.check),
    "ops": (samples.OPS, samples.of_op, samples.check),
}
"""The names in each, the cases of a name, and the check of a case."""


def verdicts(suite, name):
    warnings.simplefilter("ignore")
    _, cases, check = SUITES[suite]
    found = Counter()
    for case in cases(name):
        try:
            found[DRAW if check(case) is False else AGREE] += 1
        except Exception as error:
            verdict = REFUSED if isinstance(error, fvjp.ConversionError) else FAIL
            found[verdict] += 1
            print(f"{verdict}: {getattr(case, 'label', case)}: {textwrap.shorten(str(error), 200)}")
    jax.clear_caches()
    print(f"{name}: {dict(found)}", flush=True)
    return found


def summary(suite, results):
    total = sum(results.values(), Counter())
    if suite == "architectures":
        rows = [
            [kind, ", ".join(name + " (differs)" * (not results[name][AGREE]) for name in names)]
            for kind, names in architectures.ARCHITECTURES.items()
        ]
        score = f"{total[AGREE]} of these {total.total()} agree with PyTorch."
        return f"{score}\n\n{table(['kind', 'architectures'], 'll', rows)}"
    verdicts = AGREE, DRAW, REFUSED, FAIL
    counts = len(results), total.total(), *(total[verdict] for verdict in verdicts)
    parts = [table([suite, "samples", *verdicts], "r" * 6, [[f"{n:,}" for n in counts]])]
    for verdict, start in {REFUSED: "Refused", FAIL: "Failing"}.items():
        if names := [f"`{name}`" for name, found in results.items() if found[verdict]]:
            parts.append(
                textwrap.fill(f"{start}, in some or all samples: {', '.join(names)}.", 100)
            )
    return "\n\n".join(parts)
