"""Replaces arithmetic by cheaper arithmetic with exactly the same result."""

from collections.abc import Callable
from math import frexp

from coopdsl.analysis.integers import UINT32_MAX, get_constant_integer, get_integer_width
from coopdsl.analysis.ranges import RangeAnalysis
from coopdsl.ir import FALSE, TRUE, Const, Inst, Module, Value, make_number, make_zero, ops
from coopdsl.ir.attributes import Precision
from coopdsl.ir.builder import Builder
from coopdsl.ir.ops import Op
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import F16, F32, F64, Scalar
from coopdsl.target.context import PassContext

# A rule rewrites `value <op> amount` on 32-bit integers, or returns None.
type RewriteRule = Callable[[Builder, RangeAnalysis, Op, Value, int], Value | None]
_MAX_NORMAL_EXPONENTS = frozendict({F16: 14, F32: 126, F64: 1022})


def reduce_strength(module: Module, context: PassContext) -> bool:
    """Leaves common subexpressions and dead code."""
    ranges = RangeAnalysis(module)

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        op = inst.op
        if op not in _RULES:
            return None
        value, constant = inst.left, inst.right
        if op in (ops.ADD, ops.MUL, ops.AND) and isinstance(value, Const):
            value, constant = constant, value
        if not isinstance(constant, Const):
            return None
        if get_integer_width(value.type) == 32:
            return _RULES[op](builder, ranges, op, value, constant.value)
        return _reduce_float_division(builder, value, constant, inst.precision) if op is ops.DIV else None

    return rewrite_function(module.entry, rewrite_instruction)


def _emit_reduced_op(builder: Builder, ranges: RangeAnalysis, op: Op, value: Value, amount: int) -> Value:
    constant = make_number(value.type, amount)
    return _RULES[op](builder, ranges, op, value, constant.value) or builder.apply_op(op, value, constant)


def _reduce_float_division(builder: Builder, value: Value, divisor: Const, precision: Precision | None) -> Value | None:
    if not isinstance(value.type, Scalar) or value.type not in _MAX_NORMAL_EXPONENTS:
        return None
    fraction, exponent = frexp(divisor.value)
    if abs(fraction) != 0.5 or abs(exponent - 1) > _MAX_NORMAL_EXPONENTS[value.type]:
        return None
    return builder.emit_op(ops.MUL, value.type, [value, make_number(value.type, 1 / divisor.value)], precision)


def _is_in_range(ranges: RangeAnalysis, value: Value, end: int) -> bool:
    """Return whether `0 <= value < end`."""
    bounds = ranges.get_range(value)
    return bounds.low >= 0 and bounds.high < end


def _list_operand_orders(value: Value, op: Op) -> tuple[tuple[Value, Value], ...]:
    """Return both orders of the operands of `value` if it is an `op`, and nothing otherwise."""
    return ((value.left, value.right), (value.right, value.left)) if value.op is op else ()


def _reassociate_constants(builder: Builder, ranges: RangeAnalysis, op: Op, value: Value, amount: int) -> Value | None:
    """`(x + a) + b` becomes `x + (a + b)`, and likewise for products."""
    for operand, constant in _list_operand_orders(value, op):
        if (other := get_constant_integer(constant)) is not None:
            combined = other + amount if op is ops.ADD else other * amount
            return builder.apply_op(op, operand, make_number(value.type, combined))
    return None


def _reduce_division(builder: Builder, ranges: RangeAnalysis, op: Op, value: Value, amount: int) -> Value | None:
    if amount <= 0 or (bounds := ranges.get_range(value)).low < 0:
        return None
    if bounds.high < amount:
        return value if op is ops.REM else make_zero(value.type)
    if amount & amount - 1:
        return None
    if op is ops.REM:
        return _emit_reduced_op(builder, ranges, ops.AND, value, amount - 1)
    return _emit_reduced_op(builder, ranges, ops.SHR, value, amount.bit_length() - 1)


def _reduce_right_shift(builder: Builder, ranges: RangeAnalysis, op: Op, value: Value, amount: int) -> Value | None:
    if not 0 < amount < 32:
        return None
    if _is_in_range(ranges, value, 1 << amount):
        return make_zero(value.type)
    # An addend that only fills low zero bits does not carry into the bits that remain.
    for high, low in _list_operand_orders(value, ops.ADD):
        if _is_in_range(ranges, low, min(ranges.get_range(high).multiple, 1 << amount)):
            return _emit_reduced_op(builder, ranges, op, high, amount)
    return None


def _reduce_mask(builder: Builder, ranges: RangeAnalysis, op: Op, value: Value, amount: int) -> Value | None:
    """Keeps masks of high bits, which show alignment to the driver."""
    amount &= UINT32_MAX
    if amount < ranges.get_range(value).multiple:
        return make_zero(value.type)
    if amount & amount + 1:
        return None
    if amount == UINT32_MAX or _is_in_range(ranges, value, amount + 1):
        return value
    for high, low in _list_operand_orders(value, ops.ADD):
        if amount < ranges.get_range(high).multiple:
            return _emit_reduced_op(builder, ranges, op, low, amount)
    return None


def _fold_comparison(builder: Builder, ranges: RangeAnalysis, op: Op, value: Value, amount: int) -> Value | None:
    if _is_in_range(ranges, value, amount):
        return TRUE if op is ops.LT else FALSE
    return None


_RULES: dict[Op, RewriteRule] = {
    ops.ADD: _reassociate_constants,
    ops.MUL: _reassociate_constants,
    ops.DIV: _reduce_division,
    ops.REM: _reduce_division,
    ops.SHR: _reduce_right_shift,
    ops.AND: _reduce_mask,
    ops.LT: _fold_comparison,
    ops.GE: _fold_comparison,
}
