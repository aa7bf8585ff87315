"""Unrolls the loop over K, so that a driver can overlap one iteration's loads with another's multiply-adds."""

from coopdsl.analysis.counted_loops import CountedLoop
from coopdsl.analysis.integers import get_constant_integer
from coopdsl.analysis.uniformity import Uniformity
from coopdsl.ir import FALSE, Block, Inst, Module, Value, get_convergence_scope, get_pointer_type, make_uint, ops
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import ClampMode, MemoryScope
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import TensorLayout
from coopdsl.optimiser.loops import NO_UNROLL_HINTS, LoopEmitter, match_32_bit_loop
from coopdsl.optimiser.matrix.registers import RegisterModel
from coopdsl.target.context import PassContext

# On an H100, unrolling by 8 gains 20% or more with 128 accumulator registers. It loses with 64, where it lowers
# occupancy, and with 256, which spill.
_PROFITABLE_REGISTER_COUNTS = range(96, 161)
_UNROLL_FACTOR = 8
_MAX_BODY_LENGTH = 128
_MAX_INSTRUCTIONS = 16384


def unroll_k_loops(module: Module, context: PassContext) -> bool:
    """The original loop runs the remaining iterations. Leaves stores to forward."""
    registers, uniformity = RegisterModel(module, context), Uniformity(module)
    requested_factor = context.options.choices.get("unroll")

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        if inst.op is not ops.LOOP or inst.loop_hint in NO_UNROLL_HINTS:
            return None
        if not any(inner.op is ops.MAT_MULADD for inner in inst.blocks[0]) or not (loop := match_32_bit_loop(inst)):
            return None
        factor = requested_factor or _choose_unroll_factor(loop, registers)
        if factor < 2 or factor * len(loop.insts) > _MAX_INSTRUCTIONS:
            return None
        emitter, start = LoopEmitter(loop, builder.block), len(builder.block)
        guard = emitter.emit_guard(builder)
        unrolled = Builder(Block(), inst.span)
        trip_count = unrolled.apply_op(ops.DIV, emitter.emit_trip_count(unrolled), make_uint(factor))
        if guard is FALSE or get_constant_integer(trip_count) == 0 or not emitter.can_split(unrolled, uniformity):
            del builder.block[start:]
            return None
        with unrolled.create_counted_loop(trip_count, hint=LoopHint.NO_COMPILER_UNROLL):
            for _ in range(factor):
                emitter.emit_iteration(unrolled)
        builder.create_branch(guard).blocks[0].extend(unrolled.block)
        builder.block.append(inst)
        inst.loop_hint = LoopHint.NO_COMPILER_UNROLL
        return inst

    return rewrite_function(module.entry, rewrite_instruction)


def _choose_unroll_factor(loop: CountedLoop, registers: RegisterModel) -> int:
    """Only loops that feed workgroup-scope multiply-adds from unclamped tensor loads are known to gain."""
    loads = [inst for inst in loop.insts if inst.op is ops.TENSOR_LOAD]
    if not loads or len(loop.insts) > _MAX_BODY_LENGTH:
        return 1
    if any(get_convergence_scope(load) is not MemoryScope.WORKGROUP or _is_clamped(load) for load in loads):
        return 1
    if any(inst.op in (ops.BARRIER, ops.MAT_REDUCE, ops.LOOP) for inst in loop.insts):
        return 1
    register_count = sum(registers.estimate_register_count(get_pointer_type(base).pointee) for base in loop.stores)
    return _UNROLL_FACTOR if register_count in _PROFITABLE_REGISTER_COUNTS else 1


def _is_clamped(load: Inst) -> bool:
    layout = load.tensor_layout.type
    return isinstance(layout, TensorLayout) and layout.clamp is not ClampMode.UNDEFINED
