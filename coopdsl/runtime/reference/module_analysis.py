"""Read-only analyses of a module that the executor needs: liveness, captures, written buffers and batch size."""

from collections.abc import Callable

from coopdsl.ir import (
    Block,
    Global,
    Inst,
    Module,
    Value,
    get_base_pointer,
    get_pointer_type,
    get_underlying_buffer,
    ops,
    types,
    walk_block,
)
from coopdsl.ir.enums import AddressSpace, GlobalKind, MemoryScope
from coopdsl.ir.types import CoopMat, Type

_MAX_BATCH_LANES = 1 << 14  # larger arrays fall out of the cache
_MAX_BATCH_BYTES = 1 << 28
_BYTES_PER_SHARED_SCALAR = 40  # including its poison tag and access history


class ModuleAnalysis:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.live_instructions = _find_live_instructions(module.entry.body, _has_effect)
        self.used_values = {arg for inst in self.live_instructions for arg in inst.args}
        # Variables in which a matrix is indexed. They store each invocation's elements, not whole matrices.
        self.indexed_variables = {
            get_base_pointer(inst)
            for inst in self.live_instructions
            if inst.op is ops.ELEMENT and isinstance(get_pointer_type(inst.base).pointee, CoopMat)
        }
        roots = {
            get_base_pointer(inst.pointer) for inst in self.live_instructions if inst.op in ops.WRITES_THROUGH_POINTER
        }
        self.writes_through_addresses = any(get_pointer_type(root).space is AddressSpace.PHYSICAL for root in roots)
        self.written_buffers = {get_underlying_buffer(root) for root in roots if root.op is ops.BUFFER_DATA}
        self.writes_any_buffer = self.writes_through_addresses or not all(
            isinstance(buffer, Global) for buffer in self.written_buffers
        )
        self._captures: dict[Inst, list[Value]] = {}
        self._exit_variables: dict[Inst, list[Value] | None] = {}

    def find_captures(self, inst: Inst) -> list[Value]:
        """Return the instructions outside the callback of `inst` whose results the callback uses."""
        if inst not in self._captures:
            body = [inner for inner in walk_block(inst.blocks[0]) if inner in self.live_instructions]
            definitions = {*body, *inst.blocks[0].params}
            used = dict.fromkeys(arg for inner in body for arg in inner.args)
            self._captures[inst] = [value for value in used if value not in definitions and isinstance(value, Inst)]
        return self._captures[inst]

    def find_exit_variables(self, loop: Inst) -> list[Value] | None:
        """Return the outer variables that `loop`'s exit depends on, or None if it depends on memory that it writes."""
        if loop not in self._exit_variables:
            body = set(walk_block(loop.blocks[0]))
            dependencies = _find_live_instructions(
                loop.blocks[0], lambda inst: inst.op in (ops.WHILE, ops.BREAK, ops.RETURN)
            )
            read = {
                get_base_pointer(inst.pointer) for inst in dependencies & body if inst.op in ops.READS_THROUGH_POINTER
            }
            written = {get_base_pointer(inst.pointer) for inst in body if inst.op in ops.WRITES_THROUGH_POINTER}
            variables = [root for root in read - body if root.op is ops.VAR]
            self._exit_variables[loop] = None if _get_alias_classes(read) & _get_alias_classes(written) else variables
        return self._exit_variables[loop]

    def compute_batch_size(self, invocation_count: int, subgroup_count: int) -> int:
        if self._may_wait_for_other_groups():
            return 1
        footprint = sum(
            _estimate_footprint(_get_stored_type(inst), invocation_count, subgroup_count)
            for inst in self.live_instructions
        )
        for value in self.used_values:
            if isinstance(value, Global) and value.kind is GlobalKind.SHARED:
                footprint += _BYTES_PER_SHARED_SCALAR * types.count_scalars(get_pointer_type(value).pointee)
        return max(1, min(_MAX_BATCH_LANES // invocation_count, _MAX_BATCH_BYTES // max(footprint, 1)))

    def _may_wait_for_other_groups(self) -> bool:
        """Return whether a loop polls a buffer atomically, which could deadlock if workgroups ran in lockstep."""
        loops = [inst for inst in self.live_instructions if inst.op is ops.LOOP]
        polls = {
            inst
            for inst in self.live_instructions
            if inst.op is ops.ATOMIC
            and inst in self.used_values
            and get_pointer_type(inst.pointer).space is not AddressSpace.SHARED
        }
        return bool(polls) and any(inst in polls for loop in loops for inst in walk_block(loop.blocks[0]))


def get_matrix_scope(type: Type) -> MemoryScope | None:
    """Return the widest scope of the cooperative matrices in `type`, or None if it has none."""
    if isinstance(type, CoopMat):
        return type.scope
    if not isinstance(type, types.Array | types.Struct):
        return None
    return min((inner.scope for inner in types.iter_nested_types(type) if isinstance(inner, CoopMat)), default=None)


def _get_stored_type(inst: Inst) -> Type:
    return get_pointer_type(inst).pointee if inst.op is ops.VAR else inst.type


def _estimate_footprint(type: Type, invocation_count: int, subgroup_count: int) -> int:
    """Estimate the bytes that one workgroup needs for a value of `type`."""
    if isinstance(type, CoopMat):
        return 8 * type.rows * type.columns * (subgroup_count if type.scope is MemoryScope.SUBGROUP else 1)
    if isinstance(type, types.Struct):
        return sum(
            _estimate_footprint(component, invocation_count, subgroup_count) for component in type.get_component_types()
        )
    if type.get_component_types():
        return types.count_components(type) * _estimate_footprint(
            types.get_component_type(type), invocation_count, subgroup_count
        )
    return 0 if type is types.VOID else 4 * invocation_count


def _get_alias_classes(pointers: set[Value]) -> set[AddressSpace]:
    """Return the mutable address spaces of `pointers`. A physical pointer may alias storage."""
    spaces = {get_pointer_type(pointer).space for pointer in pointers}
    spaces -= {AddressSpace.LOCAL, AddressSpace.PUSH, AddressSpace.UNIFORM}
    return {space if space is AddressSpace.SHARED else AddressSpace.STORAGE for space in spaces}


def _has_effect(inst: Inst) -> bool:
    return inst.op.effect >= ops.Effect.WRITE and inst.op not in (ops.IF, ops.YIELD, ops.MAT_PREFETCH)


def _find_live_instructions(body: Block, is_root: Callable[[Inst], bool]) -> set[Inst]:
    """Return the instructions that satisfy `is_root` and their dependencies. Stores to unread locals are dead."""
    stores: dict[Value, list[Inst]] = {}
    parents: dict[Inst, Inst] = {}
    pending: list[Value] = []
    for inst in walk_block(body):
        parents.update((inner, inst) for block in inst.blocks for inner in block)
        if inst.op is ops.STORE and (root := get_base_pointer(inst.pointer)).op is ops.VAR:
            if not inst.scalar_access.is_implicit_zero_init:
                stores.setdefault(root, []).append(inst)
        elif is_root(inst):
            pending.append(inst)
    live: set[Inst] = set()
    while pending:
        value = pending.pop()
        if not isinstance(value, Inst) or value in live:
            continue
        live.add(value)
        pending += value.args
        pending += stores.get(value, ())
        pending += (block[-1] for block in value.blocks if block and block[-1].op is ops.YIELD)
        if value in parents:
            pending.append(parents[value])
    return live
