"""Removes handles from variables, where SPIR-V forbids them. A handle is a buffer or a non-local logical pointer.

Store forwarding removes most. Each remaining one is encoded as an array of uints: the id of an access path from a
global, then the indices along that path. An access through an encoded handle branches over the paths that may reach it.
"""

from collections.abc import Callable, Sequence

from coopdsl.ir import (
    Block,
    Const,
    Function,
    Global,
    Inst,
    Module,
    Value,
    get_base_pointer,
    is_logical_pointer,
    make_uint,
    make_zero,
    ops,
    types,
    walk_block,
)
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import U32, VOID, Array, Buffer, Pointer, Struct, Type
from coopdsl.optimiser.scalar_replacement import split_locals
from coopdsl.support.named_tuple import NamedTuple
from coopdsl.target.context import PassContext
from coopdsl.target.environment import make_dynamic_resource_error

_INDEXING_OPS = (ops.ELEMENT, ops.INDEX)
_CARRIER_OPS = (ops.VAR, ops.LOAD, ops.STORE, ops.SELECT, ops.CONSTRUCT, ops.EXTRACT, ops.MEMBER, ops.ELEMENT)


class _AccessPath(NamedTuple):
    root: Value
    steps: tuple[tuple[ops.Op, Type, object], ...] = ()

    @property
    def type(self) -> Type:
        return self.steps[-1][1] if self.steps else self.root.type

    def append_steps(self, steps: Sequence[Inst]) -> _AccessPath:
        added = [(step.op, step.type, step.attr) for step in steps if step.op is not ops.OFFSET]
        return _AccessPath(self.root, (*self.steps, *added))


def split_handle_variables(module: Module, context: PassContext) -> bool:
    """Split one level of the structs and arrays that hold handles, so that store forwarding can remove them."""
    return split_locals(module.entry, _has_handles)


def encode_handles(module: Module, context: PassContext) -> bool:
    """Make the root of every access statically known. Requires a simplified function."""
    if not any(map(_is_opaque, walk_block(module.entry.body))):
        return False
    rewrite_function(module.entry, _HandleEncoder(module.entry).rewrite_instruction)
    return True


def _is_opaque(inst: Inst) -> bool:
    if inst.op is ops.LOAD:
        return _has_handles(get_base_pointer(inst.pointer).type) and _is_local(inst.pointer.type)
    return inst.op is ops.SELECT and _has_handles(inst.type)


def _is_handle(type: Type) -> bool:
    return isinstance(type, Buffer) or (is_logical_pointer(type) and not _is_local(type))


def _is_local(type: Type) -> bool:
    return isinstance(type, Pointer) and type.space is AddressSpace.LOCAL


def _has_handles(type: Type) -> bool:
    """Return whether `type` contains a handle, or points to a local variable that does."""
    if "handles" not in type.derived:
        nested_types = [type.pointee] if isinstance(type, Pointer) and _is_local(type) else type.get_component_types()
        type.derived["handles"] = _is_handle(type) or any(map(_has_handles, nested_types))
    return bool(type.derived["handles"])


def _is_access_step(value: Value) -> bool:
    if value.op in (ops.INDEX, ops.EXTRACT):
        return isinstance(value.composite, Global) and _is_handle(value.type)
    return (value.op in ops.ADDRESSING or value.op is ops.BUFFER_DATA) and _is_handle(value.type)


def _get_access_chain(value: Value) -> tuple[Value, list[Inst]]:
    """Return the origin of the handle `value`, and the steps from there. Each step applies to its first operand."""
    steps: list[Inst] = []
    while isinstance(value, Inst) and _is_access_step(value):
        steps.append(value)
        value = value.args[0]
    return value, steps[::-1]


