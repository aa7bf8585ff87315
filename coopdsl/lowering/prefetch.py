"""Software pipelining: loads the next iteration's operands into registers during the current multiply-add."""

from functools import cache

from coopdsl.analysis.effects import is_coherent
from coopdsl.ir import (
    Block,
    Function,
    Inst,
    Value,
    get_matrix_type,
    get_pointer_type,
    is_pure,
    make_zero,
    ops,
    walk_block,
)
from coopdsl.ir.attributes import PLAIN_ACCESS
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace, MemoryScope
from coopdsl.ir.types import CoopMat
from coopdsl.lowering.layout_assignment import LayoutAssignment
from coopdsl.lowering.layouts import FragmentLayout
from coopdsl.support.named_tuple import NamedTuple
lazy from coopdsl.analysis.counted_loops import match_single_exit_loop


class Prefetch(NamedTuple):
    """`load_branch` is the `if` that loads the next operands into `variables`, after `multiply` has staged its own."""

    multiply: Inst
    load_branch: Inst
    variables: dict[Value, bool]  # whether each is loaded column-major


def prefetch_operands(function: Function, assignment: LayoutAssignment) -> list[Prefetch]:
    """Rotate each counted loop that writes no buffer. No speculative load is added."""
    prefetches = []
    for block in [function.body, *(block for inst in walk_block(function.body) for block in inst.blocks)]:
        for loop in [inst for inst in block if inst.op is ops.LOOP]:
            if prefetch := _rotate_loop(block, loop, assignment):
                prefetches.append(prefetch)
    return prefetches


def _rotate_loop(outer: Block, loop: Inst, assignment: LayoutAssignment) -> Prefetch | None:
    body = loop.blocks[0]
    multiply = next(
        (
            inst
            for inst in body
            if assignment.fragments.get(inst) and get_matrix_type(inst).scope is MemoryScope.WORKGROUP
        ),
        None,
    )
    if multiply is None or not (matched := match_single_exit_loop(loop)):
        return None
    counter, exit_index, loop_values = body[0], body.index(matched.exit_test), matched.defined_values
    condition, next_counter = matched.exit_test.condition, matched.get_next_value(counter)
    if next_counter is None or exit_index > body.index(multiply) or any(map(_prevents_prefetch, matched.insts)):
        return None

    @cache
    def can_compute_early(value: Value) -> bool:
        if value is counter or value not in loop_values:
            return True
        return is_pure(value) and not isinstance(value.type, CoopMat) and all(map(can_compute_early, value.args))

    loads = [
        load
        for load in body[exit_index:]
        if load in (multiply.left, multiply.right)
        and load.op in (ops.MAT_LOAD, ops.TENSOR_LOAD)
        and not load.blocks
        and not is_coherent(load)
        and get_pointer_type(load.pointer).space is not AddressSpace.SHARED
        and not isinstance(assignment.get_layout(get_matrix_type(load)), FragmentLayout)
        and all(map(can_compute_early, load.args))
    ]
    if not loads or not can_compute_early(condition) or not can_compute_early(next_counter):
        return None
    preheader = Builder(Block(), loop.span)
    variables: list[Value] = [preheader.create_variable(load.type, "", make_zero(load.type)) for load in loads]

    def clone_expression(builder: Builder, value: Value, copies: dict[Value, Value]) -> Value:
        if value in loop_values and value not in copies:
            assert isinstance(value, Inst)
            args = [clone_expression(builder, arg, copies) for arg in value.args]
            builder.span, builder.calls = value.span, value.calls
            copies[value] = builder.append_op(value.op, value.type, args, value.attr)
        return copies.get(value, value)

    def emit_prefetch(builder: Builder, counter_value: Value) -> Inst:
        copies: dict[Value, Value] = {counter: counter_value}
        branch = builder.create_branch(clone_expression(builder, condition, copies))
        with builder.insertion_point(branch.blocks[0]):
            for load, variable in zip(loads, variables, strict=True):
                builder.emit_store(variable, clone_expression(builder, load, copies))
        return branch

    emit_prefetch(preheader, preheader.emit_load(counter.pointer))
    next_iteration = Builder(Block(), loop.span)
    branch = emit_prefetch(next_iteration, clone_expression(next_iteration, next_counter, {counter: counter}))
    is_column_major_by_variable = {
        variable: assignment.accesses[load][0] for load, variable in zip(loads, variables, strict=True)
    }
    for load, variable in zip(loads, variables, strict=True):
        load.op, load.args, load.attr = ops.LOAD, [variable], PLAIN_ACCESS
    outer[outer.index(loop) : outer.index(loop)] = preheader.block
    multiply_index = body.index(multiply)
    body[multiply_index : multiply_index + 1] = [*next_iteration.block[:-1], multiply, branch]
    return Prefetch(multiply, branch, is_column_major_by_variable)


def _prevents_prefetch(inst: Inst) -> bool:
    """Whether `inst` may change the buffer memory that a later load reads."""
    if inst.op in ops.WRITES_THROUGH_POINTER:
        return get_pointer_type(inst.pointer).space not in (AddressSpace.LOCAL, AddressSpace.SHARED)
    return inst.op is ops.BARRIER


def overlap_with_multiply(prefetch: Prefetch, staging_barrier: tuple[Block, Inst] | None) -> None:
    """After lowering, move the prefetch up to `staging_barrier`, which follows the staging of the current operands."""
    if staging_barrier and prefetch.load_branch in staging_barrier[0]:
        block, barrier = staging_barrier
        block.remove(prefetch.load_branch)
        block.insert(block.index(barrier) + 1, prefetch.load_branch)
