"""Reports undeclared names in generics that are never instantiated, and so cannot be type-checked."""

from collections.abc import Iterator

from coopdsl.frontend.semantics import expressions, library
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
lazy from coopdsl.frontend.semantics.suggestions import diagnose_unknown_name


def check_names(checker: CheckerContext, symbol: Symbol) -> None:
    assert symbol.node
    nodes = list(_walk_nodes(symbol.node))
    declared = {node.name for node in nodes if isinstance(node, (ast.Declaration, ast.GenericParameter))}
    unknown = [
        node
        for node in nodes
        if isinstance(node, ast.Name)
        and node.name not in declared
        and node.name not in expressions.UNDECLARED_NAMES
        and not symbol.scope.look_up_name(node.name)
    ]
    if not unknown or any(isinstance(node, (ast.Using, ast.ErrorStatement)) for node in nodes):
        return
    inherited = _collect_member_names(checker) if isinstance(symbol.node, ast.Record) else set()
    context = FunctionContext(checker, Scope(symbol.scope))
    for name in declared:  # for "did you mean"
        context.scope.bind_name(name, symbol.span, None)
    for node in sorted(unknown, key=lambda node: node.span[1]):
        if node.name not in inherited:
            checker.report_error(diagnose_unknown_name(context, node.name, node.span))


def _collect_member_names(checker: CheckerContext) -> set[str]:
    """Return every name that a base, an interface or an extension could add to a struct."""
    records = [symbol.node for symbol in checker.declared] + [node for node, _ in checker.extensions]
    members = (member for node in records if isinstance(node, ast.Record) for member in node.members)
    return {*library.list_member_names(), *(member.name for member in members if isinstance(member, ast.Declaration))}


def _walk_nodes(root: ast.Declaration) -> Iterator[object]:
    """Yield every node under `root`, except attributes and the cases of a `__target_switch`."""
    pending: list[object] = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, (ast.Expression, ast.Statement, ast.GenericParameter, ast.Constraint)):
            if not isinstance(node, ast.Switch) or node.selector:
                yield node
                pending += vars(node).values()
