"""Tensor layouts and views, and the loads and stores that use them.

The value of a layout or a view is its flattened `TensorFields`, as a tuple of uints.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from coopdsl.analysis.tensor_layouts import (
    Arithmetic,
    TensorFields,
    apply_setter,
    compute_dense_strides,
    create_fields,
    flatten_fields,
    unflatten_fields,
)
from coopdsl.ir import Inst, Value, get_matrix_type, get_pointer_type, ops, types
from coopdsl.ir.enums import ClampMode, MemoryScope
from coopdsl.ir.layout import get_array_stride
from coopdsl.ir.types import CoopMat, TensorLayout, TensorView
from coopdsl.runtime.reference import access
from coopdsl.runtime.reference.callbacks import run_callback
from coopdsl.runtime.reference.dispatch import Dispatch
from coopdsl.runtime.reference.frame import Frame, Handler, register_handler, register_handler_factory
from coopdsl.runtime.reference.matrices import (
    build_coordinates,
    flatten_matrix,
    get_element_mask,
    get_matrix_pointer,
    record_matrix_traffic,
    store_elements,
    unflatten_matrix,
)
from coopdsl.runtime.reference.storage import MemoryPointer
from coopdsl.runtime.reference.values import (
    UINT_DTYPE_BY_SIZE,
    LaneArray,
    LaneValue,
    append_axes,
    broadcast_trailing_axes,
    get_element,
    get_lane_dtype,
    get_matrix_shape,
    make_composite,
    make_uniform,
    make_zeros,
    merge_poison,
    select_where,
)

_POINTER_ALIGNMENT = 16


def _divide_rounding_up(extent: LaneValue, block_size: LaneValue) -> LaneValue:
    quotient, remainder = np.divmod(extent.data, np.maximum(block_size.data, 1))
    return LaneValue(quotient + (remainder != 0))


# Strides carry no poison: the dimensions that they derive from are checked with them.
_ARITHMETIC: Arithmetic = Arithmetic(
    make_constant=cache(lambda number: LaneValue(make_uniform(number, np.uint32))),
    add=lambda left, right: LaneValue(left.data + right.data, merge_poison([left.poison, right.poison], ())),
    multiply=lambda left, right: LaneValue(left.data * right.data),
    divide_rounding_up=_divide_rounding_up,
)


@register_handler_factory(ops.TENSOR_CREATE)
def _prepare_create(dispatch: Dispatch, inst: Inst) -> Handler:
    assert isinstance(inst.type, TensorLayout | TensorView)
    fields = tuple(flatten_fields(create_fields(inst.type, _ARITHMETIC)))
    return lambda frame, inst: fields


@register_handler(ops.TENSOR_SET)
def _execute_set(frame: Frame, inst: Inst) -> tuple[LaneValue, ...]:
    assert isinstance(inst.type, TensorLayout | TensorView)
    fields = unflatten_fields(inst.type, frame.values[inst.operand])
    values = (frame.values[argument] for argument in inst.arguments)
    arguments = [LaneValue(value.data.astype(np.uint32), value.poison) for value in values]
    return tuple(flatten_fields(apply_setter(fields, inst.tensor_setter, arguments, _ARITHMETIC)))


class TensorAddresses(NamedTuple):
    """The location in the tensor of each element of a matrix. An all-true mask is None."""

    element_indices: LaneArray
    block_coordinates: list[LaneArray]
    coordinates_in_block: list[LaneArray]
    clip_mask: LaneArray | None
    bounds_mask: LaneArray | None
    clamp_value: LaneArray

    def get_access_mask(self) -> LaneArray | None:
        if self.clip_mask is None or self.bounds_mask is None:
            return self.bounds_mask if self.clip_mask is None else self.clip_mask
        return self.clip_mask & self.bounds_mask


def _read_tensor_fields(frame: Frame, inst: Inst, operand: Value, scope: MemoryScope, description: str) -> TensorFields:
    """Return the fields of the layout or view `operand`, checking that they are initialised and uniform."""
    assert isinstance(operand.type, TensorLayout | TensorView)
    initialised = (
        frame.require_initialised(inst, value, f"is part of a {description}") for value in frame.values[operand]
    )
    fields = [
        _collapse_uniform_axes(frame.require_uniform(inst, data, scope, f"the {description}")) for data in initialised
    ]
    return unflatten_fields(operand.type, fields)


def _collapse_uniform_axes(data: LaneArray) -> LaneArray:
    return append_axes(data[:1, :1] if (data == data.flat[0]).all() else data, 5).astype(np.int64)


def _apply_view(
    frame: Frame, inst: Inst, type: CoopMat, spans: Sequence[LaneArray]
) -> tuple[LaneArray, LaneArray | None]:
    """Return each element's linear index in the slice, and the mask of the elements inside the clip."""
    rows, columns = build_coordinates(type)
    if inst.tensor_view is None:
        return rows * type.columns + columns, None
    view = inst.tensor_view.type
    assert isinstance(view, TensorView)
    fields = _read_tensor_fields(frame, inst, inst.tensor_view, type.scope, "tensor view")
    extents, strides, (top, height, left, width) = fields.dimensions, fields.strides, fields.clip
    if not view.has_dimensions:
        extents = view.select_spans(list(spans), np.ones_like(top))
        strides = [stride.data for stride in compute_dense_strides(list(map(LaneValue, extents)), _ARITHMETIC)]
    rows, columns = rows - top, columns - left
    clip_mask = (rows >= 0) & (rows < height) & ((columns >= 0) & (columns < width))
    remainder, position = rows * np.minimum(type.columns, width) + columns, np.zeros_like(top)
    for axis in reversed(view.permutation):
        remainder, digit = np.divmod(remainder, np.maximum(extents[axis], 1))
        position = position + digit * strides[axis]
    return position, None if clip_mask.all() else clip_mask


