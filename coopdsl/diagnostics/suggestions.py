"""Spelling suggestions and plurals for messages."""

from collections.abc import Iterable
lazy from difflib import get_close_matches

from coopdsl.diagnostics.diagnostic import (
    MACRO_EXPANSION_LABEL,
    MAX_TEXT_LENGTH,
    CompileAbort,
    create_error,
)
from coopdsl.diagnostics.source import Span, get_span_text

_MAX_COMPARED_NAMES = 200  # difflib is slow, and a program may have thousands of names


def find_closest_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate of which `name` is most likely a misspelling."""
    if len(name) > MAX_TEXT_LENGTH:
        return None
    by_lowercase = {c.lower(): c for c in sorted(candidates) if c != name and c[:2] != "__"}
    letters = set(name.lower())
    shortlist = sorted(by_lowercase, key=lambda c: len(letters.symmetric_difference(c)))[:_MAX_COMPARED_NAMES]
    matches = get_close_matches(name.lower(), shortlist, n=1, cutoff=0.7)
    return by_lowercase[matches[0]] if matches else None


def create_unknown_name_error(
    rule: str, message: str, span: Span, name: str, candidates: Iterable[str], label: str = ""
) -> CompileAbort:
    """Return an error about the unknown `name` at `span`, with a suggestion if there is one."""
    suggestion = find_closest_name(name, candidates)
    if get_span_text(span) != name:  # the span is a macro invocation, which a fix must not replace
        return create_error(rule, message, span, label=MACRO_EXPANSION_LABEL, help=format_suggestion(suggestion))
    return create_error(rule, message, span, label=label, help=format_suggestion(suggestion), fix=suggestion)


def format_suggestion(suggestion: str | None) -> str:
    return f"did you mean `{suggestion}`?" if suggestion else ""


def format_count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
