"""Overload resolution, by the cost of converting the arguments."""

from collections.abc import Sequence

from coopdsl.diagnostics import CompileAbort, create_error, format_count
from coopdsl.diagnostics.source import Span, get_span_text
from coopdsl.frontend.semantics import coercion, generics, members, packs, structs, typenames
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import (
    Argument,
    DeclaredType,
    LValue,
    Mismatch,
    OverloadSet,
    ResolvedOverload,
    TargetTypedOperand,
    describe_kind,
)
from coopdsl.frontend.semantics.scopes import Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Const, Value, types
from coopdsl.ir.types import VOID, CoopMat, Matrix, Type, Vector
lazy from coopdsl.frontend.semantics import callables
lazy from coopdsl.frontend.syntax.formatting import format_expression

_OUTPUT_MODIFIERS = frozenset({"out", "inout", "__ref"})
# An overload that fails one of these constraints is never reported as the closest candidate.
_DISCRIMINATING_CONSTRAINTS = ("__TensorLayout", "__Pointer")
_MAX_CANDIDATES_SHOWN = 5


def is_output(parameter: ast.Variable) -> bool:
    return not _OUTPUT_MODIFIERS.isdisjoint(parameter.modifiers)


def is_variadic(node: ast.Function) -> bool:
    last = node.parameters[-1].type if node.parameters else None
    return isinstance(last, ast.Name) and last.name == "__Rest"


def count_required_arguments(parameters: Sequence[ast.Variable]) -> int:
    """Count `parameters` up to the last one without a default value."""
    count = len(parameters)
    while count and parameters[count - 1].value:
        count -= 1
    return count


def resolve_overload(
    context: FunctionContext, overloads: OverloadSet, arguments: Sequence[Argument], span: Span
) -> ResolvedOverload:
    checker = context.checker
    argument_types = [_get_argument_type(context, argument) for argument in arguments]
    explicit = [argument.operand for argument in overloads.generics]
    key = (*overloads.symbols, None, *explicit, None, *argument_types)
    if len(overloads.symbols) > 1 and not overloads.symbols[0].span[0].is_library:
        key += tuple(a.operand if isinstance(a.operand, Const) else None for a in arguments)  # literals affect the cost
    if cached := checker.overload_cache.get(key):
        return cached
    viable, rejected = rank_overloads(context, overloads, arguments, span)
    if not viable:
        raise _create_no_overload_error(checker, overloads, argument_types, arguments, rejected, span)
    best = viable[0]
    tied = [
        other
        for other in viable[1:]
        if _get_rank_key(other) == _get_rank_key(best) and other.symbol.scope is best.symbol.scope
    ]
    if tied and not best.node.span[0].is_library:
        labels = [(overload.node.span, "candidate declared here") for overload in (best, *tied)]
        message = f"the call of `{best.node.name}` is ambiguous for ({', '.join(map(str, argument_types))})"
        raise create_error(
            "ambiguous",
            message,
            span,
            labels=labels,
            help="cast the arguments to the parameter types of the intended overload",
        )
    if None not in argument_types and all(isinstance(operand, (Type, Const)) for operand in explicit):
        checker.overload_cache[key] = best
    return best


def _get_rank_key(overload: ResolvedOverload) -> tuple[int, ...]:
    """Order by cost; then prefer a definition, a non-generic, user code, stricter constraints, fewer parameters."""
    node = overload.node
    is_prototype = node.body is None and "__intrinsic" not in node.modifiers
    is_bare_generic = sum(isinstance(p.type, ast.Name) for p in node.parameters) if node.generics else 0
    is_library = node.span[0].is_library
    generic_weight = 0 if is_library else sum(1 + parameter.is_pack for parameter in node.generics)  # as in slangc
    genericity = bool(node.generics), is_library, generic_weight, is_bare_generic
    return (
        overload.slang_cost,
        overload.cost,
        is_prototype,
        *genericity,
        -overload.constraint_count,
        len(node.parameters),
    )


def rank_overloads(
    context: FunctionContext, overloads: OverloadSet, arguments: Sequence[Argument], span: Span
) -> tuple[list[ResolvedOverload], list[tuple[Symbol, Mismatch]]]:
    argument_types = [_get_argument_type(context, argument) for argument in arguments]
    viable, rejected = [], []
    with context.checker.enter_use_site(span):
        for symbol in dict.fromkeys(overloads.symbols):
            try:
                viable.append(_match_overload(context, symbol, overloads.generics, arguments, argument_types))
            except Mismatch as mismatch:
                rejected.append((symbol, mismatch.with_traceback(None)))  # avoids a reference cycle
    if len(viable) > 1 and not all(overload.node.span[0].is_library for overload in viable):
        _apply_slang_ranking(context.checker, viable, arguments)
    return sorted(viable, key=_get_rank_key) if len(viable) > 1 else viable, rejected


