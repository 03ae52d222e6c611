"""XLA's convolution, with its faults avoided."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from fvjp._jax.meshes import automatic_mesh
from fvjp._jax.primitive import BatchDims, Call, Flat, Sparse, Target
from fvjp._jax.tracing import default_matmul_precision
from fvjp._jax.versions import MISCOUNTS_SPLIT_CONVOLUTIONS

_FEWEST_FOR_TWO_AXES = 4
"""Fewer devices cannot form a mesh with two axes that both split something."""


def convolve(x: Array, w: Array, groups: int, **window: Any) -> Array:
    """`lax.conv_general_dilated` in PyTorch's layout. Unless told otherwise it may use TF32."""
    window["precision"] = None if default_matmul_precision() else lax.Precision.HIGH
    spreads, padding = window.get("lhs_dilation", ()), window["padding"]
    for dim, each in enumerate(zip(spreads, w.shape[2:], padding)):
        if each == (2, 2, (0, 0)):
            # XLA takes this dim for one of groups, and aborts if it then swaps the operands.
            window["padding"] = [(0, 1) if i == dim else pair for i, pair in enumerate(padding)]
            return lax.slice_in_dim(convolve(x, w, groups, **window), 0, -1, axis=dim + 2)

    def at_once(x: Array, w: Array, groups: int) -> Array:
        x, w = _whole_images(x), _whole_images(w)
        return _whole_images(lax.conv_general_dilated(x, w, **window, feature_group_count=groups))

    def group_by_group(x: Array, w: Array) -> Array:
        x = x.reshape(x.shape[0], groups, *w.shape[1:2], *x.shape[2:]).swapaxes(0, 1)
        w = w.reshape(groups, w.shape[0] // groups, *w.shape[1:])
        y = lax.map(lambda group: at_once(group[0], group[1], 1), (x, w)).swapaxes(0, 1)
        return lax.collapse(y, 1, 3)

    if groups == 1:
        return at_once(x, w, 1)
    # On the CPU, XLA pads each group's filters with zeros, which carry a NaN to the other groups.
    return lax.platform_dependent(x, w, cpu=group_by_group, default=partial(at_once, groups=groups))


def _whole_images(x: Array) -> Array:
    return _WholeImages.of(x, x.ndim - 2) if MISCOUNTS_SPLIT_CONVOLUTIONS else x


class _WholeImages(Call):
    """The identity, which keeps the last `rank` dims on one device if the mesh may have two axes.

    That is decided at lowering, since a mesh that only `in_shardings` names is not seen before.
    """

    name = "whole_images"

    def __init__(self, x: Array, rank: int) -> None:
        self.result_avals, self._rank = [jax.typeof(x)], rank

    @classmethod
    def of(cls, x: Array, rank: int) -> Array:
        return cls(x, rank)(x)[0]

    def plain(self, *args: Array) -> Sequence[Array]:
        return args

    def body_for(self, target: Target) -> Flat:
        def constrained(x: Array) -> Sequence[Array]:
            if len(jax.typeof(x).sharding.mesh.auto_axes) == 1:
                return [x]
            leading = [PartitionSpec.UNCONSTRAINED] * (x.ndim - self._rank)
            spec = PartitionSpec(*leading, *[None] * self._rank)
            sharding = NamedSharding(automatic_mesh(x, target.devices), spec)
            return [lax.with_sharding_constraint(x, sharding)]

        return constrained if target.devices >= _FEWEST_FOR_TWO_AXES else self.plain

    def jvp(self, args: Sequence[Array], tangents: Any) -> tuple[Sequence[Array], Sparse]:
        return self(*args), [self.of(tangents[0], self._rank)]

    def transpose(self, cotangents: list[Array], args: list[Array], linear: list[bool]) -> Sparse:
        return [self.of(cotangents[0], self._rank)]

    def batch(self, args: Sequence[Array], dims: BatchDims) -> Sequence[Array]:
        return [self.of(jnp.moveaxis(args[0], dims[0] or 0, 0), self._rank)]
