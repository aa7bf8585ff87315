"""Binary and prefix operators."""

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import Span, get_span_text
from coopdsl.frontend.semantics import access, addresses, assignments, calls, coercion, expressions, members, typenames
from coopdsl.frontend.semantics.context import FunctionContext
from coopdsl.frontend.semantics.operands import (
    NONE_DESCRIPTION,
    Argument,
    Interface,
    LValue,
    Operand,
    OverloadSet,
    TargetTypedOperand,
)
from coopdsl.frontend.syntax import ast
from coopdsl.ir import FALSE, Const, Value, make_constant, ops, types
from coopdsl.ir.enums import AddressSpace, MatrixUse
from coopdsl.ir.layout import get_array_stride
from coopdsl.ir.ops import Op
from coopdsl.ir.types import BOOL, I32, I64, U64, VOID, Buffer, CoopMat, Matrix, Pointer, Scalar, Struct, Type, Vector
lazy from coopdsl.frontend.semantics import conditionals
lazy from coopdsl.frontend.semantics.constrained_calls import has_viable_operator

_ARITHMETIC_OPS = {"+": ops.ADD, "-": ops.SUB, "*": ops.MUL, "/": ops.DIV, "%": ops.REM}
BITWISE_OPS = {"&": ops.AND, "|": ops.OR, "^": ops.XOR, "<<": ops.SHL, ">>": ops.SHR}
_COMPARISON_OPS = {"==": ops.EQ, "!=": ops.NE, "<": ops.LT, "<=": ops.LE, ">": ops.GT, ">=": ops.GE}
_BINARY_OPS = _ARITHMETIC_OPS | BITWISE_OPS | _COMPARISON_OPS | {"&&": ops.AND, "||": ops.OR}
# The methods of IArithmetic and IComparable: name, whether the operands swap, whether the result is negated.
_OPERATOR_METHODS = {
    **{
        operator: (name, False, False)
        for operator, name in zip("+-*/%", ("add", "sub", "mul", "div", "mod"), strict=True)
    },
    "==": ("equals", False, False),
    "!=": ("equals", False, True),
    "<": ("lessThan", False, False),
    ">": ("lessThan", True, False),
    "<=": ("lessThanOrEquals", False, False),
    ">=": ("lessThanOrEquals", True, False),
}


def check_binary(context: FunctionContext, node: ast.Binary) -> Operand:
    chain = [node]  # the left-nested tree of `a + b + c + ...` may be deeper than the recursion limit
    while isinstance(chain[-1].left, ast.Binary):
        chain.append(chain[-1].left)
    try:
        result = expressions.check_expression(context, chain[-1].left)
    except CompileAbort as error:
        raise expressions.check_remaining_operands(
            context, error, [binary.right for binary in reversed(chain)]
        ) from None
    while chain:
        try:
            result = _check_right_operand(context, result, chain.pop())
        except CompileAbort as error:
            raise expressions.check_remaining_operands(
                context, error, [binary.right for binary in reversed(chain)]
            ) from None
    return result


def _check_right_operand(context: FunctionContext, left: Operand, node: ast.Binary) -> Operand:
    if node.operator == ",":
        return expressions.check_expression(context, node.right)
    if node.operator in ("&&", "||"):
        return conditionals.check_logical_operator(
            context, expressions.load_operand(context, left, node.left.span), node
        )
    if isinstance(left, Interface) and node.operator == "&":
        checker, bounds = context.checker, (left, typenames.resolve_type(context, node.right))
        conjunction = Interface(
            " & ".join(map(str, bounds)), lambda type: all(members.is_conforming(checker, type, b) for b in bounds)
        )
        conjunction.conjuncts = bounds
        interned: Interface = checker.instances.setdefault(("&", *bounds), conjunction)
        return interned
    left = coercion.decay_array(context, left) if node.operator == "+" else left
    left = left if isinstance(left, TargetTypedOperand) else expressions.load_operand(context, left, node.left.span)
    right = Argument(expressions.check_expression(context, node.right), node.right.span, node.right)
    return apply_binary_operator(context, node.operator, Argument(left, node.left.span, node.left), right, node.span)


