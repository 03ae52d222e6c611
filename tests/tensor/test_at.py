"""`x.at[index]` against PyTorch's assignment, and what bad indices and values get."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fvjp
from fvjp import tensor as T

X = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)
NA = -(2**31)
INDICES = {
    "i": np.array(-2),
    "rows": np.array([2, 0]),
    "grid": np.array([[1], [0]]),
    "mask": np.array([True, False, True]),
    "wide": X[0] % 3 == 0,
    "flag": np.array(True),
}
WRITES = [
    ("1", (3, 4)),
    ("...", (1, 1, 3, 1)),
    (":, 1:, ::3", (2, 2)),
    ("-1, None, 2:1", ()),
    (":, :, i", (2, 3)),
    ("1, :2, i", (2,)),
    (":, rows", (2, 4)),
    ("0, rows, 1::2", (2, 2)),
    ("grid, :, rows", (2, 2, 3)),
    ("None, 1, :, [3, 1]", (3, 2)),
    (":, mask", (4,)),
    ("1:, mask, ::2", (2, 1)),
    (":, wide", (4,)),
    ("0, wide", ()),
    ("flag", (4,)),
]


def indexer(subscript):
    return eval(f"lambda {', '.join(INDICES)}: np.s_[{subscript}]")


@pytest.mark.parametrize("how", ["set", "add"])
@pytest.mark.parametrize(("subscript", "shape"), WRITES, ids=[s for s, _ in WRITES])
def test_a_write_is_pytorchs_with_known_and_with_traced_indices(subscript, shape, how):
    torch = pytest.importorskip("torch")
    values = -np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)
    x, v = (torch.tensor(a, requires_grad=True) for a in (X, values))
    key = indexer(subscript)(*map(torch.tensor, INDICES.values()))
    expected = x.clone()
    expected[key] = v if how == "set" else x[key] + v
    expected.backward(torch.tensor(X[::-1].copy()))

    def write(x, v, *indices):
        return getattr(x.at[indexer(subscript)(*indices)], how)(v)

    @jax.jit
    def traced(*indices):
        y, pullback = fvjp.vjp(lambda x, v: write(x, v, *indices), T(X), T(values))
        return y, *pullback(X[::-1])

    assert_array_equal(write(T(X), values, *INDICES.values()), expected.detach(), strict=True)
    for got, want in zip(traced(*INDICES.values()), (expected.detach(), x.grad, v.grad)):
        assert_array_equal(got, want, strict=True)


def test_a_known_mask_may_stand_beside_other_indices():
    expected, key = X.copy(), np.s_[[1, 0], INDICES["mask"]]
    expected[key] = X[0, :2]
    assert_array_equal(T(X).at[key].set(X[0, :2]), expected)
    with pytest.raises(TypeError, match="only tensor in the subscript"):
        jax.jit(lambda mask: T(X).at[[1, 0], mask].set(0))(INDICES["mask"])


def test_of_repeated_writes_the_last_stays_and_repeated_additions_add_up():
    x, v = fvjp.zeros(2), T([1.0, 2.0, 4.0])
    y, pullback = fvjp.vjp(lambda v: x.at[[1, -1, 0]].set(v), v)
    assert (y.tolist(), pullback(T([8.0, 16.0]))[0].tolist()) == ([4, 2], [0, 16, 8])
    assert x.at[[1, -1, 0]].add(v).tolist() == [4, 3]


def test_a_write_has_second_derivatives_and_maps_over_positions():
    def loss(v, i):
        return (T(X[0]).at[::2, 1::2].set(v).at[1, i].add(v * v) ** 2).sum().data

    curvature = jax.vmap(jax.hessian(loss), (None, 0))(2.0, np.array([0, 3]))
    assert_array_equal(curvature, 8 + 4 * X[0, 1, [0, 3]] + 12 * 2.0**2)


@pytest.mark.parametrize("subscript", [":, :, i", "1, :, i + fvjp.arange(2)", ":, 3, 1:5"])
def test_a_donated_cache_is_written_in_place(subscript):
    write = eval(f"lambda cache, i, v: cache.at[{subscript}].set(v)")
    cache = fvjp.zeros(2, 4, 256, 32)
    compiled = jax.jit(write, donate_argnums=0).lower(cache, 5, fvjp.ones(32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < cache.numel() // 8
    assert ("scatter" in jax.jit(write).lower(cache, 5, 1.0).as_text()) == ("i" in subscript)


def test_a_loop_over_positions_compiles_once(caplog):
    x = T(X).at[0, 1:3].set(5)
    with jax.log_compiles():
        assert x.at[1, :2].set(7)[1, 0, 0].item() == 7
    assert not [record for record in caplog.records if "_assign" in record.getMessage()]


def test_an_index_out_of_range_raises_or_spoils_the_write_and_its_gradients():
    with pytest.raises(IndexError, match=r"^at\[...\].set: index 3 is out of range"):
        T(X).at[:, [3]].set(1)

    def loss(x, v, i):
        return x.at[:, i].set(v).sum()

    value, grads = jax.jit(fvjp.value_and_grad(loss, (0, 1)))(T(X), T(1.0), 3)
    assert all(np.isnan(y.numpy()).all() for y in (value, *grads))
    with pytest.raises(ValueError, match=r"at\[...\].set at .*index 3 is out of range"):
        fvjp.checked(jax.jit(loss))(T(X), T(1.0), 3)
    assert jax.jit(lambda i: T([1, 2]).at[i].set(0))(2).tolist() == [NA, NA]
    with pytest.raises((jax.errors.JaxRuntimeError, IndexError), match="out of range"):
        jax.jit(lambda i: T([True, False]).at[i].set(True))(2).tolist()


@pytest.mark.parametrize("mask", [[True] * 3, [False] * 3, [True, False, False]])
def test_a_mask_needs_as_many_values_as_it_has_true_entries(mask):
    def write(mask):
        return fvjp.zeros(3).at[mask].set(T([1.0, 2.0]))

    with pytest.raises(ValueError, match=f"2 entries .* {sum(mask)} true entries"):
        write(T(mask))
    assert np.isnan(jax.jit(write)(T(mask)).numpy()).all()


def test_values_take_the_tensors_dtype_as_in_pytorch():
    whole, half = T([1, 2]), T([2048.0], dtype=fvjp.float16)
    assert whole.at[:1].set(T([7.9])).tolist() == whole.at[[0]].set(7.9).tolist() == [7, 2]
    assert T([False, True]).at[[0, 0]].add(True).tolist() == [True, True]
    assert T([1j]).at[0].add(2).tolist() == [2 + 1j]
    # Rounded first, the term would be 1, and the sum a tie that goes down.
    for key in (0, [0], [True]):
        assert half.at[key].add(1.0004).tolist() == [2050]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            "x.at[0].set(T([1.0, 2.0]))",
            ValueError,
            r"\(2,\) do not broadcast to the indexed \(3, 4",
        ),
        ("x.at[2].set(0)", IndexError, "index 2 is out of range for dim 0"),
        ("x.at[::-1].set(0)", ValueError, "step must be positive"),
        ("x.at[0].set(1j)", TypeError, "must be real"),
        ("x.at[0].set([1.0])", TypeError, "values must be a tensor"),
        ("x.long().at[0].add(0.5)", TypeError, "do not fit a tensor of int32"),
        ("x.long().at[[0]].set(x[0])", TypeError, "do not fit a tensor of int32"),
        ("x.byte().at[0].set(256)", ValueError, "256 does not fit uint8"),
        ("x.long().at[0].add(2**31 - 1)", OverflowError, "does not fit int32"),
        ("x.long().at[[0, 0]].add(2**30)", OverflowError, "does not fit int32"),
        ("jax.jit(lambda i: x.at[i : i + 1].set(0))(0)", TypeError, r"start \+ fvjp.arange"),
        ("x[0] = 1", TypeError, r"x = x.at\[i\].set\(v\)"),
        ("x[0] += 1", TypeError, r"x = x.at\[i\].add\(v\)"),
        ("x.at[0] = 1", TypeError, r"x = x.at\[i\].set\(v\)"),
    ],
)
def test_bad_writes_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        exec(call, {**globals(), "x": T(X)})
