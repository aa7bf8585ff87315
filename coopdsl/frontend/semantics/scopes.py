"""Symbols and lexical scopes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from coopdsl.diagnostics import create_error
from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics.operands import LazyGlobal, Operand
from coopdsl.frontend.syntax import ast
from coopdsl.ir.types import Type
lazy from coopdsl.frontend.semantics.context import FunctionContext
lazy from coopdsl.frontend.semantics.dependent_types import Dependence


class Symbol:
    """A declaration is resolved to its `entity` on first use. A local is created with its `entity` and its `context`.

    If `has_failed` is set, an error has been reported, and each use raises `CompileAbort` without a diagnostic.
    """

    is_resolving = has_failed = is_requirement = False
    variable: ast.Variable | None = None  # the declaration of a local or a parameter
    dependence: Dependence = None  # of a generic alias's parameter, while the alias is analysed

    def __init__(
        self,
        name: str,
        span: Span,
        scope: Scope,
        node: ast.Declaration | None = None,
        entity: Operand | LazyGlobal | None = None,
        context: FunctionContext | None = None,
    ) -> None:
        self.name = name
        self.span = span
        self.scope = scope
        self.node = node
        self.entity = entity
        self.context = context


class Scope:
    """Maps names to symbols. In the scope of a type's members, `owner` is that type."""

    owner: Type | None = None
    statements: Sequence[ast.Statement] = ()  # of a block
    generic_declaration: ast.Declaration | None = None  # whose generic parameters this scope binds
    generic_arguments: Sequence[Operand] = ()
    member: Symbol | None = None  # the function whose parameters this scope binds

    def __init__(self, parent: Scope | None) -> None:
        self.parent = parent
        self.names: dict[str, list[Symbol]] = {}
        self.using: list[Scope] = []

    def get_own_symbols(self, name: str) -> Sequence[Symbol]:
        return self.names.get(name, ())

    def list_own_names(self) -> Iterable[str]:
        return self.names

    def add_symbol(self, symbol: Symbol) -> Symbol:
        same_name = self.names.setdefault(symbol.name, [])
        if same_name and not (
            isinstance(symbol.node, _OVERLOADABLE_NODES) and isinstance(same_name[0].node, _OVERLOADABLE_NODES)
        ):
            labels = [(same_name[0].span, "first defined here")]
            raise create_error("redefinition", f"`{symbol.name}` is already defined", symbol.span, labels=labels)
        same_name.append(symbol)
        return symbol

    def bind_name(
        self, name: str, span: Span, entity: Operand | None, context: FunctionContext | None = None
    ) -> Symbol:
        return self.add_symbol(Symbol(name, span, self, None, entity, context))

    def find_symbols(self, name: str) -> Sequence[Symbol]:
        """Return the symbols declared in this scope, else those from `using` and `import`. Functions come from both."""
        symbols = self.get_own_symbols(name)
        if self.using and (not symbols or isinstance(symbols[0].node, (ast.Function, ast.Namespace))):
            symbols = [*symbols, *(symbol for scope in self.using for symbol in scope.get_own_symbols(name))]
        return symbols

    def look_up_name(self, name: str) -> Sequence[Symbol]:
        """Return the innermost symbols for `name`. Functions overload across scopes, innermost first."""
        functions: list[Symbol] = []
        scope: Scope | None = self
        while scope:
            is_plain = scope.__class__ is Scope and not scope.using  # a fast path for this hot loop
            if symbols := scope.names.get(name) if is_plain else scope.find_symbols(name):
                if isinstance(symbols[0].node, ast.Function):
                    functions += [symbol for symbol in symbols if isinstance(symbol.node, ast.Function)]
                elif not functions:
                    return symbols
            scope = scope.parent
        return functions

    def create_snapshot(self) -> Scope:
        """Return a copy of this block scope that later declarations do not affect."""
        snapshot = Scope(self.parent)
        snapshot.names, snapshot.using, snapshot.statements = dict(self.names), self.using[:], self.statements
        return snapshot

    def exclude_symbol(self, symbol: Symbol) -> Scope:
        """Return a copy of a block scope without `symbol` and the declarations after it. Return other scopes as is."""
        if self.__class__ is not Scope or not self.statements:
            return self
        snapshot = self.create_snapshot()
        snapshot.names = dict(takewhile(lambda item: item[0] != symbol.name, self.names.items()))
        return snapshot

    def iterate_enclosing_scopes(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def get_module_scope(self) -> Scope:
        """Return the scope of the enclosing file."""
        *_, outermost = (scope for scope in self.iterate_enclosing_scopes() if scope.parent or scope is self)
        return outermost

    def list_visible_names(self) -> set[str]:
        return {
            name
            for outer in self.iterate_enclosing_scopes()
            for scope in (outer, *outer.using)
            for name in scope.list_own_names()
        }


_OVERLOADABLE_NODES = (ast.Function, ast.Property)
