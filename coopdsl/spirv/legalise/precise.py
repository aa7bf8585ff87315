"""Marks the floating-point arithmetic that feeds a `precise` variable, so that drivers evaluate it as written."""

from collections import defaultdict

from coopdsl.ir import Block, Function, Inst, Module, Value, get_base_pointer, get_pointer_type, ops, walk_block
from coopdsl.ir.attributes import Precision
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import CoopMat, find_element_type
from coopdsl.target.context import PassContext

_TRACKED_SPACES = (AddressSpace.LOCAL, AddressSpace.SHARED)


def propagate_precise(module: Module, context: PassContext) -> bool:
    """Remove each `precise` marker, and set `precision` on the arithmetic in its backward slice.

    Requires resolved handles. Fusion and lowering rebuild matrix arithmetic, so a matrix in the slice makes the whole
    module precise.
    """
    markers = [inst for inst in walk_block(module.entry.body) if inst.op is ops.PRECISE]
    if not markers:
        return False
    for value in _compute_backward_slice(module.entry, markers):
        if isinstance(value.type, CoopMat):
            module.is_precise = True
        elif isinstance(value, Inst) and value.op.is_elementwise and value.op.typing is ops.Typing.SAME:
            if (element := find_element_type(value.type)) and element.is_float:
                value.precision = Precision.NO_CONTRACTION
    return rewrite_function(module.entry, lambda _, inst: inst.operand if inst.op is ops.PRECISE else None)


def _compute_backward_slice(function: Function, markers: list[Inst]) -> set[Value]:
    """Flow-insensitive: a local or shared variable depends on every write to it."""
    dependencies: defaultdict[Value, list[Value]] = defaultdict(list)  # in addition to the operands

    def scan_block(block: Block, parent: Inst | None) -> None:
        for inst in block:
            if parent:
                dependencies[inst].append(parent)
                if inst.op in (ops.BREAK, ops.WHILE, ops.YIELD):
                    dependencies[parent if inst.op is ops.YIELD else inst.target].append(inst)
            if inst.op in ops.WRITES_THROUGH_POINTER and get_pointer_type(inst.pointer).space in _TRACKED_SPACES:
                dependencies[get_base_pointer(inst.pointer)].append(inst)
            for nested_block in inst.blocks:
                scan_block(nested_block, inst)

    scan_block(function.body, None)
    visited: set[Value] = set()
    worklist: list[Value] = [*markers]
    while worklist:
        if (value := worklist.pop()) not in visited:
            visited.add(value)
            worklist += [*value.args, *dependencies[value]]
    return visited
