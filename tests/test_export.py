"""`jax.export`: with a batch of any size, and through a file."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fvjp

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype("float32")


W, FILTERS, GAIN = normal(6, 6), normal(4, 2, 3, 3), normal(4)
ROWS = [
    *[
        "x.linear(W, W[0]).gelu() @ W",
        "x.view(x.shape[0], 2, -1).flatten(1).unsqueeze(1).squeeze(1)",
    ],
    *["x.layer_norm(6, W[0]).rms_norm(6)", "x.softmax(0) + x.log_softmax(1)", "x.logsumexp(0)"],
    *["x.mean(0) + x.var(0) + x.std() + x.sum() / x.shape[0]", "x.amax(0) + x.max(0).values"],
    *["x.normalize() * x.norm()", "x.cosine_similarity(x * x)", "x.cumsum(1) + x.cumprod(1)"],
    *[
        "x.sort(1).values + x.topk(2).values.sum()",
        "fvjp.cat([x, x]) + fvjp.stack([x, x], 1).sum()",
    ],
    *["x[:, 1:4] + x[:, None, 0] + x[0, :3] + x[-1, 3:]", "x.chunk(2, 1)[0] + x.split(3, 1)[1]"],
    *[
        "x.gather(1, x.argmax(1, True))",
        "x.argmin(1).embedding(W) * x",
        "x.masked_fill(x > 0, 2.0)",
    ],
    *[
        "x[fvjp.arange(x.shape[0]), x.argmax(1)]",
        "x + fvjp.ones(x.shape[0], 6) + x.new_zeros(x.shape)",
    ],
    *["x.cross_entropy(x.argmax(1)) + x.mse_loss(x * x)", "x.cross_entropy(x.softmax(1))"],
    *[
        "x.linear_cross_entropy(W, x.argmax(1))",
        "x.log_softmax(1).kl_div(x * x, reduction='batchmean')",
    ],
    *[
        "x[:, None].expand(-1, 3, -1).repeat(1, 2, 1)",
        "x[:1].expand(x.shape[0], -1)",
        "x.T.flip(0)",
    ],
    *[
        "fvjp.einsum('bi,bj->ij', x, x)",
        "x[:, None].bmm(x[..., None])",
        "x.cdist(W)",
        "x.pad((1, 2))",
    ],
    *["x.scatter(1, x.argmax(1, True), 2.0)", "x.argmax(1).one_hot(6) * x", "x.dropout(key=KEY)"],
    "x.argsort(1).embedding_bag(W) + x.lp_pool1d(2, 1) + x.multi_margin_loss(x.argmax(1))",
    "x[None].ctc_loss(x[:, :1].long() * 0 + 1, *[x[:, 0].long() * 0 + 1] * 2)",
    *["x.gru_cell(x[:, :2], W, W[:, :2])", "x.repeat_interleave(2, 1).roll(1, 1).tril()"],
    *["x.at[fvjp.arange(x.shape[0]), x.argmax(1)].set(1).at[:, 1::2].add(2)", "x.unique(size=40)"],
    *["x.median(0).values + x.quantile(0.3)", "x.masked_select(x > 0, size=40)"],
    "x[None].gru(x[None, :, :2], [W, W[:, :2]], False, 1, 0.0, False, False, False)[0]",
]
IMAGES = [
    *["x.conv2d(FILTERS, GAIN, 2, 1, 1, 2)", "x.conv_transpose2d(FILTERS, stride=2)"],
    *["x.batch_norm(GAIN, GAIN**2, GAIN) + x.batch_norm(GAIN, GAIN**2, training=True)[0]"],
    *["x.group_norm(2) + x.instance_norm()", "x.max_pool2d(2) + x.avg_pool2d(2)"],
    *["x.adaptive_avg_pool2d(1) + x.adaptive_max_pool2d(2)", "x.interpolate(9, mode='bilinear')"],
    *["x.grid_sample(x[..., :2])", "x.pixel_shuffle(2).pad((1, 1, 1, 1), 'reflect')"],
    *["fvjp.unfold(x, 2).fold(6, 2)", "x.scaled_dot_product_attention(x, x, is_causal=True)"],
]
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("expression", "shape"), [(e, (6,)) for e in ROWS] + [(e, (4, 6, 6)) for e in IMAGES]
)
def test_an_export_with_a_symbolic_batch_runs_at_any_size(expression, shape):
    function = eval(f"lambda x: {expression}")
    both = jax.jit(fvjp.value_and_grad(lambda x: function(x).sin().sum()))
    like = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *shape), jnp.float32)
    exported = jax.export.export(both)(fvjp.Tensor(like))
    x = fvjp.tensor(normal(5, *shape))
    for got, want in zip(exported.call(x), both(x)):
        np.testing.assert_allclose(got, want, 1e-4, 1e-4)


def test_an_export_that_takes_and_returns_tensors_can_be_serialized():
    x = fvjp.tensor([[1.0, 3.0], [4.0, 2.0]])
    stored = jax.export.export(jax.jit(lambda x: x["rows"].max(1)))({"rows": x}).serialize()
    found = jax.export.deserialize(stored).call({"rows": x})
    assert (found.values.tolist(), found.indices.tolist()) == ([3, 4], [1, 0])
