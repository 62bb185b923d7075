"""What a calling frame is doing with a result, for errors that would otherwise not name their fix."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType, FrameType


def is_running(frame: FrameType, operation: str, argument: int | None = None) -> bool:
    """Whether the frame is in the middle of this bytecode instruction."""
    code, offset = frame.f_code.co_code, frame.f_lasti
    return code[offset] == dis.opmap[operation] and argument in (None, code[offset + 1])


def discards_result(frame: FrameType) -> bool:
    """Whether the call that the frame is making stands as a statement of its own."""
    return _next_operation(frame.f_code, frame.f_lasti) == "POP_TOP"


@lru_cache(maxsize=256)
def _next_operation(code: CodeType, offset: int) -> str:
    return next((each.opname for each in dis.get_instructions(code) if each.offset > offset), "")
