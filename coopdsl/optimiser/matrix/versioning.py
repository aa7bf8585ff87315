"""Gives tensor and checked accesses a fast path, with no bounds check and visible alignment, behind a uniform test."""

from collections.abc import Callable, Collection
from functools import partial, reduce

from coopdsl.analysis.counted_loops import CountedLoop
from coopdsl.analysis.effects import find_widest_convergence_scope
from coopdsl.analysis.integers import INT32_MAX
from coopdsl.analysis.ranges import RangeAnalysis
from coopdsl.analysis.uniformity import Uniformity
from coopdsl.ir import FALSE, TRUE, Block, Inst, Module, Value, get_convergence_scope, make_uint, ops, walk_block
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.builder import Builder
from coopdsl.ir.cloning import clone_instructions
from coopdsl.ir.enums import MatrixUse, MemoryScope
from coopdsl.ir.ops import Op
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.optimiser.loops import LoopEmitter, emit_step_count, match_32_bit_loop
from coopdsl.optimiser.matrix.access_conditions import VersionedAccess, analyse_access
from coopdsl.optimiser.matrix.registers import list_versioned_ops
from coopdsl.target.context import PassContext

_MAX_BODY_LENGTH = 2000


def version_accesses(module: Module, context: PassContext) -> bool:
    """A counted loop gets a preceding copy that runs its leading interior iterations; other accesses get a branch.

    Leaves common subexpressions and dead code.
    """
    versioner = Versioner(module, list_versioned_ops(module, context))
    rewrite_function(module.entry, versioner.split_loop)
    if rewrite_function(module.entry, versioner.replace_access):
        return True
    for block, emitted in versioner.emitted_conditions.values():
        block[:] = [inst for inst in block if inst not in emitted]
    return False


