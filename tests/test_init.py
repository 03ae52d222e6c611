import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fvjp
from fvjp import init

torch = pytest.importorskip("torch")
stats = pytest.importorskip("scipy.stats")

KEY = jax.random.key(0)
SHAPE = (60, 20, 5)


def assert_same_distribution(found, expected):
    assert found.shape == expected.shape and found.dtype == fvjp.float32
    test = stats.ks_2samp(found.numpy().ravel(), expected.detach().numpy().ravel(), method="asymp")
    assert test.statistic == 0 or test.pvalue > 1e-4


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("uniform", (-1, 3)),
        ("normal", (2, 0.5)),
        ("trunc_normal", (0, 0.02)),
        ("trunc_normal", (1, 2, 0, 5)),
        ("xavier_uniform", (2,)),
        ("xavier_normal", ()),
        ("kaiming_uniform", (1.5,)),
        ("kaiming_normal", (0, "fan_out", "tanh")),
        ("orthogonal", (3,)),
    ],
)
def test_a_scheme_draws_from_pytorchs_distribution(name, args):
    expected = getattr(torch.nn.init, f"{name}_")(torch.empty(SHAPE), *args)
    assert_same_distribution(getattr(init, name)(KEY, SHAPE, *args), expected)


@pytest.mark.parametrize(
    ("name", "shape", "args"),
    [
        ("constant", (2, 3), (0.5,)),
        ("zeros", (2,), ()),
        ("ones", (), ()),
        ("eye", (2, 3), ()),
        ("dirac", (6, 2, 3, 4), (2,)),
    ],
)
def test_a_fixed_scheme_equals_pytorchs(name, shape, args):
    expected = getattr(torch.nn.init, f"{name}_")(torch.empty(shape), *args)
    assert_array_equal(getattr(init, name)(shape, *args).numpy(), expected.numpy(), strict=True)


@pytest.mark.parametrize("name", ["conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"])
def test_gains_equal_pytorchs(name):
    assert init.calculate_gain(name) == pytest.approx(torch.nn.init.calculate_gain(name))


def test_a_truncated_normal_is_right_far_in_a_tail():
    draws = init.trunc_normal(KEY, SHAPE, a=6, b=8).numpy().ravel()
    assert stats.kstest(draws, stats.truncnorm(6, 8).cdf).pvalue > 1e-4


def test_orthogonal_rows_are_orthonormal():
    rows = init.orthogonal(KEY, SHAPE).numpy().reshape(60, -1)
    assert_allclose(rows @ rows.T, np.eye(60), atol=1e-5)


def test_sparse_zeroes_a_share_of_each_column_in_its_own_rows():
    zeros = init.sparse(KEY, (10, 4), 0.25).numpy() == 0
    assert_array_equal(zeros.sum(0), 3)
    assert zeros.any(1).sum() > 3


@pytest.mark.parametrize(
    ("name", "layer", "args", "options"),
    [
        ("linear", "Linear", (20, 90), {}),
        ("conv1d", "Conv1d", (8, 90, 3), {"bias": False}),
        ("conv2d", "Conv2d", (8, 90, (3, 2)), {"groups": 2}),
        ("conv_transpose3d", "ConvTranspose3d", (4, 90, 2), {"groups": 2}),
        ("embedding", "Embedding", (2, 900, -1), {}),
        ("multihead_attention", "MultiheadAttention", (30,), {}),
        ("gru_cell", "GRUCell", (10, 30), {}),
        ("lstm_cell", "LSTMCell", (10, 30, False), {}),
        ("gru", "GRU", (10, 30, 2), {"bidirectional": True}),
        ("lstm", "LSTM", (10, 30, 1, False), {}),
    ],
)
def test_a_layer_starts_as_pytorchs_does(name, layer, args, options):
    heads = (2,) if name == "multihead_attention" else ()
    expected = getattr(torch.nn, layer)(*args, *heads, **options).state_dict()
    found = getattr(init, name)(KEY, *args, **options)
    assert found.keys() == expected.keys()
    for part in found:
        assert_same_distribution(found[part], expected[part])
    if name in ("gru", "lstm"):
        assert list(jax.tree.map(lambda x: x, found)) == list(expected)


def test_norms_and_prelu_start_as_pytorchs_do():
    for found, layer in [
        (init.layer_norm((2, 3)), torch.nn.LayerNorm((2, 3))),
        (init.rms_norm(3), torch.nn.RMSNorm(3)),
        (init.group_norm(4), torch.nn.GroupNorm(2, 4)),
        (init.batch_norm(3) | init.running_statistics(3), torch.nn.BatchNorm1d(3)),
        (init.prelu(3), torch.nn.PReLU(3)),
    ]:
        expected = {name: x for name, x in layer.state_dict().items() if x.is_floating_point()}
        torch.testing.assert_close(fvjp.to_state_dict(found), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: init.xavier_uniform(KEY, (3,)), "2 or more dims"),
        (lambda: init.kaiming_normal(KEY, (3, 3), mode="fan_avg"), "mode"),
        (lambda: init.calculate_gain("gelu"), "nonlinearity"),
        (lambda: init.trunc_normal(KEY, (3,), a=50, b=60), "too many stds"),
        (lambda: init.conv2d(KEY, 3, 4, 3, groups=2), "groups=2"),
        (lambda: init.normal(KEY, (3,), dtype=fvjp.int32), "floating point"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
