"""Implicit conversions, their costs for overload resolution, and explicit casts."""

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import Span, get_span_text
from coopdsl.frontend.semantics import calls, constructors, expressions, functions, members, structs
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import (
    Argument,
    Closure,
    ExistentialType,
    Interface,
    LValue,
    MemoryLValue,
    Operand,
    OverloadSet,
    Pack,
    TargetTypedOperand,
    get_optional_element,
)
from coopdsl.frontend.semantics.scopes import Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import TRUE, Const, Value, make_number, make_uint, make_zero, ops, types
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import (
    BOOL,
    F16,
    F32,
    I32,
    U64,
    VOID,
    Array,
    Buffer,
    CoopMat,
    Matrix,
    Pointer,
    Scalar,
    Struct,
    Type,
    Vector,
)
lazy from coopdsl.frontend.semantics import existentials

MIN_CONVERSION_COST = 30  # the minimum cost of a conversion to another type
MIN_LOSSY_COST = 850  # the minimum cost of a narrowing conversion
_SPLAT_COST = MIN_CONVERSION_COST


def _compute_scalar_cost(source: Scalar, target: Scalar) -> int | None:
    if source is target:
        return 0
    if target.underlying_type is not target:
        return None
    if source.underlying_type is not source:
        return 50 + (_compute_scalar_cost(source.underlying_type, target) or 0)
    if source is BOOL:
        return 120 if target is I32 else 450
    if source.is_integer and target.is_float:
        return 400 if target is F32 else 500
    if source.kind == target.kind and target.bits >= source.bits:
        return 100 + target.bits - source.bits
    if source.is_integer and target.is_integer and target.bits >= source.bits:
        return 250 + target.bits - source.bits
    return 1000 if target is BOOL else 900 - target.bits // 8 + 20 * (source.kind != target.kind)


def compute_literal_cost(operand: Operand, target: Type) -> int | None:
    """Return the cost for an `int` constant that `target` can represent. It is lower than that of a float."""
    if (
        isinstance(operand, Const)
        and operand.type is I32
        and isinstance(target, Scalar)
        and target.underlying_type is target
    ):
        if target.is_integer and make_number(target, operand.value).value == operand.value:
            return MIN_CONVERSION_COST + 10 * (not target.is_signed) + target.size
    return None


def compute_slang_cost(checker: CheckerContext, operand: Operand, target: Type) -> int:
    """Return slangc's cost of converting `operand`. It ranks user overloads; `compute_conversion_cost` breaks ties."""
    source = operand.type if isinstance(operand, (Value, LValue)) else target
    if source is target or isinstance(target, Pack):
        return 0
    if not isinstance(source, (Scalar, Vector, Matrix)) or not isinstance(target, (Scalar, Vector, Matrix)):
        if contents := get_optional_element(target):
            return 150 + compute_slang_cost(checker, operand, contents)
        for symbol in _find_converting_constructors(checker, target):
            assert symbol.node
            declared_cost = next(iter(symbol.node.modifiers["__implicit_conversion"].arguments), None)
            if isinstance(declared_cost, ast.Number) and functions.resolve_plain_signature(
                checker, symbol
            ).parameter_types == [source]:
                return int(declared_cost.value)
        return compute_conversion_cost(checker, source, target) or 0
    splat_cost = 0 if not isinstance(source, Scalar) else {Vector: 2, Matrix: 10}.get(target.__class__, 0)
    source, element = types.get_element_type(source), types.get_element_type(target)
    if source.underlying_type is not source:
        return splat_cost + (compute_conversion_cost(checker, source, element) or 0)
    if isinstance(operand, Const) and source.is_integer and element.is_integer and target is element:
        if make_number(element, operand.value).value == operand.value:
            return 23 if source.is_signed == element.is_signed else 32 if source.is_signed else 81
    return splat_cost + _compute_slang_scalar_cost(source, element)


def _compute_slang_scalar_cost(source: Scalar, target: Scalar) -> int:
    if source is target:
        return 0
    if source is BOOL:
        return 900 if target.is_float else 120 if target is I32 else 200 if target.is_signed else 150
    if source.kind == target.kind:
        return 150 if target.bits > source.bits else 900
    if source.is_integer and target.is_float:
        return 400 if target.bits >= 32 else 500
    if source.is_integer and target.is_integer and target.bits >= source.bits:
        return 250 if source.is_signed else 200 if target.bits > source.bits else 300
    return 900


def _has_same_shape(a: Type, b: Type) -> bool:
    return isinstance(a, (Vector, Matrix)) and types.replace_element_type(a, BOOL) is types.replace_element_type(
        b, BOOL
    )


