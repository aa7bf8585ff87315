"""Structured control flow, by execution masks. Divergent invocations reconverge at the end of the construct."""

import numpy as np

from coopdsl.ir import Inst, ops
from coopdsl.runtime.reference.frame import Frame, register_handler
from coopdsl.runtime.reference.values import FULL_MASK, LaneArray, ValueTree, get_element, iter_leaves

_FIRST_FIXED_POINT_CHECK = 64  # check for an infinite loop at this iteration and at each later power of two


def _split_mask(frame: Frame, inst: Inst) -> tuple[LaneArray | None, LaneArray | None]:
    """Return the masks for which `inst.condition` is true and false. An empty mask is None."""
    condition, mask = frame.require_initialised(inst, frame.values[inst.condition], "decides a branch"), frame.mask
    if condition.size == 1:
        return (mask, None) if condition else (None, mask)
    taken = condition if mask is FULL_MASK else condition & mask
    if not np.count_nonzero(taken):
        return None, mask
    not_taken = mask > condition
    return (taken, not_taken) if np.count_nonzero(not_taken) else (mask, None)


def _join_masks(frame: Frame, entry_mask: LaneArray, *masks: LaneArray | None) -> None:
    """Continue with the union of `masks`. If it equals `entry_mask`, reuse that object: fast paths test identity."""
    joined = None
    for mask in masks:
        if mask is not None:
            joined = mask if joined is None else joined | mask
    frame.is_running = joined is not None
    if joined is not None:
        frame.mask = entry_mask if joined is entry_mask or (joined == entry_mask).all() else joined


def _record_exit(frame: Frame, target: Inst, mask: LaneArray) -> None:
    earlier = frame.exit_masks.get(target)
    frame.exit_masks[target] = mask if earlier is None else earlier | mask


@register_handler(ops.IF)
def _execute_if(frame: Frame, inst: Inst) -> None:
    entry_mask, branch_masks = frame.mask, _split_mask(frame, inst)
    end_masks: list[LaneArray | None] = []
    for block, mask in zip(inst.blocks, branch_masks, strict=True):
        if mask is not None:
            frame.mask, frame.is_running = mask, True
            frame.execute_block(block)
        end_masks.append(frame.mask if mask is not None and frame.is_running else None)
    if end_masks[0] is branch_masks[0] and end_masks[1] is branch_masks[1]:
        frame.mask, frame.is_running = entry_mask, True
    else:
        _join_masks(frame, entry_mask, *end_masks)


@register_handler(ops.REGION)
def _execute_region(frame: Frame, inst: Inst) -> None:
    entry_mask = frame.mask
    frame.execute_block(inst.blocks[0])
    _join_masks(frame, entry_mask, frame.mask if frame.is_running else None, frame.exit_masks.pop(inst, None))


@register_handler(ops.LOOP)
def _execute_loop(frame: Frame, inst: Inst) -> None:
    entry_mask, budget = frame.mask, frame.dispatch.loop_budget
    message = f"is still in this loop after {budget:,} iterations"
    help_text = "if the loop does end, raise the budget with `loop_budget=` or `--loop-budget`"
    for iteration in range(budget + 1):  # the extra iteration only evaluates the exit condition
        is_checked = iteration >= _FIRST_FIXED_POINT_CHECK and iteration.bit_count() == 1
        state = _snapshot_loop_state(frame, inst) if is_checked else None
        frame.execute_block(inst.blocks[0])
        if not frame.is_running:
            return _join_masks(frame, entry_mask, frame.exit_masks.pop(inst, None))
        if state and state == _snapshot_loop_state(frame, inst):
            message = f"never leaves this loop, whose budget is {budget:,} iterations"
            help_text = "no value that the loop's exit depends on changes between iterations"
            break
    invocation = frame.describe_invocation(frame.find_first_active(frame.mask) or ())
    frame.report_fault(
        "loop-budget", inst, f"{invocation} {message}", notes=_describe_loop_condition(frame, inst), help=help_text
    )


def _snapshot_loop_state(frame: Frame, loop: Inst) -> list[bytes] | None:
    """Return the mask and the variables that determine when `loop` exits, or None if they are unknown."""
    variables = frame.dispatch.analysis.find_exit_variables(loop)
    if variables is None or frame.outer:
        return None
    slots = [slot for variable in variables for slot in iter_leaves(frame.values[variable].slots)]
    return [frame.mask.tobytes(), *(slot.data.array.tobytes() for slot in slots)]


def _describe_loop_condition(frame: Frame, loop: Inst) -> list[str]:
    """Return a note with the last operands of the loop's condition, if that is a comparison."""
    condition = next((inst.condition for inst in loop.blocks[0] if inst.op is ops.WHILE), None)
    if condition is None or condition.op is None or condition.op.typing is not ops.Typing.COMPARE:
        return []
    index = frame.find_first_active(frame.mask) or ()
    operands = (str(get_element(frame.values[operand].data, index)) for operand in condition.args)
    return [f"its condition last compared {' with '.join(operands)}"]


@register_handler(ops.WHILE)
def _execute_while(frame: Frame, inst: Inst) -> None:
    continue_mask, exit_mask = _split_mask(frame, inst)
    if exit_mask is not None:
        _record_exit(frame, inst.target, exit_mask)
    if continue_mask is None:
        frame.is_running = False
    else:
        frame.mask = continue_mask


@register_handler(ops.BREAK)
def _execute_break(frame: Frame, inst: Inst) -> None:
    _record_exit(frame, inst.target, frame.mask)
    frame.is_running = False


@register_handler(ops.RETURN)
def _execute_return(frame: Frame, inst: Inst) -> None:
    frame.is_running = False


@register_handler(ops.YIELD)
def _execute_yield(frame: Frame, inst: Inst) -> ValueTree:
    return frame.values[inst.operand]
