"""Software pipelining of interior K loops: each step fetches the next operands during its own multiply-adds.

With one stage the loop becomes the following. With two, the body is repeated for each, without the second barrier.

    if (has_next) {
        stage = fetch()
        loop { barrier; while (has_next); next = fetch(); multiply(stage); barrier; stage = next }
        multiply(stage)
    }
"""

from coopdsl.ir import Block, Function, Inst, Value, get_pointer_type, make_uint, ops, walk_block
from coopdsl.ir.attributes import Barrier, LoopHint
from coopdsl.ir.builder import Builder
from coopdsl.ir.cloning import clone_instructions
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import U32, VOID, make_array_type
from coopdsl.lowering.k_loops import KLoop, list_fetch_instructions, match_k_loop
from coopdsl.lowering.layout_assignment import LayoutAssignment
from coopdsl.lowering.shared_tiles import count_tile_bytes
from coopdsl.lowering.staging_plans import StagingPlan, plan_staging
from coopdsl.support.named_tuple import NamedTuple

_BARRIER = Barrier(MemoryScope.WORKGROUP, orders_shared=True)


class PipelinedLoop(NamedTuple):
    """Each of `stages` is an array variable, with a matrix for each stage, that lowering puts in shared memory."""

    stages: dict[Value, StagingPlan]
    fetches: dict[Value, StagingPlan]  # the loads whose only user is a store to a stage
    last_barrier: Inst


def pipeline_loops(function: Function, assignment: LayoutAssignment, available_bytes: int) -> list[PipelinedLoop]:
    pipelined = []
    for block in [function.body, *(block for inst in walk_block(function.body) for block in inst.blocks)]:
        for k_loop in list(filter(None, map(match_k_loop, block))):
            plans = plan_staging(k_loop, assignment) if all(map(_is_interior, k_loop.loads.values())) else None
            stage_bytes = sum(count_tile_bytes(plan.type, plan.is_column_major) for plan in (plans or {}).values())
            if plans and stage_bytes <= available_bytes:
                stage_count = min(max(1, assignment.device.choices.get("stages", 1)), available_bytes // stage_bytes)
                builder, index = Builder(Block(), k_loop.loop.inst.span), block.index(k_loop.loop.inst)
                pipelined.append(_LoopPipeliner(builder, k_loop, plans, stage_count).emit_loop())
                block[index : index + 1] = builder.block
    return pipelined


def _is_interior(load: Inst) -> bool:
    return bool(load.is_interior) if load.op is ops.TENSOR_LOAD else not load.bounds


class _LoopPipeliner:
    """Fetches run one iteration ahead of the multiply-adds, on their own copies of the loop's counters."""

    def __init__(self, builder: Builder, k_loop: KLoop, plans: dict[Value, StagingPlan], stage_count: int) -> None:
        self.builder, self.k_loop, self.plans, self.stage_count = builder, k_loop, plans, stage_count
        fetch = [inst for inst in list_fetch_instructions(k_loop) or () if k_loop.loads.get(inst, inst) is inst]
        exit_index = fetch.index(k_loop.loop.exit_test)
        self.test_instructions, self.load_instructions = fetch[:exit_index], fetch[exit_index + 1 :]
        counters = dict.fromkeys(inst.pointer for inst in fetch if inst.op is ops.STORE)
        self.fetch_counters: dict[Value, Value] = {
            counter: builder.create_variable(get_pointer_type(counter).pointee, "", builder.emit_load(counter))
            for counter in counters
        }
        self.stages = {
            operand: builder.create_variable(make_array_type(operand.type, stage_count)) for operand in plans
        }
        self.fetches: dict[Value, StagingPlan] = {}

    def emit_loop(self) -> PipelinedLoop:
        builder, copies = self.builder, dict(self.fetch_counters)
        with builder.insertion_point(builder.create_branch(self.emit_test(copies)).blocks[0]):
            self.emit_stores(self.emit_loads(copies), 0)
            last_stage = builder.create_variable(U32)
            loop = builder.create_region(ops.LOOP, LoopHint.NO_COMPILER_UNROLL)
            with builder.insertion_point(loop.blocks[0]):
                for stage in range(self.stage_count):
                    builder.append_op(ops.BARRIER, VOID, [], _BARRIER)
                    builder.emit_store(last_stage, make_uint(stage))
                    copies = dict(self.fetch_counters)
                    builder.append_op(ops.WHILE, VOID, [self.emit_test(copies)], loop)
                    operands = self.emit_loads(copies)
                    self.emit_multiplies(make_uint(stage))
                    if self.stage_count == 1:
                        builder.append_op(ops.BARRIER, VOID, [], _BARRIER)
                    self.emit_stores(operands, (stage + 1) % self.stage_count)
            self.emit_multiplies(builder.emit_load(last_stage) if self.stage_count > 1 else make_uint(0))
            last_barrier = builder.append_op(ops.BARRIER, VOID, [], _BARRIER)
        stages: dict[Value, StagingPlan] = {self.stages[operand]: plan for operand, plan in self.plans.items()}
        return PipelinedLoop(stages, self.fetches, last_barrier)

    def emit_test(self, copies: dict[Value, Value]) -> Value:
        self.builder.block += clone_instructions(self.test_instructions, copies)
        condition = self.k_loop.loop.exit_test.condition
        return copies.get(condition, condition)

    def emit_loads(self, copies: dict[Value, Value]) -> dict[Value, Value]:
        """Return each operand's value. Its fetch includes any conversion, so that op needs no code."""
        self.builder.block += clone_instructions(self.load_instructions, copies)
        operands = {}
        for operand, load in self.k_loop.loads.items():
            self.fetches[copies[load]] = self.plans[operand]
            operands[operand] = self.builder.emit_convert(copies[load], operand.type)
        return operands

    def emit_stores(self, operands: dict[Value, Value], stage: int) -> None:
        for operand, value in operands.items():
            self.builder.emit_store(self.builder.access_element(self.stages[operand], make_uint(stage)), value)

    def emit_multiplies(self, stage: Value) -> None:
        builder, loop, loads = self.builder, self.k_loop.loop, self.k_loop.loads
        copies = {operand: builder.emit_load(builder.access_element(self.stages[operand], stage)) for operand in loads}
        omitted = {loop.exit_test, *loads, *loads.values()}
        builder.block += clone_instructions((inst for inst in loop.body if inst not in omitted), copies)
