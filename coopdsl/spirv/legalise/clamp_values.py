"""Encodes floating-point clamp values as the bit patterns that tensor layouts hold."""

from coopdsl.diagnostics import create_error
from coopdsl.ir import Inst, Module, Value, get_base_pointer, make_zero, ops, walk_block
from coopdsl.ir.attributes import TensorSetter
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import ClampMode
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import U32, UNSIGNED, Scalar, TensorLayout, Type, contains_type, get_element_type
from coopdsl.target.context import PassContext


def encode_clamp_values(module: Module, context: PassContext) -> bool:
    """Replace each non-uint clamp value by its bits in the component type of the matrix that is loaded."""
    instructions = list(walk_block(module.entry.body))
    clamp_values: dict[Value, Value] = {
        inst: inst.arguments[0] for inst in instructions if _is_clamp_setter(inst) and inst.arguments[0].type is not U32
    }
    if not clamp_values:
        return False
    stored: dict[Value, list[Value]] = {}
    for inst in instructions:
        if inst.op is ops.STORE:
            stored.setdefault(get_base_pointer(inst.pointer), []).append(inst.stored_value)
    loads = [
        inst for inst in instructions if inst.op is ops.TENSOR_LOAD and _has_constant_clamp(inst.tensor_layout.type)
    ]
    origins: dict[Inst, Value] = {load: _find_clamp_origin(load.tensor_layout) for load in loads}
    # A layout that passes through a variable is encoded at its setter, so all its loads need one component type.
    components: dict[Value, Scalar] = {}
    for load in loads:
        component = get_element_type(load.type)
        for setter in _find_reaching_setters(origins[load], stored) if not _is_clamp_setter(origins[load]) else ():
            number = clamp_values.get(setter)
            if (
                number
                and number is not make_zero(number.type)
                and components.setdefault(setter, component) is not component
            ):
                message = f"one clamp value may reach loads of both `{components[setter]}` and `{component}`"
                raise create_error(
                    "type-mismatch", message, load.span, help="call `ClampValue` on the layout at each load"
                )
    for load in loads:
        components.setdefault(origins[load], get_element_type(load.type))

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        if inst in clamp_values:
            inst.arguments = [_encode_bits(builder, inst.arguments[0], components.get(inst))]
        elif origins.get(inst) in clamp_values and components[origins[inst]] is not get_element_type(inst.type):
            layout, bits = (
                inst.tensor_layout,
                _encode_bits(builder, clamp_values[origins[inst]], get_element_type(inst.type)),
            )
            inst.tensor_layout = builder.append_op(
                ops.TENSOR_SET, layout.type, [layout, bits], TensorSetter.CLAMP_VALUE
            )
        return None

    rewrite_function(module.entry, rewrite_instruction)
    return True


def _has_constant_clamp(type: Type) -> bool:
    return isinstance(type, TensorLayout) and type.clamp is ClampMode.CONSTANT


def _is_clamp_setter(value: Value) -> bool:
    return value.op is ops.TENSOR_SET and value.tensor_setter is TensorSetter.CLAMP_VALUE


def _find_clamp_origin(layout: Value) -> Value:
    while layout.op is ops.TENSOR_SET and not _is_clamp_setter(layout):
        layout = layout.operand
    return layout


def _find_reaching_setters(layout: Value, stored: dict[Value, list[Value]]) -> list[Value]:
    """Return the setters whose clamp value may reach `layout` through variables, selects and composites."""
    reached, visited = [layout], {layout}
    for value in reached:
        if not _is_clamp_setter(value):
            sources = stored.get(get_base_pointer(value.pointer), []) if value.op is ops.LOAD else value.args
            unvisited = [
                source
                for source in dict.fromkeys(sources)
                if source not in visited and contains_type(source.type, TensorLayout)
            ]
            visited.update(unvisited)
            reached += unvisited
    return [value for value in reached if _is_clamp_setter(value) and value.type is layout.type]


def _encode_bits(builder: Builder, number: Value, component: Scalar | None) -> Value:
    """`component` is None if no load uses `number`."""
    if component is None or number is make_zero(number.type):
        return make_zero(U32)
    if component.bits == 64:
        message = f"a clamp value has 32 bits, too few for a `{component}` other than 0"
        raise create_error("unsupported", message, builder.span, help="load with 0, and use `MapElement` for the rest")
    return builder.emit_convert(
        builder.emit_bitcast(builder.emit_convert(number, component), UNSIGNED[component.bits]), U32
    )
