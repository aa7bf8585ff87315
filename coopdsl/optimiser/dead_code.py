"""Dead code elimination: removes the instructions that cannot affect observable memory."""

from coopdsl.ir import Block, Function, Inst, Module, Value, get_base_pointer, is_volatile, ops
from coopdsl.target.context import PassContext


def eliminate_dead_code(module: Module, context: PassContext) -> bool:
    return remove_dead_code(module.entry)


def remove_dead_code(function: Function) -> bool:
    """Requires inlined calls. A loop with no effect is assumed to terminate, and is removed."""
    live: set[Value] = set()
    pending: list[Value] = []
    # What becomes live with a value, besides its operands: its parent; a variable's stores; a construct's exits.
    implied: dict[Value | None, list[Inst]] = {}
    parents: dict[Value, Inst] = {}

    def scan_block(block: Block, parent: Inst | None) -> None:
        for inst in block:
            op = inst.op
            if parent:
                parents[inst] = parent
            if op.has_side_effects:
                root = get_base_pointer(inst.pointer) if op is ops.STORE else inst
                (implied.setdefault(root, []) if root.op is ops.VAR else pending).append(inst)
            elif op is ops.RETURN or (op in ops.READS_THROUGH_POINTER and is_volatile(inst.pointer)):
                pending.append(inst)
            elif op is ops.BREAK or op is ops.WHILE or op is ops.YIELD:
                implied.setdefault(parent if op is ops.YIELD else inst.target, []).append(inst)
            for inner in inst.blocks:
                scan_block(inner, inst)

    def sweep_block(block: Block) -> bool:
        original_length = len(block)
        block[:] = [inst for inst in block if inst in live]
        return sum([sweep_block(inner) for inst in block for inner in inst.blocks], original_length - len(block)) > 0

    scan_block(function.body, None)
    while pending:
        value = pending.pop()
        if value not in live:
            live.add(value)
            pending += value.args
            if value in implied:
                pending += implied[value]
            if value in parents:
                pending.append(parents[value])
    return sweep_block(function.body)
