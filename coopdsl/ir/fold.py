"""Folds constants and applies identities. Each is exact, for NaN and signed zero too."""

from collections.abc import Callable
lazy from typing import Any

from coopdsl.ir import FALSE, TRUE, Const, Value, make_constant, make_zero, ops, scalars
from coopdsl.ir.ops import Op
from coopdsl.ir.types import BOOL, CoopMat, Scalar, Type, Vector, count_components, get_element_type

type FoldingRule = Callable[[Type, list[Value], Any], Value | None]


def fold_op(op: Op, type: Type, args: list[Value], attr: object) -> Value | None:
    """A value that already exists and equals the op's result."""
    if op.is_elementwise and op is not ops.PRECISE:
        for arg in args:
            if arg.__class__ is not Const:
                break
        else:
            try:
                return _evaluate_op(op, type, args)
            except ArithmeticError, ValueError:
                pass
    rule = _RULES.get(op)
    return rule(type, args, attr) if rule else None


def _evaluate_op(op: Op, type: Type, args: list[Any]) -> Const:
    source = args[-1].type
    if isinstance(type, CoopMat) and isinstance(source, CoopMat):
        return make_constant(type, _evaluate_op(op, type.element, [a.value if a.type is source else a for a in args]))
    if isinstance(type, Vector) and count_components(source) == type.length:
        component_operands = ([a.value[i] if a.type is not BOOL else a for a in args] for i in range(type.length))
        return make_constant(type, tuple(_evaluate_op(op, type.element, operands) for operands in component_operands))
    if not isinstance(type, Scalar) or not isinstance(source, Scalar):
        raise ValueError
    values = [arg.value for arg in args]
    if op is ops.CONVERT:
        return make_constant(type, scalars.convert_scalar(values[0], source, type))
    if op is ops.BITCAST:
        return make_constant(type, scalars.decode_bits(scalars.encode_bits(values[0], source), type))
    if op.name in scalars.BIT_FUNCTIONS:
        return make_constant(type, scalars.cast_to_type(scalars.BIT_FUNCTIONS[op.name](*values, type.bits), type))
    return make_constant(type, scalars.cast_to_type(scalars.VALUE_FUNCTIONS[op.name](*values), type))


def _get_integer(value: Value) -> int | None:
    return value.value if isinstance(value, Const) and value.value.__class__ is int else None


def _fold_right_zero(type: Type, args: list[Value], _: None) -> Value | None:
    left, right = args
    return left if _get_integer(right) == 0 else None


def _fold_either_zero(type: Type, args: list[Value], _: None) -> Value | None:
    left, right = args
    return right if _get_integer(left) == 0 else _fold_right_zero(type, args, None)


def _fold_multiply(type: Type, args: list[Value], _: None) -> Value | None:
    for factor, other in (args, args[::-1]):
        if _get_integer(factor) in (0, 1):
            return other if _get_integer(factor) else factor
    return None


def _fold_divide(type: Type, args: list[Value], _: None) -> Value | None:
    dividend, divisor = args
    return dividend if _get_integer(divisor) == 1 else None


def _fold_remainder(type: Type, args: list[Value], _: None) -> Value | None:
    _dividend, divisor = args
    return make_zero(type) if _get_integer(divisor) == 1 else None


def _fold_and(type: Type, args: list[Value], _: None) -> Value | None:
    left, right = args
    if left is TRUE or right is FALSE or left is right:
        return right
    return left if right is TRUE or left is FALSE else None


def _fold_or(type: Type, args: list[Value], _: None) -> Value | None:
    left, right = args
    if left is FALSE or right is TRUE or left is right:
        return right
    return left if right is FALSE or left is TRUE else _fold_either_zero(type, args, None)


def _fold_not(type: Type, args: list[Value], _: None) -> Value | None:
    [operand] = args
    return operand.operand if operand.op is ops.NOT else None


def _fold_select(type: Type, args: list[Value], _: None) -> Value | None:
    condition, if_true, if_false = args
    return if_true if condition is TRUE or if_true is if_false else if_false if condition is FALSE else None


def _fold_cast(type: Type, args: list[Value], _: None) -> Value | None:
    [operand] = args
    return operand if operand.type is type else None


def _fold_convert(type: Type, args: list[Value], _: None) -> Value | None:
    """Also cancels a round trip through an integer type that is at least as wide."""
    [value] = args
    if value.op is ops.CONVERT and value.operand.type is type:
        outer, middle = get_element_type(type), get_element_type(value.type)
        if outer.is_integer and middle.is_integer and middle.bits >= outer.bits:
            return value.operand
    return _fold_cast(type, args, None)


def _fold_construct(type: Type, args: list[Value], _: None) -> Value | None:
    if all(isinstance(arg, Const) for arg in args):
        return make_constant(type, tuple(args))
    if not all(arg.op is ops.EXTRACT and arg.component_index == index for index, arg in enumerate(args)):
        return None
    composite, *others = {arg.composite for arg in args}
    return composite if composite.type is type and not others else None


def _fold_extract(type: Type, args: list[Value], index: int) -> Value | None:
    [composite] = args
    if isinstance(composite, Const):
        return composite.get_component(index)
    return composite.arguments[index] if composite.op is ops.CONSTRUCT else None


def _fold_index(type: Type, args: list[Value], _: None) -> Value | None:
    composite, index = args
    constant = _get_integer(index)
    is_in_range = constant is not None and 0 <= constant < count_components(composite.type)
    return _fold_extract(type, [composite], constant or 0) if is_in_range else None


def _fold_splat(type: Type, args: list[Value], _: None) -> Value | None:
    [operand] = args
    return make_constant(type, operand) if isinstance(operand, Const) else None


def _fold_precise(type: Type, args: list[Value], _: None) -> Value | None:
    [operand] = args
    return operand if isinstance(operand, Const) else None


_RULES: dict[Op, FoldingRule] = {
    ops.PRECISE: _fold_precise,
    ops.ADD: _fold_either_zero,
    ops.XOR: _fold_either_zero,
    ops.SUB: _fold_right_zero,
    ops.SHL: _fold_right_zero,
    ops.SHR: _fold_right_zero,
    ops.OFFSET: _fold_right_zero,
    ops.MUL: _fold_multiply,
    ops.DIV: _fold_divide,
    ops.REM: _fold_remainder,
    ops.AND: _fold_and,
    ops.OR: _fold_or,
    ops.NOT: _fold_not,
    ops.SELECT: _fold_select,
    ops.CONVERT: _fold_convert,
    ops.BITCAST: _fold_cast,
    ops.CONSTRUCT: _fold_construct,
    ops.EXTRACT: _fold_extract,
    ops.INDEX: _fold_index,
    ops.SPLAT: _fold_splat,
}
