"""Actions that build statements."""

lazy from typing import Any

from coopdsl.diagnostics.source import Span, join_spans
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.actions.declarations import apply_modifiers, build_inferred_variable, merge_modifiers
from coopdsl.frontend.syntax.actions.expressions import build_name
from coopdsl.frontend.syntax.ast import Attribute, Expression, ParseResult, Statement, flatten_statements
from coopdsl.frontend.syntax.lexer import Token


def build_block(opener: Token, statements: list[ParseResult], closer: Token) -> ast.Block:
    return ast.Block(join_spans(opener.span, closer.span), flatten_statements(statements))


def _wrap_in_block(parsed: ParseResult, fallback: Span) -> Statement:
    """Wrap a declaration or a `defer` in a block, which ends its scope."""
    inner = parsed.body if isinstance(parsed, ast.Attributed) else parsed
    if isinstance(parsed, Statement) and not isinstance(inner, (ast.Declaration, ast.Defer)):
        return parsed
    return ast.Block(fallback, flatten_statements([parsed]))


def build_attributed_statement(attributes: list[Attribute], parsed: ParseResult) -> ParseResult:
    if isinstance(parsed, ast.Attributed):
        parsed.modifiers = merge_modifiers(parsed.modifiers, attributes)
        return parsed
    if isinstance(parsed, Statement) and not isinstance(parsed, ast.Declaration):
        return ast.Attributed(parsed.span, merge_modifiers({}, attributes), parsed)
    return apply_modifiers(attributes, parsed)


def build_labelled_statement(token: Token, _: Token, parsed: ParseResult) -> ParseResult:
    return build_attributed_statement([Attribute(token.span, "label", [build_name(token)])], parsed)


def build_expression_statement(expression: Expression, _: Token) -> Statement:
    return ast.ExpressionStatement(expression.span, expression)


def build_if_statement(
    keyword: Token, _: Token, condition: Expression, closer: Token, then: ParseResult, *else_symbols: Any
) -> Statement:
    if_true = _wrap_in_block(then, closer.span)
    if_false = _wrap_in_block(else_symbols[1], closer.span) if else_symbols else None
    return ast.If(join_spans(keyword.span, (if_false or if_true).span), condition, if_true, if_false)


def build_if_let(keyword: Token, opener: Token, binder: Token, token: Token, *symbols: Any) -> Statement:
    """`if (let x = optional)`"""
    _, optional, closer, then, *else_symbols = symbols
    span = optional.span
    temporary = Token("NAME", "__optional", span)
    has_value, value = (ast.Member(span, build_name(temporary), field, span) for field in ("hasValue", "value"))
    body = [build_inferred_variable(binder, token, None, value, closer), then]
    test = build_if_statement(keyword, opener, has_value, closer, body, *else_symbols)
    return ast.Block(
        test.span, flatten_statements([build_inferred_variable(binder, temporary, None, optional, closer), test])
    )


def build_for_loop(
    keyword: Token,
    _: Token,
    start: ParseResult,
    condition: Expression | None,
    __: Token,
    step: Expression | None,
    closer: Token,
    parsed: ParseResult,
) -> Statement:
    body = _wrap_in_block(parsed, closer.span)
    return ast.Loop(join_spans(keyword.span, body.span), flatten_statements([start]), condition, step, body, False)


def build_while_loop(
    keyword: Token, opener: Token, condition: Expression, closer: Token, body: ParseResult
) -> Statement:
    return build_for_loop(keyword, opener, None, condition, closer, None, closer, body)


def build_do_loop(
    keyword: Token, body: ParseResult, _: Token, __: Token, condition: Expression, ___: Token, end: Token
) -> Statement:
    return ast.Loop(join_spans(keyword.span, end.span), [], condition, None, _wrap_in_block(body, keyword.span), True)


def build_switch(keyword: Token, _: Token, selector: Expression, __: Token, body: ast.Block) -> Statement:
    return ast.Switch(join_spans(keyword.span, body.span), selector, body)


def build_target_switch(keyword: Token, body: ast.Block) -> Statement:
    return ast.Switch(join_spans(keyword.span, body.span), None, body)


def build_case(keyword: Token, value: Expression, _: Token) -> Statement:
    return ast.Case(join_spans(keyword.span, value.span), value)


def build_default_case(keyword: Token, _: Token) -> Statement:
    return ast.Case(keyword.span, None)


def build_jump(keyword: Token, label: Token | None, _: Token) -> Statement:
    return ast.Jump(keyword.span, keyword.text, label.text if label else "")


def build_return_statement(keyword: Token, value: Expression | None, end: Token) -> Statement:
    return ast.Return(join_spans(keyword.span, end.span), value)


def build_defer(keyword: Token, body: ParseResult) -> Statement:
    return ast.Defer(keyword.span, _wrap_in_block(body, keyword.span))


def build_unsupported_statement(keyword: Token, *_: object) -> Statement:
    return ast.Unsupported(keyword.span, keyword.text)
