"""Unrolls short loops whose trip count is a constant."""

from coopdsl.analysis.counted_loops import CountedLoop
from coopdsl.analysis.integers import get_constant_integer
from coopdsl.analysis.ranges import RangeAnalysis
from coopdsl.ir import Block, Inst, Module, Value, estimate_matrix_work, get_base_pointer, ops, walk_block
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.builder import Builder
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.scalars import get_bounds
from coopdsl.ir.types import get_element_type
from coopdsl.optimiser.cleanup import get_unrolling_budget
from coopdsl.optimiser.loops import NO_UNROLL_HINTS, LoopEmitter, match_32_bit_loop
from coopdsl.optimiser.matrix.registers import list_versioned_ops
from coopdsl.target.context import PassContext
lazy from coopdsl.ir.cloning import clone_instructions

_MAX_TRIP_COUNT = 16
_MAX_INSTRUCTIONS = 128
_MAX_INSTRUCTIONS_FOR_ARRAY_PROMOTION = 1024  # a local array stays in registers only if all its indices are constants
_MAX_FUNCTION_GROWTH = 8192


def unroll_short_loops(module: Module, context: PassContext) -> bool:
    """Leaves stores to forward and constants to fold.

    An outermost loop that `version_accesses` will split is not unrolled, so that one test serves all its iterations.
    """
    versioned_ops = [] if context.is_lowered else list_versioned_ops(module, context)
    max_work = get_unrolling_budget(context)
    ranges = RangeAnalysis(module)
    loops = [inst for inst in walk_block(module.entry.body) if inst.op is ops.LOOP] if versioned_ops else []
    outermost = set(loops).difference(*(walk_block(loop.blocks[0]) for loop in loops))
    growth, changed_hint = 0, False

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        nonlocal growth, changed_hint
        if inst.op is not ops.LOOP or inst.loop_hint in NO_UNROLL_HINTS or not (loop := match_32_bit_loop(inst)):
            return None
        emitter = LoopEmitter(loop, builder.block)
        trip_count = _compute_constant_trip_count(emitter, ranges)
        if trip_count is None or trip_count > _MAX_TRIP_COUNT:
            return None
        size = trip_count * len(loop.insts)
        if inst.loop_hint is not LoopHint.NONE or _has_varying_local_index(loop):
            max_size = _MAX_INSTRUCTIONS_FOR_ARRAY_PROMOTION
        else:
            is_versioned = inst in outermost and any(inner.op in versioned_ops for inner in loop.body)
            max_size = 0 if is_versioned else _MAX_INSTRUCTIONS
        if trip_count > 1 and (size > max_size or growth + size > _MAX_FUNCTION_GROWTH):
            return None
        if trip_count > 1 and max_work and trip_count * estimate_matrix_work(loop.body) > max_work:
            inst.loop_hint, changed_hint = LoopHint.DONT_UNROLL, True
            return None
        growth += size
        for _ in range(trip_count):
            emitter.emit_iteration(builder)
        builder.block += clone_instructions(loop.body[: loop.body.index(loop.exit_test)], {})
        return inst

    return rewrite_function(module.entry, rewrite_instruction) or changed_hint


def disable_driver_unrolling(module: Module, context: PassContext) -> bool:
    """Mark each loop without a hint as `DONT_UNROLL`, unless unrolling could move a local array into registers."""
    changed = False

    def visit_block(block: Block) -> bool:
        """Return whether `block` indexes a local variable with a run-time index."""
        nonlocal changed
        has_dynamic_index = False
        for inst in block:
            if sum(map(visit_block, inst.blocks)):
                has_dynamic_index = True
            elif inst.op is ops.LOOP and inst.loop_hint is LoopHint.NONE:
                inst.loop_hint, changed = LoopHint.DONT_UNROLL, True
            has_dynamic_index |= _is_local_element(inst) and get_constant_integer(inst.index) is None
        return has_dynamic_index

    visit_block(module.entry.body)
    return changed


def _compute_constant_trip_count(emitter: LoopEmitter, ranges: RangeAnalysis) -> int | None:
    """The start value need only be bounded, as in `for (i = thread; i < 4 * threads; i += threads)`."""
    loop = emitter.loop
    first_low, first_high = emitter.emit_first_bounds(Builder(Block()))
    high = get_constant_integer(first_high)
    if high is None:
        return None
    start, step = ranges.get_range(first_low), loop.step
    type_min, type_max = get_bounds(get_element_type(first_low.type))
    distances = high - start.low, high - start.high
    max_count, min_count = (max(0, (distance - loop.is_strict) // step + 1) for distance in distances)
    # The value that fails the test must not have wrapped, and a `!=` test fails only on equality.
    travel = max_count * step
    wraps = start.high + travel > type_max if loop.get_increment(loop.low) else high - travel < type_min
    skips_limit = loop.exit_test.condition.op is ops.NE and any(distance != travel for distance in distances)
    return max_count if max_count == min_count and not wraps and not skips_limit else None


def _has_varying_local_index(loop: CountedLoop) -> bool:
    return any(_is_local_element(inst) and loop.get_increment(inst.index) for inst in loop.insts)


def _is_local_element(inst: Inst) -> bool:
    return inst.op is ops.ELEMENT and get_base_pointer(inst).op is ops.VAR
