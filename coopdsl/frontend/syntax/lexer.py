"""Splits text into tokens."""

import re
from itertools import islice

from coopdsl.diagnostics import create_error, create_file_span
from coopdsl.diagnostics.source import Source, Span
from coopdsl.support import limits

_TOKEN_PATTERN = re.compile(
    r"""(?:[ \t\f\v]+|\\[ \t]*\n|//(?:\\\n|.)*|/\*(?s:.*?)\*/)*+(?:
      ((?u:[^\W\d]\w*))
    | (1\.?\#INF\w?|0[xX][\w.]*(?:(?<=[pP])[-+]\w*)?|\.?[0-9](?:[eE][-+]|\w|\.(?![xr]))*)
    | (/\*(?s:.*))
    | (<<=?|>>=?|\+\+|--|&&|\|\||::|->|=>|\.\.\.|\#\#|[-+*/%&|^<>=!]=?|[][(){},;:.?~\#])
    | (\n\s*)
    | ("(?:\\.|[^"\\\n])*")
    | ('(?:\\.\w{0,4}|[^'\\\n])')
    | (.)
    | \Z)""",
    re.VERBOSE | re.ASCII,
)
_NAME_GROUP, _PUNCTUATION_GROUP, _NEWLINE_GROUP = 1, 4, 5
_KINDS_BY_GROUP = {2: "NUMBER", 3: "INVALID", 6: "STRING", 7: "CHARACTER", 8: "INVALID"}


class Token:
    """The `kind` of punctuation is its text. INVALID tokens are reported only if they reach the parser."""

    __slots__ = ("kind", "span", "starts_line", "text")

    def __init__(self, kind: str, text: str, span: Span, starts_line: bool = False) -> None:
        self.kind = kind
        self.text = text
        self.span = span
        self.starts_line = starts_line


def tokenise_source(source: Source) -> list[Token]:
    tokens = []
    starts_line = True
    matches = _TOKEN_PATTERN.finditer(source.text)
    for match in islice(matches, limits.MAX_EXPANDED_TOKENS):
        group = match.lastindex
        if group == _NEWLINE_GROUP:
            starts_line = True
        elif group:
            text = match[group]
            end = match.end()
            kind = "NAME" if group == _NAME_GROUP else text if group == _PUNCTUATION_GROUP else _KINDS_BY_GROUP[group]
            tokens.append(Token(kind, text, (source, end - len(text), end), starts_line))
            starts_line = False
    if next(matches, None):
        raise create_error(
            "limit", f"the file has more than {limits.MAX_EXPANDED_TOKENS:,} tokens", create_file_span(source.name)
        )
    return tokens
