"""Actions that build expressions, including type expressions."""

lazy from typing import Any

from coopdsl.diagnostics import create_error
from coopdsl.diagnostics.source import join_spans
from coopdsl.frontend.syntax import ast, literals
from coopdsl.frontend.syntax.ast import Attribute, Expression
from coopdsl.frontend.syntax.lexer import Token

build_number = literals.parse_number


def build_name(token: Token) -> ast.Name:
    return ast.Name(token.span, token.text)


def build_character(token: Token) -> Expression:
    if len(text := literals.unquote_literal(token)) != 1:
        raise create_error("bad-token", f"{token.text} is not one character", token.span)
    return ast.Number(token.span, ord(text), "u", True)


def build_string(token: Token) -> ast.String:
    return ast.String(token.span, literals.unquote_literal(token))


def append_string(start: ast.String, token: Token) -> ast.String:
    return ast.String(join_spans(start.span, token.span), start.value + literals.unquote_literal(token))


def apply_parentheses(opener: Token, inner: Expression, closer: Token) -> Expression:
    inner.parenthesis_count += 1
    if not isinstance(inner, ast.Name):  # a suggestion replaces just the name
        inner.span = join_spans(opener.span, closer.span)
    return inner


def build_initialiser_list(opener: Token, items: list[Expression], closer: Token) -> Expression:
    return ast.InitialiserList(join_spans(opener.span, closer.span), items)


def build_member(base: Expression, _: Token, token: Token) -> Expression:
    return ast.Member(join_spans(base.span, token.span), base, token.text, token.span)


def build_pointer_member(pointer: Expression, operator: Token, token: Token) -> Expression:
    return build_member(ast.Prefix(pointer.span, "*", pointer), operator, token)


def build_index(base: Expression, _: Token, position: Expression, end: Token) -> Expression:
    return ast.Index(join_spans(base.span, end.span), base, position)


def build_specialisation(base: Expression, _: Token, arguments: list[Expression], end: Token) -> Expression:
    return ast.Specialise(join_spans(base.span, end.span), base, arguments)


def build_call(callee: Expression, _: Token, arguments: list[Expression], end: Token) -> Expression:
    return ast.Call(join_spans(callee.span, end.span), callee, arguments)


def build_cast(opener: Token, type: Expression, _: Token, operand: Expression) -> Expression:
    return ast.Cast(join_spans(opener.span, operand.span), type, operand)


def build_qualified_cast(opener: Token, qualifier: Token, *symbols: Any) -> Expression:
    if qualifier.text == "volatile":
        raise create_error("unsupported", "`volatile` is not supported in a cast", qualifier.span)
    return build_cast(opener, *symbols)


def build_prefix_expression(operator: Token, operand: Expression) -> Expression:
    return ast.Prefix(join_spans(operator.span, operand.span), operator.text, operand)


def build_postfix_expression(operand: Expression, operator: Token) -> Expression:
    return ast.Postfix(join_spans(operand.span, operator.span), operator.text, operand)


def build_binary_expression(left: Expression, operator: Token, right: Expression) -> Expression:
    return ast.Binary(join_spans(left.span, right.span), operator.text, left, right)


def build_type_test(subject: Expression, keyword: Token, type: Expression) -> Expression:
    return ast.TypeTest(join_spans(subject.span, type.span), keyword.text, subject, type)


def build_assignment(target: Expression, operator: Token, value: Expression) -> Expression:
    return ast.Assign(join_spans(target.span, value.span), operator.text, target, value)


def build_conditional(
    condition: Expression, _: Token, if_true: Expression, __: Token, if_false: Expression
) -> Expression:
    return ast.Conditional(join_spans(condition.span, if_false.span), condition, if_true, if_false)


def build_block_lambda(
    opener: Token, parameters: list[ast.Variable], _: Token, __: Token, body: ast.Block
) -> Expression:
    return ast.Lambda(join_spans(opener.span, body.span), parameters, body)


def build_expression_lambda(
    opener: Token, parameters: list[ast.Variable], _: Token, __: Token, value: Expression
) -> Expression:
    return build_block_lambda(opener, parameters, _, __, ast.Block(value.span, [ast.Return(value.span, value)]))


def build_pointer_type(pointee: Expression, star: Token) -> Expression:
    return ast.PointerType(join_spans(pointee.span, star.span), pointee)


def build_unsized_type(element: Expression, _: Token, end: Token) -> Expression:
    return ast.Index(join_spans(element.span, end.span), element, None)


def build_function_type(
    keyword: Token, _: Token, parameters: list[Expression], __: Token, ___: Token, result: Expression
) -> Expression:
    return ast.FunctionType(join_spans(keyword.span, result.span), parameters, result)


def build_attributed_type(base: Expression, attributes: list[Attribute]) -> Expression:
    for item in attributes:
        base = ast.AttributedType(join_spans(base.span, item.span), base, item)
    return base
