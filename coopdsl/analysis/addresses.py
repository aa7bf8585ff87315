"""Byte offsets of pointers, and the memory footprint of matrix accesses."""

from collections.abc import Iterator
from math import gcd

from coopdsl.ir import Inst, Value, get_accessed_matrix_type, get_pointer_type, ops
from coopdsl.ir.enums import AddressSpace, MatrixLayout
from coopdsl.ir.layout import get_array_stride, get_component_stride, get_stored_matrix_type, get_type_layout
from coopdsl.ir.types import SCALAR_LAYOUT, Matrix, Type, count_scalars


def get_packed_size(type: Type) -> int:
    return get_type_layout(type, SCALAR_LAYOUT).size


class TileFootprint:
    """The memory that a strided matrix load or store covers: `line_count` lines of `line_bytes`, a stride apart."""

    def __init__(self, inst: Inst) -> None:
        self.is_store = inst.op is ops.MAT_STORE
        self.type = type = get_accessed_matrix_type(inst)
        self.pointer, self.stride = inst.pointer, inst.stride
        self.is_checked = bool(inst.bounds)
        self.pointee_size = get_packed_size(get_pointer_type(self.pointer).pointee)
        layout = inst.matrix_access.layout
        is_column_major = layout is MatrixLayout.COLUMN_MAJOR
        self.line_name = "column" if is_column_major else "row"
        lines, length = (type.columns, type.rows) if is_column_major else (type.rows, type.columns)
        packing = max(1, 4 // type.element.size) if layout is MatrixLayout.PACKED else 1
        self.line_count = -(-lines // packing)
        self.line_bytes = length * packing * type.element.size
        self.alignment = gcd(16, self.line_bytes)

    def compute_extent(self, stride: int) -> int:
        """Return the bytes from the start of the first element to the end of the last."""
        return (self.line_count - 1) * stride * self.pointee_size + self.line_bytes


def iterate_indices(pointer: Value) -> Iterator[tuple[Value, Type]]:
    """Yield each element index in the access chain of `pointer`, innermost first, with the type that it indexes."""
    while pointer.op in ops.ADDRESSING:
        if pointer.op is ops.ELEMENT:
            base = get_pointer_type(pointer.base)
            type = base.pointee
            yield pointer.index, get_stored_matrix_type(type, base.layout) if isinstance(type, Matrix) else type
        pointer = pointer.base


def decompose_byte_offset(pointer: Value) -> tuple[int, list[tuple[Value, int]]]:
    """Return the offset from the base pointer as a constant and (index, stride) terms. Shared memory is packed."""
    constant, terms = 0, []
    while pointer.op in ops.ADDRESSING:
        base = get_pointer_type(pointer.base)
        layout = base.layout or SCALAR_LAYOUT
        if pointer.op is ops.MEMBER:
            constant += get_type_layout(base.pointee, layout).offsets[pointer.component_index]
        elif base.space is AddressSpace.LOCAL:  # a local has no address, and its type may have no size
            terms.append((pointer.index, 4 * count_scalars(get_pointer_type(pointer).pointee)))
        else:
            get_stride = get_array_stride if pointer.op is ops.OFFSET else get_component_stride
            terms.append((pointer.index, get_stride(base.pointee, layout)))
        pointer = pointer.base
    return constant, terms
