"""The entry points of semantic analysis."""

from collections.abc import Callable, Sequence
from functools import partial

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import Source
from coopdsl.frontend.semantics import (
    calls,
    declarations,
    entry,
    expressions,
    functions,
    members,
    modules,
    overloads,
    statements,
    typenames,
)
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import Argument, GenericArgument, Interface, OverloadSet
from coopdsl.frontend.semantics.resources import Binder
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Module, Value
from coopdsl.ir.builder import Builder
lazy from coopdsl.frontend.semantics.uninstantiated import check_names


def check_program(
    checker: CheckerContext, source: Source, entry_name: str | None, needs_entry: bool, opencl: bool
) -> Module | None:
    """Check `source`, reporting to `checker.report`. Return None if the entry point is missing or invalid."""
    module = None

    def run_and_report(action: Callable[[], object]) -> None:
        try:
            action()
        except CompileAbort as error:
            checker.report_error(error)

    modules.load_module(checker, source)
    if not checker.is_syntax_complete and checker.observed is None:
        return None
    for node, scope in checker.deferred[:]:
        if isinstance(node, ast.Using):
            statements.check_statement(FunctionContext(checker, scope), node)
    module_order = {scope: rank for rank, scope in enumerate(checker.modules.values())}
    # As in slangc, the order is: a file's top-level parameters, its namespaces', then its imports'.
    checker.parameters.sort(
        key=lambda symbol: (
            module_order[symbol.scope.get_module_scope()],
            len(list(symbol.scope.iterate_enclosing_scopes())),
        )
    )
    binder = Binder(checker)
    binder.reserve_bindings(checker.parameters)
    entry_point, uniforms = None, None
    try:
        if entry_point := entry.find_entry_point(checker, source, entry_name, needs_entry):
            binder.reserve_bindings(uniforms := entry.list_uniform_parameters(checker, entry_point))
    except CompileAbort as error:
        checker.report_error(error)
    binder.bind_parameters(checker.parameters, loose_as_push=opencl)
    for symbol in checker.declared[:]:  # statics are initialised in order of declaration
        if isinstance(symbol.node, ast.Variable):
            run_and_report(partial(_check_declaration, checker, symbol))
    for node, scope in checker.extensions:
        run_and_report(partial(_check_extension, checker, node, scope))
    # `declared` grows as structs are resolved. Checking in order avoids deep recursion on long call chains.
    for symbol in checker.declared if checker.checks_unused else ():
        run_and_report(partial(_check_declaration, checker, symbol))
    try:
        if entry_point and uniforms is not None:
            module = entry.build_module(checker, entry_point, uniforms, binder)
    except CompileAbort as error:
        checker.report_error(error)
    for node, scope in checker.deferred:
        if isinstance(node, ast.Record) and scope.owner:
            run_and_report(partial(members.check_conformance, checker, scope.owner, node))
        elif isinstance(node, ast.StaticAssertion):
            statements.check_statement(FunctionContext(checker, scope), node)
    if checker.checks_unused:
        _check_unused_generics(checker)
    return module


def _check_unused_generics(checker: CheckerContext) -> None:
    """Check the names in uninstantiated generics of the root file. Those of imported modules are skipped."""
    root = next(iter(checker.modules.values()))
    used = {key[0] for key in checker.instances}
    for symbol in checker.declared:
        is_unchecked = isinstance(symbol.node, ast.Record) or symbol not in used  # a struct may have unused methods
        if symbol.node and symbol.node.generics and is_unchecked and symbol.scope.get_module_scope() is root:
            check_names(checker, symbol)


def _check_declaration(checker: CheckerContext, symbol: Symbol) -> None:
    node = symbol.node
    if isinstance(node, ast.Function):
        _check_redefinition(checker, symbol, node)
        functions.check_unused_function(checker, symbol)
    elif isinstance(node, ast.Alias) and node.target is None:
        return
    elif not isinstance(node, ast.Property) and not (symbol.scope.owner and declarations.is_field(node)):
        declarations.resolve_symbol(checker, symbol, symbol.span)


def _check_redefinition(checker: CheckerContext, symbol: Symbol, node: ast.Function) -> None:
    if node.generics or not node.body or len(symbol.scope.get_own_symbols(symbol.name)) < 2:
        return
    outputs = [overloads.is_output(parameter) for parameter in node.parameters]
    outputs.append("__postfix" in node.modifiers)
    key = (
        "defined",
        symbol.scope,
        symbol.name,
        *functions.resolve_plain_signature(checker, symbol).parameter_types,
        *outputs,
    )
    first = checker.query_cache.setdefault(key, symbol)
    if first is not symbol and not any(isinstance(element, Interface) for element in key):
        message = f"`{symbol.name}` is already defined with these parameters"
        raise create_error("redefinition", message, symbol.span, labels=[(first.span, "first defined here")])


def _check_extension(checker: CheckerContext, node: ast.Record, scope: Scope) -> None:
    assert node.target
    for member in node.members:
        if declarations.is_field(member):
            raise create_error("misplaced", "an extension cannot add a field", member.span)
    if node.generics or isinstance(
        type := typenames.resolve_type(FunctionContext(checker, scope), node.target), Interface
    ):
        return
    members.check_conformance(checker, type, node)
    for member in node.members:
        if isinstance(member, ast.Function):
            checker.declared += [
                symbol for symbol in members.find_members(checker, type, member.name) if symbol.node is member
            ]


def call_library(
    checker: CheckerContext,
    builder: Builder,
    name: str,
    values: Sequence[Value],
    generics: Sequence[GenericArgument] = (),
) -> Value:
    """Emit a call to the library function `name` for an IR pass. The pass must simplify the result afterwards."""
    context = FunctionContext(checker, checker.library)
    context.block, context.calls, span = builder.block, builder.calls, builder.span
    function = OverloadSet(
        checker.library.get_own_symbols(name), None, [Argument(generic, span) for generic in generics]
    )
    return expressions.load_operand(
        context, calls.call_overloads(context, function, [Argument(value, span) for value in values], span), span
    )
