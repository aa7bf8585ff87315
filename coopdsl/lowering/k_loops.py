"""Recognises K loops: those that only load workgroup-scope operands, multiply them, and accumulate in variables."""

from coopdsl.analysis.counted_loops import SingleExitLoop, match_single_exit_loop
from coopdsl.analysis.effects import is_coherent
from coopdsl.ir import (
    Inst,
    Module,
    Value,
    get_base_pointer,
    get_matrix_type,
    get_pointer_type,
    is_pure,
    ops,
    walk_block,
)
from coopdsl.ir.enums import AddressSpace, MemoryScope
from coopdsl.ir.types import CoopMat, contains_type
from coopdsl.support.named_tuple import NamedTuple

_LOADS = (ops.MAT_LOAD, ops.TENSOR_LOAD)


class KLoop(NamedTuple):
    """`loads` maps each A or B operand to its load, which is the operand itself unless its component is converted."""

    loop: SingleExitLoop
    multiplies: list[Inst]
    loads: dict[Value, Inst]


def list_k_loops(module: Module) -> list[KLoop]:
    return [k_loop for inst in walk_block(module.entry.body) if inst.op is ops.LOOP and (k_loop := match_k_loop(inst))]


def match_k_loop(inst: Inst) -> KLoop | None:
    """In a K loop, nothing but the operands needs shared memory, and their addresses are known an iteration early."""
    multiplies = [inner for inner in inst.blocks[0] if inner.op is ops.MAT_MULADD] if inst.op is ops.LOOP else []
    if not multiplies or any(get_matrix_type(each).scope is not MemoryScope.WORKGROUP for each in multiplies):
        return None
    loads: dict[Value, Inst] = {}
    for operand in (operand for multiply in multiplies for operand in (multiply.left, multiply.right)):
        load = operand.operand if operand.op is ops.CONVERT else operand
        if not isinstance(load, Inst) or load.op not in _LOADS or is_coherent(load):
            return None
        if get_pointer_type(load.pointer).space is AddressSpace.SHARED:
            return None
        if get_matrix_type(load).use is not get_matrix_type(operand).use:
            return None
        loads[operand] = load
    loop = match_single_exit_loop(inst)
    if not loop or len(loop.unconditional.intersection(loads.values())) < len(loads):
        return None
    k_loop = KLoop(loop, multiplies, loads)
    return k_loop if _has_only_accumulation(k_loop) and list_fetch_instructions(k_loop) is not None else None


def _has_only_accumulation(k_loop: KLoop) -> bool:
    loop, multiplies, loads = k_loop
    operands = {*loads, *loads.values()}
    exit_index = loop.body.index(loop.exit_test)
    for index, inst in enumerate(loop.body):
        is_local_access = inst.op in (ops.LOAD, ops.STORE) and get_base_pointer(inst.pointer).op is ops.VAR
        if inst in operands or inst in multiplies:
            is_allowed = index > exit_index and (inst.op not in _LOADS or operands.isdisjoint(inst.args))
        elif not operands.isdisjoint(inst.args) or inst.blocks:
            is_allowed = False
        elif is_local_access:
            is_allowed = inst.op is ops.LOAD or index > exit_index
        else:
            is_allowed = inst is loop.exit_test or (is_pure(inst) and not contains_type(inst.type, CoopMat))
        if not is_allowed:
            return False
    return True


def list_fetch_instructions(k_loop: KLoop) -> list[Inst] | None:
    """Return the slice of the body that tests the exit, loads the operands and advances the variables that they read.

    Return None if that slice depends on a multiply-add or on a variable that is only partly assigned.
    """
    loop = k_loop.loop
    pending: list[Value] = [loop.exit_test, *k_loop.loads]
    needed: set[Value] = set()
    while pending:
        inst = pending.pop()
        if inst in needed or inst not in loop.defined_values or not isinstance(inst, Inst):
            continue
        needed.add(inst)
        pending += inst.args
        if inst.op in _LOADS:
            pending += walk_block(inst.blocks[0]) if inst.blocks else ()
        elif inst in loop.unconditional and inst not in k_loop.loads and contains_type(inst.type, CoopMat):
            return None
        elif inst.op is ops.LOAD and (variable := get_base_pointer(inst.pointer)) in loop.stores:
            if variable not in loop.defined_values and not loop.get_next_value(inst):
                return None
            pending += loop.stores[variable]
        elif inst.op.has_side_effects and not _is_local_store(inst, loop):
            return None
    return [inst for inst in loop.body if inst in needed]


def _is_local_store(inst: Inst, loop: SingleExitLoop) -> bool:
    """Whether `inst` assigns a variable, and if it is in a decoder, one of the decoder's own."""
    variable = get_base_pointer(inst.pointer) if inst.op is ops.STORE else inst
    return variable.op is ops.VAR and (inst in loop.unconditional or variable in loop.defined_values)
