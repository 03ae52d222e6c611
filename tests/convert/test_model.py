"""`from_torch`'s interface: the weights, purity, threads and JAX's transformations."""

import copy
import threading
import types
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import jax
import numpy as np
import pytest

import fvjp
from tests.convert.agreement import Program, assert_agrees, normal, torch, weights_of

nn = torch.nn
KEY = jax.random.key(0)


def network():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 4))
    module[3].weight = module[0].weight
    module[0].bias.requires_grad = False
    return module


def test_the_weights_have_pytorchs_names_and_a_tied_one_is_there_once():
    model = fvjp.from_torch(network())
    assert [*model.params] == ["0.weight", "1.weight", "1.bias", "3.bias"]
    assert [*model.frozen] == ["0.bias"]
    assert [*model.buffers] == ["1.running_mean", "1.running_var", "1.num_batches_tracked"]
    assert all(type(x) is fvjp.Tensor for x in weights_of(model).values())
    assert_agrees(network(), normal(5, 4), tolerance=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_trained_weights_go_back_into_the_module_also_after_it_let_go_of_its_own(dtype, device):
    module = network().to(dtype)
    before = copy.deepcopy(module.state_dict())
    model = fvjp.from_torch(module)
    module.to(device)
    _, buffers = model.apply(weights_of(model), fvjp.tensor(normal(5, 4).to(dtype)))
    model.write_back({name: 2 * x for name, x in (model.params | model.frozen).items()} | buffers)
    assert module[3].weight is module[0].weight and not module[0].bias.requires_grad
    torch.testing.assert_close(module[0].weight, 2 * before["0.weight"], rtol=0, atol=0)
    torch.testing.assert_close(module[1].num_batches_tracked, torch.tensor(1))
    np.testing.assert_array_equal(model.params["0.weight"].float(), before["0.weight"].float())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {"0.weight": w["0.weight"]}, r"lack '0.bias'.*model.frozen"),
        (lambda w: w | {"3.weight": w["0.weight"]}, "no weights named '3.weight'"),
        (lambda w: w | {"3.bias": np.ones(1, "f")}, r"'3.bias' has shape \(1,\)"),
        (lambda w: w | {"3.bias": torch.ones(4)}, "'3.bias' is a"),
        (lambda w: np.ones((5, 4)), "takes a dict of weights first"),
    ],
)
def test_wrong_weights_are_named(change, message):
    model = fvjp.from_torch(network())
    with pytest.raises((ValueError, TypeError), match=message):
        model.apply(change(weights_of(model)), np.ones((5, 4), "f"))


def sharing_memory():
    module = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    module[1].weight.data = module[0].weight.data
    return module


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(2), "takes a torch.nn.Module"),
        (lambda: nn.LazyLinear(2), "Call the module once"),
        (lambda: nn.Linear(2, 2, device="meta"), "has no values"),
        (lambda: nn.Linear(2, 2).double(), "jax_enable_x64"),
        (sharing_memory, "share their memory"),
    ],
)
def test_a_module_whose_weights_cannot_be_had_is_refused(make, message):
    with pytest.raises((fvjp.ConversionError, TypeError), match=message):
        fvjp.from_torch(make())


class Busy(nn.Module):
    """Leaves traces of a call wherever it can, and reaches itself in every way that it can."""

    def __init__(self):
        super().__init__()
        self.norm, self.calls, self.seen = nn.BatchNorm1d(4), 0, {}
        self.notes, self.scratch = types.SimpleNamespace(last=None), torch.zeros(4)
        self.register_buffer("mean", None)
        self.by_closure = lambda x: self.norm(x)
        self.by_partial = partial(Busy.keep_mean, self)
        self.norm.register_forward_hook(self.keep_output)

    def keep_output(self, layer, args, y):
        self.seen["norm"] = y

    def keep_mean(self, x):
        self.mean = x.detach().mean(0)

    def forward(self, x):
        self.calls += 1
        self.notes.last = self.scratch.copy_(x[0])
        self.by_partial(self.by_closure(x))
        return self.seen["norm"] * self.scratch


def test_apply_leaves_the_module_untouched_and_follows_its_closures():
    module, x = Busy(), normal(5, 4)
    model = fvjp.from_torch(module)
    out, buffers = jax.jit(model.apply)(weights_of(model), x.numpy())
    assert (module.calls, module.seen, module.notes.last, module.mean) == (0, {}, None, None)
    assert not module.scratch.any() and not module.norm.running_mean.any()
    np.testing.assert_allclose(out, module(x).detach(), rtol=1e-5)
    assert buffers.keys() == dict(module.named_buffers()).keys()
    np.testing.assert_allclose(buffers["norm.running_mean"], module.norm.running_mean, rtol=1e-5)
    model.apply(model.params | buffers, x.numpy())


