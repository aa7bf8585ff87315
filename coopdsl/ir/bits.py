"""`bit_cast` between any two types of one size, by the scalar layout and in little-endian order."""

from coopdsl.ir import Value, make_number, make_zero, ops
from coopdsl.ir.builder import Builder
from coopdsl.ir.layout import get_array_stride, get_type_layout
from coopdsl.ir.types import (
    BOOL,
    SCALAR_LAYOUT,
    U32,
    U64,
    UNSIGNED,
    Pointer,
    Scalar,
    Struct,
    Type,
    Vector,
    count_components,
    get_component_type,
)

BitField = tuple[int, Value]  # a byte offset, and the unsigned integer that starts there


def reinterpret_bits(builder: Builder, value: Value, target: Type) -> Value:
    source = value.type
    if (
        isinstance(source, Vector)
        and isinstance(target, Vector)
        and source.length == target.length
        and BOOL not in (source.element, target.element)
    ):
        return builder.emit_bitcast(value, target)
    return assemble_value(builder, _split_value(builder, value, 0), 0, target)


def _list_offsets(type: Type) -> list[int]:
    if isinstance(type, Struct):
        return list(get_type_layout(type, SCALAR_LAYOUT).offsets)
    return [
        index * get_array_stride(get_component_type(type), SCALAR_LAYOUT) for index in range(count_components(type))
    ]


def _split_value(builder: Builder, value: Value, start: int) -> list[BitField]:
    if value.type is BOOL:
        return [(start, builder.apply_op(ops.SELECT, value, make_number(U32, 1), make_zero(U32)))]
    if isinstance(value.type, Scalar | Pointer):
        return [(start, builder.emit_bitcast(value, _get_unsigned_type(value.type)))]
    components = zip(_list_offsets(value.type), builder.extract_components(value), strict=True)
    return [field for offset, component in components for field in _split_value(builder, component, start + offset)]


def _get_unsigned_type(type: Type) -> Scalar:
    return UNSIGNED[type.bits] if isinstance(type, Scalar) else U64


def assemble_value(builder: Builder, fields: list[BitField], start: int, type: Type) -> Value:
    if not isinstance(type, Scalar | Pointer):
        components = [
            assemble_value(builder, fields, start + offset, get_component_type(type, i))
            for i, offset in enumerate(_list_offsets(type))
        ]
        return builder.emit_construct(type, components)
    unsigned = _get_unsigned_type(type)
    bits: Value = make_zero(unsigned)
    for offset, field in fields:
        if start - _get_unsigned_type(field.type).size < offset < start + unsigned.size:
            low = builder.apply_op(ops.SHR, field, make_number(field.type, 8 * max(0, start - offset)))
            shifted = builder.apply_op(
                ops.SHL, builder.emit_convert(low, unsigned), make_number(unsigned, 8 * max(0, offset - start))
            )
            bits = builder.apply_op(ops.OR, bits, shifted)
    return builder.apply_op(ops.NE, bits, make_zero(U32)) if type is BOOL else builder.emit_bitcast(bits, type)
