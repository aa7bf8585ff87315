"""Resolves a symbol to the entity that it denotes, on first use."""

from collections.abc import Sequence

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics import (
    constants,
    constructors,
    entry,
    expressions,
    members,
    qualifiers,
    statics,
    structs,
    typenames,
)
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import (
    DeclaredInterface,
    DeclaredStruct,
    GenericArgument,
    LazyGlobal,
    MemoryLValue,
    Operand,
    Template,
)
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Const, Function, Global, Value, make_constant, ops, scalars, types
from coopdsl.ir.enums import AddressSpace, GlobalKind
from coopdsl.ir.types import I32, VOID, CoopMat, Scalar, TensorLayout, TensorView, Type
from coopdsl.optimiser.simplify import evaluate_call

CONSTANT_MODIFIERS = frozenset({"const", "let", "constexpr"})
SHARED_MODIFIERS = frozenset({"groupshared", "local", "__local"})


def resolve_symbol(checker: CheckerContext, symbol: Symbol, use: Span) -> Operand | LazyGlobal:
    if symbol.entity is not None:
        return symbol.entity
    if symbol.has_failed:
        raise CompileAbort
    if symbol.is_resolving or symbol in checker.parameters:
        raise create_error("recursion", f"`{symbol.name}` is used in its own definition", use)
    symbol.is_resolving = True
    try:
        with checker.enter_use_site(use):
            symbol.entity = _resolve_declaration(checker, symbol)
    except CompileAbort:
        symbol.has_failed, symbol.entity = True, None
        raise
    finally:
        symbol.is_resolving = False
    return symbol.entity


def _resolve_declaration(checker: CheckerContext, symbol: Symbol) -> Operand | LazyGlobal:
    node = symbol.node
    if node and "extern" in node.modifiers and (exported_symbols := checker.exports.get(node.name)):
        if exported_symbols[0] is not symbol and not isinstance(exported_symbols[0].node, ast.Function):
            return resolve_symbol(checker, exported_symbols[0], symbol.span)
    if isinstance(node, ast.Variable):
        return declare_global_variable(checker, node, symbol.scope)
    if isinstance(node, ast.Enumeration):
        return _resolve_enumeration(checker, node, symbol)
    if node and node.generics:
        return Template(node.name, symbol)
    return resolve_declared_type(checker, symbol, symbol.scope, ())


def resolve_declared_type(
    checker: CheckerContext, symbol: Symbol, scope: Scope, arguments: Sequence[GenericArgument]
) -> Type:
    """Resolve an alias, struct or interface. `scope` binds its generic parameters to `arguments`."""
    node = symbol.node
    name = format_instance_name(symbol.name, arguments)
    if isinstance(node, ast.Alias):
        if node.target is None and "extern" in node.modifiers:
            help_text = f"write `export struct {name} = ...;` in the file that imports this one"
            raise create_error("unknown-name", f"no module exports `{name}`", node.span, help=help_text)
        if node.target is None:
            raise create_error(
                "wrong-kind", f"the associated type `{name}` is defined only for a conforming type", node.span
            )
        return resolve_alias(FunctionContext(checker, scope), node.target, name)
    assert isinstance(node, ast.Record)
    record = DeclaredInterface(name) if node.keyword == "interface" else DeclaredStruct(name)
    record.node, record.arguments = node, arguments
    record.scope = members.TypeScope(checker, record, scope)
    # A field may point to its own struct, so register the struct before resolving its fields.
    if isinstance(symbol.entity, Template):
        record.template = symbol.entity
        checker.instances[(symbol, *arguments)] = record
    else:
        symbol.entity = record
    if isinstance(record, DeclaredStruct):
        structs.complete_struct(checker, record)
    return record


def resolve_alias(context: FunctionContext, target: ast.Expression, name: str) -> Type:
    type = typenames.resolve_type(context, target)
    typenames.reject_row_major_alias(context.checker, target)
    if isinstance(type, (CoopMat, TensorLayout, TensorView)) and not target.span[0].is_library:
        context.checker.type_aliases.setdefault(type, name)
    return type


def format_instance_name(name: str, arguments: Sequence[GenericArgument]) -> str:
    if not arguments:
        return name
    text = ", ".join(_format_generic_argument(argument) for argument in arguments)
    return f"{name}<{text if len(text) < 200 else '...'}>"


