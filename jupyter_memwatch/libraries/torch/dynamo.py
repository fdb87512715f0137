"""Keeps torch.compile out of our hooks."""

from __future__ import annotations

import sys
from types import CodeType


def keep_dynamo_out(code: CodeType) -> bool:
    """Have torch.compile leave a hook of ours alone, where it is called between two graphs."""
    frames = getattr(getattr(sys.modules.get("torch._C"), "_dynamo", None), "eval_frame", None)
    if not hasattr(frames, "set_code_exec_strategy"):  # before 2.7
        return False
    assert frames
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
    return True
