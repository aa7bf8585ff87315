"""Flattens the multidimensional arrays in shared variables that matrices are loaded from or stored to.

A tile that starts at `&rows[0][0]` continues into the following rows. That is valid for a matrix instruction, but the
scalar accesses that it is lowered to must not index past the end of a row.
"""

from math import prod

from coopdsl.ir import Global, Inst, Module, Value, get_base_pointer, get_pointer_type, make_uint, ops, walk_block
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace, GlobalKind
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import U32, Array, Field, Struct, Type, count_components, make_array_type, make_pointer_type
from coopdsl.support.named_tuple import NamedTuple
from coopdsl.target.context import PassContext


class _FlatLocation(NamedTuple):
    """The location of a `type` after flattening. An array begins at index `start` of the flat array at `pointer`."""

    type: Type
    pointer: Value
    start: Value = make_uint(0)

    @property
    def is_changed(self) -> bool:
        return self.type is not get_pointer_type(self.pointer).pointee

    def access_member(self, builder: Builder, member_index: int) -> _FlatLocation:
        return _FlatLocation(
            self.type.get_component_types()[member_index], builder.access_member(self.pointer, member_index)
        )

    def access_element(self, builder: Builder, index: Value) -> _FlatLocation:
        assert isinstance(self.type, Array)
        element_type = self.type.element
        index = builder.apply_op(ops.ADD, self.start, _emit_leaf_count(builder, index, element_type))
        if isinstance(element_type, Array):
            return _FlatLocation(element_type, self.pointer, index)
        return _FlatLocation(element_type, builder.access_element(self.pointer, index))

    def add_offset(self, builder: Builder, count: Value) -> _FlatLocation:
        if isinstance(self.type, Array):
            return self._replace(
                start=builder.apply_op(ops.ADD, self.start, _emit_leaf_count(builder, count, self.type))
            )
        return self._replace(pointer=builder.offset_pointer(self.pointer, count))


def flatten_shared_arrays(module: Module, context: PassContext) -> bool:
    nested = [
        variable
        for variable in module.globals
        if variable.kind is GlobalKind.SHARED and _flatten_type(type := get_pointer_type(variable).pointee) is not type
    ]
    matrix_pointers = (
        [inst.pointer for inst in walk_block(module.entry.body) if inst.op in ops.MATRIX_ACCESSES] if nested else []
    )
    locations: dict[Value, _FlatLocation] = {}
    for old in nested:
        pointee_types = [
            get_pointer_type(pointer).pointee for pointer in matrix_pointers if get_base_pointer(pointer) is old
        ]
        if pointee_types and not any(isinstance(pointee, Array) for pointee in pointee_types):
            type = get_pointer_type(old).pointee
            new = Global(
                GlobalKind.SHARED, old.name, make_pointer_type(_flatten_type(type), AddressSpace.SHARED), old.span
            )
            new.is_volatile = old.is_volatile
            module.globals[module.globals.index(old)] = new
            locations[old] = _FlatLocation(type, new)

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        location = next((locations[operand] for operand in inst.args if operand in locations), None)
        if location is None:
            return None
        if inst.op is ops.LOAD:
            copy = builder.create_variable(location.type)
            _emit_copy(builder, location, copy, is_load=True)
            return builder.emit_load(copy)
        if inst.op is ops.STORE:
            _emit_copy(builder, location, builder.create_variable(location.type, "", inst.stored_value), is_load=False)
            return inst
        if inst.op is ops.MEMBER:
            location = location.access_member(builder, inst.component_index)
        else:
            location = (location.access_element if inst.op is ops.ELEMENT else location.add_offset)(builder, inst.index)
        if not location.is_changed and location.start is make_uint(0):
            return location.pointer
        locations[inst] = location
        return inst

    if locations:
        rewrite_function(module.entry, rewrite_instruction)
    return bool(locations)


def _get_count_and_leaf_type(type: Type) -> tuple[int, Type]:
    """Return the total element count of a possibly nested array, and its innermost element type."""
    lengths = []
    while isinstance(type, Array):
        lengths.append(count_components(type))
        type = type.element
    return prod(lengths), type


def _flatten_type(type: Type) -> Type:
    if isinstance(type, Array):
        count, leaf = _get_count_and_leaf_type(type)
        return make_array_type(_flatten_type(leaf), count)
    if not isinstance(type, Struct):
        return type
    if "flat" not in type.derived:
        fields = [Field(field.name, _flatten_type(field.type)) for field in type.fields]
        is_flat = all(new.type is old.type for new, old in zip(fields, type.fields, strict=True))
        type.derived["flat"] = type if is_flat else Struct(type.name, fields)
    flat: Type = type.derived["flat"]
    return flat


def _emit_leaf_count(builder: Builder, count: Value, type: Type) -> Value:
    return builder.apply_op(ops.MUL, builder.emit_convert(count, U32), make_uint(_get_count_and_leaf_type(type)[0]))


def _emit_copy(builder: Builder, location: _FlatLocation, local: Value, is_load: bool) -> None:
    if isinstance(location.type, Array):
        with builder.create_counted_loop(make_uint(count_components(location.type))) as index:
            _emit_copy(builder, location.access_element(builder, index), builder.access_element(local, index), is_load)
    elif location.is_changed:
        for member_index in range(count_components(location.type)):
            _emit_copy(
                builder,
                location.access_member(builder, member_index),
                builder.access_member(local, member_index),
                is_load,
            )
    else:
        source, target = (location.pointer, local) if is_load else (local, location.pointer)
        builder.emit_store(target, builder.emit_load(source))
