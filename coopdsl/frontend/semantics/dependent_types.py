"""How the type of an expression depends on generic parameters.

Each instance of a generic is checked with concrete types, but overloads must be resolved as in slangc, which uses only
the constraints. A `Dependence` records which components of a concrete type come from generic parameters.
"""

from collections.abc import Iterable, Sequence

from coopdsl.frontend.semantics import members, structs, typenames
from coopdsl.frontend.semantics.builtin_types import ARRAY_INTERFACE, CALLABLE_INTERFACE
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import (
    DeclaredInterface,
    DeclaredType,
    Interface,
    LValue,
    Namespace,
    ResolvedOverload,
    Template,
    Tuple,
)
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Value, types
from coopdsl.ir.types import Matrix, Type, Vector

_BOOLEAN_OPERATORS = frozenset({"==", "!=", "<", "<=", ">", ">=", "&&", "||", "!"})
_SAMPLE_TYPES = (*types.SCALARS, *(types.make_vector_type(scalar, 2) for scalar in (types.BOOL, types.I32, types.F32)))


class TypeVariable:
    """A type known only by its `bounds`. `parameter` is None for an associated type or an interface-typed value."""

    def __init__(
        self, parameter: object, bounds: Sequence[Type], bound_nodes: Sequence[tuple[ast.Expression, Scope]] = ()
    ) -> None:
        self.parameter = parameter
        self.bounds = bounds
        self.bound_nodes = bound_nodes  # resolved lazily, since their arguments may name this variable


# None for a fully known type. A tuple has an entry for each generic argument, or an array's element and length.
type Dependence = TypeVariable | tuple[Dependence, ...] | None
type Bindings = dict[object, Dependence]


def _combine_dependences(dependences: Iterable[Dependence]) -> Dependence:
    dependences = tuple(dependences)
    return dependences if any(dependences) else None


def _substitute_bindings(dependence: Dependence, bindings: Bindings) -> Dependence:
    if isinstance(dependence, tuple):
        return _combine_dependences(_substitute_bindings(element, bindings) for element in dependence)
    return bindings.get(dependence.parameter) if dependence and dependence.parameter else dependence


def match_pattern(checker: CheckerContext, pattern: Dependence, actual: Dependence, bindings: Bindings) -> bool:
    """Whether `pattern` accepts `actual` for every value of its type variables. Adds to `bindings`."""
    if actual is None:
        return True
    if isinstance(pattern, tuple) and isinstance(actual, tuple):
        matches = [match_pattern(checker, *pair, bindings) for pair in zip(pattern, actual, strict=False)]
        return all(matches)
    if not isinstance(pattern, TypeVariable):
        return False
    previous = bindings.setdefault(pattern.parameter, actual) if pattern.parameter else actual
    if isinstance(actual, tuple):
        return True
    if isinstance(previous, TypeVariable) and previous.parameter is not actual.parameter:
        return False
    return all(_is_bound_implied(checker, actual, bound) for bound in pattern.bounds)


def expand_bounds(checker: CheckerContext, variable: TypeVariable) -> list[Type]:
    """Return the bounds of `variable` with their conjuncts and base interfaces."""
    bounds = list(variable.bounds)
    for bound in bounds:
        implied = (*getattr(bound, "conjuncts", ()), *members.get_interfaces(checker, bound))
        bounds += [other for other in implied if other not in bounds]
    return bounds


def _is_bound_implied(checker: CheckerContext, variable: TypeVariable, bound: Type) -> bool:
    bounds = expand_bounds(checker, variable)
    if any(
        members.is_conforming(checker, known_bound, bound)
        for known_bound in bounds
        if not isinstance(known_bound, DeclaredInterface)
    ):
        return True
    if conjuncts := getattr(bound, "conjuncts", ()):
        return all(_is_bound_implied(checker, variable, conjunct) for conjunct in conjuncts)
    if any(bound is known_bound or bound in members.get_interfaces(checker, known_bound) for known_bound in bounds):
        return True
    # A built-in constraint is a predicate, so compare the sets of types that satisfy each.
    predicates = [
        known_bound.predicate
        for known_bound in bounds
        if isinstance(known_bound, Interface) and not isinstance(known_bound, DeclaredType)
    ]
    samples = [type for type in _SAMPLE_TYPES if predicates and all(predicate(type) for predicate in predicates)]
    return bool(samples) and all(members.is_conforming(checker, type, bound) for type in samples)


