"""One compiled training step from a loss and an optax optimizer."""

from fvjp.train.dispatch import TrainStep
from fvjp.train.state import TrainState
from fvjp.train.step import train_step

__all__ = ["TrainState", "TrainStep", "train_step"]
