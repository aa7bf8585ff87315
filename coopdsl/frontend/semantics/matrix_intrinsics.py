"""Expands the library's matrix and tensor intrinsics. `layout_checks` validates their shapes and uses."""

from collections.abc import Callable

from coopdsl.diagnostics import create_error, format_count
from coopdsl.diagnostics.source import get_span_text
from coopdsl.frontend.semantics import coercion, constants, typenames
from coopdsl.frontend.semantics.operands import Argument, MemoryLValue, Operand, TargetTypedOperand
from coopdsl.ir import Value, get_matrix_type, get_pointer_type, make_uint, make_zero, ops, types
from coopdsl.ir.attributes import PLAIN_ACCESS, MatrixAccess, MatrixPrefetch, ReduceKind, Reduction, TensorSetter
from coopdsl.ir.enums import AddressSpace, MatrixLayout, MatrixUse, MemoryScope
from coopdsl.ir.types import BOOL, U32, U64, VOID, Array, Buffer, CoopMat, Pointer, Scalar, Type, Vector
lazy from coopdsl.frontend.semantics import callables
lazy from coopdsl.frontend.semantics.intrinsics import IntrinsicCall
lazy from coopdsl.ir import saturation


def _get_owner_type(call: IntrinsicCall) -> CoopMat:
    type = call.overload.symbol.scope.owner
    assert isinstance(type, CoopMat)
    return type


def _load_offset_or_stride(call: IntrinsicCall, index: int) -> Value:
    """Return argument `index` as a `uint`, or as a `uint64_t` if it has 64 bits."""
    value = call.load_argument(index)
    is_wide = isinstance(value.type, Scalar) and value.type.is_integer and value.type.bits == 64
    return coercion.coerce_operand(call.context, value, U64 if is_wide else U32, call.arguments[index].span)


def _emit_base_pointer(
    call: IntrinsicCall,
    argument_index: int,
    offset: Value,
    component: Scalar,
    is_write: bool,
    allows_any_pointee: bool = False,
) -> Value:
    """Return a pointer to element `offset` of the buffer, array or pointer in argument `argument_index`."""
    context, format_type = call.context, call.context.checker.format_type
    operand, span = call.arguments[argument_index].operand, call.arguments[argument_index].span
    type = getattr(operand, "type", VOID)
    if isinstance(type, Buffer) and not type.is_uniform:
        pointer = context.access_element(
            context.access_buffer(call.load_argument(argument_index), component if type.kind == "bytes" else None),
            offset,
        )
    elif isinstance(type, Pointer):
        start = call.load_argument(argument_index)
        pointer = context.offset_pointer(
            context.emit_bitcast(start, type.replace_pointee(component)) if type.pointee is VOID else start, offset
        )
    elif (
        isinstance(operand, MemoryLValue)
        and isinstance(type, Array)
        and operand.space in (AddressSpace.SHARED, AddressSpace.STORAGE, AddressSpace.PHYSICAL)
    ):
        pointer = context.access_element(operand.pointer, offset)
    else:
        actual_description = "an invocation-private array" if isinstance(type, Array) else format_type(type)
        help_text = (
            "declare it `groupshared`; a function takes it as a `groupshared` parameter"
            if isinstance(type, Array)
            else ""
        )
        message = f"expected a buffer, shared memory or a pointer, but `{get_span_text(span)}` is {actual_description}"
        raise create_error("matrix-memory", message, span, help=help_text)
    pointer_type = get_pointer_type(pointer)
    if is_write and not pointer_type.is_writable:
        message = f"cannot store a matrix to `{get_span_text(span)}`, which is read-only"
        raise create_error(
            "read-only",
            message,
            span,
            label=f"this is {format_type(type)}",
            help="the writable kinds of buffer start with `RW`",
        )
    pointee = pointer_type.pointee
    if allows_any_pointee:
        return pointer
    if not isinstance(pointee, (Scalar, Vector)) or types.get_element_type(pointee) is BOOL:
        help_text = "pass one row of it, as `array[row]`" if isinstance(pointee, Array) else ""
        raise create_error(
            "matrix-memory",
            f"matrix memory must hold numeric scalars or vectors, not {format_type(pointee)}",
            span,
            help=help_text,
        )
    if (
        isinstance(pointee, Scalar)
        and pointer_type.space is not AddressSpace.SHARED
        and pointee not in (component, _BIT_COMPATIBLE_TYPES.get(component))
    ):
        message = f"`{get_span_text(span)}` holds `{pointee}`, but the matrix's component is `{component}`"
        help_text = "use a matrix of the memory's type and cast it; to reinterpret the bits, use a `ByteAddressBuffer`"
        raise create_error("matrix-memory", message, span, help=help_text)
    return pointer


