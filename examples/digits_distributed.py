"""Train the digits network across processes, each with its share of every batch.

Start one for each rank, here on one machine:

    python -m examples.digits_distributed --rank 0 &
    python -m examples.digits_distributed --rank 1
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import fvjp
from examples import digits


def train(data: digits.Data, steps: int, checkpoint: Path | None, until: int) -> fvjp.TrainState:
    """Take the steps before `until` of a run of `steps`, on every device of every process."""
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (AxisType.Auto,))
    by_rows = NamedSharding(mesh, PartitionSpec("batch"))
    replicated = NamedSharding(mesh, PartitionSpec())

    def sharded(x: np.ndarray) -> fvjp.Tensor:
        # Every process draws the same batch, and keeps the rows of its own devices.
        return fvjp.Tensor(jax.make_array_from_callback(x.shape, by_rows, lambda rows: x[rows]))

    optimizer = digits.make_optimizer(steps)
    params = digits.random_params(jax.random.key(0))
    state = fvjp.TrainState.create(jax.device_put(params, replicated), optimizer)
    if checkpoint and checkpoint.exists():
        state = fvjp.load(checkpoint, like=state)

    step = fvjp.train_step(digits.loss, optimizer)
    for images, labels in list(digits.batches(data, until))[int(state.step) :]:
        state, value = step(state, sharded(images), sharded(labels))
        if int(state.step) % 100 == 0 and jax.process_index() == 0:
            print(f"step {state.step}: loss {value:.4f}")
    if checkpoint:
        fvjp.save(state, checkpoint)  # On every process: the first writes, and the others wait.
    return state


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--coordinator", default="127.0.0.1:29500", help="where rank 0 listens")
    parser.add_argument("--steps", type=int, default=digits.STEPS)
    parser.add_argument("--until", type=int, help="stop after this step, to resume later")
    parser.add_argument("--checkpoint", type=Path, help="resume from this file, and save to it")
    args = parser.parse_args()

    jax.distributed.initialize(
        args.coordinator, args.processes, args.rank, coordinator_bind_address=args.coordinator
    )
    training, held_out = digits.load_data()
    state = train(training, args.steps, args.checkpoint, args.until or args.steps)
    if args.rank == 0:
        params = jax.device_get(state.params)
        print(f"Accuracy on held-out images: {digits.accuracy(params, held_out):.1%}")
    jax.distributed.shutdown()


if __name__ == "__main__":
    main()
