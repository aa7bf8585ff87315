"""Local variables."""

from collections.abc import Callable
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from coopdsl.ir import Inst, get_pointer_type, ops
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import CoopMat, Type
from coopdsl.runtime.reference.dispatch import Dispatch
from coopdsl.runtime.reference.element_distribution import get_element_distribution
from coopdsl.runtime.reference.expressions import run_index_checks
from coopdsl.runtime.reference.frame import Frame, Handler, register_handler_factory
from coopdsl.runtime.reference.module_analysis import get_matrix_scope
from coopdsl.runtime.reference.storage import DeferredIndexCheck
from coopdsl.runtime.reference.values import (
    FULL_MASK,
    UNIFORM_SHAPE,
    UNINITIALISED,
    LaneArray,
    LaneValue,
    ValueTree,
    allocate_component_major,
    append_axes,
    broadcast_trailing_axes,
    build_subscript,
    build_tree,
    get_lane_dtype,
    get_matrix_shape,
    iter_leaves,
    make_uniform,
    map_leaves,
)

type Indices = tuple[int | LaneArray, ...]
_UNINITIALISED_POISON = make_uniform(UNINITIALISED, np.int64)


class CopyOnWriteArray:
    """An array that is copied before an in-place write, unless it `is_owned`: no value aliases it."""

    __slots__ = ("array", "is_owned")

    def __init__(self, array: LaneArray) -> None:
        self.array = array
        self.is_owned = False

    def read_elements(self, indices: Indices) -> LaneArray:
        if not indices:
            self.is_owned = False
            return self.array
        elements: LaneArray = self.array[build_subscript(self.array.shape, indices)]
        return elements.copy() if self.is_owned and elements.base is not None else elements

    def write_elements(self, indices: Indices, value: LaneArray, mask: LaneArray) -> None:
        if not indices:
            self.is_owned = mask is not FULL_MASK
            self.array = np.where(append_axes(mask, value.ndim), value, self.array) if self.is_owned else value
            return
        lane_shape = self.array.shape[:3]
        for operand in (value, mask, *indices):
            if not isinstance(operand, int) and operand.shape[:3] not in (lane_shape, UNIFORM_SHAPE):
                lane_shape = tuple(map(max, lane_shape, operand.shape, strict=False))
        if not self.is_owned or lane_shape != self.array.shape[:3]:
            copy = allocate_component_major(lane_shape + self.array.shape[3:], len(indices), self.array.dtype)
            copy[...] = self.array
            self.array, self.is_owned = copy, True
        subscript = build_subscript(lane_shape, indices)
        self.array[subscript] = (
            value if mask is FULL_MASK else np.where(append_axes(mask, value.ndim), value, self.array[subscript])
        )


class VariableSlot:
    """The storage of one leaf of a variable. `type` is the leaf's scalar or cooperative matrix type."""

    __slots__ = ("data", "poison", "type", "writes_since_scan")

    def __init__(self, type: Type, data: LaneArray, poison: LaneArray | None) -> None:
        self.type = type
        self.data = CopyOnWriteArray(data)
        self.poison = None if poison is None else CopyOnWriteArray(poison)
        self.writes_since_scan = 0  # scalars written since `poison` was last scanned for tags

    def write_value(self, indices: Indices, leaf_value: LaneValue, mask: LaneArray) -> None:
        self.data.write_elements(indices, leaf_value.data, mask)
        if leaf_value.poison is None and (self.poison is None or (not indices and mask is FULL_MASK)):
            self.poison = None
            return
        self.poison = self.poison or CopyOnWriteArray(
            broadcast_trailing_axes(make_uniform(0, np.int64), self.data.array.shape[3:])
        )
        self.poison.write_elements(indices, leaf_value.materialise_poison(), mask)
        self.writes_since_scan += leaf_value.data[0, 0, 0].size
        if self.writes_since_scan >= self.poison.array[0, 0, 0].size:
            self.writes_since_scan = 0
            if not self.poison.array.any():
                self.poison = None

    def read_value(self, indices: Indices) -> LaneValue:
        return LaneValue(self.data.read_elements(indices), self.poison.read_elements(indices) if self.poison else None)

    def map_arrays(self, transform: Callable[[LaneArray], LaneArray]) -> VariableSlot:
        leaf_value = self.read_value(()).map_arrays(transform)
        return VariableSlot(self.type, leaf_value.data, leaf_value.poison)


