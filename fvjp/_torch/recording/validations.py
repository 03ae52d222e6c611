"""Tells an `if` that only raises an error, or an `assert`, from a branch between two results."""

import dis
import sys
from types import FrameType


def asking_frame() -> FrameType:
    """That of the code which has just asked for a tensor's truth."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("fvjp.", "torch._ops")):
        frame = frame.f_back
    return frame


def way_without_error(frame: FrameType) -> bool | None:
    """The truth with which the frame goes on, if with the other it can only raise."""
    code = list(dis.get_instructions(frame.f_code))
    positions = {each.offset: position for position, each in enumerate(code)}
    at = max(position for offset, position in positions.items() if offset <= frame.f_lasti)
    while code[at].opname in ("TO_BOOL", "EXTENDED_ARG"):
        at += 1
    jump = code[at]
    if not (jump.opname.startswith("POP_JUMP") and jump.opname.endswith(("TRUE", "FALSE"))):
        return None
    jumps_on = jump.opname.endswith("TRUE")
    if _raises(code[at + 1 :]):
        return jumps_on
    return not jumps_on if _raises(code[positions[jump.argval] :]) else None


def _raises(code: list[dis.Instruction]) -> bool:
    for each in code:
        if each.opname == "RAISE_VARARGS":
            return True
        if each.opcode in dis.hasjrel or each.opname.startswith("RETURN"):
            break
    return False
