"""Integers that do not fit, and bad indices into data that has no NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import P, lax
from jax.experimental import checkify
from jax.sharding import AxisType, NamedSharding
from numpy.testing import assert_allclose

import fvjp

SGD = optax.sgd(1.0)
TABLE = np.uint8([3, 0, 7, 1])
GOOD, BAD = np.int32([0, 1, 2, 3] * 2), np.int32([0, 1, 2, 3, 0, 1, 4, 3])
HUGE = 2**32 + 1


def start():
    return fvjp.TrainState.create(jnp.ones(()), SGD)


def look_up(w, ids, table=TABLE):
    return (w * fvjp.index_select(table, 0, ids)).mean()


@pytest.mark.parametrize(
    "value",
    [np.array([HUGE]), np.int64(-HUGE), np.uint64([HUGE]), [HUGE], fvjp.Tensor(np.array([HUGE]))],
    ids=repr,
)
def test_an_integer_that_does_not_fit_is_refused_wherever_it_enters(value):
    step = fvjp.train_step(lambda w, ids, frozen=None: w, SGD)
    for enter in (
        lambda: step(start(), {"ids": value}),
        lambda: step.lower(start(), value),
        lambda: step(start(), GOOD, frozen=value),
        lambda: step(start().replace(step=value), GOOD),
        lambda: fvjp.TrainState.create(1.0, SGD, model_state={"count": value}),
    ):
        with pytest.raises(OverflowError, match=f"{HUGE}, which does not fit"):
            enter()


def test_64_bit_integers_that_fit_are_taken():
    assert fvjp.train_step(look_up, SGD)(start(), GOOD.astype(np.int64))[1] == TABLE.mean()


def in_scan(w, ids):
    return lax.scan(lambda total, row: (total + look_up(w, row) / 8, None), 0.0, ids[:, None])[0]


def in_while(w, ids):
    def turn(carry):
        return carry[0] + 1, carry[1] + look_up(1.0, ids[carry[0], None]) / 8

    return w * lax.while_loop(lambda carry: carry[0] < 8, turn, (0, 0.0))[1]


def assert_only_a_bad_index_gives_nan(loss, place=np.asarray, expected=2.75, **options):
    step = fvjp.train_step(loss, SGD, **options)
    program = step.lower(start(), place(GOOD))
    assert "callback" not in program.as_text()
    state, value = step(start(), place(GOOD))
    assert_allclose([value, state.params], [expected, 1 - expected], rtol=1e-6)
    state, value = step(start(), place(BAD))
    assert np.isnan(value) and np.isnan(state.params)


@pytest.mark.parametrize(
    "loss",
    [
        jax.jit(look_up),
        jax.checkpoint(in_scan),
        in_while,
        lambda w, ids: jax.vmap(look_up, (None, 0))(w, ids[:, None]).mean(),
        lambda w, ids: lax.cond(w > 0, look_up, lambda w, ids: look_up(w, ids + 9), w, ids),
    ],
    ids=["jit", "checkpoint of scan", "while", "vmap", "cond"],
)
def test_a_bad_index_makes_the_loss_and_the_update_nan(loss):
    assert_only_a_bad_index_gives_nan(loss)


@pytest.mark.parametrize("dtype", [bool, np.int32])
def test_also_where_the_result_is_only_compared(dtype):
    def loss(w, ids):
        return (w * (fvjp.tensor(TABLE.astype(dtype))[ids] == 0).data).mean()

    assert_only_a_bad_index_gives_nan(loss, expected=0.25, accumulate=2)


def test_a_bad_index_is_not_skipped_as_an_overflow():
    assert_only_a_bad_index_gives_nan(
        lambda w, ids: look_up(w, ids) / 4, expected=2.75 / 4, compute_dtype=fvjp.float16
    )


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("is_manual", [False, True])
def test_on_several_devices_too(axis_type, is_manual):
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,))
    manual = jax.shard_map(
        lambda w, ids: lax.pmean(look_up(w, ids), "batch"),
        mesh=mesh,
        in_specs=(P(), P("batch")),
        out_specs=P(),
    )
    assert_only_a_bad_index_gives_nan(
        manual if is_manual else look_up,
        lambda ids: jax.device_put(ids, NamedSharding(mesh, P("batch"))),
        accumulate=2,
    )


def test_checked_names_the_index_and_passes_a_part_that_is_all_ignored():
    def loss(w, ids, labels):
        return look_up(w, ids) + fvjp.cross_entropy(w * jnp.ones((len(ids), 2)), labels)

    step, labels = fvjp.checked(fvjp.train_step(loss, SGD, accumulate=2)), np.int32([1, -100] * 4)
    assert_allclose(step(start(), GOOD, labels)[1], 2.75 + np.log(2), rtol=1e-6)
    with pytest.raises(ValueError, match=r"index_select at .*index 4 is out of range"):
        step(start(), BAD, labels)


def test_the_users_own_checks_stay_theirs():
    def loss(w, ids):
        checkify.check(w < 0, "w is not negative")
        return look_up(w, ids)

    error, (_, value) = checkify.checkify(fvjp.train_step(loss, SGD))(start(), GOOD)
    assert "w is not negative" in error.get() and value == 2.75
