"""Makes the fields of tensor layouts and views, which are opaque on a device, available to bounds checks."""

from functools import cache

from coopdsl.ir import Const, Function, Inst, Value, make_constant, make_zero, ops, types
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import Array, Field, Pointer, Struct, TensorLayout, TensorView, Type
from coopdsl.lowering.index_expressions import IndexBuilder
from coopdsl.lowering.layout_assignment import get_tensor_operands
from coopdsl.lowering.ops.tensor_address import get_tensor_storage_type, lower_tensor_setter


def attach_tensor_fields(function: Function) -> None:
    """Append to each tensor access an array of uints for its layout, and one for its view.

    Each layout or view becomes a pair of itself and that array, so the array follows it through any variable.
    """

    @cache
    def map_type(type: Type) -> Type:
        if isinstance(type, TensorLayout | TensorView):
            return Struct(type.name, [Field("opaque", type), Field("fields", get_tensor_storage_type(type))])
        if isinstance(type, Pointer) and type.space is AddressSpace.LOCAL:
            return type.replace_pointee(map_type(type.pointee))
        if isinstance(type, Array):
            return types.make_array_type(map_type(type.element), type.length)
        if isinstance(type, Struct) and any(
            map_type(component) is not component for component in type.get_component_types()
        ):
            return Struct(type.name, [Field(field.name, map_type(field.type)) for field in type.fields])
        return type

    def map_constant(value: Value) -> Value:
        if not isinstance(value, Const) or (type := map_type(value.type)) is value.type:
            return value
        return make_zero(type) if value.value is None else make_constant(type, tuple(map(map_constant, value.value)))

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        inst.args = list(map(map_constant, inst.args))
        if inst.op in (ops.TENSOR_LOAD, ops.TENSOR_STORE):
            pairs = get_tensor_operands(inst)
            inst.args[-len(pairs) :] = [builder.emit_extract(pair, index) for index in (0, 1) for pair in pairs]
        elif inst.op in (ops.TENSOR_CREATE, ops.TENSOR_SET) and isinstance(inst.type, TensorLayout | TensorView):
            operands: list[Value] = []
            if inst.op is ops.TENSOR_SET:
                opaque, inst.operand = builder.extract_components(inst.operand)
                operands = [opaque, *inst.arguments]
            original = builder.append_op(inst.op, inst.type, operands, inst.attr)
            array = lower_tensor_setter(IndexBuilder(builder.block, builder.span), inst, inst.type)
            return builder.emit_construct(map_type(inst.type), [original, array])
        inst.type = map_type(inst.type)
        return None

    rewrite_function(function, rewrite_instruction)


def detach_tensor_fields(access: Inst) -> list[Value]:
    """Remove and return the operands that `attach_tensor_fields` appended."""
    first = (len(access.args) + 2) // 2
    fields, access.args = access.args[first:], access.args[:first]
    return fields
