"""Selects the declarations that are reachable from one entry point, so that the others need not be checked."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import NamedTuple

from coopdsl.diagnostics.source import Source
from coopdsl.frontend.semantics.context import CheckerContext
from coopdsl.frontend.syntax import ast
from coopdsl.ir.enums import GlobalKind

_SYNTAX_NODES = (ast.Expression, ast.Statement, ast.Attribute, ast.GenericParameter, ast.Constraint)

_Path = tuple[str, ...]  # a qualified name


class _TopLevelStatement(NamedTuple):
    source: Source
    node: ast.Statement  # inside copies of the namespaces that enclose it
    referenced_names: set[str]


class DeclarationIndex:
    """A name matches its declarations in every referenced namespace, so the selection is conservative."""

    def __init__(self, checker: CheckerContext) -> None:
        """`checker` has been checked."""
        self._statements: list[_TopLevelStatement] = []
        self._indices_by_path: defaultdict[_Path, list[int]] = defaultdict(list)
        self._paths_by_name: defaultdict[str, list[_Path]] = defaultdict(list)
        self._namespace_paths: set[_Path] = set()
        self._root_indices: list[int] = []
        self._buffer_spans = {
            variable.span
            for variable in checker.globals
            if variable.kind is GlobalKind.BUFFER and not variable.is_implicit
        }
        for source, nodes in checker.trees.items():
            if nodes:  # an empty tree would be parsed again
                self._root_indices.append(len(self._statements))
            self._add_statements(source, nodes, ())

    def select_trees(self, entry_name: str) -> dict[Source, list[ast.Statement]]:
        """Return each file's statements, in order, without the declarations that `entry_name` cannot reach."""
        selected = set(self._root_indices)
        selected.update(index for path in self._paths_by_name[entry_name] for index in self._indices_by_path[path])
        pending, names, visited_paths = list(selected), set[str](), set[_Path]()
        namespaces: list[_Path] = [()]
        while pending:
            new_names = self._statements[pending.pop()].referenced_names - names
            names |= new_names
            paths = [(*namespace, name) for namespace in namespaces for name in new_names]
            for path in paths:
                if path in self._indices_by_path and path not in visited_paths:
                    visited_paths.add(path)
                    pending += self._indices_by_path[path]
                    selected.update(self._indices_by_path[path])
                    if path in self._namespace_paths:
                        namespaces.append(path)
                        paths += [(*path, name) for name in names]
        trees: dict[Source, list[ast.Statement]] = {}
        for index in sorted(selected):
            source, node, _ = self._statements[index]
            trees.setdefault(source, []).append(node)
        return trees

    def _add_statements(self, source: Source, nodes: Iterable[ast.Statement], outer: Sequence[ast.Namespace]) -> None:
        for node in nodes:
            statement = _copy_namespace(node, []) if isinstance(node, ast.Namespace) else node
            prefix = [namespace.name for namespace in outer]
            if isinstance(node, ast.Declaration) and self._is_used_only_by_name(node):
                self._indices_by_path[*prefix, node.name].append(len(self._statements))
                self._paths_by_name[node.name].append((*prefix, node.name))
            else:
                self._root_indices.append(len(self._statements))
            names = {*prefix, *_list_referenced_names(statement)}
            for namespace in reversed(outer):
                statement = _copy_namespace(namespace, [statement])
            self._statements.append(_TopLevelStatement(source, statement, names))
            if isinstance(node, ast.Namespace):
                self._namespace_paths.add((*prefix, node.name))
                self._add_statements(source, node.members, (*outer, node))

    def _is_used_only_by_name(self, node: ast.Declaration) -> bool:
        """False for operators, extensions, conformances, loose uniforms and mutable statics, among others."""
        if isinstance(node, ast.Function):
            return node.name.isidentifier()
        if isinstance(node, ast.Record):
            return not (node.target or node.bases or node.modifiers)
        if isinstance(node, ast.Variable):
            modifiers = node.modifiers.keys()
            return "groupshared" in modifiers or modifiers >= {"static", "const"} or node.span in self._buffer_spans
        return isinstance(node, (ast.Alias, ast.Namespace))


def _copy_namespace(namespace: ast.Namespace, members: list[ast.Statement]) -> ast.Namespace:
    result = copy(namespace)
    result.members = members
    return result


def _list_referenced_names(root: ast.Statement) -> Iterator[str]:
    pending: list[object] = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, (ast.Name, ast.Member)):
            yield node.name
        if isinstance(node, _SYNTAX_NODES):
            pending += (child for field, child in vars(node).items() if field != "span")
        elif isinstance(node, (list, tuple)):
            pending += node
        elif isinstance(node, dict):
            pending += node.values()