def test_a_constant_that_was_cached_during_a_call_still_serves_pytorch():
    mask = cache(lambda size: torch.ones(size, size).tril())
    module, x = Program(lambda self, x: mask(3) @ x), normal(3, 4)
    model = fvjp.from_torch(module)
    for _ in range(2):
        got = model.apply(weights_of(model), x.numpy())[0]
        np.testing.assert_allclose(got, module(x).numpy(), rtol=1e-6)


def test_train_sets_the_mode_of_one_call():
    module, x = network(), normal(5, 4)
    model = fvjp.from_torch(module)
    out, buffers = model.apply(weights_of(model), x.numpy(), train=False)
    assert module.training and buffers["1.num_batches_tracked"] == 0
    np.testing.assert_allclose(out, module.eval()(x).detach(), rtol=1e-5)


def test_the_callers_own_no_grad_has_no_effect():
    model = fvjp.from_torch(nn.Tanh())
    with torch.inference_mode():
        assert fvjp.grad(lambda x: model.apply({}, x)[0])(np.zeros((), "f")) == 1


Pair = namedtuple("Pair", "first second")


@dataclass
class Record:
    value: object
    absent: None = None


def test_arguments_and_results_keep_their_structure():
    def function(self, pair, *, scales, label):
        largest = (pair.first * scales["by"]).max(1)
        return Record([Pair(largest, label)]), torch.distributions.Normal(pair.second, 2.0)

    model, x = fvjp.from_torch(Program(function)), normal(3, 4).numpy()
    apply = jax.jit(partial(model.apply, label="static"))
    (record, distribution), _ = apply(weights_of(model), Pair(x, x), scales={"by": x})
    np.testing.assert_array_equal(record["value"][0].first.values, (x * x).max(1))
    np.testing.assert_array_equal(distribution["loc"], x)


def test_a_compiled_module_converts():
    module, x = network(), normal(5, 4)
    model = fvjp.from_torch(torch.compile(module))
    got = model.apply(weights_of(model), x.numpy())[0]
    np.testing.assert_allclose(got, module(x).detach(), rtol=1e-4)


def test_a_call_in_one_thread_does_not_touch_pytorch_in_another():
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, g: 2 * g)

    all_inside = threading.Barrier(3, timeout=60)

    def function(self, x):
        all_inside.wait()
        y = Twice.apply(x * self.w).sum()
        np.testing.assert_array_equal(torch.arange(2).numpy(), [0, 1])
        all_inside.wait()
        return y

    module, x = Program(function), normal(3, 4).requires_grad_()
    model = fvjp.from_torch(module)
    gradient = fvjp.grad(lambda x: model.apply(weights_of(model), x)[0])
    with ThreadPoolExecutor(2) as pool:
        converted = [pool.submit(gradient, x.detach().numpy() + i) for i in range(2)]
        module(x).backward()
    for got in [x.grad, *(each.result() for each in converted)]:
        np.testing.assert_allclose(got, 2 * module.w.detach())


@pytest.fixture
def loss_and_oracle(x64):
    module = network().double().eval()
    model = fvjp.from_torch(module)
    return (
        lambda x: model.apply(weights_of(model), x)[0].square().sum().data,
        lambda x: module(x).square().sum(),
    )


def test_it_runs_under_vmap_jvp_checkpoint_and_at_second_order(loss_and_oracle):
    (loss, oracle), x = loss_and_oracle, normal(3, 2, 4)
    each = torch.vmap(torch.func.grad(oracle))(x).detach()
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(jax.checkpoint(loss))))(x.numpy()), each)
    point, direction = x[0].numpy(), x[1].numpy()
    slope = jax.jit(lambda x, v: jax.jvp(loss, (x,), (v,))[1])(point, direction)
    np.testing.assert_allclose(slope, (each[0] * x[1]).sum())
    hessian = torch.autograd.functional.hessian(oracle, x[0])
    np.testing.assert_allclose(jax.jit(jax.hessian(loss))(point), hessian, atol=1e-12)


def test_a_symbolic_batch_is_refused_by_name(loss_and_oracle):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 4"), np.float64)
    with pytest.raises(fvjp.ConversionError, match="once for each shape"):
        jax.export.export(jax.jit(loss_and_oracle[0]))(shape)


def test_dropout_differs_at_each_step_and_each_layer_and_needs_a_key_only_in_training():
    drop = nn.Dropout(0.25)
    model = fvjp.from_torch(Program(lambda self, x: (self.drop(x), self.drop(x)), drop=drop))
    x, apply = np.ones(4000, "f"), jax.jit(partial(model.apply, weights_of(model)))
    (first, second), (again, _) = apply(x, key=KEY)[0], apply(x, key=KEY)[0]
    later = apply(x, key=jax.random.key(1))[0][0]
    assert (first == again).all() and (first != second).any() and (first != later).any()
    assert abs((first == 0).float().mean() - 0.25) < 0.03 and abs(first.mean() - 1) < 0.04
    np.testing.assert_array_equal(model.apply(weights_of(model), x, train=False)[0][0], x)
    with pytest.raises(ValueError, match=r"(?s)key=.*in drop \(Dropout\)"):
        apply(x)
