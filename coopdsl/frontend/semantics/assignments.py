"""Simple and compound assignment, increment and decrement, and the check that a target is writable."""

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import Span, get_span_text
from coopdsl.frontend.semantics import addresses, coercion, expressions, operators
from coopdsl.frontend.semantics.context import FunctionContext
from coopdsl.frontend.semantics.operands import AccessorLValue, Argument, LValue, MemoryLValue, Operand
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Value, make_number, types
from coopdsl.ir.types import BOOL, I32, Buffer, CoopMat, Matrix, Scalar, Struct, Vector
lazy from coopdsl.frontend.semantics import existentials

_SHIFT_ASSIGNMENTS = ("<<=", ">>=")


def require_writable(
    context: FunctionContext, operand: Operand, span: Span, action: str = "assign to", role: str = ""
) -> LValue:
    if isinstance(operand, LValue) and not operand.read_only_reason:
        return operand
    text = get_span_text(span)
    if isinstance(operand, Value) and addresses.is_local_pointer(operand):
        message = f"changing `{text}`, which holds a local's address, is not supported"
        raise create_error("unsupported", message, span, help="store an index instead")
    labels = []
    reason = operand.read_only_reason if isinstance(operand, LValue) else "it is a value, not a variable"
    root = text.replace("[", ".").split(".")[0].strip()
    for symbol in context.scope.look_up_name(root)[:1] if root.isidentifier() else ():
        labels.append((symbol.span, "declared here"))
        if not isinstance(operand, LValue):
            reason = "it is a constant; declare it with `var`, or with a type and no `const`"
    if isinstance(getattr(operand, "type", None), Buffer) and not isinstance(operand, LValue):
        reason = f"it is a buffer; assign to an element, as in `{text}[i]`"
    raise create_error("read-only", f"cannot {action} `{text}`{role}", span, help=reason, labels=labels)


def check_assignment(context: FunctionContext, node: ast.Assign) -> Operand:
    try:
        target = expressions.check_expression(context, node.target)
    except CompileAbort as error:
        raise expressions.check_remaining_operands(context, error, [node.value]) from None
    source = expressions.check_expression(context, node.value)
    if node.operator == "=":
        if isinstance(target, MemoryLValue) and target.pointer in context.interface_declarations:
            if getattr(source, "type", target.type) is not target.type:
                raise existentials.restart_as_existential(context, context.interface_declarations[target.pointer])
        stored = emit_assignment(
            context, require_writable(context, target, node.target.span), source, node.value.span, node.span
        )
        if isinstance(target, AccessorLValue):  # a property or a bit field may read back another value
            return AccessorLValue(target.type, target.getter, target.setter, "it is the result of an assignment")
        return stored
    if isinstance(source, LValue):
        source = expressions.load_operand(context, source, node.value.span)
    operands = [Argument(target, node.target.span, node.target), Argument(source, node.value.span, node.value)]
    if not isinstance(getattr(target, "type", None), Scalar) and (
        operator_result := operators.call_declared_operator(context, node.operator, operands, node.span)
    ):
        return operator_result
    lvalue = require_writable(context, target, node.target.span)
    element = types.find_element_type(lvalue.type)
    if (
        element
        and element.underlying_type is element
        and not isinstance(lvalue.type, CoopMat)
        and node.operator not in _SHIFT_ASSIGNMENTS
    ):
        # Unlike C, Slang computes in the target's type: `i *= 1.5` multiplies by 1.
        if isinstance(source, Value) and isinstance(source.type, (Scalar, Vector, Matrix)):
            if not (types.get_element_type(source.type).is_float and node.operator[:-1] in operators.BITWISE_OPS):
                operands[1].operand = coercion.convert_value(
                    context, source, types.replace_element_type(source.type, element)
                )
    result = operators.apply_binary_operator(context, node.operator[:-1], operands[0], operands[1], node.span)
    if isinstance(result, Value) and isinstance(lvalue.type, Scalar) and isinstance(result.type, Scalar):
        result = coercion.convert_value(context, result, lvalue.type)
    return emit_assignment(context, lvalue, result, node.span, node.span)


def emit_assignment(context: FunctionContext, lvalue: LValue, source: Operand, source_span: Span, span: Span) -> Value:
    value = coercion.coerce_to_exact_type(context, source, lvalue.type, source_span)
    context.span = span
    lvalue.emit_store(context, value)
    return value


def check_increment(context: FunctionContext, node: ast.Prefix | ast.Postfix) -> Operand:
    """Check a prefix or postfix `++` or `--`."""
    lvalue = require_writable(context, expressions.check_expression(context, node.operand), node.operand.span)
    if isinstance(lvalue.type, Struct):
        excluded_modifier = "__prefix" if isinstance(node, ast.Postfix) else "__postfix"
        if operator_result := operators.call_declared_operator(
            context, node.operator, [Argument(lvalue, node.operand.span)], node.span, excluded_modifier
        ):
            return operator_result
    old_value = expressions.load_operand(context, lvalue, node.operand.span)
    element = types.find_element_type(lvalue.type)
    one = Argument(make_number(element if element and element is not BOOL else I32, 1), node.span)
    result = expressions.load_operand(
        context,
        operators.apply_binary_operator(
            context, node.operator[0], Argument(old_value, node.operand.span), one, node.span
        ),
        node.span,
    )
    new_value = emit_assignment(
        context, lvalue, coercion.cast_operand(context, result, lvalue.type, node.span, node.span), node.span, node.span
    )
    return old_value if isinstance(node, ast.Postfix) else new_value
