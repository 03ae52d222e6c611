"""The ops that are no plain functions of their tensors' values."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from fvjp._torch.aten.nodes import cast
from fvjp._torch.aten.schemas import Arguments, Op, aten, call, is_question, name_of
from fvjp._torch.graph.arrays import unrecorded
from fvjp._torch.graph.node import constant, is_constant, substituted
from fvjp._torch.graph.places import refusal
from fvjp._torch.recording.cells import Cell
from fvjp._torch.recording.layouts import Layout
from fvjp._torch.recording.stand_in import StandIn, Unsized
from fvjp._torch.recording.views import strided

if TYPE_CHECKING:
    from fvjp._torch.recording.recorder import Recorder

Case = Callable[["Recorder", Op, Arguments], Any]
"""Returns the op's result, or `NotImplemented` to go on as usual. It may replace arguments."""
C = TypeVar("C", bound=Case)

_CASES: dict[str, Case] = {}
_MASKS = (torch.bool, torch.uint8)
_FIXED_SHAPE = (
    "A compiled program's shapes are fixed: keep every entry, and use `torch.where` or "
    "`masked_fill`."
)


def special_case(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    if named.get("generator") is not None:
        raise refusal(
            "This draws from a `torch.Generator` of its own.",
            "Leave `generator=` out: the numbers then come from `key`.",
        )
    case = _CASES.get(name_of(op), _question if is_question(op) else None)
    return case(recorder, op, named) if case else NotImplemented


def _case(names: str) -> Callable[[C], C]:
    def declare(case: C) -> C:
        _CASES.update(dict.fromkeys(names.split(), case))
        return case

    return declare


@_case("detach")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    x = named["self"]
    recorder.functions.settle_result(x)
    return StandIn(recorder, x.cell.detach(), Layout.of(x))


@_case("lift_fresh")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    return named["self"]


@_case("copy")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    target, source = named["self"], named["src"]
    with recorder:
        while source.ndim > target.ndim and source.shape[0] == 1:
            source = source[0]
        return source.to(target.dtype).expand(target.shape).clone()


@_case("fill")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    x, value = named.values()
    with recorder:
        is_tensor = isinstance(value, torch.Tensor)
        return aten.copy(x, value) if is_tensor else torch.full_like(x, value)


@_case("as_strided")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    x, shape, strides, offset = named.values()
    layout = Layout.of(x)
    window = Layout(shape, x.dtype, strides, layout.offset if offset is None else offset)
    recorder.functions.settle_result(x)
    cell = x.cell if torch.is_grad_enabled() else x.cell.detach()
    return StandIn(recorder, strided(cell, layout, window), window)


@_case(
    "zero zeros_like ones_like full_like new_zeros new_ones new_full rand_like randn_like "
    "randint_like uniform normal_functional exponential random cauchy log_normal geometric"
)
def _without_values(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    """These read only the layout of their tensor, so their results can be constants."""
    layout = Layout.of(named["self"])
    with unrecorded():
        zeros = torch.zeros((), dtype=layout.dtype).expand(layout.shape)
    named["self"] = StandIn(recorder, Cell(constant(zeros)), layout)
    return NotImplemented


@_case("empty empty_strided empty_permuted empty_like new_empty new_empty_strided")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    """Zeros, so that one module gives one program."""
    with unrecorded():
        args = substituted(lambda x: Layout.of(x).zeros("cpu"), (*named.values(),), StandIn)
        value = call(op, args).zero_()
    return recorder.constant(value)


@_case("is_nonzero item _local_scalar_dense")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    x = named["self"]
    if x.numel() != 1:
        raise RuntimeError(f"a tensor with {x.numel()} elements is not one number")
    if op is aten.is_nonzero.default or x.dtype == torch.bool:
        return recorder.knowledge.truth(cast(x.node, torch.bool))
    value = x.known("`.item()`, or a tensor in the place of a Python number,")
    with unrecorded():
        return value.item()


@_case("equal allclose")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    x, y, *tolerances = named.values()
    with recorder:
        if tolerances:
            return bool(torch.isclose(x, y, *tolerances).all())
        return x.shape == y.shape and bool((x == y).all())


@_case("embedding_renorm_")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    remedy = "Leave it out, and rescale the weight between the steps."
    raise refusal("`max_norm` writes to the embedding's parameter.", remedy)


@_case("_assert_async")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    node = cast(named["self"].node, torch.bool)
    recorder.knowledge.assume(node, True, named.get("assert_msg", "An assertion fails."))


@_case("_assert_tensor_metadata record_stream")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    return None


@_case("profiler::_record_function_exit")
def _question(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    """For an op that returns no tensor, such as `result_type`. It sees only the layouts."""
    with unrecorded():
        return call(
            op, substituted(lambda x: Layout.of(x).zeros("meta"), (*named.values(),), StandIn)
        )


def _made_known(recorder: "Recorder", x: StandIn, op: Op) -> StandIn:
    if is_constant(x.node):
        return x
    return recorder.constant(recorder.knowledge.value(x.node, _shape_of(op), _FIXED_SHAPE))


def _shape_of(op: Op) -> str:
    return f"The shape of what {name_of(op)} returns here"


_SEARCHES = (
    "nonzero nonzero_numpy argwhere bincount _unique _unique2 unique_dim unique_consecutive "
    "unique_dim_consecutive"
)
_DECIDES_SHAPE = {
    **dict.fromkeys(_SEARCHES.split(), "self"),
    "tensor_split": "tensor_indices_or_sections",
    "repeat_interleave": "repeats",
    "one_hot": "self",
    "where": "condition",
}
"""The argument whose values may decide the shape of the result."""


@_case(" ".join(_DECIDES_SHAPE))
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    name = _DECIDES_SHAPE[name_of(op)]
    is_fixed = named.get("output_size") or named.get("num_classes", -1) >= 0 or "other" in named
    if isinstance(named.get(name), StandIn) and not is_fixed:
        named[name] = _made_known(recorder, named[name], op)
    return NotImplemented


@_case("masked_select")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    x, mask = named.values()
    if recorder.knowledge.can_tell(mask.node):
        named["mask"] = _made_known(recorder, mask, op)
        return NotImplemented
    with recorder:
        x, mask = (each.flatten() for each in torch.broadcast_tensors(x, mask))
        padded = x[mask.int().argsort(descending=True, stable=True)]
        count = mask.sum()
    return Unsized(padded, count, _shape_of(op), _FIXED_SHAPE)


def _with_known_masks(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    named["indices"] = tuple(
        _made_known(recorder, index, op) if index is not None and index.dtype in _MASKS else index
        for index in named["indices"]
    )
    return NotImplemented


_case("index _unsafe_index")(_with_known_masks)


@_case("index_put")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    """A lone mask chooses where to write, for which its number of entries need not be known."""
    is_alone = sum(index is not None for index in named["indices"]) == 1
    return NotImplemented if is_alone else _with_known_masks(recorder, op, named)


@_case("_pack_padded_sequence")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    x, lengths, is_batch_first = named.values()
    lengths = _made_known(recorder, lengths, op)
    with unrecorded():
        places = torch.arange(x.shape[0] * x.shape[1]).reshape(x.shape[:2])
        places, batch_sizes = op(places, lengths.node.value, is_batch_first)
    with recorder:
        return x.flatten(0, 1)[places], recorder.constant(batch_sizes)


@_case("_pad_packed_sequence")
def _(recorder: "Recorder", op: Op, named: Arguments) -> Any:
    x, batch_sizes, is_batch_first, fill, length = named.values()
    batch_sizes = _made_known(recorder, batch_sizes, op).node.value
    count = x.shape[0]
    with unrecorded():
        places, lengths = op(torch.arange(count), batch_sizes, is_batch_first, count, length)
    with recorder:
        padded = torch.cat([x, x.new_full((1, *x.shape[1:]), fill)])
        return padded[places], recorder.constant(lengths)
