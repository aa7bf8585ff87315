"""Queries that need only the syntax tree: document symbols, and the declarations visible at an offset."""

from collections.abc import Iterable, Iterator
from typing import Any

from lsprotocol import types as lsp

from coopdsl.diagnostics.source import Source, get_span_text, join_spans
from coopdsl.frontend.syntax import ast
from coopdsl.lsp.positions import PositionConverter

NamedNode = ast.Declaration | ast.GenericParameter

_SYMBOL_KINDS = {
    ast.Function: lsp.SymbolKind.Function,
    ast.Property: lsp.SymbolKind.Property,
    ast.Record: lsp.SymbolKind.Struct,
    ast.Enumeration: lsp.SymbolKind.Enum,
    ast.Alias: lsp.SymbolKind.Class,
    ast.Namespace: lsp.SymbolKind.Namespace,
}


def get_symbol_kind(node: NamedNode, is_member: bool) -> lsp.SymbolKind:
    if isinstance(node, ast.GenericParameter):
        return lsp.SymbolKind.TypeParameter
    if isinstance(node, ast.Variable):
        variable = lsp.SymbolKind.Field if is_member else lsp.SymbolKind.Variable
        return lsp.SymbolKind.Constant if "const" in node.modifiers else variable
    if isinstance(node, ast.Record) and node.keyword == "interface":
        return lsp.SymbolKind.Interface
    return lsp.SymbolKind.Method if is_member and isinstance(node, ast.Function) else _SYMBOL_KINDS[type(node)]


def build_document_symbols(
    nodes: Iterable[ast.Statement], source: Source, positions: PositionConverter, parent: ast.Declaration | None = None
) -> list[lsp.DocumentSymbol]:
    symbols = []
    for node in nodes:
        if isinstance(node, ast.Declaration) and node.span[0] is source and not _is_synthetic(node):
            name = (
                f"extension {get_span_text(node.target.span)}" if isinstance(node, ast.Record) and node.target else ""
            )
            is_case = isinstance(parent, ast.Enumeration)
            child_nodes = getattr(node, "members", None) or getattr(node, "cases", ())
            symbol = lsp.DocumentSymbol(
                name=name or node.name or "(unnamed)",
                kind=lsp.SymbolKind.EnumMember if is_case else get_symbol_kind(node, isinstance(parent, ast.Record)),
                range=positions.get_range(join_spans(node.span, node.extent)),
                selection_range=positions.get_range(node.span),
                children=build_document_symbols(child_nodes, source, positions, node) or None,
            )
            symbols.append(symbol)
    return symbols


def _is_synthetic(node: ast.Declaration) -> bool:
    """Return whether the parser generated `node`, for a `cbuffer` or an unnamed struct."""
    return isinstance(node, ast.Record) and node.name.startswith("__") and get_span_text(node.span) != node.name


def iter_children(node: object) -> Iterator[Any]:
    for value in vars(node).values():
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.Statement | ast.Expression | ast.GenericParameter):
                yield child


def walk_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        pending += iter_children(node)


def _contains_offset(node: object, source: Source, offset: int) -> bool:
    spans = [getattr(descendant, "extent", descendant.span) for descendant in walk_nodes([node])]
    offsets = [position for span in spans if span[0] is source for position in span[1:]]
    return bool(offsets) and min(offsets) <= offset <= max(offsets)


def find_visible_declarations(nodes: Iterable[ast.Statement], source: Source, offset: int) -> dict[str, NamedNode]:
    """The members, parameters and earlier locals around `offset`, by name; inner ones hide outer ones."""
    visible: dict[str, NamedNode] = {}
    level: list[Any] = list(nodes)
    while enclosing := next((node for node in level if _contains_offset(node, source, offset)), None):
        level = list(iter_children(enclosing))
        is_ordered = not isinstance(enclosing, ast.Record | ast.Namespace)
        visible |= {n.name: n for n in level if isinstance(n, NamedNode) and not (is_ordered and n.span[1] > offset)}
    return visible