def compute_conversion_cost(checker: CheckerContext, source: Type, target: Type) -> int | None:
    """Return the cost of converting `source` to `target` implicitly, or None if that is not allowed."""
    if source is target:
        return 0
    if isinstance(source, Scalar) and isinstance(target, (Scalar, Vector, Matrix)):
        cost = _compute_scalar_cost(source, types.get_element_type(target))
        return None if cost is None else cost + _SPLAT_COST * (not isinstance(target, Scalar))
    if _has_same_shape(source, target):
        return _compute_scalar_cost(types.get_element_type(source), types.get_element_type(target))
    if isinstance(target, Interface):
        return 5 if members.is_conforming(checker, source, target) else None
    if isinstance(source, Buffer) and source.is_uniform and source.element is target:
        return 10
    if isinstance(target, Buffer) and target.is_uniform and target.element is source:
        return 10  # push constants and parameter blocks convert to their contents
    if target in structs.list_inheritance_chain(source):
        return 100 + structs.list_inheritance_chain(source).index(target)
    if contents := get_optional_element(target):
        cost = compute_conversion_cost(checker, get_optional_element(source) or source, contents)
        return None if cost is None else 200 + cost
    if isinstance(source, Buffer) and isinstance(target, Buffer):
        return 10 if types.make_buffer_type(source.element, source.kind, source.layout, False) is target else None
    if isinstance(source, Pointer) and isinstance(target, Pointer):
        same_memory = source.space is target.space and source.is_writable >= target.is_writable
        to_void = target.pointee is VOID and source.space is AddressSpace.PHYSICAL
        if same_memory and (to_void or (source.pointee, source.layout) == (target.pointee, target.layout)):
            return 20
        # A `T*` initialised with a pointer into a buffer or shared memory takes that pointer's type.
        is_logical = source.space is not AddressSpace.PHYSICAL and target is types.make_physical_pointer_type(
            source.pointee, target.is_writable
        )
        return 25 if is_logical and source.is_writable >= target.is_writable else None
    if isinstance(source, Pointer) and target is BOOL and source.space is AddressSpace.PHYSICAL:
        return 1000
    if isinstance(source, Array) and isinstance(target, Array):
        return 5 if target.length is None and source.element is target.element else None
    if isinstance(source, Array) and isinstance(target, Pointer):
        return 20 if target.space is AddressSpace.SHARED and source.element is target.pointee else None
    if isinstance(target, ExistentialType):
        return 10 if source in target.candidates else None
    if isinstance(source, Pack) and isinstance(target, Pack) and len(source.fields) == len(target.fields):
        costs = [
            compute_conversion_cost(checker, *pair)
            for pair in zip(source.get_component_types(), target.get_component_types(), strict=True)
        ]
        return None if None in costs else sum(filter(None, costs))
    return _compute_constructor_cost(checker, source, target)


def _find_converting_constructors(checker: CheckerContext, target: Type) -> list[Symbol]:
    symbols = members.find_members(checker, target, "__init") if isinstance(target, Struct) else ()
    return [s for s in symbols if s.node and "__implicit_conversion" in s.node.modifiers and not s.node.generics]


def _compute_constructor_cost(checker: CheckerContext, source: Type, target: Type) -> int | None:
    """Return the cost of a converting constructor. Its argument may not need a second constructor."""
    signatures = (
        functions.resolve_plain_signature(checker, s).parameter_types
        for s in _find_converting_constructors(checker, target)
    )
    costs = [
        compute_conversion_cost(checker, source, parameter_types[0])
        for parameter_types in signatures
        if len(parameter_types) == 1 and (parameter_types[0] is source or not isinstance(parameter_types[0], Struct))
    ]
    return min((600 + cost for cost in costs if cost is not None), default=None)


def decay_array(context: FunctionContext, operand: Operand) -> Operand:
    """As in OpenCL C, convert an array in shared memory to a pointer to its first element."""
    if isinstance(operand, MemoryLValue) and operand.space is AddressSpace.SHARED and isinstance(operand.type, Array):
        return context.access_element(operand.pointer, make_uint(0))
    return operand


def is_type_inferred(target: Type) -> bool:
    """Whether a parameter or variable declared as `target` takes the type of its argument or initialiser."""
    return (
        isinstance(target, Interface)
        or (isinstance(target, Array) and target.length is None)
        or (isinstance(target, Buffer) and not target.is_writable)
    )


