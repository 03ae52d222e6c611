"""Every body of every kernel equals its formula, compiled as users compile it."""

import jax
import pytest

from fvjp._core.kernel import KERNELS
from tests.backends.cases import CASES, MAPPED
from tests.backends.comparing import TOLERANCES, assert_agree, inputs, lowered

PLATFORMS = sorted({platform for kernel in KERNELS.values() for platform in kernel.bodies})


@pytest.mark.parametrize(
    "dtypes",
    [("float32", "bfloat16"), pytest.param(("float64", "float16"), marks=pytest.mark.slow)],
    ids=" and ".join,
)
@pytest.mark.parametrize("case", CASES + MAPPED, ids=repr)
def test_each_body_equals_its_formula(case, dtypes):
    compared, on_gpu = 0, jax.default_backend() == "gpu"  # Where the CPU's bodies cannot run.
    platforms = ["gpu"] if on_gpu else PLATFORMS
    for dtype in dtypes:
        with jax.enable_x64(dtype == "float64"):
            programs = [lowered(case, dtype, platform) for platform in platforms]
            bodies = [(program.compile(), used) for program, used in programs if used]
            formula = bodies and lowered(case, dtype, None)[0].compile()
            for body, used in bodies:
                compared += 1
                for kind, xs in inputs(case, dtype):
                    label = f"{used}, {dtype}, {kind}"
                    assert_agree(body(xs), formula(xs), TOLERANCES[dtype], label)
    assert compared or on_gpu or "float32" not in dtypes, "the case reaches no body"


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_cases_reach_every_body(platform):
    missing = {name for name, kernel in KERNELS.items() if platform in kernel.bodies}
    missing.discard("evaluate_fused")  # No op calls it. It is in `test_fusing.py`.
    for dtype in ("float32", "bfloat16"):
        for case in CASES + MAPPED:
            if missing:
                missing -= lowered(case, dtype, platform)[1]
    assert not missing
