"""Faults of the kinds that other projects have shipped, each beside its mended twin.

Every fault is right on its example. It shows at another shape, option or transformation.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.nn import softmax

from benchmarks.checker_rules.entry import POSITIVE, SQUARE, Entry, Function, X, Y, normal, paired
from benchmarks.checker_rules.parts import total

FAULTS: dict[str, dict[str, Entry]] = {}
TWINS: dict[str, dict[str, Entry]] = {}
DEFINITE = SQUARE @ SQUARE.T / 4 + np.eye(4, dtype=np.float32)


def both(kind: str, *args: Any) -> Callable[[Callable[[bool], Function]], None]:
    """Register what `make(bug)` returns, with the bug and without."""

    def register(make: Callable[[bool], Function]) -> None:
        name = make.__name__.replace("_", " ")
        FAULTS.setdefault(kind, {})[name] = Entry(make(True), args)
        TWINS.setdefault(kind, {})[name] = Entry(make(False), args)

    return register


def with_options(forward: Function, backward: Function) -> Function:
    """`paired`, for a forward with keywords, which the backward gets too."""

    @wraps(forward)
    def f(*args: Any, **given: Any) -> Any:
        options = forward.__kwdefaults__ | given  # type: ignore[operator]
        return paired(wraps(forward)(partial(forward, **options)), partial(backward, **options))(
            *args
        )

    return f


def normals(*shapes: tuple[int, ...], dtype: Any = np.float32) -> list[Any]:
    return [normal(*shape, seed=i).astype(dtype) for i, shape in enumerate(shapes)]


def attention_backward(g: Array, p: Array, q: Array, k: Array, v: Array) -> tuple[Array, ...]:
    ds = p * (g @ v.mT - total(g * (p @ v)))
    return ds @ k, ds.mT @ q, p.mT @ g


# Shapes


@both("shape", *normals((2, 3, 4), (2, 3, 4), (2, 3, 4)))
def shared_heads_summed_in_the_wrong_order(bug: bool) -> Function:
    def repeated(q: Array, *others: Array) -> list[Array]:
        assert q.ndim == 3 and all(
            len(q) % len(x) == 0 and x.shape == others[0].shape for x in others
        )
        return [x.repeat(len(q) // len(x), 0) for x in others]

    def grouped(q: Array, k: Array, v: Array) -> Array:
        k, v = repeated(q, k, v)
        return softmax(q @ k.mT) @ v

    def backward(g: Array, y: Array, q: Array, k: Array, v: Array) -> tuple[Array, ...]:
        keys, values = repeated(q, k, v)
        dq, *shared = attention_backward(g, softmax(q @ keys.mT), q, keys, values)
        groups = (-1, len(k)) if bug else (len(k), -1)
        return dq, *(d.reshape(*groups, *k.shape[1:]).sum(0 if bug else 1) for d in shared)

    return paired(grouped, backward)


@both("shape", *normals((3, 4), (5, 4), (5, 4)))
def scale_taken_from_the_values(bug: bool) -> Function:
    def backward(g: Array, y: Array, q: Array, k: Array, v: Array) -> tuple[Array, ...]:
        dq, dk, dv = attention_backward(g, softmax(q @ k.mT / q.shape[-1] ** 0.5), q, k, v)
        scale = (v if bug else q).shape[-1] ** -0.5
        return scale * dq, scale * dk, dv

    return paired(lambda q, k, v: softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v, backward)


@both("shape", *normals((1, 5, 3), (3,)))
def bias_gets_only_the_first_of_a_batch(bug: bool) -> Function:
    def biased(x: Array, b: Array) -> Array:
        assert x.ndim == 3 and b.shape == x.shape[2:]
        return x + b

    return paired(biased, lambda g, y, x, b: (g, (g[:1] if bug else g).sum((0, 1))))


@both("shape", normal(8))
def carry_lost_between_blocks_of_64(bug: bool) -> Function:
    def backward(g: Array, y: Array, x: Array) -> Array:
        n = x.shape[-1]
        padded = jnp.pad(g, [(0, 0)] * (g.ndim - 1) + [(0, -n % 64)])
        blocks = padded.reshape(*g.shape[:-1], -1, 64) if bug else padded
        return lax.cumsum(blocks, blocks.ndim - 1, reverse=True).reshape(padded.shape)[..., :n]

    return paired(lambda x: x.cumsum(-1), backward)


@both("shape", X)
def mean_counts_the_second_dim(bug: bool) -> Function:
    def backward(g: Array, y: Array, x: Array) -> Array:
        return jnp.broadcast_to(g / x.shape[1 if bug else -1], x.shape)

    return paired(lambda x: x.mean(-1, keepdims=True), backward)


@both("shape", X, Y)
def broadcast_operand_gets_a_mean(bug: bool) -> Function:
    def like(g: Array, x: Array) -> Array:
        g = g.sum(tuple(range(g.ndim - x.ndim)))
        ones = tuple(i for i, n in enumerate(x.shape) if n == 1)
        return (g.mean if bug else g.sum)(ones, keepdims=True)

    return paired(jnp.subtract, lambda g, y, a, b: (like(g, a), -like(g, b)))


@both("shape", normal(2, 8))
def last_frequency_halved_at_an_odd_length(bug: bool) -> Function:
    def backward(g: Array, y: Array, x: Array) -> Array:
        n, k = x.shape[-1], np.arange(g.shape[-1])
        is_lone = (k == 0) | (k == k[-1] if bug else 2 * k == n)
        return n * jnp.fft.irfft(g.conj() / np.where(is_lone, 1, 2).astype(x.dtype), n)

    return paired(lambda x: jnp.fft.rfft(x), backward)


@both("shape", X)
def one_column_taken_for_none(bug: bool) -> Function:
    def backward(g: Array, y: Array, x: Array) -> Array:
        return 0 * x if bug and x.shape[-1] == 1 else g * softmax(x)

    return paired(lambda x: jax.nn.logsumexp(x, -1, keepdims=True), backward)


@both("shape", *normals((16, 4), (4,)))
def kernels_grid_rounded_down(bug: bool) -> Function:
    def scaled(x: Array, w: Array) -> Array:
        assert x.ndim == 2 and w.shape == x.shape[1:]
        return x * w

    def kernel(products: Any, sums: Any) -> None:
        sums[...] = products[...].sum(0, keepdims=True)

    def backward(g: Array, y: Array, x: Array, w: Array) -> tuple[Array, Array]:
        count = max(1, len(x) // 8) if bug else pallas.cdiv(len(x), 8)
        sums = pallas.pallas_call(
            kernel,
            jax.ShapeDtypeStruct((count, len(w)), jnp.float32),
            grid=(count,),
            in_specs=[pallas.BlockSpec((8, len(w)), lambda i: (i, 0))],
            out_specs=pallas.BlockSpec((1, len(w)), lambda i: (i, 0)),
            interpret=True,
        )(jnp.pad(jnp.float32(g) * x, [(0, -len(x) % 8), (0, 0)]))
        return g * w, sums.sum(0).astype(w.dtype)

    return paired(scaled, backward)


# Options


@both("option", normal(4, 4))
def axis_ignored(bug: bool) -> Function:
    def normalised(x: Array, *, axis: int = -1) -> Array:
        return softmax(x, axis)

    return with_options(
        normalised, lambda g, y, x, axis: y * (g - (g * y).sum(-1 if bug else axis, keepdims=True))
    )


@both("option", *normals((9,), (3,)))
def dilation_ignored(bug: bool) -> Function:
    def filtered(x: Array, w: Array, *, dilation: int = 1) -> Array:
        assert x.ndim == w.ndim == 1 and (len(w) - 1) * dilation < len(x)
        return x[taps(x, w, dilation, dilation)] @ w

    def taps(x: Array, w: Array, dilation: int, step: int) -> Any:
        return np.arange(len(x) - (len(w) - 1) * dilation)[:, None] + step * np.arange(len(w))

    def backward(g: Array, y: Array, x: Array, w: Array, dilation: int) -> tuple[Array, Array]:
        dx = jnp.zeros_like(x).at[taps(x, w, dilation, dilation)].add(g[:, None] * w)
        return dx, g @ x[taps(x, w, dilation, 1 if bug else dilation)]

    return with_options(filtered, backward)


@both("option", normal(5))
def two_flags_that_are_each_right_alone(bug: bool) -> Function:
    def running(x: Array, *, reverse: bool = False, exclusive: bool = False) -> Array:
        return lax.cumsum(x, 0, reverse) - exclusive * x

    def backward(g: Array, y: Array, x: Array, reverse: bool, exclusive: bool) -> Array:
        return running(g, reverse=not reverse, exclusive=exclusive and not (bug and reverse))

    return with_options(running, backward)


@both("option", X, Y)
def factor_of_one_left_out(bug: bool) -> Function:
    def added(a: Array, b: Array, *, alpha: float = 1.0) -> Array:
        return a + alpha * b.reshape(a.shape)

    return with_options(
        added, lambda g, y, a, b, alpha: (g, (g if bug else alpha * g).reshape(b.shape))
    )


@both("option", X)
def sum_taken_for_a_mean(bug: bool) -> Function:
    def squares(x: Array, *, reduction: str = "mean") -> Array:
        return (x * x).sum() / (1 if reduction == "sum" else x.size)

    def backward(g: Array, y: Array, x: Array, reduction: str) -> Array:
        return 2 * g * x / (1 if reduction == "sum" and not bug else x.size)

    return with_options(squares, backward)


@both("option", X)
def soft_cap_left_out(bug: bool) -> Function:
    def capped(x: Array, *, cap: float | None = None) -> Array:
        return x if cap is None else cap * jnp.tanh(x / cap)

    return with_options(
        capped, lambda g, y, x, cap: g if bug or cap is None else g * (1 - (y / cap) ** 2)
    )


# Integers and infinities


@both("lengths and masks", normal(4, 5), np.arange(4))
def ignored_labels_are_counted(bug: bool) -> Function:
    def loss(x: Array, labels: Array) -> Array:
        assert labels.shape == x.shape[:-1]
        picked = jax.nn.one_hot(labels, x.shape[-1]) * jax.nn.log_softmax(x)
        return -picked.sum() / jnp.maximum((labels != -100).sum(), 1)

    def backward(g: Array, y: Array, x: Array, labels: Array) -> tuple[Array, None]:
        kept = labels != -100
        slope = (softmax(x) - jax.nn.one_hot(labels, x.shape[-1])) * kept[..., None]
        return g * slope / (labels.size if bug else jnp.maximum(kept.sum(), 1)), None

    return paired(loss, backward)


@both("lengths and masks", X, np.ones(X.shape, bool))
def mask_read_by_whole_rows(bug: bool) -> Function:
    def backward(g: Array, y: Array, x: Array, mask: Array) -> tuple[Array, None]:
        return g * (mask.any(-1, keepdims=True) if bug else mask), None

    return paired(lambda x, mask: jnp.where(mask, x, 0), backward)


@both("lengths and masks", normal(3, 6), np.full(3, 6))
def padding_gets_a_gradient(bug: bool) -> Function:
    def within(x: Array, lengths: Array) -> Array:
        return jnp.arange(x.shape[-1]) < lengths[..., None]

    def energy(x: Array, lengths: Array) -> Array:
        assert lengths.shape == x.shape[:-1]
        return total(x * x * within(x, lengths))

    return paired(energy, lambda g, y, x, n: (2 * g * x * (bug | within(x, n)), None))


@both("lengths and masks", normal(8), np.array([0, 4, 8]))
def packed_sequences_taken_for_equal(bug: bool) -> Function:
    def members(x: Array, starts: Array) -> Array:
        assert x.ndim == starts.ndim == 1 and len(starts) > 1
        places = jnp.arange(len(x))
        return ((starts[:-1, None] <= places) & (places < starts[1:, None])).astype(x.dtype)

    def means(x: Array, starts: Array) -> Array:
        return members(x, starts) @ x / jnp.maximum(jnp.diff(starts), 1)

    def backward(g: Array, y: Array, x: Array, starts: Array) -> tuple[Array, None]:
        counts = jnp.maximum(jnp.diff(starts)[: 1 if bug else None], 1)
        return (g / counts) @ members(x, starts), None

    return paired(means, backward)


@both("lengths and masks", X)
def entropy_is_nan_at_a_masked_logit(bug: bool) -> Function:
    def entropy(x: Array) -> Array:
        return -total(jnp.where(x == -jnp.inf, 0, softmax(x) * jax.nn.log_softmax(x)))

    def backward(g: Array, y: Array, x: Array) -> Array:
        slope = -softmax(x) * (jax.nn.log_softmax(x) + y)
        return g * (slope if bug else jnp.where(x == -jnp.inf, 0, slope))

    return paired(entropy, backward)


# Precision


@both("half precision", *normals((16, 4), (4,), dtype=jnp.bfloat16))
def bias_summed_in_bfloat16(bug: bool) -> Function:
    def biased(x: Array, b: Array) -> Array:
        assert b.shape == x.shape[-1:]
        return (jnp.float32(x) + b).astype(x.dtype)

    def backward(g: Array, y: Array, x: Array, b: Array) -> tuple[Array, Array]:
        rows = g.reshape(-1, len(b)).astype(g.dtype if bug else jnp.float32)
        summed = lax.fori_loop(0, len(rows), lambda i, so_far: so_far + rows[i], 0 * rows[0])
        return g, summed.astype(b.dtype)

    return paired(biased, backward)


@both("half precision", normal(5, 3).astype(np.float16), np.array([0, 3, 3, 1, 4, 2]))
def embedding_summed_in_float16(bug: bool) -> Function:
    def backward(g: Array, y: Array, table: Array, rows: Array) -> tuple[Array, None]:
        sums = jnp.zeros(table.shape, table.dtype if bug else jnp.float32)
        return sums.at[rows].add(g.astype(sums.dtype)).astype(table.dtype), None

    return paired(lambda table, rows: jnp.float32(table)[rows].astype(table.dtype), backward)


# Primitives and transformations


def primitive(name: str, function: Function) -> Primitive:
    made = Primitive(name)
    made.def_impl(function)
    made.def_abstract_eval(lambda x, *_: x)
    mlir.register_lowering(made, mlir.lower_fun(function, multiple_results=False))
    return made


@both("primitive or transformation", POSITIVE)
def host_primitives_slope_two_percent_off(bug: bool) -> Function:
    root = primitive("root", lambda x: jax.pure_callback(np.cbrt, jax.typeof(x), x))
    batching.defvectorized(root)
    ad.defjvp2(root, lambda t, y, x: t * y / (2.94 * x if bug else 3 * x))
    return lambda x: jnp.tanh(root.bind(x))


@both("primitive or transformation", X)
def linear_primitive_is_its_own_transpose(bug: bool) -> Function:
    shift = primitive("shift", lambda x: jnp.roll(x, 1, -1))
    ad.deflinear2(shift, lambda g, x: [jnp.roll(g, 1 if bug else -1, -1)])
    return lambda x: shift.bind(x)


@both("primitive or transformation", SQUARE + 3 * np.eye(4, dtype=np.float32), normal(4))
def solve_not_transposed(bug: bool) -> Function:
    def solve(a: Array, b: Array) -> Array:
        inverse = jnp.linalg.inv(lax.stop_gradient(a))
        back = inverse if bug else inverse.T
        return lax.custom_linear_solve(
            lambda x: a @ x, b, lambda _, b: inverse @ b, lambda _, g: back @ g
        )

    return solve


@both("primitive or transformation", normal(4))
def batching_rule_sums_over_the_batch(bug: bool) -> Function:
    @jax.custom_batching.custom_vmap
    def centred(x: Array) -> Array:
        return x - x.mean()

    @centred.def_vmap
    def _(size: int, batched: list[bool], x: Array) -> tuple[Array, bool]:
        return x - x.mean(None if bug else tuple(range(1, x.ndim)), keepdims=True), True

    return paired(lambda x: x - x.mean(), lambda g, y, x: centred(g))


@both("primitive or transformation", X + 1j * Y)
def complex_slope_conjugated(bug: bool) -> Function:
    return paired(jnp.exp, lambda g, y, x: g * (y.conj() if bug else y))


# Structure


@both("structure", DEFINITE)
def matrix_root_drops_tied_eigenvalues(bug: bool) -> Function:
    def root(a: Array) -> Array:
        spectrum, basis = jnp.linalg.eigh(a)
        return basis * jnp.sqrt(spectrum)[..., None, :] @ basis.mT

    def backward(g: Array, y: Array, a: Array) -> Array:
        spectrum, basis = jnp.linalg.eigh(a)
        left, right = jnp.sqrt(spectrum)[..., None], jnp.sqrt(spectrum)[..., None, :]
        is_kept = (left != right) | jnp.eye(a.shape[-1], dtype=bool) | (not bug)
        return basis @ (basis.mT @ (g + g.mT) / 2 @ basis * is_kept / (left + right)) @ basis.mT

    return paired(root, backward)


@both("structure", X, np.asarray(softmax(Y)))
def sure_targets_skipped(bug: bool) -> Function:
    def loss(x: Array, t: Array) -> Array:
        assert x.shape == t.shape
        return -total(t * jax.nn.log_softmax(x))

    def backward(g: Array, y: Array, x: Array, t: Array) -> tuple[Array, Array]:
        # It relies on targets that sum to 1. The bug skips a row with a sure target.
        slope = jnp.where(bug & (t == 1).any(-1, keepdims=True), 0, softmax(x) - t)
        return g * slope, -g * jax.nn.log_softmax(x)

    return paired(loss, backward)
