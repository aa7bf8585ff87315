"""Raises Python's recursion limit and GC threshold for a compile, and reports an overflow as an error."""

import gc
import sys
from _thread import allocate_lock
from collections.abc import Iterator
from contextlib import contextmanager

from coopdsl.diagnostics import create_error
from coopdsl.support.limits import GC_THRESHOLD

_RECURSION_LIMIT = 20_000
_lock = allocate_lock()
_saved_limits: list[tuple[int, int]] = []


@contextmanager
def raise_interpreter_limits() -> Iterator[None]:
    """Raise the recursion limit and the generation-0 GC threshold. The last concurrent compile restores both."""
    with _lock:
        _saved_limits.append((sys.getrecursionlimit(), gc.get_threshold()[0]))
        frames, allocations = _saved_limits[0]
        sys.setrecursionlimit(max(frames, _RECURSION_LIMIT))
        gc.set_threshold(allocations and max(allocations, GC_THRESHOLD))
    try:
        yield
    except RecursionError:  # each construct is within its limit, but inlining has nested them
        raise create_error("limit", "calls and statements nest too deeply") from None
    finally:
        with _lock:
            frames, allocations = _saved_limits.pop()
            sys.setrecursionlimit(frames)
            gc.set_threshold(allocations)
