"""What cannot be converted says where it is and what to do, and recorded branches are checked."""

import inspect
import random

import jax
import numpy as np
import optax
import pytest

import fvjp
from tests.convert.agreement import Program, assert_agrees, cases, normal, torch, weights_of

nn = torch.nn
OUTSIDE = torch.zeros(3, 4)


def run(module, *args, example=None, **options):
    model = fvjp.from_torch(module, example)
    apply = jax.jit(lambda weights, *args: model.apply(weights, *args, **options))
    return apply(weights_of(model), *map(fvjp.tensor, args))[0]


class Refused:
    """The docstring is what the message must say, and the comment marks the line."""

    def item(self, x):
        """Keep it a tensor"""
        return x * x.sum().item()  # here

    def a_python_number(self, x):
        """Keep it a tensor"""
        return x[:, : int(x.argmax())]  # here

    def a_list(self, x):
        """tolist"""
        return x * x.tolist()[0][0]  # here

    def numpy(self, x):
        """NumPy needs"""
        return torch.from_numpy(np.exp(x.detach().numpy()))  # here

    def a_masks_shape(self, x):
        """torch.where"""
        return x[x > 0].mean()  # here

    def a_selections_size(self, x):
        """torch.where"""
        chosen = x.masked_select(x > 0)  # here
        return x * len(chosen)

    def nonzero(self, x):
        """shapes are fixed"""
        return torch.where(x > 0)  # here

    def a_branch(self, x):
        """example="""
        return x if x.sum() > 0 else -x  # here

    def a_branch_that_catches_the_error(self, x):
        """example="""
        try:
            return x * bool(x.sum() > 0)  # here
        except Exception:
            return x

    def layer_drop(self, x):
        """Set the rate to 0"""
        return x if torch.rand([]) < 0.1 else -x  # here

    def numpys_random_numbers(self, x):
        """torch.rand"""
        return x * np.random.rand()  # here

    def pythons_random_numbers(self, x):
        """torch.rand"""
        return x if random.random() < 1e-9 else -x  # here

    def a_generator(self, x):
        """Leave `generator=` out"""
        return x * torch.rand(4, generator=torch.Generator())  # here

    def a_tensors_hook(self, x):
        """autograd.Function"""
        (y := x * self.w).register_hook(torch.neg)  # here
        return y

    def a_write_to_a_parameter(self, x):
        """changes 1.w"""
        self.w.data.clamp_(-1, 1)  # here
        return x * self.w

    def a_write_to_a_global(self, x):
        """register_buffer"""
        return OUTSIDE.add_(x)  # here

    def a_write_to_an_expanded_view(self, x):
        """share memory"""
        return (x * 2)[:1].expand(3, 4).copy_(x)  # here

    def state_in_an_attribute(self, x):
        """register_buffer"""
        self.total = getattr(self, "total", 0) + x  # here
        return self.total

    def a_value_kept_from_the_first_call(self, x):
        """register_buffer"""
        self.first = getattr(self, "first", x)
        return x - self.first  # here

    def a_schedule_in_python(self, x):
        """register_buffer"""
        self.step = getattr(self, "step", 0) + 1
        return x * (self.step > 1000)  # here

    def a_buffer_registered_in_the_first_call(self, x):
        """later call"""
        if not hasattr(self, "total"):
            self.register_buffer("total", torch.zeros(3, 4))
        return self.total.add_(x)  # here

    def a_generator_of_numpys(self, x):
        """a generator"""
        return x * np.random.default_rng().random()  # here

    def a_function_as_an_argument(self, x):
        """torch.where"""
        return torch.ops.higher_order.cond(x.sum() > 0, torch.sin, torch.cos, (x,))  # here

    def an_op_that_fvjp_lacks(self, x):
        """no op for aten.special_airy_ai"""
        return torch.special.airy_ai(x)  # here


@cases(Refused)
def test_a_refusal_gives_the_path_the_line_and_a_remedy(function):
    lines, first = inspect.getsourcelines(function)
    line = first + next(i for i, text in enumerate(lines) if "# here" in text)
    with pytest.raises(fvjp.ConversionError, match=function.__doc__) as raised:
        run(nn.Sequential(nn.Identity(), Program(function)), normal(3, 4), key=jax.random.key(0))
    assert "in 1 (Program)" in str(raised.value) and f"{__file__}:{line}" in str(raised.value)
    assert not OUTSIDE.any()


@pytest.mark.parametrize("kind", ["full_backward_hook", "full_backward_pre_hook", "parameter"])
def test_a_backward_hook_is_refused(kind):
    module = nn.Sequential(nn.Linear(4, 2))
    register = getattr(module[0], f"register_{kind}", module[0].weight.register_hook)
    if kind == "parameter":
        register = module[0].weight.register_hook
    register(lambda *gradients: None)
    with pytest.raises(fvjp.ConversionError, match=r"(?s)backward hook.*in 0 \(Linear\).*lambda"):
        run(module, normal(3, 4))


