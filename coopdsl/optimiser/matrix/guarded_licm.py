"""Moves invariant loads, divisions and matrix ops out of counted loops."""

from coopdsl.analysis.counted_loops import CountedLoop
from coopdsl.analysis.effects import has_pure_callback, is_coherent
from coopdsl.ir import TRUE, Inst, Module, Value, get_base_pointer, get_pointer_type, is_pure, ops
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import CoopMat
from coopdsl.optimiser.loops import LoopEmitter, match_32_bit_loop
from coopdsl.optimiser.matrix.registers import RegisterModel
from coopdsl.target.context import PassContext

_MAX_REGISTERS = 32  # for the hoisted values that stay live through a loop
_LOAD_OPS = (ops.LOAD, ops.MAT_LOAD, ops.TENSOR_LOAD)


def hoist_under_guard(module: Module, context: PassContext) -> bool:
    """Hoisted instructions go under the loop's entry guard, so only invocations that enter the loop run them."""
    registers = RegisterModel(module, context)

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        loop = match_32_bit_loop(inst)
        if not loop or not all(is_pure(i) or i.op is ops.LOAD for i in loop.body[: loop.body.index(loop.exit_test)]):
            return None
        invariant = _find_invariants(loop)
        hoisted, budget = set(), _MAX_REGISTERS
        for inner in reversed(loop.body):
            if inner not in invariant:
                continue
            if inner not in hoisted and _is_costly(inner):
                register_count = registers.estimate_register_count(inner.type) or 1
                if register_count <= budget and registers.is_native(inner.type):
                    budget -= register_count
                    hoisted.add(inner)
            if inner in hoisted:
                hoisted.update(arg for arg in _collect_operands(inner) if isinstance(arg, Inst))
        if not hoisted:
            return None
        guard = LoopEmitter(loop, builder.block).emit_guard(builder)
        target = builder.block if guard is TRUE else builder.create_branch(guard).blocks[0]
        target += [*(inner for inner in loop.body if inner in hoisted), inst]
        loop.body[:] = [inner for inner in loop.body if inner not in hoisted]
        return inst

    return rewrite_function(module.entry, rewrite_instruction)


def _collect_operands(inst: Inst) -> list[Value]:
    """Includes the operands of the instructions in its callback."""
    return [*inst.args, *(arg for block in inst.blocks for inner in block for arg in _collect_operands(inner))]


def _find_invariants(loop: CountedLoop) -> set[Value]:
    # Bindings may alias, and a barrier or an atomic makes other invocations' stores visible.
    memory_changes = any(
        inst.op.has_side_effects and (inst.op is not ops.STORE or get_base_pointer(inst.pointer).op is not ops.VAR)
        for inst in loop.insts
    )
    varying: set[Value] = set()
    for inst in loop.body:
        if inst.op in _LOAD_OPS and not is_pure(inst):
            root = get_base_pointer(inst.pointer)
            if get_pointer_type(root).space is AddressSpace.LOCAL:
                is_invariant = root not in loop.stores
            else:
                is_invariant = not memory_changes and not is_coherent(inst)
        else:
            is_invariant = is_pure(inst) or inst.op is ops.MAT_MAP or inst.op is ops.MAT_REDUCE
        if not (is_invariant and has_pure_callback(inst) and varying.isdisjoint(_collect_operands(inst))):
            varying.add(inst)
    return loop.unconditional - varying


def _is_costly(inst: Inst) -> bool:
    if inst.op in _LOAD_OPS:
        return not is_pure(inst) and get_pointer_type(inst.pointer).space is not AddressSpace.LOCAL
    if isinstance(inst.type, CoopMat):
        return inst.op is not ops.SPLAT
    return inst.op in (ops.DIV, ops.REM) and inst.right.op is not None