class LocalPointer(NamedTuple):
    """A pointer into a local variable, which the invocations in `declaration_mask` declared.

    `slots` is the subtree of the selected struct member. If `is_distributed`, matrices are stored as each invocation's
    elements.
    """

    slots: ValueTree
    declaration_mask: LaneArray
    is_distributed: bool
    indices: Indices = ()
    index_checks: tuple[DeferredIndexCheck, ...] = ()


@register_handler_factory(ops.VAR)
def _prepare_variable(dispatch: Dispatch, inst: Inst) -> Handler:
    is_distributed = inst in dispatch.analysis.indexed_variables

    def make_slot_factory(type: Type, trailing_shape: tuple[int, ...]) -> Callable[[], VariableSlot]:
        trailing_shape += (
            (get_element_distribution(dispatch, type).length,)
            if is_distributed and isinstance(type, CoopMat)
            else get_matrix_shape(type)
        )
        return partial(
            VariableSlot,
            type,
            broadcast_trailing_axes(make_uniform(0, get_lane_dtype(type)), trailing_shape),
            broadcast_trailing_axes(_UNINITIALISED_POISON, trailing_shape),
        )

    slot_factories = build_tree(get_pointer_type(inst).pointee, make_slot_factory)
    return lambda frame, inst: LocalPointer(map_leaves(call, slot_factories), frame.mask, is_distributed)


def _check_indices(
    frame: Frame, inst: Inst, local: LocalPointer, scope: MemoryScope | None
) -> tuple[Indices, LaneArray]:
    """Return the checked indices and the active mask. `scope` is set if the access moves whole matrices."""
    active = run_index_checks(frame, inst, local.index_checks) if local.index_checks else frame.mask
    if not scope:
        return local.indices, active
    frame.require_convergence(inst, scope)
    indices = [
        index if isinstance(index, int) else frame.require_uniform(inst, index, scope, "the index of a matrix")
        for index in local.indices
    ]
    return tuple(indices), frame.get_scope_mask(scope)


def prepare_local_load(inst: Inst) -> Handler:
    scope, pointer = get_matrix_scope(inst.type), inst.pointer

    def execute_load(frame: Frame, inst: Inst) -> ValueTree:
        local: LocalPointer = frame.values[pointer]
        if not scope and not local.index_checks and isinstance(local.slots, VariableSlot) and not local.slots.poison:
            return LaneValue(local.slots.data.read_elements(local.indices))
        indices, active = _check_indices(frame, inst, local, scope)

        def read_slot(slot: VariableSlot) -> LaneValue:
            leaf_value = slot.read_value(indices)
            if scope and local.is_distributed and isinstance(slot.type, CoopMat):
                leaf_value = leaf_value.map_arrays(get_element_distribution(frame.dispatch, slot.type).gather_matrix)
            if leaf_value.poison is not None:
                leaf_value.poison = frame.poison_uninitialised(inst, leaf_value.poison, active)
            return leaf_value

        return map_leaves(read_slot, local.slots)

    return execute_load


def prepare_local_store(inst: Inst) -> Handler:
    pointer, value = inst.pointer, inst.stored_value
    scope = get_matrix_scope(value.type)

    def execute_store(frame: Frame, inst: Inst) -> None:
        local: LocalPointer = frame.values[pointer]
        indices, active = _check_indices(frame, inst, local, scope)
        if frame.mask is local.declaration_mask and not local.index_checks:
            active = FULL_MASK  # inactive invocations cannot read the variable
        if not scope and isinstance(local.slots, VariableSlot):
            return local.slots.write_value(indices, frame.values[value], active)
        for slot, leaf_value in zip(iter_leaves(local.slots), iter_leaves(frame.values[value]), strict=True):
            if scope and local.is_distributed and isinstance(slot.type, CoopMat):
                leaf_value = leaf_value.map_arrays(get_element_distribution(frame.dispatch, slot.type).scatter_matrix)
            slot.write_value(indices, leaf_value, active)

    return execute_store
