"""Evaluates `#if` conditions."""

import operator
from collections.abc import Callable
from functools import reduce

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.frontend.syntax import ast


def _divide_truncating(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_BINARY_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide_truncating,
    "%": lambda a, b: a - b * _divide_truncating(a, b),
    "<<": lambda a, b: a << (b & 63),
    ">>": lambda a, b: a >> (b & 63),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_PREFIX_OPERATORS: dict[str, Callable[[int], int]] = {
    "+": int,
    "-": operator.neg,
    "~": operator.invert,
    "!": operator.not_,
}


def evaluate_condition(node: ast.Expression) -> int:
    """Signed 64-bit arithmetic, in which a name that is not a macro counts as 0."""
    match node:
        case ast.Number(value=int(value)):
            return value
        case ast.Name():
            return 0
        case ast.Prefix() if node.operator in _PREFIX_OPERATORS:
            return _PREFIX_OPERATORS[node.operator](evaluate_condition(node.operand))
        case ast.Conditional():
            return evaluate_condition(node.if_true if evaluate_condition(node.condition) else node.if_false)
        case ast.Binary():
            chain = [node]  # a left-associative chain may exceed the recursion limit
            while isinstance(chain[-1].left, ast.Binary):
                chain.append(chain[-1].left)
            return reduce(_apply_binary_operator, reversed(chain), evaluate_condition(chain[-1].left))
    raise _create_condition_error(node)


def _apply_binary_operator(left: int, node: ast.Binary) -> int:
    if node.operator == "&&":
        return bool(left and evaluate_condition(node.right))
    if node.operator == "||":
        return bool(left or evaluate_condition(node.right))
    if node.operator not in _BINARY_OPERATORS:
        raise _create_condition_error(node)
    right = evaluate_condition(node.right)
    if node.operator in "/%" and right == 0:
        raise create_error("bad-directive", "the condition divides by zero", node.span)
    return (_BINARY_OPERATORS[node.operator](left, right) + 2**63) % 2**64 - 2**63


def _create_condition_error(node: ast.Expression) -> CompileAbort:
    return create_error("bad-directive", "a `#if` condition may use only integers, macros and operators", node.span)
