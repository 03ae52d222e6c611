"""Every body of every kernel equals its formula, compiled as users compile it."""

import jax
import pytest

from fvjp._core.kernel import KERNELS
from tests.backends.cases import CASES, MAPPED
from tests.backends.comparing import TOLERANCES, assert_agree, inputs, lowered

PLATFORMS = sorted({platform for kernel in KERNELS.values() for platform in kernel.bodies})
ON_GPU = jax.default_backend() == "gpu"
"""There the CPU's bodies cannot run."""


def compared_bodies(case, dtype):
    """How many platforms have bodies for the case, once each is found equal to the formulas."""
    with jax.enable_x64(dtype == "float64"):
        programs = [lowered(case, dtype, p) for p in (["gpu"] if ON_GPU else PLATFORMS)]
        bodies = [(program.compile(), used) for program, used in programs if used]
        formula = bodies and lowered(case, dtype, None)[0].compile()
        for body, used in bodies:
            for kind, xs in inputs(case, dtype):
                assert_agree(body(xs), formula(xs), TOLERANCES[dtype], f"{used}, {dtype}, {kind}")
    return len(bodies)


@pytest.mark.parametrize("case", CASES + MAPPED, ids=repr)
def test_each_body_equals_its_formula(case):
    reached = compared_bodies(case, "float32") or compared_bodies(case, "bfloat16")
    assert reached or ON_GPU, "the case reaches no body"


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
@pytest.mark.parametrize("case", CASES + MAPPED, ids=repr)
def test_each_body_equals_its_formula_in_the_other_dtypes(case, dtype):
    compared_bodies(case, dtype)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_cases_reach_every_body(platform):
    missing = {name for name, kernel in KERNELS.items() if platform in kernel.bodies}
    # A step calls these, and no op.
    missing -= {"evaluate_fused", "signal_after", "recalled", "evaluate_chain"}
    for dtype in ("float32", "bfloat16"):
        for case in CASES + MAPPED:
            if missing:
                missing -= lowered(case, dtype, platform)[1]
    assert not missing
