"""Every error input and a seeded share of the samples. `make conformance` runs them all."""

import jax
import jax.numpy as jnp
import pytest

from fvjp._core import OPS
from tests.conformance.calls import variants
from tests.conformance.judge import judge_op
from tests.shares import one_in

SHARE = 1
"""Samples for each op."""


def failures(name, at_most):
    return [f"{v.call}: {v.failure}" for v in judge_op(name, at_most) if v.failure]


@pytest.mark.parametrize("name", one_in(12, filter(variants, sorted(OPS)), "conformance"))
def test_pytorchs_own_samples_pass(name):
    assert failures(name, SHARE) == []


@pytest.mark.parametrize(
    ("name", "faulty", "complaint"),
    [
        ("sin", lambda x: jnp.sin(x) + 1e-7, "as given, result 0"),
        ("sin", lambda x: jnp.sin(x).astype("float32"), "is float32"),
        ("sin", lambda x: jnp.sin(jax.lax.stop_gradient(x)), "as given, gradient 0"),
        ("relu", lambda x: jnp.maximum(x, 0), "on ties, gradient 0"),
        ("t", jnp.transpose, "accepted what PyTorch refuses"),
        ("dot", jnp.dot, "left the refusal to"),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, name, faulty, complaint):
    monkeypatch.setitem(OPS, name, faulty)
    assert any(complaint in failure for failure in failures(name, at_most=None))
