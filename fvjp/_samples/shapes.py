"""Samples of the ops that move elements about, and of those that create tensors."""

from fvjp._samples.sample import Sample, fixed, integers, mask, normal, values

RESHAPING = [
    Sample("reshape", normal(2, 3), (3, -1)),
    Sample("reshape", normal(0, 3), (3, 0, 2)),
    Sample("reshape", normal(), (1, 1)),
    Sample("Tensor.view", normal(2, 3), (-1,)),
    Sample("Tensor.view_as", normal(2, 3), fixed(normal(3, 2))),
    Sample("Tensor.reshape_as", normal(2, 3), fixed(normal(6))),
    Sample("flatten", normal(2, 3, 2), 1),
    Sample("flatten", normal(2, 0, 3), 0, -2),
    Sample("flatten", normal()),
    Sample("unflatten", normal(2, 6), 1, (-1, 3)),
    Sample("squeeze", normal(2, 1, 3), 1),
    Sample("squeeze", normal(1, 2, 1)),
    Sample("squeeze", normal(1, 2, 1), (0, -1)),
    Sample("unsqueeze", normal(2, 3), -1),
    Sample("unsqueeze", normal(2, 3), (0, -2)),
    Sample("clone", normal(2, 3)),
    Sample("Tensor.contiguous", normal(2, 3)),
    Sample("Tensor.type_as", normal(2, 3), fixed(normal(1))),
    Sample("Tensor.type_as", integers(5, 3), fixed(normal(1))),
]

PERMUTING = [
    Sample("permute", normal(2, 3, 4), (1, -1, 0)),
    Sample("transpose", normal(2, 3, 2), 0, -2),
    Sample("transpose", normal(), 0, -1),
    Sample("t", normal(2, 3)),
    Sample("Tensor.T", normal(2, 3)),
    Sample("Tensor.mT", normal(2, 3, 2)),
    Sample("movedim", normal(2, 3, 4), 0, -1),
    Sample("movedim", normal(2, 3, 4, 1), (0, 3), (2, 0)),
    Sample("flip", normal(2, 3), (1,)),
    Sample("flip", normal(2, 3, 2), (0, -1)),
    Sample("roll", normal(2, 3), 1, 1),
    Sample("roll", normal(2, 3), -8),
    Sample("roll", normal(3, 4), (1, -1, 2), (0, 1, 1)),
    Sample("pixel_shuffle", normal(1, 4, 2, 3), 2),
    Sample("pixel_shuffle", normal(18, 1, 2), 3),
    Sample("pixel_unshuffle", normal(1, 2, 2, 4), 2),
]

REPEATING = [
    Sample("broadcast_to", normal(3, 1), (2, 3, 2)),
    Sample("broadcast_to", normal(1, 2), (0, -1)),
    Sample("Tensor.expand", normal(3, 1), (2, -1, 2)),
    Sample("Tensor.expand_as", normal(1, 3), fixed(normal(2, 3))),
    Sample("tile", normal(2, 3), (2,)),
    Sample("tile", normal(2), (2, 0, 3)),
    Sample("Tensor.repeat", normal(2, 3), (2, 1, 2)),
    Sample("repeat_interleave", normal(2, 3), 2, 1),
    Sample("repeat_interleave", normal(2, 3), values([2, 0, 3]), -1),
    Sample("repeat_interleave", normal(2, 2), values([1, 2, 0, 1]), output_size=4),
    Sample("repeat_interleave", values([2, 0, 1])),
    Sample("meshgrid", normal(2), normal(3), indexing="ij"),
    Sample("meshgrid", [normal(2), normal(3), normal()], indexing="xy"),
]

PIECES = [
    Sample("cat", [normal(2, 3), normal(2, 1)], 1),
    Sample("cat", [normal(0), normal(2, 3), normal(0, 3), integers(5, 1, 3)], -2),
    Sample("stack", [normal(2, 3), normal(2, 3)], 1),
    Sample("stack", [normal()], -1),
    Sample("split", normal(2, 5), 2, 1),
    Sample("split", normal(4, 2), [1, 0, 3]),
    Sample("split", normal(0, 2), 3),
    Sample("chunk", normal(2, 5), 2, -1),
    Sample("chunk", normal(5), 4),
    Sample("chunk", normal(0), 2),
    Sample("tensor_split", normal(2, 5), 3, 1),
    Sample("tensor_split", normal(5), (3, 1, -1, 9)),
    Sample("unbind", normal(2, 3), 1),
    Sample("Tensor.unfold", normal(2, 5), 1, 3, 2),
    Sample("Tensor.unfold", normal(3), 0, 0, 1),
    Sample("diff", normal(2, 4), 2, 1, normal(2, 1), normal(2, 2)),
    Sample("diff", normal(2), 3),
    Sample("diff", mask(5)),
]

PADDING = [
    Sample("pad", normal(1, 3, 4), (2, 1, 1, 2), "reflect"),
    Sample("pad", normal(1, 4), (-2, 3), "reflect"),
    Sample("pad", normal(3, 4), (-1, 2, 1, -2), value=1.5),
    Sample("pad", normal(0, 2), (1, 0, 0, 2)),
    Sample("pad", normal(1, 2, 3, 2), (3, 0, -1, 2, 1, 1), "replicate"),
    Sample("pad", normal(1, 2, 3), (3, 2, 0, 1), "circular"),
    Sample("pad", normal(1, 2, 4), (-1, 2, 1, -1), "circular"),
]

DIAGONALS = [
    Sample("triu", normal(3, 4), 1),
    Sample("triu", normal(2, 0, 3)),
    Sample("tril", normal(2, 3, 3), -1),
    Sample("diag", normal(3), 1),
    Sample("diag", normal(3, 4), -1),
    Sample("diagonal", normal(3, 2, 4), 1, 0, 2),
    Sample("diagonal", normal(3, 2, 4), 1, -1, 0),
    Sample("diagonal", normal(2, 3), 5),
    Sample("diag_embed", normal(2, 3), -1),
    Sample("diag_embed", normal(2, 3), 1, 2, 0),
    Sample("trace", normal(3, 4)),
]

CREATION = [
    Sample("zeros", 2, 3),
    Sample("ones", (2, 0)),
    Sample("full", (2, 3), 1.5),
    Sample("full", (2,), 7),
    Sample("full", (), True),
    Sample("zeros_like", normal(2, 3)),
    Sample("ones_like", normal(2, 3)),
    Sample("full_like", normal(2, 3), 1.5),
    Sample("full_like", integers(5, 2), 2.7),
    Sample("arange", 5),
    Sample("arange", 7, -3, -4),
    Sample("arange", 0.5, 2, 0.25),
    Sample("linspace", -1, 2, 5),
    Sample("linspace", 3, 4, 1),
    Sample("eye", 2, 3),
]

TABLE = RESHAPING + PERMUTING + REPEATING + PIECES + PADDING + DIAGONALS + CREATION
