"""The tuned paths, which only large inputs take, can be exported too."""

import jax
import pytest

from benchmarks.catalogue import cases

OPS = [name for name, case in cases().items() if case.group in ("layers", "reductions")]


@pytest.mark.parametrize("name", OPS)
def test_an_op_at_full_size_exports_for_both_platforms(name):
    case = cases()[name]
    program = case.at([*case.sizes][-1]).contestants["fvjp"]("float32")
    exported = jax.export.export(program.jitted, platforms=["cpu", "cuda"])(*program.args)
    varied, _, g = program.args
    assert [x.shape for x in exported.out_avals] == [x.shape for x in jax.tree.leaves((g, varied))]
