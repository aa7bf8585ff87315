"""Splits conversions between any two component types into steps that each have an instruction.

No step combines the elements `m[i]` of two matrices of different types, since their element orders may differ.
"""

from functools import partial

from coopdsl.ir import Inst, Module, Value, get_matrix_type, make_number, ops
from coopdsl.ir.builder import Builder
from coopdsl.ir.rewrite import rewrite_function, splice_callback
from coopdsl.ir.scalars import get_bounds
from coopdsl.ir.types import (
    F16,
    F32,
    F64,
    SMALL_FLOATS,
    TF32,
    U32,
    UNSIGNED,
    CoopMat,
    Scalar,
    Type,
    get_element_type,
    replace_element_type,
)
from coopdsl.target.context import PassContext


def fuse_conversions(module: Module, context: PassContext) -> bool:
    """Merge a change of use with an adjacent change of component type; a device may lack the intermediate type."""

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        if inst.op is not ops.CONVERT or not isinstance(inst.type, CoopMat) or inst.operand.op is not ops.CONVERT:
            return None
        source, intermediate = inst.operand.operand, get_matrix_type(inst.operand)
        if intermediate.element in (inst.type.element, get_matrix_type(source).element):
            return builder.emit_convert(source, inst.type)
        return None

    return rewrite_function(module.entry, rewrite_instruction)


def unify_mapped_types(module: Module, context: PassContext) -> bool:
    """Convert the operands of each map to one type that represents all their values exactly."""

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        elements = [get_element_type(arg.type) for arg in inst.arguments] if inst.op is ops.MAT_MAP else []
        if len(set(elements)) < 2:
            return None
        # Prefer the operands' own types, which the device must already support.
        common = next((type for type in (*elements, F16, F32) if all(_can_represent(type, e) for e in elements)), None)
        carrier = common or UNSIGNED[max(element.bits for element in elements)]
        float_type = {32: F32, 64: F64}.get(carrier.bits)

        def convert_via_carrier(value: Value, element: Scalar) -> Value:
            """Convert to or from `carrier`. An integer carrier holds a float as the bits of a float of its width."""
            if common is None and float_type and get_element_type(value.type).is_float:
                return builder.emit_bitcast(convert_value(value, float_type), replace_element_type(value.type, element))
            if common is None and float_type and element.is_float:
                value = builder.emit_bitcast(value, replace_element_type(value.type, float_type))
            return convert_value(value, element)

        def convert_value(value: Value, element: Scalar) -> Value:
            return builder.emit_convert(value, replace_element_type(value.type, element))

        def compute_element(row: Value, column: Value, *carrier_values: Value) -> Value:
            return convert_via_carrier(
                splice_callback(
                    builder,
                    inst.blocks[0],
                    [row, column, *map(convert_via_carrier, carrier_values, elements, strict=False)],
                ),
                carrier,
            )

        operands = [convert_via_carrier(arg, carrier) for arg in inst.arguments]
        unified = builder.append_op(ops.MAT_MAP, operands[0].type, operands, inst.is_user_map)
        return convert_via_carrier(
            builder.attach_callback(unified, [U32, U32, *[carrier] * len(operands)], compute_element), elements[0]
        )

    return rewrite_function(module.entry, rewrite_instruction)


def _can_represent(wide: Scalar, narrow: Scalar) -> bool:
    (wide_min, wide_max), (narrow_min, narrow_max) = get_bounds(wide), get_bounds(narrow)
    if not wide_min <= narrow_min <= narrow_max <= wide_max:
        return False
    if narrow.is_float:
        return wide.is_float and wide.fraction_bits >= narrow.fraction_bits
    return wide.is_integer or wide.fraction_bits + 1 >= narrow.bits


def split_conversions(module: Module, context: PassContext) -> bool:
    """Split conversions of scalars, vectors and matrices, and bit casts of matrices."""
    # Once small floats are emitted as integers, a bit cast between the two needs no instruction.
    splits_bitcasts = "emulate_conversions" not in context.changed_by

    def split_conversion(builder: Builder, inst: Inst) -> Value | None:
        start = len(builder.block)
        if inst.op is ops.CONVERT:
            result = _emit_conversion(builder, inst.operand, inst.type, context.capabilities.has_nv_matrix2)
        elif inst.op is ops.BITCAST and isinstance(inst.type, CoopMat) and splits_bitcasts:
            result = _emit_matrix_bitcast(builder, inst.operand, inst.type)
        else:
            return None
        if builder.block[start:] == [result] and result.op is inst.op and result.operand is inst.operand:
            builder.block.pop()  # a copy of `inst`
            return None
        return result

    return rewrite_function(module.entry, split_conversion)


def _emit_conversion(builder: Builder, value: Value, target: Type, has_combined_conversions: bool = False) -> Value:
    source, result = get_element_type(value.type), get_element_type(target)
    is_cast = source.is_integer and result.is_integer and source.bits == result.bits
    # Only an unsigned result may be zero-extended, and the small floats convert only to and from float.
    intermediate = (
        UNSIGNED[result.bits] if source.kind == "uint" and result.is_signed and source.bits < result.bits else None
    )
    if (
        source is not result
        and not {source, result}.isdisjoint(SMALL_FLOATS)
        and {source, result}.isdisjoint((F32, TF32))
    ):
        intermediate = F32
    if intermediate:
        return _emit_conversion(
            builder,
            _emit_conversion(builder, value, replace_element_type(value.type, intermediate)),
            target,
            has_combined_conversions,
        )
    same_use = replace_element_type(value.type, result)
    if is_cast or {source, result} == {F32, TF32}:
        value = builder.emit_bitcast(value, same_use)
    elif not has_combined_conversions:
        value = builder.emit_convert(value, same_use)
    return builder.emit_convert(value, target)


def _emit_matrix_bitcast(builder: Builder, value: Value, target: Type) -> Value:
    """Only integer matrices have a bit cast, so a float's bits are converted as digits that it represents exactly."""
    source, result = get_element_type(value.type), get_element_type(target)
    unsigned = UNSIGNED[source.bits]
    as_unsigned = replace_element_type(target, unsigned)
    if (source.is_integer and result.is_integer) or {source, result} == {F32, TF32}:
        return builder.emit_bitcast(value, target)
    if source.is_float and result.is_float:
        return _emit_matrix_bitcast(builder, _emit_matrix_bitcast(builder, value, as_unsigned), target)
    float_type = source if source.is_float else result
    width = min(float_type.bits // 2, 1 << (float_type.fraction_bits + 1).bit_length() - 1)
    shifts = range(0, float_type.bits, width)

    def extract_digit(x: Value, shift: int) -> Value:
        shifted = builder.apply_op(ops.SHR, builder.emit_bitcast(x, unsigned), make_number(unsigned, shift))
        return _emit_conversion(
            builder, builder.apply_op(ops.AND, shifted, make_number(unsigned, (1 << width) - 1)), x.type
        )

    def join_digits(*digits: Value) -> Value:
        bits: Value = make_number(unsigned, 0)
        for x, shift in zip(digits, shifts, strict=True):
            shifted = builder.apply_op(ops.SHL, _emit_conversion(builder, x, unsigned), make_number(unsigned, shift))
            bits = builder.apply_op(ops.OR, bits, shifted)
        return builder.emit_bitcast(bits, result)

    digits = [
        _emit_conversion(builder, builder.emit_map([value], partial(extract_digit, shift=shift)), target)
        for shift in shifts
    ]
    return builder.emit_map(digits, join_digits)
