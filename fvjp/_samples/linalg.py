"""Samples of the linear algebra."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from fvjp._core import staged
from fvjp._ops.linalg.matrices import hermitian_part
from fvjp._samples.sample import (
    KEY,
    Input,
    Sample,
    as_complex,
    between,
    fixed,
    integers,
    normal,
    values,
)


def separated(*shape: int) -> Input:
    """Matrices of full rank whose eigenvalues and singular values stay apart, also when rounded."""
    centre = np.eye(shape[-2], shape[-1]) * np.linspace(3, 4 * shape[-1], shape[-1]).round()
    return Input(shape, lambda rng: centre + rng.uniform(-1, 1, shape))


def pivoted(*shape: int) -> Input:
    """`separated`, with the rows out of order."""
    recipe = separated(*shape)
    return replace(recipe, draw=lambda rng: np.roll(recipe.draw(rng), 1, -2))


_on_any_mesh = staged(hermitian_part)


def _as_hermitian(x: Any) -> Any:
    return _on_any_mesh(x) if isinstance(x, jax.Array) else hermitian_part(x)


def hermitian(*shape: int) -> Input:
    """Positive definite. An op reads one triangle of it, so it is varied as a Hermitian matrix."""
    return replace(separated(*shape), prepare=_as_hermitian)


_SINGULAR = values([[0.0, 2, 1, -1], [0, 1, 3, 2], [0, -1, 1, 4], [0, 3, 0, 1]])

TABLE = [
    Sample("linalg.cholesky", hermitian(2, 2)),
    Sample("linalg.cholesky", hermitian(2, 3, 3), upper=True),
    Sample("linalg.cholesky_ex", hermitian(2, 2), upper=True),
    Sample("cholesky_solve", normal(2, 1), separated(2, 2)),
    Sample("cholesky_solve", normal(2, 1, 3, 2), separated(2, 3, 3), True),
    Sample("cholesky_inverse", separated(2, 2)),
    Sample("cholesky_inverse", as_complex(hermitian(2, 2)), True),
    Sample("linalg.solve_triangular", separated(2, 2), normal(2, 1), upper=True),
    Sample(
        "linalg.solve_triangular",
        normal(3, 3),
        normal(2, 2, 3),
        upper=False,
        left=False,
        unitriangular=True,
    ),
    Sample("linalg.lu", pivoted(3, 2)),
    Sample("linalg.lu", pivoted(2, 3, 4)),
    Sample("linalg.lu_factor", pivoted(2, 2)),
    Sample("linalg.lu_factor_ex", pivoted(2, 2)),
    Sample("lu_unpack", normal(3, 2), values(np.array([3, 3], np.int32))),
    Sample("linalg.lu_solve", separated(2, 2), values(np.array([2, 2], np.int32)), normal(2, 1)),
    Sample(
        "linalg.lu_solve",
        separated(3, 3),
        values(np.array([2, 3, 3], np.int32)),
        normal(2, 3),
        left=False,
    ),
    Sample("linalg.solve", pivoted(2, 2), normal(2)),
    Sample("linalg.solve", pivoted(2, 1, 3, 3), normal(2, 2, 3), left=False),
    Sample("linalg.solve_ex", pivoted(2, 2), normal(2, 1)),
    Sample("linalg.inv", pivoted(2, 2)),
    Sample("linalg.inv_ex", pivoted(2, 2)),
    Sample("linalg.tensorinv", pivoted(2, 2), 1),
    Sample("linalg.tensorsolve", pivoted(1, 2, 2), normal(2), [0, 1]),
    Sample("linalg.det", pivoted(2, 2)),
    Sample("linalg.det", pivoted(2, 4, 4)),
    Sample("linalg.slogdet", pivoted(2, 2)),
    Sample("logdet", separated(2, 2)),
    Sample("linalg.qr", pivoted(3, 2)),
    Sample("linalg.qr", pivoted(2, 3, 4)),
    Sample("linalg.householder_product", normal(3, 2), between(1, 2, 2)),
    Sample("ormqr", normal(2, 2), between(1, 2, 2), normal(1, 2), False),
    Sample("linalg.eigh", hermitian(2, 2)),
    Sample("linalg.eigh", hermitian(2, 3, 3), "U"),
    Sample("linalg.eigvalsh", hermitian(2, 2)),
    Sample("linalg.eig", separated(2, 2)),
    Sample("linalg.eigvals", separated(2, 2)),
    Sample("linalg.svd", pivoted(3, 2), False),
    Sample("linalg.svd", pivoted(2, 2, 3)),
    Sample("linalg.svdvals", pivoted(2, 2)),
    Sample("svd_lowrank", pivoted(2, 2), 1, 0, key=KEY),
    Sample("pca_lowrank", pivoted(3, 2), 1, True, 0, key=KEY),
    Sample("linalg.polar", pivoted(3, 2)),
    Sample("linalg.matrix_function", hermitian(2, 2), lambda x: x**-0.5),
    Sample("linalg.pinv", pivoted(3, 2)),
    Sample("linalg.pinv", pivoted(3, 4), rtol=0.4),
    Sample("pinverse", pivoted(2, 2)),
    Sample("linalg.lstsq", pivoted(3, 2), normal(3, 1), driver="gels"),
    Sample("linalg.matrix_rank", fixed(_SINGULAR)),
    Sample("linalg.matrix_exp", normal(2, 2)),
    Sample("linalg.matrix_power", normal(2, 2), 3),
    Sample("linalg.matrix_power", integers(5, 2, 2), 2),
    Sample("linalg.matrix_norm", normal(2, 3), -math.inf),
    Sample("linalg.matrix_norm", pivoted(2, 3), "nuc", keepdim=True),
    Sample("linalg.norm", normal(2, 3)),
    Sample("linalg.cond", pivoted(2, 2)),
    Sample("linalg.cross", normal(2, 3), normal(1, 3)),
    Sample("linalg.vecdot", normal(2, 3), normal(3)),
    Sample("linalg.multi_dot", [normal(2), normal(2, 3), normal(3, 1)]),
    Sample("linalg.vander", normal(2), N=3),
    Sample("linalg.diagonal", normal(2, 2, 3), offset=1),
]
