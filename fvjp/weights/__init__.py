"""Saving and loading as safetensors, and conversion to and from PyTorch's `state_dict`."""

from fvjp.weights.files import load, save
from fvjp.weights.state_dict import from_state_dict, to_state_dict

__all__ = ["from_state_dict", "load", "save", "to_state_dict"]
