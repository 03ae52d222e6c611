"""Fine-tunes a causal language model from Hugging Face on a text file, whole or with LoRA.

python examples/finetune.py HuggingFaceTB/SmolLM2-135M-Instruct book.txt --lora 8

Stop it with Ctrl-C, and run the same command to go on. transformers loads the result:
`AutoModelForCausalLM.from_pretrained("finetuned")`.
"""

import argparse
import hashlib
import json
import math
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from rich.progress import MofNCompleteColumn, Progress

import fvjp

STATE, SETTINGS = "training_state.safetensors", "training_settings.json"
WARM_UP_STEPS = 10


class Refusal(Exception):
    """A reason to stop that the user can put right."""


def read_text(path: Path, encoding: str) -> str:
    """Without a byte-order mark, and with each line end as a newline."""
    advice = "give its encoding, such as --encoding utf-16 or --encoding cp1252"
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise Refusal(f"{path} is not {encoding} ({error}): {advice}") from None
    except LookupError:
        raise Refusal(f"there is no text encoding named {encoding}") from None
    if "\0" in text:
        raise Refusal(f"{path} holds NUL characters as {encoding}. If it is text, {advice}")
    return text


def load_module(name: str, lora_rank: int | None, seed: int) -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    torch.manual_seed(seed)
    module = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if lora_rank is None:
        return module
    from peft import LoraConfig, get_peft_model

    options = {"r": lora_rank, "lora_alpha": 2 * lora_rank, "target_modules": "all-linear"}
    return get_peft_model(module, LoraConfig(task_type="CAUSAL_LM", **options))


def batch_at(step: int, tokens: np.ndarray, args: argparse.Namespace) -> np.ndarray:
    """Random stretches of the text. They depend on the step alone, so a resumed run is the same."""
    windows = np.lib.stride_tricks.sliding_window_view(tokens, args.length)
    rng = np.random.default_rng([args.seed, step])
    return windows[rng.integers(len(windows), size=args.batch_size)]


