"""Removes stores to locals that nothing can read."""

from coopdsl.ir import Block, Inst, Module, Value, get_base_pointer, ops
from coopdsl.target.context import PassContext

_POINTER_OPS = frozenset((*ops.READS_THROUGH_POINTER, *ops.WRITES_THROUGH_POINTER, ops.MAT_PREFETCH))


def remove_dead_stores(module: Module, context: PassContext) -> bool:
    """Remove stores that straight-line code overwrites, or that follow the last read. Leaves dead values."""
    dead: set[Inst] = set()
    depths: dict[Value, int] = {}  # the number of loops and callbacks that enclose each variable
    unread: dict[Value, list[Inst]] = {}
    # For each enclosing loop or callback, the outer variables that it reads; the next iteration may see any store.
    loop_reads: list[set[Value]] = []
    blocks: list[Block] = []

    def scan_block(block: Block) -> None:
        blocks.append(block)
        latest: dict[Value, dict[Value, Inst]] = {}  # by variable, then by pointer
        for inst in block:
            op = inst.op
            if op is ops.VAR:
                depths[inst] = len(loop_reads)
            elif op is ops.STORE:
                if (variable := get_base_pointer(inst.pointer)) in depths:
                    stores = latest.setdefault(variable, {})
                    if inst.pointer in stores:
                        dead.add(stores[inst.pointer])
                    stores[inst.pointer] = inst
                    unread.setdefault(variable, []).append(inst)
            elif not op.is_pure:
                if op in _POINTER_OPS and (variable := get_base_pointer(inst.pointer)) in depths:
                    latest.pop(variable, None)
                    unread.pop(variable, None)
                    if depths[variable] < len(loop_reads):
                        loop_reads[depths[variable]].add(variable)
                if inst.blocks or op.is_control:
                    latest = {}
                    scan_nested_blocks(inst)

    def scan_nested_blocks(inst: Inst) -> None:
        repeats = inst.op is not ops.IF and inst.op is not ops.REGION
        if repeats:
            loop_reads.append(set())
        for inner in inst.blocks:
            scan_block(inner)
        for variable in loop_reads.pop() if repeats else ():
            unread.pop(variable, None)

    scan_block(module.entry.body)
    dead.update(*unread.values())
    for block in blocks if dead else ():
        block[:] = [inst for inst in block if inst not in dead]
    return bool(dead)
