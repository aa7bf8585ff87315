"""Emits the condition under which an access stays inside its array. Byte offsets are int64_t."""

from collections.abc import Sequence
from functools import reduce
from operator import add, and_, or_
from typing import NamedTuple

from coopdsl.analysis.addresses import get_packed_size
from coopdsl.ir import FALSE, TRUE, Inst, Value, get_accessed_matrix_type, get_pointer_type, make_number, make_uint, ops
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.enums import ClampMode, MatrixLayout
from coopdsl.ir.layout import get_array_stride, get_stored_matrix_type, get_type_layout
from coopdsl.ir.types import BOOL, I32, I64, U32, U64, VOID, Matrix, count_components, get_element_type
from coopdsl.lowering.index_expressions import IndexBuilder, IndexExpression
from coopdsl.lowering.layout_assignment import get_tensor_operands
from coopdsl.lowering.ops.tensor_address import TensorAddress


class ArrayView(NamedTuple):
    """A pointer that is `offset` bytes into an array of `size` bytes."""

    offset: IndexExpression
    size: IndexExpression

    def contains(self, first: IndexExpression, end: IndexExpression) -> IndexExpression:
        """Whether the bytes from `first` up to `end`, counted from the pointer, are inside the array."""
        return ~(self.offset + first < 0) & (self.offset + end <= self.size)


def convert_to_int64(builder: IndexBuilder, value: Value | int) -> IndexExpression:
    return IndexExpression(
        builder, make_number(I64, value) if isinstance(value, int) else builder.emit_convert(value, I64)
    )


def check_index(builder: IndexBuilder, index: Value, length: Value) -> IndexExpression:
    """A negative index converts to a large one."""
    return IndexExpression(
        builder, builder.emit_convert(index, U64 if get_element_type(index.type).bits == 64 else U32)
    ) < IndexExpression(builder, length)


def check_indices(builder: IndexBuilder, pointer: Value) -> IndexExpression:
    """Whether each index in the addressing chain of `pointer` is less than its array's length."""
    condition = builder.create_boolean(True)
    while pointer.op in ops.ADDRESSING:
        base = pointer.base
        if pointer.op is ops.ELEMENT:
            type = get_pointer_type(base)
            count = count_components(
                get_stored_matrix_type(type.pointee, type.layout) if isinstance(type.pointee, Matrix) else type.pointee
            )
            length = make_uint(count) if count else builder.emit_op(ops.BUFFER_LENGTH, U32, [base])
            condition &= check_index(builder, pointer.index, length)
        pointer = base
    return condition


def check_scalar_access(builder: IndexBuilder, access: Inst, view: ArrayView) -> IndexExpression:
    type = get_pointer_type(access.pointer)
    assert type.layout
    return view.contains(
        convert_to_int64(builder, 0), convert_to_int64(builder, get_type_layout(type.pointee, type.layout).size)
    )