_BIT_COMPATIBLE_TYPES = {types.TF32: types.F32, types.F32: types.TF32}


def _load_strided_operands(
    call: IntrinsicCall, start: int, component: Scalar, is_write: bool
) -> tuple[list[Value], MemoryScope | None]:
    """Return the pointer, stride and bounds, and the coherence scope, for the variant that the intrinsic names."""
    variant = call.attribute_arguments[0]
    has_offset = variant != "at_pointer"
    offset = _load_offset_or_stride(call, start + 1) if has_offset else make_uint(0)
    stride = _load_offset_or_stride(call, start + 1 + has_offset)
    extra_arguments = call.load_arguments(start + 2 + has_offset)
    operands = [_emit_base_pointer(call, start, offset, component, is_write), stride]
    if variant == "coherent":
        scope = constants.require_constant(extra_arguments[0], call.arguments[-1].span, "the scope").value
        return operands, MemoryScope(scope)
    return operands + extra_arguments, None


def _expand_load(call: IntrinsicCall) -> Value:
    assert isinstance(call.result, CoopMat)
    layout = call.get_value_argument(call.attribute_arguments[1] if len(call.attribute_arguments) > 1 else 0)
    operands, scope = _load_strided_operands(call, 0, call.result.element, is_write=False)
    return call.context.append_op(ops.MAT_LOAD, call.result, operands, MatrixAccess(MatrixLayout(layout), scope))


def _expand_store(call: IntrinsicCall) -> Value:
    matrix = call.load_argument(0)
    (pointer, *extra_arguments), scope = _load_strided_operands(call, 1, _get_owner_type(call).element, is_write=True)
    access = MatrixAccess(MatrixLayout(call.get_value_argument(0)), scope)
    return call.context.append_op(ops.MAT_STORE, VOID, [pointer, matrix, *extra_arguments], access)


def _expand_prefetch(call: IntrinsicCall) -> Value:
    operands, _ = _load_strided_operands(call, 0, _get_owner_type(call).element, is_write=False)
    if not 0 <= call.get_value_argument(1) <= 3:
        raise create_error("generic-arguments", "the cache level must be from 0 (the nearest) to 3", call.span)
    prefetch = MatrixPrefetch(
        MatrixLayout(call.get_value_argument(0)), call.get_value_argument(1), _get_owner_type(call)
    )
    return call.context.append_op(ops.MAT_PREFETCH, VOID, operands, prefetch)


def _expand_multiply_add(call: IntrinsicCall) -> Value:
    a, b, c = call.load_arguments()
    element, is_saturating = (
        (call.get_type_argument(0), bool(call.get_value_argument(1)))
        if call.overload.generics
        else (get_matrix_type(c).element, False)
    )
    _check_redundant_generic_arguments(call, *map(get_matrix_type, (a, b, c)))
    inst = call.context.append_op(
        ops.MAT_MULADD, types.replace_element_type(c.type, types.get_element_type(element)), [a, b, c], is_saturating
    )
    call.context.checker.operand_spans[inst] = [argument.span for argument in call.arguments]
    return inst


