"""`ctc_loss`, against a listing of every path."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fvjp
from fvjp._core.kernel import bodies_of

FRAMES, CLASSES = 4, 3
TARGETS = [[1, 2], [2, 2], [], [1], [2, 1, 2], [1, 1, 1], [], [2]]
INPUT_LENGTHS = np.int32([4, 3, 3, 1, 4, 4, 0, 0])
LENGTHS = np.int32([len(target) for target in TARGETS])
PADDED = np.int32([target + [-100] * (3 - len(target)) for target in TARGETS])
JOINED = np.int32([label for target in TARGETS for label in target])
SCORES = np.random.default_rng(0).standard_normal((FRAMES, len(TARGETS), CLASSES)).astype("f")
WEIGHTS = np.float32(np.arange(len(TARGETS)) - 2.5)


def listed(scores, target, frames, blank=0):
    """The loss of one example, its gradient and its Hessian: the moments of a path's one-hot."""
    paths = [
        path
        for path in itertools.product(range(CLASSES), repeat=frames)
        if [k for k, _ in itertools.groupby(path) if k != blank] == target
    ]
    logs = np.array([np.float64(scores)[range(frames), path].sum() for path in paths])
    if (logs == -np.inf).all():
        return np.inf, np.zeros(scores.shape), np.zeros((scores.size,) * 2)
    taken = np.zeros((len(paths), *scores.shape))
    for one_hot, path in zip(taken, paths):
        one_hot[range(frames), path] = 1
    total = np.logaddexp.reduce(logs)
    shares, taken = np.exp(logs - total), taken.reshape(len(paths), -1)
    mean = shares @ taken
    return -total, -mean.reshape(scores.shape), -(taken - mean).T * shares @ (taken - mean)


def expected(scores):
    each = map(listed, scores.swapaxes(0, 1), TARGETS, INPUT_LENGTHS)
    losses, grads, hessians = map(np.array, zip(*each))
    return losses, grads.swapaxes(0, 1) * WEIGHTS[:, None], hessians


def value_and_gradient(scores, *integers, **options):
    loss = partial(fvjp.ctc_loss, reduction="none", **options)
    losses, pullback = jax.vjp(lambda x: loss(x, *integers), scores)
    return losses, pullback(WEIGHTS)[0]


traced = jax.jit(value_and_gradient, static_argnames="zero_infinity")


def with_entries(value, *places):
    scores = SCORES.copy()
    for place in places:
        scores[place] = value
    return scores


KINDS = {
    "not normalized": SCORES,
    "far apart": SCORES * 40,
    "offset": np.round(SCORES * 8) / 8 - 2**20,
    "tied": np.zeros_like(SCORES),
    "a frame without a blank": with_entries(-np.inf, np.s_[1, :, 0]),
    "a class ruled out": with_entries(-np.inf, np.s_[:, :, 1]),
    "a frame ruled out": with_entries(-np.inf, np.s_[2]),
    "one path left": with_entries(-np.inf, np.s_[0, :, ::2], np.s_[1, :, :2], np.s_[2:, :, 1:]),
    "masked with the lowest float": with_entries(np.finfo("f").min, np.s_[0, :, 0]),
    "NaN past the ends": with_entries(np.nan, np.s_[3, 1:4], np.s_[:, 6:]),
    "nearly certain": with_entries(-30, np.s_[:, :, 1:]) * (np.arange(CLASSES) > 0),
}


@pytest.fixture(scope="module", params=[None, "cpu"], ids=["formula", "native"])
def programs(request):
    """For padded and for concatenated targets, with the formulas and with the CPU's bodies."""
    with bodies_of(request.param):
        lowered = [traced.lower(SCORES, each, INPUT_LENGTHS, LENGTHS) for each in (PADDED, JOINED)]
    return [program.compile() for program in lowered]


@pytest.mark.parametrize("kind", KINDS)
def test_losses_and_gradients_are_those_of_the_paths(kind, programs):
    scores = np.float32(KINDS[kind])
    losses, grads, _ = expected(scores)
    for program, targets in zip(programs, (PADDED, JOINED)):
        got = program(scores, targets, INPUT_LENGTHS, LENGTHS)
        assert_allclose(got[0], losses, 1e-5, 1e-30)
        assert_allclose(got[1], grads, 1e-4, 1e-30)


