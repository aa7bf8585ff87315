"""Arithmetic on the command line, such as `N/TN` in `--groups`."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
lazy from typing import Any

from coopdsl.diagnostics import find_closest_name, format_suggestion
from coopdsl.target.options import OptionError

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a // b if type(a) is type(b) is int and a % b == 0 else a / b,  # exact above 2^53 too
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda number, bits: number << min(bits, 1024),
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ceil": math.ceil,
    "floor": math.floor,
    "sqrt": math.sqrt,
    "min": min,
    "max": max,
}
_SUFFIXED_LITERAL = (
    r"(?i)\b(0x[\da-f]+|\d+)[ul]+\b|(?<![\w.])((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)[fhl]\b"  # as `8u` and `1e-5f`
)
_NAMED_CONSTANTS = {"true": True, "false": False, "inf": math.inf, "nan": math.nan, "null": None}
AMBIGUOUS = object()  # the value of a variable that several inputs define differently


def evaluate_formula(text: str, variables: Mapping[str, Any], is_size: bool = False) -> Any:
    """Return a number, or a list for `1,2` and `[1,2]`. A variable whose value is a string is evaluated recursively."""

    def evaluate_node(node: ast.expr) -> Any:
        if is_size and (quotient := _match_ceiling_division(node, evaluate_node)):
            return math.ceil(evaluate_node(quotient))
        match node:
            case ast.Constant(int() | float() as number):
                digits = re.split("[eE]", ast.get_source_segment(without_suffixes, node) or "")[0]
                if isinstance(number, float) and (math.isinf(number) or (not number and float(digits))):
                    raise OverflowError("a literal is outside the range of `double`")
                return number
            case ast.Tuple(items) | ast.List(items):
                return [evaluate_node(item) for item in items]
            case ast.Name(name) if isinstance(variables.get(name), str):
                return evaluate_formula(
                    variables[name], {key: value for key, value in variables.items() if key != name}, is_size
                )
            case ast.Name(name) if variables.get(name) is AMBIGUOUS:
                raise OptionError(f"`{name}` is ambiguous in `{text}`: fields of that name have different values")
            case ast.Name(name) if name in variables or name in _NAMED_CONSTANTS:
                return variables.get(name, _NAMED_CONSTANTS.get(name))
            case ast.Name(name):
                help_text = (
                    format_suggestion(find_closest_name(name, variables))
                    or f"give it as `{name}=VALUE` or `-D{name}=VALUE`"
                )
                raise OptionError(f"`{name}` has no value in `{text}`; {help_text}")
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](+evaluate_node(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                operands = +evaluate_node(left), +evaluate_node(right)  # unary `+` rejects a list
                result = _OPERATORS[type(op)](*operands)
                if abs(result) == math.inf and math.inf not in map(abs, operands):
                    raise OverflowError("the result is outside the range of `double`")
                return result
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(evaluate_node, arguments))
        raise SyntaxError

    without_suffixes = re.sub(_SUFFIXED_LITERAL, r"\1\2", text.strip())
    try:
        return evaluate_node(ast.parse(without_suffixes, mode="eval").body)
    except OptionError:
        raise
    except ArithmeticError as error:
        raise OptionError(f"cannot evaluate `{text}`: {error}") from None
    except SyntaxError, TypeError, ValueError, RecursionError, MemoryError:
        supported = f"+ - * / // % << >> {' '.join(_FUNCTIONS)}"
        raise OptionError(f"`{text}` is not a number, or a formula of {supported}") from None


def _match_ceiling_division(node: ast.expr, evaluate: Callable[[ast.expr], Any]) -> ast.expr | None:
    """Match C's ceiling-division idioms, such as `(a + b - 1) / b`, and return `a / b`, to avoid rounding up twice."""
    match node:
        case ast.BinOp(ast.BinOp(ast.BinOp(a, ast.Sub(), ast.Constant(1)), ast.Div(), b), ast.Add(), ast.Constant(1)):
            return ast.BinOp(a, ast.Div(), b)
        case ast.BinOp(ast.BinOp(a, ast.Add(), ast.Constant(int(added))), ast.Div(), b) if added + 1 == evaluate(b):
            return ast.BinOp(a, ast.Div(), b)
        case ast.BinOp(
            ast.BinOp(ast.BinOp(a, ast.Add(), added_b), ast.Sub(), ast.Constant(1))
            | ast.BinOp(a, ast.Add(), ast.BinOp(added_b, ast.Sub(), ast.Constant(1))),
            ast.Div(),
            b,
        ) if ast.dump(added_b) == ast.dump(b):
            return ast.BinOp(a, ast.Div(), b)
    return None


def evaluate_extents(text: str, variables: Mapping[str, Any]) -> list[int]:
    """Evaluate a shape or a grid, such as `64x32`, `MxN` or `M/16,N`. Each extent is rounded up."""
    extent_texts = text.split("x")
    if (
        all(extent_text.isdecimal() or extent_text in variables for extent_text in extent_texts)
        and text not in variables
    ):
        text = ",".join(extent_texts)
    value = evaluate_formula(text, variables, is_size=True)
    extents = value if isinstance(value, list) else [value]
    if not all(isinstance(number, int | float) and 0 <= number < 1 << 48 for number in extents):
        raise OptionError(f"each extent in `{text}` must be in [0, 2^48); got {value}")
    return [math.ceil(number) for number in extents]
