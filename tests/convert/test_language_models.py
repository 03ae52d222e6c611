"""transformers' models as people use them: fused, accumulated, sharded, cached and saved."""

from functools import partial

import jax
import numpy as np
import optax
import pytest

import fvjp
from fvjp._core.watching import watcher
from tests.convert.agreement import Program, assert_agrees, cases, normal, to_jax, torch, weights_of
from tests.convert.architectures import build, tokens, transformers

F = torch.nn.functional


def ops_called(module, *args, **kwargs):
    """fvjp's ops, with the shapes of their arguments."""
    model, calls = fvjp.from_torch(module), []

    def note(name, run, args, kwargs):
        calls.append((name, kwargs))
        with watcher.paused():
            return run(args, kwargs)

    with watcher.hook(note):
        jax.eval_shape(
            lambda w, a, k: model.apply(w, *a, **k), weights_of(model), *to_jax((args, kwargs))
        )
    return dict(calls)


@pytest.mark.parametrize("name", ["GPT-2", "Llama", "BERT", "BART", "Whisper", "LSTM"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_head_and_the_loss_become_one_op(name, dtype):
    module, batch = build(name)
    batch = {k: x.to(dtype) if x.is_floating_point() else x for k, x in batch.items()}
    called = ops_called(module.to(dtype), **batch)
    assert "linear_cross_entropy" in called and "cross_entropy" not in called


def test_logits_that_are_not_used_are_never_held():
    config = transformers.GPT2Config(vocab_size=8000, n_embd=8, n_layer=1, n_head=1)
    model, ids = (
        fvjp.from_torch(transformers.GPT2LMHeadModel(config).eval()),
        np.ones((64, 32), "i"),
    )
    gradient = fvjp.grad(lambda w, ids: model.apply(w, ids, labels=ids)[0]["loss"])
    held = jax.jit(gradient).lower(weights_of(model), ids).compile().memory_analysis()
    assert held.temp_size_in_bytes < ids.size * config.vocab_size * 4 / 2


def test_spelled_out_layers_are_recognised():
    llama, batch = build("Llama")
    called = ops_called(llama, **batch)
    attention = called["scaled_dot_product_attention"]
    assert called["rms_norm"]["weight"] is not None and "rsqrt" not in called
    assert attention["enable_gqa"] and attention["key"].shape[1] == 2
    called = ops_called(*(gpt2 := build("GPT-2"))[:1], **gpt2[1])
    assert called["gelu"]["approximate"] == "tanh" and "tanh" not in called


def attend(x, mask):
    return F.scaled_dot_product_attention(x[None], x[None], x[None], mask)


def test_a_constant_causal_mask_becomes_a_flag():
    mask = torch.nn.Transformer.generate_square_subsequent_mask(3)
    called = ops_called(Program(lambda self, x: attend(x, mask)), normal(3, 4))
    attention = called["scaled_dot_product_attention"]
    assert attention["is_causal"] and "attn_mask" not in attention


def gelu(x, y, factor=0.044715):
    return 0.5 * x * (1 + torch.tanh((2 / np.pi) ** 0.5 * (x + factor * y.pow(3))))


def rms(x, y, dim=-1):
    return x * torch.rsqrt(y.pow(2).mean(dim, keepdim=True) + 0.1)


class NearMisses:
    def gelu(self, x):
        return gelu(x, x), gelu(x, self.w), gelu(x, x, 0.04), gelu(x, x.detach())

    def rms_norm(self, x):
        fused = self.w[0] * rms(x, x)
        return fused, self.w * rms(x, x), rms(x, self.w), rms(x, x, 0), rms(x, x.detach())

    def masks(self, x):
        causal = torch.ones(3, 3).tril() > 0
        additive = [torch.where(causal, 0, fill).to(x.dtype) for fill in (-torch.inf, -5.0)]
        return [attend(x, mask) for mask in (causal, causal.T, causal | True, *additive)]

    def heads(self, x):
        q, few = (x * self.w).view(1, 4, 3, 1), x[:, :2].reshape(1, 2, 3, 1)
        grouped = few[:, :, None].expand(1, 2, 2, 3, 1).reshape(q.shape)
        tiled = few[:, None].expand(1, 2, 2, 3, 1).reshape(q.shape)
        return [
            F.scaled_dot_product_attention(q, k, v) for k, v in [(grouped,) * 2, (grouped, tiled)]
        ]

    def losses(self, x):
        def logits():
            return F.linear(x[None], self.w.repeat(2, 1), self.b[0].repeat(2)[:6])

        target, options = torch.tensor([2, 0, 1]), {"ignore_index": 0, "label_smoothing": 0.1}
        return (
            F.cross_entropy(logits()[:, :-1].contiguous().view(-1, 6), target[1:], **options),
            F.cross_entropy(logits().transpose(1, 2), target[None], reduction="none"),
            F.cross_entropy(logits()[0, :, 1:], target),
            F.cross_entropy(logits().view(-1, 3)[::2], target),
            F.cross_entropy(logits()[0] + x[:, :1], target, self.b.abs().flatten()[:6]),
            F.cross_entropy(logits()[0].T, target.repeat(2)),
        )


@cases(NearMisses)
def test_what_only_resembles_a_whole_op_keeps_its_meaning(function, x64):
    assert_agrees(Program(function), normal(3, 4).requires_grad_())


def pytorchs_step(module, batch):
    (loss := module(**batch).loss).backward()
    trained = {name: x for name, x in module.named_parameters() if x.requires_grad}
    return loss.item(), {name: (x - x.grad).detach() for name, x in trained.items()}


@pytest.mark.parametrize(
    ("name", "options"), [("LoRA", {"accumulate": 2}), ("Llama, checkpoints", {"mesh": True})]
)
def test_a_step_on_padded_text_is_pytorchs_in_parts_and_on_several_devices(name, options):
    module, batch = build(name)
    model, given = fvjp.from_torch(module), to_jax(batch)
    if options.pop("mesh", False):
        mesh = jax.make_mesh((2,), ("batch",), devices=jax.devices()[:2])
        given = jax.device_put(given, jax.NamedSharding(mesh, jax.P("batch")))

    def loss(params, batch, frozen):
        return model.apply(params | frozen, **batch)[0]["loss"]

    step = fvjp.train_step(loss, optax.sgd(1.0), **options)
    state = fvjp.TrainState.create(model.params, optax.sgd(1.0))
    state, value = step(state, given, frozen=model.frozen | model.buffers)
    want, params = pytorchs_step(module, batch)
    np.testing.assert_allclose(value, want, rtol=1e-5)
    for name, x in params.items():
        np.testing.assert_allclose(state.params[name], x, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_a_cache_of_keys_and_values_goes_out_and_in_again(kind):
    module, ids = build("Llama")[0].eval(), tokens()["input_ids"]
    model = fvjp.from_torch(module)
    apply = jax.jit(
        lambda ids, cache: model.apply(weights_of(model), ids, cache=cache, use_cache=True)[0]
    )
    empty = transformers.StaticCache(module.config, 9) if kind == "static" else None
    out = jax.jit(lambda ids: apply.__wrapped__(ids, empty))(fvjp.tensor(ids[:, :5]))
    for position in (5, 6):
        out = apply(fvjp.tensor(ids[:, position, None]), out["cache"])
    np.testing.assert_allclose(out["logits"][:, 0], module(ids).logits[:, 6].detach(), atol=1e-5)
    assert kind == "dynamic" or apply._cache_size() == 1


def test_hidden_states_are_captured_without_hooks_staying_behind():
    module, batch = build("BERT, eager attention")
    model, options = (
        fvjp.from_torch(module),
        {"output_hidden_states": True, "output_attentions": True},
    )
    out = jax.eval_shape(partial(model.apply, **options), weights_of(model), **to_jax(batch))[0]
    assert (len(out["hidden_states"]), len(out["attentions"])) == (3, 2)
    assert not any(each._forward_hooks for each in module.modules())
