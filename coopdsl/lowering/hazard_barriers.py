"""Keeps matrix loads and stores of overlapping memory in program order.

A matrix access is a single operation of its scope, so the source needs no barrier between two of them. On a device,
the two may assign an element to different invocations. A store therefore gets a leading barrier if an earlier access
may alias it, and a trailing barrier if a later load may read it. Loads get none, which keeps barriers out of read-only
loops.
"""

from coopdsl.ir import (
    Block,
    Function,
    Global,
    Inst,
    get_accessed_matrix_type,
    get_pointer_type,
    get_underlying_buffer,
    ops,
    walk_block,
)
from coopdsl.ir.attributes import Barrier
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace, MemoryScope
from coopdsl.ir.types import VOID
from coopdsl.support.named_tuple import NamedTuple


class _AccessKind(NamedTuple):
    """The properties that decide whether two accesses conflict. Even a long program has few distinct kinds."""

    scope: MemoryScope
    memory: Global | None  # None for a physical pointer
    is_shared: bool
    is_store: bool


type _PendingAccesses = frozenset[_AccessKind]  # the accesses that no barrier has followed yet
_NO_ACCESSES: _PendingAccesses = frozenset()


def insert_hazard_barriers(function: Function, no_alias: bool) -> bool:
    """With `no_alias`, two bindings never overlap."""
    kinds = {inst: _classify_access(inst) for inst in walk_block(function.body) if inst.op in ops.MATRIX_ACCESSES}
    if not any(kind.is_store for kind in kinds.values()):
        return False
    hazards = _HazardAnalysis(kinds, no_alias)
    hazards.visit_block(function.body, _NO_ACCESSES, is_final=True)
    if hazards.needs_trailing_barrier:  # their trailing barriers make some leading ones redundant
        hazards.needs_leading_barrier.clear()
        hazards.visit_block(function.body, _NO_ACCESSES, is_final=True)
    if not hazards.needs_leading_barrier and not hazards.needs_trailing_barrier:
        return False
    for block in [function.body, *(block for inst in walk_block(function.body) for block in inst.blocks)]:
        builder = Builder(Block())
        for inst in block:
            builder.span, builder.calls = inst.span, inst.calls
            if inst in hazards.needs_leading_barrier:
                builder.append_op(ops.BARRIER, VOID, [], _create_barrier(kinds[inst]))
            builder.block.append(inst)
            if kinds.get(inst) in hazards.needs_trailing_barrier:
                builder.append_op(ops.BARRIER, VOID, [], _create_barrier(kinds[inst]))
        block[:] = builder.block
    return True


def _classify_access(access: Inst) -> _AccessKind:
    is_store, memory = access.type is VOID, get_underlying_buffer(access.pointer)
    return _AccessKind(
        get_accessed_matrix_type(access).scope,
        memory if isinstance(memory, Global) else None,
        get_pointer_type(access.pointer).space is AddressSpace.SHARED,
        is_store,
    )


def _create_barrier(kind: _AccessKind) -> Barrier:
    """Conflicting accesses are always in one workgroup, so the barrier needs no device-wide memory scope."""
    return Barrier(kind.scope, orders_shared=kind.is_shared, orders_buffers=not kind.is_shared, is_local=True)


def _apply_barrier(pending: _PendingAccesses, barrier: Barrier) -> _PendingAccesses:
    def is_ordered(access: _AccessKind) -> bool:
        covers_scope = barrier.scope is not MemoryScope.SUBGROUP or access.scope is MemoryScope.SUBGROUP
        orders_memory = barrier.orders_shared if access.is_shared else barrier.orders_buffers
        return barrier.waits and covers_scope and orders_memory

    return frozenset(access for access in pending if not is_ordered(access))


class _HazardAnalysis:
    def __init__(self, kinds: dict[Inst, _AccessKind], no_alias: bool) -> None:
        self.kinds = kinds
        self.no_alias = no_alias
        self.needs_leading_barrier: set[Inst] = set()  # stores that need a barrier before them
        self.needs_trailing_barrier: set[_AccessKind] = set()  # stores that need one after them
        self._pending_at_exit: dict[Inst, _PendingAccesses] = {}

    def has_conflict(self, earlier: _AccessKind, later: _AccessKind) -> bool:
        """Accesses of different scopes need the program's own barrier, as scalar accesses do."""
        if earlier.scope != later.scope or earlier.is_shared != later.is_shared:
            return False
        if earlier.memory is later.memory:
            return True
        return not later.is_shared and not (self.no_alias and earlier.memory and later.memory)

    def visit_block(self, block: Block, pending: _PendingAccesses, is_final: bool) -> _PendingAccesses:
        """Return what is pending at the block's end. Hazards are recorded only if `is_final`."""
        for inst in block:
            op = inst.op
            if kind := self.kinds.get(inst):
                pending = self._visit_access(inst, kind, pending, is_final)
            elif op is ops.BARRIER:
                pending = _apply_barrier(pending, inst.barrier)
            elif op is ops.IF:
                pending = _NO_ACCESSES.union(*(self.visit_block(branch, pending, is_final) for branch in inst.blocks))
            elif op is ops.LOOP or op is ops.REGION:
                self._pending_at_exit[inst] = _NO_ACCESSES
                if op is ops.LOOP:  # add what arrives along the back edge
                    pending |= self.visit_block(inst.blocks[0], pending, is_final=False)
                if op is ops.REGION or is_final:
                    pending = self.visit_block(inst.blocks[0], pending, is_final)
                pending = self._pending_at_exit[inst] | (pending if op is ops.REGION or not is_final else _NO_ACCESSES)
            elif op is ops.WHILE or op is ops.BREAK:
                self._pending_at_exit[inst.target] |= pending
        return pending

    def _visit_access(
        self, inst: Inst, kind: _AccessKind, pending: _PendingAccesses, is_final: bool
    ) -> _PendingAccesses:
        conflicts = [earlier for earlier in pending if self.has_conflict(earlier, kind)] if is_final else []
        if not kind.is_store:
            self.needs_trailing_barrier.update(earlier for earlier in conflicts if earlier.is_store)
        elif conflicts:
            self.needs_leading_barrier.add(inst)
            pending = _apply_barrier(pending, _create_barrier(kind))
        return (
            _apply_barrier(pending, _create_barrier(kind)) if kind in self.needs_trailing_barrier else pending | {kind}
        )
