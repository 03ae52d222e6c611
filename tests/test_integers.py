"""Where int32 stands in for int64, overflow and bad indices end in an error, NA or NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

import fvjp
from fvjp import tensor as T

NA, MOST = -(2**31), 2**31 - 1
BIG = [2**30] * 4
PLACES = np.zeros(4, int)

OVERFLOWS = {
    "mul": (lambda x: x * 50257, [50000]),
    "to a multiple of 2³²": (lambda x: x * x, [2**16]),
    "add": (lambda x: x + 1, [MOST]),
    "sub": (lambda x: -5 - x, [MOST]),
    "alpha": (lambda x: x.add(x, alpha=7), BIG),
    "addcmul": (lambda x: x.addcmul(x, x), BIG),
    "pow": (lambda x: x**9, [11]),
    "pow of a number": (lambda x: 2**x, [32]),
    "square": (fvjp.square, [2**16]),
    "shift": (lambda x: x << 4, [2**28]),
    "long shift": (lambda x: 1 << x, [40]),
    "sum": (fvjp.sum, BIG),
    "nansum": (fvjp.nansum, BIG),
    "cumsum": (lambda x: x.cumsum(0)[-1], BIG),
    "prod": (fvjp.prod, [2**16] * 2),
    "cumprod": (lambda x: x.cumprod(0)[-1], [2**16] * 2),
    "diff": (fvjp.diff, [-MOST, MOST]),
    "trace": (lambda x: x.view(2, 2).trace(), [MOST] * 4),
    "dot": (lambda x: x @ x, BIG),
    "outer": (lambda x: x.outer(x), BIG),
    "einsum": (lambda x: fvjp.einsum("i,i", x, x), BIG),
    "linear": (lambda x: x.linear(x[None]), BIG),
    "conv1d": (lambda x: x[None].conv1d(x[None, None]), BIG),
    "scatter_add": (lambda x: x.scatter_add(0, PLACES, x)[0], BIG),
    "index_add": (lambda x: x.index_add(0, PLACES, x)[0], BIG),
    "index_put": (lambda x: x.index_put([PLACES], x, accumulate=True)[0], BIG),
    "a float": (lambda x: (x * 4.0).long(), BIG),
}


@pytest.mark.parametrize("name", OVERFLOWS)
def test_an_overflow_raises_where_it_is_known_and_is_na_under_jit(name):
    function, values = OVERFLOWS[name]
    with pytest.raises(OverflowError, match="does not fit int32"):
        function(T(values))
    assert (jax.jit(function)(T(values)).numpy() == NA).all()


def test_the_sum_of_many_bytes_overflows_too():
    with pytest.raises(ValueError, match=r"^sum: .*does not fit int32"):
        fvjp.sum(np.full(2**24, 255, np.uint8))


def test_results_at_the_edge_of_the_range_are_exact():
    assert (T(MOST - 1) + 1).item() == (T([MOST, MOST, -MOST]).sum()).item() == MOST
    assert (T(46340) * 46341).item() == 46340 * 46341
    assert (T([MOST, -MOST]) @ T([2**20, 2**20])).item() == 0
    assert (T(-MOST) % (MOST - 1)).item() == -MOST % (MOST - 1)


def test_unsigned_and_narrow_integers_wrap_and_64_bits_have_no_na():
    assert (T(2**31, dtype="uint32") * 2).item() == (T(128, dtype=fvjp.uint8) * 2).item() == 0
    assert (T(127, dtype=fvjp.int8) + 1).item() == -128
    with jax.enable_x64():
        assert (T(50000) * 50257).item() == 50000 * 50257
        assert T(NA, dtype=fvjp.int32).float().item() == NA


SURVIVED = [
    *["x + 1", "x * 0", "x - x", "-x", "abs(x)", "x // 2", "x % 3", "x.fmod(3)", "x ** 2"],
    *["x & 255", "x | 1", "x ^ x", "~x", "x >> 3", "x << 1", "x.sign()", "x.relu()"],
    *["x.clamp(0, 9)", "x.maximum(x * 0 + 1)", "x.sum()", "x.amax()", "x.max(0).values"],
    *["x.cumsum(0)", "x @ x", "x[None].max_pool1d(2)", "x.one_hot(3)"],
]


@pytest.mark.parametrize("expression", SURVIVED)
def test_na_survives_arithmetic(expression):
    assert jax.jit(eval(f"lambda x: {expression}"))(T([NA, 1])).numpy().flat[0] == NA


@pytest.mark.parametrize(
    "expression",
    [
        *["x.float()", "x.half()", "x / 2", "x * 0.0", "x.exp()", "x.type_as(f)", "x.maximum(f)"],
        *["x.sum(dtype=fvjp.float32)", "fvjp.cat([x, f])", "f[x]", "x.embedding(f[:, None])"],
        *["f.where(f < 0, x)", "f.mse_loss(x)", "f.masked_fill(f > 0, x[0])"],
    ],
)
def test_na_is_nan_as_a_float_and_out_of_range_as_an_index(expression):
    found = jax.jit(eval(f"lambda x, f: {expression}"))(T([NA, 1]), T([1.0, 2.0]))
    assert np.isnan(found.numpy().flat[0])


def test_a_bad_index_and_a_traced_division_by_zero_give_na():
    assert_array_equal(jax.jit(lambda x, i: x[i] + 1)(T([4, 5]), T([1, 2])), [6, NA])
    assert_array_equal(jax.jit(lambda x, y: x // y)(T([4, 5]), T([2, 0])), [2, NA])
    assert (T([1.0]) + NA).item() == np.float32(NA + 1)


def test_checked_names_an_overflow():
    with pytest.raises(ValueError, match=r"mul at .*does not fit int32"):
        fvjp.checked(jax.jit(lambda x: x * x))(T(2**16))
    with pytest.raises(ValueError, match="does not fit int32"):
        fvjp.checked(jax.jit(lambda x: x))(np.array([2**32 + 1]))


INDEXING = {
    "subscript": lambda x, i: x[i],
    "gather": lambda x, i: x.gather(0, i),
    "index_select": lambda x, i: x.index_select(0, i),
    "take_along_dim": lambda x, i: x.take_along_dim(i, 0),
    "embedding": lambda x, i: i.embedding(x[:, None]),
    "narrow": lambda x, i: x.narrow(0, i[-1], 1),
    "scatter": lambda x, i: x.scatter(0, i, x),
    "index_put": lambda x, i: x.index_put([i], x),
    "repeat_interleave": lambda x, i: x.repeat_interleave(i, output_size=6),
}
RUN_TIME_ERROR = jax.errors.JaxRuntimeError, ValueError, IndexError


@pytest.mark.parametrize("dtype", ["uint8", "bool", "int16"])
@pytest.mark.parametrize("name", INDEXING)
def test_a_bad_index_into_data_without_nan_stops_the_program(name, dtype):
    x, function = T([0, 1, 1, 0], dtype=dtype), INDEXING[name]
    loss = jax.jit(lambda i: function(x, i).float().mean())
    assert loss(T([0, 1, 2, 3])).item() == function(x, T([0, 1, 2, 3])).float().mean().item()
    with pytest.raises(RUN_TIME_ERROR, match=r"out of range|do not add up"):
        loss(T([0, 1, 2, 4])).item()


def test_a_traced_division_of_bytes_by_zero_stops_the_program():
    with pytest.raises(RUN_TIME_ERROR, match="division by zero"):
        jax.jit(lambda x: x // x)(T([1, 0], dtype=fvjp.uint8)).numpy()


@pytest.mark.parametrize(
    "how", ["vmap", "grad", "automatic", "explicit", "in_shardings", "shard_map"]
)
def test_it_stops_under_every_transformation_and_on_every_device(how):
    kind = jax.sharding.AxisType.Explicit if how == "explicit" else jax.sharding.AxisType.Auto
    mesh = jax.make_mesh((4,), ("batch",), (kind,), devices=jax.devices("cpu"))
    split, data = NamedSharding(mesh, P("batch")), np.uint8([2, 4, 6, 8])

    def total(i):
        return fvjp.sum(fvjp.index_select(data, 0, i).astype(jnp.float32))

    run = {
        "vmap": jax.jit(lambda i: jax.vmap(total)(i[:, None]).sum()),
        "grad": jax.jit(lambda i: jax.grad(lambda w: w * total(i))(1.0)),
        "in_shardings": jax.jit(total, in_shardings=split),
        "shard_map": jax.jit(
            jax.shard_map(
                lambda i: jax.lax.psum(total(i), "batch"),
                mesh=mesh,
                in_specs=P("batch"),
                out_specs=P(),
            )
        ),
    }.get(how, lambda i: jax.jit(total)(jax.device_put(i, split)))
    assert run(np.int32([0, 1, 2, 3])) == 20
    with pytest.raises(RUN_TIME_ERROR, match="out of range"):
        run(np.int32([0, 1, 2, 4])).item()
