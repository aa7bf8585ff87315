"""Diagnostics as data, with their codes and spans. `plain` and `pretty` render them."""

from coopdsl.diagnostics.diagnostic import (
    MACRO_EXPANSION_LABEL,
    CompileAbort,
    CompileError,
    Diagnostic,
    DiagnosticError,
    Label,
    RunError,
    create_error,
    create_file_span,
    escape_unprintable,
)
from coopdsl.diagnostics.sink import DiagnosticSink
from coopdsl.diagnostics.suggestions import (
    create_unknown_name_error,
    find_closest_name,
    format_count,
    format_suggestion,
)

__all__ = [
    "MACRO_EXPANSION_LABEL",
    "CompileAbort",
    "CompileError",
    "Diagnostic",
    "DiagnosticError",
    "DiagnosticSink",
    "Label",
    "RunError",
    "create_error",
    "create_file_span",
    "create_unknown_name_error",
    "escape_unprintable",
    "find_closest_name",
    "format_count",
    "format_suggestion",
]
