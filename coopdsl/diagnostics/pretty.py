"""Renders diagnostics with their source lines, using rich."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from coopdsl.diagnostics import Diagnostic, escape_unprintable
from coopdsl.diagnostics.source import Source, Span

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow"}
_GUTTER_STYLE = "bold blue"
_TAB = "    "
_MAX_LINE_WIDTH = 200


class _Annotation(NamedTuple):
    line: int
    start: int
    end: int
    text: str
    is_primary: bool


def render_diagnostics(diagnostics: Sequence[Diagnostic]) -> Text:
    return Text("\n").join(map(render_diagnostic, diagnostics))


def render_diagnostic(diagnostic: Diagnostic) -> Text:
    style = _SEVERITY_STYLES[diagnostic.severity]
    output = Text.assemble((f"{diagnostic.severity}[{diagnostic.code}]", style), ": ")
    output.append(escape_unprintable(diagnostic.message) + "\n", "bold")
    by_source: dict[Source, list[_Annotation]] = {}
    for index, (span, text) in enumerate([(diagnostic.span, diagnostic.label), *diagnostic.labels]):
        if span[0].text:
            by_source.setdefault(span[0], []).append(_create_annotation(span, text, is_primary=index == 0))
    margin = " " * max(
        (len(str(annotation.line)) for annotations in by_source.values() for annotation in annotations), default=1
    )
    if not diagnostic.line and not diagnostic.span[0].is_library:
        output.append(f"{margin}--> ", _GUTTER_STYLE).append(escape_unprintable(diagnostic.file) + "\n")
    for source, annotations in by_source.items():
        output.append(f"{margin}--> ", _GUTTER_STYLE)
        output.append(f"{escape_unprintable(source.name)}:{annotations[0].line}:{annotations[0].start + 1}\n")
        output.append(f"{margin} |\n", _GUTTER_STYLE)
        previous = 0
        for number, line_annotations in groupby(sorted(annotations), key=lambda annotation: annotation.line):
            if previous and number > previous + 1:
                output.append("...\n", _GUTTER_STYLE)
            _draw_line(output, source.get_line(number), list(line_annotations), margin, style)
            previous = number
    footers = [("note", note) for note in diagnostic.notes] + [("help", diagnostic.help)] * bool(diagnostic.help)
    for title, text in footers:
        output.append(f"{margin} = ", _GUTTER_STYLE).append(f"{title}: ", "bold")
        output.append(f"\n{margin}         ".join(map(escape_unprintable, text.split("\n"))) + "\n")
    return output


def _create_annotation(span: Span, text: str, is_primary: bool) -> _Annotation:
    """A multi-line span is underlined to the end of its first line."""
    line, column = span[0].get_position(span[1])
    end = min(column - 1 + span[2] - span[1], len(span[0].get_line(line)))
    return _Annotation(line, column - 1, end, text, is_primary)


def _draw_line(output: Text, line: str, annotations: list[_Annotation], margin: str, primary_style: str) -> None:
    anchor = next((annotation for annotation in annotations if annotation.is_primary), annotations[0])
    first_column = max(0, anchor.start - _MAX_LINE_WIDTH // 2) if len(line) > _MAX_LINE_WIDTH else 0
    visible_text = escape_unprintable(line[first_column : first_column + _MAX_LINE_WIDTH])
    output.append(f"{anchor.line:>{len(margin)}} | ", _GUTTER_STYLE).append(visible_text.replace("\t", _TAB) + "\n")
    for annotation in sorted(annotations, key=lambda annotation: not annotation.is_primary):
        start, end = (
            cell_len(visible_text[: max(0, column - first_column)].replace("\t", _TAB))
            for column in (annotation.start, annotation.end)
        )
        underline = ("^" if annotation.is_primary else "-") * max(1, end - start)
        output.append(f"{margin} | ", _GUTTER_STYLE).append(" " * start)
        output.append(
            f"{underline} {escape_unprintable(annotation.text)}".rstrip() + "\n",
            primary_style if annotation.is_primary else _GUTTER_STYLE,
        )
