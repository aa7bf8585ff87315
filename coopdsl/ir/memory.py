"""Whole loads and stores. In memory with a layout they become one access for each scalar, vector or pointer."""

from coopdsl.ir import Value, get_pointer_type, make_uint
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.builder import Builder
from coopdsl.ir.layout import get_stored_matrix_type, is_column_major
from coopdsl.ir.types import Array, Matrix, Struct, Type, count_components, get_component_type

_MAX_UNROLLED_COPY_LENGTH = 32


def load_value(builder: Builder, source: Value) -> Value:
    pointer_type = get_pointer_type(source)
    type = pointer_type.pointee
    if pointer_type.layout is None or not isinstance(type, Array | Struct | Matrix):
        return builder.emit_load(source)
    if count_components(type) > _MAX_UNROLLED_COPY_LENGTH and isinstance(type, Array):
        copy = builder.create_variable(type)
        _copy_array(builder, copy, source, type)
        return builder.emit_load(copy)
    stored = get_stored_matrix_type(type, pointer_type.layout) if isinstance(type, Matrix) else type
    components = [
        load_value(builder, builder.access_component(source, index)) for index in range(count_components(stored))
    ]
    if isinstance(type, Matrix) and is_column_major(pointer_type.layout):
        components = transpose_vectors(builder, components, type.row)
    return builder.emit_construct(type, components)


def store_value(builder: Builder, target: Value, value: Value) -> None:
    pointer_type = get_pointer_type(target)
    type = pointer_type.pointee
    if pointer_type.layout is None or not isinstance(type, Array | Struct | Matrix):
        builder.emit_store(target, value)
    elif count_components(type) > _MAX_UNROLLED_COPY_LENGTH and isinstance(type, Array):
        _copy_array(builder, target, builder.create_variable(type, "", value), type)
    else:
        components = builder.extract_components(value)
        if isinstance(type, Matrix) and is_column_major(pointer_type.layout):
            components = transpose_vectors(
                builder, components, get_component_type(get_stored_matrix_type(type, pointer_type.layout))
            )
        for index, component in enumerate(components):
            store_value(builder, builder.access_component(target, index), component)


def transpose_vectors(builder: Builder, vectors: list[Value], result: Type) -> list[Value]:
    return [
        builder.emit_construct(result, column) for column in zip(*map(builder.extract_components, vectors), strict=True)
    ]


def _copy_array(builder: Builder, target: Value, source: Value, type: Array) -> None:
    with builder.create_counted_loop(make_uint(count_components(type)), hint=LoopHint.ARRAY_COPY) as index:
        store_value(
            builder, builder.access_element(target, index), load_value(builder, builder.access_element(source, index))
        )
