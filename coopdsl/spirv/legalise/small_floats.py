"""Legalises BFloat16 and the 8-bit floats, which have no arithmetic, and which some targets lack as types."""

from collections.abc import Collection

from coopdsl.ir import Inst, Module, Value, ops
from coopdsl.ir.builder import Builder
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import (
    F32,
    SMALL_FLOATS,
    U32,
    UNSIGNED,
    CoopMat,
    Scalar,
    Type,
    find_element_type,
    get_element_type,
    replace_element_type,
)
from coopdsl.target.context import PassContext

_WAVE_OPS = (ops.WAVE_FOLD, ops.WAVE_FIRST, ops.WAVE_SHUFFLE, ops.WAVE_VOTE)


def widen_arithmetic(module: Module, context: PassContext) -> bool:
    """Compute in `float` and round each result. Requires their matrix arithmetic to have become maps."""

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        is_arithmetic = (
            inst.op.is_elementwise and inst.op not in (ops.CONVERT, ops.BITCAST, ops.SELECT)
        ) or inst.op in _WAVE_OPS
        if not is_arithmetic or find_element_type(inst.args[0].type) not in SMALL_FLOATS:
            return None
        return emit_widened_op(builder, inst, SMALL_FLOATS, F32)

    return rewrite_function(module.entry, rewrite_instruction)


def emit_widened_op(builder: Builder, inst: Inst, narrow: Collection[Scalar], wide: Scalar) -> Value:
    def widen_type(type: Type) -> Type:
        return replace_element_type(type, wide) if find_element_type(type) in narrow else type

    operands = [builder.emit_convert(arg, widen_type(arg.type)) for arg in inst.args]
    return builder.emit_convert(builder.append_op(inst.op, widen_type(inst.type), operands, inst.attr), inst.type)


def emulate_conversions(module: Module, context: PassContext) -> bool:
    """Replace conversions of the floats that are emitted as integers by library calls. Requires split conversions."""
    emulated_types, call_library = context.capabilities.integer_float_types, context.call_library

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        if inst.op is not ops.CONVERT:
            return None
        value, target = inst.operand, inst.type
        source, result = get_element_type(value.type), get_element_type(target)
        if source is result or (source not in emulated_types and result not in emulated_types):
            return None
        emulated_type = source if source in emulated_types else result
        unsigned = replace_element_type(value.type, UNSIGNED[emulated_type.bits])

        # The bit pattern is held as a float's numeric value, so that no map changes the matrix's type.
        def convert_element(x: Value) -> Value:
            if emulated_type is source:
                return builder.emit_convert(
                    call_library(builder, "__decodeFloat", [builder.emit_convert(x, U32)], [emulated_type]), x.type
                )
            return builder.emit_convert(
                call_library(builder, "__encodeFloat", [builder.emit_convert(x, F32)], [emulated_type]), x.type
            )

        def convert_elements(x: Value) -> Value:
            if isinstance(x.type, CoopMat):
                return builder.emit_map([x], convert_element)
            return builder.emit_construct(
                x.type, [convert_element(component) for component in builder.extract_components(x)]
            )

        if emulated_type is source:
            return builder.emit_convert(
                convert_elements(
                    builder.emit_convert(builder.emit_bitcast(value, unsigned), replace_element_type(unsigned, result))
                ),
                target,
            )
        return builder.emit_convert(
            builder.emit_bitcast(
                builder.emit_convert(convert_elements(value), unsigned), replace_element_type(unsigned, emulated_type)
            ),
            target,
        )

    return rewrite_function(module.entry, rewrite_instruction)
