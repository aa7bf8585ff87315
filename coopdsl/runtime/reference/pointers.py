"""Addressing, and loads and stores of plain values."""

from functools import partial

import numpy as np

from coopdsl.ir import Inst, Value, get_base_pointer, get_pointer_type, ops, types
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.layout import (
    get_array_stride,
    get_component_stride,
    get_stored_matrix_type,
    get_stored_type,
    get_type_layout,
)
from coopdsl.ir.types import SCALAR_LAYOUT, CoopMat, DataLayout, Struct, Type, count_components, get_component_type
from coopdsl.runtime.reference import access, variables
from coopdsl.runtime.reference.dispatch import Dispatch
from coopdsl.runtime.reference.element_distribution import get_element_distribution
from coopdsl.runtime.reference.expressions import clamp_index, run_index_checks
from coopdsl.runtime.reference.frame import Frame, Handler, register_handler, register_handler_factory
from coopdsl.runtime.reference.stats import MAX_ACCESS_BYTES
from coopdsl.runtime.reference.storage import ADDRESS_BITS, DeferredIndexCheck, MemoryPointer
from coopdsl.runtime.reference.values import (
    LaneArray,
    LaneValue,
    ValueTree,
    append_axes,
    get_lane_dtype,
    iter_leaves,
    make_uniform,
    map_leaves,
    merge_poison,
)
from coopdsl.runtime.reference.variables import LocalPointer

SHARED_LAYOUT = SCALAR_LAYOUT.with_major_order(True)  # the driver chooses the real layout; this one has no padding
_ZERO_OFFSET = make_uniform(0, np.int64)
_MAX_INDEX = 1 << ADDRESS_BITS - 2


def get_pointer_operand(frame: Frame, inst: Inst) -> MemoryPointer:
    """Return the value of `inst.pointer`, which must not point to a local variable."""
    value = frame.values[inst.pointer]
    if isinstance(value, MemoryPointer):
        return value
    index_checks: tuple[DeferredIndexCheck, ...] = (
        () if value.poison is None else (DeferredIndexCheck(inst, value, None),)
    )
    # A physical address carries no index checks, so recompute them. A callback's frame may lack the index values.
    step = inst.pointer
    while isinstance(step, Inst) and step.op in (ops.ELEMENT, ops.MEMBER):
        pointer_type = get_pointer_type(step.base)
        if step.op is ops.ELEMENT and step.index in frame.values:
            index_checks += clamp_index(
                frame, step, _get_indexable_length(frame.dispatch, pointer_type.pointee, pointer_type.layout)
            )[1]
        step = step.base
    return MemoryPointer(None, value.data.view(np.int64), index_checks)


@register_handler_factory(*ops.ADDRESSING)
def _prepare_addressing(dispatch: Dispatch, inst: Inst) -> Handler:
    base = inst.base
    pointer_type, length = get_pointer_type(base), None
    pointee, layout = pointer_type.pointee, pointer_type.layout or SHARED_LAYOUT
    if inst.op is ops.ELEMENT and pointer_type.space is not AddressSpace.PHYSICAL:
        length = _get_indexable_length(dispatch, pointee, pointer_type.layout)

    def address_local_member(frame: Frame, inst: Inst) -> LocalPointer:
        local = frame.values[base]
        return LocalPointer(local.slots[inst.component_index], *local[1:])

    def address_local_element(frame: Frame, inst: Inst) -> LocalPointer:
        slots, declaration_mask, is_distributed, indices, base_checks = frame.values[base]
        position, index_checks = clamp_index(frame, inst, length)
        return LocalPointer(slots, declaration_mask, is_distributed, (*indices, position), base_checks + index_checks)

    if _is_local(base):
        return address_local_member if inst.op is ops.MEMBER else address_local_element
    if inst.op is ops.MEMBER:
        offset = get_type_layout(pointee, layout).offsets[inst.component_index]
        return lambda frame, inst: _offset_pointer(frame.values[base], offset, ())
    stride = (get_array_stride if inst.op is ops.OFFSET else get_component_stride)(pointee, layout)
    could_wrap = pointer_type.space is not AddressSpace.PHYSICAL and types.get_element_type(inst.index.type).bits == 64

    def address_element(frame: Frame, inst: Inst) -> MemoryPointer | LaneValue:
        position, index_checks = clamp_index(frame, inst, length)
        if index_checks:  # use the unclamped index: a checked tile may start outside its array
            position = index_checks[0].index_value.data.astype(np.int64)
        if could_wrap:  # keep a huge 64-bit index from wrapping back into bounds
            position = np.clip(position, -_MAX_INDEX, _MAX_INDEX)
        return _offset_pointer(frame.values[base], position * stride, index_checks)

    return address_element


