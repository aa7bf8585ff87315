"""Traversal of the IR, and questions about single values and blocks."""

from collections.abc import Iterable, Iterator

from coopdsl.diagnostics.source import Span
from coopdsl.ir import ops
from coopdsl.ir.enums import AddressSpace, MemoryScope
from coopdsl.ir.nodes import (
    Block,
    Const,
    Global,
    Inst,
    Value,
)
from coopdsl.ir.types import (
    VOID,
    CoopMat,
    Pointer,
    Type,
)

_PRODUCTS_PER_ELEMENT = 8


def walk_block(block: Block) -> Iterator[Inst]:
    """Every instruction, in order, each before those nested in it."""
    pending = [iter(block)]
    while pending:
        for inst in pending[-1]:
            yield inst
            if inst.blocks:
                pending += map(iter, reversed(inst.blocks))
                break
        else:
            pending.pop()


def list_call_sites(inst: Inst) -> list[Span]:
    """The calls that led to an inlined instruction, innermost first."""
    sites, chain = [], inst.calls
    while chain:
        sites.append(chain[0])
        chain = chain[1]
    return sites


def get_base_pointer(pointer: Value) -> Value:
    """The variable, global, buffer contents or physical address that a chain of addressing ops starts from."""
    while pointer.op in ops.ADDRESSING:
        pointer = pointer.base
    return pointer


def get_underlying_buffer(pointer: Value) -> Value:
    """The global that holds a pointer's buffer; for any other pointer, its root."""
    root = get_base_pointer(pointer)
    while root.op in (ops.BUFFER_DATA, ops.INDEX, ops.EXTRACT):
        root = root.handle if root.op is ops.BUFFER_DATA else root.composite
    return root


def is_volatile(pointer: Value) -> bool:
    variable = get_underlying_buffer(pointer)
    return isinstance(variable, Global) and variable.is_volatile


def get_accessed_matrix_type(access: Inst) -> CoopMat:
    """The type that a matrix or tensor access loads or stores."""
    return get_matrix_type(access.stored_value if access.type is VOID else access)


def get_pointer_type(value: Value) -> Pointer:
    assert isinstance(value.type, Pointer), value.type
    return value.type


def get_matrix_type(value: Value) -> CoopMat:
    assert isinstance(value.type, CoopMat), value.type
    return value.type


def is_logical_pointer(type: Type) -> bool:
    return isinstance(type, Pointer) and type.space is not AddressSpace.PHYSICAL


def is_pure(inst: Value) -> bool:
    """Whether the operands alone decide the result."""
    if inst.op is ops.LOAD:
        return get_pointer_type(inst.pointer).space in (AddressSpace.PUSH, AddressSpace.UNIFORM)
    return inst.op is not None and inst.op.is_pure


def get_convergence_scope(inst: Inst) -> MemoryScope | None:
    """The scope whose invocations must execute `inst` together."""
    convergence = inst.op.convergence
    if convergence is ops.Convergence.MATRIX:
        matrix = inst.prefetch.matrix if inst.op is ops.MAT_PREFETCH else inst.type
        if matrix is VOID:
            matrix = inst.stored_value.type
        return matrix.scope if isinstance(matrix, CoopMat) else None
    if convergence is ops.Convergence.BARRIER:
        return inst.barrier.scope
    return MemoryScope.SUBGROUP if convergence is ops.Convergence.ACTIVE_LANES else None


def is_terminated(block: Block) -> bool:
    """Whether control cannot reach the end of the block."""
    if not block:
        return False
    last = block[-1]
    if last.op is ops.IF:
        return all(map(is_terminated, last.blocks))
    if last.op is ops.LOOP or (last.op is ops.REGION and is_terminated(last.blocks[0])):
        return not any(inst.op in (ops.BREAK, ops.WHILE) and inst.target is last for inst in walk_block(last.blocks[0]))
    return last.op is ops.BREAK or last.op is ops.RETURN


def estimate_matrix_work(insts: Iterable[Inst]) -> int:
    """In scalar products. A CPU driver generates code for each, and for each element that any other op visits."""
    work = 0
    for inst in walk_block(Block(insts)):
        type = inst.stored_value.type if inst.op is ops.MAT_STORE or inst.op is ops.TENSOR_STORE else inst.type
        if isinstance(type, CoopMat) and inst.op is not ops.LOAD:
            products_per_element = (
                get_matrix_type(inst.left).columns if inst.op is ops.MAT_MULADD else _PRODUCTS_PER_ELEMENT
            )
            work += type.rows * type.columns * products_per_element
    return work


def uses_coordinates(map_inst: Inst) -> bool:
    row, column = map_inst.blocks[0].params[:2]
    return any(row in inst.args or column in inst.args for inst in walk_block(map_inst.blocks[0]))


def get_splat_value(matrix: Value) -> Value | None:
    """The scalar in every element, if a matrix is known to have one."""
    if isinstance(matrix, Const) and isinstance(matrix.type, CoopMat):
        scalar: Const = matrix.value
        return scalar
    return matrix.operand if matrix.op is ops.SPLAT else None
