"""Completion of names, members and attributes."""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile

from lsprotocol import types as lsp

from coopdsl.diagnostics.source import get_span_text
from coopdsl.frontend.semantics import members
from coopdsl.frontend.semantics.attributes import KNOWN_ATTRIBUTES
from coopdsl.frontend.semantics.operands import Namespace, Operand, Template
from coopdsl.frontend.semantics.scopes import Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.lexer import Token
from coopdsl.frontend.syntax.parser import KEYWORDS
from coopdsl.ir import types
from coopdsl.lsp import descriptions, navigation, outline, probes
from coopdsl.lsp.analysis import DocumentAnalysis

ItemKind = lsp.CompletionItemKind

_ITEM_KIND_BY_NAME = {kind.name: kind for kind in ItemKind}  # SymbolKind has the same names, except Namespace
_COMMENT_AT_END = re.compile(r"//.*\Z|/\*(?:(?!\*/)[\s\S])*\Z")


def get_completions(analysis: DocumentAnalysis, offset: int) -> list[lsp.CompletionItem]:
    before = probes.get_tokens_before(analysis, offset)
    if _COMMENT_AT_END.search(analysis.source.text[before[-1].span[2] if before else 0 : offset]):
        return []
    if before and before[-1].span[2] >= offset:
        if before[-1].kind in ("NUMBER", "STRING", "INVALID"):
            return []
        if before[-1].kind == "NAME":
            before.pop()  # the editor filters by what has been typed
    if _is_attribute_start(before):
        is_vulkan = before[-1].kind == "::"
        names = (
            name.replace("vk_", "" if is_vulkan else "vk::")
            for name in KNOWN_ATTRIBUTES
            if not is_vulkan or name[:3] == "vk_"
        )
        return [lsp.CompletionItem(name, kind=ItemKind.Keyword) for name in sorted(names)]
    if before and before[-1].kind in (".", "::", "->"):
        items = _complete_members(analysis, offset, probes.get_operand_text(before, len(before) - 2))
    else:
        items = _complete_names(analysis, offset)
    by_label = {item.label: item for item in items}
    return [item for label, item in by_label.items() if label.isidentifier() and not label.startswith("__")]


def _is_attribute_start(before: list[Token]) -> bool:
    """Return whether `before` ends with `[`, `[[` or `[vk::` at the start of a statement or after other attributes."""
    opening = before[:-2] if [token.text for token in before[-2:]] == ["vk", "::"] else before
    index = len(opening) - 1
    if index < 0 or opening[index].kind != "[":
        return False
    while index >= 0 and opening[index].kind in ("[", "]"):
        index = (probes.find_opening_bracket(opening, index) or 0) if opening[index].kind == "]" else index
        if opening[index].starts_line:
            return True
        index -= 1
    return index < 0 or opening[index].kind in (";", "{", "}")


def _make_symbol_item(symbol: Symbol) -> lsp.CompletionItem:
    if symbol.node:
        return _make_declaration_item(symbol.node, symbol)
    is_type = isinstance(symbol.entity, types.Type | Template)
    kind = ItemKind.Class if is_type else ItemKind.Module if isinstance(symbol.entity, Namespace) else ItemKind.Variable
    return lsp.CompletionItem(symbol.name, kind=kind, detail=descriptions.describe_symbol(symbol.name, symbol.entity))


def _make_declaration_item(node: outline.NamedNode, symbol: Symbol | None = None) -> lsp.CompletionItem:
    kind = outline.get_symbol_kind(node, bool(symbol and symbol.scope.owner))
    detail = descriptions.describe_symbol(node.name, symbol.entity if symbol else None, node)
    return lsp.CompletionItem(node.name, kind=_ITEM_KIND_BY_NAME.get(kind.name, ItemKind.Module), detail=detail)