def _apply_slang_ranking(
    checker: CheckerContext, viable: list[ResolvedOverload], arguments: Sequence[Argument]
) -> None:
    """Set each `slang_cost`. Of two generics, slangc prefers the stricter even if that is the library's."""
    library_bounds = [overload.bounds for overload in viable if overload.node.span[0].is_library]
    library_strictness = max(
        (
            members.count_implied_interfaces(checker, {b})
            for bounds in library_bounds
            for b in bounds
            if b.name.startswith("__Builtin")
        ),
        default=0,
    )
    for overload in viable:
        pairs = zip(arguments, overload.parameter_types, strict=False)
        overload.slang_cost = sum(coercion.compute_slang_cost(checker, a.operand, type) for a, type in pairs)
        if overload.node.generics and not overload.node.span[0].is_library and not overload.symbol.scope.owner:
            is_bare = all(isinstance(parameter.type, ast.Name) for parameter in overload.node.parameters)
            overload.slang_cost += is_bare and overload.constraint_count < library_strictness


def _get_argument_type(context: FunctionContext, argument: Argument) -> Type | None:
    if isinstance(argument.operand, (Value, LValue)):
        return argument.operand.type
    if isinstance(argument.operand, OverloadSet):
        argument.operand = callables.create_function_closure(context, argument.operand, argument.span)
        return argument.operand.type
    if isinstance(argument.operand, TargetTypedOperand):
        return None
    message = f"expected a value, but `{get_span_text(argument.span)}` is {describe_kind(argument.operand)}"
    raise create_error("wrong-kind", message, argument.span)


def _match_overload(
    context: FunctionContext,
    symbol: Symbol,
    explicit: Sequence[Argument],
    arguments: Sequence[Argument],
    argument_types: list[Type | None],
) -> ResolvedOverload:
    checker, node = context.checker, symbol.node
    assert isinstance(node, ast.Function)
    parameters = node.parameters[: len(node.parameters) - is_variadic(node)]
    if parameters and packs.is_pack_pattern(parameters[-1].type, visible_generics := _list_visible_generics(symbol)):
        first = next(index for index, p in enumerate(parameters) if packs.is_pack_pattern(p.type, visible_generics))
        pack_count = len(parameters) - first
        if len(argument_types) >= first and None not in argument_types[first:]:
            argument_types = [
                *argument_types[:first],
                *packs.split_into_packs(checker, list(filter(None, argument_types[first:])), pack_count),
            ]
            arguments = [*arguments, *[Argument(VOID, context.span)] * pack_count]  # locate the error for an empty pack
    required = count_required_arguments(parameters)
    if len(argument_types) < required or (len(argument_types) > len(parameters) and not is_variadic(node)):
        expected_count = format_count(required if len(argument_types) < required else len(parameters), "argument")
        raise Mismatch(
            "no-overload", f"`{symbol.name}` takes {expected_count}, but got {len(argument_types)}", progress=-1
        )
    shape = None
    if "__elementwise" in node.modifiers:
        shape, argument_types = _split_shape(checker, symbol.name, argument_types, arguments)
    deduction = generics.Deduction(checker, node, symbol.scope)
    deduction.set_explicit_arguments(explicit)
    if node.generics:
        for parameter, type in zip(parameters, argument_types, strict=False):
            if type and parameter.type:
                deduction.unify_pattern(parameter.type, type, is_output(parameter))
    overload = ResolvedOverload(symbol, node, *deduction.bind_parameters(context))
    overload.bounds = deduction.bounds
    if not node.span[0].is_library:
        overload.constraint_count = members.count_implied_interfaces(checker, overload.bounds)
    overload.shape, overload.cost = shape, 2 * bool(shape)
    overload.explicit_generic_arguments = [argument.operand for argument in explicit]
    signature_context = FunctionContext(checker, overload.scope)
    overload.parameter_types = [resolve_parameter_type(signature_context, parameter) for parameter in parameters]
    for index, (parameter, parameter_type, type) in enumerate(
        zip(parameters, overload.parameter_types, argument_types, strict=False)
    ):
        cost = 1 if type is None else coercion.compute_conversion_cost(checker, type, parameter_type)
        if cost and not node.span[0].is_library:
            cost = coercion.compute_literal_cost(arguments[index].operand, parameter_type) or cost
        is_base = type and parameter_type in structs.list_inheritance_chain(type)
        if cost and type and is_output(parameter) and not coercion.is_type_inferred(parameter_type) and not is_base:
            converts_back = (
                "__ref" not in parameter.modifiers
                and coercion.compute_conversion_cost(checker, parameter_type, type) is not None
            )
            cost = cost + 2000 if converts_back else None
        if cost is None:
            assert type
            diagnostic = coercion.create_mismatch_error(checker, type, parameter_type, arguments[index].span).diagnostic
            assert diagnostic
            discriminating_pairs = [
                pair
                for pair in zip(argument_types, overload.parameter_types, strict=False)
                if pair[1].name in _DISCRIMINATING_CONSTRAINTS
            ]
            progress = (
                2 + index
                if all(a and coercion.compute_conversion_cost(checker, a, b) for a, b in discriminating_pairs)
                else -1
            )
            raise Mismatch(
                diagnostic.rule, diagnostic.message, diagnostic.span, progress, diagnostic.help, diagnostic.label
            )
        overload.cost += cost
    overload.result = (
        typenames.resolve_type(signature_context, node.result) if node.result else symbol.scope.owner or VOID
    )
    return overload


