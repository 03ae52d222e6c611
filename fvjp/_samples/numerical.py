"""Samples of the ops that numerical programs need beyond those of networks, by family."""

from math import inf, nan

from fvjp._samples.sample import Sample, between, fixed, integers, mask, normal, positive, values

_SPECIAL = values([nan, inf, -inf, -0.0, 1.5])
_TWICE = values([2, 0, 2])

ARITHMETIC = [
    *[Sample(name, normal(3)) for name in ("deg2rad", "rad2deg", "frac", "frexp", "positive")],
    *[
        Sample(name, normal(2, 2), normal(2))
        for name in ("fmax", "fmin", "ldexp", "logaddexp2", "nextafter", "heaviside")
    ],
    *[Sample(name, normal(2), positive(2)) for name in ("true_divide", "floor_divide")],
    *[Sample(name, fixed(_SPECIAL)) for name in ("signbit", "isposinf", "isneginf")],
    *[Sample(name, fixed(_SPECIAL), fixed(_SPECIAL)) for name in ("equal", "logical_xor")],
    Sample("isclose", fixed(_SPECIAL), fixed(_SPECIAL), equal_nan=True),
    Sample("isclose", integers(9, 8), integers(9, 8), 0.25, 1.5),
    Sample("allclose", fixed(normal(3)), fixed(normal(3)), atol=9.0),
    Sample("copysign", between(-3, -0.25, 3), values([1.0, -2, -0.0])),
    Sample("rsub", normal(2), normal(2), alpha=3),
    Sample("float_power", positive(2), normal(2)),
    Sample("fmax", values([nan, 1, nan]), values([2, nan, nan])),
    Sample("ldexp", normal(3), integers(9, 3, low=-9)),
]

SHAPES = [
    *[Sample(f"atleast_{n}d", normal(*[2][: n - 1])) for n in (1, 2, 3)],
    *[
        Sample(name, [normal(2), normal(2)])
        for name in ("hstack", "vstack", "dstack", "column_stack")
    ],
    *[Sample(name, normal(2, 2)) for name in ("fliplr", "flipud", "rot90", "ravel", "diagflat")],
    Sample("atleast_3d", normal(), normal(2, 3)),
    Sample("hsplit", normal(1, 4), 2),
    Sample("vsplit", normal(3, 1), [1]),
    Sample("dsplit", normal(1, 1, 2), 2),
    Sample("block_diag", normal(2, 1), normal(2)),
    Sample("broadcast_tensors", normal(2, 1), normal(2)),
    Sample("cartesian_prod", normal(2), normal(2)),
    Sample("combinations", normal(3)),
    Sample("combinations", normal(4), 3, True),
    Sample("channel_shuffle", normal(1, 4, 1), 2),
    Sample("Tensor.sum_to_size", normal(2, 2, 2), (2, 1)),
]

INDEXING = [
    Sample("take", normal(2, 2), values([[3, -1], [0, 1]])),
    Sample("Tensor.put", normal(2, 2), _TWICE, normal(3)),
    Sample("Tensor.put", normal(2, 2), _TWICE, normal(3), True),
    Sample("index_copy", normal(1, 3), 1, _TWICE, normal(1, 3)),
    Sample("index_fill", normal(1, 3), 1, values([2, -1]), normal()),
    Sample("index_reduce", normal(3, 1), 0, _TWICE, normal(3, 1), "mean"),
    Sample("index_reduce", normal(3, 2), 0, _TWICE, normal(3, 2), "prod", include_self=False),
    Sample("masked_scatter", normal(3), values([True, False, True]), normal(3)),
    Sample("masked_select", normal(2, 2), values([True, False])),
    Sample("slice_scatter", normal(4), normal(2), 0, 1, None, 2),
    Sample("select_scatter", normal(2, 2), normal(2), 1, -1),
    Sample("diagonal_scatter", normal(2, 3), normal(2), 1),
    Sample("argwhere", mask(2, 3)),
    Sample("nonzero", integers(2, 2, 3), as_tuple=True),
    Sample("searchsorted", values([[1, 3, 3], [0, 2, 4]]), integers(5, 2, 4), right=True),
    Sample("bucketize", normal(4), fixed(values([-1.0, 0.0, 1.0]))),
    Sample("isin", integers(5, 2, 3), values([3, 1, 3])),
]

