"""Run `fvjp.compare`, with no options, on the rules of other libraries.

python -m benchmarks.checker_libraries [NAME ...]

It needs equinox, lineax, optimistix, diffrax and ott-jax.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.checker_rules.entry import POSITIVE, SQUARE, Entry, X, Y, normal, uniform
from benchmarks.checker_rules.shipped import DEFINITE, normals
from fvjp.check import compare

GENERAL, VECTOR = SQUARE + 3 * np.eye(4, dtype=np.float32), normal(4)


def equinox_rules() -> dict[str, Entry]:
    import equinox as eqx
    import equinox.internal as eqxi

    def loop(kind: Any) -> Entry:
        def f(x: Array, w: Array) -> Array:
            def step(state: tuple[Any, Array]) -> tuple[Any, Array]:
                return state[0] + 1, jnp.tanh(state[1] * w + x)

            return eqxi.while_loop(
                lambda state: state[0] < 5, step, (0, x), max_steps=8, kind=kind
            )[1]

        return Entry(f, (X, Y))

    def scan(x: Array) -> Any:
        return eqxi.scan(lambda h, row: (jnp.sin(h + row), h), x[0], x, kind="checkpointed")

    return {
        "while_loop, checkpointed": loop("checkpointed"),
        "while_loop, bounded": loop("bounded"),
        "scan": Entry(scan, (X,)),
        "error_if": Entry(lambda x: jnp.log(eqx.error_if(x, x <= 0, "not positive")), (POSITIVE,)),
        "nextafter": Entry(eqxi.nextafter, (X,)),
        "filter_checkpoint": Entry(lambda x: eqx.filter_checkpoint(jnp.sin)(x), (X,)),
    }


def lineax_rules() -> dict[str, Entry]:
    import lineax as lx

    def solve(solver: Any, matrix: Any, tags: Any = ()) -> Entry:
        def f(a: Array, b: Array) -> Array:
            return lx.linear_solve(lx.MatrixLinearOperator(a, tags), b, solver).value

        return Entry(f, (matrix, normal(len(matrix))))

    def tridiagonal(middle: Array, below: Array, above: Array, b: Array) -> Array:
        return lx.linear_solve(lx.TridiagonalLinearOperator(middle, below, above), b).value

    definite = lx.positive_semidefinite_tag
    return {
        "LU": solve(lx.LU(), GENERAL),
        "QR": solve(lx.QR(), normal(5, 3)),
        "SVD": solve(lx.SVD(), normal(5, 3)),
        "Cholesky": solve(lx.Cholesky(), DEFINITE, definite),
        "CG": solve(lx.CG(1e-6, 1e-6), DEFINITE, definite),
        "GMRES": solve(lx.GMRES(1e-6, 1e-6), GENERAL),
        "Tridiagonal": Entry(tridiagonal, (4 + VECTOR, *normals((3,), (3,), (4,)))),
        "two_norm": Entry(lambda x: lx.internal.two_norm(x), (X,)),
        "max_norm": Entry(lambda x: lx.internal.max_norm(x), (X,)),
    }


def optimistix_rules() -> dict[str, Entry]:
    import optimistix as optx

    def solve(method: Any, solver: Any, problem: Callable[[Array, Array], Array]) -> Entry:
        return Entry(
            lambda a: method(problem, solver(1e-6, 1e-6), 0 * a + 1, a).value, (POSITIVE[0],)
        )

    return {
        "root_find": solve(optx.root_find, optx.Newton, lambda y, a: y**3 + y - a),
        "fixed_point": solve(
            optx.fixed_point, optx.FixedPointIteration, lambda y, a: jnp.tanh(y / 2 + a)
        ),
        "least_squares": solve(
            optx.least_squares, optx.LevenbergMarquardt, lambda y, a: y + jnp.sin(y) / 2 - a
        ),
        "minimise": solve(optx.minimise, optx.BFGS, lambda y, a: jnp.sum(jnp.cosh(y) - a * y)),
    }


def diffrax_rules() -> dict[str, Entry]:
    import diffrax

    def solve(adjoint: Any, controller: Any) -> Entry:
        def f(y0: Array, rate: Array) -> Array:
            term = diffrax.ODETerm(lambda t, y, rate: jnp.sin(t) - rate * jnp.tanh(y))
            return diffrax.diffeqsolve(
                term,
                diffrax.Tsit5(),
                0,
                1,
                0.1,
                y0,
                rate,
                stepsize_controller=controller,
                adjoint=adjoint,
                max_steps=64,
            ).ys

        return Entry(f, (normal(2), uniform(0.5, 2, 2)))

    fixed, adaptive = diffrax.ConstantStepSize(), diffrax.PIDController(1e-6, 1e-6)
    return {
        "RecursiveCheckpointAdjoint": solve(diffrax.RecursiveCheckpointAdjoint(), fixed),
        "RecursiveCheckpointAdjoint, adaptive": solve(
            diffrax.RecursiveCheckpointAdjoint(), adaptive
        ),
        "BacksolveAdjoint, adaptive": solve(diffrax.BacksolveAdjoint(), adaptive),
    }


def ott_rules() -> dict[str, Entry]:
    from ott.geometry.pointcloud import PointCloud
    from ott.math import matrix_square_root as roots
    from ott.math import utils
    from ott.solvers.linear import solve

    def transport(x: Array, y: Array) -> Array:
        return solve(PointCloud(x, y, epsilon=1.0), threshold=1e-6).matrix

    return {
        "norm": Entry(utils.norm, (VECTOR,)),
        "logsumexp": Entry(utils.logsumexp, (X,)),
        "softmin": Entry(utils.softmin, (X, 0.5)),
        "lambertw": Entry(utils.lambertw, (POSITIVE,)),
        "sqrtm": Entry(lambda a: roots.sqrtm(a)[:2], (DEFINITE,)),
        "sqrtm_only": Entry(lambda a: roots.sqrtm_only(a), (DEFINITE,)),
        "inv_sqrtm_only": Entry(lambda a: roots.inv_sqrtm_only(a), (DEFINITE,)),
        "sinkhorn": Entry(transport, tuple(x / 2 for x in normals((4, 2), (3, 2)))),
    }


def pallas_rules() -> dict[str, Entry]:
    from jax.experimental.pallas.ops.gpu import attention, layer_norm, rms_norm
    from jax.experimental.pallas.ops.tpu import flash_attention, megablox

    norms, heads = normals((2, 4, 8), (8,), (8,)), normals(*[(1, 16, 2, 16)] * 3)
    blocks = attention.BlockSizes(8, 8, 8, 8, 8, 8)
    mha = partial(attention.mha, segment_ids=None, block_sizes=blocks, interpret=True)
    grouped = (*normals((16, 8), (2, 8, 8)), np.array([8, 8], np.int32))
    return {
        "layer_norm": Entry(partial(layer_norm.layer_norm, interpret=True), (*norms,)),
        "rms_norm": Entry(partial(rms_norm.rms_norm, interpret=True), (*norms,)),
        "mha": Entry(mha, (*heads,)),
        "mha, bfloat16": Entry(mha, tuple(x.astype(jnp.bfloat16) for x in heads)),
        "mha_reference": Entry(
            partial(flash_attention.mha_reference, ab=None), (*normals(*[(1, 2, 4, 3)] * 3),)
        ),
        "gmm": Entry(partial(megablox.gmm, tiling=(8, 8, 8), interpret=True), grouped),
    }


def jax_rules() -> dict[str, Entry]:
    from jax.experimental.ode import odeint
    from jax.scipy.linalg import expm
    from jax.scipy.sparse.linalg import cg

    def pendulum(y0: Array, t: Array, rate: Array) -> Array:
        return odeint(lambda y, t, rate: jnp.stack([y[1], -rate * jnp.sin(y[0])]), y0, t, rate)

    linalg = jnp.linalg
    return {
        "solve": Entry(linalg.solve, (GENERAL, VECTOR)),
        "det": Entry(linalg.det, (SQUARE,)),
        "slogdet": Entry(linalg.slogdet, (SQUARE,)),
        "pinv": Entry(linalg.pinv, (X,)),
        "cholesky": Entry(linalg.cholesky, (DEFINITE,)),
        "eigh": Entry(linalg.eigh, (DEFINITE,)),
        "qr": Entry(linalg.qr, (X.T,)),
        "svd": Entry(partial(linalg.svd, full_matrices=False), (X,)),
        "expm": Entry(expm, (SQUARE / 2,)),
        "cg": Entry(lambda a, b: cg(a, b, tol=1e-6)[0], (DEFINITE, VECTOR)),
        "odeint": Entry(pendulum, (normal(2), jnp.array([0, 0.5, 1]), np.float32(1.5))),
    }


LIBRARIES = {
    "equinox": equinox_rules,
    "lineax": lineax_rules,
    "optimistix": optimistix_rules,
    "diffrax": diffrax_rules,
    "ott-jax": ott_rules,
    "Pallas": pallas_rules,
    "JAX": jax_rules,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the rules whose names hold one of these")
    wanted = parser.parse_args().names
    checked: Counter[str] = Counter()
    alarms: dict[str, list[str]] = {library: [] for library in LIBRARIES}
    for library, rules in LIBRARIES.items():
        for name, (f, args) in rules().items():
            if wanted and not any(part in f"{library} {name}" for part in wanted):
                continue
            start, report = time.process_time(), compare(f, *args)
            seconds = time.process_time() - start
            tried = f"{report.points} points, {len(report.variants)} variants"
            print(f"{library} {name}: {tried}, {seconds:.0f} s of CPU", flush=True)
            checked[library] += 1
            if not report.ok:
                alarms[library].append(name)
                print(report, end="\n\n")
            jax.clear_caches()
    print("| library | rules | alarms |\n|---|--:|---|")
    for library, count in checked.items():
        print(f"| {library} | {count} | {', '.join(alarms[library]) or 'none'} |")


if __name__ == "__main__":
    main()