class _HandleEncoder:
    def __init__(self, function: Function) -> None:
        # The instructions that create, copy or store a handle without dereferencing it, and their original types.
        self.carriers: dict[Value, Type] = {
            inst: inst.type
            for inst in walk_block(function.body)
            if inst.op in _CARRIER_OPS and not _is_access_step(inst) and _has_handles(_get_carried_value(inst).type)
        }
        self.points_to: dict[Value, dict[_AccessPath, None]] = {}
        while sum([self._propagate_paths(inst) for inst in self.carriers if isinstance(inst, Inst)]):
            pass
        paths = dict.fromkeys(path for known_paths in self.points_to.values() for path in known_paths)
        self.path_ids = {path: path_id for path_id, path in enumerate(paths)}
        depth = max((sum(op in _INDEXING_OPS for op, _, _ in path.steps) for path in paths), default=0)
        self.encoded_type = types.make_array_type(U32, 1 + depth)
        self.encoded_structs: dict[Type, Type] = {}

    def _get_paths(self, value: Value) -> list[_AccessPath]:
        """Return the path of every handle that `value`, or the variable that it points into, may hold."""
        origin, steps = _get_access_chain(value)
        if isinstance(origin, Global):
            path = _AccessPath(origin).append_steps(steps)
            return [_create_element_path(origin) if isinstance(path.type, Array) else path]
        paths = self.points_to.get(get_base_pointer(origin), ())
        type = self.carriers.get(origin)
        return [path.append_steps(steps) for path in paths if path.type is type or not steps]

    def _propagate_paths(self, inst: Inst) -> bool:
        """Return whether the result of `inst`, or the variable that it writes, gained a path."""
        known_paths = self.points_to.setdefault(get_base_pointer(inst.pointer) if inst.op is ops.STORE else inst, {})
        previous_count = len(known_paths)
        for arg in inst.args:
            if _has_handles(arg.type):
                known_paths |= dict.fromkeys(self._get_paths(arg))
        return len(known_paths) > previous_count

    def _encode_type(self, type: Type) -> Type:
        if _is_handle(type) or not _has_handles(type):
            return self.encoded_type if _is_handle(type) else type
        if isinstance(type, Pointer):
            return type.replace_pointee(self._encode_type(type.pointee))
        if isinstance(type, Array):
            return types.make_array_type(self._encode_type(type.element), type.length)
        assert isinstance(type, Struct)
        if type not in self.encoded_structs:
            self.encoded_structs[type] = Struct(
                type.name, [types.Field(f.name, self._encode_type(f.type)) for f in type.fields]
            )
        return self.encoded_structs[type]

    def rewrite_instruction(self, builder: Builder, inst: Inst) -> Value | None:
        if inst in self.carriers:
            inst.args = [self._encode_value(builder, arg) for arg in inst.args]
            inst.type = self._encode_type(inst.type)
            return None
        if not inst.args or _get_access_chain(inst.args[0])[0] not in self.carriers:
            return None
        if _is_access_step(inst):
            return inst  # removed: each access emits the steps again
        if not _is_handle(self.carriers.get(inst.args[0], inst.args[0].type)):
            return None

        def emit_access(pointer: Value) -> Value:
            copy = builder.append_op(inst.op, inst.type, [pointer, *inst.args[1:]], inst.attr)
            copy.blocks = inst.blocks
            return copy

        return self._emit_dispatch(builder, inst.args[0], inst.type, emit_access, is_single_use=bool(inst.blocks))

    def _encode_value(self, builder: Builder, value: Value) -> Value:
        if value in self.carriers or not _has_handles(value.type):
            return value
        if isinstance(value, Const):
            return make_zero(self._encode_type(value.type))
        if isinstance(value.type, Array):
            handles = [
                builder.emit_op(ops.INDEX, value.type.element, [value, make_uint(i)])
                for i in range(types.count_components(value.type))
            ]
            return builder.emit_construct(
                self._encode_type(value.type), [self._encode_value(builder, handle) for handle in handles]
            )
        origin, steps = _get_access_chain(value)
        if not isinstance(origin, Global):
            return self._emit_dispatch(
                builder, value, self.encoded_type, lambda handle: self._encode_value(builder, handle)
            )
        if any(step.op is ops.OFFSET for step in steps):
            raise make_dynamic_resource_error(builder.span)
        components: list[Value] = [make_uint(self.path_ids[_AccessPath(origin).append_steps(steps)])]
        components += [builder.emit_convert(step.index, U32) for step in steps if step.op in _INDEXING_OPS]
        return builder.emit_construct(
            self.encoded_type,
            components + [make_uint(0)] * (types.count_components(self.encoded_type) - len(components)),
        )

    def _emit_dispatch(
        self,
        builder: Builder,
        handle: Value,
        type: Type,
        emit_use: Callable[[Value], Value],
        is_single_use: bool = False,
    ) -> Value:
        """Call `emit_use` in a branch for each path that `handle` may have. If `is_single_use`, allow only one."""
        encoded, steps = _get_access_chain(handle)
        paths = [path for path in self.points_to.get(encoded, ()) if path.type is self.carriers[encoded]]
        if not paths or (is_single_use and len(paths) > 1):
            raise make_dynamic_resource_error(builder.span)
        path_id, *indices = builder.extract_components(encoded)

        def emit_path_access(path: _AccessPath) -> Value:
            pointer, remaining = path.root, iter(indices)
            for op, step_type, attr in path.steps:
                pointer = builder.emit_op(
                    op, step_type, [pointer, next(remaining)] if op in _INDEXING_OPS else [pointer], attr
                )
            for step in steps:
                if step.op is ops.OFFSET:
                    pointer = builder.offset_pointer(pointer, step.index)
                else:
                    pointer = builder.emit_op(step.op, step.type, [pointer, *step.args[1:]], step.attr)
            return emit_use(pointer)

        if len(paths) == 1:
            return emit_path_access(paths[0])
        result = None if type is VOID else builder.create_variable(type)
        with builder.insertion_point(builder.block):
            for path in paths:
                branches: Sequence[Block] = [builder.block] * 2
                if path is not paths[-1]:
                    branches = builder.create_branch(
                        builder.apply_op(ops.EQ, path_id, make_uint(self.path_ids[path]))
                    ).blocks
                builder.block = branches[0]
                value = emit_path_access(path)
                if result:
                    builder.emit_store(result, value)
                builder.block = branches[1]
        return builder.emit_load(result) if result else value


def _get_carried_value(inst: Inst) -> Value:
    return inst.stored_value if inst.op is ops.STORE else inst


def _create_element_path(buffers: Global) -> _AccessPath:
    return _AccessPath(buffers, ((ops.INDEX, types.get_component_type(buffers.type), None),))