@pytest.mark.parametrize("kind", ["a frame without a blank", "tied"])
def test_second_derivatives_are_those_of_the_paths(kind):
    scores, direction = KINDS[kind], SCORES[::-1]
    rows = direction.swapaxes(0, 1).reshape(len(TARGETS), -1)
    want = np.einsum("nij,nj,n->ni", expected(scores)[2], rows, WEIGHTS)
    for found in curvatures(scores, direction):
        assert_allclose(found.swapaxes(0, 1).reshape(want.shape), want, 1e-4, 1e-5)


@jax.jit
def curvatures(scores, direction):
    def gradient(x):
        return value_and_gradient(x, PADDED, INPUT_LENGTHS, LENGTHS)[1]

    return jax.jvp(gradient, [scores], [direction])[1], jax.vjp(gradient, scores)[1](direction)[0]


def test_zero_infinity_and_the_mean_with_known_lengths():
    losses = np.nan_to_num(expected(SCORES)[0], posinf=0)
    lengths = INPUT_LENGTHS.tolist(), tuple(LENGTHS.tolist())
    got = fvjp.ctc_loss(fvjp.tensor(SCORES), JOINED, *lengths, zero_infinity=True)
    assert_allclose(got.item(), np.mean(losses / np.maximum(LENGTHS, 1)), 1e-5)


def test_one_example_with_another_blank_and_more_labels_than_frames():
    loss = partial(fvjp.ctc_loss, SCORES[:2, 0], blank=2, reduction="none")
    labels = np.int32([0, 1, 0, 1, 0, 1])
    assert_allclose(
        loss(labels, 2, 2), np.float32(listed(SCORES[:2, 0], [0, 1], 2, 2)[0]), 1e-6, strict=True
    )
    assert loss(labels, 2, 6) == np.inf


def test_a_long_input_keeps_the_digits_of_its_gradient():
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    logits, targets = rng.standard_normal((3000, 1, 30)).astype("f"), rng.integers(1, 30, (1, 200))

    def loss(ops, x, targets):
        return ops.ctc_loss(ops.log_softmax(x, 2), targets, [3000], [200], reduction="sum")

    x = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    want = loss(torch.nn.functional, x, torch.tensor(targets))
    want.backward()
    value, grad = jax.jit(jax.value_and_grad(lambda x: loss(fvjp, x, targets)))(logits)
    assert_allclose(value, want.item(), 1e-6)
    assert_allclose(grad, x.grad, 0, 2e-4)


def test_only_the_states_are_saved():
    x, labels = jnp.zeros((100, 4, 500)), np.ones((4, 10), np.int32)
    loss = partial(fvjp.ctc_loss, targets=labels, input_lengths=[100] * 4, target_lengths=[10] * 4)
    saved = jax.tree.leaves(jax.eval_shape(lambda x: jax.vjp(loss, x)[1], x))
    assert [x.shape for x in saved if x.size > 100] == [(100, 4, 11)] * 2


@pytest.mark.parametrize(
    ("position", "place", "value", "error", "message"),
    [
        (0, (0, 1), 3, IndexError, "target 3 is out of range"),
        (0, (0, 1), 0, ValueError, "must not hold the blank"),
        (1, 0, 5, ValueError, "input_lengths must be between 0 and 4"),
        (2, 0, 4, ValueError, "target_lengths must be between 0 and 3"),
        (2, 0, -1, ValueError, "target_lengths must be between 0 and 3"),
    ],
)
def test_a_bad_integer_raises_or_spoils_its_example_alone(position, place, value, error, message):
    integers = [PADDED.copy(), INPUT_LENGTHS.copy(), LENGTHS.copy()]
    integers[position][place] = value
    with pytest.raises(error, match=f"^ctc_loss: .*{message}"):
        fvjp.ctc_loss(SCORES, *integers)
    losses, grads = traced(SCORES, *integers, zero_infinity=True)
    assert_array_equal(np.isnan([losses, grads.sum((0, 2))]), [np.arange(len(TARGETS)) == 0] * 2)


def test_checked_names_a_bad_label():
    with pytest.raises(ValueError, match=r"ctc_loss at .* a label is blank or no class"):
        fvjp.checked(jax.jit(fvjp.ctc_loss))(SCORES, 0 * PADDED, INPUT_LENGTHS, LENGTHS)


def test_concatenated_targets_must_be_used_up():
    with pytest.raises(ValueError, match="add up to the 12 labels"):
        fvjp.ctc_loss(SCORES, JOINED, INPUT_LENGTHS, LENGTHS // 2)
    assert np.isnan(traced(SCORES, JOINED, INPUT_LENGTHS, LENGTHS // 2)[0]).all()
