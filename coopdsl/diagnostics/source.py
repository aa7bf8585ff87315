"""Source text and positions in it."""

from bisect import bisect_right
from itertools import accumulate


class Source:
    """One file's text, with `\\n` for every line ending. `library` marks text that ships with the compiler."""

    def __init__(self, name: str, text: str, library: bool = False) -> None:
        self.name = name
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.is_library = library
        self._line_starts: list[int] = []

    def get_position(self, offset: int) -> tuple[int, int]:
        """Return the line and column of `offset`, both from 1."""
        if not self._line_starts:
            self._line_starts = [0, *accumulate(len(line) + 1 for line in self.text.split("\n"))]
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def get_line(self, number: int) -> str:
        self.get_position(0)
        return self.text[self._line_starts[number - 1] : self._line_starts[number] - 1]


Span = tuple[Source, int, int]

NO_SPAN: Span = (Source("coopc", "", library=True), 0, 0)


def join_spans(first: Span, last: Span) -> Span:
    """Return the span that covers both, in either order, or `first` if they are in different files."""
    if first[0] is not last[0]:
        return first
    if first[1] <= last[1] and first[2] <= last[2]:
        return first[0], first[1], last[2]
    return first[0], min(first[1], last[1]), max(first[2], last[2])


def get_span_text(span: Span) -> str:
    return span[0].text[span[1] : span[2]]


def contains_span(outer: Span, inner: Span) -> bool:
    return outer[0] is inner[0] and outer[1] <= inner[1] and inner[2] <= outer[2]
