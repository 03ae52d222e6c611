"""ResNet-18, as timm's source reads, with the published weights of `timm/resnet18.a1_in1k`.

    python -m examples.resnet classify [PHOTO ...]
    python -m examples.resnet finetune [--images FOLDER] [--save FILE]

Without files it uses the two photographs that scikit-learn ships.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
from PIL import Image
from rich.progress import track

import fvjp
from fvjp import Tensor

CHECKPOINT = "timm/resnet18.a1_in1k"
CLASS_NAMES = "microsoft/resnet-50"
"""timm's repository does not name ImageNet's classes. This one's configuration does."""
SIZE, CROPPED_SHARE = 224, 0.95
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Params = dict[str, Tensor]


@dataclass(frozen=True)
class Config:
    layers: tuple[int, ...] = (2, 2, 2, 2)
    width: int = 64
    num_classes: int = 1000


RESNET18 = Config()


def forward(
    params: Params, stats: Params, x: Tensor, config: Config = RESNET18, *, training: bool = False
) -> tuple[Tensor, Params]:
    """The logits and the running statistics, which move while `training`."""
    stats = dict(stats)

    def norm(x: Tensor, name: str) -> Tensor:
        mean, var = f"{name}.running_mean", f"{name}.running_var"
        weight, bias = params[f"{name}.weight"], params[f"{name}.bias"]
        if not training:
            return fvjp.batch_norm(x, stats[mean], stats[var], weight, bias)
        x, stats[mean], stats[var] = fvjp.batch_norm(x, stats[mean], stats[var], weight, bias, True)
        return x

    def basic_block(x: Tensor, name: str, stride: int) -> Tensor:
        shortcut = x
        x = fvjp.conv2d(x, params[f"{name}.conv1.weight"], stride=stride, padding=1)
        x = norm(x, f"{name}.bn1").relu()
        x = fvjp.conv2d(x, params[f"{name}.conv2.weight"], padding=1)
        x = norm(x, f"{name}.bn2")
        if stride != 1:
            shortcut = fvjp.conv2d(shortcut, params[f"{name}.downsample.0.weight"], stride=stride)
            shortcut = norm(shortcut, f"{name}.downsample.1")
        x += shortcut
        return x.relu()

    x = fvjp.conv2d(x, params["conv1.weight"], stride=2, padding=3)
    x = norm(x, "bn1").relu()
    x = fvjp.max_pool2d(x, kernel_size=3, stride=2, padding=1)
    for stage, blocks in enumerate(config.layers, 1):
        for block in range(blocks):
            x = basic_block(x, f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1)
    x = fvjp.adaptive_avg_pool2d(x, 1).flatten(1)
    return fvjp.linear(x, params["fc.weight"], params["fc.bias"]), stats


def loss(
    params: Params, images: Tensor, labels: Tensor, model_state: Params, config: Config = RESNET18
) -> tuple[Tensor, Params]:
    """The training loss and the new running statistics."""
    logits, stats = forward(params, model_state, images, config, training=True)
    return fvjp.cross_entropy(logits, labels), stats


def random_params(key: jax.Array, config: Config = RESNET18) -> tuple[Params, Params]:
    """Untrained parameters and running statistics."""
    params: Params = {}
    stats: Params = {}

    def add(conv: str, norm: str, inputs: int, outputs: int, size: int) -> None:
        subkey, shape = jax.random.fold_in(key, len(params) + 1), (outputs, inputs, size, size)
        params[f"{conv}.weight"] = fvjp.init.kaiming_normal(subkey, shape, mode="fan_out")
        params.update(_under(norm, fvjp.init.batch_norm(outputs)))
        stats.update(_under(norm, fvjp.init.running_statistics(outputs)))

    inputs = config.width
    add("conv1", "bn1", 3, inputs, 7)
    for stage, blocks in enumerate(config.layers):
        outputs = config.width * 2**stage
        for name in (f"layer{stage + 1}.{block}" for block in range(blocks)):
            add(f"{name}.conv1", f"{name}.bn1", inputs, outputs, 3)
            add(f"{name}.conv2", f"{name}.bn2", outputs, outputs, 3)
            if inputs != outputs:
                add(f"{name}.downsample.0", f"{name}.downsample.1", inputs, outputs, 1)
            inputs = outputs
    head = fvjp.init.linear(jax.random.fold_in(key, 0), inputs, config.num_classes)
    return params | _under("fc", head), stats


