"""Train a small convolutional network on handwritten digits, then check its gradients.

The images are scikit-learn's copy of the UCI digits (E. Alpaydin and C. Kaynak).
"""

import argparse
from collections.abc import Iterator

import jax
import numpy as np
import optax
from rich.progress import track
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fvjp
from fvjp import Tensor

BATCH_SIZE = 64
STEPS = 600

Params = dict[str, dict[str, Tensor]]
Data = tuple[np.ndarray, np.ndarray]


def load_data() -> tuple[Data, Data]:
    """Images of shape (N, 1, 8, 8) and their labels: four fifths to train on, a fifth held out."""
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, labels.astype(np.int32), test_size=0.2, stratify=labels, random_state=0
    )
    return (train_images, train_labels), (test_images, test_labels)


def batches(data: Data, steps: int) -> Iterator[Data]:
    images, labels = data
    rng = np.random.default_rng(0)
    for _ in range(steps):
        rows = rng.choice(len(labels), BATCH_SIZE, replace=False)
        yield images[rows], labels[rows]


def random_params(key: jax.Array) -> Params:
    keys = jax.random.split(key, 3)
    return {
        "conv1": fvjp.init.conv2d(keys[0], 1, 16, 3),
        "conv2": fvjp.init.conv2d(keys[1], 16, 32, 3),
        "fc": fvjp.init.linear(keys[2], 32 * 4 * 4, 10),
    }


def forward(params: Params, images: Tensor) -> Tensor:
    x = fvjp.conv2d(images, params["conv1"]["weight"], params["conv1"]["bias"], padding=1).relu()
    x = fvjp.conv2d(x, params["conv2"]["weight"], params["conv2"]["bias"], padding=1).relu()
    return fvjp.linear(fvjp.max_pool2d(x, 2).flatten(1), **params["fc"])


def loss(params: Params, images: Tensor, labels: Tensor) -> Tensor:
    return fvjp.cross_entropy(forward(params, images), labels)


def accuracy(params: Params, data: Data) -> float:
    images, labels = data
    predicted = jax.jit(forward)(params, fvjp.tensor(images)).argmax(1)
    return float(np.mean(predicted.numpy() == labels))


def make_optimizer(steps: int) -> optax.GradientTransformation:
    return optax.adamw(optax.cosine_decay_schedule(1e-2, steps), weight_decay=1e-2)


def train(data: Data, steps: int = STEPS) -> Params:
    optimizer = make_optimizer(steps)
    state = fvjp.TrainState.create(random_params(jax.random.key(0)), optimizer)
    step = fvjp.train_step(loss, optimizer)
    for images, labels in track(batches(data, steps), "Training", total=steps):
        state, _ = step(state, fvjp.tensor(images), fvjp.tensor(labels))
    return state.params


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    steps = parser.parse_args().steps

    training, held_out = load_data()
    params = train(training, steps)
    print(f"Accuracy on {len(held_out[1])} held-out images: {accuracy(params, held_out):.1%}\n")

    images, labels = (fvjp.tensor(x[:8]) for x in held_out)
    report = fvjp.compare(loss, params, images, labels)
    print(report)
    raise SystemExit(not report.ok)


if __name__ == "__main__":
    main()