def _complete_names(analysis: DocumentAnalysis, offset: int) -> Iterator[lsp.CompletionItem]:
    """Yield the visible names. A later item shadows an earlier one with the same label."""
    yield from (lsp.CompletionItem(word, kind=ItemKind.Keyword) for word in sorted(KEYWORDS))
    probed, checked_node = probes.probe_expression(analysis, offset, "0")
    scope = checked_node.scope if checked_node else probed.module_scope
    for name in sorted(scope.list_visible_names()):
        yield from map(
            _make_symbol_item, navigation.find_visible_symbols(scope, name, (probed.source, offset, offset))[:1]
        )
    if scope is probed.module_scope:
        yield from map(_make_declaration_item, _find_unchecked_locals(probed, offset).values())
    yield from (lsp.CompletionItem(name, kind=ItemKind.Variable) for name in _iter_lambda_parameters(analysis, offset))
    for name, macro in analysis.macros.items():
        yield lsp.CompletionItem(name, kind=ItemKind.Constant, detail=macro.definition)


def _iter_lambda_parameters(analysis: DocumentAnalysis, offset: int) -> Iterator[str]:
    """Yield the lambda parameters of the statement at `offset`, which the probe replaces."""
    tokens = list(
        takewhile(lambda t: t.kind not in (";", "{", "}"), reversed(probes.get_tokens_before(analysis, offset)))
    )
    tokens.reverse()
    for index, token in enumerate(tokens):
        if token.kind == "=>" and tokens[index - 1].kind == ")":
            parameter_tokens = tokens[probes.find_opening_bracket(tokens, index - 1) or 0 : index]
            yield from (name.text for name, after in pairwise(parameter_tokens) if after.kind in (",", ")"))


def _find_unchecked_locals(probed: DocumentAnalysis, offset: int) -> dict[str, outline.NamedNode]:
    """Return the locals at the probe in code that was not type-checked, such as an unused generic."""
    probe_offset = probed.source.text.rfind(probes.PROBE_PREFIX, 0, offset + 2 * len(probes.PROBE_PREFIX))
    return outline.find_visible_declarations(probed.declarations, probed.source, probe_offset)


def resolve_expression(
    analysis: DocumentAnalysis, offset: int, expression: str
) -> tuple[DocumentAnalysis, Operand | None, bool]:
    """Return the probed analysis, the operand, and whether the operand is the declared type of `expression`."""
    if not expression:
        return analysis, None, False
    probed, checked_node = probes.probe_expression(analysis, offset, expression)
    local = None if checked_node else _find_unchecked_locals(probed, offset).get(expression)
    if isinstance(local, ast.Variable) and local.type:
        probed, checked_node = probes.probe_at_module_scope(probed, get_span_text(local.type.span))
    return probed, checked_node.operand if checked_node else None, bool(local)


def _complete_members(analysis: DocumentAnalysis, offset: int, expression: str) -> Iterator[lsp.CompletionItem]:
    probed, base, is_object = resolve_expression(analysis, offset, expression)
    if isinstance(base, Namespace):
        yield from (
            _make_symbol_item(s)
            for scope in base.scopes
            for name in list(scope.list_own_names())
            for s in scope.get_own_symbols(name)[:1]
        )
    type = navigation.get_receiver_type(base)
    if type is None:
        return
    is_object |= not isinstance(base, types.Type)
    for name in members.list_member_names(probed.program, type):
        candidates = [
            s for s in members.find_members(probed.program, type, name) if _is_completion_candidate(s.node, is_object)
        ]
        yield from map(_make_symbol_item, candidates[:1] if name != "This" else ())
    if isinstance(type, types.Scalar) and not is_object:
        yield from (lsp.CompletionItem(case, kind=ItemKind.EnumMember, detail=str(n)) for case, n in type.cases.items())
    elif isinstance(type, types.Vector) and is_object:
        for component in "xyzw"[: type.length]:
            yield lsp.CompletionItem(component, kind=ItemKind.Field, detail=f"{type.element} {component}")
    elif isinstance(type, types.Struct) and is_object:
        yield from (lsp.CompletionItem(f.name, kind=ItemKind.Field, detail=f"{f.type} {f.name}") for f in type.fields)


def _is_completion_candidate(node: ast.Declaration | None, on_object: bool) -> bool:
    """An object offers its instance members, and static getters such as `GetLength()`."""
    if isinstance(node, ast.Function | ast.Variable | ast.Property) and "static" not in node.modifiers:
        return on_object
    return not on_object or (isinstance(node, ast.Function) and node.name.startswith("Get"))