def find_common_scalar(a: Scalar, b: Scalar) -> Scalar:
    """As in Slang, prefer a float, then the wider type, then unsigned. Small integers are not promoted."""
    if a is b:
        return a
    a, b = a.underlying_type, b.underlying_type
    if a.is_float and b.is_float and a.bits == b.bits and a is not b:
        return F32 if a.bits > 8 else F16
    return max(a, b, key=lambda type: (type.is_float, type is not BOOL, type.bits, not type.is_signed))


def find_common_type(a: Type, b: Type) -> Type | None:
    if a is b:
        return a
    if isinstance(a, Scalar) and isinstance(b, (Vector, Matrix)):
        a, b = b, a
    if (isinstance(a, (Scalar, Vector, Matrix)) and isinstance(b, Scalar)) or _has_same_shape(a, b):
        return types.replace_element_type(a, find_common_scalar(types.get_element_type(a), types.get_element_type(b)))
    return None


def coerce_operand(context: FunctionContext, operand: Operand, target: Type, span: Span) -> Value:
    if isinstance(operand, TargetTypedOperand):
        return operand.create_value(target)
    value = expressions.load_operand(
        context, decay_array(context, operand) if isinstance(target, Pointer) else operand, span
    )
    source = value.type
    if source is target:
        return value
    if isinstance(source, Scalar) and isinstance(target, Scalar) and target.underlying_type is target:
        context.span = span
        return convert_value(context, value, target)
    if compute_conversion_cost(context.checker, source, target) is None or (
        isinstance(source, Array) and isinstance(target, Pointer)
    ):
        raise create_mismatch_error(context.checker, source, target, span)
    context.span = span
    if isinstance(source, Buffer) and source.element is target and source.is_uniform:
        return MemoryLValue(context.access_buffer(value)).emit_load(context)
    if target in structs.list_inheritance_chain(source):
        return expressions.load_operand(context, structs.upcast_to_base(context, value, target), span)
    if contents := get_optional_element(target):
        value, has_value = context.extract_components(value) if get_optional_element(source) else (value, TRUE)
        return context.emit_construct(target, [coerce_to_exact_type(context, value, contents, span), has_value])
    if isinstance(target, ExistentialType):
        return existentials.pack_existential(context, value, target)
    if converting_constructors := _find_converting_constructors(context.checker, target):
        return expressions.load_operand(
            context,
            calls.call_overloads(context, OverloadSet(converting_constructors), [Argument(value, span)], span),
            span,
        )
    return value if is_type_inferred(target) else convert_value(context, value, target)


def coerce_to_exact_type(context: FunctionContext, operand: Operand, target: Type, span: Span) -> Value:
    """Like `coerce_operand`, but the result has exactly the type `target`: a writable buffer becomes read-only."""
    value = coerce_operand(context, operand, target, span)
    if value.type is target:
        return value
    is_same_memory = (
        isinstance(value.type, Pointer) and isinstance(target, Pointer) and value.type.space is target.space
    )
    if is_same_memory or (isinstance(value.type, Buffer) and isinstance(target, Buffer)):
        return context.emit_bitcast(value, target)
    help_text = "store an index instead" if isinstance(value.type, Pointer) else f"declare it as `{value.type}`"
    message = f"{context.checker.format_type(value.type)} cannot be stored as {context.checker.format_type(target)}"
    raise create_error("type-mismatch", message, span, help=help_text)


def create_mismatch_error(checker: CheckerContext, source: Type, target: Type, span: Span) -> CompileAbort:
    message = f"expected {checker.format_type(target)}, found {checker.format_type(source)}"
    name = checker.type_aliases.get(target, target.name)
    cast_text = f"{name}({get_span_text(span)})" if span[2] - span[1] < 60 else f"{name}(...)"
    if isinstance(source, CoopMat) and isinstance(target, CoopMat):
        if (source.scope, source.rows, source.columns) != (target.scope, target.rows, target.columns):
            label = f"this is {source.rows}x{source.columns}, in {types.SCOPE_NAMES.get(source.scope)} scope"
            return create_error(
                "matrix-conversion", message, span, label=label, help="no conversion changes a shape or a scope"
            )
        help_text = (
            "a `coop_mat` type cannot be cast" if source.is_opencl or target.is_opencl else f"cast it: `{cast_text}`"
        )
        return create_error(
            "matrix-conversion", message, span, label="matrices never convert implicitly", help=help_text
        )
    if isinstance(target, ExistentialType) and members.is_conforming(checker, source, target.interface):
        message = f"a `{target}` that varies at run time cannot hold {checker.format_type(source)}"
        return create_error("unsupported", message, span, help="it holds the conforming structs that are not generic")
    if source is VOID:
        return create_error("type-mismatch", message, span, label="this returns no value")
    if isinstance(source, Closure):
        return create_error("type-mismatch", message, span, label="this is a function", help="call it, with `(...)`")
    if isinstance(source, Pointer) and isinstance(target, Pointer) and target.is_writable > source.is_writable:
        return create_error("read-only", "this pointer is read-only, but a writable one is expected", span)
    castable = isinstance(source, Scalar) and isinstance(target, (Scalar, CoopMat))
    help_text = f"write `{cast_text}`" if castable else ""
    if (
        isinstance(source, Vector)
        and types.count_components(target) < source.length
        and isinstance(target, (Scalar, Vector))
    ):
        help_text = f"select the components, as with `.{'xyz'[: types.count_components(target) or 1]}`"
    return create_error(
        "type-mismatch", message, span, label=f"this is `{checker.type_aliases.get(source, source)}`", help=help_text
    )


