"""GPT-2, as transformers' source reads, with the published weights of `distilbert/distilgpt2`.

python -m examples.gpt2 generate "The meaning of life is" [--weights FILE]

To fine-tune it, see finetune.py.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import jax

import fvjp
from fvjp import Tensor

CHECKPOINT = "distilbert/distilgpt2"
IGNORED = -100
END_OF_TEXT = 50256

Params = dict[str, Tensor]
Cache = dict[str, tuple[Tensor, Tensor]]
"""Each layer's keys and values. Their length is fixed, so that every new token runs one program."""


@dataclass(frozen=True)
class Config:
    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 6
    n_head: int = 12
    dropout: float = 0.1


DISTILGPT2 = Config()


def transformer(
    params: Params,
    input_ids: Tensor,
    config: Config = DISTILGPT2,
    *,
    key: jax.Array | None = None,
    cache: Cache | None = None,
    start: int | jax.Array = 0,
) -> tuple[Tensor, Cache]:
    """The last hidden states and the cache, for tokens from position `start` on.

    A `key` turns dropout on.
    """
    batch, length = input_ids.shape
    position_ids = fvjp.tensor(fvjp.arange(length) + start)
    cache = dict(cache or {})
    p = 0.0 if key is None else config.dropout
    keys = iter(() if key is None else jax.random.split(key, 1 + 3 * config.n_layer))

    def dropout(x: Tensor) -> Tensor:
        return fvjp.dropout(x, p, training=key is not None, key=next(keys, None))

    def layer_norm(x: Tensor, name: str) -> Tensor:
        return fvjp.layer_norm(x, x.shape[-1:], params[f"{name}.weight"], params[f"{name}.bias"])

    def conv1d(x: Tensor, name: str) -> Tensor:
        """GPT-2's linear layer, whose weight is stored transposed."""
        y = fvjp.addmm(params[f"{name}.bias"], x.view(-1, x.size(-1)), params[f"{name}.weight"])
        return y.view(batch, length, -1)

    def attention(x: Tensor, name: str) -> Tensor:
        q, k, v = (
            part.view(batch, length, config.n_head, -1).transpose(1, 2)
            for part in conv1d(x, f"{name}.c_attn").split(config.n_embd, dim=2)
        )
        mask = None
        if name in cache:
            places = position_ids.view(1, 1, -1, 1).expand_as(k)
            k, v = cache[name][0].scatter(2, places, k), cache[name][1].scatter(2, places, v)
            cache[name] = k, v
            mask = position_ids[:, None] >= fvjp.arange(k.size(2))
        x = fvjp.scaled_dot_product_attention(
            q,
            k,
            v,
            attn_mask=mask,
            dropout_p=p,
            is_causal=mask is None,
            dropout_key=next(keys, None),
        )
        x = x.transpose(1, 2).contiguous().view(batch, length, config.n_embd)
        return dropout(conv1d(x, f"{name}.c_proj"))

    def mlp(x: Tensor, name: str) -> Tensor:
        x = fvjp.gelu(conv1d(x, f"{name}.c_fc"), approximate="tanh")
        return dropout(conv1d(x, f"{name}.c_proj"))

    x = fvjp.embedding(input_ids, params["transformer.wte.weight"])
    x = dropout(x + fvjp.embedding(position_ids, params["transformer.wpe.weight"]))
    for name in _blocks(config):
        x = x + attention(layer_norm(x, f"{name}.ln_1"), f"{name}.attn")
        x = x + mlp(layer_norm(x, f"{name}.ln_2"), f"{name}.mlp")
    return layer_norm(x, "transformer.ln_f"), cache


def _blocks(config: Config) -> list[str]:
    return [f"transformer.h.{layer}" for layer in range(config.n_layer)]


def loss(
    params: Params, input_ids: Tensor, config: Config = DISTILGPT2, *, key: jax.Array | None = None
) -> Tensor:
    """The mean cross-entropy of each next token. The logits are never all in memory."""
    hidden, _ = transformer(params, input_ids, config, key=key)
    labels = fvjp.pad(input_ids, (0, 1), value=IGNORED)[:, 1:]
    head = params["transformer.wte.weight"]
    return fvjp.linear_cross_entropy(hidden.flatten(0, 1), head, labels.flatten())


def random_params(key: jax.Array, config: Config = DISTILGPT2) -> Params:
    """Untrained parameters."""
    width = config.n_embd
    linears = {
        f"{block}.{name}": shape
        for block in _blocks(config)
        for name, shape in {
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "mlp.c_fc": (width, 4 * width),
            "mlp.c_proj": (4 * width, width),
        }.items()
    }
    matrices = linears | {
        "transformer.wte": (config.vocab_size, width),
        "transformer.wpe": (config.n_positions, width),
    }
    norms = ["transformer.ln_f", *(f"{block}.ln_{i}" for block in _blocks(config) for i in (1, 2))]
    params = {f"{name}.bias": fvjp.init.zeros(shape[1:]) for name, shape in linears.items()}
    for subkey, (name, shape) in zip(jax.random.split(key, len(matrices)), matrices.items()):
        params[f"{name}.weight"] = fvjp.init.normal(subkey, shape, std=0.02)
    for name in norms:
        params |= {f"{name}.{part}": x for part, x in fvjp.init.layer_norm(width).items()}
    return params


def download(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(CHECKPOINT, name)


def pretrained() -> Params:
    """The published parameters, without the causal masks that the file also holds."""
    weights = fvjp.load(download("model.safetensors"))
    return {name: x for name, x in weights.items() if not name.endswith(".attn.bias")}


def load_tokenizer() -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(download("tokenizer.json"))


@partial(jax.jit, static_argnames="config", donate_argnames="cache")
def _next_logits(
    params: Params, input_ids: Tensor, cache: Cache, start: int, config: Config
) -> tuple[Tensor, Cache]:
    hidden, cache = transformer(params, input_ids, config, cache=cache, start=start)
    return fvjp.linear(hidden[0, -1], params["transformer.wte.weight"]), cache


def generate(
    params: Params,
    prompt: Sequence[int],
    count: int,
    key: jax.Array,
    top_k: int = 50,
    config: Config = DISTILGPT2,
) -> Iterator[int]:
    """`count` tokens after `prompt`, each drawn from the `top_k` likeliest."""
    total = len(prompt) + count
    if not prompt or total > config.n_positions:
        raise ValueError(
            f"the prompt must not be empty, nor reach past {config.n_positions} tokens"
        )
    shape = (1, config.n_head, total, config.n_embd // config.n_head)
    zeros = partial(params["transformer.wte.weight"].new_zeros, shape)
    cache = {f"{name}.attn": (zeros(), zeros()) for name in _blocks(config)}
    tokens, start = list(prompt), 0
    for subkey in jax.random.split(key, count):
        logits, cache = _next_logits(params, fvjp.tensor([tokens]), cache, start, config)
        scores, candidates = logits.topk(top_k)
        start += len(tokens)
        tokens = [int(candidates[jax.random.categorical(subkey, scores.data)])]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["generate"])
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--top-k", type=int, default=50, help="1 takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--weights", type=Path, help="such as finetune.py's model.safetensors")
    args = parser.parse_args()

    tokenizer = load_tokenizer()
    params = fvjp.load(args.weights) if args.weights else pretrained()
    prompt = list(tokenizer.encode(args.prompt).ids) or [END_OF_TEXT]
    tokens = generate(params, prompt, args.tokens, jax.random.key(args.seed), args.top_k)
    print(tokenizer.decode([*prompt, *takewhile(lambda token: token != END_OF_TEXT, tokens)]))


if __name__ == "__main__":
    main()