PRODUCTS = [
    Sample("addmv", normal(2), normal(2, 2), normal(2), beta=0.5),
    Sample("addbmm", normal(1), normal(2, 1, 2), normal(2, 2, 1), alpha=2),
    Sample("addr", normal(2), normal(1), normal(2)),
    Sample("addr", mask(2, 3), mask(2), mask(3)),
    Sample("inner", normal(2, 2), normal(2)),
    Sample("kron", normal(2, 1), normal(2)),
    Sample("cross", normal(3), normal(3), 0),
    Sample("bilinear", normal(1, 2), normal(1, 1), normal(2, 2, 1), normal(2)),
]

_WITH_NAN = values([[1.0, nan, -2.0, nan], [0.5, 3.0, 0.25, 3.0]])

STATISTICS = [
    *[Sample(name, normal(4)) for name in ("median", "nanmedian", "msort", "aminmax")],
    *[Sample(name, normal(2, 3), 1) for name in ("cummin", "mode")],
    *[Sample(name, _WITH_NAN, 1) for name in ("median", "nanmedian")],
    *[Sample(name, normal(4), 0.4) for name in ("quantile", "nanquantile")],
    Sample("quantile", normal(3, 2), between(0, 1, 2), 0, True),
    Sample("nanquantile", _WITH_NAN, 0.5, 1, interpolation="midpoint"),
    Sample("kthvalue", normal(2, 3), 2),
    Sample("cov", normal(2, 3)),
    Sample("cov", normal(2, 3), fweights=values([1, 0, 3]), aweights=positive(3)),
    Sample("corrcoef", normal(2, 3)),
    Sample("dist", normal(2), normal(2)),
    Sample("renorm", values([[1.5, -2.0], [0.75, 0.25]]), 2, 0, 1.25),
    Sample("trapezoid", normal(3), normal(3)),
    Sample("cumulative_trapezoid", normal(3), dx=0.5),
    Sample("gradient", normal(3)),
    Sample("gradient", normal(2, 4), spacing=[values([0.0, 1, 3, 6])], dim=[1], edge_order=2),
    Sample("count_nonzero", integers(2, 2, 3), 1),
    Sample("bincount", _TWICE, normal(3), 4),
    Sample("bincount", _TWICE),
    Sample("histc", fixed(normal(9)), 3),
    Sample("unique", integers(3, 2, 4), return_inverse=True, return_counts=True),
    Sample("unique", integers(2, 6, 2), dim=0, return_inverse=True),
    Sample("unique_consecutive", integers(2, 8), True, True),
]

CREATION = [
    Sample("empty", 2, 0),
    Sample("empty_like", integers(1, 0, 2)),
    Sample("logspace", -1, 2, 4, 2.0),
    Sample("tril_indices", 3, 2),
    Sample("triu_indices", 3, 4, -1),
    Sample("hann_window", 4, dtype="float64"),
    Sample("hamming_window", 5, False, dtype="float64"),
]

_BOTH_TAILS = values([-30.25, -2.5, -0.25, 0.125, 1.75, 40.0])
_ON_POSITIVE_NUMBERS = "digamma sinc i0 special.i1 special.i0e special.i1e special.entr"

SPECIAL = [
    *[Sample(name, positive(2)) for name in _ON_POSITIVE_NUMBERS.split()],
    *[Sample(f"special.{name}", normal(2)) for name in ("erfcx", "ndtr", "log_ndtr")],
    *[Sample(f"special.{name}", _BOTH_TAILS) for name in ("i0e", "i1e")],
    Sample("special.ndtri", between(0.1, 0.8, 2)),
    Sample("special.xlog1py", normal(2), positive(2)),
    Sample("polygamma", 2, positive(2)),
    Sample("polygamma", 3, between(-2.9, -2.1, 2)),
    Sample("mvlgamma", between(1, 4, 2), 2),
]

TABLE = ARITHMETIC + SHAPES + INDEXING + PRODUCTS + STATISTICS + CREATION + SPECIAL
