"""Loop-invariant code motion."""

from coopdsl.analysis.effects import can_speculate
from coopdsl.ir import Block, Inst, Module, Value, ops
from coopdsl.optimiser.loops import has_barrier
from coopdsl.target.context import PassContext


def hoist_invariants(module: Module, context: PassContext) -> bool:
    """Hoist the unconditional instructions of each loop that are invariant and safe to speculate.

    A loop with a barrier usually has high register pressure, so it is left to the driver.
    """

    def visit_block(block: Block) -> bool:
        original, changed = block[:], False
        block.clear()
        for inst in original:
            for inner in inst.blocks:
                changed |= visit_block(inner)
            if inst.op is ops.LOOP and not has_barrier(inst):
                block += _extract_invariants(inst.blocks[0])
            block.append(inst)
        return changed or len(block) > len(original)

    return visit_block(module.entry.body)


def _extract_invariants(body: Block) -> list[Inst]:
    remaining: set[Value] = set()
    invariants = []
    for inst in body:
        if remaining.isdisjoint(inst.args) and can_speculate(inst):
            invariants.append(inst)
        else:
            remaining.add(inst)
    body[:] = [inst for inst in body if inst in remaining]
    return invariants