def _list_visible_generics(symbol: Symbol) -> Sequence[ast.GenericParameter]:
    assert symbol.node
    owner = symbol.scope.owner
    return [*symbol.node.generics, *owner.node.generics] if isinstance(owner, DeclaredType) else symbol.node.generics


def resolve_parameter_type(context: FunctionContext, parameter: ast.Variable) -> Type:
    assert parameter.type
    if (
        not parameter.name
        and isinstance(parameter.type, ast.Name)
        and not context.scope.look_up_name(parameter.type.name)
    ):
        name = parameter.type.name
        raise create_error(
            "unknown-name", f"the parameter `{name}` needs a type", parameter.span, help=f"write it as `float {name}`"
        )
    type = typenames.resolve_type(context, parameter.type)
    is_format = type is types.STRING and parameter.span[0].is_library
    return type if is_format or coercion.is_type_inferred(type) else typenames.resolve_storable_type(context, parameter)


def _split_shape(
    checker: CheckerContext, name: str, argument_types: list[Type | None], arguments: Sequence[Argument]
) -> tuple[Type | None, list[Type | None]]:
    """Return the shape that the arguments share, and their element types. A cooperative matrix sets every type."""
    shapes = [
        (type, a.span)
        for type, a in zip(argument_types, arguments, strict=True)
        if isinstance(type, (Vector, Matrix, CoopMat))
    ]
    if not shapes:
        return None, argument_types
    shape = shapes[0][0]
    if isinstance(shape, CoopMat):
        first = int(name == "select")
        return shape, argument_types[:first] + [
            shape.element if type and types.find_element_type(type) else type for type in argument_types[first:]
        ]
    for type, span in shapes:
        if types.replace_element_type(type, shape.element) is not shape:
            message = f"`{name}` needs arguments of one shape, but got `{shape}` and {checker.format_type(type)}"
            raise Mismatch("no-overload", message, span, 1)
    return shape, [type and (types.find_element_type(type) or type) for type in argument_types]


def _create_no_overload_error(
    checker: CheckerContext,
    overloads: OverloadSet,
    argument_types: list[Type | None],
    arguments: Sequence[Argument],
    rejected: list[tuple[Symbol, Mismatch]],
    span: Span,
) -> CompileAbort:
    max_progress = max(mismatch.progress for _, mismatch in rejected)
    closest = [(symbol, mismatch) for symbol, mismatch in rejected if mismatch.progress == max_progress]
    symbol, mismatch = closest[0]
    if symbol.name in ("mul", "dot") and any(isinstance(type, CoopMat) for type in argument_types):
        help_text = "the matrix product is `coopMatMulAdd(a, b, c)`"
        return create_error("no-overload", f"`{symbol.name}` does not take cooperative matrices", span, help=help_text)
    if len({other.message for _, other in closest}) == 1:
        labels = [(symbol.span, f"`{symbol.name}` is declared here")]
        notes = [f"it is declared as `{format_signature(symbol)}`"] if symbol.span[0].is_library else []
        error_span = mismatch.span or span
        return create_error(
            mismatch.rule,
            mismatch.message,
            error_span,
            label=mismatch.label,
            labels=labels,
            notes=notes,
            help=mismatch.help,
        )
    type_list = ", ".join(checker.type_aliases.get(type, type.name) if type else "{...}" for type in argument_types)
    notes = [f"`{format_signature(other)}`: {reason.message}" for other, reason in closest[:_MAX_CANDIDATES_SHOWN]]
    return create_error("no-overload", f"no overload of `{symbol.name}` takes ({type_list})", span, notes=notes)


def format_signature(symbol: Symbol) -> str:
    node = symbol.node
    assert isinstance(node, ast.Function)
    generic_list = f"<{', '.join(parameter.name for parameter in node.generics)}>" if node.generics else ""
    parameters = []
    for parameter in node.parameters:
        type = format_expression(parameter.type)
        words = [word for word in ("out", "inout") if word in parameter.modifiers]
        parameters.append(" ".join([*words, *[type] * (type[:2] != "__"), parameter.name]).strip())
    return f"{symbol.name}{generic_list}({', '.join(parameters)})"