# Types


def _find_symbol(node: ast.Expression, scope: Scope) -> Symbol | None:
    if isinstance(node, ast.Name):
        return next(iter(scope.look_up_name(node.name)), None)
    if isinstance(node, ast.Member) and (base := _find_symbol(node.base, scope)) and isinstance(base.entity, Namespace):
        return next((symbol for inner in base.entity.scopes for symbol in inner.find_symbols(node.name)), None)
    return None


def analyse_type(checker: CheckerContext, node: ast.Expression | None, scope: Scope) -> Dependence:
    """Return the dependence of `node`, a type or a generic value argument that has been checked in `scope`."""
    match node:
        case ast.Name(name="This"):
            return _analyse_enclosing_type(checker, scope)
        case ast.Name() | ast.Member() if symbol := _find_symbol(node, scope):
            return _analyse_symbol(checker, symbol, scope)
        case ast.Member():
            return _analyse_member(checker, analyse_type(checker, node.base, scope), None, node.name)
        case ast.Specialise():
            symbol = _find_symbol(node.base, scope)
            declaration = symbol.node if symbol else None
            if getattr(declaration, "keyword", "") == "interface" or (
                symbol and symbol.entity in (CALLABLE_INTERFACE, ARRAY_INTERFACE)
            ):
                return TypeVariable(
                    None, [typenames.resolve_type(FunctionContext(checker, scope), node)], [(node, scope)]
                )
            arguments = [analyse_type(checker, argument, scope) for argument in node.arguments]
            if symbol and isinstance(declaration, ast.Alias) and any(arguments):
                return _analyse_alias(checker, declaration, symbol.scope, arguments)
            return _combine_dependences(arguments)
        case ast.Index():
            length = analyse_type(checker, node.index, scope) if node.index else TypeVariable(None, ())
            return _combine_dependences([analyse_type(checker, node.base, scope), length])
        case ast.PointerType():
            return _combine_dependences([analyse_type(checker, node.pointee, scope)])
        case ast.FunctionType():
            return TypeVariable(None, [CALLABLE_INTERFACE], [(node, scope)])
        case ast.Prefix():
            return analyse_type(checker, node.operand, scope)
        case ast.Binary(operator="&") if isinstance(bound := _find_entity(node.right, scope), Interface):
            return TypeVariable(None, [*getattr(analyse_type(checker, node.left, scope), "bounds", ()), bound])
        case ast.Binary() if analyse_type(checker, node.left, scope) or analyse_type(checker, node.right, scope):
            return TypeVariable(None, ())
    return None


def _find_entity(node: ast.Expression, scope: Scope) -> object:
    return getattr(_find_symbol(node, scope), "entity", None)


def _analyse_alias(
    checker: CheckerContext, alias: ast.Alias, parent: Scope, arguments: Sequence[Dependence]
) -> Dependence:
    scope = Scope(parent)
    for index, parameter in enumerate(alias.generics):
        scope.bind_name(parameter.name, parameter.span, None).dependence = next(iter(arguments[index:]), None)
    return analyse_type(checker, alias.target, scope)


