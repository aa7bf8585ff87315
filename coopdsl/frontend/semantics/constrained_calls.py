"""Resolves a call inside a generic against the constraints, as slangc does.

If the constraints admit no candidate, slangc rejects the program; coopc falls back on the concrete types.
"""

from collections.abc import Sequence

from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics import coercion, expressions, functions, members, overloads
from coopdsl.frontend.semantics.context import FunctionContext
from coopdsl.frontend.semantics.dependent_types import (
    Bindings,
    Dependence,
    TypeVariable,
    analyse_expression,
    analyse_owner,
    analyse_receiver,
    analyse_signature_type,
    expand_bounds,
    match_pattern,
)
from coopdsl.frontend.semantics.operands import (
    Argument,
    DeclaredInterface,
    LValue,
    Operand,
    OverloadSet,
    Pack,
    ResolvedOverload,
)
from coopdsl.frontend.semantics.scopes import Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Value
from coopdsl.ir.types import Type


def resolve_call(
    context: FunctionContext, candidates: OverloadSet, arguments: Sequence[Argument], span: Span
) -> ResolvedOverload | None:
    """Return the overload or the interface requirement that the constraints select, if they affect the call."""
    checker, first = context.checker, candidates.symbols[0]
    receiver = analyse_receiver(context, candidates.callee) if first.scope.owner else None
    if len(candidates.symbols) == 1 and not isinstance(receiver, TypeVariable):
        return None
    dependences = [analyse_expression(context, argument.node) for argument in arguments]
    if not receiver and not any(dependences):
        return None
    requirements = _find_requirements(context, candidates, receiver) if isinstance(receiver, TypeVariable) else []
    visible = [
        symbol
        for symbol in candidates.symbols
        if not symbol.scope.owner or match_pattern(checker, analyse_owner(checker, symbol), receiver, {})
        if not any(symbol.node is requirement.node for requirement in requirements)
    ]
    ranked, _ = overloads.rank_overloads(
        context, OverloadSet(requirements + visible, None, candidates.generics), arguments, span
    )
    viable = [overload for overload in ranked if _can_accept_arguments(context, overload, dependences, receiver)]
    tied_requirements = (c for c in viable if c.symbol in requirements and c.cost == viable[0].cost)
    return next(tied_requirements, viable[0]) if viable else None


def _find_requirements(context: FunctionContext, candidates: OverloadSet, receiver: TypeVariable) -> list[Symbol]:
    first = candidates.symbols[0]
    type = candidates.this.type if candidates.this else first.scope.owner
    assert type
    requirements = [
        Symbol(first.name, node.span, members.get_type_scope(context.checker, type, interface.scope.parent), node)
        for interface in expand_bounds(context.checker, receiver)
        if isinstance(interface, DeclaredInterface) and interface.scope.parent
        if members.is_conforming(context.checker, type, interface)
        for node in members.find_declarations(interface.node, first.name)
        if isinstance(node, ast.Function)
    ]
    for requirement in requirements:
        requirement.is_requirement = True
    return requirements


def _can_accept_arguments(
    context: FunctionContext, overload: ResolvedOverload, dependences: Sequence[Dependence], receiver: Dependence
) -> bool:
    if overload.node.span[0].is_library:  # library constraints differ from slangc's, so any bound is accepted
        return all(dependence.bounds for dependence in dependences if isinstance(dependence, TypeVariable))
    bindings: Bindings = {}
    match_pattern(context.checker, analyse_owner(context.checker, overload.symbol), receiver, bindings)
    fixed_by_receiver = set(bindings)
    for parameter, actual in zip(overload.node.parameters, dependences, strict=False):
        pattern = analyse_signature_type(context.checker, overload, parameter.type)
        if actual is None and isinstance(pattern, TypeVariable) and pattern.parameter in fixed_by_receiver:
            return False
        if not match_pattern(context.checker, pattern, actual, bindings):
            return False
    return True


