"""The tuned paths, which only large inputs take, can be exported too."""

import jax
import pytest

from benchmarks.ops import CASES


@pytest.mark.parametrize("name", CASES)
def test_an_op_at_full_size_exports_for_both_platforms(name):
    version = CASES[name].at(CASES[name].sizes[-1]).fvjp

    def loss(varied, fixed):
        return (version.function(*varied, *fixed) ** 2).sum()

    exporter = jax.export.export(jax.jit(jax.grad(loss)), platforms=["cpu", "cuda"])
    exported = exporter(version.varied, version.fixed)
    assert [g.shape for g in exported.out_avals] == [x.shape for x in version.varied]
