"""Cooperative matrix operations, each on whole matrices."""

from math import gcd

import numpy as np

from coopdsl.ir import Inst, Value, get_matrix_type, get_pointer_type, ops, types
from coopdsl.ir.attributes import ReduceKind
from coopdsl.ir.enums import AddressSpace, MatrixLayout, MemoryScope
from coopdsl.ir.layout import get_component_stride, get_type_layout
from coopdsl.ir.types import CoopMat, get_element_type
from coopdsl.runtime.reference import access, arithmetic
from coopdsl.runtime.reference.callbacks import run_callback
from coopdsl.runtime.reference.element_distribution import get_element_distribution
from coopdsl.runtime.reference.expressions import clamp_index, run_index_checks
from coopdsl.runtime.reference.frame import (
    SCOPE_AXES,
    Frame,
    describe_pointer,
    register_handler,
    select_first_invocation,
)
from coopdsl.runtime.reference.pointers import SHARED_LAYOUT, get_pointer_operand
from coopdsl.runtime.reference.stats import MAX_ACCESS_BYTES
from coopdsl.runtime.reference.storage import MemoryPointer
from coopdsl.runtime.reference.values import (
    LaneArray,
    LaneValue,
    append_axes,
    broadcast_trailing_axes,
    build_subscript,
    get_element,
    get_lane_dtype,
    get_matrix_shape,
    make_uniform,
    make_zeros,
    merge_poison,
    select_where,
)

_BOUNDS_OPERAND_NAMES = ("the tile's row", "the tile's column", "the height", "the width")


def build_coordinates(type: CoopMat) -> tuple[LaneArray, LaneArray]:
    """Return the row and column index of each element."""
    return np.arange(type.rows).reshape(1, 1, 1, -1, 1), np.arange(type.columns).reshape(1, 1, 1, 1, -1)


def flatten_matrix(matrix: LaneArray) -> LaneArray:
    """Move the elements of `matrix` to the last lane axis, as `run_callback` expects."""
    return matrix.reshape(*matrix.shape[:2], -1)


def unflatten_matrix(elements: LaneValue, type: CoopMat) -> LaneValue:
    return elements.map_arrays(lambda data: data.reshape(*data.shape[:2], 1, type.rows, type.columns))


@register_handler(ops.SPLAT)
def _execute_splat(frame: Frame, inst: Inst) -> LaneValue:
    type, value = get_matrix_type(inst), frame.values[inst.operand]
    frame.require_convergence(inst, type.scope)
    data = frame.require_uniform(inst, value.data, type.scope, "the value that fills the matrix")
    poison = None if value.poison is None else value.poison.max(axis=SCOPE_AXES[type.scope], keepdims=True)
    return LaneValue(data, poison).map_arrays(lambda array: broadcast_trailing_axes(array, get_matrix_shape(type)))


@register_handler(ops.MAT_FILL_CHECKED)
def _execute_fill_checked(frame: Frame, inst: Inst) -> LaneValue:
    value: LaneValue = _execute_splat(frame, inst)
    return select_where(
        _compute_tile_bounds(frame, inst, get_matrix_type(inst), inst.bounds)[2], value, make_zeros(inst.type)
    )


@register_handler(ops.MAT_LENGTH)
def _execute_length(frame: Frame, inst: Inst) -> LaneValue:
    return LaneValue(make_uniform(get_element_distribution(frame.dispatch, inst.queried_matrix).length, np.uint32))


@register_handler(ops.MAT_COORDINATE)
def _execute_coordinate(frame: Frame, inst: Inst) -> LaneValue:
    distribution = get_element_distribution(frame.dispatch, inst.queried_matrix)
    position, index_checks = clamp_index(frame, inst, distribution.length)
    run_index_checks(frame, inst, index_checks)
    elements = distribution.elements[build_subscript(distribution.elements.shape, [position])]
    return LaneValue(np.stack(np.divmod(elements, inst.queried_matrix.columns), axis=3).astype(np.uint32))


# Loads and stores


def _compute_tile_bounds(
    frame: Frame, inst: Inst, type: CoopMat, operands: list[Value]
) -> tuple[LaneArray, LaneArray, LaneArray]:
    """Return each element's row and column in the enclosing matrix, and the mask of those in bounds."""
    rows, columns = build_coordinates(type)
    top, left, height, width = (
        append_axes(frame.get_uniform_operand(inst, operand, type.scope, description), 5)
        for operand, description in zip(operands, _BOUNDS_OPERAND_NAMES, strict=True)
    )
    rows, columns = rows + top.astype(np.int32), columns + left.astype(np.int32)
    return rows, columns, (rows >= 0) & (rows < height) & ((columns >= 0) & (columns < width))