def check_strided_access(builder: IndexBuilder, access: Inst, view: ArrayView) -> IndexExpression:
    """An exact test: the first and last elements within the access's `bounds` have the extreme addresses."""
    type, layout = get_accessed_matrix_type(access), access.matrix_access.layout
    pitch, *bounds = (convert_to_int64(builder, operand) for operand in (access.stride, *access.bounds))
    pitch *= get_packed_size(get_pointer_type(access.pointer).pointee)
    starts, ends = (
        [convert_to_int64(builder, 0)] * 2,
        [convert_to_int64(builder, extent) for extent in (type.rows, type.columns)],
    )
    if bounds:
        corner = [offset.convert_to(I32, I64) for offset in bounds[:2]]
        starts = [offset.apply_op(ops.MAX, 0) for offset in corner]
        ends = [
            (offset + end).apply_op(ops.MIN, limit) for offset, end, limit in zip(corner, ends, bounds[2:], strict=True)
        ]

    def compute_offset(row: IndexExpression, column: IndexExpression) -> IndexExpression:
        major, minor = (column, row) if layout is MatrixLayout.COLUMN_MAJOR else (row, column)
        packing = max(1, 4 // type.element.size) if layout is MatrixLayout.PACKED else 1
        return major // packing * pitch + (major % packing + minor * packing) * type.element.size

    last = compute_offset(*((end - 1).apply_op(ops.MAX, 0) for end in ends))
    is_empty = (ends[0] <= starts[0]) | (ends[1] <= starts[1])
    return is_empty | (~(pitch < 0) & view.contains(compute_offset(*starts), last + type.element.size))


class TensorCheck:
    """`fields` are the uint arrays of the layout and view. `step` and `size` are the bytes of an element or block."""

    def __init__(self, builder: IndexBuilder, access: Inst, fields: Sequence[Value], view: ArrayView) -> None:
        self.builder = builder
        self.view = view
        self.is_load = access.op is ops.TENSOR_LOAD
        type = get_accessed_matrix_type(access)
        self.address = TensorAddress(
            builder, type, fields, [operand.type for operand in get_tensor_operands(access)], I64
        )
        self.step = self.size = type.element.size
        if access.blocks:
            block = get_pointer_type(access.blocks[0].params[0])
            assert block.layout
            self.step, self.size = (
                get_array_stride(block.pointee, block.layout),
                get_type_layout(block.pointee, block.layout).size,
            )

    def _contains(self, first: Sequence[IndexExpression], last: Sequence[IndexExpression]) -> IndexExpression:
        start, end = (self.address.compute_index(coordinates) * self.step for coordinates in (first, last))
        return self.view.contains(start, end + self.size)

    def check_slice(self) -> IndexExpression:
        """Whether the whole slice is in bounds. That is sufficient, but a matrix may cover only a part of it."""
        builder, layout, clamp = self.builder, self.address.layout, self.address.clamp_mode
        starts = [offset.convert_to(I32, I64) for offset in layout.offsets]
        ends = list(map(add, starts, layout.spans, strict=True))
        if clamp is ClampMode.UNDEFINED:
            is_valid: IndexExpression = reduce(and_, [~(start < 0) for start in starts])
            return is_valid & self._contains(starts, [(end - 1).apply_op(ops.MAX, 0) for end in ends])
        if self.is_load and self.address.clamps_coordinates:
            starts, ends = (
                [convert_to_int64(builder, 0)] * len(starts),
                [size.convert_to(I64) for size in layout.dimensions],
            )
        starts = [start.apply_op(ops.MAX, 0) for start in starts]
        ends = [end.apply_op(ops.MIN, size) for end, size in zip(ends, layout.dimensions, strict=True)]
        is_empty: IndexExpression = reduce(or_, [end <= start for start, end in zip(starts, ends, strict=True)])
        return is_empty | self._contains(starts, [(end - 1).apply_op(ops.MAX, 0) for end in ends])

    def check_elements(self, is_slice_inside: IndexExpression) -> IndexExpression:
        """An exact test. If `check_slice` is inexact and fails, each element is tested, in reverse order."""
        builder, address, type = self.builder, self.address, self.address.type
        if address.axes and (not address.clamps_coordinates or not self.is_load):
            return is_slice_inside
        result, element_count = builder.create_variable(BOOL, "", TRUE), type.rows * type.columns
        with builder.emit_if(~is_slice_inside):
            search = builder.create_region(ops.REGION)
        with (
            builder.insertion_point(search.blocks[0]),
            builder.create_counted_loop(make_uint(element_count), hint=LoopHint.DONT_UNROLL) as iteration,
        ):
            index = builder.create_index(element_count - 1) - builder.create_index(iteration)
            row, column = index // type.columns, index % type.columns
            is_accessed, coordinates = address.find_accessed_coordinates(row, column, self.is_load)
            with builder.emit_if(is_accessed & ~self._contains(coordinates, coordinates)):
                builder.emit_store(result, FALSE)
                builder.append_op(ops.BREAK, VOID, [], search)
        return IndexExpression(builder, builder.emit_load(result))

    def locate_block(self, coordinates: Value) -> ArrayView:
        """Return the view of a decoder's pointer, given its block's `coordinates`."""
        offset = self.view.offset
        for coordinate, pitch in zip(
            self.builder.extract_components(coordinates), self.address.layout.strides, strict=True
        ):
            offset += convert_to_int64(self.builder, coordinate) * pitch * self.step
        return self.view._replace(offset=offset)