def test_a_backward_that_cannot_be_converted_stops_only_the_gradient():
    class Odd(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, g: g * g.sum().item())

    model = fvjp.from_torch(Program(lambda self, x: Odd.apply(x).sum()))

    def f(x):
        return model.apply(weights_of(model), x)[0]

    assert jax.jit(f)(np.ones(2, "f")) == 4
    with pytest.raises(fvjp.ConversionError, match="item"):
        fvjp.grad(f)(np.ones(2, "f"))


def test_a_view_of_a_weight_from_before_the_call_is_refused():
    module = Program(lambda self, x: x @ self.transposed)
    module.transposed = module.w.detach().T
    with pytest.raises(fvjp.ConversionError, match="inside `forward`"):
        run(module, normal(3, 4))


def test_layer_drop_is_never_recorded_and_a_rate_of_0_needs_no_key():
    x = normal(3, 4)
    with pytest.raises(fvjp.ConversionError, match="LayerDrop"):
        run(Program(Refused.layer_drop), x, example=(x,), key=jax.random.key(0))
    kept = run(Program(lambda self, x: x if torch.rand([]) < 0.0 else -x), x)
    np.testing.assert_array_equal(kept, -x)


@pytest.mark.parametrize("function", [Refused.item, Refused.a_masks_shape, Refused.a_branch])
def test_outside_jit_the_values_are_known(function):
    module, x = Program(function), normal(3, 4)
    model = fvjp.from_torch(module)
    np.testing.assert_allclose(model.apply(weights_of(model), x.numpy())[0], module(x), rtol=1e-5)


def test_a_pytorch_tensor_is_a_constant():
    module, x = Program(lambda self, x, mask: (x * self.w)[mask]), normal(3, 4)
    np.testing.assert_allclose(run(module, x, mask=x > 0), module(x, x > 0).detach(), rtol=1e-6)


def halving(self, x):
    while x.abs().max() > 1:
        x = x / 2
    return (x * self.w).sum() if self.training or x.sum() < 100 else x.sum(), x > 0


def test_the_branches_of_an_example_are_followed_at_any_shape_and_in_either_mode(x64):
    assert_agrees(Program(halving), torch.full((3, 4), 3.0).double(), example=True)
    module, x = Program(halving), torch.full((5, 3, 4), 2.5).double()
    got = run(module, x, example=(x[0],), train=False)
    np.testing.assert_allclose(got[0], module.eval()(x)[0].detach())


@pytest.mark.parametrize("use", [lambda f: f, fvjp.grad, jax.vmap, fvjp.checked])
@pytest.mark.parametrize("value", [1.5, 5.0])
def test_a_batch_that_branches_otherwise_is_an_error(use, value):
    model = fvjp.from_torch(Program(halving), (torch.full((3, 4), 3.0),))
    f = jax.jit(lambda x: model.apply(weights_of(model), x)[0][0])
    g = use(f) if use is fvjp.checked else jax.jit(use(f))
    assert np.isfinite(g(np.full((2, 3, 4), 2.5, "f"))).all()
    with pytest.raises(Exception, match=r"(?s)for the example.*while x.abs"):
        np.asarray(g(np.full((2, 3, 4), value, "f")))


def test_a_training_step_does_not_go_on_with_another_branch():
    model = fvjp.from_torch(Program(halving), (torch.full((3, 4), 3.0),))
    step = fvjp.train_step(lambda w, x: model.apply(w | model.buffers, x)[0][0], optax.sgd(1))
    state = fvjp.TrainState.create(model.params, optax.sgd(1))
    assert np.isfinite(step(state, np.full((3, 4), 2.5, "f"))[1])
    try:
        assert np.isnan(step(state, np.full((3, 4), 9.0, "f"))[1])
    except (ValueError, RuntimeError) as error:
        assert "for the example" in str(error)


class Checks:
    def of_a_distribution(self, x):
        return torch.distributions.Normal(self.w, x, validate_args=True).log_prob(self.b)

    def of_a_loss(self, x):
        return nn.functional.gaussian_nll_loss(self.w, self.b, x)

    def by_assert(self, x):
        exec("assert (x > 0).all(), 'x must be positive'")  # pytest rewrites those of this file.
        return x

    def by_raise(self, x):
        if x.min() < 0 or not x.isfinite().all():
            raise ValueError(f"x is {x}")
        return x


@cases(Checks)
def test_a_modules_own_check_needs_no_example_and_still_runs(function):
    assert np.isfinite(run(Program(function), normal(3, 4).abs())).all()
    with pytest.raises(Exception, match="own check of its values fails"):
        np.asarray(run(Program(function), normal(3, 4)))


def test_checked_names_the_modules_own_line():
    model = fvjp.from_torch(nn.Sequential(Program(logarithm)))
    line = logarithm.__code__.co_firstlineno + 1
    with pytest.raises(Exception, match=rf"log at .*test_refusals.py:{line}, in 0 \(Program\)"):
        fvjp.checked(model.apply)(weights_of(model), -np.ones(2, "f"))


def logarithm(self, x):
    return x.log()
