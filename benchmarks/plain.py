"""The ops that JAX has no one call for, as its users write them."""

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates

EPS = 1e-5


def conv2d(x: Array, w: Array, b: Array, *, stride: int, padding: int, groups: int) -> Array:
    y = lax.conv_general_dilated(
        x, w, (stride, stride), [(padding, padding)] * 2, feature_group_count=groups
    )
    return y + b[:, None, None]


def conv_transpose2d(x: Array, w: Array, b: Array, *, stride: int, padding: int) -> Array:
    edges = [(size - 1 - padding,) * 2 for size in w.shape[2:]]
    layout = ("NCHW", "OIHW", "NCHW")
    y = lax.conv_transpose(
        x, w, (stride, stride), edges, dimension_numbers=layout, transpose_kernel=True
    )
    return y + b[:, None, None]


def max_pool2d(x: Array, *, kernel_size: int, stride: int, padding: int) -> Array:
    window, strides = (1, 1, kernel_size, kernel_size), (1, 1, stride, stride)
    edges = [(0, 0), (0, 0), (padding, padding), (padding, padding)]
    return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, edges)


def grid_sample(x: Array, grid: Array) -> Array:
    def sample(image: Array, points: Array) -> Array:
        rows = ((points[..., 1] + 1) * image.shape[1] - 1) / 2
        columns = ((points[..., 0] + 1) * image.shape[2] - 1) / 2
        return jax.vmap(lambda plane: map_coordinates(plane, [rows, columns], order=1))(image)

    return jax.vmap(sample)(x, grid)


def interpolate(x: Array, *, size: tuple[int, int]) -> Array:
    return jax.image.resize(x, (*x.shape[:2], *size), "bilinear", antialias=False)


def layer_norm(x: Array, w: Array, b: Array) -> Array:
    return jax.nn.standardize(x, -1, epsilon=EPS) * w + b


def rms_norm(x: Array, w: Array) -> Array:
    return x * lax.rsqrt(jnp.mean(jnp.square(x), -1, keepdims=True) + EPS) * w


def batch_norm(x: Array, w: Array, b: Array) -> Array:
    return jax.nn.standardize(x, (0, 2, 3), epsilon=EPS) * w[:, None, None] + b[:, None, None]


def group_norm(x: Array, w: Array, b: Array, *, groups: int) -> Array:
    y = jax.nn.standardize(x.reshape(len(x), groups, -1), -1, epsilon=EPS).reshape(x.shape)
    return y * w[:, None, None] + b[:, None, None]


def cross_entropy(logits: Array, labels: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def causal_attention(q: Array, k: Array, v: Array) -> Array:
    """With heads before positions, as in PyTorch. XLA cancels these swaps against its own."""
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return jax.nn.dot_product_attention(q, k, v, is_causal=True).swapaxes(1, 2)
