"""Signature help for calls, macros and generic arguments."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from lsprotocol import types as lsp

from coopdsl.frontend.semantics import members
from coopdsl.frontend.semantics.operands import OverloadSet, Template
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.lexer import Token
from coopdsl.ir import types
from coopdsl.lsp import descriptions, probes
from coopdsl.lsp.analysis import DocumentAnalysis
from coopdsl.lsp.completion import resolve_expression

SignatureCandidate = tuple[str, Sequence[str], str]  # a heading, the parameters, and a comment


def build_signature_help(analysis: DocumentAnalysis, offset: int, use_label_offsets: bool) -> lsp.SignatureHelp | None:
    """Without `use_label_offsets`, parameters are given as text, which the client searches for in the label."""
    before = probes.get_tokens_before(analysis, offset)
    for opener, argument in _iter_open_brackets(before):
        find_signatures, brackets = (
            (_find_call_signatures, "()") if before[opener].kind == "(" else (_find_generic_signatures, "<>")
        )
        candidates = find_signatures(analysis, offset, probes.get_operand_text(before, opener - 1))
        signatures = [_make_signature_information(candidate, brackets, use_label_offsets) for candidate in candidates]
        if signatures := list({signature.label: signature for signature in signatures}.values()):
            active = next((i for i, s in enumerate(signatures) if len(s.parameters or ()) > argument), 0)
            return lsp.SignatureHelp(signatures, active, argument)
    return None


def _make_signature_information(
    candidate: SignatureCandidate, brackets: str, use_label_offsets: bool
) -> lsp.SignatureInformation:
    heading, parameters, comment = candidate
    starts = accumulate((len(text + ", ") for text in parameters), initial=len(heading) + 1)
    labels = [
        (start, start + len(text)) if use_label_offsets else text
        for start, text in zip(starts, parameters, strict=False)
    ]
    label = heading + ", ".join(parameters).join(brackets)
    return lsp.SignatureInformation(label, comment or None, list(map(lsp.ParameterInformation, labels)))


def _find_call_signatures(analysis: DocumentAnalysis, offset: int, expression: str) -> list[SignatureCandidate]:
    macro = analysis.macros.get(expression)
    if macro and (parameters := re.match(r"#\s*define\s+\w+\((.*?)\)", macro.definition)):
        return [(expression, parameters[1].replace(",", " ").split(), descriptions.get_doc_comment(macro.name_span))]
    probed, callee, _ = resolve_expression(analysis, offset, expression)
    is_type = isinstance(callee, types.Type)
    symbols = callee.symbols if isinstance(callee, OverloadSet) else ()
    if isinstance(callee, types.Type):
        symbols = members.find_members(probed.program, callee, "__init")
    candidates: list[SignatureCandidate] = [
        (
            str(callee) if is_type else descriptions.format_signature_prefix(node),
            descriptions.format_parameters(node),
            descriptions.get_doc_comment(node.span),
        )
        for node in (symbol.node for symbol in symbols)
        if isinstance(node, ast.Function)
    ]
    if isinstance(callee, types.Struct) and not candidates:
        return [(str(callee), [f"{field.type} {field.name}" for field in callee.fields], "")]
    if isinstance(callee, types.Vector):
        return [(str(callee), [f"{callee.element} {component}" for component in "xyzw"[: callee.length]], "")]
    if isinstance(callee, types.CoopMat):
        return [(str(callee), [f"{callee.element} value"], "Fills every element, or converts another matrix.")]
    return candidates


def _find_generic_signatures(analysis: DocumentAnalysis, offset: int, expression: str) -> list[SignatureCandidate]:
    """Return an empty list if the `<` is a comparison."""
    _, base, _ = resolve_expression(analysis, offset, expression)
    if isinstance(base, Template) and (parameters := descriptions.format_built_in_parameters(base)):
        return [(base.name, parameters, "")]
    symbols = base.symbols if isinstance(base, OverloadSet) else [base.symbol] if isinstance(base, Template) else []
    return [
        (symbol.name, descriptions.format_generic_parameters(symbol.node), descriptions.get_doc_comment(symbol.span))
        for symbol in symbols
        if symbol and symbol.node and symbol.node.generics
    ]


def _iter_open_brackets(tokens: Sequence[Token]) -> Iterator[tuple[int, int]]:
    """Each `(` or `<` that is not yet closed, innermost first, with the number of commas after it."""
    comma_count, index = 0, len(tokens) - 1
    while index > 0 and (kind := tokens[index].kind) not in (";", "{"):
        is_generic = kind in (">", ">>") and (
            index + 1 == len(tokens) or tokens[index + 1].kind in ("(", ".", "::", ",")
        )
        if kind in (")", "]", "}") or is_generic:
            index = probes.find_opening_bracket(tokens, index) or index
        elif kind in ("(", "[", "<"):
            yield from [(index, comma_count)] * (kind != "[")
            comma_count *= kind == "<"
        comma_count += kind == ","
        index -= 1
