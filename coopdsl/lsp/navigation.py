"""Hover and go-to-definition."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics import library, members
from coopdsl.frontend.semantics.builtin_types import BUILTIN_SYMBOLS
from coopdsl.frontend.semantics.operands import LazyGlobal, Namespace, Operand, OverloadSet, Template
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.lexer import Token
from coopdsl.ir import Const, types
from coopdsl.ir.types import Type
from coopdsl.lsp import descriptions, outline, probes
from coopdsl.lsp.analysis import CheckedNode, DocumentAnalysis
from coopdsl.lsp.outline import NamedNode

_MAX_HOVER_LINES = 8


class DeclarationSite(NamedTuple):
    span: Span
    node: NamedNode | None


class ResolvedName(NamedTuple):
    """`operands` has one entry per generic instance, and `declarations` one per overload."""

    operands: Sequence[Operand | LazyGlobal | None]
    declarations: Sequence[DeclarationSite]


def find_name_token(analysis: DocumentAnalysis, offset: int) -> Token | None:
    return next((t for t in analysis.tokens if t.kind == "NAME" and t.span[1] <= offset <= t.span[2]), None)


def find_definitions(analysis: DocumentAnalysis, offset: int) -> list[Span]:
    for line, file in analysis.iter_file_references(analysis.source):
        if line[1] <= offset <= line[2]:
            return [(file, 0, 0)]
    name = find_name_token(analysis, offset)
    if name is None:
        return []
    if name.text in analysis.macros:
        spans = [analysis.macros[name.text].name_span]
    else:
        spans = [declared.span for declared in _resolve_name(analysis, name).declarations]
    return [span for span in dict.fromkeys(spans) if span[0].text] or _find_library_extension(name.text)


def _find_library_extension(name: str) -> list[Span]:
    """Return the span of a library extension of the built-in type `name`, which has no declaration."""
    targets = (node.target for member in library.list_member_names() for node in library.find_extensions(member))
    base_names = (_get_base_callee(target) for target in targets if target)
    return [
        node.span for node in base_names if isinstance(node, ast.Name) and node.name == name and name in BUILTIN_SYMBOLS
    ][:1]


def build_hover_text(analysis: DocumentAnalysis, name: Token) -> str:
    """In Markdown; empty if nothing is known."""
    if macro := analysis.macros.get(name.text):
        outermost = [checked.operand for checked in analysis.checked_nodes if checked.node.span == name.span][-1:]
        values = [descriptions.format_constant(operand) for operand in outermost if isinstance(operand, Const)]
        paragraph_texts = [f"Here it is `{value}`." for value in values if value != macro.definition.split()[-1]]
        return _format_markdown([macro.definition], paragraph_texts)
    operands, declarations = _resolve_name(analysis, name)
    if not (operands or declarations):
        return ""
    nodes = [declared.node for declared in declarations] or [None]
    lines = [descriptions.describe_symbol(name.text, operand, node) for operand in operands or [None] for node in nodes]
    results = (
        _collect_result_types(analysis, name)
        if any(isinstance(operand, OverloadSet | Template) for operand in operands)
        else []
    )
    paragraph_texts = [f"Here it gives `{type}`." for type in results if not lines[0].startswith(f"{type} ")]
    paragraph_texts += [
        descriptions.describe_matrix_shape(type) for type in (*results, *map(descriptions.get_operand_type, operands))
    ]
    return _format_markdown(
        lines, paragraph_texts, descriptions.get_doc_comment(declarations[0].span) if declarations else ""
    )


def _format_markdown(code: Iterable[str], paragraph_texts: Iterable[str], comment: str = "") -> str:
    lines, paragraphs = (
        list(dict.fromkeys(filter(None, texts)))[:_MAX_HOVER_LINES] for texts in (code, paragraph_texts)
    )
    return "\n\n".join(["\n".join(["```slang", *lines, "```"]), *paragraphs, comment]).rstrip()


def _collect_result_types(analysis: DocumentAnalysis, name: Token) -> list[Type]:
    """Return the types of the calls and specialisations whose callee is `name`."""
    result_types = [
        descriptions.get_operand_type(checked.operand)
        for checked in analysis.checked_nodes
        if isinstance(checked.node, ast.Call | ast.Specialise)
        and _get_name_offset(_get_base_callee(checked.node)) == name.span[1]
    ]
    return [type for type in result_types if type and type is not types.VOID]


def _get_base_callee(node: ast.Expression) -> ast.Expression:
    """The `f` of `f<T>(x)`."""
    node = node.callee if isinstance(node, ast.Call) else node
    return node.base if isinstance(node, ast.Specialise) else node


def _resolve_name(analysis: DocumentAnalysis, name: Token) -> ResolvedName:
    start = name.span[1]
    checked = [entry for entry in analysis.checked_nodes if _get_name_offset(entry.node) == start]
    if checked:
        return ResolvedName([entry.operand for entry in checked], _find_declarations(analysis, checked[0]))
    for node in outline.walk_nodes(analysis.declarations):
        if isinstance(node, NamedNode) and node.span == name.span:
            return ResolvedName(_collect_declaration_operands(analysis, node), [DeclarationSite(node.span, node)])
    # The statement is incomplete or invalid, or is in a generic that is never instantiated.
    before = probes.get_tokens_before(analysis, start + 1)
    expression = probes.get_operand_text(before, len(before) - 1)
    local = outline.find_visible_declarations(analysis.declarations, analysis.source, start).get(expression)
    probed, probed_node = probes.probe_expression(analysis, start, expression) if expression else (analysis, None)
    if probed_node and not (local and probed_node.scope is probed.module_scope):
        return ResolvedName([probed_node.operand], _find_declarations(probed, probed_node))
    return ResolvedName([], [DeclarationSite(local.span, local)] if local else [])


def _get_name_offset(node: ast.Expression | ast.Variable) -> int | None:
    if isinstance(node, ast.Member):
        return node.name_span[1]
    return node.span[1] if isinstance(node, ast.Name | ast.Variable) else None


def _collect_declaration_operands(analysis: DocumentAnalysis, node: NamedNode) -> list[Operand | LazyGlobal | None]:
    if isinstance(node, ast.Function):
        return []
    declared_entities = [
        s.entity for s in analysis.program.declared if s.span == node.span and not isinstance(s.entity, LazyGlobal)
    ]
    uses = [
        checked.operand
        for checked in analysis.checked_nodes
        if isinstance(checked.node, ast.Name) and checked.node.name == node.name
        if any(declared.span == node.span for declared in _find_declarations(analysis, checked))
    ]
    return [operand for operand in declared_entities if operand is not None] or list(uses)


def _find_declarations(analysis: DocumentAnalysis, checked: CheckedNode) -> list[DeclarationSite]:
    node = checked.node
    symbols: Sequence[Symbol] = ()
    if isinstance(node, ast.Variable):
        return [DeclarationSite(node.span, node)]
    if isinstance(checked.operand, OverloadSet):
        symbols = _filter_overloads(analysis, node, checked.operand.symbols)
    elif isinstance(node, ast.Name):
        symbols = find_visible_symbols(checked.scope, node.name, node.span)
    elif isinstance(node, ast.Member):
        base = next((other.operand for other in analysis.checked_nodes if other.node is node.base), None)
        type = get_receiver_type(base)
        if isinstance(base, Namespace):
            symbols = [symbol for scope in base.scopes for symbol in scope.find_symbols(node.name)]
        elif isinstance(type, types.Scalar) and node.name in type.cases:
            enums = [symbol.node for symbol in (*analysis.program.declared, *checked.scope.look_up_name(type.name))]
            cases = [c for e in enums if isinstance(e, ast.Enumeration) and e.name == type.name for c in e.cases]
            return [DeclarationSite(case.span, case) for case in cases if case.name == node.name][:1]
        elif type:
            symbols = members.find_members(analysis.program, type, node.name)
    return [DeclarationSite(symbol.span, symbol.node) for symbol in symbols]


def get_receiver_type(base: Operand | None) -> Type | None:
    """Return the type whose members `base.` accesses, dereferencing a constant buffer or a pointer."""
    type = descriptions.get_operand_type(base)
    if isinstance(type, types.Buffer) and type.is_uniform:
        return type.element
    return type.pointee if isinstance(type, types.Pointer) else type


def find_visible_symbols(scope: Scope, name: str, use: Span) -> Sequence[Symbol]:
    """Look up `name`, skipping locals declared after `use`, which the completed scopes also contain."""
    for outer in scope.iterate_enclosing_scopes():
        symbols = outer.look_up_name(name)
        if not (symbols and symbols[0].context and symbols[0].span[0] is use[0] and symbols[0].span[1] > use[1]):
            return symbols
    return ()


def _filter_overloads(
    analysis: DocumentAnalysis, callee: ast.Expression, symbols: Sequence[Symbol]
) -> Sequence[Symbol]:
    """The overloads that take as many arguments as the call gives."""
    for node in outline.walk_nodes(analysis.declarations):
        if isinstance(node, ast.Call) and _get_base_callee(node).span == callee.span:
            candidates = [symbol for symbol in symbols if _accepts_argument_count(symbol.node, len(node.arguments))]
            has_generics = isinstance(node.callee, ast.Specialise)
            return [s for s in candidates if not has_generics or (s.node and s.node.generics)] or candidates or symbols
    return symbols


def _accepts_argument_count(node: ast.Declaration | None, argument_count: int) -> bool:
    parameters = node.parameters if isinstance(node, ast.Function) else []
    return sum(parameter.value is None for parameter in parameters) <= argument_count <= len(parameters)
