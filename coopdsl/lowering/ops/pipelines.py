"""Lowers the stage variables and the fetches that `pipeline_loops` creates."""

from collections.abc import Callable

from coopdsl.ir import Inst, Value, get_pointer_type, ops
from coopdsl.ir.types import count_components
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.ops.addressing import Addressing
from coopdsl.lowering.ops.staging import FetchedMatrix, OperandStages
from coopdsl.lowering.pipeline_loops import PipelinedLoop
from coopdsl.lowering.shared_tiles import StagedMatrix


class PipelineLowerer:
    def __init__(self, builder: LoweringBuilder, loops: list[PipelinedLoop]) -> None:
        self.builder = builder
        self.loop_by_instruction = {inst: loop for loop in loops for inst in (*loop.stages, *loop.fetches)}
        self.allocated_lengths: dict[Inst, int] = {}  # by each loop's last barrier

    def handles_instruction(self, inst: Inst) -> bool:
        return inst in self.loop_by_instruction or (
            inst.op is not ops.MAT_MULADD
            and any(isinstance(arg, OperandStages | StagedMatrix | FetchedMatrix) for arg in inst.args)
        )

    def lower_instruction(self, inst: Inst, create_addressing: Callable[[Inst], Addressing]) -> Value:
        builder = self.builder
        if inst.op is ops.VAR:
            return self.allocate_stages(inst, self.loop_by_instruction[inst])
        if inst in self.loop_by_instruction:
            return FetchedMatrix(builder, create_addressing(inst), self.loop_by_instruction[inst].fetches[inst])
        if inst.op is ops.ELEMENT and isinstance(inst.base, OperandStages):
            return inst.base.select_stage(builder.create_index(inst.index))
        if inst.op is ops.STORE:
            assert isinstance(inst.stored_value, FetchedMatrix) and isinstance(inst.pointer, StagedMatrix)
            inst.stored_value.store_chunks(builder, inst.pointer.tile)
            return inst
        return inst.pointer if inst.op is ops.LOAD else inst.operand  # a fetch includes its conversion

    def allocate_stages(self, variable: Inst, loop: PipelinedLoop) -> OperandStages:
        stage_count = count_components(get_pointer_type(variable).pointee)
        start = self.allocated_lengths.get(loop.last_barrier, 0)
        stages = OperandStages(self.builder, variable.type, loop.stages[variable], stage_count, start)
        self.allocated_lengths[loop.last_barrier] = stages.end
        self.builder.release_barriers[loop.last_barrier] = frozenset([stages.tile.variable])
        return stages
