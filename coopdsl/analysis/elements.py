"""The elements of a cooperative matrix that belong to one invocation."""

from enum import IntEnum

from coopdsl.analysis.data_flow import DataFlow, Phi
from coopdsl.ir import Const, Value, get_pointer_type, ops
from coopdsl.ir.attributes import ReduceKind
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import CoopMat


class ElementKind(IntEnum):
    SPLAT = 0  # all elements may be equal
    LOADED = 1  # each element comes from memory
    COMPUTED = 2


SPLAT, LOADED, COMPUTED = ElementKind
_MIN_LENGTH_BOUND = 16  # a small matrix need not be distributed over all invocations


def compute_max_length(type: CoopMat, subgroup_size: int | None, workgroup_size: int) -> int:
    """Return an upper bound of `GetLength()` on any device, including those that replicate each element twice."""
    is_subgroup = type.scope is MemoryScope.SUBGROUP
    invocation_count = subgroup_size or (8 if type.rows <= 8 else 16) if is_subgroup else workgroup_size
    elements = type.rows * type.columns
    return min(elements, max(_MIN_LENGTH_BOUND, -(-2 * elements // invocation_count)))


def get_element_source(inst: Value, flow: DataFlow) -> Value | None:
    """If `inst` reads one element of a matrix, return that matrix, or the value of the variable that contains it."""
    if inst.op is ops.EXTRACT or inst.op is ops.INDEX:
        return inst.composite if isinstance(inst.composite.type, CoopMat) else None
    if inst.op is ops.LOAD and inst.pointer.op is ops.ELEMENT:
        is_matrix = isinstance(get_pointer_type(inst.pointer.base).pointee, CoopMat)
        return flow.reaching_definitions[inst] if is_matrix else None
    return None


def classify_elements(matrix: Value, flow: DataFlow) -> ElementKind:
    worklist, seen, kind = [matrix], {matrix}, SPLAT
    for value in worklist:
        op = value.op
        if op is ops.MAT_LOAD or op is ops.TENSOR_LOAD:
            kind = LOADED
        elif op is ops.MAT_MAP or (isinstance(value, Phi) and value.is_partial_store):
            return COMPUTED
        elif op is ops.MAT_REDUCE:
            if value.reduction.kind is not ReduceKind.ROW_AND_COLUMN:
                return COMPUTED
        elif op is not ops.SPLAT and not isinstance(value, Const):
            sources = [flow.reaching_definitions[value]] if value in flow.reaching_definitions else value.args
            worklist += [source for source in sources if source not in seen]
            seen.update(sources)
    return kind
