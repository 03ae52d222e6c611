"""Counts the kernels of a compiled program, and the bytes that they read and write."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(,.*)?$")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_READS_A_PART = {"slice", "dynamic-slice", "gather"}
_ONE_TO_ONE = {"bitcast", "transpose", "add", "multiply"}
"""A fusion computes only those entries of such a result that are read."""
_WRITES_A_PART = {"dynamic-update-slice": 1, "scatter": 2}
"""In place. Each has the position of its updates among its operands."""
_ON_THE_HOST = r'custom_call_target="[^"]*callback|is_host_transfer=true'


class Instruction(NamedTuple):
    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str

    def called(self, role: str) -> str:
        return re.findall(rf"{role}=%([\w.-]+)", self.attributes)[0]

    @property
    def bytes(self) -> int:
        arrays = re.findall(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", self.shape)
        if self.opcode == "custom-call" and len(arrays) > 1 and arrays[-1][0] in ("s8", "u8"):
            arrays.pop()  # A library's workspace.
        return sum(
            int(bits or 8) * math.prod(map(int, re.findall(r"\d+", dims))) // 8
            for _, bits, dims in arrays
        )


class Launch(NamedTuple):
    instruction: Instruction
    times: int
    bytes: int
    """Each time."""


class Module:
    def __init__(self, text: str) -> None:
        self._computations: dict[str, dict[str, Instruction]] = {}
        for line in text.splitlines():
            if header := re.match(r"(ENTRY )?%(\S+) .*\{$", line):
                current = self._computations[header[2]] = {}
                if header[1]:
                    self._entry = header[2]
            elif found := _INSTRUCTION.match(line):
                name, shape, opcode, operands, rest = found.groups("")
                inside = (
                    [operands] if opcode == "parameter" else re.findall(r"%([\w.-]+)", operands)
                )
                current[name] = Instruction(name, shape, opcode, inside, rest)
        self.loops: list[tuple[int, int]] = []
        """The trips of each, and the bytes that one trip moves."""
        self.waits = 0
        """Places at which the host must wait for the device: to branch, or to call Python."""
        self.launches = list(self._launches(self._entry, 1))
        self.kernels = sum(launch.times for launch in self.launches)
        self.bytes = sum(launch.times * launch.bytes for launch in self.launches)

    def _launches(self, computation: str, times: int) -> Iterator[Launch]:
        scope = self._computations[computation]
        for each in scope.values():
            if each.opcode == "while":
                known = re.findall(r'"known_trip_count":\{"n":"(\d+)"', each.attributes)
                trips = int(known[0]) if known else 1
                self.waits += not known
                inside = list(self._launches(each.called("body"), times * trips))
                self.loops.append((trips, sum(launch.bytes for launch in inside)))
                yield from inside
            elif each.opcode == "call":
                yield from self._launches(each.called("to_apply"), times)
            elif each.opcode == "conditional" or re.search(_ON_THE_HOST, each.attributes):
                self.waits += 1
            elif each.opcode not in _FREE and not each.opcode.endswith("-done"):
                yield Launch(each, times, self._moved(each, scope))

    def _moved(self, kernel: Instruction, scope: dict[str, Instruction]) -> int:
        if kernel.opcode != "fusion":
            return kernel.bytes + sum(scope[name].bytes for name in kernel.operands)
        fused = self._computations[kernel.called("calls")]
        reads = sum(_read(x, fused) for x in fused.values() if x.opcode == "parameter")
        return reads + _written([*fused.values()][-1], fused)


def _read(array: Instruction, fused: dict[str, Instruction]) -> int:
    """How much of an array a fusion reads."""

    def by(user: Instruction) -> int:
        is_first = user.operands[0] == array.name
        if user.opcode in _ONE_TO_ONE and user.bytes == array.bytes:
            return _read(user, fused)
        if is_first and user.opcode in _WRITES_A_PART:
            return _written(user, fused) if user.opcode == "scatter" else 0
        return user.bytes if is_first and user.opcode in _READS_A_PART else array.bytes

    users = [user for user in fused.values() if array.name in user.operands]
    return min(sum(map(by, users)), array.bytes) if users else array.bytes


def _written(result: Instruction, fused: dict[str, Instruction]) -> int:
    if result.opcode in ("tuple", "bitcast"):
        return sum(_written(fused[name], fused) for name in result.operands)
    if result.opcode in _WRITES_A_PART:
        return fused[result.operands[_WRITES_A_PART[result.opcode]]].bytes
    return result.bytes