def _check_redundant_generic_arguments(call: IntrinsicCall, a: CoopMat, b: CoopMat, c: CoopMat) -> None:
    """Check that the explicit arguments of `coopMatMulAdd<T, saturate, U, V, W, S, M, K, N>` match the operands."""
    actual = {"U": a.element, "V": b.element, "W": c.element, "S": a.scope, "M": a.rows, "K": a.columns, "N": b.columns}
    for (name, inferred), operand in zip(actual.items(), call.overload.explicit_generic_arguments[2:], strict=False):
        constant = constants.evaluate_constant(operand) if isinstance(operand, Value) else None
        if (explicit := constant.value if constant else operand) != inferred and (
            constant or isinstance(operand, Type)
        ):
            message = f"the generic argument `{name}` is written as {explicit}, but for these operands it is {inferred}"
            help_text = "the optional generic arguments are the three component types, the scope, M, K and N"
            raise create_error(
                "muladd-shape" if name in "MKN" else "generic-arguments", message, call.span, help=help_text
            )


def _expand_copy(call: IntrinsicCall) -> Value:
    converted = coercion.cast_operand(
        call.context, call.load_argument(1), _get_owner_type(call), call.span, call.arguments[1].span
    )
    return call.context.append_op(ops.STORE, VOID, [call.load_argument(0), converted], PLAIN_ACCESS)


def _get_reshaped_type(call: IntrinsicCall, rows: int, columns: int, use: MatrixUse) -> CoopMat:
    source = _get_owner_type(call)
    type = types.make_coopmat_type(source.element, source.scope, rows, columns, use, source.is_opencl)
    call.context.checker.record_type_use(type, call.span)
    return type


