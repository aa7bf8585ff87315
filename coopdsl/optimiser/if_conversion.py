"""If-conversion: replaces small branches that only assign local variables by selects."""

from coopdsl.analysis.effects import can_speculate
from coopdsl.ir import Block, Inst, Module, Value, get_base_pointer, get_pointer_type, ops
from coopdsl.ir.builder import Builder
from coopdsl.ir.types import SMALL_FLOATS, Scalar, Vector, get_element_type
from coopdsl.target.context import PassContext

_MAX_ARM_LENGTH = 8
_EXPENSIVE_OPS = frozenset((*ops.TRANSCENDENTAL, ops.DIV, ops.REM))


def convert_branches_to_selects(module: Module, context: PassContext) -> bool:
    """Leaves stores to forward."""
    changed = False

    def visit_block(block: Block) -> None:
        nonlocal changed
        original = block[:]
        block.clear()
        # A variable that only one arm assigns may be uninitialised, so the other arm needs a known value, not a load.
        known_values: dict[Value, Value] = {}
        for inst in original:
            for inner in inst.blocks:
                visit_block(inner)
            if inst.op is ops.IF and _convert_branch(Builder(block, inst.span), inst, known_values):
                changed = True
                continue
            if inst.blocks:
                known_values = {}
            elif inst.op is ops.STORE and inst.pointer.op is ops.VAR:
                known_values[inst.pointer] = inst.stored_value
            elif inst.op in ops.WRITES_THROUGH_POINTER:
                known_values.pop(get_base_pointer(inst.pointer), None)
            elif inst.op is ops.LOAD and inst.pointer.op is ops.VAR:
                known_values[inst.pointer] = inst
            block.append(inst)

    visit_block(module.entry.body)
    return changed


def _convert_branch(builder: Builder, branch: Inst, known_values: dict[Value, Value]) -> bool:
    if max(map(len, branch.blocks)) > _MAX_ARM_LENGTH:
        return False
    insts = [inst for arm in branch.blocks for inst in arm]
    if not all(_is_numeric_store(inst) or (inst.op not in _EXPENSIVE_OPS and can_speculate(inst)) for inst in insts):
        return False
    if_true, if_false = ({i.pointer: i.stored_value for i in arm if i.op is ops.STORE} for arm in branch.blocks)
    if not all(variable in known_values for variable in if_true.keys() ^ if_false.keys()):
        return False
    builder.block += [inst for inst in insts if inst.op is not ops.STORE]
    for variable in if_true | if_false:
        values = [arm.get(variable) or known_values[variable] for arm in (if_true, if_false)]
        known_values[variable] = builder.apply_op(ops.SELECT, branch.condition, *values)
        builder.emit_store(variable, known_values[variable])
    return True


def _is_numeric_store(inst: Inst) -> bool:
    if inst.op is not ops.STORE or inst.pointer.op is not ops.VAR:
        return False
    type = get_pointer_type(inst.pointer).pointee
    return isinstance(type, Scalar | Vector) and get_element_type(type) not in SMALL_FLOATS
