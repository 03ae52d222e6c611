import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import fvjp
from tests.oracles import assert_same, jax_results, torch, torch_results


def draw(shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


@given(mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, min_side=0))
def test_matmul_broadcasts_as_in_pytorch(x64, shapes):
    arrays = draw(shapes.input_shapes)
    assert_same(jax_results(fvjp.matmul)(arrays), torch_results(torch.matmul, arrays))


@st.composite
def equations(draw):
    """An equation with repeated letters and ellipses, and shapes of which some dims broadcast."""
    sizes = {letter: draw(st.sampled_from([2, 3, 0])) for letter in "abZ"} | {"c": 4, ".": 2}
    terms, shapes = [], []
    for _ in range(draw(st.integers(1, 5))):
        letters = draw(st.lists(st.sampled_from("abcZ"), max_size=3))
        if draw(st.booleans()):
            letters.insert(draw(st.integers(0, len(letters))), ".")
        stretched = draw(st.sampled_from("abc.-"))
        terms.append("".join(letters).replace(".", "..."))
        shapes.append([1 if letter == stretched else sizes[letter] for letter in letters])
    kept = draw(st.permutations(sorted(set("".join(terms)) - {","})))[: draw(st.integers(0, 3))]
    result = draw(st.sampled_from(["", "->" + "".join(kept).replace(".", "...")]))
    return ",".join(terms) + result, shapes


@settings(max_examples=40)
@given(equations())
def test_any_einsum_is_pytorchs(x64, case):
    equation, arrays = case[0], draw(case[1])
    want = torch_results(lambda *xs: torch.einsum(equation, *xs), arrays)
    assert_same(jax_results(lambda *xs: fvjp.einsum(equation, *xs))(arrays), want)


def flops(function, *shapes):
    arrays = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return jax.jit(function).lower(*arrays).cost_analysis()["flops"]


def test_einsum_contracts_in_the_cheapest_order():
    n = 100
    chain = flops(lambda *xs: fvjp.einsum("ij,jk,k->i", *xs), (n, n), (n, n), (n,))
    assert chain == 2 * (2 * n * n)


@pytest.mark.parametrize(
    "layer",
    [
        lambda w, x: fvjp.linear(x, w, w[0]),
        lambda w, x: fvjp.matmul(w, x),
        lambda w, x: fvjp.einsum("ij,j", w, x),
        lambda w, x: fvjp.embedding(x[:2].astype(int), w, padding_idx=0),
        lambda w, x: fvjp.gather(w, 1, x[:, None].astype(int)),
    ],
)
def test_a_shared_weight_gets_no_gradient_for_each_example(layer):
    def loss(w, xs):
        return (jax.vmap(jax.vmap(layer, (None, 0)), (None, 0))(w, xs) ** 2).sum()

    program = jax.jit(jax.grad(loss)).lower(jnp.ones((7, 7)), jnp.ones((3, 5, 7))).as_text()
    assert "<7x7x" in program
    assert "x7x7x" not in program


def test_a_wide_layer_has_pytorchs_gradients_for_each_example(x64):
    x, weight = draw([(2, 3, 515), (5, 515)])
    grads = jax.vmap(jax.grad(lambda w, x: (fvjp.linear(x, w) ** 2).sum()), (None, 0))(weight, x)
    np.testing.assert_allclose(grads, 2 * (x @ weight.T).mT @ x, 1e-9)


def test_half_precision_is_rounded_once_after_scaling_and_adding():
    a = jnp.full((1, 4), 200, jnp.float16)
    assert fvjp.addmm(jnp.float16(-20000), a, a.T, alpha=0.25).item() == 20000


def test_beta_zero_ignores_nan():
    assert fvjp.addmm(jnp.nan, jnp.ones((1, 2)), jnp.ones((2, 1)), beta=0).item() == 2


def test_products_ask_for_full_precision_unless_the_user_chose_another():
    def program():
        step = jax.jit(jax.value_and_grad(lambda x: fvjp.matmul(x, x).sum()))
        return step.lower(jnp.ones((2, 2))).as_text()

    assert program().count("precision = [HIGHEST, HIGHEST]") == 3
    with jax.default_matmul_precision("bfloat16"):
        assert "HIGHEST" not in program()


X = np.ones((2, 3), np.float32)


def test_einsum_mixes_dtypes_where_there_is_no_matrix_product():
    np.testing.assert_array_equal(
        fvjp.einsum("i,jk->ij", np.arange(2), X / 2), [[0, 0], [1.5, 1.5]]
    )
    with pytest.raises(TypeError, match="one dtype"):
        fvjp.einsum("i,ik->k", np.arange(2), X)


@pytest.mark.parametrize(
    ("name", "args", "error", "cause"),
    [
        ("matmul", (X, X), ValueError, r"input of shape \(2, 3\) and other of shape \(2, 3\)"),
        ("matmul", (X[:, :1], X), ValueError, "1 and 2 differ"),
        ("matmul", (X, 2.0), ValueError, "at least one dim"),
        ("matmul", (np.stack([X] * 2), np.stack([X.T] * 3)), ValueError, "batch dims"),
        ("matmul", (X, X.T.astype(np.float16)), TypeError, "one dtype"),
        ("mm", (X, X[0]), ValueError, "mat2 must be 2-d"),
        ("bmm", (X[None], np.stack([X.T] * 2)), ValueError, "same batch size"),
        ("addmm", (X, X, X.T), ValueError, r"does not broadcast to the result, \(2, 2\)"),
        ("tensordot", (X, X, 1), ValueError, "differ"),
        ("linear", (X, X.T), ValueError, "2 in_features"),
        ("linear", (X, X, X[0]), ValueError, "bias of shape"),
        ("einsum", ("ij,jk", X), ValueError, "term"),
        ("einsum", ("i", X), ValueError, "does not fit"),
        ("einsum", ("i1", X), ValueError, "letters"),
        ("einsum", ("ij,jk", X, X), ValueError, "'j' has different sizes"),
        ("einsum", ("ii", X[:1]), ValueError, "'i' has different sizes"),
        ("einsum", ("ij->k", X), ValueError, "letters of the operands"),
        ("einsum", (X, [0, 52]), ValueError, "from 0 to 51"),
    ],
)
def test_bad_input_is_refused_in_the_users_terms(name, args, error, cause):
    with pytest.raises(error, match=f"^{name}: .*{cause}"):
        getattr(fvjp, name)(*args)
