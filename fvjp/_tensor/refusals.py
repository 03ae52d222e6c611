"""What to write in place of the parts of PyTorch that need a tape, mutation or a global seed."""

_GRADIENTS = "there is no tape: `fvjp.grad(f)(x)` gives gradients, and `x.detach()` stops them"
_RANDOM = "there is no global seed: give each draw a key, as in `fvjp.randn(3, key=key)`"
_TAPE = (
    "requires_grad",
    "requires_grad_",
    "backward",
    "grad",
    "grad_fn",
    "retain_grad",
    "register_hook",
    "no_grad",
    "enable_grad",
    "set_grad_enabled",
    "inference_mode",
    "autograd",
)
_INSTEAD = {
    **dict.fromkeys(_TAPE, _GRADIENTS),
    **dict.fromkeys(("manual_seed", "Generator", "normal_", "uniform_", "bernoulli_"), _RANDOM),
    **dict.fromkeys(("from_numpy", "as_tensor"), "write `fvjp.tensor(data)`"),
    "zero_": "a Tensor never changes: write `x = fvjp.zeros_like(x)`",
    "fill_": "a Tensor never changes: write `x = fvjp.full_like(x, value)`",
    "copy_": "a Tensor never changes: write `x = source.type_as(x)`",
}


def missing(owner: str, name: str, has_pure_form: bool) -> AttributeError:
    """The error for an attribute that `owner` lacks, with the way to do it where there is one."""
    message = f"{owner} has no attribute {name!r}"
    if name in _INSTEAD:
        message += f"; {_INSTEAD[name]}"
    elif has_pure_form:
        message += f"; a Tensor never changes: write `x = x.{name[:-1]}(...)`"
    return AttributeError(message)


def assignment() -> TypeError:
    """The error for `x[i] = v`, and for `x[i] += v`, which Python ends with it."""
    return TypeError(
        "a Tensor never changes, so `x[i] = v` is not supported: write `x = x.at[i].set(v)`, "
        "or for `x[i] += v` write `x = x.at[i].add(v)`"
    )


def frozen(name: str) -> AttributeError:
    """The error for assigning to a Tensor's attribute."""
    instead = _GRADIENTS if name in _TAPE else "make a new one, as with `x = fvjp.tensor(data)`"
    return AttributeError(f"cannot set {name!r}, since a Tensor never changes; {instead}")
