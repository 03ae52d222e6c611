"""Training steps of transformers' own modules: converted with `from_torch`, and as they are."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import fvjp
from benchmarks.steps import ADAMW, DROPOUT_TOLERANCE, LEARNING_RATE, WEIGHT_DECAY
from benchmarks.workload import Case, Contestant, Program, Random, Run, Workload, label, normal

Batch = dict[str, Any]


class Published(NamedTuple):
    checkpoint: str
    task: str
    """The end of the name of transformers' `AutoModel` class."""
    batch: Callable[..., Batch]
    """Of a generator and a size."""
    size: tuple[int, int]
    """The examples in a batch, and the tokens or the side of each."""
    has_dropout: bool = False

    def load(self, **config: Any) -> Any:
        import torch
        import transformers

        torch.manual_seed(0)  # BERT's classifier is not published.
        auto = getattr(transformers, f"AutoModel{self.task}")
        return auto.from_pretrained(self.checkpoint, dtype=torch.float32, **config).train()


def _text(rng: Random, count: int, length: int, words: int = 16000) -> Batch:
    ids = rng.integers(3, words, (count, length))
    return {"input_ids": ids, "labels": ids}


def _padded_text(rng: Random, count: int, length: int, words: int = 16000) -> Batch:
    mask = np.arange(length) < rng.integers(length // 2, length, (count, 1), endpoint=True)
    ids, labels = rng.integers(3, words, mask.shape) * mask, rng.integers(2, size=count)
    return {"input_ids": ids, "attention_mask": mask.astype(int), "labels": labels}


def _images(rng: Random, count: int, side: int, classes: int = 1000) -> Batch:
    return {
        "pixel_values": normal(rng, count, 3, side, side),
        "labels": rng.integers(classes, size=count),
    }


def _speech(rng: Random, count: int, length: int) -> Batch:
    return {
        "input_features": normal(rng, count, 80, 3000),
        "labels": _text(rng, count, length)["labels"],
    }


PUBLISHED = {
    "smollm2": Published("HuggingFaceTB/SmolLM2-135M-Instruct", "ForCausalLM", _text, (2, 256)),
    "bert": Published(
        "google-bert/bert-base-uncased", "ForSequenceClassification", _padded_text, (8, 128), True
    ),
    "vit": Published("google/vit-base-patch16-224", "ForImageClassification", _images, (4, 224)),
    "resnet50": Published("microsoft/resnet-50", "ForImageClassification", _images, (16, 224)),
    "whisper": Published("openai/whisper-tiny", "ForSpeechSeq2Seq", _speech, (2, 64)),
}


def _random_decoder(kind: str, **config: Any) -> Any:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    shared = {"tie_word_embeddings": True, "bos_token_id": 1, "eos_token_id": 2}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shared, **config)).train()


def _converted_step(
    load: Callable[[], Any], batch: Batch, has_dropout: bool, dtype: str
) -> Program:
    module = load()
    model = fvjp.from_torch(module)
    module.to("meta")

    def loss(params: Any, batch: Batch, model_state: Any, key: jax.Array) -> Any:
        out, buffers = model.apply(params | model.frozen | model_state, **batch, key=key)
        return out["loss"], buffers

    def results(output: Any) -> Any:
        return [output[1]] if has_dropout else [output[1], output[0].opt_state[0].mu]

    state = fvjp.TrainState.create(model.params, ADAMW, model_state=model.buffers)
    precision = None if dtype == "float32" else jnp.dtype(dtype)
    step = fvjp.train_step(loss, ADAMW, compute_dtype=precision, donate=True)
    return Program(step, (state, jax.tree.map(fvjp.tensor, batch)), results, is_a_step=True)


def _torch_step(
    load: Callable[[], Any], batch: Batch, has_dropout: bool, way: str, dtype: str
) -> Run:
    import torch

    from benchmarks import torch_runs

    module = load().to(torch_runs.DEVICE)
    if way != "eager" and "pixel_values" in batch:
        module.to(memory_format=torch.channels_last)
    given = torch_runs.to_torch(batch, "float32", channels_last=way != "eager")
    params = {name: x for name, x in module.named_parameters() if x.requires_grad}
    run = torch_runs.training_step(
        lambda: module(**given).loss,
        jax.tree.leaves(params),
        dtype,
        way,
        lr=LEARNING_RATE,
        weight_decay=WEIGHT_DECAY,
    )
    return Run(run.call, run.results[:1] if has_dropout else run.results)


def _workload(
    load: Callable[[], Any], batch: Batch, has_dropout: bool, tolerance: float
) -> Workload:
    """Each contestant loads its own module, so that a process holds only what one needs."""
    contestants: dict[str, Contestant] = {
        "fvjp": partial(_converted_step, load, batch, has_dropout)
    }
    for way in ["eager", *["channels_last"] * ("pixel_values" in batch), "compiled"]:
        contestants[way] = partial(_torch_step, load, batch, has_dropout, way)
    size = label(next(iter(batch.values())).shape)
    tolerance = DROPOUT_TOLERANCE if has_dropout else tolerance
    return Workload(size, contestants, tolerance=tolerance, negligible=0.01)


def _decoder(rng: Random, count: int, length: int, kind: str, config: dict[str, Any]) -> Workload:
    batch = _text(rng, count, length, config["vocab_size"])
    return _workload(partial(_random_decoder, kind, **config), batch, False, 1e-4)


def _published(name: str, rng: Random, *size: Any) -> Workload:
    if len(size) > 2:  # The tiny size downloads nothing.
        return _decoder(rng, *size)
    model = PUBLISHED[name]
    # A relu's input within rounding of 0 may fall on either side, which ResNet's depth magnifies.
    tolerance = 0.05 if name == "resnet50" else 1e-3
    return _workload(model.load, model.batch(rng, *size), model.has_dropout, tolerance)


_NO_DROPOUT = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
_DISTILGPT2 = {"vocab_size": 50257, "n_layer": 6, **_NO_DROPOUT}
_LLAMA = {"vocab_size": 16000, "num_hidden_layers": 4, "hidden_size": 512}
_LLAMA |= {"intermediate_size": 1408, "num_attention_heads": 8, "num_key_value_heads": 2}
_TINY = (2, 7, "gpt2", {"vocab_size": 23, "n_layer": 1, "n_embd": 4, "n_head": 2, **_NO_DROPOUT})
_FLOAT32 = ("float32",)

CASES = {
    **{
        f"converted_{name}": Case(
            "converted", partial(_published, name), {"large": model.size}, _TINY, _FLOAT32, True
        )
        for name, model in PUBLISHED.items()
    },
    # The networks and sizes of the hand-written `distilgpt2` and `llama`, to be read beside those.
    "converted_distilgpt2": Case(
        "converted_twins", _decoder, {"large": (1, 1024, "gpt2", _DISTILGPT2)}, _TINY, _FLOAT32
    ),
    "converted_llama": Case(
        "converted_twins", _decoder, {"large": (4, 512, "llama", _LLAMA)}, _TINY, _FLOAT32
    ),
}
