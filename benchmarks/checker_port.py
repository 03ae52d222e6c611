"""The time and memory that `against=` takes to find the wrong layer of a 135M-parameter port.

python -m benchmarks.checker_port [--fault rotation|norm|none] [--converted]

It downloads SmolLM2-135M-Instruct. Memory, on Linux, is how far the process's peak lies above
what it holds before the check.
"""

import argparse
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import fvjp

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
WRONG_LAYER, TOKENS = 7, 64


def rotated(x: Array, theta: float, interleaved: bool) -> Array:
    """Rotary positions. Llama's checkpoints pair each feature with the one half a head away."""
    length, size = x.shape[-2:]
    angles = jnp.arange(length, dtype=jnp.float32)[:, None] / theta ** (
        jnp.arange(0, size, 2) / size
    )
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else jnp.split(x, 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def rms_norm(x: Array, weight: Array, eps: float, detached: bool) -> Array:
    wide = x.astype(jnp.float32)
    scale = lax.rsqrt((wide * wide).mean(-1, keepdims=True) + eps)
    return weight * (wide * (lax.stop_gradient(scale) if detached else scale)).astype(x.dtype)


def port(config: Any, fault: str = "none", wrong_layer: int = WRONG_LAYER) -> Callable[..., Any]:
    """Llama, with a wrong `"rotation"`, or a `"norm"` whose gradient is wrong, in one layer."""
    theta, eps = config.rope_parameters["rope_theta"], config.rms_norm_eps

    def layer(x: Array, weight: Callable[[str], Array], fault: str) -> Array:
        def heads(name: str) -> Array:
            projected = fvjp.linear(h, weight(f"self_attn.{name}_proj"))
            return projected.reshape(*h.shape[:2], -1, config.head_dim).swapaxes(1, 2)

        h = rms_norm(x, weight("input_layernorm"), eps, fault == "norm")
        q, k = rotated(heads("q"), theta, fault == "rotation"), rotated(heads("k"), theta, False)
        mixed = fvjp.scaled_dot_product_attention(q, k, heads("v"), is_causal=True, enable_gqa=True)
        x = x + fvjp.linear(mixed.swapaxes(1, 2).reshape(x.shape), weight("self_attn.o_proj"))
        h = rms_norm(x, weight("post_attention_layernorm"), eps, False)
        gated = fvjp.silu(fvjp.linear(h, weight("mlp.gate_proj"))) * fvjp.linear(
            h, weight("mlp.up_proj")
        )
        return x + fvjp.linear(gated, weight("mlp.down_proj"))

    def llama(params: dict[str, Array], ids: Array) -> dict[str, Array]:
        table = params["model.embed_tokens.weight"]
        x = fvjp.embedding(ids, table)
        for i in range(config.num_hidden_layers):

            def weight(name: str, i: int = i) -> Array:
                return params[f"model.layers.{i}.{name}.weight"]

            x = layer(x, weight, fault if i == wrong_layer else "none")
        return {"logits": fvjp.linear(rms_norm(x, params["model.norm.weight"], eps, False), table)}

    return llama


def weights_of(module: Any) -> dict[str, Array]:
    return {name: fvjp.tensor(x.detach()).data for name, x in module.named_parameters()}


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    from transformers import AutoModelForCausalLM

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault", choices=["rotation", "norm", "none"], default="rotation")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--converted", action="store_true", help="check `from_torch` instead")
    options = parser.parse_args()
    module = AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=options.dtype, use_cache=False)
    ids = np.random.default_rng(0).integers(0, module.config.vocab_size, (1, TOKENS))
    subject: tuple[Any, ...]
    if options.converted:
        subject = (fvjp.from_torch(module),)
    else:
        subject = port(module.config, options.fault), jax.block_until_ready(weights_of(module))
    weights = sum(x.numel() * x.element_size() for x in module.parameters())

    before, wall, processor = resident_bytes(), time.perf_counter(), time.process_time()
    report = fvjp.compare(*subject, ids, against=module)
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    rise = peak_bytes() - before
    print(report, end="\n\n")
    print(f"{wall:.0f} s, and {processor:.0f} s of CPU")
    print(
        f"{rise / 1e6:.0f} MB on top of {before / 1e6:.0f}: {rise / weights:.1f} times the weights"
    )


if __name__ == "__main__":
    main()
