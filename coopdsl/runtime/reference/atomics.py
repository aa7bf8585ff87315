"""Atomic operations, applied in invocation order."""

import numpy as np

from coopdsl.ir import Inst, get_pointer_type, ops
from coopdsl.ir.attributes import Combiner
from coopdsl.ir.enums import AddressSpace, MemoryScope
from coopdsl.runtime.reference import access
from coopdsl.runtime.reference.arithmetic import REDUCTION_UFUNCS
from coopdsl.runtime.reference.expressions import run_index_checks
from coopdsl.runtime.reference.frame import Frame, register_handler
from coopdsl.runtime.reference.pointers import get_pointer_operand, record_pointee_traffic
from coopdsl.runtime.reference.values import LaneArray, LaneValue, get_lane_dtype, select_active, view_as_unsigned


@register_handler(ops.ATOMIC)
def _execute_atomic(frame: Frame, inst: Inst) -> LaneValue:
    dispatch, pointer, dtype = frame.dispatch, get_pointer_operand(frame, inst), get_lane_dtype(inst.type)
    active, is_used = run_index_checks(frame, inst, pointer.index_checks), inst in dispatch.analysis.used_values
    operands = [
        frame.require_initialised(inst, frame.values[operand], "is an atomic's operand")
        for operand in (inst.operand, inst.comparand)
        if operand is not None
    ]
    result = np.zeros(frame.shape, dtype)
    for view, offsets, view_mask in access.resolve_targets(frame, inst, pointer, active):
        memory_access = access.MemoryAccess(frame, inst, view, offsets, view_mask, dtype.itemsize)
        if inst.combiner is not Combiner.EXCHANGE or is_used:
            memory_access.require_initialised()
        index, accessors, *active_operands = select_active(
            memory_access.active, memory_access.index, memory_access.begin_access(3), *operands
        )
        if len(index):
            memory = view.get_typed_array(dtype)
            if combine := REDUCTION_UFUNCS.get(inst.combiner):
                previous = _apply_atomic_reduction(combine, memory, index, *active_operands)
            else:
                previous = _apply_atomic_exchange(memory, index, *active_operands)
            result[np.broadcast_to(memory_access.active, frame.shape)] = previous
            memory_access.record_atomic(index, accessors)
    clocks = (
        dispatch.shared_clocks
        if get_pointer_type(inst.pointer).space is AddressSpace.SHARED
        else dispatch.buffer_clocks
    )
    active_groups = frame.get_scope_mask(MemoryScope.WORKGROUP)[:, 0, 0]
    np.copyto(clocks.release_serials[frame.batch], clocks.fence_serials[frame.batch], where=active_groups)
    clocks.has_acquired[frame.batch] |= active_groups & is_used
    if dispatch.stats:
        record_pointee_traffic(frame, inst, pointer, active)
    return LaneValue(result)


def _apply_atomic_reduction(combine: np.ufunc, memory: LaneArray, index: LaneArray, operand: LaneArray) -> LaneArray:
    """Combine each `operand` into `memory[index]` in order, and return the previous values. The arrays are flat.

    Iterates over the locations, or over the updates of the most contended location, whichever are fewer.
    """
    previous = np.empty(len(index), memory.dtype)
    order = np.argsort(index, kind="stable")
    locations, starts, counts = np.unique(index[order], return_index=True, return_counts=True)
    if len(locations) < counts.max():
        for location, start, count in zip(locations, starts, counts, strict=True):
            positions = order[start : start + count]
            partial_results = combine.accumulate(np.append(memory[location], operand[positions]), dtype=memory.dtype)
            previous[positions], memory[location] = partial_results[:-1], partial_results[-1]
        return previous
    for rank in range(counts.max()):
        positions = order[starts[counts > rank] + rank]
        previous[positions] = memory[index[positions]]
        memory[index[positions]] = combine(previous[positions], operand[positions])
    return previous


def _apply_atomic_exchange(
    memory: LaneArray, index: LaneArray, new_values: LaneArray, comparand: LaneArray | None = None
) -> LaneArray:
    """Apply exchanges in order, and return the previous values. The arrays are flat.

    The loop is not vectorised, because typically many invocations contend for few locations.
    """
    words, previous = view_as_unsigned(memory), []
    current = dict(zip(index.tolist(), words[index].tolist(), strict=True))
    expected = [None] * len(index) if comparand is None else view_as_unsigned(comparand).tolist()
    for location, value, expected_value in zip(
        index.tolist(), view_as_unsigned(new_values).tolist(), expected, strict=True
    ):
        previous.append(current[location])
        if expected_value is None or expected_value == current[location]:
            current[location] = value
    words[list(current)] = np.array(list(current.values()), words.dtype)
    return np.array(previous, words.dtype).view(memory.dtype)
