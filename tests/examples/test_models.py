"""The ported models against PyTorch: tiny random ones always, the published ones on request."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import pytest

import fvjp

torch = pytest.importorskip("torch")

from examples import finetune, gpt2, resnet  # noqa: E402
from tests.examples.torch_models import GPT2, ResNet  # noqa: E402

TINY_RESNET = resnet.Config(layers=(1, 1), width=4, num_classes=5)
TINY_GPT2 = gpt2.Config(vocab_size=37, n_positions=16, n_embd=12, n_layer=2, n_head=3)
TEXT = (
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, "
    "must be in want of a wife. However little known the feelings or views of such a man may be"
)


class Model(NamedTuple):
    loss: Callable
    params: dict
    stats: dict | None
    batch: tuple
    module: Any

    def cast(self, dtype):
        arrays = jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, self[1:4])
        model = Model(self.loss, *arrays, self.module.to(getattr(torch, dtype)))
        model.module.load_state_dict(fvjp.to_state_dict(model.params | (model.stats or {})))
        return model

    def their_loss(self):
        self.module.zero_grad()
        value = self.module.loss(*(torch.tensor(x.numpy()) for x in self.batch))
        value.backward()
        return value.item()

    def their_gradients(self):
        value = self.their_loss()
        return value, {name: x.grad.numpy().copy() for name, x in self.module.named_parameters()}

    def our_gradients(self):
        if self.stats is None:
            return jax.jit(fvjp.value_and_grad(self.loss))(self.params, *self.batch)
        both = jax.jit(fvjp.value_and_grad(self.loss, has_aux=True))
        (value, _), grads = both(self.params, *self.batch, self.stats)
        return value, grads


def shaken(make):
    """Values in the shapes that `make` gives, with no bias of 0 or scale of 1 to hide a slip."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(make, jax.random.key(0))
    return jax.tree.map(lambda x: rng.uniform(-1, 1, x.shape).astype(np.float32), shapes)


def tiny_resnet():
    params, stats = shaken(partial(resnet.random_params, config=TINY_RESNET))
    images = np.random.default_rng(0).normal(size=(3, 3, 19, 22))
    batch = fvjp.tensor(images), fvjp.tensor([4, 0, 2])
    stats = jax.tree.map(np.abs, stats)
    return Model(
        partial(resnet.loss, config=TINY_RESNET), params, stats, batch, ResNet(TINY_RESNET)
    )


def tiny_gpt2():
    params = shaken(partial(gpt2.random_params, config=TINY_GPT2))
    ids = fvjp.tensor(np.random.default_rng(0).integers(37, size=(2, 9)))
    return Model(lambda p, ids: gpt2.loss(p, ids, TINY_GPT2), params, None, (ids,), GPT2(TINY_GPT2))


def resnet18():
    images = fvjp.tensor([resnet.crop(path) for path in resnet.sample_photos()])
    batch = images, fvjp.tensor([698, 985])
    return Model(resnet.loss, *resnet.pretrained(), batch, ResNet(resnet.RESNET18))


def distilgpt2():
    ids = fvjp.tensor(list(gpt2.load_tokenizer().encode(TEXT).ids)[:32]).view(2, 16)
    params, module = gpt2.pretrained(), GPT2(gpt2.DISTILGPT2)
    return Model(lambda p, ids: gpt2.loss(p, ids), params, None, (ids,), module)


TINY = [tiny_resnet, tiny_gpt2]
PUBLISHED = [pytest.param(make, marks=pytest.mark.models) for make in (resnet18, distilgpt2)]


def errors(found, expected):
    """For each parameter, the distance from the expected values as a share of their size."""
    assert found.keys() == expected.keys()
    return {
        name: np.linalg.norm(np.asarray(found[name]) - x) / np.linalg.norm(x)
        for name, x in expected.items()
    }


@pytest.mark.parametrize("make", PUBLISHED)
def test_loss_and_every_gradient_equal_pytorchs_in_float64(x64, make):
    model = make().cast("float64")
    (value, grads), (their_value, their_grads) = model.our_gradients(), model.their_gradients()
    worst = max(errors(grads, their_grads).values())
    print(f"loss {abs(value.item() - their_value):.1e}, gradients {worst:.1e}")
    assert value.item() == pytest.approx(their_value, abs=1e-11) and worst < 1e-10


@pytest.fixture
def same_relus(monkeypatch):
    """PyTorch's relus let through what fvjp's did.

    Of ResNet's millions of relu inputs, a few lie within rounding of 0, where either side is right.
    One that lands on the other side would move the earlier layers' gradients by about 1e-4.
    """
    masks, turns, relu = [], itertools.count(), fvjp.Tensor.relu

    def ours(x):
        jax.debug.callback(masks.append, x.data > 0, ordered=True)
        return relu(x)

    def theirs(x, inplace=False):
        jax.effects_barrier()
        mask = torch.tensor(np.array(masks[next(turns) % len(masks)]))
        assert (x[mask != (x > 0)].abs() < 1e-4).all()
        return x * mask

    monkeypatch.setattr(fvjp.Tensor, "relu", ours)
    monkeypatch.setattr(torch.Tensor, "relu", theirs)
    monkeypatch.setattr(torch.nn.functional, "relu", theirs)


