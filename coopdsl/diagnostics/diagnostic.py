"""Diagnostics as data. `plain` and `pretty` render them."""

from collections.abc import Iterable, Sequence

from coopdsl.diagnostics.codes import CODES
from coopdsl.diagnostics.source import NO_SPAN, Source, Span
lazy from coopdsl.diagnostics.notebook import render_ansi_lines, render_mimebundle
lazy from coopdsl.diagnostics.pretty import render_diagnostics

Label = tuple[Span, str]
MACRO_EXPANSION_LABEL = "in the expansion of this macro"
MAX_TEXT_LENGTH = 1000


class Diagnostic:
    """One error or warning. `label` is written under `span`; `fix` is text that should replace it."""

    def __init__(
        self,
        rule: str,
        message: str,
        span: Span = NO_SPAN,
        *,
        label: str = "",
        labels: Sequence[Label] = (),
        notes: Sequence[str] = (),
        help: str = "",
        fix: str | None = None,
        severity: str = "error",
    ) -> None:
        self.rule = rule
        self.code = CODES[rule]
        self.severity = "warning" if self.code[0] == "W" else severity
        self.message = message if len(message) <= MAX_TEXT_LENGTH else f"{message[:200]}...{message[-200:]}"
        self.span = span
        self.label = label
        self.labels = list(labels)
        self.notes = list(notes)
        self.help = help
        self.fix = fix

    @property
    def file(self) -> str:
        return self.span[0].name

    @property
    def line(self) -> int:
        """From 1; 0 if the diagnostic has no position in source text."""
        return self.span[0].get_position(self.span[1])[0] if self.span[0].text else 0

    @property
    def column(self) -> int:
        return self.span[0].get_position(self.span[1])[1] if self.span[0].text else 0

    def __str__(self) -> str:
        location = f"{self.file}:{self.line}:{self.column}" if self.line else self.file
        return escape_unprintable(f"{location}: {self.severity}[{self.code}]: {self.message}")

    def __repr__(self) -> str:
        return f"<Diagnostic {self}>"


class DiagnosticError(Exception):
    """`str()` gives the short form, one line per diagnostic."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))

    def __rich__(self) -> object:
        return render_diagnostics(self.diagnostics)

    def _render_traceback_(self) -> list[str]:
        """IPython shows this instead of a traceback."""
        return render_ansi_lines(self)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return render_mimebundle(self)


class CompileError(DiagnosticError):
    """The program has errors."""


class RunError(DiagnosticError):
    """A kernel could not run, or faulted."""


class CompileAbort(Exception):
    """Aborts compilation of the current construct. `diagnostic` is None if an earlier error is the cause."""

    def __init__(self, diagnostic: Diagnostic | None = None) -> None:
        self.diagnostic = diagnostic


def create_error(
    rule: str,
    message: str,
    span: Span = NO_SPAN,
    *,
    label: str = "",
    labels: Sequence[Label] = (),
    notes: Sequence[str] = (),
    help: str = "",
    fix: str | None = None,
) -> CompileAbort:
    return CompileAbort(Diagnostic(rule, message, span, label=label, labels=labels, notes=notes, help=help, fix=fix))


def create_file_span(name: str) -> Span:
    """Return a span for a diagnostic about a file that has no text to show."""
    return Source(name, ""), 0, 0


def escape_unprintable(text: str) -> str:
    """Replace each unprintable character with U+FFFD, so that source text cannot contain terminal escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() or c == "\t" else "\ufffd" for c in text)