def _analyse_symbol(checker: CheckerContext, symbol: Symbol, use_scope: Scope) -> Dependence:
    node, scope = symbol.node, symbol.scope
    if (generic := scope.generic_declaration) and node is None:
        parameter = next(parameter for parameter in generic.generics if parameter.name == symbol.name)
        clauses = [c.bound for c in generic.constraints if getattr(c.subject, "name", "") == symbol.name]
        bound_nodes = [(bound, scope) for bound in (*parameter.constraints, *clauses)]
        return TypeVariable(
            parameter,
            [typenames.resolve_type(FunctionContext(checker, scope), bound) for bound, _ in bound_nodes],
            bound_nodes,
        )
    if isinstance(symbol.entity, Interface):
        return TypeVariable(None, [symbol.entity])
    if isinstance(symbol.entity, DeclaredType) and isinstance(node, ast.Record):
        return _analyse_parameters(checker, scope)
    if isinstance(symbol.entity, Template):  # a generic struct's own name, inside it
        return _analyse_enclosing_type(checker, use_scope) if getattr(node, "keyword", "") == "struct" else None
    if scope.owner and isinstance(this := _analyse_enclosing_type(checker, use_scope), TypeVariable):
        return _analyse_member(checker, this, None, symbol.name)
    if isinstance(node, ast.Alias) and not node.generics:
        return analyse_type(checker, node.target, scope.exclude_symbol(symbol))
    return symbol.dependence


def _analyse_enclosing_type(checker: CheckerContext, scope: Scope) -> Dependence:
    member = next((inner.member for inner in scope.iterate_enclosing_scopes() if inner.member), None)
    return analyse_owner(checker, member) if member else None


def analyse_owner(checker: CheckerContext, member: Symbol) -> Dependence:
    """Return the dependence of `This` in the struct, extension or interface that declares `member`."""
    owner, parent = member.scope.owner, member.scope.parent
    if owner is None or parent is None:
        return None
    if isinstance(owner, DeclaredType) and member.scope is owner.scope:
        return _analyse_parameters(checker, parent)
    records = [parent.generic_declaration, *(node for node, _ in checker.extensions)]
    for record in records:
        if isinstance(record, ast.Record) and record.target and _has_member(record, member):
            return analyse_type(checker, record.target, parent)
    for interface in members.get_interfaces(checker, owner):
        if isinstance(interface, DeclaredInterface) and _has_member(interface.node, member):
            return TypeVariable(interface, [interface])
    return None


def _analyse_parameters(checker: CheckerContext, scope: Scope) -> Dependence:
    """A struct depends on every generic parameter that is visible in `scope`, innermost first."""
    return _combine_dependences(
        _analyse_symbol(checker, outer.get_own_symbols(parameter.name)[0], outer)
        for outer in scope.iterate_enclosing_scopes()
        if outer.generic_declaration
        for parameter in outer.generic_declaration.generics
    )


def _bind_bound_arguments(checker: CheckerContext, variable: Dependence) -> Bindings:
    """Bind the parameters of the generic interfaces that bound `variable`.

    The key `CALLABLE_INTERFACE` maps to an `IFunc`'s result, and `ARRAY_INTERFACE` to an `IArray`'s element.
    """
    bindings: Bindings = {}
    for bound, scope in variable.bound_nodes if isinstance(variable, TypeVariable) else ():
        if isinstance(bound, ast.FunctionType):
            bindings[CALLABLE_INTERFACE] = analyse_type(checker, bound.result, scope)
        elif isinstance(bound, ast.Specialise) and (symbol := _find_symbol(bound.base, scope)):
            keys: Sequence[object] = symbol.node.generics if symbol.node else [symbol.entity]
            bindings |= zip(keys, (analyse_type(checker, node, scope) for node in bound.arguments), strict=False)
    return bindings


def _has_member(record: ast.Record, member: Symbol) -> bool:
    return any(node is member.node or member.node in getattr(node, "accessors", ()) for node in record.members)


