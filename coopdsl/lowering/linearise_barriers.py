"""Makes every subgroup reach every barrier, for drivers on which a subgroup barrier blocks the whole workgroup.

The control flow around such barriers is linearised into predicated segments. Instead of jumping, a subgroup stores its
target in `jump_target` and skips segments until it reaches it. A loop repeats while any subgroup is still in it.
"""

from coopdsl.analysis.data_flow import DataFlow
from coopdsl.analysis.uniformity import Uniformity
from coopdsl.ir import (
    TRUE,
    Block,
    Function,
    Inst,
    Value,
    is_logical_pointer,
    is_terminated,
    make_uint,
    make_zero,
    ops,
    walk_block,
)
from coopdsl.ir.attributes import Builtin, Combiner, LoopHint
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import U32, VOID, Buffer, Scalar, Vector, make_array_type
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.index_expressions import IndexExpression

_RUNNING, _RETURNED = 0, 1


def linearise_subgroup_barriers(builder: LoweringBuilder) -> None:
    """PoCL implements wave operations with barriers, so on OpenCL they are synchronisation points too."""
    module, is_opencl = builder.device.module, builder.device.capabilities.is_opencl
    candidates = [
        inst
        for inst in walk_block(module.entry.body)
        if inst.op.synchronises
        and (inst.barrier.scope is MemoryScope.SUBGROUP and inst.barrier.waits if inst.op is ops.BARRIER else is_opencl)
    ]
    if not candidates or builder.device.invocation_count == module.subgroup_size:
        return
    uniformity = Uniformity(module, DataFlow(module.entry))
    sync_points = {
        inst
        for inst in candidates
        if not uniformity.is_converged(inst, MemoryScope.WORKGROUP)
        and (inst.op is ops.BARRIER or uniformity.is_converged(inst, MemoryScope.SUBGROUP))
    }
    if sync_points:
        module.entry.body = _Lineariser(builder, sync_points).linearise_body(module.entry.body)