def get_matrix_pointer(frame: Frame, inst: Inst, scope: MemoryScope, alignment: int) -> MemoryPointer:
    """Return `inst.pointer`, checking that it is uniform within `scope` and aligned to `alignment` bytes."""
    frame.require_convergence(inst, scope)
    pointer = get_pointer_operand(frame, inst)
    # Each element is bounds-checked against the variable, so the last index only has to be initialised.
    last_step = inst.pointer
    checks = tuple(check._replace(length=None) if check.inst is last_step else check for check in pointer.index_checks)
    run_index_checks(frame, inst, checks)
    offset = frame.require_uniform(
        inst, pointer.offset, scope, "the matrix's byte offset" if pointer.view else "the address"
    )
    pointer = MemoryPointer(pointer.view, offset)
    if (offset % alignment).any():
        for view, offsets, view_mask in access.resolve_targets(frame, inst, pointer, frame.get_scope_mask(scope)):
            if (index := frame.find_first_active(offsets % alignment != 0, view_mask)) is not None:
                message = (
                    f"misaligned matrix: in {frame.describe_invocation(index)} it starts at byte "
                    f"{get_element(offsets, index)} of `{view.name}`, which is not a multiple of {alignment}"
                )
                frame.report_fault(
                    "misaligned",
                    inst,
                    message,
                    help=f"pad the data so that each tile starts at a multiple of {alignment} bytes",
                )
    return pointer


