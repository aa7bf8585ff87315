"""Runs the callback of a map, a reduction or a decoding load, vectorised over the matrix's elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coopdsl.ir import Inst, Value
from coopdsl.ir.types import CoopMat
from coopdsl.runtime.reference.element_distribution import get_element_distribution
from coopdsl.runtime.reference.frame import Frame, select_first_invocation
from coopdsl.runtime.reference.storage import DeferredIndexCheck, MemoryPointer
from coopdsl.runtime.reference.values import FULL_MASK, LaneArray, LaneValue, iter_leaves, map_leaves
from coopdsl.runtime.reference.variables import LocalPointer


def run_callback(
    frame: Frame,
    inst: Inst,
    type: CoopMat,
    element_count: int,
    arguments: Sequence[LaneValue],
    element_mask: LaneArray = FULL_MASK,
) -> LaneValue:
    """The last lane axis of `arguments` and of the result indexes `element_count` elements of a `type` matrix."""
    distribution = get_element_distribution(frame.dispatch, type)

    def map_to_elements(data: LaneArray) -> LaneArray:
        return distribution.map_to_elements(data, element_count)

    def remap_pointer(value: Any) -> Any:
        """Re-index a pointer, or one of its fields, from invocations to the elements that they own."""
        if isinstance(value, LocalPointer):
            slots = map_leaves(lambda slot: slot.map_arrays(map_to_elements), value.slots)
            return LocalPointer(
                slots, FULL_MASK, value.is_distributed, remap_pointer(value.indices), remap_pointer(value.index_checks)
            )
        if isinstance(value, MemoryPointer):
            return MemoryPointer(value.view, map_to_elements(value.offset), remap_pointer(value.index_checks))
        if isinstance(value, DeferredIndexCheck):
            return value._replace(index_value=value.index_value.map_arrays(map_to_elements))
        if isinstance(value, tuple):
            return tuple(map(remap_pointer, value))
        return value if isinstance(value, int) else map_to_elements(value)

    def capture_value(value: Value) -> Any:
        captured = frame.values[value]
        if isinstance(captured, LocalPointer | MemoryPointer):
            return remap_pointer(captured)
        for leaf in iter_leaves(captured):
            frame.require_uniform(inst, leaf.data, type.scope, "a value that the callback captures")
        return map_leaves(lambda leaf: leaf.map_arrays(map_to_elements), captured)

    owners = map_to_elements(frame.invocation_ids)
    shape = (*select_first_invocation(frame.invocation_ids, type.scope).shape[:2], element_count)
    callback_frame = Frame(frame.dispatch, frame.first_group, np.broadcast_to(owners, shape))
    callback_frame.outer = frame, map_to_elements
    scope_mask = frame.get_scope_mask(type.scope)
    callback_frame.mask = scope_mask if element_mask is FULL_MASK else scope_mask & element_mask
    block = inst.blocks[0]
    callback_frame.values.update(frame.shared_variables)
    callback_frame.values.update((value, capture_value(value)) for value in frame.dispatch.analysis.find_captures(inst))
    callback_frame.values.update(zip(block.params, arguments, strict=True))
    callback_frame.shared_variables = frame.shared_variables
    callback_frame.execute_block(block)
    result: LaneValue = callback_frame.values[block[-1]]
    return result.map_arrays(lambda data: np.broadcast_to(data, (*data.shape[:2], element_count)))
