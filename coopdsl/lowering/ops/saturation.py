"""Expands a saturating multiply-add into products that cannot wrap, and one clamp of their exact sum with C."""

from collections.abc import Sequence
from functools import partial, reduce

from coopdsl.ir import Inst, Value, get_matrix_type, make_number, make_zero, ops, scalars
from coopdsl.ir.builder import Builder
from coopdsl.ir.types import I32, I64, U32, Scalar, get_element_type, replace_element_type

_DIGIT_BITS = 16
_MAX_EXACT = 1 << 62  # leaves an int64_t enough range to add a 32-bit C
_MAX_PARTIAL_SUM = 1 << 45  # a sum of leading digits that reaches this saturates, whatever digits follow


def can_represent_product(type: Scalar, inst: Inst) -> bool:
    """Whether `type` can represent A x B for all values of the multiply-add's operands."""
    a, b = (get_matrix_type(operand) for operand in (inst.left, inst.right))
    extremes = [x * y * a.columns for x in scalars.get_bounds(a.element) for y in scalars.get_bounds(b.element)]
    low, high = scalars.get_bounds(type)
    return low <= min(extremes) and max(extremes) <= min(high, _MAX_EXACT)


def expand_saturation(builder: Builder, inst: Inst) -> Value:
    """The multiply-adds that this emits do not saturate."""
    a, b, c = inst.left, inst.right, inst.addend
    result = get_element_type(inst.type)

    def emit_multiply_add(left: Value, right: Value, addend: Value) -> Value:
        return builder.append_op(ops.MAT_MULADD, addend.type, [left, right, addend], False)

    candidates = [result] * (result.bits == 32) + [I32, U32, I64]
    if exact := next((type for type in candidates if can_represent_product(type, inst)), None):
        digits = [emit_multiply_add(a, b, make_zero(replace_element_type(inst.type, exact)))]
        if exact is result is get_element_type(c.type):
            return builder.emit_map([c, *digits], partial(_add_saturating, builder))
    else:
        a_digits, b_digits = _split_matrix(builder, a), _split_matrix(builder, b)
        digits = [make_zero(replace_element_type(inst.type, I64))] * (len(a_digits) + len(b_digits) - 1)
        for i, left in enumerate(a_digits):
            for j, right in enumerate(b_digits):
                digits[i + j] = emit_multiply_add(left, right, digits[i + j])
    return builder.emit_map(
        [c, *digits], lambda addend, *product_digits: _clamp_sum(builder, addend, product_digits, result), inst.type
    )


def _add_saturating(builder: Builder, addend: Value, product: Value) -> Value:
    """For operands of one type: limits the product to the range in which the sum cannot wrap."""
    type, apply = get_element_type(product.type), builder.apply_op
    minimum, maximum = (make_number(type, bound) for bound in scalars.get_bounds(type))
    highest = apply(ops.SUB, maximum, apply(ops.MAX, addend, make_zero(type)))
    lowest = apply(ops.SUB, minimum, apply(ops.MIN, addend, make_zero(type)))
    return apply(ops.ADD, apply(ops.MAX, apply(ops.MIN, product, highest), lowest), addend)


def _count_digits(type: Scalar) -> int:
    return -(-type.bits // _DIGIT_BITS)


def _extract_digit(builder: Builder, index: int, value: Value) -> Value:
    """Return digit `index` of `value` as an int64_t. Only the leading digit is signed."""
    type = get_element_type(value.type)
    digit = builder.emit_convert(builder.apply_op(ops.SHR, value, make_number(type, _DIGIT_BITS * index)), I64)
    is_leading = index == _count_digits(type) - 1
    return digit if is_leading else builder.apply_op(ops.AND, digit, make_number(I64, (1 << _DIGIT_BITS) - 1))


def _split_matrix(builder: Builder, matrix: Value) -> list[Value]:
    return [
        builder.emit_map([matrix], partial(_extract_digit, builder, index), replace_element_type(matrix.type, I64))
        for index in range(_count_digits(get_element_type(matrix.type)))
    ]


def _clamp_sum(builder: Builder, addend: Value, product_digits: Sequence[Value], result: Scalar) -> Value:
    """`addend` plus the sum of `product_digits[i] << 16 * i`, clamped to `result`."""

    def apply_op(op: ops.Op, value: Value, operand: Value | scalars.Number) -> Value:
        return builder.apply_op(op, value, operand if isinstance(operand, Value) else make_number(I64, operand))

    def clamp_value(value: Value, low: scalars.Number, high: scalars.Number) -> Value:
        return apply_op(ops.MIN, apply_op(ops.MAX, value, low), high)

    def join_digits(digits: Sequence[Value], limit: int | None) -> Value:
        def append_digit(total: Value, digit: Value) -> Value:
            return apply_op(
                ops.ADD, apply_op(ops.SHL, clamp_value(total, -limit, limit) if limit else total, _DIGIT_BITS), digit
            )

        return reduce(append_digit, reversed(digits))

    digits = [builder.emit_convert(digit, I64) for digit in product_digits]
    addend_type, (minimum, maximum) = get_element_type(addend.type), map(int, scalars.get_bounds(result))
    if len(digits) == 1 and max(addend_type.bits, result.bits) < 64:
        total = apply_op(ops.ADD, digits[0], builder.emit_convert(addend, I64))
        return builder.emit_convert(clamp_value(total, minimum, maximum), result)
    digits += [make_zero(I64)] * (_count_digits(I64) - len(digits))
    for index in range(_count_digits(addend_type)):
        digits[index] = apply_op(ops.ADD, digits[index], _extract_digit(builder, index, addend))
    for index in range(len(digits) - 1):
        digits[index + 1] = apply_op(ops.ADD, digits[index + 1], apply_op(ops.SHR, digits[index], _DIGIT_BITS))
        digits[index] = apply_op(ops.AND, digits[index], (1 << _DIGIT_BITS) - 1)
    # A 64-bit result is in range if the sum without its low 32 bits is.
    skipped = 2 * (result.bits == 64)
    leading, shift = join_digits(digits[skipped:], _MAX_PARTIAL_SUM), _DIGIT_BITS * skipped
    value = builder.emit_convert(join_digits(digits, None), result)
    value = builder.apply_op(
        ops.SELECT, apply_op(ops.GT, leading, maximum >> shift), make_number(result, maximum), value
    )
    return builder.apply_op(
        ops.SELECT, apply_op(ops.LT, leading, minimum >> shift), make_number(result, minimum), value
    )
