"""The elementwise ops whose accuracy is measured, each defined in mpmath and spelled in JAX."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special
from mpmath import mp

import fvjp

Function = Callable[..., Any]


@dataclass(frozen=True)
class Case:
    op: str
    exact: Function
    """The definition, for mpmath's numbers. It is differentiated numerically."""
    plain: Function
    """What a JAX user would write."""
    arity: int = 1
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return " ".join([self.op, *(f"{name}={value}" for name, value in self.options.items())])

    def within(self, library: Any) -> Function:
        """The op of `fvjp`, `torch` or `torch.nn.functional`, with this case's options."""
        return partial(getattr(library, self.op), **self.options)

    @property
    def ours(self) -> Function:
        return self.within(fvjp)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + mp.exp(-x))


def _softplus(x: Any) -> Any:
    return mp.log1p(mp.exp(x))


def _gelu_tanh(x: Any) -> Any:
    return x * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))) / 2


def _elu(x: Any, alpha: Any = 1, rate: Any = 1) -> Any:
    return x if x > 0 else alpha * mp.expm1(rate * x)


def _selu(x: Any) -> Any:
    return mp.mpf("1.0507009873554804934") * _elu(x, mp.mpf("1.6732632423543772848"))


def _clamp(x: Any, low: float, high: float) -> Any:
    return mp.mpf(min(max(x, low), high))


def _fmod(a: Any, b: Any) -> Any:
    return mp.sign(a) * (abs(a) % abs(b))


def _power(exponent: float) -> Case:
    return Case("pow", lambda x: x**exponent, lambda x: x**exponent, 1, {"exponent": exponent})


CASES = [
    Case("neg", lambda x: -x, jnp.negative),
    Case("abs", abs, jnp.abs),
    Case("reciprocal", lambda x: 1 / x, jnp.reciprocal),
    Case("square", lambda x: x * x, jnp.square),
    Case("sqrt", mp.sqrt, jnp.sqrt),
    Case("rsqrt", lambda x: 1 / mp.sqrt(x), jax.lax.rsqrt),
    *map(_power, (3, -2, 2.5)),
    Case("exp", mp.exp, jnp.exp),
    Case("exp2", lambda x: 2**x, jnp.exp2),
    Case("expm1", mp.expm1, jnp.expm1),
    Case("log", mp.log, jnp.log),
    Case("log2", lambda x: mp.log(x, 2), jnp.log2),
    Case("log10", mp.log10, jnp.log10),
    Case("log1p", mp.log1p, jnp.log1p),
    Case("logit", lambda x: mp.log(x / (1 - x)), special.logit),
    Case("sin", mp.sin, jnp.sin),
    Case("cos", mp.cos, jnp.cos),
    Case("tan", mp.tan, jnp.tan),
    Case("asin", mp.asin, jnp.arcsin),
    Case("acos", mp.acos, jnp.arccos),
    Case("atan", mp.atan, jnp.arctan),
    Case("sinh", mp.sinh, jnp.sinh),
    Case("cosh", mp.cosh, jnp.cosh),
    Case("tanh", mp.tanh, jnp.tanh),
    Case("asinh", mp.asinh, jnp.arcsinh),
    Case("acosh", mp.acosh, jnp.arccosh),
    Case("atanh", mp.atanh, jnp.arctanh),
    Case("erf", mp.erf, special.erf),
    Case("erfc", mp.erfc, special.erfc),
    Case("erfinv", mp.erfinv, special.erfinv),
    Case("lgamma", lambda x: mp.re(mp.loggamma(x)), special.gammaln),
    Case("sigmoid", _sigmoid, jax.nn.sigmoid),
    Case("logsigmoid", lambda x: -_softplus(-x), jax.nn.log_sigmoid),
    Case("softplus", _softplus, jax.nn.softplus),
    Case("softsign", lambda x: x / (1 + abs(x)), jax.nn.soft_sign),
    Case("silu", lambda x: x * _sigmoid(x), jax.nn.silu),
    Case("mish", lambda x: x * mp.tanh(_softplus(x)), jax.nn.mish),
    Case("gelu", lambda x: x * mp.ncdf(x), partial(jax.nn.gelu, approximate=False)),
    Case("gelu", _gelu_tanh, jax.nn.gelu, 1, {"approximate": "tanh"}),
    Case("elu", _elu, jax.nn.elu),
    Case("selu", _selu, jax.nn.selu),
    Case("celu", partial(_elu, alpha=2, rate=0.5), partial(jax.nn.celu, alpha=2), 1, {"alpha": 2}),
    Case("relu", lambda x: _clamp(x, 0, mp.inf), jax.nn.relu),
    Case("leaky_relu", lambda x: max(x, x / 100), jax.nn.leaky_relu),
    Case("relu6", lambda x: _clamp(x, 0, 6), jax.nn.relu6),
    Case("hardtanh", lambda x: _clamp(x, -1, 1), jax.nn.hard_tanh),
    Case("hardsigmoid", lambda x: _clamp(x + 3, 0, 6) / 6, jax.nn.hard_sigmoid),
    Case("hardswish", lambda x: x * _clamp(x + 3, 0, 6) / 6, jax.nn.hard_swish),
    Case("tanhshrink", lambda x: x - mp.tanh(x), lambda x: x - jnp.tanh(x)),
    Case("hardshrink", lambda x: x * (abs(x) > 0.5), lambda x: jnp.where(abs(x) > 0.5, x, 0)),
    Case("softshrink", lambda x: x - _clamp(x, -0.5, 0.5), lambda x: x - jnp.clip(x, -0.5, 0.5)),
    Case(
        "threshold",
        lambda x: x if x > 1 else mp.mpf(-2),
        lambda x: jnp.where(x > 1, x, -2),
        options={"threshold": 1, "value": -2},
    ),
    Case("add", lambda a, b: a + b, jnp.add, 2),
    Case("sub", lambda a, b: a - b, jnp.subtract, 2),
    Case("mul", lambda a, b: a * b, jnp.multiply, 2),
    Case("div", lambda a, b: a / b, jnp.divide, 2),
    Case("pow", lambda a, b: a**b, jnp.power, 2),
    Case("maximum", max, jnp.maximum, 2),
    Case("minimum", min, jnp.minimum, 2),
    Case("remainder", lambda a, b: a % b, jnp.remainder, 2),
    Case("fmod", _fmod, jnp.fmod, 2),
    Case("hypot", mp.hypot, jnp.hypot, 2),
    Case("atan2", mp.atan2, jnp.arctan2, 2),
    Case("xlogy", lambda a, b: a * mp.log(b), special.xlogy, 2),
    Case("logaddexp", lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), jnp.logaddexp, 2),
]
