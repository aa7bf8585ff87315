"""Converts exceptions to diagnostics."""

import os

from coopdsl.diagnostics import CompileError, Diagnostic
from coopdsl.diagnostics.source import NO_SPAN, Span


def convert_to_diagnostics(error: Exception, span: Span = NO_SPAN) -> list[Diagnostic]:
    """Return the diagnostics for the `error` that ended a compile. With COOPC_TRACEBACK set, re-raise internal ones."""
    if isinstance(error, CompileError):
        return error.diagnostics
    if isinstance(error, MemoryError):
        return [Diagnostic("limit", "out of memory", span)]
    if os.environ.get("COOPC_TRACEBACK") or isinstance(error, BrokenPipeError):
        raise error
    if isinstance(error, OSError):
        return [Diagnostic("cannot-open", str(error).removeprefix(f"[Errno {error.errno}] "), span)]
    help_text = "please report it, with the program and the output of a run with COOPC_TRACEBACK=1"
    return [Diagnostic("internal", f"internal error ({type(error).__name__}: {error})", span, help=help_text)]
