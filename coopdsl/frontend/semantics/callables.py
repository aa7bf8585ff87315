"""Functions as values: lambdas, names of functions, and their use as callbacks."""

from collections.abc import Sequence

from coopdsl.diagnostics import create_error, format_count
from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics import calls, coercion, expressions, functions, members, overloads, typenames
from coopdsl.frontend.semantics.builtin_types import CALLABLE_INTERFACE
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import Argument, Closure, MemoryLValue, Operand, OverloadSet
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Function, Inst, Param, Value
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import Array, Field, Type, contains_type


def create_function_closure(context: FunctionContext, overload_set: OverloadSet, span: Span) -> Value:
    """Wrap `overload_set` in a closure that captures its receiver. The overload is resolved at each call."""
    captured = [expressions.load_operand(context, overload_set.this, span)] if overload_set.this else []
    key = (
        "function",
        *overload_set.symbols,
        *(a.operand for a in overload_set.generics),
        *(value.type for value in captured),
    )
    fields = [Field("this", value.type) for value in captured]
    closure = Closure(
        f"function {overload_set.symbols[0].name}",
        OverloadSet(overload_set.symbols, None, overload_set.generics),
        fields,
    )
    return context.emit_construct(context.checker.instances.setdefault(key, closure), captured)


def check_lambda(context: FunctionContext, node: ast.Lambda) -> Value:
    """Compile the lambda `node` to a function whose trailing parameters are the variables it captures by value."""
    for parameter in node.parameters:
        if overloads.is_output(parameter):
            raise create_error("unsupported", "a lambda cannot have `out` parameters", parameter.span)
    params = [
        Param(overloads.resolve_parameter_type(context, parameter), parameter.name) for parameter in node.parameters
    ]
    for param, parameter in zip(params, node.parameters, strict=True):
        typenames.require_storable(context.checker, param.type, parameter.span)
    function = Function("lambda", list(params), span=node.span)
    lambda_context = FunctionContext(context.checker, Scope(context.scope), function)
    lambda_context.outer, lambda_context.result, lambda_context.depth = context, None, context.depth
    lambda_context.is_generic, lambda_context.unknown_names = context.is_generic, context.unknown_names
    lambda_context.checked_nodes, lambda_context.callees = context.checked_nodes, context.callees
    for parameter, param in zip(node.parameters, params, strict=True):
        functions.bind_parameter(lambda_context, parameter, param, param.type)
    functions.check_function_block(lambda_context, function, node.body)
    function.body[:0] = lambda_context.prologue
    fields = [Field(symbol.name, value.type) for symbol, (value, _) in lambda_context.captured.items()]
    name = f"lambda({', '.join(param.type.name for param in params)}) -> {function.result}"
    context.span = node.span
    return context.emit_construct(
        Closure(name, function, fields), [value for value, _ in lambda_context.captured.values()]
    )


def capture_variable(context: FunctionContext, symbol: Symbol, span: Span) -> Operand:
    if context.outer is None or context.function is None:
        message = f"`{symbol.name}` is a local of the enclosing function, and only a constant can be used here"
        raise create_error("not-constant", message, span, labels=[(symbol.span, "declared here")])
    if symbol not in context.captured:
        original = expressions.reference_symbol(context.outer, symbol, span)
        by_reference = (
            isinstance(original, MemoryLValue)
            and original.space is not AddressSpace.LOCAL
            and contains_type(original.type, Array)
        )
        value = (
            original.pointer
            if isinstance(original, MemoryLValue) and by_reference
            else expressions.load_operand(context.outer, original, span)
        )
        context.function.params.append(param := Param(value.type, symbol.name))
        with context.insertion_point(context.prologue):
            reason = "a lambda captures by value"
            captured_operand = (
                MemoryLValue(param)
                if by_reference
                else functions.create_read_only_operand(context, param, symbol.name, reason, True)
            )
        context.captured[symbol] = value, captured_operand
    return context.captured[symbol][1]


def call_closure(context: FunctionContext, closure: Value, arguments: Sequence[Argument], span: Span) -> Operand:
    assert isinstance(closure.type, Closure)
    target, captured = closure.type.target, context.extract_components(closure)
    if isinstance(target, OverloadSet):
        return calls.call_overloads(
            context, OverloadSet(target.symbols, next(iter(captured), None), target.generics), arguments, span
        )
    params = target.params[: len(target.params) - len(captured)]
    if len(arguments) != len(params):
        message = f"the lambda takes {format_count(len(params), 'argument')}, but is called with {len(arguments)}"
        raise create_error("no-overload", message, span, labels=[(target.span, "defined here")])
    values = [
        coercion.coerce_to_exact_type(context, a.snapshot or a.operand, p.type, a.span)
        for a, p in zip(arguments, params, strict=True)
    ]
    context.span = span
    return context.emit_call(target, *values, *captured)


def get_signature(checker: CheckerContext, type: Type) -> list[Type] | None:
    """Return the result and parameter types of the callable `type`, or None if it is overloaded or generic."""
    target = (
        type.target if isinstance(type, Closure) else OverloadSet(members.find_members(checker, type, "operator()"))
    )
    if isinstance(target, Function):
        assert isinstance(type, Closure)
        return [target.result, *(param.type for param in target.params[: len(target.params) - len(type.fields)])]
    if len(target.symbols) != 1 or not target.symbols[0].node or target.symbols[0].node.generics:
        return None
    overload = functions.resolve_plain_signature(checker, target.symbols[0])
    return [overload.result, *overload.parameter_types]


def attach_callback(
    context: FunctionContext,
    inst: Inst,
    callback: Argument,
    params: Sequence[Type],
    result: Type,
    expected_signature: str,
) -> Inst:
    """Give `inst` a block that calls `callback`. `expected_signature` is used in the error message."""
    callee = callback.operand
    assert isinstance(callee, Value)
    signature = get_signature(context.checker, callee.type)
    is_callable = members.is_conforming(context.checker, callee.type, CALLABLE_INTERFACE)
    costs = [
        coercion.compute_conversion_cost(context.checker, *pair)
        for pair in zip(params, (signature or [])[1:], strict=False)
    ]
    if (
        not is_callable
        or (signature and len(costs) < len(params))
        or any((c or 0) >= coercion.MIN_LOSSY_COST for c in costs)
    ):
        message = (
            f"expected a function of the form `{expected_signature}`, found {context.checker.format_type(callee.type)}"
        )
        raise create_error("bad-callback", message, callback.span)

    def emit_call(*values: Value) -> Value:
        arguments = [Argument(value, callback.span) for value in values]
        return coercion.coerce_operand(
            context,
            calls.invoke_callee(context, callee, arguments, callback.span, callback.span),
            result,
            callback.span,
        )

    return context.attach_callback(inst, params, emit_call)