def _analyse_member(checker: CheckerContext, base: Dependence, base_type: Type | None, name: str) -> Dependence:
    """Return the dependence of a field, a property, a swizzle or an associated type."""
    if isinstance(base, TypeVariable):
        for interface in expand_bounds(checker, base):
            for node in members.find_declarations(interface.node, name) if isinstance(interface, DeclaredType) else ():
                assert isinstance(interface, DeclaredType) and interface.scope.parent
                if isinstance(node, ast.Alias):
                    return TypeVariable(None, [*_resolve_bounds(checker, node, interface.scope.parent)])
                type_node = getattr(node, "type", None)
                if isinstance(type_node, ast.Name) and members.find_declarations(interface.node, type_node.name):
                    return _analyse_member(checker, base, None, type_node.name)
                if getattr(type_node, "name", "") == "This":
                    return base
                declared = analyse_type(checker, type_node, interface.scope.parent)
                return _substitute_bindings(declared, _bind_bound_arguments(checker, base))
        return _bind_bound_arguments(checker, base).get(ARRAY_INTERFACE) if name == "__subscript" else None
    if base and isinstance(base_type, Tuple) and name[1:].isdecimal():
        return base[min(int(name[1:]), len(base) - 1)]  # a pack is one entry
    if base and isinstance(base_type, Vector):
        return base[0] if len(name) == 1 else _combine_dependences([base[0], None])
    for owner in structs.list_inheritance_chain(base_type)[:1] if base and base_type else ():
        for symbol in members.find_members(checker, owner, name)[:1]:
            bindings: Bindings = {}
            match_pattern(checker, analyse_owner(checker, symbol), base, bindings)
            return _substitute_bindings(
                analyse_type(checker, getattr(symbol.node, "type", None), symbol.scope), bindings
            )
    return None


def _resolve_bounds(checker: CheckerContext, associated_type: ast.Alias, scope: Scope) -> Iterable[Type]:
    """Skip bounds with generic arguments: they may name `This`, which is undefined in `scope`."""
    bounds = (bound for bound in associated_type.bounds if not isinstance(bound, ast.Specialise))
    return (typenames.resolve_type(FunctionContext(checker, scope), bound) for bound in bounds)


# Expressions


def analyse_expression(context: FunctionContext, node: ast.Expression | None) -> Dependence:
    """Return the dependence of `node`, a value or a type that has been checked in `context`."""
    if context.checked_nodes is None or node is None:
        return None
    if isinstance(node, ast.Binary) and node.operator == ",":
        return analyse_expression(context, node.right)
    if getattr(node, "operator", "") in _BOOLEAN_OPERATORS:
        return None
    if isinstance(node, ast.Binary):
        return _analyse_chain(context, node)
    if node not in context.checked_nodes:
        return None
    checker, (operand, scope) = context.checker, context.checked_nodes[node]
    if isinstance(operand, (Type, Template)):
        return analyse_type(checker, node, scope)
    match node:
        case ast.Name(name="this"):
            return _analyse_enclosing_type(checker, scope)
        case ast.Name() if symbol := _find_symbol(node, scope):
            return _analyse_variable(context, symbol, scope)
        case ast.Member():
            return _analyse_member(
                checker, analyse_expression(context, node.base), _get_type(context, node.base), node.name
            )
        case ast.Index():
            base, base_type = analyse_expression(context, node.base), _get_type(context, node.base)
            if isinstance(base, TypeVariable) or isinstance(base_type, DeclaredType):
                return _analyse_member(checker, base, base_type, "__subscript")
            return base and (_combine_dependences([base[0], *base[2:]]) if isinstance(base_type, Matrix) else base[0])
        case ast.Call() if overload := context.callees.get(node):
            return _analyse_result(context, node, overload)
        case ast.Call() if isinstance(context.checked_nodes.get(node.callee, [None])[0], (Type, Template)):
            return analyse_expression(context, node.callee)
        case ast.Call():
            return _bind_bound_arguments(checker, analyse_expression(context, node.callee)).get(CALLABLE_INTERFACE)
        case ast.Cast():
            return analyse_expression(context, node.type)
        case ast.Prefix() | ast.Postfix():
            inner = analyse_expression(context, node.operand)
            if node.operator == "*":
                return inner[0] if isinstance(inner, tuple) else None
            return _combine_dependences([inner]) if node.operator == "&" else inner
        case ast.Assign():
            return analyse_expression(context, node.target)
        case ast.Conditional():
            return _join_dependences(
                analyse_expression(context, node.if_true), analyse_expression(context, node.if_false)
            )
    return None