def claim(folder: Path, settings: dict[str, Any]) -> None:
    """Make `folder` this run's, unless it holds anything but an earlier part of the same run."""
    if (folder / STATE).exists() and (folder / SETTINGS).exists():
        earlier = json.loads((folder / SETTINGS).read_text("utf-8"))
        if changed := [name for name in settings if earlier.get(name) != settings[name]]:
            raise Refusal(
                f"{folder} holds a run that differs in {', '.join(changed)}: repeat its settings "
                f"from {SETTINGS} to resume it, or choose another --out"
            )
    elif folder.exists() and any(folder.iterdir()) and not (folder / SETTINGS).exists():
        raise Refusal(f"{folder} holds other files: choose another --out")
    else:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / SETTINGS).write_text(json.dumps(settings, indent=2), "utf-8")


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Set by the first Ctrl-C or SIGTERM, so that the step can end and be saved. A second acts."""
    requested = threading.Event()

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def request(*_: object) -> None:
        requested.set()
        restore()

    handlers = {n: signal.signal(n, request) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requested
    finally:
        restore()


def train(
    model: fvjp.ConvertedModule, tokens: np.ndarray, args: argparse.Namespace
) -> fvjp.TrainState:
    """The state after the last step, or after the one that was interrupted."""

    def loss(params: Any, ids: Any, key: jax.Array, frozen: Any, model_state: Any) -> Any:
        weights = params | frozen | model_state
        out, buffers = model.apply(weights, input_ids=ids, labels=ids, key=key, train=True)
        return out["loss"], buffers

    schedule = optax.linear_schedule(args.rate / WARM_UP_STEPS, args.rate, WARM_UP_STEPS)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule))
    half = fvjp.bfloat16 if args.bfloat16 else None
    step = fvjp.train_step(
        loss, optimizer, accumulate=args.accumulate, compute_dtype=half, donate=True
    )

    def start() -> fvjp.TrainState:
        key = jax.random.key(args.seed)
        return fvjp.TrainState.create(model.params, optimizer, key, model.buffers)

    path = args.out / STATE
    state = fvjp.load(path, like=jax.eval_shape(start)) if path.exists() else start()
    if done := int(state.step):
        print(f"Resuming after step {done}.")

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns) as progress, deferred_interrupts() as interrupt:
        task = progress.add_task("Compiling", total=max(args.steps, done), completed=done)
        while done < args.steps and not interrupt.is_set():
            state, value = step(state, batch_at(done, tokens, args), frozen=model.frozen)
            if not math.isfinite(value):
                raise Refusal(f"the loss is {value} at step {done + 1}: try a lower --rate")
            done += 1
            progress.update(task, completed=done, description=f"loss {value:.3f}")
            is_saved = done % args.save_every == 0 or done == args.steps
            if is_saved:
                fvjp.save(state, path)
            if is_saved or done == 1:
                print(f"step {done}: loss {value:.4f}")
        if done < args.steps:
            fvjp.save(state, path)
    return state


def finetune(args: argparse.Namespace) -> bool:
    """Whether it ran to the end."""
    text = read_text(args.text, args.encoding)
    from transformers import AutoConfig, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokens = np.array(tokenizer(text, verbose=False)["input_ids"], np.int32)
    if (count := len(tokens)) < args.length:
        advice = "use a longer text" + (f" or --length {count}" if count > 1 else "")
        raise Refusal(f"{args.text} has {count} tokens, and an example {args.length}: {advice}")
    longest = getattr(AutoConfig.from_pretrained(args.model), "max_position_embeddings", math.inf)
    if args.length > longest:
        raise Refusal(f"--length is {args.length}, but {args.model} reads at most {longest} tokens")
    settings = {
        name: vars(args)[name] for name in ("model", "lora", "length", "batch_size", "seed")
    }
    claim(args.out, settings | {"text": hashlib.sha256(text.encode()).hexdigest()})

    module = load_module(args.model, args.lora, args.seed)
    ids = batch_at(0, tokens, args)
    model = fvjp.from_torch(module, example={"input_ids": ids, "labels": ids})
    module.to("meta")  # Frees PyTorch's copy of the weights.
    print(model)
    state = train(model, tokens, args)
    if state.step < args.steps:
        print(f"Stopped after step {state.step}. Run the same command to go on.")
        return False

    model.write_back(state.params | model.frozen | state.model_state)
    module.save_pretrained(args.out)
    tokenizer.save_pretrained(args.out)
    prompt = tokenizer(tokenizer.decode(tokens[:8], skip_special_tokens=True), return_tensors="pt")
    written = module.eval().generate(**prompt, max_new_tokens=30, do_sample=False)
    print(f"Saved to {args.out}. It writes:\n{tokenizer.decode(written[0])}")
    return True


def positive(kind: type) -> Any:
    def parse(text: str) -> Any:
        if not 0 < (value := kind(text)) < math.inf:
            raise ValueError
        return value

    parse.__name__ = f"positive {kind.__name__}"
    return parse


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, count = parser.add_argument, positive(int)
    add("model", help="a name on Hugging Face, or a folder")
    add("text", type=Path, help="a text file")
    add("--encoding", default="utf-8", help="the file's (%(default)s)")
    add("--out", type=Path, default=Path("finetuned"), help="a folder for the result (%(default)s)")
    add("--lora", type=count, metavar="RANK", help="train only adapters of this rank")
    add("--steps", type=count, default=100, help="in all (%(default)s)")
    add("--rate", type=positive(float), help="the learning rate (5e-5, or 5e-4 with LoRA)")
    add("--length", type=count, default=128, help="tokens in an example (%(default)s)")
    add("--batch-size", type=count, default=4, help="examples in a step (%(default)s)")
    add("--accumulate", type=count, default=1, help="parts to run a batch in, to save memory")
    add("--bfloat16", action="store_true", help="compute in half precision")
    add("--save-every", type=count, default=20, metavar="STEPS", help="(%(default)s)")
    add("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    args.rate = args.rate or (5e-4 if args.lora else 5e-5)
    if args.length < 2 or args.seed < 0:
        parser.error("--length must be at least 2, and --seed at least 0")
    if args.batch_size % args.accumulate:
        parser.error("--accumulate must divide --batch-size")
    try:
        is_complete = finetune(args)
    except (Refusal, OSError, fvjp.ConversionError) as error:
        sys.exit(f"{parser.prog}: {error}")
    if not is_complete:
        sys.exit(130)


if __name__ == "__main__":
    main()
