"""Scalar replacement of aggregates: splits local structs and small arrays into a variable for each component."""

from collections.abc import Callable

from coopdsl.analysis.integers import get_in_bounds_index
from coopdsl.ir import Function, Inst, Module, Value, get_pointer_type, ops, walk_block
from coopdsl.ir.builder import Builder
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import Array, Struct, Type, count_components, count_scalars, get_component_type
from coopdsl.target.context import PassContext

_MAX_COMPONENTS = 64
_MAX_AGGREGATE_SCALARS = 256  # a cooperative matrix counts as one


def is_small_aggregate(type: Type) -> bool:
    return isinstance(type, Array | Struct) and count_scalars(type) <= _MAX_AGGREGATE_SCALARS


def split_aggregates(module: Module, context: PassContext) -> bool:
    """Splits every level of the local structs and arrays that are small enough to live in registers."""
    changed = False
    while split_locals(module.entry, is_small_aggregate):
        changed = True
    return changed


def split_locals(function: Function, is_selected: Callable[[Type], bool]) -> bool:
    """Split one level of each variable with only constant indices whose type passes `is_selected`."""
    candidates: set[Value] = set()
    for inst in walk_block(function.body):
        if inst.op is ops.VAR:
            type = get_pointer_type(inst).pointee
            if isinstance(type, Array | Struct) and 0 < count_components(type) <= _MAX_COMPONENTS and is_selected(type):
                candidates.add(inst)
        elif inst.op is ops.ELEMENT and inst.base in candidates and get_in_bounds_index(inst) is None:
            candidates.discard(inst.base)
    components: dict[Value, list[Inst]] = {}

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        if inst in candidates:
            type = get_pointer_type(inst).pointee
            components[inst] = [
                builder.create_variable(get_component_type(type, index), inst.variable_name)
                for index in range(count_components(type))
            ]
            return inst
        if inst.op is ops.LOAD and (variables := components.get(inst.pointer)):
            return builder.emit_construct(inst.type, [builder.emit_load(variable) for variable in variables])
        if inst.op is ops.STORE and (variables := components.get(inst.pointer)):
            for variable, value in zip(variables, builder.extract_components(inst.stored_value), strict=True):
                builder.emit_store(variable, value)
            return inst
        if inst.op is ops.MEMBER and (variables := components.get(inst.base)):
            return variables[inst.component_index]
        if inst.op is ops.ELEMENT and (variables := components.get(inst.base)):
            return variables[get_in_bounds_index(inst) or 0]
        return None

    return bool(candidates) and rewrite_function(function, rewrite_instruction)