def convert_value(context: FunctionContext, value: Value, target: Type) -> Value:
    """Convert `value` between scalars, vectors and small matrices of compatible shapes, or between pointers."""
    source = value.type
    if source is target:
        return value
    if isinstance(source, Pointer):
        if target is BOOL:
            return context.apply_op(ops.NE, context.emit_bitcast(value, U64), make_zero(U64))
        return context.emit_bitcast(value, target) if source.space is AddressSpace.PHYSICAL else value
    if isinstance(source, Scalar) and not isinstance(target, Scalar):
        return context.emit_splat(convert_value(context, value, types.get_element_type(target)), target)
    if isinstance(target, Matrix):
        return context.emit_construct(
            target, [convert_value(context, row, target.row) for row in context.extract_components(value)]
        )
    if types.get_element_type(target) is BOOL:
        return context.apply_op(ops.NE, value, make_zero(source))
    if types.get_element_type(source) is BOOL:
        return context.apply_op(ops.SELECT, value, make_number(target, 1), make_zero(target))
    return context.emit_convert(value, target)


def cast_operand(context: FunctionContext, operand: Operand, target: Type, span: Span, operand_span: Span) -> Value:
    if isinstance(operand, TargetTypedOperand):
        return operand.create_value(target)
    value = expressions.load_operand(context, operand, operand_span)
    source = value.type
    context.span = span
    if source is target:
        return value
    if target is VOID:
        return Const(VOID, None)
    if isinstance(source, CoopMat) and isinstance(target, CoopMat):
        return context.append_op(ops.CONVERT, target, [value])  # not folded, so that `layout_checks` validates it
    if (isinstance(source, Scalar) and types.find_element_type(target)) or _has_same_shape(source, target):
        return convert_value(context, value, target)
    if isinstance(source, (Vector, Matrix)) and (narrowed := _truncate_components(context, value, target)):
        return narrowed
    addresses = [isinstance(type, Pointer) and type.space is AddressSpace.PHYSICAL for type in (source, target)]
    integers = [isinstance(type, Scalar) and type.is_integer for type in (source, target)]
    if all(addresses) or (addresses[0] and target is BOOL):
        return convert_value(context, value, target)
    if addresses[0] and integers[1]:
        return context.emit_convert(context.emit_bitcast(value, U64), target)
    if integers[0] and addresses[1]:
        return context.emit_bitcast(context.emit_convert(value, U64), target)
    if isinstance(target, (Struct, Array)) and isinstance(value, Const) and value.value == 0:
        return constructors.create_default_value(context, target, span)
    if compute_conversion_cost(context.checker, source, target) is not None:
        return coerce_operand(context, value, target, span)
    raise create_error(
        "bad-constructor",
        f"cannot convert {context.checker.format_type(source)} to {context.checker.format_type(target)}",
        span,
    )


def _truncate_components(context: FunctionContext, value: Value, target: Type) -> Value | None:
    """Cast a vector or matrix by dropping trailing components or regrouping scalars. Return None if too few."""
    source = value.type
    if isinstance(source, Matrix) and isinstance(target, Matrix):
        if target.rows > source.rows or target.columns > source.columns:
            return None
        scalars = [
            scalar
            for row in context.extract_components(value)[: target.rows]
            for scalar in context.extract_components(row)[: target.columns]
        ]
    else:
        scalars = constructors.extract_scalars(context, value)
    scalar_count = types.count_scalars(target)
    if not isinstance(target, (Scalar, Vector, Matrix)) or len(scalars) < scalar_count:
        return None
    return constructors.construct_from_scalars(context, target, scalars[:scalar_count])
