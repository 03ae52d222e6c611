"""Custom Functions, checkpoints, hooks, parametrizations and autocast."""

import jax
import numpy as np
import pytest

import fvjp
from tests.convert.agreement import Program, assert_agrees, cases, normal, torch, weights_of

nn, Function = torch.nn, torch.autograd.Function
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint


class Reversal(Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x

    @staticmethod
    def backward(ctx, g):
        return -ctx.scale * g, None


class Binarize(Function):
    @staticmethod
    def forward(x):
        return x.sign()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, g):
        g = g.clone()
        g[ctx.saved_tensors[0].abs() > 1] = 0
        return g


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := x.exp())
        return y

    @staticmethod
    def backward(ctx, g):
        return 2 * g * ctx.saved_tensors[0]


class Several(Function):
    @staticmethod
    def forward(ctx, label, x, count, w):
        ctx.product, mask = x * w, (x > 0).to(x.dtype)
        ctx.mark_non_differentiable(mask)
        return x + w, mask, label, x.argmax(1), x - w

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, g, _mask, _label, _indices, h):
        assert ctx.needs_input_grad[3]
        return None, g * ctx.product, None, (3 * h + g).sum(0)


class InPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.round_()

    @staticmethod
    def backward(ctx, g):
        return 3 * g


class Replace(Function):
    @staticmethod
    def forward(ctx, x, replacement):
        return replacement

    @staticmethod
    def backward(ctx, g):
        return g, None


binarize = Binarize.apply


class Functions:
    def that_returns_its_argument(self, x):
        return Reversal.apply(x * self.w, 0.5) * x

    def bound_before_the_conversion(self, x):
        return binarize(x) @ binarize(self.w).T

    def one_after_another(self, x):
        return Reversal.apply(Exp.apply(binarize(x * self.w)), 2)

    def with_several_arguments_and_results(self, x):
        total, mask, _, indices, difference = Several.apply("a", x, torch.ones(1), self.w[0])
        return total * mask, indices, difference, Several.apply("b", x, 2, self.w[1])[4]

    def that_writes_in_place(self, x):
        y = x * self.w
        row = y[0]
        return InPlace.apply(InPlace.apply(y)) * x, row * 2

    def whose_argument_changes_afterwards(self, x):
        y = x * self.w
        z = Exp.apply(y)
        y.mul_(5)
        return z, y

    def that_does_not_read_its_argument(self, x):
        return Replace.apply(Exp.apply(x * self.w), self.b) * x

    def without_gradients(self, x):
        with torch.no_grad():
            y = Exp.apply(x)
        return y * self.w


@cases(Functions)
def test_a_custom_function_keeps_its_backward(function, x64):
    assert_agrees(Program(function), normal(3, 4).requires_grad_())


def test_a_custom_function_has_forward_mode_and_a_second_derivative(x64):
    module, x = Program(lambda self, x: Exp.apply(x).sum()), normal(3)
    model = fvjp.from_torch(module)

    def f(x):
        return model.apply(weights_of(model), x)[0].data

    np.testing.assert_allclose(jax.jacfwd(f)(x.numpy()), 2 * x.exp())
    np.testing.assert_allclose(
        jax.hessian(f)(x.numpy()), torch.autograd.functional.hessian(module, x)
    )


def block(self, x):
    hidden = Exp.apply(torch.tanh(self.norm(x).mul_(2) * self.w))
    with torch.no_grad():
        scale = hidden.mean()
    return Exp.apply(hidden * scale), x


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_changes_no_result(reentrant, x64):
    def nested(self, x):
        y, _ = checkpoint(block, self, x, use_reentrant=reentrant)
        return Replace.apply(checkpoint(torch.sin, y, use_reentrant=reentrant), y)

    def function(self, x):
        with torch.no_grad():
            z = checkpoint(torch.cos, x, use_reentrant=reentrant)
        return checkpoint(nested, self, x, use_reentrant=reentrant) * z

    module = Program(function, norm=nn.BatchNorm1d(4).double())
    assert_agrees(module, normal(3, 4).requires_grad_())


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_keeps_only_its_inputs_and_draws_the_same_numbers(reentrant):
    layers = nn.Sequential(*[nn.Sequential(nn.Tanh(), nn.Dropout(0.1)) for _ in range(4)])

    def saved_and_gradient(function):
        model = fvjp.from_torch(Program(function, layers=layers))
        y, pull = jax.vjp(
            lambda x: model.apply(weights_of(model), x, key=jax.random.key(0))[0], np.ones(50, "f")
        )
        return sum(x.shape == (50,) for x in jax.tree.leaves(pull)), pull(y)

    few, got = saved_and_gradient(
        lambda self, x: checkpoint(self.layers, x, use_reentrant=reentrant)
    )
    many, want = saved_and_gradient(lambda self, x: self.layers(x))
    assert few == 1 < many
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_torchscript_function_that_pytorch_has_optimised_keeps_its_gradient(x64):
    @torch.jit.script
    def swish(x):
        return x * torch.sigmoid(x) + 1

    module = Program(lambda self, x: swish(swish(swish(swish(x * self.w)))))
    assert_agrees(module, normal(3, 4).requires_grad_())


def test_forward_hooks_run(x64):
    module = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2)).double()
    module[0].register_forward_pre_hook(lambda layer, args: (args[0] * layer.bias,))
    module[1].register_forward_hook(lambda layer, args, y: y + args[0][:, :2])
    assert_agrees(module, normal(3, 4))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.parametrizations.weight_norm,
        nn.utils.parametrizations.spectral_norm,
        nn.utils.spectral_norm,
        lambda layer: nn.utils.parametrize.register_parametrization(layer, "weight", nn.Softplus()),
    ],
)
def test_a_parametrization_is_applied(wrap, x64):
    assert_agrees(wrap(nn.Linear(4, 3).double()), normal(2, 4))


def test_autocast_rounds_where_pytorch_does():
    def function(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            hidden = x * 1
            first = hidden @ self.w.T
            second = torch.einsum("ij,kj->ik", hidden.add_(1), self.w)
            loss = nn.functional.mse_loss(first, second)
            with torch.autocast("cpu", enabled=False):
                exact = x @ self.w.T
            return first, second, hidden.detach() @ self.w.T, loss, exact

    x = normal(3, 4)
    module = Program(lambda self, x: function(self, x))
    model = fvjp.from_torch(module)
    got, _ = jax.jit(model.apply)(weights_of(model), x.numpy())
    for ours, theirs in zip(got, module(x), strict=True):
        assert str(theirs.dtype) == f"torch.{ours.dtype}"
        np.testing.assert_allclose(ours.float(), theirs.detach().float(), rtol=1e-2)