def _compute_addresses(frame: Frame, inst: Inst, type: CoopMat) -> tuple[MemoryPointer, LaneArray, LaneArray | None]:
    """Return the pointer, each element's byte offset from it, and for a checked access the in-bounds mask."""
    bounds, layout, size = inst.bounds, inst.matrix_access.layout, type.element.size
    is_column_major = layout is MatrixLayout.COLUMN_MAJOR
    major_count, minor_count = (type.columns, type.rows) if is_column_major else (type.rows, type.columns)
    packing = max(1, 4 // size) if layout is MatrixLayout.PACKED else 1
    alignment = size if bounds or layout is MatrixLayout.PACKED else gcd(MAX_ACCESS_BYTES, minor_count * size)
    pointer = get_matrix_pointer(frame, inst, type.scope, alignment)
    pointee_size = get_type_layout(get_pointer_type(inst.pointer).pointee, types.SCALAR_LAYOUT).size
    stride = frame.get_uniform_operand(inst, inst.stride, type.scope, "the stride") * pointee_size
    if (index := frame.find_first_active(stride % alignment != 0)) is not None:
        stride_bytes = get_element(stride, index)
        message = (
            f"misaligned stride: in {frame.describe_invocation(index)} it is {stride_bytes // pointee_size}, "
            f"or {stride_bytes} bytes, which is not a multiple of {alignment}"
        )
        frame.report_fault("misaligned", inst, message, help="pad the rows, or use a checked or tensor load or store")
    if inst.op is ops.MAT_STORE and not bounds and major_count > packing:
        if (index := frame.find_first_active(stride < minor_count * packing * size)) is not None:
            message = (
                f"in {frame.describe_invocation(index)} the stride is {get_element(stride, index)} bytes, but each "
                f"{'column' if is_column_major else 'row'} takes {minor_count * packing * size}, so they overlap"
            )
            frame.report_fault("overlapping-rows", inst, message)
    rows, columns, bounds_mask = (
        _compute_tile_bounds(frame, inst, type, bounds) if bounds else (*build_coordinates(type), None)
    )
    major, minor = (columns, rows) if is_column_major else (rows, columns)
    element_offsets = major // packing * append_axes(stride, 5) + major % packing * size + minor * (packing * size)
    _check_inner_array(frame, inst, type, pointer, stride, element_offsets, bounds_mask)
    if frame.dispatch.stats:
        width = gcd(MAX_ACCESS_BYTES, minor_count * size) if layout is not MatrixLayout.PACKED and not bounds else size
        record_matrix_traffic(frame, inst, type, pointer, element_offsets, bounds_mask, width, is_column_major)
    return pointer, element_offsets, bounds_mask


def _check_inner_array(
    frame: Frame,
    inst: Inst,
    type: CoopMat,
    pointer: MemoryPointer,
    stride: LaneArray,
    element_offsets: LaneArray,
    bounds_mask: LaneArray | None,
) -> None:
    """Check that the access stays in the inner array that it starts in, unless `stride` is a multiple of its size."""
    start = inst.pointer
    if start.op is not ops.ELEMENT or start.base.op not in ops.ADDRESSING or not pointer.view:
        return
    pointer_type = get_pointer_type(start.base)
    if not isinstance(pointer_type.pointee, types.Array) or not pointer_type.pointee.length:
        return
    step = get_component_stride(pointer_type.pointee, pointer_type.layout or SHARED_LAYOUT)
    size = step * pointer_type.pointee.length
    if (splits_rows := stride % size != 0).any():
        array_offsets = (
            append_axes(pointer.offset - select_first_invocation(frame.values[start.base].offset, type.scope), 5)
            + element_offsets
        )
        is_out_of_bounds = ((array_offsets < 0) | (array_offsets >= size)) & append_axes(splits_rows, 5)
        if (index := frame.find_first_active(is_out_of_bounds, get_element_mask(frame, type, bounds_mask))) is not None:
            message = (
                f"in {frame.describe_invocation(index)} the matrix reaches element "
                f"{get_element(array_offsets, index) // step} of an inner array of {describe_pointer(start)}, "
                f"which has {pointer_type.pointee.length}"
            )
            frame.report_fault("out-of-bounds", inst, message, "this is out of bounds")


def record_matrix_traffic(
    frame: Frame,
    inst: Inst,
    type: CoopMat,
    pointer: MemoryPointer,
    element_offsets: LaneArray,
    bounds_mask: LaneArray | None,
    width: int,
    is_column_major: bool = False,
) -> None:
    """Count a matrix access as chunks of `width` bytes of each row, or of each column if `is_column_major`.

    Chunks of `MAX_ACCESS_BYTES` are issued along the major axis first; narrower ones along the minor axis first.
    """
    step = width // type.element.size

    def arrange_in_issue_order(data: LaneArray) -> LaneArray:
        data = broadcast_trailing_axes(data, get_matrix_shape(type))
        chunks = (data.swapaxes(3, 4) if is_column_major else data)[..., ::step]
        return (chunks.swapaxes(3, 4) if width == MAX_ACCESS_BYTES else chunks).reshape(*data.shape[:3], -1)

    access.record_traffic(
        frame,
        inst,
        pointer,
        arrange_in_issue_order(element_offsets),
        arrange_in_issue_order(get_element_mask(frame, type, bounds_mask)),
        width,
        type.scope,
    )


def get_element_mask(frame: Frame, type: CoopMat, bounds_mask: LaneArray | None) -> LaneArray:
    scope_mask = append_axes(frame.get_scope_mask(type.scope), 5)
    return scope_mask if bounds_mask is None else scope_mask & bounds_mask


@register_handler(ops.MAT_LOAD)
def _execute_load(frame: Frame, inst: Inst) -> LaneValue:
    type = get_matrix_type(inst)
    pointer, element_offsets, bounds_mask = _compute_addresses(frame, inst, type)
    value = access.read_memory(
        frame,
        inst,
        pointer,
        element_offsets,
        get_element_mask(frame, type, bounds_mask),
        get_lane_dtype(type),
        type.scope,
    )
    return value if bounds_mask is None else select_where(bounds_mask, value, make_zeros(type))


@register_handler(ops.MAT_STORE)
def _execute_store(frame: Frame, inst: Inst) -> None:
    store_elements(frame, inst, *_compute_addresses(frame, inst, get_matrix_type(inst.stored_value)))


def store_elements(
    frame: Frame, inst: Inst, pointer: MemoryPointer, element_offsets: LaneArray, bounds_mask: LaneArray | None
) -> None:
    type, value = get_matrix_type(inst.stored_value), frame.values[inst.stored_value]
    active = get_element_mask(frame, type, bounds_mask)
    if get_pointer_type(inst.pointer).space is not AddressSpace.SHARED:
        frame.require_initialised(inst, value, "is written to a buffer", active)
    access.write_memory(frame, inst, pointer, element_offsets, active, value, type.scope)


# Arithmetic


@register_handler(ops.MAT_MULADD)
def _execute_multiply_add(frame: Frame, inst: Inst) -> LaneValue:
    type = get_matrix_type(inst)
    frame.require_convergence(inst, type.scope)
    a, b, c = frame.values[inst.left], frame.values[inst.right], frame.values[inst.addend]
    elements = [get_element_type(value.type) for value in (inst.left, inst.right, inst.addend, inst)]
    if frame.dispatch.stats:
        products = type.rows * type.columns * get_matrix_type(inst.left).columns
        frame.dispatch.stats.counts["multiply_adds"] += frame.count_active(type.scope) * products
    poison = [
        None if value.poison is None else value.poison.max(axis=axis, keepdims=True) for value, axis in ((a, 4), (b, 3))
    ]
    data = arithmetic.multiply_add_matrices(a.data, b.data, c.data, elements, inst.is_saturating)
    return LaneValue(data, merge_poison([*poison, c.poison], get_matrix_shape(type)))


@register_handler(ops.MAT_TRANSPOSE)
def _execute_transpose(frame: Frame, inst: Inst) -> LaneValue:
    frame.require_convergence(inst, get_matrix_type(inst).scope)
    value: LaneValue = frame.values[inst.operand]
    return value.map_arrays(lambda data: data.swapaxes(3, 4))


@register_handler(ops.MAT_MAP)
def _execute_map(frame: Frame, inst: Inst) -> LaneValue:
    type = get_matrix_type(inst)
    frame.require_convergence(inst, type.scope)
    coordinates = [
        LaneValue(flatten_matrix(broadcast_trailing_axes(axis.astype(np.uint32), get_matrix_shape(type))))
        for axis in build_coordinates(type)
    ]
    elements = [frame.values[arg].map_arrays(flatten_matrix) for arg in inst.arguments]
    return unflatten_matrix(run_callback(frame, inst, type, type.rows * type.columns, coordinates + elements), type)


@register_handler(ops.MAT_REDUCE)
def _execute_reduce(frame: Frame, inst: Inst) -> LaneValue:
    source, type = get_matrix_type(inst.operand), get_matrix_type(inst)
    frame.require_convergence(inst, type.scope)
    kind, rows, columns = inst.reduction.kind, source.rows, source.columns

    def group_by_reduction_axis(data: LaneArray) -> LaneArray:
        """Reshape `data` so that the last axis holds the elements that reduce to one result."""
        if kind is ReduceKind.TWO_BY_TWO:
            blocks = data.reshape(*data.shape[:3], rows // 2, 2, columns // 2, 2).swapaxes(4, 5)
            return blocks.reshape(*data.shape[:3], -1, 4)
        if kind is ReduceKind.ROW_AND_COLUMN:
            return data.reshape(*data.shape[:3], 1, -1)
        return data.swapaxes(3, 4) if kind is ReduceKind.COLUMN else data

    value: LaneValue = frame.values[inst.operand].map_arrays(group_by_reduction_axis)
    while value.data.shape[4] > 1:
        value = _reduce_adjacent_pairs(frame, inst, source, value)
    shapes = {ReduceKind.ROW: (rows, 1), ReduceKind.COLUMN: (1, columns), ReduceKind.ROW_AND_COLUMN: (1, 1)}
    shape = shapes.get(kind, get_matrix_shape(type))
    return value.map_arrays(
        lambda data: broadcast_trailing_axes(data.reshape(data.shape[:3] + shape), get_matrix_shape(type))
    )


def _reduce_adjacent_pairs(frame: Frame, inst: Inst, type: CoopMat, value: LaneValue) -> LaneValue:
    """Combine adjacent pairs along the last axis. An unpaired last element is passed through."""
    group_count, length = value.data.shape[3:]
    pair_count = length // 2
    left = value.map_arrays(lambda data: flatten_matrix(data[..., 0 : 2 * pair_count : 2]))
    right = value.map_arrays(lambda data: flatten_matrix(data[..., 1 : 2 * pair_count : 2]))
    folded = run_callback(frame, inst, type, group_count * pair_count, [left, right])
    folded = folded.map_arrays(lambda data: data.reshape(*data.shape[:2], 1, group_count, pair_count))
    if length % 2 == 0:
        return folded
    pair_indices = np.minimum(np.arange(pair_count + 1), pair_count - 1)
    is_pair = (np.arange(pair_count + 1) < pair_count).reshape(1, 1, 1, 1, -1)
    last = value.map_arrays(lambda data: broadcast_trailing_axes(data[..., -1:], (group_count, pair_count + 1)))
    return select_where(is_pair, folded.map_arrays(lambda data: data[..., pair_indices]), last)