def call_declared_operator(
    context: FunctionContext, operator: str, operands: list[Argument], span: Span, excluded_modifier: str = ""
) -> Operand | None:
    """Call a user-defined `operator`, either a member of the first operand or a free function, if one matches.

    Overloads with `excluded_modifier`, which is `__prefix` or `__postfix`, are skipped.
    """
    name, first = f"operator{operator}", operands[0].operand
    candidates = [(OverloadSet(context.scope.look_up_name(name)), operands)]
    if isinstance(first, (Value, LValue)):
        candidates.insert(
            0, (OverloadSet(members.find_members(context.checker, first.type, name), first), operands[1:])
        )
    for overloads, arguments in candidates:
        overloads.symbols = [s for s in overloads.symbols if s.node and excluded_modifier not in s.node.modifiers]
        if overloads.symbols and calls.has_viable_overload(
            context, overloads, arguments, requires_exact_match=_is_built_in(operator, operands)
        ):
            has_fallback = _is_built_in(operator, operands) or _has_operator_method(context, operator, first)
            if (
                context.checked_nodes is not None
                and has_fallback
                and not has_viable_operator(context, overloads, arguments, span)
            ):
                continue
            return calls.call_overloads(context, overloads, arguments, span)
    return None


def _is_enum(type: Type) -> bool:
    return isinstance(type, Scalar) and type.underlying_type is not type


def _has_operator_method(context: FunctionContext, operator: str, operand: Operand) -> bool:
    return (
        operator in _OPERATOR_METHODS
        and isinstance(operand, Value)
        and bool(members.find_members(context.checker, operand.type, _OPERATOR_METHODS[operator][0]))
    )


def _is_built_in(operator: str, operands: list[Argument]) -> bool:
    """Whether `operator` is built in for `operands`. If so, a user-defined one must match their types exactly."""
    operand_types = [getattr(operand.operand, "type", VOID) for operand in operands]
    if matrices := [type for type in operand_types if isinstance(type, CoopMat)]:
        return set(operand_types) <= {matrices[0], *[matrices[0].element] * (operator == "*")}
    return not any(isinstance(type, Struct) for type in operand_types)


def _call_method(context: FunctionContext, this: Value, name: str, arguments: list[Value], span: Span) -> Value:
    method = OverloadSet(members.find_members(context.checker, this.type, name), this)
    return expressions.load_operand(
        context, calls.call_overloads(context, method, [Argument(value, span) for value in arguments], span), span
    )


def _load_operand(context: FunctionContext, operand: Operand, span: Span) -> Value:
    """A `ConstantBuffer` of a scalar, a vector or a small matrix converts to its contents."""
    value = expressions.load_operand(context, operand, span)
    if isinstance(value.type, Buffer) and value.type.is_uniform and types.find_element_type(value.type.element):
        return access.dereference_pointer(context, value, span).emit_load(context)
    return value


def apply_binary_operator(
    context: FunctionContext, operator: str, left: Argument, right: Argument, span: Span
) -> Operand:
    side, other = (left, right) if isinstance(left.operand, TargetTypedOperand) else (right, left)
    if isinstance(side.operand, TargetTypedOperand):
        typed_value = expressions.load_operand(context, other.operand, other.span)
        is_none, side.operand = (
            side.operand.description == NONE_DESCRIPTION,
            side.operand.create_value(typed_value.type),
        )
        if is_none and operator in ("==", "!="):
            return context.apply_op(_BINARY_OPS[operator], context.emit_extract(typed_value, 1), FALSE)
    a, b = _load_operand(context, left.operand, left.span), _load_operand(context, right.operand, right.span)
    op = _BINARY_OPS[operator]
    context.span = span
    if not (isinstance(a.type, Scalar) and isinstance(b.type, Scalar)) or _is_enum(a.type) or _is_enum(b.type):
        if declared := call_declared_operator(
            context, operator, [Argument(a, left.span, left.node), Argument(b, right.span, right.node)], span
        ):
            return declared
        name, swapped, negated = _OPERATOR_METHODS.get(operator, ("", False, False))
        by_method = isinstance(a.type, Struct) or (isinstance(a.type, CoopMat) and operator in _COMPARISON_OPS)
        if by_method and a.type is b.type and members.find_members(context.checker, a.type, name):
            result = _call_method(context, b if swapped else a, name, [a if swapped else b], span)
            return (
                context.apply_op(ops.NOT, expressions.convert_to_condition(context, result, span))
                if negated
                else result
            )
    if isinstance(a.type, CoopMat) or isinstance(b.type, CoopMat):
        built_in = (
            None
            if operator in _COMPARISON_OPS
            else _emit_matrix_arithmetic(context, operator, a, b, (left.span, right.span))
        )
    elif isinstance(a.type, Pointer) or isinstance(b.type, Pointer):
        built_in = _emit_pointer_arithmetic(context, op, a, b)
    else:
        built_in = _emit_numeric_op(context, operator, a, b)
    if built_in:
        return built_in
    format_type = context.checker.format_type
    labels = [(left.span, f"this is {format_type(a.type)}"), (right.span, f"this is {format_type(b.type)}")]
    help_text = ""
    if isinstance(a.type, Vector) and isinstance(b.type, Vector) and a.type.length != b.type.length:
        help_text = f"select components of the longer vector, as with `.{'xyz'[: min(a.type.length, b.type.length)]}`"
    elif operator in BITWISE_OPS and all(types.find_element_type(value.type) for value in (a, b)):
        help_text = "bit operations need integers" + "; a power is `pow(x, y)`" * (operator == "^")
    elif operator == "*" and {a.type.__class__, b.type.__class__} in ({Matrix}, {Matrix, Vector}):
        help_text = "`*` works element by element; the matrix product is `mul(a, b)`"
    message = f"`{operator}` does not apply to {format_type(a.type)} and {format_type(b.type)}"
    raise create_error("bad-operands", message, span, labels=labels, help=help_text)