def find_constructors(
    context: FunctionContext, callee: ast.Expression, type: Type, arguments: Sequence[Argument]
) -> OverloadSet | None:
    """Return the constructors of `type` for the call `T(...)`, if `callee` is a type parameter that requires some."""
    if [getattr(argument.operand, "type", None) for argument in arguments] == [type]:  # a copy
        return None
    variable = analyse_expression(context, callee)
    constructors = OverloadSet(members.find_members(context.checker, type, "__init"))
    if (
        not isinstance(variable, TypeVariable)
        or not constructors.symbols
        or not _find_requirements(context, constructors, variable)
    ):
        return None
    constructors.callee = ast.Member(callee.span, callee, "__init", callee.span)
    return constructors


def find_extension_members(context: FunctionContext, node: ast.Member, type: Type) -> list[Symbol]:
    """Return the extension members for `node` that the constraints select, if they hide the member of `type`."""
    checker, symbols = context.checker, members.find_members(context.checker, type, node.name)
    if len(symbols) < 2 or isinstance(symbols[0].node, ast.Function):
        return []
    receiver = analyse_expression(context, node.base)
    bounds = expand_bounds(checker, receiver) if isinstance(receiver, TypeVariable) else []
    if any(
        isinstance(bound, DeclaredInterface) and members.find_declarations(bound.node, node.name) for bound in bounds
    ):
        return []
    visible = [symbol for symbol in symbols if match_pattern(checker, analyse_owner(checker, symbol), receiver, {})]
    return [] if symbols[0] in visible else visible


def has_viable_operator(
    context: FunctionContext, candidates: OverloadSet, arguments: Sequence[Argument], span: Span
) -> bool:
    """Whether an operand's constraints admit one of the operators in `candidates`, or no operand is a type variable."""
    dependences = [analyse_expression(context, argument.node) for argument in arguments]
    if not any(isinstance(dependence, TypeVariable) and dependence.bounds for dependence in dependences):
        return True
    ranked, _ = overloads.rank_overloads(context, candidates, arguments, span)
    return any(_can_accept_arguments(context, overload, dependences, None) for overload in ranked)


def convert_arguments(
    context: FunctionContext, requirement: ResolvedOverload, arguments: Sequence[Argument], span: Span
) -> list[Argument]:
    """Give `arguments` the types and the default values of `requirement`, so that they select its implementation."""
    if any(isinstance(type, Pack) for type in requirement.parameter_types):
        return list(arguments)
    converted = []
    for index, (parameter, type) in enumerate(
        zip(requirement.node.parameters, requirement.parameter_types, strict=True)
    ):
        if index < len(arguments):
            argument = arguments[index]
        else:
            assert parameter.value
            with context.enter_scope(requirement.scope):
                argument = Argument(expressions.check_expression(context, parameter.value), span)
        is_by_value = not overloads.is_output(parameter) and not functions.is_reference(parameter)
        has_type = isinstance(argument.operand, (Value, LValue)) and argument.operand.type is type
        if is_by_value and not has_type and not coercion.is_type_inferred(type):
            value = coercion.coerce_operand(context, argument.snapshot or argument.operand, type, argument.span)
            argument = Argument(value, argument.span)
        converted.append(argument)
    return converted


def select_implementation(
    context: FunctionContext,
    requirement: ResolvedOverload,
    candidates: OverloadSet,
    arguments: Sequence[Argument],
    span: Span,
) -> ResolvedOverload:
    """A generic `requirement` is implemented by a generic, even if a non-generic overload accepts `arguments`."""
    generics = [s for s in candidates.symbols if s.node and s.node.generics] if requirement.node.generics else []
    return overloads.resolve_overload(
        context, OverloadSet(generics, None, candidates.generics) if generics else candidates, arguments, span
    )


def convert_result(context: FunctionContext, requirement: ResolvedOverload, result: Operand, span: Span) -> Operand:
    """An implementation may return a type that converts to the result of `requirement`."""
    if isinstance(result, Value) and coercion.compute_conversion_cost(context.checker, result.type, requirement.result):
        return coercion.coerce_operand(context, result, requirement.result, span)
    return result
