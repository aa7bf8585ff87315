"""Marks the loops that lowering emits for unrolling by the driver, which keeps the module small.

An array stays in registers only if every loop that indexes it is unrolled. Above the instruction budget it would spill
anyway, and the driver would take minutes to compile it.
"""

from coopdsl.ir import Block, Inst, ops
from coopdsl.ir.attributes import LoopHint

_INSTRUCTION_BUDGET = 32_000  # instructions, for one nest of loops
_SLOW_INSTRUCTION_BUDGET = 2_000
# On a CPU, each of these becomes many instructions.
_SLOW_COSTS = {ops.MAT_MULADD: 400, ops.MAT_LOAD: 50, ops.MAT_STORE: 50}


class UnrollPolicy:
    def __init__(self, is_slow: bool) -> None:
        self.budget, self.costs = (_SLOW_INSTRUCTION_BUDGET, _SLOW_COSTS) if is_slow else (_INSTRUCTION_BUDGET, {})
        self.unrolled_sizes: dict[Inst, int] = {}

    def mark_if_within_budget(self, loop: Inst, count: int) -> None:
        """Call this for inner loops before outer ones."""
        size = count * self._estimate_size(loop.blocks[0])
        if size <= self.budget:
            loop.loop_hint, self.unrolled_sizes[loop] = LoopHint.DRIVER_UNROLL, size

    def _estimate_size(self, block: Block) -> int:
        return sum(
            self.unrolled_sizes.get(inst) or self.costs.get(inst.op, 1) + sum(map(self._estimate_size, inst.blocks))
            for inst in block
        )