@pytest.mark.parametrize("make", PUBLISHED)
def test_float32_gradients_are_as_near_the_exact_ones_as_pytorchs(make, same_relus):
    model = make().cast("float32")
    (value, grads), (their_value, their_grads) = model.our_gradients(), model.their_gradients()
    with jax.enable_x64():
        _, exact = model.cast("float64").their_gradients()
    ours, theirs = (
        np.quantile(list(errors(found, exact).values()), [0.5, 1]) for found in (grads, their_grads)
    )
    print(f"loss {abs(value.item() - their_value):.1e}, median and worst {ours}, theirs {theirs}")
    assert value.item() == pytest.approx(their_value, abs=1e-4)
    assert (ours < 4 * theirs).all()


@pytest.mark.parametrize("make", TINY + PUBLISHED)
def test_five_optimizer_steps_follow_pytorchs(x64, make):
    model = make().cast("float64")
    optimizer = optax.sgd(1e-3, momentum=0.9)
    theirs = torch.optim.SGD(model.module.parameters(), 1e-3, momentum=0.9)
    step = fvjp.train_step(model.loss, optimizer)
    state = fvjp.TrainState.create(model.params, optimizer, model_state=model.stats)
    for _ in range(5):
        state, value = step(state, *model.batch)
        assert value.item() == pytest.approx(model.their_loss(), abs=1e-9)
        theirs.step()

    before, after = model.params | (model.stats or {}), state.params | (state.model_state or {})
    reached = model.module.state_dict()
    moved = {name: after[name].numpy() - x.numpy() for name, x in before.items()}
    expected = {name: reached[name].numpy() - x.numpy() for name, x in before.items()}
    worst = max(errors(moved, expected).values())
    print(f"updates {worst:.1e}")
    assert worst < 1e-7


def test_resnet_evaluates_with_its_running_statistics():
    model = tiny_resnet().cast("float32")
    forward = jax.jit(partial(resnet.forward, config=TINY_RESNET))
    logits, _ = forward(model.params, model.stats, model.batch[0])
    expected = model.module.eval()(torch.tensor(model.batch[0].numpy()))
    np.testing.assert_allclose(logits, expected.detach(), rtol=1e-4)


def test_greedy_generation_with_a_cache_equals_pytorchs_without():
    model = tiny_gpt2().cast("float32")
    tokens = [5, 11, 2]
    found = list(gpt2.generate(model.params, tokens, 8, jax.random.key(0), 1, TINY_GPT2))
    for _ in range(8):
        tokens.append(model.module(torch.tensor([tokens]))[0, -1].argmax().item())
    assert found == tokens[3:] and len(set(found)) > 1


def test_gpt2_drops_out_by_its_key():
    model = tiny_gpt2()
    loss = jax.jit(lambda key: gpt2.loss(model.params, *model.batch, TINY_GPT2, key=key))
    first, again, other = (loss(jax.random.key(seed)).item() for seed in (0, 0, 1))
    assert first == again != other


def run(module, monkeypatch, capsys, *args):
    monkeypatch.setattr("sys.argv", ["example", *map(str, args)])
    module.main()
    return capsys.readouterr().out


def losses(output):
    return [float(line.split()[-1]) for line in output.splitlines() if line.startswith("step")]


@pytest.mark.models
def test_resnet18_classifies_the_photographs_and_learns_them(monkeypatch, capsys, tmp_path):
    model = resnet18().cast("float32")
    best = model.module.eval()(torch.tensor(model.batch[0].numpy())).softmax(1).amax(1)
    china, flower = run(resnet, monkeypatch, capsys, "classify").splitlines()
    # The flower is a dahlia, for which ImageNet has no class.
    assert "palace" in china and f"{best[0]:.0%}" in china and f"{best[1]:.0%}" in flower
    saved = tmp_path / "tuned.safetensors"
    options = "--steps", 6, "--batch-size", 4, "--save", saved
    values = losses(run(resnet, monkeypatch, capsys, "finetune", *options))
    assert values[-1] < values[0]
    assert (
        fvjp.load(saved)["bn1.running_mean"] != resnet.pretrained()[1]["bn1.running_mean"]
    ).all()


@pytest.mark.models
def test_distilgpt2_writes_english_with_weights_that_finetune_saved(monkeypatch, capsys, tmp_path):
    (text := tmp_path / "text.txt").write_text(TEXT)
    options = "--steps", 4, "--length", 32, "--batch-size", 1, "--out", tmp_path / "tuned"
    values = losses(run(finetune, monkeypatch, capsys, gpt2.CHECKPOINT, text, *options))
    assert values[-1] < values[0]
    options = "--tokens", 2, "--top-k", 1, "--weights", tmp_path / "tuned" / "model.safetensors"
    written = run(gpt2, monkeypatch, capsys, "generate", "The President of the United", *options)
    assert written.startswith("The President of the United States")
