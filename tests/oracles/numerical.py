"""True gradients where PyTorch has none or a wrong one, and a stable order among ties."""

import torch

from tests.oracles import oracle
from tests.oracles.elementwise import pow
from tests.oracles.indexing import _written, scatter_reduce


def floor_divide(input, other):
    return torch.div(input, other, rounding_mode="floor")


def float_power(input, exponent):
    dtype = torch.float_power(input, exponent).dtype
    return pow(*(x.to(dtype) if torch.is_tensor(x) else x for x in (input, exponent)))


def _as_tensor(predicate):
    return lambda *args, **kwargs: torch.tensor(predicate(*args, **kwargs))


def nextafter(input, other):
    """PyTorch's own has no gradient where the two are equal."""
    return torch.where(input == other, input, torch.nextafter(input, other))


def heaviside(input, values):
    step = torch.heaviside(input.detach(), values.detach())
    return torch.where(input == 0, values, step)


def put(input, index, source, accumulate=False):
    if accumulate:
        return input.put(index, source, True)
    return _written(lambda x, entries: x.put(index, entries), input, source)


def index_copy(input, dim, index, source):
    return _written(lambda x, entries: x.index_copy(dim, index, entries), input, source)


def index_fill(input, dim, index, value):
    """PyTorch's own counts a slice twice that is named from both ends."""
    is_filled = torch.zeros_like(input, dtype=torch.bool).index_fill(dim, index, True)
    return torch.where(is_filled, torch.as_tensor(value, dtype=input.dtype), input)


def index_reduce(input, dim, index, source, reduce, *, include_self=True):
    x, source = torch.atleast_1d(input, source)
    each = index.long().view(-1, *[1] * (x.ndim - 1 - dim % x.ndim)).expand(source.shape)
    return scatter_reduce(x, dim, each, source, reduce, include_self=include_self).view(input.shape)


def _assigning(part):
    """PyTorch's own scatters to a part have no complex gradient."""

    def scatter(input, src, *args, **kwargs):
        y = input.clone()
        part(y, *args, **kwargs).copy_(src)
        return y

    return scatter


def aminmax(input, *, dim=None, keepdim=False):
    torch.aminmax(input, dim=dim, keepdim=keepdim)  # For its errors.
    return [oracle(name)(input, () if dim is None else dim, keepdim) for name in ("amin", "amax")]


def kthvalue(input, k, dim=-1, keepdim=False):
    shape = torch.kthvalue(input, k, dim, keepdim).values.shape
    return [y.select(dim, k - 1).view(shape) for y in oracle("sort")(torch.atleast_1d(input), dim)]


def mode(input, dim=-1, keepdim=False):
    """With the last index of the mode, where PyTorch leaves open which, and with NaN last."""
    x, found = torch.atleast_1d(input), torch.mode(input.detach(), dim, keepdim).values
    is_mode = x == torch.mode(x.detach().sort(dim).values, dim, True).values
    last = (is_mode.cumsum(dim) * is_mode).argmax(dim, True)
    return x.gather(dim, last).view(found.shape), last.view(found.shape)


def _quantile(own):
    """On stably sorted input, and with the slope onward for `q`, from a step that is exact."""

    def spelled(input, q, dim=None, keepdim=False, *, interpolation="linear"):
        rows = input.flatten().sort(stable=True) if dim is None else oracle("sort")(input, dim)
        x, options = rows.values.view(input.shape), {"interpolation": interpolation}
        if not torch.is_tensor(q) or interpolation != "linear":
            return own(x, q, dim, keepdim, **options)
        at = q.detach()
        near = (at + torch.where(at < 1, 2.0**-30, -(2.0**-30))).requires_grad_()
        return own(x, at, dim, keepdim) + (
            own(x, near + (q - at), dim, keepdim) - own(x, near, dim, keepdim)
        )

    return spelled


def _distinct(own):
    def spelled(input, sorted=True, return_inverse=False, return_counts=False, dim=None):
        values, inverse, counts = own(
            input.detach(), return_inverse=True, return_counts=True, dim=dim
        )
        places = inverse.flatten().tolist()
        firsts = torch.tensor([places.index(i) for i in range(len(counts))], dtype=torch.long)
        values = input.take(firsts) if dim is None else input.index_select(dim, firsts)
        return [values, *[inverse] * return_inverse, *[counts] * return_counts]

    return spelled


def bincount(input, weights=None, minlength=0):
    counts = torch.bincount(input, minlength=minlength)
    if weights is None:
        return counts
    terms = weights if weights.dtype == torch.float32 else weights.double()
    return terms.new_zeros(counts.shape).index_add(0, input, terms)


def cov(input, *, aweights=None, **options):
    """PyTorch's own adds up float32 weights in float32, also beside float64 data."""
    return torch.cov(
        input, aweights=None if aweights is None else aweights.to(input.real.dtype), **options
    )


def _window(own):
    return lambda *args, dtype: own(*args, dtype=getattr(torch, dtype))


ORACLES = {
    **{f.__name__: f for f in (aminmax, kthvalue, mode, bincount, cov)},
    **{f.__name__: _quantile(f) for f in (torch.quantile, torch.nanquantile)},
    **{f.__name__: _window(f) for f in (torch.hann_window, torch.hamming_window)},
    "msort": lambda input: oracle("sort")(input, 0).values,
    "histc": lambda input, *args, **kwargs: torch.histc(input.detach(), *args, **kwargs),
    "unique": _distinct(torch.unique),
    "unique_consecutive": lambda x, *args, **kwargs: _distinct(torch.unique_consecutive)(
        x, False, *args, **kwargs
    ),
    "empty": torch.zeros,
    "empty_like": torch.zeros_like,
    **{f.__name__: f for f in (floor_divide, float_power, heaviside, nextafter)},
    **{f.__name__: f for f in (index_copy, index_fill, index_reduce)},
    "Tensor.put": put,
    "slice_scatter": _assigning(torch.ops.aten.slice.Tensor),
    "select_scatter": _assigning(torch.select),
    "equal": _as_tensor(torch.equal),
    "allclose": _as_tensor(torch.allclose),
}
