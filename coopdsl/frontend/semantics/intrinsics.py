"""Expands calls to library functions marked `[__intrinsic(name, words...)]`.

If `name` has no expander here or in `matrix_intrinsics`, it is the name of an op. The call's arguments then become the
operands, and `ops.parse_attribute` builds the attribute from `words`.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
lazy from typing import Any

from coopdsl.diagnostics import CompileAbort, create_error, format_count
from coopdsl.diagnostics.source import Span, get_span_text
from coopdsl.frontend.semantics import addresses, assignments, coercion, expressions, matrix_intrinsics, typenames
from coopdsl.frontend.semantics.context import FunctionContext
from coopdsl.frontend.semantics.operands import (
    Argument,
    CompositeLValue,
    LValue,
    MemoryLValue,
    Operand,
    ResolvedOverload,
)
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Block, Const, Value, get_pointer_type, make_number, make_uint, ops, scalars, types, walk_block
from coopdsl.ir.attributes import Combiner, ScalarAccess, WaveFold
from coopdsl.ir.enums import AddressSpace, MemoryScope
from coopdsl.ir.layout import get_array_stride, get_component_stride, get_field_layout, get_type_layout
from coopdsl.ir.ops import Op
from coopdsl.ir.types import BOOL, U32, U64, VOID, Buffer, CoopMat, Matrix, Pointer, Scalar, Struct, Type, Vector
from coopdsl.support import limits
lazy from coopdsl.ir import bits

_FORMAT_SPECIFIER_PATTERN = r"(%%|%-?\d{0,3}(?:\.\d{1,3})?s|%)"  # matches a complete `%s`, or the `%` of another


class IntrinsicCall:
    """`arguments` starts with the receiver, if any. Arguments of interface-typed parameters are not converted."""

    def __init__(
        self, context: FunctionContext, overload: ResolvedOverload, arguments: list[Argument], span: Span
    ) -> None:
        self.context: FunctionContext = context
        self.overload = overload
        self.arguments = arguments
        self.span: Span = span
        self.result: Type = overload.result
        self.name, *self.attribute_arguments = _parse_intrinsic_arguments(overload.node)

    def load_argument(self, index: int) -> Value:
        argument = self.arguments[index]
        value = expressions.load_operand(self.context, argument.snapshot or argument.operand, argument.span)
        self.context.span = self.span
        return value

    def load_arguments(self, start: int = 0) -> list[Value]:
        return [self.load_argument(index) for index in range(start, len(self.arguments))]

    def get_type_argument(self, index: int) -> Type:
        """Return the generic argument at `index`, which is a type."""
        type = self.overload.generics[index]
        assert isinstance(type, Type)
        return type

    def get_value_argument(self, index: int) -> Any:
        """Return the generic argument at `index`, which is a constant."""
        value = self.overload.generics[index]
        assert isinstance(value, Const)
        return value.value


@lru_cache(maxsize=256)
def _parse_intrinsic_arguments(node: ast.Function) -> Sequence[Any]:
    words = map(vars, node.modifiers["__intrinsic"].arguments)  # each is a name, a number or a string
    return [_BOOLEAN_LITERALS.get(word["name"], word["name"]) if "name" in word else word["value"] for word in words]


_BOOLEAN_LITERALS = {"true": True, "false": False}


def get_elementwise_op(overload: ResolvedOverload) -> Op | None:
    """Return the element-wise op that `overload` expands to, if any."""
    op = (
        ops.BY_NAME.get(_parse_intrinsic_arguments(overload.node)[0])
        if "__intrinsic" in overload.node.modifiers
        else None
    )
    return op if op and op.is_elementwise else None


def expand_intrinsic(
    context: FunctionContext, overload: ResolvedOverload, arguments: list[Argument], span: Span
) -> Operand:
    call = IntrinsicCall(context, overload, arguments, span)
    context.span = span
    if expander := _EXPANDERS.get(call.name) or matrix_intrinsics.EXPANDERS.get(call.name):
        return expander(call)
    op = ops.BY_NAME[call.name]
    attribute = ops.parse_attribute(op, call.attribute_arguments)
    return (context.emit_op if op.is_pure else context.append_op)(op, call.result, call.load_arguments(), attribute)


def _expand_wave_op(call: IntrinsicCall) -> Value:
    """Expand `[__intrinsic(wave, op_name, words...)]` on a scalar, a vector, or each row of a small matrix."""
    context, (name, *words), (value, *other_operands) = call.context, call.attribute_arguments, call.load_arguments()
    op, element = ops.BY_NAME[name], types.find_element_type(value.type)
    attribute = ops.parse_attribute(op, words)
    if (
        element is None
        or isinstance(value.type, CoopMat)
        or (isinstance(attribute, WaveFold) and not _can_combine(attribute.combiner, element))
    ):
        message = f"`{call.overload.node.name}` does not apply to {context.checker.format_type(value.type)}"
        raise create_error("bad-operands", message, call.arguments[0].span)
    is_vote = op is ops.WAVE_VOTE

    def emit_wave_op(operand: Value) -> Value:
        if isinstance(operand.type, Matrix):
            rows = [emit_wave_op(row) for row in context.extract_components(operand)]
            return (
                reduce(partial(context.apply_op, ops.AND), rows)
                if is_vote
                else context.emit_construct(operand.type, rows)
            )
        return context.append_op(op, BOOL if is_vote else operand.type, [operand, *other_operands], attribute)

    return emit_wave_op(value)


def _can_combine(combiner: Combiner, type: Scalar) -> bool:
    return not type.is_float if combiner in (Combiner.AND, Combiner.OR, Combiner.XOR) else type is not BOOL


def _expand_atomic(call: IntrinsicCall) -> Value:
    """Expand `[__intrinsic(atomic, combiner)]` on a target, its operands, and an optional `out` for the old value."""
    context, combiner, target = (
        call.context,
        ops.parse_attribute(ops.ATOMIC, call.attribute_arguments),
        call.arguments[0],
    )
    assert isinstance(combiner, Combiner)
    lvalue = assignments.require_writable(context, target.operand, target.span, "change")
    if not isinstance(lvalue, MemoryLValue) or lvalue.space is AddressSpace.LOCAL:
        help_text = "use a buffer or `groupshared` memory; a function takes it as a `__ref` parameter"
        raise create_error(
            "bad-operands",
            f"`{get_span_text(target.span)}` is not in a buffer or in shared memory",
            target.span,
            help=help_text,
        )
    type = lvalue.type
    allowed = (
        types.I32,
        U32,
        types.I64,
        U64,
        *([types.F16, types.F32, types.F64] if combiner in _FLOAT_ATOMICS else []),
    )
    if type not in allowed:
        raise create_error(
            "bad-operands",
            f"there is no atomic {combiner.replace('_', ' ')} on {context.checker.format_type(type)}",
            target.span,
        )
    operand_count = 2 if combiner is Combiner.COMPARE_EXCHANGE else 1
    operands = [
        coercion.coerce_operand(context, a.snapshot or a.operand, type, a.span)
        for a in call.arguments[1 : 1 + operand_count]
    ]
    context.span = call.span
    old_value = context.append_op(ops.ATOMIC, type, [lvalue.pointer, *reversed(operands)], combiner)
    for output in call.arguments[1 + operand_count :]:
        assert isinstance(output.operand, Value)
        context.emit_store(
            output.operand,
            coercion.coerce_operand(context, old_value, get_pointer_type(output.operand).pointee, output.span),
        )
    return old_value if call.result is not VOID else Const(VOID, None)


_FLOAT_ATOMICS = (Combiner.ADD, Combiner.MIN, Combiner.MAX, Combiner.EXCHANGE)


def _expand_coherent_access(call: IntrinsicCall) -> Value:
    """Expand a load, or a store if a value is passed, that is coherent at the scope in generic argument 1."""
    context, scope, (pointer, *stored) = call.context, MemoryScope(call.get_value_argument(1)), call.load_arguments()
    if not MemoryScope.DEVICE <= scope <= MemoryScope.QUEUE_FAMILY:
        message = f"an access cannot be coherent at `{types.SCOPE_NAMES.get(scope, scope)}` scope"
        raise create_error("bad-operands", message, call.span)
    lvalue = MemoryLValue(pointer)
    typenames.require_storable(context.checker, lvalue.type, call.span)
    result: Value = Const(VOID, None)
    with context.insertion_point(block := Block()):
        if stored:
            lvalue.emit_store(context, stored[0])
        else:
            result = lvalue.emit_load(context)
    for inst in walk_block(block):
        if inst.op in (ops.LOAD, ops.STORE) and not addresses.is_local_pointer(inst.pointer):
            inst.scalar_access = ScalarAccess(scope)
    context.block += block
    return result


def _expand_bytes_scalar(call: IntrinsicCall) -> MemoryLValue:
    """Return the scalar at a byte offset in a byte-address buffer."""
    return _access_scalar(call.context, call.load_argument(0), call.load_argument(1), call.get_type_argument(0))


def _access_scalar(context: FunctionContext, buffer: Value, offset: Value, type: Type) -> MemoryLValue:
    index = context.apply_op(ops.DIV, offset, make_uint(get_type_layout(type, types.SCALAR_LAYOUT).size))
    return MemoryLValue(context.access_element(context.access_buffer(buffer, type), index))


def _access_bytes(
    context: FunctionContext, buffer: Value, offset: Value, type: Type, layout: types.DataLayout = types.SCALAR_LAYOUT
) -> LValue:
    """Return an l-value of `type` at the byte `offset` in `buffer`. Only scalar alignment is required."""
    if isinstance(type, (Scalar, Pointer)):
        return _access_scalar(context, buffer, offset, type)

    def access_at_offset(byte_offset: int, component_type: Type, inner: types.DataLayout | None = layout) -> LValue:
        return _access_bytes(
            context, buffer, context.apply_op(ops.ADD, offset, make_uint(byte_offset)), component_type, inner or layout
        )

    if isinstance(type, Struct):
        offsets = enumerate(get_type_layout(type, layout).offsets)
        return CompositeLValue(
            type,
            [
                access_at_offset(byte_offset, type.fields[i].type, get_field_layout(type, i, layout))
                for i, byte_offset in offsets
            ],
        )
    stride = get_component_stride(type, layout)
    if isinstance(type, Matrix) and not layout.row_major:
        element_rows = [
            [access_at_offset(c * stride + r * type.element.size, type.element) for c in range(type.columns)]
            for r in range(type.rows)
        ]
        return CompositeLValue(
            type, [CompositeLValue(type.row, row) if len(row) > 1 else row[0] for row in element_rows]
        )
    return CompositeLValue(
        type,
        [
            access_at_offset(index * stride, types.get_component_type(type))
            for index in range(types.count_components(type))
        ],
    )


def _require_plain_data(call: IntrinsicCall, type: Type) -> Type:
    checker = call.context.checker
    typenames.require_storable(checker, type, call.span)
    typenames.reject_handles(checker, type, call.span, "bytes")
    checker.record_type_use(type, call.span, "in a buffer")
    if types.contains_type(type, CoopMat):
        raise CompileAbort  # the layout checks report it
    if types.count_scalars(type) > limits.MAX_VALUE_SCALARS:
        raise create_error(
            "limit",
            f"at most {limits.MAX_VALUE_SCALARS:,} scalars can be loaded, stored or reinterpreted as bytes at once",
            call.span,
        )
    return type


def _expand_bytes_load(call: IntrinsicCall) -> Value:
    return _access_bytes(
        call.context, call.load_argument(0), call.load_argument(1), _require_plain_data(call, call.result)
    ).emit_load(call.context)


def _expand_bytes_store(call: IntrinsicCall) -> Value:
    value = call.load_argument(2)
    _access_bytes(
        call.context, call.load_argument(0), call.load_argument(1), _require_plain_data(call, value.type)
    ).emit_store(call.context, value)
    return Const(VOID, None)


def _expand_buffer_length(call: IntrinsicCall) -> Value:
    return call.context.emit_op(ops.BUFFER_LENGTH, U32, [call.context.access_buffer(call.load_argument(0))])


def _expand_buffer_stride(call: IntrinsicCall) -> Value:
    buffer = call.load_argument(0).type
    assert isinstance(buffer, Buffer)
    return make_uint(get_array_stride(buffer.element, buffer.layout))


def _expand_bit_cast(call: IntrinsicCall) -> Value:
    context, value, target = call.context, call.load_argument(0), call.result
    source, format_type = value.type, context.checker.format_type
    if isinstance(source, CoopMat):
        target = (
            types.replace_element_type(source, target) if isinstance(target, Scalar) and target is not BOOL else target
        )
        if isinstance(target, CoopMat):
            return context.append_op(ops.BITCAST, target, [value]) if target is not source else value
    sizes = [get_type_layout(type, types.SCALAR_LAYOUT).size for type in (source, target)]
    if sizes[0] != sizes[1] or not sizes[0]:
        message = (
            f"`bit_cast` needs types of equal size, but {format_type(source)} has {format_count(sizes[0], 'byte')}"
        )
        message += f" and {format_type(target)} has {sizes[1]}"
        raise create_error("bad-operands", message, call.span)
    _require_plain_data(call, source)
    _require_plain_data(call, target)
    return bits.reinterpret_bits(context, value, target)


def _expand_numeric_limit(call: IntrinsicCall) -> Value:
    type = types.get_element_type(call.get_type_argument(0))
    return make_number(type, scalars.get_bounds(type)[call.attribute_arguments[0]])


def _expand_print(call: IntrinsicCall) -> Value:
    format, *values = call.load_arguments()
    assert isinstance(format, Const)
    segments, widened = re.split(_FORMAT_SPECIFIER_PATTERN, format.value), []
    conversions = (index for index in range(1, len(segments), 2) if segments[index] != "%%")
    for value, argument in zip(values, call.arguments[1:], strict=True):
        index = next(conversions, 0)
        if isinstance(value, Const) and value.type is format.type and index and segments[index].endswith("s"):
            segments[index] = (segments[index] % value.value).replace("%", "%%")  # no device takes a string
        elif isinstance(value.type, (Scalar, Vector)):
            printed = types.replace_element_type(value.type, _get_printed_type(types.get_element_type(value.type)))
            widened.append(coercion.convert_value(call.context, value, printed))
        else:
            raise create_error(
                "bad-operands", f"cannot print {call.context.checker.format_type(value.type)}", argument.span
            )
    return call.context.append_op(ops.PRINT, VOID, widened, "".join(segments))


def _get_printed_type(type: Scalar) -> Scalar:
    if type.bits == 64:
        return type.underlying_type
    return types.F32 if type.is_float else types.I32 if type.is_signed else U32


def _expand_tuple(call: IntrinsicCall) -> Value:
    values = call.load_arguments()
    for value, argument in zip(values, call.arguments, strict=True):
        typenames.require_storable(call.context.checker, value.type, argument.span)
    typenames.check_size(
        type := typenames.create_tuple_type(call.context.checker, [value.type for value in values]), call.span
    )
    return call.context.emit_construct(type, values)


_EXPANDERS: dict[str, Callable[[IntrinsicCall], Operand]] = {
    "wave": _expand_wave_op,
    "atomic": _expand_atomic,
    "coherent": _expand_coherent_access,
    "bytes_scalar": _expand_bytes_scalar,
    "bytes_load": _expand_bytes_load,
    "bytes_store": _expand_bytes_store,
    "buffer_length": _expand_buffer_length,
    "buffer_stride": _expand_buffer_stride,
    "bit_cast": _expand_bit_cast,
    "limit": _expand_numeric_limit,
    "print": _expand_print,
    "tuple": _expand_tuple,
    "address": lambda call: addresses.take_address(call.context, call.arguments[0].operand, call.arguments[0].span),
    "fraction_bits": lambda call: make_number(
        call.result, types.get_element_type(call.get_type_argument(0)).fraction_bits
    ),
}