def _under(prefix: str, params: Params) -> Params:
    return {f"{prefix}.{name}": value for name, value in params.items()}


def download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def pretrained() -> tuple[Params, Params]:
    """The published parameters and running statistics."""
    weights = fvjp.load(download(CHECKPOINT, "model.safetensors"))
    params = {name: x for name, x in weights.items() if name.endswith((".weight", ".bias"))}
    return params, {name: x for name, x in weights.items() if ".running_" in name}


def sample_photos() -> list[Path]:
    from sklearn.datasets import load_sample_images

    return [Path(name) for name in load_sample_images().filenames]


def crop(path: Path, rng: np.random.Generator | None = None) -> np.ndarray:
    """The photo's central square, or with `rng` a random one, normalized and channels first."""
    with Image.open(path) as photo:
        side = min(photo.size) * (rng.uniform(0.5, 1) if rng else CROPPED_SHARE)
        left, top = (np.array(photo.size) - side) * (rng.random(2) if rng else 0.5)
        box = (left, top, left + side, top + side)
        square = photo.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC, box)
    return ((np.asarray(square) / 255 - MEAN) / STD).astype(np.float32).transpose(2, 0, 1)


def classify(paths: Sequence[Path], count: int = 3) -> list[dict[str, float]]:
    """For each photo, the likeliest of ImageNet's classes and their probabilities."""
    names = json.loads(download(CLASS_NAMES, "config.json").read_text())["id2label"]
    logits, _ = jax.jit(forward)(*pretrained(), fvjp.tensor([crop(path) for path in paths]))
    probabilities, classes = logits.softmax(1).topk(count)
    return [
        {names[str(label)].split(",")[0]: p for label, p in zip(*row)}
        for row in zip(classes.tolist(), probabilities.tolist())
    ]


def finetune(classes: Sequence[Sequence[Path]], steps: int, batch_size: int) -> fvjp.TrainState:
    """Train the whole network, under a new head, on random crops of each class's photos."""
    config = Config(num_classes=len(classes))
    params, stats = pretrained()
    params |= _under("fc", fvjp.init.linear(jax.random.key(0), 512, len(classes)))
    optimizer = optax.sgd(1e-2, momentum=0.9)
    state = fvjp.TrainState.create(params, optimizer, model_state=stats)
    step = fvjp.train_step(partial(loss, config=config), optimizer, donate=True)

    rng = np.random.default_rng(0)
    for i in track(range(steps), "Fine-tuning"):
        labels = rng.integers(len(classes), size=batch_size).tolist()
        images = [
            crop(classes[label][int(rng.integers(len(classes[label])))], rng) for label in labels
        ]
        state, value = step(state, fvjp.tensor(images), fvjp.tensor(labels))
        print(f"step {i + 1}: loss {value:.4f}")
    return state


def photos_by_class(folder: Path) -> list[list[Path]]:
    suffixes = Image.registered_extensions()
    classes = [
        sorted(path for path in subfolder.iterdir() if path.suffix.lower() in suffixes)
        for subfolder in sorted(folder.glob("[!.]*/"))
    ]
    if len(classes) < 2 or not all(classes):
        raise SystemExit(f"{folder} needs two or more folders, each with the photos of one class")
    return classes


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("classify").add_argument("photos", nargs="*", type=Path)
    tuning = commands.add_parser("finetune")
    tuning.add_argument("--images", type=Path, help="a folder with a folder for each class")
    tuning.add_argument("--steps", type=int, default=20)
    tuning.add_argument("--batch-size", type=int, default=8)
    tuning.add_argument("--save", type=Path, help="where to write the weights, for timm or fvjp")
    args = parser.parse_args()

    if args.command == "classify":
        paths = args.photos or sample_photos()
        for path, likeliest in zip(paths, classify(paths)):
            print(f"{path.name}:", ", ".join(f"{name} {p:.0%}" for name, p in likeliest.items()))
        return
    classes = photos_by_class(args.images) if args.images else [[p] for p in sample_photos()]
    state = finetune(classes, args.steps, args.batch_size)
    if args.save:
        fvjp.save(state.params | state.model_state, args.save)


if __name__ == "__main__":
    main()