def _analyse_chain(context: FunctionContext, node: ast.Expression) -> Dependence:
    """Iterate over `a + b + c + ...`, whose left-nested tree may be deeper than the recursion limit."""
    dependence: Dependence = None
    while isinstance(node, ast.Binary) and node.operator != "," and node.operator not in _BOOLEAN_OPERATORS:
        dependence, node = _join_dependences(analyse_expression(context, node.right), dependence), node.left
    return _join_dependences(analyse_expression(context, node), dependence)


def _join_dependences(left: Dependence, right: Dependence) -> Dependence:
    """Return the dependence of a binary operation. A vector operand takes precedence over a scalar."""
    return right if isinstance(right, tuple) else left or right


def _get_type(context: FunctionContext, node: ast.Expression) -> Type | None:
    operand = context.checked_nodes[node][0] if context.checked_nodes and node in context.checked_nodes else None
    return operand.type if isinstance(operand, (Value, LValue)) else operand if isinstance(operand, Type) else None


def _analyse_variable(context: FunctionContext, symbol: Symbol, use_scope: Scope) -> Dependence:
    checker = context.checker
    if symbol.scope.owner:
        return _analyse_member(checker, _analyse_enclosing_type(checker, use_scope), symbol.scope.owner, symbol.name)
    node = symbol.variable or symbol.node
    if not isinstance(node, ast.Variable):
        return None
    key = ("dependence", symbol)  # without caching, a chain of `let b = a + a;` takes exponential time
    if key not in checker.query_cache:
        scope = symbol.scope.exclude_symbol(symbol)
        checker.query_cache[key] = (
            analyse_type(checker, node.type, scope) if node.type else analyse_expression(context, node.value)
        )
    dependence: Dependence = checker.query_cache[key]
    return dependence


def analyse_receiver(context: FunctionContext, callee: ast.Expression | None) -> Dependence:
    """Return the dependence of the object or type on which `callee` names a method."""
    if isinstance(callee, ast.Specialise):
        callee = callee.base
    if isinstance(callee, ast.Member):
        return analyse_expression(context, callee.base)
    return _analyse_enclosing_type(context.checker, context.scope) if isinstance(callee, ast.Name) else None


def analyse_signature_type(
    checker: CheckerContext, overload: ResolvedOverload, node: ast.Expression | None
) -> Dependence:
    scope = Scope(overload.scope)
    scope.member = overload.symbol
    return analyse_type(checker, node, scope)


def _analyse_result(context: FunctionContext, call: ast.Call, overload: ResolvedOverload) -> Dependence:
    checker = context.checker
    result = analyse_signature_type(checker, overload, overload.node.result)
    if result is None or (
        isinstance(result, TypeVariable) and overload.node.span[0].is_library and not result.parameter
    ):
        return None
    receiver = analyse_receiver(context, call.callee)
    bindings = _bind_bound_arguments(checker, receiver)
    if isinstance(call.callee, ast.Specialise) and context.checked_nodes:
        explicit = (analyse_type(checker, node, context.checked_nodes[call][1]) for node in call.callee.arguments)
        bindings |= zip(overload.node.generics, explicit, strict=False)
    match_pattern(checker, analyse_owner(checker, overload.symbol), receiver, bindings)
    for parameter, argument in zip(overload.node.parameters, call.arguments, strict=False):
        pattern = analyse_signature_type(checker, overload, parameter.type)
        match_pattern(checker, pattern, analyse_expression(context, argument), bindings)
    return _substitute_bindings(result, bindings)
