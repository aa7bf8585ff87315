"""Parses a file and its imports, and adds their declarations to scopes without checking them."""

import os

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import Source
from coopdsl.frontend.semantics import attributes, library
from coopdsl.frontend.semantics.context import CheckerContext
from coopdsl.frontend.semantics.operands import Namespace
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.parser import parse_file
from coopdsl.frontend.syntax.preprocessor import preprocess_source

_NON_PARAMETER_MODIFIERS = frozenset({"static", "groupshared", "__shorthand", "local", "__local", "in"})


def load_module(checker: CheckerContext, source: Source, scope: Scope | None = None) -> Scope:
    """Return the scope of `source`. Its macros are not exported; `-D` macros apply to every user module."""
    if source not in checker.modules:
        scope = checker.modules[source] = scope or Scope(checker.library)
        declare_statements(checker, checker.trees.get(source) or _parse_source(checker, source), scope)
    return checker.modules[source]


def _parse_source(checker: CheckerContext, source: Source) -> list[ast.Statement]:
    is_stdlib = source.name.startswith(library.STDLIB_DIRECTORY + os.sep)
    error_count = checker.report.error_count
    tokens = preprocess_source(source, checker.files, {} if is_stdlib else checker.defines, checker.report)
    nodes, is_complete = parse_file(tokens, (source, 0, 0), checker.report)
    checker.is_syntax_complete &= is_complete
    if checker.report.error_count == error_count:
        checker.trees[source] = nodes
    return nodes


def declare_statements(checker: CheckerContext, nodes: list[ast.Statement], scope: Scope) -> None:
    for node in nodes:
        try:
            declare_statement(checker, node, scope)
        except CompileAbort as error:
            checker.report_error(error)


def declare_statement(checker: CheckerContext, node: ast.Statement, scope: Scope) -> None:
    if isinstance(node, ast.Import):
        _import_module(checker, node, scope)
    elif not isinstance(node, ast.Declaration):
        checker.deferred.append((node, scope))
    elif isinstance(node, ast.Namespace):
        declare_statements(checker, node.members, _get_namespace_scope(node, scope))
    elif isinstance(node, ast.Record) and node.target:
        checker.extensions.append((node, scope))
        names = [member.name for member in node.members if isinstance(member, ast.Declaration)]
        for name in dict.fromkeys([*names, *[""] * bool(node.bases)]):
            checker.extensions_by_member.setdefault(name, []).append((node, scope))
        checker.members.clear()
    elif not _is_forward_declaration(node):
        attributes.check_attributes(checker, node.modifiers, node.extent)
        symbol = scope.add_symbol(Symbol(node.name, node.span, scope, node))
        checker.declared.append(symbol)
        if isinstance(node, ast.Record) and node.keyword == "interface":
            checker.has_interfaces = True
            checker.interface_members.update(m.name for m in node.members if isinstance(m, ast.Declaration))
        if "export" in node.modifiers:
            checker.exports.setdefault(node.name, []).append(symbol)
        if isinstance(node, ast.Variable) and scope.owner is None and is_shader_parameter(node):
            checker.parameters.append(symbol)
        if isinstance(node, ast.Enumeration) and "UnscopedEnum" in node.modifiers:
            for case in node.cases:
                value = ast.Member(case.span, ast.Name(node.span, node.name), case.name, case.span)
                shorthand = ast.Variable(case.span, case.name, None, value)
                shorthand.modifiers = {"__shorthand": node.modifiers["UnscopedEnum"]}
                declare_statement(checker, shorthand, scope)


def _is_forward_declaration(node: ast.Declaration) -> bool:
    is_bare = isinstance(node, ast.Alias) and node.target is None
    return is_bare and "__linked" in node.modifiers and "extern" not in node.modifiers


def is_shader_parameter(node: ast.Variable) -> bool:
    """Whether the global `node` is a resource, a uniform or a specialization constant."""
    if attributes.is_specialisation_constant(node):
        return True
    is_constant = node.value is not None and not {"const", "let", "constexpr"}.isdisjoint(node.modifiers)
    return _NON_PARAMETER_MODIFIERS.isdisjoint(node.modifiers) and not is_constant


def _get_namespace_scope(node: ast.Namespace, scope: Scope) -> Scope:
    for symbol in scope.get_own_symbols(node.name):
        if isinstance(symbol.entity, Namespace):
            return symbol.entity.scopes[0]
    inner = Scope(scope)
    scope.add_symbol(Symbol(node.name, node.span, scope, node, Namespace(node.name, [inner])))
    return inner


def _import_module(checker: CheckerContext, node: ast.Import, scope: Scope) -> None:
    stems = [node.name] if node.quoted else dict.fromkeys([node.name.replace("_", "-"), node.name])
    names = [stem + suffix for stem in stems for suffix in (".slang", ".coop", *[""] * node.quoted)]
    names += [f"{library.STDLIB_DIRECTORY}/{node.name}.slang"]
    source = next(filter(None, (checker.files.find_source(name, node.span[0]) for name in names)), None)
    if source is None:
        checker.is_syntax_complete = False  # avoids an error for each name in the missing module
        message = f"cannot find the module `{node.name}`"
        raise create_error(
            "missing-file",
            message,
            node.span,
            help=f"put `{names[0]}` beside this file, or pass its directory with `-I`",
        )
    try:
        imported = load_module(checker, source, scope if node.keyword == "__include" else None)
    except CompileAbort:
        checker.is_syntax_complete = False
        raise
    visible = [other for other in (imported, *checker.exported.get(imported, ())) if other is not scope]
    scope.using += [other for other in visible if other not in scope.using]
    if node.exported:
        checker.exported.setdefault(scope, []).extend(visible)
