"""Emits code derived from a counted loop: its entry guard, its trip count and copies of its body."""

from collections.abc import Iterable
from itertools import islice

from coopdsl.analysis.counted_loops import CountedLoop, match_counted_loop
from coopdsl.analysis.effects import find_widest_convergence_scope
from coopdsl.analysis.integers import get_integer_width
from coopdsl.analysis.uniformity import Uniformity
from coopdsl.ir import Block, Inst, Value, get_base_pointer, make_uint, ops, walk_block
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import U32
lazy from coopdsl.ir.cloning import clone_instructions

NO_UNROLL_HINTS = (LoopHint.DONT_UNROLL, LoopHint.DRIVER_UNROLL, LoopHint.NO_COMPILER_UNROLL)
_MAX_INITIALISER_DISTANCE = 64


def has_barrier(loop: Inst) -> bool:
    return any(inst.op is ops.BARRIER for inst in walk_block(loop.blocks[0]))


def match_32_bit_loop(inst: Inst) -> CountedLoop | None:
    """Match the counted loops that `LoopEmitter` accepts: it computes trip counts as uints."""
    loop = match_counted_loop(inst)
    return loop if loop and get_integer_width(loop.low.type) == 32 else None


class LoopEmitter:
    """`preheader` precedes `loop`. All emitted code, except the guard itself, requires the guard to hold."""

    def __init__(self, loop: CountedLoop, preheader: Block) -> None:
        self.loop = loop
        self._initial_values = _find_last_stores(preheader)
        self._first_values: dict[Value, Value] = {}

    def emit_first_value(self, builder: Builder, value: Value) -> Value:
        """Return `value` as of the first iteration. It must have a constant increment."""
        if not isinstance(value, Inst) or value not in self.loop.defined_values:
            return value
        if value not in self._first_values:
            args = [self.emit_first_value(builder, arg) for arg in value.args]
            initial = self._initial_values.get(value.pointer) if value.op is ops.LOAD else None
            self._first_values[value] = initial or builder.emit_op(value.op, value.type, args, value.attr)
        return self._first_values[value]

    def emit_guard(self, builder: Builder) -> Value:
        """Return whether the first iteration passes the exit test."""
        return self.emit_first_value(builder, self.loop.exit_test.condition)

    def emit_first_bounds(self, builder: Builder) -> Iterable[Value]:
        return (self.emit_first_value(builder, value) for value in (self.loop.low, self.loop.high))

    def emit_trip_count(self, builder: Builder) -> Value:
        """Return how many iterations pass the exit test before the counter could wrap or step over its limit."""
        low, high = (builder.emit_convert(value, U32) for value in self.emit_first_bounds(builder))
        distance = builder.apply_op(ops.SUB, builder.apply_op(ops.SUB, high, low), make_uint(self.loop.is_strict))
        return emit_step_count(builder, distance, self.loop.step)

    def can_split(self, builder: Builder, uniformity: Uniformity) -> bool:
        """Return whether all invocations that must stay converged in the loop have the same trip count."""
        if find_widest_convergence_scope(self.loop.body) is find_widest_convergence_scope(self.loop.insts):
            return True
        return all(uniformity.is_uniform(value, MemoryScope.WORKGROUP) for value in self.emit_first_bounds(builder))

    def emit_iteration(self, builder: Builder) -> dict[Value, Value]:
        """Emit the body without its exit test, and return each instruction's copy."""
        copies: dict[Value, Value] = {}
        builder.block += clone_instructions((i for i in self.loop.body if i is not self.loop.exit_test), copies)
        return copies


def emit_step_count(builder: Builder, distance: Value, step: int) -> Value:
    """Return how many of 0, `step`, 2 * `step`... are at most `distance`."""
    return builder.apply_op(ops.ADD, builder.apply_op(ops.DIV, distance, make_uint(step)), make_uint(1))


def _find_last_stores(block: Block) -> dict[Value, Value | None]:
    """Return the value that the straight-line code at the end of `block` leaves in each variable that it writes."""
    stored: dict[Value, Value | None] = {}
    for inst in islice(reversed(block), _MAX_INITIALISER_DISTANCE):
        if inst.blocks:
            break
        if inst.op in ops.WRITES_THROUGH_POINTER:
            variable = get_base_pointer(inst.pointer)
            if variable.op is ops.VAR:
                is_full_store = inst.op is ops.STORE and inst.pointer is variable
                stored.setdefault(variable, inst.stored_value if is_full_store else None)
    return stored
