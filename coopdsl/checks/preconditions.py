"""The preconditions of instructions: on their operands, and on the invocations that execute them."""

from collections.abc import Iterable

from coopdsl.analysis.addresses import iterate_indices
from coopdsl.ir import Const, Inst, Value, get_convergence_scope, ops
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import CoopMat, Type, find_element_type


def get_required_scope(inst: Inst) -> MemoryScope | None:
    """Return the scope in which it is undefined behaviour for only some invocations to execute `inst`."""
    if inst.op is ops.INDEX and isinstance(inst.type, CoopMat):  # it becomes a load from a constant array
        return inst.type.scope
    if inst.op.convergence is ops.Convergence.ACTIVE_LANES or (inst.op is ops.BARRIER and not inst.barrier.waits):
        return None  # subgroup ops and memory barriers are valid in divergent control flow
    return get_convergence_scope(inst)


def list_per_invocation_operands(inst: Inst) -> list[Value]:
    """Return the operands of `inst` that could be non-uniform: all but matrices and constants."""
    return [arg for arg in inst.args if not isinstance(arg.type, CoopMat) and not isinstance(arg, Const)]


def iterate_instruction_indices(inst: Inst) -> Iterable[tuple[Value, Type]]:
    """Return each index that `inst` uses, with the type that it indexes."""
    if inst.op is ops.INDEX:
        return [(inst.index, inst.composite.type)]
    return [(inst.index, inst.queried_matrix)] if inst.op is ops.MAT_COORDINATE else iterate_indices(inst.pointer)


def list_undefined_operands(inst: Inst) -> list[int]:
    """Return the constant divisors or shift counts for which the result of `inst` is undefined."""
    element, operand = find_element_type(inst.type), inst.right
    if not isinstance(operand, Const) or not element or not element.is_integer:
        return []
    value = operand.value
    components = value if isinstance(value, tuple) else [value if isinstance(value, Const) else operand]
    if inst.op in (ops.DIV, ops.REM):
        return [0 for component in components if component.value == 0]
    return [component.value for component in components if not 0 <= component.value < element.bits]
