"""The inputs that the search keeps to: the user's domain, and the example's structure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
import numpy as np

from fvjp.check.search.structure import Structure, imposed, structures_of
from fvjp.check.trace.arguments import Arguments, from_parts, to_parts
from fvjp.check.trace.options import Bounds, Domain
from fvjp.check.trace.points import Layout, Vector, join


@dataclass(frozen=True)
class Region:
    arguments: Arguments
    bounds: Sequence[Bounds | None]
    """For each real array."""
    structures: Sequence[Sequence[Structure]]
    """For each float argument."""

    @classmethod
    def of(cls, arguments: Arguments, domain: Domain | None) -> Self:
        """With all the structure that the example has."""
        found = [structures_of(widest_copy(x), eps_of(x)) for x in arguments.floats]
        return cls(arguments, _bounds(arguments, domain), found)

    def without(self, leaf: int, structure: Structure) -> Self:
        kept = [
            [each for each in held if i != leaf or each is not structure]
            for i, held in enumerate(self.structures)
        ]
        return replace(self, structures=kept)

    def wholes(self, x: Vector) -> list[Vector]:
        """The float arguments at a point."""
        return from_parts(Layout(self.arguments.inputs).split(x), self.arguments.leaves.pairs)

    def nearest(self, x: Vector) -> Vector:
        """`x` moved into the region and rounded. An array that cannot be moved is the example's."""
        layout = Layout(self.arguments.inputs)
        parts = zip(layout.split(layout.rounded(x)), self.arguments.inputs, self.bounds)
        x = join([confine(*part) for part in parts])
        if any(self.structures):
            wholes = zip(self.wholes(x), self.arguments.floats, self.structures)
            x = join(to_parts(self._structured(*whole) for whole in wholes))
            parts = zip(layout.split(x), self.arguments.inputs, self.bounds)
            x = join([a if np.array_equal(confine(a, old, b), a) else old for a, old, b in parts])
        # No negative zeros, which mean different things to different libraries.
        return layout.rounded(x) + 0.0

    @staticmethod
    def _structured(a: Vector, example: Vector, structures: Sequence[Structure]) -> Vector:
        found = None if np.array_equal(a, example) else imposed(a, structures, eps_of(example))
        return np.asarray(example) if found is None else found


def eps_of(x: Vector) -> float:
    return float(jnp.finfo(x.dtype).eps)


def widest_copy(x: Vector) -> Vector:
    return np.asarray(x).astype(np.complex128 if np.iscomplexobj(x) else np.float64)


def confine(array: Vector, example: Vector, domain: Bounds | None) -> Vector:
    """Move what lies outside an open interval into it. Equal values stay equal."""
    if domain is None:
        return array
    low, high = domain
    example = np.asarray(example, np.float64)
    if np.isfinite(high - low):
        moved = low + (high - low) * (0.02 + 0.96 * (np.abs(array) * 0.618 % 1))
    else:
        moved = 2 * (low if np.isfinite(low) else high) - array
    moved = np.where((low < moved) & (moved < high), moved, example)
    return np.where(((low < array) | (low == -np.inf)) & (array < high), array, moved)


def _bounds(arguments: Arguments, domain: Domain | None) -> list[Bounds | None]:
    owners = (arguments.leaves.names[i] for i in arguments.leaves.owners)
    keys = [
        (name, owner, arguments.parameters[position], position)
        for name, owner, position in zip(arguments.names, owners, arguments.positions)
    ]
    if not isinstance(domain, Mapping):
        domain = {} if domain is None else dict.fromkeys(arguments.positions, domain)
    if unknown := set(domain) - {key for options in keys for key in options}:
        raise ValueError(f"domain names {unknown}, but the float arguments are {arguments.names}")
    for bounds in domain.values():
        if np.shape(bounds) != (2,) or not bounds[0] < bounds[1]:
            raise ValueError(f"a domain is a pair (low, high) with low < high, not {bounds}")
    stated = (next((domain[key] for key in known if key in domain), None) for known in keys)
    return [
        (float(x), float(x)) if is_setting else bounds
        for x, is_setting, bounds in zip(arguments.inputs, arguments.is_setting, stated)
    ]
