"""Redirects reads of a local copy to the buffer that it was copied from, so that the copy becomes dead.

`let block = weights[i]` or a method call copies an entire block. With a run-time index into one of its arrays, a driver
must load all of it and keep it in private memory.
"""

from collections import Counter

from coopdsl.analysis.effects import is_coherent
from coopdsl.ir import (
    Block,
    Function,
    Inst,
    Module,
    Value,
    get_base_pointer,
    get_pointer_type,
    make_uint,
    ops,
    walk_block,
)
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import Array, Matrix, Scalar, Struct, Vector
from coopdsl.support.named_tuple import NamedTuple
from coopdsl.target.context import PassContext

# Push constants are excluded, since they allow only a uniform index.
_BUFFER_SPACES = (AddressSpace.STORAGE, AddressSpace.PHYSICAL, AddressSpace.UNIFORM)
type AccessPath = tuple[int | Value, ...]  # a member index or an element index for each step


class _Origin(NamedTuple):
    """The address that a value was read from. `memory_version` counts the preceding writes that may change a buffer."""

    root: Value
    path: AccessPath
    memory_version: int


def eliminate_buffer_copies(module: Module, context: PassContext) -> bool:
    """Leaves dead copies."""
    replacements = _OriginAnalysis(module.entry).replacements
    new_loads: dict[Value, Value] = {}

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        if inst not in replacements:
            return None
        source = replacements[inst]
        if isinstance(source, Inst):
            return new_loads[source]
        pointer = new_loads.get(source.root, source.root)
        for step in source.path:
            if isinstance(step, int):
                pointer = builder.access_member(pointer, step)
            else:
                pointer = builder.access_element(pointer, new_loads.get(step, step))
        return new_loads.setdefault(inst, builder.emit_load(pointer))

    return bool(replacements) and rewrite_function(module.entry, rewrite_instruction)


class _OriginAnalysis:
    def __init__(self, function: Function) -> None:
        self.store_counts = Counter(
            get_base_pointer(inst.pointer)
            for inst in walk_block(function.body)
            if inst.op in ops.WRITES_THROUGH_POINTER
        )
        self.memory_version = 0
        self.values: dict[Value, _Origin] = {}
        self.variables: dict[Value, _Origin] = {}
        self.available_reads: dict[_Origin, Inst] = {}
        self.replacements: dict[Inst, _Origin | Inst] = {}  # each read's origin, or an earlier read of it
        self._scan_block(function.body)

    def _scan_block(self, block: Block) -> None:
        declared: set[Value] = set()  # a store in the declaring block dominates all later uses
        outer_read_count = len(self.available_reads)
        for inst in block:
            op = inst.op
            if op is ops.VAR:
                declared.add(inst)
            elif op is ops.LOAD:
                self._visit_load(inst)
            elif op is ops.CONSTRUCT:
                self._visit_construct(inst)
            elif op is ops.EXTRACT and (aggregate := self.values.get(inst.composite)):
                step = _get_path_step(inst.composite, inst.component_index)
                self.values[inst] = component = aggregate._replace(path=(*aggregate.path, step))
                if not isinstance(inst.composite.type, Vector):
                    self._record_replacement(inst, component)
            elif _may_change_buffers(inst):
                self.memory_version += 1
            elif op is ops.STORE and inst.pointer in declared:
                self._record_store(inst.pointer, self.values.get(inst.stored_value))
            elif inst.blocks:
                if op is not ops.IF and op is not ops.REGION:  # a later iteration follows all writes of the body
                    self.memory_version += any(map(_may_change_buffers, walk_block(inst.blocks[0])))
                for inner in inst.blocks:
                    self._scan_block(inner)
                if op is ops.LOOP and inst.loop_hint is LoopHint.ARRAY_COPY:
                    self._visit_copy_loop(inst, declared)
        for _ in range(len(self.available_reads) - outer_read_count):
            self.available_reads.popitem()

    def _record_store(self, variable: Value, origin: _Origin | None) -> None:
        if origin and self.store_counts[variable] == 1:
            self.variables[variable] = origin

    def _record_replacement(self, read: Inst, origin: _Origin) -> None:
        if origin.memory_version == self.memory_version and isinstance(read.type, Scalar | Vector):
            first = self.available_reads.setdefault(origin, read)
            self.replacements[read] = origin if first is read else first

    def _visit_load(self, inst: Inst) -> None:
        root, path = _decompose_pointer(inst.pointer)
        if root in self.variables:
            aggregate = self.variables[root]
            self.values[inst] = aggregate._replace(path=aggregate.path + path)
            self._record_replacement(inst, self.values[inst])
        elif get_pointer_type(root).space in _BUFFER_SPACES and not is_coherent(inst):
            self.values[inst] = _Origin(root, path, self.memory_version)

    def _visit_construct(self, inst: Inst) -> None:
        components = inst.arguments
        first = self.values.get(components[0]) if isinstance(inst.type, Array | Struct) and components else None
        if first:
            aggregate = first._replace(path=first.path[:-1])
            if all(
                self.values.get(component) == aggregate._replace(path=(*aggregate.path, _get_path_step(inst, index)))
                for index, component in enumerate(components)
            ):
                self.values[inst] = aggregate

    def _visit_copy_loop(self, loop: Inst, declared: set[Value]) -> None:
        for inst in loop.blocks[0]:
            if inst.op is ops.STORE and inst.pointer.op is ops.ELEMENT:
                variable, index, element = inst.pointer.base, inst.pointer.index, self.values.get(inst.stored_value)
                if variable in declared and element and element.path[-1:] == (index,):
                    self._record_store(variable, element._replace(path=element.path[:-1]))


def _get_path_step(aggregate: Value, index: int) -> int | Value:
    return index if isinstance(aggregate.type, Struct) else make_uint(index)


def _decompose_pointer(pointer: Value) -> tuple[Value, AccessPath]:
    """Stops at a small matrix, which may be column-major."""
    path: AccessPath = ()
    while pointer.op in (ops.MEMBER, ops.ELEMENT) and not isinstance(get_pointer_type(pointer.base).pointee, Matrix):
        path = (pointer.component_index if pointer.op is ops.MEMBER else pointer.index, *path)
        pointer = pointer.base
    return pointer, path


def _may_change_buffers(inst: Inst) -> bool:
    """Bindings may alias, and a barrier or an atomic makes other invocations' stores visible."""
    if inst.op is ops.STORE or inst.op is ops.MAT_STORE:
        return get_pointer_type(inst.pointer).space not in (AddressSpace.LOCAL, AddressSpace.SHARED)
    return inst.op.has_side_effects
