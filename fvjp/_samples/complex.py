"""Samples of the ops that take complex numbers apart and put them together."""

from fvjp._samples.sample import (
    Sample,
    as_complex,
    between,
    complex_normal,
    integers,
    normal,
    values,
)

TABLE = [
    Sample("complex", normal(2, 3), normal(3)),
    Sample("polar", normal(2, 3), normal(3)),
    Sample("view_as_complex", normal(3, 2)),
    *[Sample(name, as_complex(between(0.75, 2, 3))) for name in ("angle", "sgn")],
    *[Sample(name, complex_normal(3)) for name in ("real", "imag", "conj", "angle", "sgn")],
    *[Sample(name, normal(4)) for name in ("real", "conj", "angle", "sgn")],
    Sample("view_as_real", complex_normal(3)),
    Sample("isreal", values([1, 1j, 0])),
    Sample("vdot", complex_normal(3), complex_normal(3)),
    Sample("vdot", integers(9, 3), integers(9, 3)),
    Sample("adjoint", complex_normal(2, 1, 3)),
    Sample("Tensor.mH", complex_normal(2, 1, 3)),
    Sample("Tensor.H", complex_normal(2, 3)),
]
