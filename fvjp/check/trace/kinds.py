"""The kinds of finding."""

from enum import StrEnum, auto


class Kind(StrEnum):
    """What is wrong. Each member equals its name in lower case."""

    GRADIENT = auto()
    LINEARITY = auto()
    KINK = auto()
    NAN = auto()
    OVERFLOW = auto()
    PRECISION = auto()
    VALUE = auto()
    TYPE = auto()
    RAISES = auto()
    UNCHECKED = auto()
