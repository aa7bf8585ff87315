"""Converts between source offsets and LSP positions."""

from bisect import bisect_right
from itertools import accumulate

from lsprotocol import types as lsp
from pygls.workspace import PositionCodec

from coopdsl.diagnostics.source import Source, Span


class PositionConverter:
    """Uses pygls only to count code units: its documents also split lines at a form feed or U+2028."""

    def __init__(self, codec: PositionCodec) -> None:
        self._count_code_units = codec.client_num_units

    def get_offset(self, source: Source, position: lsp.Position) -> int:
        lines = source.text.split("\n")
        if position.line >= len(lines):
            return len(source.text)
        column = bisect_right(list(accumulate(map(self._count_code_units, lines[position.line]))), position.character)
        return sum(map(len, lines[: position.line])) + position.line + column

    def get_range(self, span: Span) -> lsp.Range:
        return lsp.Range(self._get_position(span[0], span[1]), self._get_position(span[0], span[2]))

    def _get_position(self, source: Source, offset: int) -> lsp.Position:
        line, column = source.get_position(min(offset, len(source.text)))
        return lsp.Position(line - 1, self._count_code_units(source.get_line(line)[: column - 1]))
