"""Collects the diagnostics of one compile, and applies `allow` and `-Werror`."""

from collections.abc import Collection, Iterable

from coopdsl.diagnostics.codes import UNDEFINED_BEHAVIOUR
from coopdsl.diagnostics.diagnostic import (
    CompileAbort,
    CompileError,
    Diagnostic,
)
from coopdsl.diagnostics.source import Span, contains_span
from coopdsl.support import limits


class DiagnosticSink:
    """Deduplicates diagnostics. `suppressed_rules` apply everywhere, and `suppressed_spans` within each span."""

    def __init__(self, suppressed_rules: Collection[str] = (), warnings_as_errors: bool = False) -> None:
        self.suppressed_rules = suppressed_rules
        self.suppressed_spans: list[tuple[Span, str]] = []
        self.warnings_as_errors = warnings_as_errors
        self._diagnostics: dict[tuple[str, str, int, int], Diagnostic] = {}
        self.error_count = 0

    def add(self, error: Diagnostic | CompileAbort, calls: Iterable[Span] = ()) -> None:
        """Raise `CompileError` at a `limit` error, which would recur, or at the `MAX_ERRORS`-th error."""
        diagnostic = error.diagnostic if isinstance(error, CompileAbort) else error
        if diagnostic is None or self.is_suppressed(diagnostic, calls):
            return
        if self.warnings_as_errors:
            diagnostic.severity = "error"
        key = (diagnostic.rule, diagnostic.file, *diagnostic.span[1:])
        if self._diagnostics.setdefault(key, diagnostic) is diagnostic and diagnostic.severity == "error":
            self.error_count += 1
            if diagnostic.rule == "limit" or self.error_count >= limits.MAX_ERRORS:
                self.raise_on_errors()

    def is_suppressed(self, diagnostic: Diagnostic, calls: Iterable[Span] = ()) -> bool:
        """Only warnings and undefined behaviour can be suppressed: at the diagnostic, or at one of its `calls`."""
        if diagnostic.code[0] != "W" and diagnostic.rule not in UNDEFINED_BEHAVIOUR:
            return False
        locations = [diagnostic.span, *calls]
        local_rules = [
            rule for span, rule in self.suppressed_spans if any(contains_span(span, location) for location in locations)
        ]
        names = (diagnostic.rule, "undefined") if diagnostic.rule in UNDEFINED_BEHAVIOUR else (diagnostic.rule,)
        return any(name in self.suppressed_rules or name in local_rules for name in names)

    def list_diagnostics(self) -> list[Diagnostic]:
        """Return the diagnostics in source order, with files in the order of their first diagnostic."""
        files = {name: rank for rank, name in enumerate(dict.fromkeys(d.file for d in self._diagnostics.values()))}
        return sorted(self._diagnostics.values(), key=lambda d: (files[d.file], d.span[1]))

    def raise_on_errors(self) -> None:
        if self.error_count:
            raise CompileError(self.list_diagnostics())
