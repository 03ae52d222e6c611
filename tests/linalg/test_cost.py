"""What a gradient saves and which factorizations it runs, read off the program."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp
from fvjp import linalg

A = jax.ShapeDtypeStruct((3, 8, 8), jnp.float32)


def saved_floats(function):
    return sum(
        x.size for x in jax.tree.leaves(jax.eval_shape(lambda a: jax.vjp(function, a)[1], A))
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda library, a: library.cholesky(a),
        lambda library, a: library.solve(a, a[..., :1]),
        lambda library, a: library.inv(a),
        lambda library, a: library.det(a),
        lambda library, a: library.slogdet(a),
        lambda library, a: library.eigh(a),
        lambda library, a: library.svd(a, False),
    ],
    ids=["cholesky", "solve", "inv", "det", "slogdet", "eigh", "svd"],
)
def test_a_rule_saves_less_than_autodiff(call):
    assert saved_floats(lambda a: call(linalg, a)) < saved_floats(lambda a: call(jnp.linalg, a))


def test_bags_of_a_matrix_save_only_their_indices():
    table, indices = jnp.ones((7, 3)), jnp.zeros((5, 11), int)
    pullback = jax.jit(lambda w, i: jax.vjp(lambda w: fvjp.embedding_bag(i, w), w)[1])(
        table, indices
    )
    assert sum(x.size for x in jax.tree.leaves(pullback)) == indices.size


def factorizations(function):
    """LAPACK's routines that the compiled program always runs, and not in a branch."""
    entry = jax.jit(function).lower(A).compile().as_text().partition("\nENTRY")[2]
    return re.findall(r'custom_call_target="lapack_s(?!trsm)(\w+)_ffi"', entry)


@pytest.mark.parametrize(
    ("function", "routine"),
    [(linalg.det, "getrf"), (linalg.svdvals, "gesdd"), (linalg.pinv, "gesdd")],
    ids=["det", "svdvals", "pinv"],
)
def test_a_value_and_its_gradient_take_one_factorization_also_under_vmap(function, routine):
    both = jax.vmap(jax.value_and_grad(lambda a: function(a).sum()))
    assert factorizations(both) == [routine]


def test_an_export_with_a_symbolic_batch_traces():
    def loss(a):
        solved = linalg.solve(linalg.matrix_exp(a), linalg.pinv(a)) @ linalg.eigh(a).eigenvectors
        return linalg.det(solved).sum() + linalg.solve(a[0], linalg.cholesky_ex(a).L).sum()

    like = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), 4, 4), jnp.float32)
    assert jax.export.export(jax.jit(jax.grad(loss)))(like).out_avals[0].shape == like.shape


@pytest.mark.parametrize("rows", [20, 130])
def test_a_batch_of_systems_is_not_shared_out_to_threads_that_may_all_be_waiting(rows):
    identity = np.broadcast_to(np.eye(rows, dtype="f"), (37, rows, rows))
    a = np.random.default_rng(0).standard_normal(identity.shape, np.float32) + rows * identity
    solve = jax.jit(fvjp.linalg.solve)
    np.testing.assert_allclose(solve(a, a), identity, atol=1e-5)
    lines = solve.lower(a, a).as_text().splitlines()
    calls = [line for line in lines if "@lapack_strsm" in line or "@fvjp__substitute" in line]
    assert calls and not any("@lapack" in line and f"37x{rows}x" in line for line in calls)
