"""Filters, from PyTorch's layout to the panels that a convolution multiplies by."""

from jax import Array

from fvjp._backends.native.multiplying import (
    PANEL,
    ceiling,
    numbers_per_word,
    word_dtype,
)
from fvjp._backends.native.runtime import (
    LANES,
    Buffer,
    Result,
    Scratch,
    Task,
    blocks,
    load_words,
    native,
    per_word,
    prefetch,
    share,
    store,
    tasks_for,
    transpose_block,
    viewed,
)

_CHANNELS_AT_ONCE = 32
"""Of a panel's, that one task transposes. With nine taps they stay in the second cache."""


@native(w="groups outputs entries", panels="groups panels taps words width")
def _pack(task: Task, w: Buffer, panels: Buffer, turned: Buffer) -> None:
    """A panel's columns are outputs, and its words are channels."""
    _, count, taps, depth, _ = panels.shape
    channels, pair = depth * per_word(panels), per_word(panels)
    rest, chunk = divmod(task.number, blocks(channels, _CHANNELS_AT_ONCE))
    group, panel = divmod(rest, count)
    first, last = chunk * _CHANNELS_AT_ONCE, min((chunk + 1) * _CHANNELS_AT_ONCE, channels)
    filters = w[group][panel * PANEL : (panel + 1) * PANEL]
    for o in range(0, len(filters), LANES):
        for i in range(0, (last - first) * taps, LANES):
            transpose_block(filters[o:], first * taps + i, turned[i:], o)
    for tap in range(taps):
        for c in range(0, last - first, pair):
            upper, lower = turned[c * taps + tap], turned[(c + pair - 1) * taps + tap]
            target = panels[group, panel, tap, (first + c) // pair]
            for o in range(0, len(filters), LANES):
                store(target, o, load_words(panels, upper, lower, o))


@native(
    w="groups outputs channels taps",
    panels="groups panels taps words width",
    turned="two taps width",
)
def _pack_transposed(task: Task, w: Buffer, panels: Buffer, turned: Buffer) -> None:
    """A panel's columns are channels, and its words are outputs."""
    groups, count, taps, depth, _ = panels.shape
    pair = per_word(panels)
    for number in range(*share(task, groups * count * depth)):
        rest, word = divmod(number, depth)
        group, panel = divmod(rest, count)
        for half in range(pair):
            channels = w[group, word * pair + half][panel * PANEL : (panel + 1) * PANEL]
            prefetch(
                viewed(w[group]),
                (word * pair + half + 2) * w.shape[2] * taps + panel * PANEL * taps,
                PANEL * taps,
            )
            for c in range(0, len(channels), LANES):
                for tap in range(0, taps, LANES):
                    transpose_block(channels[c:], tap, turned[half][tap:], c)
        for tap in range(taps):
            for c in range(0, min(PANEL, w.shape[2] - panel * PANEL), LANES):
                found = load_words(panels, turned[0, tap], turned[1, tap], c)
                store(panels[group, panel, tap, word], c, found)


def packed(w: Array, transposed: bool, images: Array) -> Array:
    """From `[groups, outputs, channels, taps]` to `[groups, panels, taps, words, PANEL]`.

    That waits for the `images`, or every layer's panels would take memory from the start.
    """
    groups, outputs, channels, taps = w.shape
    columns, depth = (channels, outputs) if transposed else (outputs, channels)
    shape = groups, ceiling(columns, PANEL), taps, depth // numbers_per_word(w.dtype), PANEL
    panels = Result(shape, word_dtype(w.dtype))
    if transposed:
        tasks = tasks_for(w.size, groups * shape[1] * shape[3])
        return _pack_transposed(w, panels, Scratch((2, taps, PANEL)), tasks=tasks, after=[images])
    tasks = groups * shape[1] * ceiling(channels, _CHANNELS_AT_ONCE)
    turned = Scratch((min(_CHANNELS_AT_ONCE, channels) * taps, PANEL))
    return _pack(w.reshape(groups, outputs, -1), panels, turned, tasks=tasks, after=[images])