class _Lineariser:
    def __init__(self, builder: LoweringBuilder, sync_points: set[Inst]) -> None:
        self.builder = builder
        self.sync_points = sync_points
        self.prologue = Builder(Block(), builder.device.module.entry.span)
        self.jump_target = self.prologue.create_variable(U32, "", make_uint(_RUNNING))
        self.construct_ids: dict[Inst, int] = {}  # the value of `jump_target` for each linearised loop or region
        self.segments: list[Block] = []
        self.earlier_segment_values: set[Value] = set()  # visible in later segments only through spill variables
        self.spill_variables: dict[Value, Value] = {}
        self.ballot: tuple[Value, Value] | None = None

    def linearise_body(self, body: Block) -> Block:
        with self.builder.insertion_point(linear_body := Block()):
            self._linearise_block(body)
        for segment in self.segments:
            builder = Builder(Block())
            for inst in segment:
                builder.block.append(inst)
                if inst in self.spill_variables:
                    builder.span = inst.span
                    builder.emit_store(self.spill_variables[inst], inst)
            segment[:] = builder.block
        return Block([*self.prologue.block, *linear_body])

    def _linearise_block(self, block: Block) -> None:
        segment = Block()
        for inst in block:
            if inst.op is ops.VAR:
                self.prologue.block.append(inst)
            elif self.sync_points.isdisjoint(walk_block(Block([inst]))):
                segment.append(inst)
            else:
                self._emit_segment(segment)
                segment = Block()
                self.builder.span = inst.span
                if inst.blocks:
                    self._linearise_construct(_convert_if_to_regions(inst) if inst.op is ops.IF else inst)
                else:
                    inst.args = [self._reload_value(self.builder, arg) for arg in inst.args]
                    self.builder.block.append(inst)
        self._emit_segment(segment)

    def _linearise_construct(self, inst: Inst) -> None:
        builder = self.builder
        construct_id = self.construct_ids[inst] = _RETURNED + 1 + len(self.construct_ids)
        if inst.op is ops.LOOP:
            loop = builder.create_region(ops.LOOP, LoopHint.DONT_UNROLL)
            with builder.insertion_point(loop.blocks[0]):
                builder.append_op(ops.WHILE, VOID, [self._is_any_running().value], loop)
                self._linearise_block(inst.blocks[0])
        else:
            self._linearise_block(inst.blocks[0])
        target = builder.create_index(builder.emit_load(self.jump_target))
        builder.emit_store(
            self.jump_target, target.is_equal_to(construct_id).emit_select(builder.create_index(_RUNNING), target).value
        )

    def _is_running(self) -> IndexExpression:
        return self.builder.create_index(self.builder.emit_load(self.jump_target)).is_equal_to(_RUNNING)

    def _is_any_running(self) -> IndexExpression:
        """Running subgroups store this ballot's number in a shared word by atomic max, so it needs no reset."""
        builder = self.builder
        if self.ballot is None:
            allocation = builder.allocator.reserve_array(
                make_array_type(U32, 1), MemoryScope.WORKGROUP, 1, builder.span
            )
            with builder.insertion_point(self.prologue.block):
                word = builder.access_element(builder.access_element(allocation.variable, make_uint(0)), make_uint(0))
                with builder.emit_if(self._emit_builtin(Builtin.LOCAL_INVOCATION_INDEX).is_equal_to(0)):
                    builder.emit_store(word, make_uint(0))
                self.ballot = word, builder.create_variable(U32, "", make_uint(0))
        word, counter = self.ballot
        ballot_number = builder.create_index(builder.emit_load(counter)) + 1
        builder.emit_store(counter, ballot_number.value)
        builder.emit_control_barrier(MemoryScope.WORKGROUP)
        with builder.emit_if(
            self._is_running() & self._emit_builtin(Builtin.SUBGROUP_LOCAL_INVOCATION_ID).is_equal_to(0)
        ):
            builder.append_op(ops.ATOMIC, U32, [word, ballot_number.value], Combiner.MAX)
        builder.emit_control_barrier(MemoryScope.WORKGROUP)
        return ballot_number.is_equal_to(builder.create_index(builder.emit_load(word)))

    def _emit_builtin(self, name: Builtin) -> IndexExpression:
        return self.builder.create_index(self.builder.emit_op(ops.BUILTIN, U32, [], name))

    def _emit_segment(self, segment: Block) -> None:
        if not segment:
            return
        with self.builder.emit_if(self._is_running()):
            region = self.builder.create_region(ops.REGION)

        def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
            inst.args = [self._reload_value(builder, arg) for arg in inst.args]
            if inst.op is not ops.RETURN and not (
                inst.op in (ops.BREAK, ops.WHILE) and inst.target in self.construct_ids
            ):
                return None
            with builder.insertion_point(
                builder.create_branch(inst.condition).blocks[1] if inst.op is ops.WHILE else builder.block
            ):
                builder.emit_store(
                    self.jump_target, make_uint(_RETURNED if inst.op is ops.RETURN else self.construct_ids[inst.target])
                )
                builder.append_op(ops.BREAK, VOID, [], region)
            return TRUE

        function = Function("segment", [])
        function.body = segment
        rewrite_function(function, rewrite_instruction)
        region.blocks = (segment,)
        self.segments.append(segment)
        self.earlier_segment_values.update(segment)

    def _reload_value(self, builder: Builder, value: Value) -> Value:
        if value not in self.earlier_segment_values:
            return value
        assert isinstance(value, Inst)
        type = value.type
        if is_logical_pointer(type) or isinstance(type, Buffer):  # these cannot be spilled, so rematerialise them
            return builder.append_op(
                value.op, type, [self._reload_value(builder, arg) for arg in value.args], value.attr
            )
        if value not in self.spill_variables:
            self.spill_variables[value] = self.prologue.create_variable(
                type, "", make_zero(type) if isinstance(type, Scalar | Vector) else None
            )
        return builder.emit_load(self.spill_variables[value])


def _convert_if_to_regions(branch: Inst) -> Inst:
    builder = Builder(Block(), branch.span)
    outer = builder.create_region(ops.REGION)
    with builder.insertion_point(outer.blocks[0]):
        inner = builder.create_region(ops.REGION)
        builder.block += branch.blocks[1]
    with builder.insertion_point(inner.blocks[0]):
        with builder.insertion_point(builder.create_branch(branch.condition).blocks[1]):
            builder.append_op(ops.BREAK, VOID, [], inner)
        builder.block += branch.blocks[0]
        if not is_terminated(builder.block):
            builder.append_op(ops.BREAK, VOID, [], outer)
    return outer
