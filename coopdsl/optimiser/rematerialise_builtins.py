"""Rereads built-in values in each loop that has a barrier, so that values derived from them are not live across it."""

from coopdsl.ir import Block, Inst, Module, Value, ops, walk_block
from coopdsl.optimiser.loops import has_barrier
from coopdsl.target.context import PassContext
lazy from coopdsl.ir.cloning import clone_instructions


def rematerialise_builtin_reads(module: Module, context: PassContext) -> bool:
    """A CPU driver spills every live value at a barrier; on a GPU the read is free. `simplify_module` undoes this."""

    def visit_block(block: Block) -> bool:
        changed = False
        for inst in block:
            if inst.op is ops.LOOP:
                changed |= has_barrier(inst) and _rematerialise_in_loop(inst.blocks[0])
            else:
                for inner in inst.blocks:
                    changed |= visit_block(inner)
        return changed

    return visit_block(module.entry.body)


def _rematerialise_in_loop(body: Block) -> bool:
    insts = list(walk_block(body))
    copies: dict[Value, Value] = {inst: inst for inst in insts}
    reads = Block()
    for inst in insts:
        for arg in inst.args:
            if arg not in copies:
                chain = (arg.composite, arg) if arg.op is ops.EXTRACT else (arg,)
                if chain[0].op is ops.BUILTIN:
                    missing = (value for value in chain if isinstance(value, Inst) and value not in copies)
                    reads += clone_instructions(missing, copies)
        inst.args = [copies.get(arg, arg) for arg in inst.args]
    body[:0] = reads
    return bool(reads)