def _compute_addresses(frame: Frame, inst: Inst, type: CoopMat) -> TensorAddresses:
    layout = inst.tensor_layout.type
    assert isinstance(layout, TensorLayout)
    sizes, strides, blocks, offsets, spans, (clamp_value,), _ = _read_tensor_fields(
        frame, inst, inst.tensor_layout, type.scope, "tensor layout"
    )
    remainder, clip_mask = _apply_view(frame, inst, type, spans)
    active = get_element_mask(frame, type, clip_mask)
    addresses = TensorAddresses(np.zeros_like(clamp_value), [], [], clip_mask, None, clamp_value)
    for axis in reversed(range(layout.rank)):
        for description, number in (("span", spans[axis]), ("block size", blocks[axis])):
            if (index := frame.find_first_active(number == 0, active)) is not None:
                message = (
                    f"in {frame.describe_invocation(index)} the tensor layout's {description} is 0 in dimension {axis}"
                )
                frame.report_fault("division-by-zero", inst, message, help="`Dimension` and `Slice` set the spans")
        remainder, digit = np.divmod(remainder, np.maximum(spans[axis], 1))
        coordinate, size = _collapse_constant_axis(digit) + offsets[axis].astype(np.int32), sizes[axis]
        is_in_bounds = (coordinate >= 0) & (coordinate < size)
        if not is_in_bounds.all():
            if (
                layout.clamp is ClampMode.UNDEFINED
                and (index := frame.find_first_active(~is_in_bounds & active, active)) is not None
            ):
                verb = "reads" if inst.op is ops.TENSOR_LOAD else "writes"
                message = (
                    f"{frame.describe_invocation(index)} {verb} coordinate {get_element(coordinate, index)} "
                    f"in dimension {axis} of a tensor whose size in that dimension is {get_element(size, index)}"
                )
                frame.report_fault(
                    "out-of-bounds", inst, message, help="give the layout a clamp mode other than `Undefined`"
                )
            if layout.clamp > ClampMode.CONSTANT and inst.op is ops.TENSOR_LOAD:
                coordinate, is_in_bounds = _clamp_coordinate(coordinate, np.maximum(size, 1), layout.clamp), size > 0
            addresses = addresses._replace(
                bounds_mask=is_in_bounds if addresses.bounds_mask is None else addresses.bounds_mask & is_in_bounds
            )
        block, in_block = np.divmod(coordinate, np.maximum(blocks[axis], 1))
        addresses.block_coordinates.insert(0, block)
        addresses.coordinates_in_block.insert(0, in_block)
        addresses = addresses._replace(element_indices=addresses.element_indices + block * strides[axis])
    return addresses._replace(
        element_indices=broadcast_trailing_axes(addresses.element_indices, get_matrix_shape(type))
    )