def _format_generic_argument(argument: GenericArgument) -> str:
    if isinstance(argument, Type):
        return argument.name
    cases = types.get_element_type(argument.type).cases
    return next((name for name in cases if cases[name] == argument.value), str(argument.value).lower())


def is_field(node: ast.Statement | None) -> bool:
    return isinstance(node, ast.Variable) and "static" not in node.modifiers and "__shorthand" not in node.modifiers


def _resolve_enumeration(checker: CheckerContext, node: ast.Enumeration, symbol: Symbol) -> Type:
    context = FunctionContext(checker, Scope(symbol.scope))
    underlying_type = typenames.resolve_type(context, node.bases[0]) if node.bases else I32
    if not isinstance(underlying_type, Scalar) or not underlying_type.is_integer:
        raise create_error(
            "bad-type",
            f"an enum is based on an integer type, not {checker.format_type(underlying_type)}",
            node.bases[0].span,
        )
    type = symbol.entity = Scalar(node.name, underlying_type.kind, underlying_type.bits)
    type.underlying_type = underlying_type.underlying_type
    is_flags = "Flags" in node.modifiers
    value = int(is_flags)
    for case in node.cases:
        if case.value:
            value = constants.evaluate_integer(context, case.value, "an enum's value")
        type.cases[case.name] = int(scalars.cast_to_type(value, underlying_type))
        context.scope.bind_name(case.name, case.span, make_constant(type, type.cases[case.name]))
        value = (value * 2 or 1) if is_flags else value + 1
    return type


def declare_global_variable(checker: CheckerContext, node: ast.Variable, scope: Scope) -> Operand | LazyGlobal:
    """Declare a constant, a `static` or a `groupshared` variable. Shader parameters are in `resources`."""
    if "__shorthand" in node.modifiers:
        return LazyGlobal(lambda context: _expand_shorthand(context, node, scope))
    if entry.is_system_value(node):
        type = typenames.resolve_storable_type(FunctionContext(checker, scope), node)
        # Report errors even if the variable is unused.
        entry.load_system_value(FunctionContext(checker, scope), node, type)
        return LazyGlobal(lambda context: entry.load_system_value(context, node, type))
    function = Function(node.name, [], VOID, node.span)
    context = FunctionContext(checker, scope, function)
    checker.functions.append(function)
    is_shared = not SHARED_MODIFIERS.isdisjoint(node.modifiers)
    if is_shared and node.value:
        help_text = "assign it in the kernel, then wait at a barrier"
        raise create_error("misplaced", "shared memory cannot have an initial value", node.value.span, help=help_text)
    if CONSTANT_MODIFIERS.isdisjoint(node.modifiers):
        # If its type is an interface, any function may assign another concrete type.
        checker.existential_declarations.add(node)
    type, value = constructors.check_initialiser(context, node, by_default=not is_shared)
    if not is_shared and not CONSTANT_MODIFIERS.isdisjoint(node.modifiers):
        assert value
        return _resolve_constant(context, function, value, node)
    kind, space = (GlobalKind.SHARED, AddressSpace.SHARED) if is_shared else (GlobalKind.STATIC, AddressSpace.LOCAL)
    variable = Global(kind, node.name, types.make_pointer_type(type, space), node.span)
    qualifiers.check_volatile_variable(node, type)
    qualifiers.qualify_global(checker, variable, node)
    if is_shared:
        checker.record_type_use(type, node.span, "in shared memory")
        typenames.reject_handles(checker, type, node.span, "shared memory")
        checker.globals.append(variable)
    else:
        statics.register_initialiser(context, variable, value)
    return MemoryLValue(variable)


def _expand_shorthand(context: FunctionContext, node: ast.Variable, scope: Scope) -> Operand:
    assert node.value
    start, use = len(context.block), context.span
    with context.enter_scope(scope):
        operand = expressions.check_expression(context, node.value)
    for inst in context.block[start:]:
        inst.span = use
    return operand


def _resolve_constant(
    context: FunctionContext, function: Function, value: Value, node: ast.Variable
) -> Const | LazyGlobal:
    """Evaluate a global constant. One that depends on a shader parameter is recomputed at each use."""
    assert node.value
    if not node.span[0].is_library:
        statics.require_invariant(function, node)
    function.result = value.type
    context.append_op(ops.RETURN, VOID, [value])
    result = value if isinstance(value, Const) else evaluate_call(function, [])
    if result:
        return result
    constants.reject_undefined_constants(function.body, f"`{node.name}`")
    return LazyGlobal(lambda caller: caller.emit_call(function))
