"""The short and JSON output formats."""

import json
from collections.abc import Sequence

from coopdsl.diagnostics import Diagnostic
from coopdsl.diagnostics.source import Span

SCHEMA_VERSION = 1


def format_short(diagnostics: Sequence[Diagnostic]) -> str:
    return "".join(f"{diagnostic}\n" for diagnostic in diagnostics)


def format_json(diagnostics: Sequence[Diagnostic]) -> str:
    return (
        json.dumps({"version": SCHEMA_VERSION, "diagnostics": [_serialise_diagnostic(d) for d in diagnostics]}) + "\n"
    )


def _serialise_diagnostic(diagnostic: Diagnostic) -> dict[str, object]:
    return {
        "severity": diagnostic.severity,
        "code": diagnostic.code,
        "name": diagnostic.rule,
        "message": diagnostic.message,
        **_serialise_span(diagnostic.span),
        "label": diagnostic.label,
        "labels": [{"message": text, **_serialise_span(span)} for span, text in diagnostic.labels],
        "notes": diagnostic.notes,
        "help": diagnostic.help,
        "fix": diagnostic.fix,
    }


def _serialise_span(span: Span) -> dict[str, object]:
    source, start, end = span
    numbers = (*source.get_position(start), *source.get_position(end)) if source.text else (0, 0, 0, 0)
    return {"file": source.name, **dict(zip(("line", "column", "end_line", "end_column"), numbers, strict=True))}