def _emit_numeric_op(context: FunctionContext, operator: str, a: Value, b: Value) -> Value | None:
    cache, key = context.checker.operand_type_cache, (operator, a.type, b.type)
    type = cache.get(key) or cache.setdefault(key, _find_operand_type(*key))
    if type is None:
        return None
    if operator in ("<<", ">>") and isinstance(b, Const) and isinstance(b.value, int):
        bits = types.get_element_type(type).bits
        b = make_constant(I32, bits) if b.value > bits else b  # stays out of range after narrowing
    return apply_by_row(
        context,
        _BINARY_OPS[operator],
        [coercion.convert_value(context, a, type), coercion.convert_value(context, b, type)],
    )


def _find_operand_type(operator: str, left: Type, right: Type) -> Type | None:
    """Return the type that both operands of the built-in `operator` convert to, or None if it does not apply."""
    type = coercion.find_common_type(left, right)
    element = types.find_element_type(type) if type else None
    if type is None or element is None or (element.is_float and operator in BITWISE_OPS):
        return None
    if operator in ("<<", ">>"):
        element = types.get_element_type(left)
    if operator in ("&&", "||"):
        element = BOOL
    elif operator not in ("&", "|", "^", "==", "!="):
        element = I32 if element is BOOL else element.underlying_type
    return types.replace_element_type(type, element)


def apply_by_row(context: FunctionContext, op: Op, operands: list[Value]) -> Value:
    """Like `Builder.apply_op`, but also applies `op` to each row of small matrices."""
    type = operands[-1].type
    if not isinstance(type, Matrix):
        return context.apply_op(op, *operands)
    rows = [context.apply_op(op, *row) for row in zip(*map(context.extract_components, operands), strict=True)]
    return context.emit_construct(types.replace_element_type(type, types.get_element_type(rows[0].type)), rows)


def _emit_matrix_arithmetic(
    context: FunctionContext, operator: str, a: Value, b: Value, spans: tuple[Span, Span]
) -> Value | None:
    type = a.type if isinstance(a.type, CoopMat) else b.type
    if operator in ("&&", "||") or not all(isinstance(value.type, (Scalar, CoopMat)) for value in (a, b)):
        return None
    if operator in BITWISE_OPS and types.get_element_type(type).is_float:
        return None
    return context.apply_op(
        _BINARY_OPS[operator], *convert_matrix_operands(context, [a, b], list(spans), f"`{operator}`")
    )


def convert_matrix_operands(
    context: FunctionContext, values: list[Value], spans: list[Span], description: str
) -> list[Value]:
    """Convert `values`, the operands of an element-wise operation, to one matrix type by splatting the scalars."""
    format_type, operation_span = context.checker.format_type, context.span
    first = next(index for index, value in enumerate(values) if isinstance(value.type, CoopMat))
    type = values[first].type
    for value, span in zip(values, spans, strict=True):
        labels = [(spans[first], f"this is {format_type(type)}")]
        if not isinstance(value.type, Scalar) and value.type is not type:
            message = f"{description} works element by element, so it needs matrices of one type"
            type_name = context.checker.type_aliases.get(type, "CoopMat<...>")
            help_text = f"cast one of them, as in `{type_name}({get_span_text(span)})`"
            if (
                isinstance(type, CoopMat)
                and isinstance(value.type, CoopMat)
                and (type.use, value.type.use) == (MatrixUse.A, MatrixUse.B)
            ):
                help_text = "the matrix product is `coopMatMulAdd(a, b, c)`"
            raise create_error(
                "matrix-operands",
                message,
                span,
                label=f"this is {format_type(value.type)}",
                labels=labels,
                help=help_text,
            )
        is_integral = isinstance(value, Const) and isinstance(value.value, float) and value.value.is_integer()
        if types.get_element_type(value.type).is_float and types.get_element_type(type).is_integer and not is_integral:
            message = (
                f"{description} would truncate this `{value.type}` to the matrix's `{types.get_element_type(type)}`"
            )
            raise create_error(
                "matrix-operands", message, span, labels=labels, help="cast the matrix to a float type first"
            )
    context.span = operation_span
    return [coercion.convert_value(context, value, type) for value in values]