def _is_local(pointer: Value) -> bool:
    return get_base_pointer(pointer).op is ops.VAR


def _offset_pointer(
    base: MemoryPointer | LaneValue, byte_offset: int | LaneArray, index_checks: tuple[DeferredIndexCheck, ...]
) -> MemoryPointer | LaneValue:
    if isinstance(base, MemoryPointer):
        return MemoryPointer(base.view, base.offset + byte_offset, base.index_checks + index_checks)
    poison = merge_poison([base.poison, *(check.index_value.poison for check in index_checks)], ())
    return LaneValue((base.data.view(np.int64) + byte_offset).view(np.uint64), poison)


def _get_indexable_length(dispatch: Dispatch, type: Type, layout: DataLayout | None) -> int | None:
    if isinstance(type, CoopMat):
        return get_element_distribution(dispatch, type).length
    return count_components(get_stored_matrix_type(type, layout) if isinstance(type, types.Matrix) else type) or None


@register_handler(ops.BUFFER_DATA)
def _execute_buffer_data(frame: Frame, inst: Inst) -> MemoryPointer:
    handle: LaneValue = frame.values[inst.handle]
    if handle.data.size == 1 and handle.poison is None and handle.data:
        return MemoryPointer(frame.dispatch.views[(handle.data.item() >> ADDRESS_BITS) - 1], _ZERO_OFFSET)
    return MemoryPointer(
        None, handle.data.view(np.int64), () if handle.poison is None else (DeferredIndexCheck(inst, handle, None),)
    )


