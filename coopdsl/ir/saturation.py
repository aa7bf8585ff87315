"""Conversions that clamp to the target's range instead of wrapping or overflowing."""

import math
from collections.abc import Callable

from coopdsl.ir import Value, make_number, make_zero, ops, scalars
from coopdsl.ir.builder import Builder
from coopdsl.ir.types import CoopMat, Matrix, Scalar, get_element_type, replace_element_type


def convert_saturating(builder: Builder, value: Value, target: Scalar) -> Value:
    """NaN stays NaN in a float, and becomes 0 in an integer."""
    source, result = get_element_type(value.type), replace_element_type(value.type, target)
    if isinstance(value.type, Matrix):
        return builder.emit_construct(
            result, [convert_saturating(builder, row, target) for row in builder.extract_components(value)]
        )
    (target_min, target_max), (source_min, source_max) = scalars.get_bounds(target), scalars.get_bounds(source)
    if source.is_float and target.is_float and target_max > source_max:  # an infinity becomes the target's bound
        return convert_saturating(builder, builder.emit_convert(value, result), target)
    low, high = (
        _round_toward_zero(max(target_min, source_min), source),
        _round_toward_zero(min(target_max, source_max), source),
    )

    def apply_elementwise(operands: list[Value], body: Callable[..., Value]) -> Value:
        return builder.emit_map(operands, body) if isinstance(value.type, CoopMat) else body(*operands)

    def clamp_element(x: Value) -> Value:
        clamped = builder.apply_op(
            ops.MIN, builder.apply_op(ops.MAX, x, make_number(x.type, low)), make_number(x.type, high)
        )
        if not source.is_float:
            return clamped
        return builder.apply_op(
            ops.SELECT, builder.apply_op(ops.ISNAN, x), x if target.is_float else make_zero(x.type), clamped
        )

    converted = builder.emit_convert(apply_elementwise([value], clamp_element), result)
    if not source.is_float or target.is_float or (low, high) == (target_min, target_max):
        return converted

    # The integer's bound is not representable in the source type, so record overflows and select the bound afterwards.
    def classify_overflow(x: Value) -> Value:
        above = builder.apply_op(
            ops.SELECT,
            builder.apply_op(ops.GT, x, make_number(x.type, high)),
            make_number(x.type, 1),
            make_zero(x.type),
        )
        return builder.apply_op(
            ops.SELECT, builder.apply_op(ops.LT, x, make_number(x.type, low)), make_number(x.type, 2), above
        )

    def apply_bound(x: Value, overflow_code: Value) -> Value:
        for code, bound in ((1, target_max), (2, target_min)):
            x = builder.apply_op(
                ops.SELECT,
                builder.apply_op(ops.EQ, overflow_code, make_number(overflow_code.type, code)),
                make_number(x.type, bound),
                x,
            )
        return x

    return apply_elementwise(
        [converted, builder.emit_convert(apply_elementwise([value], classify_overflow), result)], apply_bound
    )


def _round_toward_zero(bound: scalars.Number, type: Scalar) -> scalars.Number:
    """`bound` rounded toward zero to a value of `type`."""
    if not type.is_float:
        return int(bound)
    step = 2 ** (int(abs(bound)).bit_length() - 1 - type.fraction_bits)
    return math.copysign(abs(bound) // step * step, bound)
