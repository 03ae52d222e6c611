"""The elementwise ops whose accuracy is measured, each defined in mpmath and spelled in JAX."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any

import jax
import jax.numpy as jnp
import scipy.special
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
    by_name: bool = False
    """Whether the tensor is passed as `input=`, since it is not the op's first argument."""

    @property
    def name(self) -> str:
        return " ".join([self.op, *(f"{name}={value}" for name, value in self.options.items())])

    def within(self, library: Any) -> Function:
        """The first result of the op of `fvjp` or of PyTorch, with this case's options."""
        op = partial(attrgetter(self.op)(library), **self.options)

        def call(*xs: Any) -> Any:
            y = op(input=xs[0]) if self.by_name else op(*xs)
            return y[0] if isinstance(y, tuple) else y

        return call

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


def _polygamma(n: int, x: Any) -> Any:
    """mpmath's own would step to a negative `x` one at a time."""
    if x > 0:
        return mp.psi(n, x)
    periodic = mp.diff(lambda v: mp.cospi(v) / mp.sinpi(v), x, n) if x % 1 else mp.nan
    return (-1) ** n * mp.psi(n, 1 - x) - mp.pi * periodic


def _polygamma_case(n: int) -> Case:
    exact, plain = partial(_polygamma, n), partial(special.polygamma, n)
    return Case("polygamma", exact, plain, options={"n": n}, by_name=True)


def _mvlgamma(x: Any) -> Any:
    return (
        mp.log(mp.pi) * 3 / 2 + sum(mp.loggamma(x - j / 2) for j in range(3)) if x > 1 else mp.nan
    )


def _scaled_bessel(degree: int, x: Any) -> Any:
    return mp.besseli(degree, x) * mp.exp(-abs(x))


def _log_ndtr(x: Any) -> Any:
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def _ndtri(p: Any) -> Any:
    """By Newton's method, which doubles the digits of float64's answer in each step."""
    if not 0 < p < 1:
        return mp.nan
    y = mp.mpf(scipy.special.ndtri(float(p)))
    for _ in range(6):
        y -= (mp.ncdf(y) - p) / mp.npdf(y)
    return y


_SPECIAL = [
    Case("digamma", partial(_polygamma, 0), special.digamma),
    *map(_polygamma_case, (1, 4)),
    Case("mvlgamma", _mvlgamma, partial(special.multigammaln, d=3), 1, {"p": 3}),
    Case("sinc", mp.sincpi, jnp.sinc),
    Case("i0", partial(mp.besseli, 0), special.i0),
    Case("special.i1", partial(mp.besseli, 1), special.i1),
    Case("special.i0e", partial(_scaled_bessel, 0), special.i0e),
    Case("special.i1e", partial(_scaled_bessel, 1), special.i1e),
    Case("special.erfcx", lambda x: mp.exp(x * x) * mp.erfc(x), special.erfcx),
    Case("special.ndtr", mp.ncdf, special.ndtr),
    Case("special.log_ndtr", _log_ndtr, special.log_ndtr),
    Case("special.ndtri", _ndtri, special.ndtri),
    Case("special.entr", lambda x: -x * mp.log(x), special.entr),
]

CASES = [
    Case("positive", lambda x: x, jnp.positive),
    Case("neg", lambda x: -x, jnp.negative),
    Case("abs", abs, jnp.abs),
    Case("copysign", lambda x: -abs(x), lambda x: jnp.copysign(x, -1), 1, {"other": -1.0}),
    Case("frac", lambda x: _fmod(x, 1), lambda x: x - jnp.trunc(x)),
    Case("frexp", lambda x: mp.frexp(x)[0], lambda x: jnp.frexp(x)[0]),
    Case("deg2rad", mp.radians, jnp.deg2rad),
    Case("rad2deg", mp.degrees, jnp.rad2deg),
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
    *_SPECIAL,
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
    Case("rsub", lambda a, b: b - a, lambda a, b: b - a, 2),
    Case("mul", lambda a, b: a * b, jnp.multiply, 2),
    Case("div", lambda a, b: a / b, jnp.divide, 2),
    Case("true_divide", lambda a, b: a / b, jnp.true_divide, 2),
    Case("pow", lambda a, b: a**b, jnp.power, 2),
    Case("float_power", lambda a, b: a**b, jnp.float_power, 2),
    Case("ldexp", lambda a, b: a * 2**b, lambda a, b: a * jnp.exp2(b), 2),
    Case("fmax", max, jnp.fmax, 2),
    Case("fmin", min, jnp.fmin, 2),
    Case("maximum", max, jnp.maximum, 2),
    Case("minimum", min, jnp.minimum, 2),
    Case("remainder", lambda a, b: a % b, jnp.remainder, 2),
    Case("fmod", _fmod, jnp.fmod, 2),
    Case("hypot", mp.hypot, jnp.hypot, 2),
    Case("atan2", mp.atan2, jnp.arctan2, 2),
    Case("xlogy", lambda a, b: a * mp.log(b), special.xlogy, 2),
    Case("logaddexp", lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), jnp.logaddexp, 2),
    Case("logaddexp2", lambda a, b: mp.log(2**a + 2**b, 2), jnp.logaddexp2, 2),
    Case("special.xlog1py", lambda a, b: a * mp.log1p(b), special.xlog1py, 2),
]
