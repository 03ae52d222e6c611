"""Plain JAX's ops, counting the matrix products that a model's forward and backward pass need."""

from typing import Any

from jax import Array

from benchmarks.libraries import in_jax


class Counting:
    """`inputs` are the model's own, which need no gradient."""

    def __init__(self, inputs: tuple[Array, ...]) -> None:
        self._inputs = inputs
        self.forward_flops = self.backward_flops = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(in_jax, name)

    def _count(self, x: Array, multiplications: int) -> None:
        gradients = 1 if any(x is given for given in self._inputs) else 2
        self.forward_flops += 2 * multiplications
        self.backward_flops += 2 * multiplications * gradients

    def linear(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        self._count(x, x.size * weight.shape[1])
        return in_jax.linear(x, weight, bias)

    def linear_cross_entropy(self, x: Array, table: Array, labels: Array) -> Array:
        self._count(x, x.size * len(table))
        return in_jax.linear_cross_entropy(x, table, labels)

    def conv2d(self, x: Array, weight: Array, **options: Any) -> Array:
        y = in_jax.conv2d(x, weight, **options)
        self._count(x, y.size // y.shape[-1] * weight.size)
        return y

    def scaled_dot_product_attention(self, q: Array, k: Array, v: Array, **options: Any) -> Array:
        # Two products, each over half of the scores if causal.
        self._count(q, q.size * k.shape[2] * (1 if options.get("is_causal") else 2))
        return in_jax.scaled_dot_product_attention(q, k, v, **options)

    def lstm(self, x: Array, layers: list[dict[str, Array]], training: bool) -> Array:
        weights = sum(layer["w_ih"].size + layer["w_hh"].size for layer in layers)
        self._count(x, x.size // x.shape[-1] * weights)
        return in_jax.lstm(x, layers, training)
