"""The ops that are methods as they stand, with the tensor as their first argument."""

from fvjp._core import OPS, Box


class OpMethods(Box):
    __slots__ = ()


for _name, _op in OPS.items():
    setattr(OpMethods, _name, _op)