def _collapse_constant_axis(digit: LaneArray) -> LaneArray:
    """Collapse the row or column axis to length 1 if `digit` is constant along it, which it usually is."""
    for collapsed in (digit[..., :1], digit[..., :1, :]):
        if (digit == collapsed).all():
            return collapsed
    return digit


def _clamp_coordinate(coordinate: LaneArray, size: LaneArray, mode: ClampMode) -> LaneArray:
    if mode is ClampMode.CLAMP_TO_EDGE:
        return np.asarray(np.clip(coordinate, 0, size - 1))
    if mode is ClampMode.REPEAT:
        return np.asarray(coordinate % size)
    folded = coordinate % np.maximum(2 * size - 2, 1)
    return np.asarray(np.minimum(folded, 2 * size - 2 - folded))


@register_handler(ops.TENSOR_LOAD)
def _execute_load(frame: Frame, inst: Inst) -> LaneValue:
    type = get_matrix_type(inst)
    pointer = get_matrix_pointer(frame, inst, type.scope, _POINTER_ALIGNMENT)
    addresses, dtype = _compute_addresses(frame, inst, type), get_lane_dtype(type)
    active = get_element_mask(frame, type, addresses.get_access_mask())
    if not active.any():
        value = make_zeros(type)
    elif inst.blocks:
        value = _decode_elements(frame, inst, pointer, addresses, active)
    else:
        value = access.read_memory(
            frame, inst, pointer, addresses.element_indices * dtype.itemsize, active, dtype, type.scope
        )
        _record_tensor_traffic(frame, inst, type, pointer, addresses)
    if addresses.bounds_mask is not None:
        clamp = addresses.clamp_value.astype(UINT_DTYPE_BY_SIZE[dtype.itemsize]).view(dtype)
        value = select_where(
            addresses.bounds_mask, value, LaneValue(broadcast_trailing_axes(clamp, get_matrix_shape(type)))
        )
    result: LaneValue = (
        value if addresses.clip_mask is None else select_where(addresses.clip_mask, value, frame.values[inst.fallback])
    )
    return result


def _decode_elements(
    frame: Frame, inst: Inst, pointer: MemoryPointer, addresses: TensorAddresses, active: LaneArray
) -> LaneValue:
    type, (block, *params) = get_matrix_type(inst), inst.blocks[0].params

    def map_to_elements(data: LaneArray) -> LaneArray:
        return flatten_matrix(broadcast_trailing_axes(data, get_matrix_shape(type)))

    step = get_array_stride(get_pointer_type(block).pointee, get_pointer_type(block).layout or types.SCALAR_LAYOUT)
    start = pointer.offset + (pointer.view.address if pointer.view else 0)
    arguments = [LaneValue(map_to_elements(append_axes(start, 5) + addresses.element_indices * step).astype(np.uint64))]
    for param, axes in zip(params, (addresses.block_coordinates, addresses.coordinates_in_block), strict=True):
        arguments.append(
            make_composite(param.type, [LaneValue(map_to_elements(axis).astype(np.uint32)) for axis in axes])
        )
    return unflatten_matrix(
        run_callback(frame, inst, type, type.rows * type.columns, arguments, map_to_elements(active)), type
    )


@register_handler(ops.TENSOR_STORE)
def _execute_store(frame: Frame, inst: Inst) -> None:
    type = get_matrix_type(inst.stored_value)
    pointer = get_matrix_pointer(frame, inst, type.scope, _POINTER_ALIGNMENT)
    addresses = _compute_addresses(frame, inst, type)
    store_elements(frame, inst, pointer, addresses.element_indices * type.element.size, addresses.get_access_mask())
    _record_tensor_traffic(frame, inst, type, pointer, addresses)


def _record_tensor_traffic(
    frame: Frame, inst: Inst, type: CoopMat, pointer: MemoryPointer, addresses: TensorAddresses
) -> None:
    """Count one access for each element, since the driver's vectorisation is unknown."""
    if frame.dispatch.stats:
        size = type.element.size
        record_matrix_traffic(
            frame, inst, type, pointer, addresses.element_indices * size, addresses.get_access_mask(), size
        )
