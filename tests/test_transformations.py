"""Every op under every transformation, on inputs with ties and zeros."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from fvjp._samples import SAMPLES
from tests.oracles import cotangent, is_differentiable, to_torch, torch, torch_function, weights_for
from tests.shares import one_in

FIRST = {name: samples[0] for name, samples in SAMPLES.items()}
# These have a backward of their own for complex numbers.
FIRST |= {
    f"complex {name}": FIRST[name].made_complex()
    for name in ("abs", "softsign", "pow", "std", "vector_norm", "logsumexp", "logcumsumexp")
}
DIFFERENTIABLE = [name for name, sample in FIRST.items() if sample.arrays()]

NO_SECOND_DERIVATIVE_IN_PYTORCH = "is not implemented"


def atan2(a, b):
    origin = (a == 0) & (b == 0)
    return torch.where(origin, a.atan2(b).detach(), a.atan2(torch.where(origin, 1, b)))


# At 0, PyTorch's own second derivative of these is not the derivative of its first: `prelu` takes
# the other side of the kink, and `atan2` is NaN.
COMPOSITES = {"prelu": lambda x, w: torch.where(x > 0, x, w[:, None] * x), "atan2": atan2}


def weighted_squares(results, convert):
    """Not linear in the results, so that even a linear op has a second derivative to get right."""
    total = 0.0
    for place, y in enumerate(results):
        if is_differentiable(y):
            total = total + (convert(weights_for(y, place)) * (y + y * y / 4)).real.sum()
    return total


def real_arrays(sample, seed):
    """The sample's arrays, each complex one as its two parts, so that no convention matters."""
    arrays = sample.arrays(np.float64, seed, ties=seed == 0)
    return [np.stack([x.real, x.imag]) if np.iscomplexobj(x) else x for x in arrays]


def of_real_arrays(sample, function):
    kinds = [np.iscomplexobj(x) for x in sample.arrays()]
    return lambda *xs: function(*(x[0] + 1j * x[1] if pair else x for x, pair in zip(xs, kinds)))


def pytorchs_derivatives(sample, arrays):
    """The gradient and, where PyTorch has one, the Hessian, both over all inputs flattened."""
    function = of_real_arrays(sample, torch_function(sample, op=COMPOSITES.get(sample.op)))
    flat = torch.cat([to_torch(x).ravel() for x in arrays]).requires_grad_()

    def loss(flat):
        parts = flat.split([x.size for x in arrays])
        results = function(*(part.reshape(x.shape) for part, x in zip(parts, arrays)))
        return weighted_squares(results, to_torch) + 0 * flat.sum()

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        gradient = torch.autograd.functional.jacobian(loss, flat).numpy()
        try:
            return gradient, torch.autograd.functional.hessian(loss, flat).numpy()
        except RuntimeError as error:
            if NO_SECOND_DERIVATIVE_IN_PYTORCH not in str(error):
                raise
            return gradient, None


def assert_close(got, want, label):
    np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-9, err_msg=label)


@pytest.mark.parametrize("name", one_in(7, DIFFERENTIABLE, "transformations"))
def test_every_transformation_gives_pytorchs_derivatives(name, x64):
    sample = FIRST[name]
    function = of_real_arrays(sample, sample.function(np.float64))
    arrays, other = real_arrays(sample, 0), real_arrays(sample, 1)
    unravel = ravel_pytree(arrays)[1]
    point, *_ = points = np.stack(
        [np.concatenate([x.ravel() for x in xs]) for xs in (arrays, other)]
    )
    direction = cotangent(point.shape, 99)

    def loss_of(*xs):
        return weighted_squares(jax.tree.leaves(function(*xs)), jnp.asarray)

    def loss(flat):
        return loss_of(*unravel(flat)) + 0 * flat.sum()

    def with_shared_weights(first, *rest):
        return jax.vmap(loss_of, (0, *[None] * len(rest)))(first, *rest).sum()

    def curvature_in_scan(flat):
        def step(total, row):
            return total + jax.grad(jax.checkpoint(loss))(flat) @ row, None

        return jax.lax.scan(step, 0.0, jnp.stack([direction, direction]) / 2)[0]

    @jax.jit
    def transformed(points):
        first, *rest = unravel(points[0])
        stacked = jnp.stack([first, unravel(points[1])[0]])
        return {
            "jacfwd": jax.jacfwd(loss)(points[0]),
            "vmap(grad)": jax.vmap(jax.grad(loss))(points),
            "grad(vmap)": jax.grad(lambda points: jax.vmap(loss)(points).sum())(points),
            "shared": jax.grad(lambda xs: with_shared_weights(*xs) + 0 * xs[0].sum())(
                [stacked, *rest]
            ),
            "hessian": jax.hessian(loss)(points[0]),
            "scan": jax.grad(curvature_in_scan)(points[0]),
        }

    got = transformed(points)
    gradient, hessian = pytorchs_derivatives(sample, arrays)
    gradients = np.stack([gradient, pytorchs_derivatives(sample, other)[0]])
    assert_close(got["jacfwd"], gradient, "jacfwd")
    assert_close(got["vmap(grad)"], gradients, "vmap(grad)")
    assert_close(got["grad(vmap)"], gradients, "grad(vmap)")

    mixed, split = pytorchs_derivatives(sample, [other[0], *arrays[1:]])[0], arrays[0].size
    shared = np.concatenate([gradient[:split], mixed[:split], gradient[split:] + mixed[split:]])
    assert_close(np.concatenate([np.ravel(g) for g in got["shared"]]), shared, "shared weights")

    assert_close(got["scan"], direction @ got["hessian"], "second derivative in scan")
    if hessian is not None:
        assert_close(got["hessian"], hessian, "hessian")
    else:
        # Away from kinks, differences of PyTorch's gradient stand in for its Hessian.
        step = 1e-5
        ends = [
            pytorchs_derivatives(
                sample, [np.asarray(x) for x in unravel(points[1] + h * direction)]
            )
            for h in (step, -step)
        ]
        differences = (ends[0][0] - ends[1][0]) / (2 * step)
        np.testing.assert_allclose(transformed(points[::-1])["scan"], differences, 1e-5, 1e-6)