def _emit_pointer_arithmetic(context: FunctionContext, op: Op, a: Value, b: Value) -> Value | None:
    if op is ops.ADD and isinstance(b.type, Pointer):
        a, b = b, a
    type = a.type
    if not isinstance(type, Pointer):
        return None
    if isinstance(b.type, Pointer) and type.layout and b.type.space is AddressSpace.PHYSICAL:
        addresses_as_integers = context.emit_bitcast(a, U64), context.emit_bitcast(b, U64)
        if op.is_comparison:
            return context.apply_op(op, *addresses_as_integers)
        if op is ops.SUB and type is b.type and type.pointee is not VOID:
            offset = context.emit_convert(context.apply_op(op, *addresses_as_integers), I64)
            return context.apply_op(ops.DIV, offset, make_constant(I64, get_array_stride(type.pointee, type.layout)))
    if op in (ops.ADD, ops.SUB) and isinstance(b.type, Scalar) and b.type.is_integer and type.pointee is not VOID:
        offset = access.convert_to_index(context, b, context.span)
        if op is ops.SUB:
            offset = context.apply_op(ops.NEG, context.emit_convert(offset, I64 if type.layout else I32))
        return context.offset_pointer(a, offset)
    return None


def _get_signed_minimum(node: ast.Expression) -> Const | None:
    """Return the negated literal `node` if that is a signed type's minimum, whose magnitude the type cannot hold."""
    if (
        not isinstance(node, ast.Number)
        or not isinstance(node.value, int)
        or not node.decimal
        or node.parenthesis_count
    ):
        return None
    if node.value == 2**31 and node.suffix in ("", "l"):
        return make_constant(I32, -(2**31))
    return make_constant(I64, -(2**63)) if node.value == 2**63 and "u" not in node.suffix else None


def check_prefix(context: FunctionContext, node: ast.Prefix) -> Operand:
    operator = node.operator
    if operator in ("++", "--"):
        return assignments.check_increment(context, node)
    operand = expressions.check_expression(context, node.operand)
    if operator == "&":
        return addresses.take_address(context, operand, node.operand.span)
    value = expressions.load_operand(context, operand, node.operand.span)
    type, element = value.type, types.find_element_type(value.type)
    context.span = node.span
    if operator == "*" and isinstance(type, (Pointer, Buffer)):
        return access.dereference_pointer(context, value, node.span)
    if not isinstance(type, Scalar) or _is_enum(type):
        if declared := call_declared_operator(
            context, operator, [Argument(value, node.operand.span, node.operand)], node.span
        ):
            return declared
        if operator == "-" and isinstance(type, Struct) and members.find_members(context.checker, type, "neg"):
            return _call_method(context, value, "neg", [], node.span)
    if operator == "!" and (isinstance(type, Pointer) or (element and not isinstance(type, CoopMat))):
        condition = coercion.coerce_operand(context, value, types.replace_element_type(type, BOOL), node.operand.span)
        return apply_by_row(context, ops.NOT, [condition])
    if element is None or operator in "!*" or (operator == "~" and element.is_float):
        help_text = "it is not a pointer; access a member with `.`, and raise to a power with `pow`" * (operator == "*")
        raise create_error(
            "bad-operands",
            f"`{operator}` does not apply to {context.checker.format_type(type)}",
            node.span,
            help=help_text,
        )
    if operator == "-" and (minimum := _get_signed_minimum(node.operand)):
        return minimum
    if operator == "~" and element is BOOL:
        return apply_by_row(context, ops.NOT, [value])
    value = coercion.convert_value(
        context, value, types.replace_element_type(type, I32 if element is BOOL else element)
    )
    return value if operator == "+" else apply_by_row(context, ops.NEG if operator == "-" else ops.NOT, [value])