class Versioner:
    splits_proven_loops = False  # a driver can prove the conditions of such a loop itself

    def __init__(self, module: Module, access_ops: Collection[Op]) -> None:
        self.ranges = RangeAnalysis(module)
        self.uniformity = Uniformity(module)
        self.access_ops = access_ops
        self.accesses: dict[Value, VersionedAccess] = {}
        self.interior_accesses: set[Value] = set()  # accesses whose conditions hold wherever they run
        self.edge_instructions: set[Value] = set()  # the instructions in the original of each split loop
        self.loop_instructions: set[Value] = set()
        # By block ID, the arithmetic that was emitted for conditions. It is removed if no access is versioned.
        self.emitted_conditions: dict[int, tuple[Block, set[Inst]]] = {}

    def record_emitted(self, block: Block, start: int) -> None:
        self.emitted_conditions.setdefault(id(block), (block, set()))[1].update(block[start:])

    def analyse_access(self, builder: Builder, inst: Inst) -> VersionedAccess | None:
        start = len(builder.block)
        access = analyse_access(builder, inst)
        self.record_emitted(builder.block, start)
        return access

    def split_loop(self, builder: Builder, inst: Inst) -> Value | None:
        if inst.op in self.access_ops and (access := self.analyse_access(builder, inst)):
            if self.emit_interior_test(Builder(Block()), access) is not FALSE:
                self.accesses[inst] = access
        if inst.op is not ops.LOOP or not self.accesses:
            return None
        self.loop_instructions.update(walk_block(inst.blocks[0]))
        loop = match_32_bit_loop(inst)
        if loop and len(loop.insts) <= _MAX_BODY_LENGTH and self.edge_instructions.isdisjoint(loop.insts):
            accesses = [self.accesses[inner] for inner in loop.insts if inner in self.accesses]
            if candidates := [access for access in accesses if _is_loop_predictable(loop, access)]:
                self.emit_interior_loop(builder, loop, candidates)
        return None

    def emit_interior_loop(self, builder: Builder, loop: CountedLoop, candidates: list[VersionedAccess]) -> None:
        emitter, start = LoopEmitter(loop, builder.block), len(builder.block)
        guard = emitter.emit_guard(builder)
        self.record_emitted(builder.block, start)
        interior = Builder(Block(), builder.span)
        emit_first_value = partial(emitter.emit_first_value, interior)
        widest_scope = find_widest_convergence_scope(loop.insts)

        def has_uniform_conditions(access: VersionedAccess) -> bool:
            # The operands of an access are uniform in its scope, which suffices if the whole loop runs in that scope.
            if access.inst in loop.unconditional and get_convergence_scope(access.inst) is widest_scope:
                return True
            operands = list(map(emit_first_value, access.list_operands()))
            return all(self.uniformity.is_uniform(operand, MemoryScope.WORKGROUP) for operand in operands)

        accesses = list(filter(has_uniform_conditions, candidates))
        tests = {access: self.emit_interior_test(interior, access, emit_first_value) for access in accesses}
        accesses = [access for access in accesses if tests[access] is not FALSE]
        if not accesses or not emitter.can_split(interior, self.uniformity):
            return
        test = reduce(partial(interior.apply_op, ops.AND), [tests[access] for access in accesses])
        limits = []
        for access in accesses:
            for offset, span, extent in access.bounds:
                if step := loop.get_increment(offset):
                    max_offset = _emit_max_offset(interior, emit_first_value(extent), span)
                    distance = interior.apply_op(ops.SUB, max_offset, emit_first_value(offset))
                    limits.append(emit_step_count(interior, distance, step))
        if test is TRUE and not limits and not self.splits_proven_loops:
            return
        trip_count = reduce(partial(interior.apply_op, ops.MIN), limits, emitter.emit_trip_count(interior))
        with (
            interior.insertion_point(interior.create_branch(test).blocks[0]),
            interior.create_counted_loop(trip_count, hint=loop.inst.loop_hint),
        ):
            copies = emitter.emit_iteration(interior)
        builder.create_branch(guard).blocks[0].extend(interior.block)
        self.interior_accesses.update(copies[access.inst] for access in accesses)
        self.loop_instructions.update(copies.values())
        self.edge_instructions.update(loop.insts)
        if loop.inst.loop_hint is not LoopHint.DONT_UNROLL:
            loop.inst.loop_hint = LoopHint.NO_COMPILER_UNROLL

    def emit_interior_test(
        self, builder: Builder, access: VersionedAccess, substitute: Callable[[Value], Value] = lambda value: value
    ) -> Value:
        """Return whether the conditions of `access` hold, with `substitute` applied to each of their operands."""
        apply = builder.apply_op
        terms = [apply(ops.EQ, substitute(value), make_uint(expected)) for value, expected in access.equalities]
        for value in dict.fromkeys(map(substitute, access.aligned_values)):
            if self.ranges.get_range(value).multiple < access.alignment:
                terms.append(apply(ops.EQ, apply(ops.AND, value, make_uint(access.alignment - 1)), make_uint(0)))
        for offset, span, extent in access.bounds:
            terms.append(apply(ops.GE, substitute(extent), make_uint(span)))
            if substitute(offset) is not make_uint(0):
                terms.append(apply(ops.LE, substitute(offset), _emit_max_offset(builder, substitute(extent), span)))
        return reduce(partial(apply, ops.AND), terms) if terms else TRUE

    def replace_access(self, builder: Builder, inst: Inst) -> Value | None:
        access = self.analyse_access(builder, inst) if inst.op in self.access_ops else None
        if access is None or inst in self.edge_instructions:
            return None
        if inst in self.interior_accesses:
            unchecked = access.emit_unchecked_access(builder)
            unchecked.blocks = inst.blocks
            return unchecked
        # An A or B operand that is loaded once gains little, and passing it through a variable may cost a copy.
        is_operand = not access.is_store and access.matrix_type.use is not MatrixUse.ACCUMULATOR
        if inst.blocks or (is_operand and access.bounds and inst not in self.loop_instructions):
            return None
        start = len(builder.block)
        test = self.emit_interior_test(builder, access)
        self.record_emitted(builder.block, start)
        if test is TRUE or test is FALSE:
            return None
        result = None if access.is_store else builder.create_variable(inst.type)
        interior, edge = builder.create_branch(test).blocks
        with builder.insertion_point(interior):
            access.emit_unchecked_access(builder)
        edge += clone_instructions([inst], {})
        if result is None:
            return inst
        for arm in (interior, edge):
            with builder.insertion_point(arm):
                builder.emit_store(result, arm[-1])
        return builder.emit_load(result)


def _emit_max_offset(builder: Builder, extent: Value, span: int) -> Value:
    """Return the largest offset at which a tile fits in `extent`. Offsets are signed, so it is below 2^31."""
    return builder.apply_op(ops.SUB, builder.apply_op(ops.MIN, extent, make_uint(INT32_MAX)), make_uint(span))


def _is_loop_predictable(loop: CountedLoop, access: VersionedAccess) -> bool:
    """Return whether the conditions keep their first iteration's value until an offset exceeds its extent."""
    return (
        all(map(loop.can_compute_in_preheader, access.list_operands()))
        and all(loop.get_increment(value) == 0 for value, _ in access.equalities)
        and all((loop.get_increment(value) or 0) % access.alignment == 0 for value in access.aligned_values)
        and all(
            (loop.get_increment(offset) or 0) <= INT32_MAX and loop.get_increment(extent) == 0
            for offset, _, extent in access.bounds
        )
    )
