"""Checks a function body once for each combination of generic arguments and parameter types."""

from collections.abc import Sequence

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics import (
    addresses,
    calls,
    coercion,
    constructors,
    declarations,
    overloads,
    qualifiers,
    statements,
    typenames,
)
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import DeclaredInterface, Interface, MemoryLValue, Operand, ResolvedOverload
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Block, Const, Function, Param, Value, is_terminated, ops, types
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import VOID, Array, CoopMat, Matrix, Pointer, Type
lazy from coopdsl.frontend.semantics import existentials

_REFERENCE_MODIFIERS = frozenset({"__ref", "__constref", "groupshared"})
_IN_PROGRESS = "in progress"
_PRIVATE_TYPES = (CoopMat, types.Buffer, types.TensorLayout, types.TensorView)  # never in shared memory


def is_reference(parameter: ast.Variable) -> bool:
    return not _REFERENCE_MODIFIERS.isdisjoint(parameter.modifiers)


def instantiate_function(
    checker: CheckerContext, overload: ResolvedOverload, arguments: Sequence[Value], use: Span
) -> Function:
    """Return the instance for the types of `arguments`, and for their values if a parameter is `constexpr`."""
    node = overload.node
    parameters: list[ast.Variable | None] = [*[None] * calls.has_this_parameter(overload), *node.parameters]
    instance_arguments = [
        a if p and "constexpr" in p.modifiers else a.type for p, a in zip(parameters, arguments, strict=True)
    ]
    key = (overload.symbol, overload.generics, *instance_arguments)
    cached = checker.instances.get(key)
    if cached is _IN_PROGRESS:
        help_text = "kernels have no call stack; write it as a loop"
        raise create_error(
            "recursion", f"`{overload.symbol.name}` calls itself", use, label="recursive call", help=help_text
        )
    if isinstance(cached, Function):
        return cached
    if key in checker.instances:
        raise CompileAbort
    if node.body is None:
        labels = [(node.span, "declared here")]
        raise create_error("unknown-name", f"`{overload.symbol.name}` is declared, but has no body", use, labels=labels)
    owner = overload.symbol.scope.owner
    name = declarations.format_instance_name(overload.symbol.name, overload.generics)
    is_generic = (
        overload.generics
        or getattr(owner, "arguments", ())
        or any(map(coercion.is_type_inferred, overload.parameter_types))
    )
    params = [
        Param(a.type, p.name, "out" in p.modifiers and "in" not in p.modifiers) if p else Param(a.type, "this")
        for p, a in zip(parameters, arguments, strict=True)
    ]
    function = Function(name, params, overload.result, node.span)
    checker.instances[key] = _IN_PROGRESS
    try:
        with checker.enter_use_site(use, name if is_generic else ""):
            while _check_body(checker, overload, function, instance_arguments, bool(is_generic)).needs_recheck:
                function.body = Block()
    except CompileAbort:
        checker.instances[key] = None
        raise
    checker.instances[key] = function
    return function


def _check_body(
    checker: CheckerContext,
    overload: ResolvedOverload,
    function: Function,
    instance_arguments: Sequence[Value | Type],
    is_generic: bool,
) -> FunctionContext:
    node, owner = overload.node, overload.symbol.scope.owner
    assert node.body
    context = FunctionContext(checker, Scope(overload.scope), function)
    context.is_generic, context.returns_precise = is_generic, "precise" in node.modifiers
    context.scope.member = overload.symbol
    if not node.span[0].is_library and (is_generic or checker.extensions or checker.has_interfaces):
        context.checked_nodes = {}
    if isinstance(overload.result, DeclaredInterface) and node in checker.existential_declarations:
        context.result = existentials.get_existential_type(checker, overload.result, node.span)
    elif coercion.is_type_inferred(overload.result):
        context.result = None
        if isinstance(overload.result, DeclaredInterface):
            context.interface_declarations[None] = node
    elif overload.result is not VOID:
        typenames.require_storable(checker, overload.result, node.span)
    params = function.params
    if calls.has_this_parameter(overload):
        read_only_reason = "the method is not marked `[mutating]`"
        this = (
            MemoryLValue(params[0])
            if "mutating" in node.modifiers
            else create_read_only_operand(context, params[0], "this", read_only_reason, True)
        )
        context.scope.bind_name("this", node.span, this, context)
    elif node.name == "__init" and owner:
        context.constructed = MemoryLValue(
            context.create_variable(owner, "this", constructors.create_default_value(context, owner, node.span))
        )
        context.scope.bind_name("this", node.span, context.constructed, context)
    offset = len(params) - len(node.parameters)
    values = [
        argument if isinstance(argument, Const) else param
        for param, argument in zip(params, instance_arguments, strict=True)
    ]
    for parameter, value, declared in zip(node.parameters, values[offset:], overload.parameter_types, strict=True):
        bind_parameter(context, parameter, value, declared)
    check_function_block(context, function, node.body)
    return context