def _expand_reduction(call: IntrinsicCall) -> Value:
    kind, source = ReduceKind(call.attribute_arguments[0]), _get_owner_type(call)
    if kind is ReduceKind.TWO_BY_TWO:
        rows, columns = max(1, source.rows // 2), max(1, source.columns // 2)
    else:
        rows = source.rows if kind is ReduceKind.ROW else call.get_value_argument(0)
        columns = source.columns if kind is ReduceKind.COLUMN else call.get_value_argument(-1)
    matrix, callback = call.load_argument(0), Argument(call.load_argument(1), call.arguments[1].span)
    inst = call.context.append_op(
        ops.MAT_REDUCE, _get_reshaped_type(call, rows, columns, MatrixUse.ACCUMULATOR), [matrix], Reduction(kind)
    )
    element = source.element
    return callables.attach_callback(
        call.context, inst, callback, [element] * 2, element, f"{element} f({element}, {element})"
    )


def _expand_map(call: IntrinsicCall) -> Value:
    context, subject = call.context, call.load_argument(0)
    matrices = [subject] if isinstance(subject.type, CoopMat) else context.extract_components(subject)
    if not matrices or not all(isinstance(matrix.type, CoopMat) for matrix in matrices):
        raise create_error(
            "matrix-operands", "`MapElement` needs a matrix, or a tuple of matrices", call.arguments[0].span
        )
    elements = [get_matrix_type(matrix).element for matrix in matrices]
    callback = Argument(call.load_argument(1), call.arguments[1].span)
    inst = context.append_op(ops.MAT_MAP, matrices[0].type, matrices, True)
    expected_signature = f"{elements[0]} f(uint row, uint column, {', '.join(map(str, elements))})"
    return callables.attach_callback(context, inst, callback, [U32, U32, *elements], elements[0], expected_signature)


def _expand_saturate_cast(call: IntrinsicCall) -> Value:
    """Expand `saturate_cast<T>(m)`, where `T` is the result type or its component type."""
    context, value, target = call.context, call.load_argument(0), call.get_type_argument(0)
    element = types.find_element_type(target)
    if element is None or element is BOOL or not types.find_element_type(value.type):
        message = f"cannot saturate {context.checker.format_type(value.type)} to {context.checker.format_type(target)}"
        raise create_error("bad-operands", message, call.span)
    converted = saturation.convert_saturating(context, value, element)
    return (
        converted
        if isinstance(target, Scalar)
        else coercion.cast_operand(context, converted, target, call.span, call.span)
    )


# Tensor addressing


def _expand_tensor_setter(call: IntrinsicCall) -> Value:
    tensor, setter = call.load_argument(0), TensorSetter(call.attribute_arguments[0])
    assert isinstance(tensor.type, (types.TensorLayout, types.TensorView))
    expected_count, help_text = {
        TensorSetter.SLICE: (2 * tensor.type.rank, "give an offset and a span for each dimension"),
        TensorSetter.CLIP: (4, ""),
        TensorSetter.CLAMP_VALUE: (1, ""),
    }.get(setter, (tensor.type.rank, "give one value for each dimension"))
    arguments = call.arguments[1:]
    if len(arguments) != expected_count:
        type_name = call.context.checker.format_type(tensor.type)
        message = f"`{setter}` takes {format_count(expected_count, 'value')} on {type_name}, but got {len(arguments)}"
        raise create_error("tensor-rank", message, call.span, help=help_text)
    values = call.load_arguments(1)
    keeps_type = setter is TensorSetter.CLAMP_VALUE and isinstance(values[0].type, Scalar) and values[0].type.is_float
    if not keeps_type:
        values = [
            coercion.coerce_operand(call.context, value, U32, a.span)
            for value, a in zip(values, arguments, strict=True)
        ]
    call.context.span = call.span
    return call.context.emit_op(ops.TENSOR_SET, tensor.type, [tensor, *values], setter)


def _load_tensor_operands(call: IntrinsicCall, start: int) -> tuple[list[Value], Argument | None]:
    """Return the tensor layout and the optional view, and the optional decoder."""
    values = call.load_arguments(start)
    has_view = len(values) > 1 and isinstance(values[1].type, types.TensorView)
    extra_arguments = [Argument(value, a.span) for value, a in zip(values, call.arguments[start:], strict=True)][
        1 + has_view :
    ]
    if len(extra_arguments) > (call.name == "tensor_load"):
        raise create_error(
            "no-overload",
            "after the layout, expected only a view" + ", then a decoder" * (call.name == "tensor_load"),
            extra_arguments[-1].span,
        )
    return values[: 1 + has_view], next(iter(extra_arguments), None)


def _expand_tensor_load(call: IntrinsicCall) -> Value:
    """Argument 1 is an offset, or the matrix that supplies the clipped elements."""
    context, type = call.context, _get_owner_type(call)
    second = call.load_argument(1)
    fallback, offset = (
        (second, make_uint(0)) if second.type is type else (make_zero(type), _load_offset_or_stride(call, 1))
    )
    addressing, decoder = _load_tensor_operands(call, 2)
    pointer = _emit_base_pointer(
        call, 0, offset, type.element, is_write=False, allows_any_pointee=bool(decoder) or _is_pointer(call, 0)
    )
    inst = context.append_op(ops.TENSOR_LOAD, type, [pointer, fallback, *addressing])
    if decoder:
        assert isinstance(addressing[0].type, types.TensorLayout)
        coordinates = types.make_array_type(U32, max(1, addressing[0].type.rank))
        expected_signature = f"{type.element} f(Block* block, {coordinates} blockCoord, {coordinates} coordInBlock)"
        params = [_get_block_pointer_type(call, decoder, expected_signature), coordinates, coordinates]
        callables.attach_callback(context, inst, decoder, params, type.element, expected_signature)
        if get_pointer_type(pointer).space is AddressSpace.SHARED:
            raise create_error(
                "matrix-memory",
                "a decoder takes a physical pointer, so it cannot read shared memory",
                call.arguments[0].span,
            )
    return inst


def _is_pointer(call: IntrinsicCall, index: int) -> bool:
    return isinstance(getattr(call.arguments[index].operand, "type", None), Pointer)


def _get_block_pointer_type(call: IntrinsicCall, decoder: Argument, expected_signature: str) -> Type:
    """Return the type of the decoder's first parameter, or else a pointer to the first generic argument."""
    signature = callables.get_signature(call.context.checker, getattr(decoder.operand, "type", VOID))
    if (
        signature
        and len(signature) == 4
        and isinstance(signature[1], Pointer)
        and signature[1].space is AddressSpace.PHYSICAL
        and signature[1].pointee is not VOID
    ):
        return signature[1]
    if (
        not signature
        and call.overload.explicit_generic_arguments
        and isinstance(block := call.overload.explicit_generic_arguments[0], Type)
    ):
        return typenames.create_pointer_type(call.context, block, call.span)
    raise create_error("bad-callback", f"expected a decoder of the form `{expected_signature}`", decoder.span)


def _expand_tensor_store(call: IntrinsicCall) -> Value:
    has_offset = call.attribute_arguments[0]
    addressing, _ = _load_tensor_operands(call, 2 + has_offset)
    offset = _load_offset_or_stride(call, 2) if has_offset else make_uint(0)
    pointer = _emit_base_pointer(
        call, 1, offset, _get_owner_type(call).element, is_write=True, allows_any_pointee=_is_pointer(call, 1)
    )
    return call.context.append_op(ops.TENSOR_STORE, VOID, [pointer, call.load_argument(0), *addressing])


# OpenCL C


def _create_target_typed_operand(call: IntrinsicCall, emit_value: Callable[[CoopMat], Value]) -> TargetTypedOperand:
    def emit_with_type(type: Type) -> Value:
        if not isinstance(type, CoopMat):
            message = f"`{call.overload.node.name}` returns a matrix, not {call.context.checker.format_type(type)}"
            raise create_error("type-mismatch", message, call.span)
        call.context.span = call.span
        return emit_value(type)

    return TargetTypedOperand(f"`{call.overload.node.name}`", emit_with_type)


def _emit_opencl_access(call: IntrinsicCall, type: CoopMat, stored: list[Value]) -> Value:
    layout = constants.require_constant(call.load_argument(-2), call.arguments[-2].span, "the layout").value
    pointer = _emit_base_pointer(call, 0, make_uint(0), type.element, is_write=bool(stored))
    op, result = (ops.MAT_STORE, VOID) if stored else (ops.MAT_LOAD, type)
    operands = [pointer, *stored, _load_offset_or_stride(call, -1)]
    return call.context.append_op(op, result, operands, MatrixAccess(MatrixLayout(layout)))


EXPANDERS: dict[str, Callable[[IntrinsicCall], Operand]] = {
    "matrix_load": _expand_load,
    "matrix_store": _expand_store,
    "matrix_prefetch": _expand_prefetch,
    "multiply_add": _expand_multiply_add,
    "copy": _expand_copy,
    "reduce": _expand_reduction,
    "map": _expand_map,
    "saturate_cast": _expand_saturate_cast,
    "length": lambda call: call.context.emit_op(ops.MAT_LENGTH, U32, [], _get_owner_type(call)),
    "coordinate": lambda call: call.context.emit_op(
        ops.MAT_COORDINATE, call.result, call.load_arguments(1), _get_owner_type(call)
    ),
    "transpose": lambda call: call.context.append_op(
        ops.MAT_TRANSPOSE,
        _get_reshaped_type(call, _get_owner_type(call).columns, _get_owner_type(call).rows, MatrixUse.B),
        call.load_arguments(),
    ),
    "change_use": lambda call: coercion.cast_operand(
        call.context,
        call.load_argument(0),
        _get_reshaped_type(
            call, _get_owner_type(call).rows, _get_owner_type(call).columns, MatrixUse(call.get_value_argument(0))
        ),
        call.span,
        call.span,
    ),
    "tensor_set": _expand_tensor_setter,
    "tensor_load": _expand_tensor_load,
    "tensor_store": _expand_tensor_store,
    "opencl_load": lambda call: _create_target_typed_operand(call, lambda type: _emit_opencl_access(call, type, [])),
    "opencl_store": lambda call: _emit_opencl_access(
        call, get_matrix_type(call.load_argument(1)), [call.load_argument(1)]
    ),
    "opencl_init": lambda call: _create_target_typed_operand(
        call, lambda type: coercion.convert_value(call.context, call.load_argument(0), type)
    ),
}
