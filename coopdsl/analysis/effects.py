"""Side effects and convergence, which decide whether an instruction may be moved or repeated."""

from collections.abc import Iterable

from coopdsl.analysis.integers import get_constant_integer, get_in_bounds_index
from coopdsl.ir import (
    Global,
    Inst,
    Value,
    get_convergence_scope,
    get_underlying_buffer,
    is_pure,
    ops,
    walk_block,
)
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import CoopMat, Pointer, find_element_type


def find_widest_convergence_scope(insts: Iterable[Inst]) -> MemoryScope | None:
    """A barrier with a scope wider than a workgroup counts as a workgroup barrier."""
    scopes = set(map(get_convergence_scope, insts)) - {None}
    return MemoryScope.WORKGROUP if scopes - {MemoryScope.SUBGROUP} else MemoryScope.SUBGROUP if scopes else None


def is_coherent(access: Inst) -> bool:
    """Return whether a load or store is volatile or coherent, so that it may communicate with another workgroup."""
    buffer = get_underlying_buffer(access.pointer)
    if isinstance(buffer, Global) and (buffer.is_coherent or buffer.is_volatile):
        return True
    if access.op is ops.LOAD or access.op is ops.STORE:
        return access.scalar_access.coherence is not None
    return access.op in (ops.MAT_LOAD, ops.MAT_STORE) and access.matrix_access.coherence is not None


def has_pure_callback(inst: Inst) -> bool:
    """Return whether the callback of `inst`, if it has one, accesses no mutable memory except its local variables."""
    local_pointers: set[Value] = set()
    for inner in walk_block(inst.blocks[0]) if inst.blocks else ():
        if inner.op is ops.VAR or (inner.op in ops.ADDRESSING and inner.base in local_pointers):
            local_pointers.add(inner)
        elif not (is_pure(inner) or inner.op.is_control or not local_pointers.isdisjoint(inner.args)):
            return False
    return True


def can_speculate(inst: Inst) -> bool:
    """Return whether `inst` is defined for all operands, so that it may run where the program would not run it."""
    op = inst.op
    if not is_pure(inst) or get_convergence_scope(inst) is not None:
        return False
    if op is ops.EXTRACT and isinstance(inst.composite.type, CoopMat):  # its length is unknown
        return False
    if op is ops.ELEMENT and get_in_bounds_index(inst) is None:
        return False
    if op in (ops.ELEMENT, ops.MEMBER, ops.LOAD, ops.BUFFER_DATA, ops.BUFFER_LENGTH):
        return all(can_speculate(arg) for arg in inst.args if isinstance(arg, Inst))
    if op in (ops.INDEX, ops.OFFSET, ops.MAT_COORDINATE) or isinstance(inst.type, Pointer):
        return False
    scalar = find_element_type(inst.type)
    if scalar is None or not scalar.is_integer:
        return True
    if op is ops.CONVERT:
        source_scalar = find_element_type(inst.operand.type)
        return source_scalar is not None and not source_scalar.is_float
    if op in (ops.DIV, ops.REM, ops.SHL, ops.SHR):
        amount = get_constant_integer(inst.right)
        return amount is not None and amount > 0 and (op in (ops.DIV, ops.REM) or amount < scalar.bits)
    return True