def bind_parameter(context: FunctionContext, node: ast.Variable, value: Value, declared: Type) -> None:
    context.span = node.span
    if "precise" in node.modifiers:
        value = qualifiers.wrap_precise(context, value)
    if overloads.is_output(node) or (is_reference(node) and not isinstance(declared, Pointer)):
        operand: Operand = MemoryLValue(value, "it is a constant reference" * ("__constref" in node.modifiers))
    elif addresses.is_local_pointer(value):
        operand = value
    elif node.span[0].is_library or not declarations.CONSTANT_MODIFIERS.isdisjoint(node.modifiers):
        operand = create_read_only_operand(context, value, node.name, "it is a constant")
    else:
        operand = MemoryLValue(context.create_variable(value.type, node.name, value))
    if "precise" in node.modifiers and isinstance(operand, MemoryLValue):
        context.checker.precise_targets.add(operand.pointer)
    if node.name:
        context.scope.bind_name(node.name, node.span, operand, context).variable = node


def create_read_only_operand(
    context: FunctionContext, value: Value, name: str, reason: str, force_variable: bool = False
) -> Value | MemoryLValue:
    """Put `value` in a variable if it may be indexed dynamically, to avoid a copy at each use."""
    if force_variable or (not isinstance(value, Const) and types.contains_type(value.type, (Array, Matrix, CoopMat))):
        return MemoryLValue(context.create_variable(value.type, name, value), reason)
    return value


def check_function_block(context: FunctionContext, function: Function, block: ast.Block) -> None:
    """Checks the statements of a function whose parameters are bound."""
    statements.check_statement(context, block)
    addresses.check_uses(context.checker, function)
    qualifiers.apply_precise(context, function)
    context.checker.functions.append(function)
    if context.result is None and context.has_failed:
        raise CompileAbort
    function.result = context.result or VOID
    if is_terminated(function.body):
        return
    end = (block.span[0], max(block.span[1], block.span[2] - 1), block.span[2])
    if context.constructed:
        context.append_op(ops.RETURN, VOID, [context.constructed.emit_load(context)])
    elif function.result is not VOID and not context.has_failed:
        message = (
            f"`{function.name}` can reach its end without returning {context.checker.format_type(function.result)}"
        )
        context.checker.report_error(
            create_error("missing-return", message, function.span, labels=[(end, "it ends here")])
        )


def check_unused_function(checker: CheckerContext, symbol: Symbol) -> None:
    """Check the non-generic function `symbol`, even if it is never called."""
    node = symbol.node
    assert isinstance(node, ast.Function)
    if node.generics or node.body is None:
        return
    overload = resolve_plain_signature(checker, symbol)
    if any(
        isinstance(type, (Array, Interface)) and coercion.is_type_inferred(type) for type in overload.parameter_types
    ):
        return
    if any("constexpr" in parameter.modifiers for parameter in node.parameters):
        return
    placeholders = []
    if calls.has_this_parameter(overload) and symbol.scope.owner:
        placeholders.append(
            Param(_get_reference_type(symbol.scope.owner) if "mutating" in node.modifiers else symbol.scope.owner)
        )
    for parameter, type in zip(node.parameters, overload.parameter_types, strict=True):
        if overloads.is_output(parameter) or (is_reference(parameter) and not isinstance(type, Pointer)):
            type = _get_reference_type(type)
        placeholders.append(Param(type))
    instantiate_function(checker, overload, placeholders, node.span)


def _get_reference_type(type: Type) -> Type:
    """Assume shared memory if possible, so that atomics and matrix loads on the parameter are accepted."""
    return types.make_pointer_type(
        type, AddressSpace.LOCAL if types.contains_type(type, _PRIVATE_TYPES) else AddressSpace.SHARED
    )


def resolve_plain_signature(checker: CheckerContext, symbol: Symbol) -> ResolvedOverload:
    """Return the signature of the non-generic function `symbol`."""
    node = symbol.node
    assert isinstance(node, ast.Function)
    overload = ResolvedOverload(symbol, node, symbol.scope, ())
    context = FunctionContext(checker, symbol.scope)
    overload.parameter_types = [overloads.resolve_parameter_type(context, parameter) for parameter in node.parameters]
    overload.result = typenames.resolve_type(context, node.result) if node.result else symbol.scope.owner or VOID
    return overload