@register_handler(ops.BUFFER_LENGTH)
def _execute_buffer_length(frame: Frame, inst: Inst) -> LaneValue:
    pointer, pointer_type = get_pointer_operand(frame, inst), get_pointer_type(inst.pointer)
    sizes = _ZERO_OFFSET
    for view, _, view_mask in access.resolve_targets(frame, inst, pointer, frame.mask):
        sizes = _ZERO_OFFSET + view.size if view_mask is frame.mask else np.where(view_mask, view.size, sizes)
    assert pointer_type.layout
    return LaneValue((sizes // get_component_stride(pointer_type.pointee, pointer_type.layout)).astype(np.uint32))


class LeafLayout:
    """The byte offsets and storage dtype of one leaf of a value in memory. A bool is stored as an integer."""

    def __init__(self, offsets: LaneArray, type: Type, layout: DataLayout) -> None:
        self.offsets = offsets
        self.dtype = get_lane_dtype(get_stored_type(type, layout))
        self.is_bool = type is types.BOOL


def _compute_leaf_layouts(inst: Inst) -> ValueTree:
    """Return the tree of `LeafLayout`s for the pointee of `inst.pointer`."""
    pointer_type = get_pointer_type(inst.pointer)
    layout = pointer_type.layout or SHARED_LAYOUT

    def build_subtree(type: Type, offsets: LaneArray) -> ValueTree:
        if isinstance(type, Struct):
            fields = zip(type.get_component_types(), get_type_layout(type, layout).offsets, strict=True)
            return tuple(build_subtree(field, offsets + offset) for field, offset in fields)
        if type.get_component_types():
            component_offsets = get_component_stride(type, layout) * np.arange(count_components(type))
            return build_subtree(get_component_type(type), offsets[..., None] + component_offsets)
        return LeafLayout(offsets, type, layout)

    return build_subtree(pointer_type.pointee, _ZERO_OFFSET)


def record_pointee_traffic(frame: Frame, inst: Inst, pointer: MemoryPointer, active: LaneArray) -> None:
    """Count a vector as one access, or several above `MAX_ACCESS_BYTES`. Skip uniforms and push constants."""
    pointer_type = get_pointer_type(inst.pointer)
    if pointer_type.space in (AddressSpace.UNIFORM, AddressSpace.PUSH):
        return
    type = pointer_type.pointee
    while isinstance(type, types.Array | types.Matrix):
        type = get_component_type(type)
    for leaf in iter_leaves(_compute_leaf_layouts(inst)):
        width, starts = leaf.dtype.itemsize, leaf.offsets.reshape(1, 1, 1, -1)
        if isinstance(type, types.Vector):
            components_per_access = type.length if type.length * width <= MAX_ACCESS_BYTES else 2 - type.length % 2
            width, starts = width * components_per_access, starts[..., ::components_per_access]
        access.record_traffic(frame, inst, pointer, starts, active, width)


@register_handler_factory(ops.LOAD, ops.STORE)
def _prepare_load_or_store(dispatch: Dispatch, inst: Inst) -> Handler:
    if _is_local(inst.pointer):
        return variables.prepare_local_load(inst) if inst.op is ops.LOAD else variables.prepare_local_store(inst)
    return partial(_execute_load if inst.op is ops.LOAD else _execute_store, _compute_leaf_layouts(inst))


def _execute_load(leaf_layouts: ValueTree, frame: Frame, inst: Inst) -> ValueTree:
    pointer = get_pointer_operand(frame, inst)
    active = run_index_checks(frame, inst, pointer.index_checks)

    def read_leaf(leaf: LeafLayout) -> LaneValue:
        leaf_value = access.read_memory(frame, inst, pointer, leaf.offsets, active, leaf.dtype)
        if active is not frame.mask:
            leaf_value.data = np.where(
                append_axes(active, leaf_value.data.ndim), leaf_value.data, np.zeros((), leaf.dtype)
            )
        return LaneValue(leaf_value.data != 0, leaf_value.poison) if leaf.is_bool else leaf_value

    value = map_leaves(read_leaf, leaf_layouts)
    if frame.dispatch.stats:
        record_pointee_traffic(frame, inst, pointer, active)
    return value


def _execute_store(leaf_layouts: ValueTree, frame: Frame, inst: Inst) -> None:
    pointer, value = get_pointer_operand(frame, inst), frame.values[inst.stored_value]
    active = run_index_checks(frame, inst, pointer.index_checks)
    if get_pointer_type(inst.pointer).space is not AddressSpace.SHARED:
        _check_stored_value_initialised(frame, inst, value)
    for leaf, leaf_value in zip(iter_leaves(leaf_layouts), iter_leaves(value), strict=True):
        stored = LaneValue(leaf_value.data.astype(leaf.dtype), leaf_value.poison) if leaf.is_bool else leaf_value
        access.write_memory(frame, inst, pointer, leaf.offsets, active, stored)
    if frame.dispatch.stats:
        record_pointee_traffic(frame, inst, pointer, active)


def _check_stored_value_initialised(frame: Frame, store: Inst, value: ValueTree) -> None:
    """Check a value stored to a buffer. A copy of a local aggregate needs only one initialised component."""
    poisoned_leaves = [leaf_value for leaf_value in iter_leaves(value) if leaf_value.poison is not None]
    if not poisoned_leaves:
        return
    aggregate, active = store.stored_value, frame.mask
    while aggregate.op is ops.EXTRACT:
        aggregate = aggregate.composite
    if (
        isinstance(aggregate, Inst)
        and aggregate.op is ops.LOAD
        and _is_local(aggregate.pointer)
        and aggregate.type.get_component_types()
    ):
        for leaf_value in iter_leaves(frame.values.get(aggregate, value)):
            active = active & leaf_value.materialise_poison().all(axis=tuple(range(3, leaf_value.data.ndim)))
    for leaf_value in poisoned_leaves:
        frame.require_initialised(store, leaf_value, "is written to a buffer", active)
