"""Sizes, offsets and strides in host-visible memory. They equal slangc's."""

from coopdsl.ir.types import (
    BOOL,
    U8,
    U32,
    U64,
    Array,
    DataLayout,
    Matrix,
    Pointer,
    Scalar,
    Struct,
    Type,
    Vector,
    contains_type,
    find_element_type,
    make_array_type,
    make_vector_type,
    replace_element_type,
)
from coopdsl.support.named_tuple import NamedTuple


class TypeLayout(NamedTuple):
    size: int
    alignment: int
    offsets: tuple[int, ...] = ()  # of a struct's fields


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def get_stored_matrix_type(type: Matrix, layout: DataLayout | None) -> Array:
    """A small matrix is stored as an array of columns, unless it is row-major or has no layout."""
    if is_column_major(layout):
        return make_array_type(make_vector_type(type.element, type.rows), type.columns)
    return make_array_type(type.row, type.rows)


def get_stored_type(type: Type, layout: DataLayout | None) -> Type:
    """The type that represents a bool, a bool vector or a pointer in memory with a layout."""
    if layout and isinstance(type, Pointer):
        return U64
    if layout and find_element_type(type) is BOOL:
        return replace_element_type(type, U8 if layout.rule == "c" else U32)
    return type


def get_stored_fields(type: Struct) -> dict[int, int]:
    """The position in memory of each field that has storage, by field index. A buffer in a uniform has none."""
    if "stored" not in type.derived:
        indices = [index for index, field in enumerate(type.fields) if has_storage(field.type)]
        type.derived["stored"] = {index: position for position, index in enumerate(indices)}
    positions: dict[int, int] = type.derived["stored"]
    return positions


def is_column_major(layout: DataLayout | None) -> bool:
    return layout is not None and not layout.row_major


def get_field_layout(type: Struct, index: int, layout: DataLayout | None) -> DataLayout | None:
    return layout and layout.with_major_order(type.fields[index].row_major)


def get_array_stride(element: Type, layout: DataLayout) -> int:
    """Bytes from one element of an array to the next."""
    size, alignment, _ = get_type_layout(element, layout)
    return round_up(size, max(alignment, 16) if layout.rule == "std140" else alignment)


def get_component_stride(type: Type, layout: DataLayout) -> int:
    """Bytes between the components that `element` addresses."""
    if isinstance(type, Vector):
        return get_type_layout(type.element, layout).size
    array = get_stored_matrix_type(type, layout) if isinstance(type, Matrix) else type
    return get_array_stride(array.get_component_types()[0], layout)


def get_type_layout(type: Type, layout: DataLayout) -> TypeLayout:
    cached: TypeLayout = type.derived.get(layout) or type.derived.setdefault(layout, _compute_type_layout(type, layout))
    return cached


def _compute_type_layout(type: Type, layout: DataLayout) -> TypeLayout:
    min_alignment = 16 if layout.rule == "std140" else 1
    type = get_stored_type(type, layout)
    if isinstance(type, Scalar):
        return TypeLayout(type.size, type.size)
    if isinstance(type, Vector):
        aligned_count = 1 if layout.rule in ("scalar", "c") else 2 if type.length == 2 else 4
        return TypeLayout(type.length * type.element.size, aligned_count * type.element.size)
    if isinstance(type, Matrix):
        return get_type_layout(get_stored_matrix_type(type, layout), layout)
    if isinstance(type, Array):
        size, alignment, _ = get_type_layout(type.element, layout)
        step = get_array_stride(type.element, layout)
        last = size if layout.rule == "scalar" else step
        return TypeLayout((type.length - 1) * step + last if type.length else 0, max(min_alignment, alignment))
    if not isinstance(type, Struct):
        return TypeLayout(0, 1)  # a handle has no storage
    end, max_alignment, offsets = 0, min_alignment, []
    for field in type.fields:
        size, alignment, _ = get_type_layout(field.type, layout.with_major_order(field.row_major))
        offsets.append(round_up(end, alignment) if field.offset is None else field.offset)
        end, max_alignment = offsets[-1] + size, max(max_alignment, alignment)
    # Only the scalar rules let the next field use the trailing padding of a struct or an array.
    return TypeLayout(end if layout.rule == "scalar" else round_up(end, max_alignment), max_alignment, tuple(offsets))


def has_storage(type: Type) -> bool:
    """Whether a type occupies bytes in memory, which buffers and other handles do not."""
    return contains_type(type, (Scalar, Vector, Matrix, Pointer))
