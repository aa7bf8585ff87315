"""Removes each barrier that releases shared memory for reuse, if another barrier precedes the next access."""

from collections.abc import Mapping

from coopdsl.ir import Block, Function, Inst, Value, get_base_pointer, ops
from coopdsl.ir.enums import MemoryScope

type AllocationSet = frozenset[Value]
_NO_ALLOCATIONS: AllocationSet = frozenset()
_MEMORY_ACCESS_OPS = (*ops.READS_THROUGH_POINTER, *ops.WRITES_THROUGH_POINTER)


def remove_redundant_barriers(
    function: Function, releases: Mapping[Inst, AllocationSet], scopes: Mapping[Value, MemoryScope]
) -> None:
    """`releases` maps each release barrier to the allocations that it frees; `scopes` has each allocation's scope."""
    wider_than_subgroup = frozenset(
        allocation for allocation, scope in scopes.items() if scope is not MemoryScope.SUBGROUP
    )
    after_construct: dict[Inst, AllocationSet] = {}

    def find_exposed_allocations(block: Block, exposed: AllocationSet, is_final: bool) -> AllocationSet:
        """Return the allocations that may be accessed from the start of `block` before any barrier.

        `exposed` is that set at the end of `block`. Unless `is_final`, release barriers are ignored and none is
        removed.
        """
        redundant = set()
        for inst in reversed(block):
            op = inst.op
            if inst in releases and (not is_final or exposed.isdisjoint(releases[inst])):
                redundant.add(inst)
            elif op is ops.BARRIER:
                scope = inst.barrier.scope
                if inst.barrier.waits and inst.barrier.orders_shared:
                    exposed = exposed & wider_than_subgroup if scope is MemoryScope.SUBGROUP else _NO_ALLOCATIONS
            elif op in _MEMORY_ACCESS_OPS:
                if (root := get_base_pointer(inst.pointer)) in scopes:
                    exposed |= {root}
            elif op is ops.IF:
                exposed = find_exposed_allocations(inst.blocks[0], exposed, is_final) | find_exposed_allocations(
                    inst.blocks[1], exposed, is_final
                )
            elif op is ops.LOOP or op is ops.REGION:
                after_construct[inst] = exposed
                if op is ops.LOOP:
                    exposed = find_exposed_allocations(inst.blocks[0], _NO_ALLOCATIONS, False)
                if op is ops.REGION or is_final:
                    exposed = find_exposed_allocations(inst.blocks[0], exposed, is_final)
            elif op is ops.WHILE:
                exposed |= after_construct[inst.target]
            elif op is ops.BREAK or op is ops.RETURN:
                exposed = after_construct[inst.target] if op is ops.BREAK else _NO_ALLOCATIONS
        if is_final and redundant:
            block[:] = [inst for inst in block if inst not in redundant]
        return exposed

    find_exposed_allocations(function.body, _NO_ALLOCATIONS, True)
