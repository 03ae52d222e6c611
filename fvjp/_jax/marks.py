"""Reads and replaces the values at marked places of a traced program, at any depth.

A mark is a `Call` with one operand and one result of the same type. Its values leave a `scan`
with a row for each turn, and a `shard_map` with a row for each shard, and enter in the same way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice, pairwise, starmap
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, jaxpr_as_fun, jaxprs_in_params
from jax.sharding import NamedSharding, PartitionSpec, get_abstract_mesh, reshard

from fvjp._jax.jaxprs.interpreter import as_written, bind, scan_operands
from fvjp._jax.primitive import Call, Traced, call_p

C = TypeVar("C", bound=Call)
Given = Sequence[Array | None]
"""For each place, the value to put there, or `None` to keep its own."""


@dataclass(frozen=True)
class Place(Generic[C]):
    """One place of a mark, as seen from outside all that encloses it."""

    mark: C
    shape: tuple[int, ...]
    varying: frozenset[Any]
    """The axes of a `shard_map` further out over which its values differ."""
    shards: int = 1
    """The product of the dims of `shape` that count shards."""
    is_in_while: bool = False
    """If so its values are summed over the turns, whose number is not known."""

    def zeros(self) -> Array:
        zeros = jnp.zeros(self.shape, self.mark.result_avals[0].dtype)
        return lax.pcast(zeros, tuple(self.varying), to="varying")


class Marks(Generic[C]):
    """The marks of one class. A `quiet` replay leaves out prints, checks and their like."""

    def __init__(self, kind: type[C], *, quiet: bool = False) -> None:
        self._kind, self._quiet = kind, quiet
        self._places: dict[Any, list[Place[C]]] = {}

    def places(self, jaxpr: Any) -> list[Place[C]]:
        """The places that `run` reaches, in its order."""
        if jaxpr not in self._places:
            self._places[jaxpr] = [place for eqn in jaxpr.eqns for place in self._places_of(eqn)]
        return self._places[jaxpr]

    def has_hidden(self, jaxpr: Any) -> bool:
        """Whether some mark is where `run` does not go, such as in a function with a rule."""
        return self._count(jaxpr) > len(self.places(jaxpr))

    def run(self, jaxpr: Any, args: Sequence[Any], given: Given) -> tuple[list[Any], list[Array]]:
        """The results with the `given` values at the places, and the values that arrived there."""
        consts, body = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip([*body.constvars, *body.invars], [*consts, *args]))
        remaining, found = iter(given), []

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

        for eqn in body.eqns:
            if self._quiet and eqn.effects and not eqn.outvars:
                continue
            own = list(islice(remaining, len(self._places_of(eqn))))
            with as_written(eqn), eqn.ctx.manager:
                results, arrived = self._equation(eqn, read(eqn.invars), _on_current_mesh(own))
            values.update(zip(eqn.outvars, results))
            found += _on_current_mesh(arrived)
        return read(body.outvars), found

    def _is_mark(self, eqn: JaxprEqn) -> bool:
        return eqn.primitive is call_p and isinstance(eqn.params["call"], self._kind)

    def _count(self, jaxpr: Any) -> int:
        def count(eqn: JaxprEqn) -> int:
            call = eqn.params.get("call")
            inner = [call.jaxpr] if isinstance(call, Traced) else jaxprs_in_params(eqn.params)
            return self._is_mark(eqn) + sum(map(self._count, inner))

        return sum(map(count, jaxpr.eqns))

    def _places_of(self, eqn: JaxprEqn) -> list[Place[C]]:
        if self._is_mark(eqn):
            aval: Any = eqn.outvars[0].aval
            return [Place(eqn.params["call"], aval.shape, aval.manual_axis_type.varying)]
        inner = [place for body in _bodies(eqn) for place in self.places(body)]
        match eqn.primitive.name:
            case "scan":
                return [
                    replace(place, shape=(eqn.params["length"], *place.shape)) for place in inner
                ]
            case "while":
                return [replace(place, is_in_while=True) for place in inner]
            case "shard_map":
                return [_outside_shard_map(place, eqn.params) for place in inner]
        return inner

    def _equation(self, eqn: JaxprEqn, args: list[Any], given: Given) -> tuple[Any, list[Array]]:
        params = eqn.params
        if self._is_mark(eqn):
            return args if given[0] is None else [_sharded_as(args[0], given[0])], args
        if not (given or (self._quiet and eqn.effects and _bodies(eqn))):
            return bind(eqn, args, params), []
        body = partial(self.run, _bodies(eqn)[0])
        match eqn.primitive.name:
            case "remat2":
                if not params["differentiated"]:
                    return jax.checkpoint(body, policy=params["policy"])(args, given)
                # This is the second run, in a backward pass. It must not merge with the first.
                args = lax.optimization_barrier(args) if params["prevent_cse"] else args
            case "scan":
                return self._scan(eqn, args, given)
            case "cond":
                return self._cond(params["branches"], args, given)
            case "while":
                return self._while(params, args)
            case "shard_map":
                return self._shard_map(params, args, given)
        return body(args, given)

    def _scan(self, eqn: JaxprEqn, args: list[Any], given: Given) -> tuple[Any, list[Array]]:
        params, (consts, start, rows) = eqn.params, scan_operands(eqn, args)

        def turn(carry: list[Any], row: Any) -> tuple[list[Any], Any]:
            results, found = self.run(params["jaxpr"], [*consts, *carry, *row[0]], row[1])
            return results[: len(carry)], (results[len(carry) :], found)

        options = {name: params[name] for name in ("length", "reverse", "unroll")}
        end, (stacked, found) = lax.scan(turn, start, (rows, given), **options)
        return [*end, *stacked], found

    def _cond(self, branches: Any, args: list[Any], given: Given) -> tuple[Any, list[Array]]:
        places = [place for branch in branches for place in self.places(branch)]
        bounds = accumulate((len(self.places(branch)) for branch in branches), initial=0)

        def take(branch: Any, own: slice) -> tuple[list[Any], list[Array]]:
            found = [place.zeros() for place in places]
            results, found[own] = self.run(branch, args[1:], given[own])
            return results, found

        owns = starmap(slice, pairwise(bounds))
        return lax.switch(args[0], [partial(take, *each) for each in zip(branches, owns)])

    def _while(self, params: dict[str, Any], args: list[Any]) -> tuple[Any, list[Array]]:
        tested, used = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        body, places = params["body_jaxpr"], self.places(params["body_jaxpr"])

        def goes_on(carry: Any) -> Array:
            return jaxpr_as_fun(params["cond_jaxpr"])(*args[:tested], *carry[0])[0]

        def turn(carry: Any) -> Any:
            results, found = self.run(body, [*args[tested:used], *carry[0]], [None] * len(places))
            return results, [*map(jnp.add, carry[1], found)]

        return lax.while_loop(goes_on, turn, (args[used:], [place.zeros() for place in places]))

    def _shard_map(
        self, params: dict[str, Any], args: list[Any], given: Given
    ) -> tuple[Any, list[Array]]:
        body = params["jaxpr"]
        specs = [PartitionSpec(_split_axes(place, params) or None) for place in self.places(body)]

        def on_shard(args: tuple[Any, ...], given: Given) -> tuple[Any, list[Array]]:
            results, found = self.run(body, args, jax.tree.map(lambda x: x[0], given))
            return tuple(results), [x[None] for x in found]

        def split(x: Array | None, spec: PartitionSpec) -> Array | None:
            mesh = params["mesh"].abstract_mesh
            if x is None or not mesh.explicit_axes:
                return x
            return reshard(x, NamedSharding(mesh, spec))

        return jax.shard_map(
            on_shard,
            mesh=params["mesh"],
            in_specs=(params["in_specs"], specs),
            out_specs=(params["out_specs"], specs),
            axis_names=params["newly_manual_axes"],
            check_vma=params["check_vma"],
        )(tuple(args), [*map(split, given, specs)])


def _bodies(eqn: JaxprEqn) -> Sequence[ClosedJaxpr]:
    """The programs inside an equation that can be rebuilt with more operands and results."""
    params = eqn.params
    match eqn.primitive.name:
        case "jit" | "remat2" | "scan" | "shard_map":
            return [params["jaxpr"]]
        case "closed_call" | "eval_jaxpr":
            return [params["call_jaxpr"]]
        case "cond":
            return params["branches"]
        case "while" if not params["cond_jaxpr"].out_avals[0].shape:  # Not one that `vmap` made.
            return [params["body_jaxpr"]]
    return []


def _split_axes(place: Place[Any], params: dict[str, Any]) -> tuple[Any, ...]:
    """The axes of a `shard_map` over which a place's values may differ."""
    axes = params["newly_manual_axes"]
    axes = axes & place.varying if params["check_vma"] else axes
    return tuple(name for name in params["mesh"].axis_names if name in axes)


def _outside_shard_map(place: Place[C], params: dict[str, Any]) -> Place[C]:
    axes = _split_axes(place, params)
    count = math.prod(params["mesh"].shape[name] for name in axes)
    return replace(
        place,
        shape=(count, *place.shape),
        varying=place.varying - set(axes),
        shards=place.shards * count,
    )


def _on_current_mesh(values: Any) -> Any:
    """An array's type holds the kinds of its mesh's axes, which each op's body changes."""
    mesh = get_abstract_mesh()

    def moved(x: Array) -> Array:
        stays = mesh.empty or jax.typeof(x).sharding.mesh == mesh
        return x if stays else reshard(x, NamedSharding(mesh, PartitionSpec()))

    return jax.tree.map(moved, values)


def _sharded_as(like: Array, x: Array) -> Array:
    sharding = jax.typeof(like).sharding
    return x if sharding.mesh.empty or jax.typeof(x).sharding == sharding else reshard(x, sharding)
