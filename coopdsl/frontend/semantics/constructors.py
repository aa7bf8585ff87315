"""Constructor calls, initialiser lists, and the initial values of variables."""

from collections.abc import Callable, Sequence

from coopdsl.diagnostics import create_error, format_count
from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics import (
    calls,
    coercion,
    declarations,
    expressions,
    members,
    qualifiers,
    structs,
    typenames,
)
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import (
    Argument,
    DeclaredInterface,
    DeclaredStruct,
    Interface,
    LValue,
    OverloadSet,
    TargetTypedOperand,
    get_optional_element,
)
from coopdsl.frontend.semantics.scopes import Scope
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Value, make_zero, ops, types
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import Array, Buffer, CoopMat, Matrix, Scalar, Struct, TensorLayout, TensorView, Type, Vector
from coopdsl.support import limits
lazy from coopdsl.frontend.semantics import dependent_types

_TENSOR_TYPES = (TensorLayout, TensorView)
type ValueFactory = Callable[[FunctionContext, Type, Span], Value]


def check_initialiser(
    context: FunctionContext, node: ast.Variable, by_default: bool = True
) -> tuple[Type, Value | None]:
    """Return the type of the variable `node`, and its initial value, or None if it is uninitialised."""
    if node.value is None:
        if not declarations.CONSTANT_MODIFIERS.isdisjoint(node.modifiers):
            raise create_error("bad-constant", f"the constant `{node.name}` needs a value", node.span)
        type = typenames.resolve_storable_type(context, node)
        context.span = node.span
        return type, _create_implicit_value(context, type, node.span) if by_default else None
    declared = typenames.resolve_type(context, node.type) if node.type else None
    if isinstance(declared, types.Pointer) or (
        isinstance(declared, DeclaredInterface) and node in context.checker.existential_declarations
    ):
        declared = typenames.resolve_storable_type(context, node)
    operand = expressions.check_expression(context, node.value)
    if isinstance(operand, TargetTypedOperand):
        operand = zero_type_parameter(context, operand, node.type)
    if declared is None:
        value = expressions.load_operand(context, operand, node.value.span)
    else:
        if not coercion.is_type_inferred(declared):
            typenames.require_storable(context.checker, declared, node.span)
        value = coercion.coerce_operand(context, operand, declared, node.value.span)
    typenames.require_storable(context.checker, value.type, node.value.span)
    return value.type, qualifiers.wrap_precise(context, value) if "precise" in node.modifiers else value


def zero_type_parameter(
    context: FunctionContext, initialiser: TargetTypedOperand, declared: ast.Expression | None
) -> TargetTypedOperand:
    """As in slangc, `{}` for a type parameter is zero: it runs no `__init()` and no field's initialiser."""
    if initialiser.items != [] or not _is_opaque_parameter(context.checker, declared, context.scope):
        return initialiser
    return TargetTypedOperand(initialiser.description, lambda type: create_zero_value(context, type, context.span), [])


def _is_opaque_parameter(checker: CheckerContext, declared: ast.Expression | None, scope: Scope) -> bool:
    """Whether `declared` is a type parameter, or an array of one, whose constraints require no `__init()`."""
    while isinstance(declared, ast.Index):
        declared = declared.base
    if not isinstance(declared, ast.Name) or not any(
        s.scope.generic_declaration for s in scope.look_up_name(declared.name)
    ):
        return False
    variable = dependent_types.analyse_type(checker, declared, scope)
    assert isinstance(variable, dependent_types.TypeVariable)
    return not any(
        bound.name == "IDefaultInitializable"
        or (
            isinstance(bound, DeclaredInterface)
            and any(map(_is_nullary, members.find_declarations(bound.node, "__init")))
        )
        for bound in dependent_types.expand_bounds(checker, variable)
    )


def _is_nullary(node: ast.Declaration | None) -> bool:
    return isinstance(node, ast.Function) and all(parameter.value for parameter in node.parameters)


def _create_implicit_value(context: FunctionContext, type: Type, span: Span) -> Value | None:
    """Return the value of a variable without an initialiser: run `__init()` and field initialisers, if any."""
    if _has_default_constructor(context, type):
        return call_constructor(context, type, [], span)
    if _has_defaults(context, type):
        return _construct_from_components(context, type, [], span, _create_implicit_component)
    return create_zero_value(context, type, span) if types.contains_type(type, _TENSOR_TYPES) else None


def _create_implicit_component(context: FunctionContext, type: Type, span: Span) -> Value:
    return _create_implicit_value(context, type, span) or create_zero_value(context, type, span)


def _has_defaults(context: FunctionContext, type: Type) -> bool:
    """Whether `type` contains a bit field, or a field that has an initialiser or an `__init()`."""
    if not isinstance(type, (Struct, Array)):
        return False
    key = ("has defaults", type)
    if key not in context.checker.query_cache:
        nested_defaults = (
            _has_defaults(context, component_type) or _has_default_constructor(context, component_type)
            for component_type in type.get_component_types()
        )
        has_own_defaults = isinstance(type, DeclaredStruct) and (type.bit_fields or any(type.defaults))
        context.checker.query_cache[key] = has_own_defaults or any(nested_defaults)
    return bool(context.checker.query_cache[key])


def _has_default_constructor(context: FunctionContext, type: Type) -> bool:
    nodes = (
        [symbol.node for symbol in members.find_members(context.checker, type, "__init")]
        if isinstance(type, Struct)
        else []
    )
    return any(map(_is_nullary, nodes))


def create_zero_value(context: FunctionContext, type: Type, span: Span) -> Value:
    if isinstance(type, _TENSOR_TYPES):
        return context.emit_op(ops.TENSOR_CREATE, type, [])
    if isinstance(type, Buffer) or (isinstance(type, types.Pointer) and type.space is not AddressSpace.PHYSICAL):
        # There is no null buffer, so the value is uninitialised.
        return context.emit_load(context.create_variable(type))
    if types.contains_type(type, (*_TENSOR_TYPES, Buffer, types.Pointer)) and types.count_components(type):
        return _construct_from_components(context, type, [], span, create_zero_value)
    return make_zero(type)


def create_default_value(context: FunctionContext, type: Type, span: Span) -> Value:
    """Return a value of `type` in which each field has its initialiser, or else zero."""
    return (
        _construct_from_components(context, type, [], span)
        if _has_defaults(context, type)
        else create_zero_value(context, type, span)
    )


def _create_default_component(context: FunctionContext, type: Type, span: Span) -> Value:
    return (
        call_constructor(context, type, [], span)
        if _has_default_constructor(context, type)
        else create_default_value(context, type, span)
    )


def _construct_from_components(
    context: FunctionContext,
    type: Type,
    initial_values: Sequence[Value | None],
    span: Span,
    create_remaining: ValueFactory = _create_default_component,
) -> Value:
    length = types.count_components(type)
    if length > limits.MAX_VALUE_SCALARS:
        raise create_error(
            "limit", f"an initialised array may have at most {limits.MAX_VALUE_SCALARS:,} elements", span
        )
    if types.count_scalars(type) > limits.MAX_INITIALISED_SCALARS:
        raise create_error(
            "limit", f"an initialised value may hold at most {limits.MAX_INITIALISED_SCALARS:,} scalars", span
        )
    context.checker.count_work(span)
    components = [] if isinstance(type, Struct) else [component for component in initial_values if component]
    if not isinstance(type, Struct) and len(components) < length:
        # As in slangc, padding runs no `__init()`.
        create_padding = create_default_value if create_remaining is _create_default_component else create_remaining
        components += [create_padding(context, types.get_component_type(type), span)] * (length - len(components))
    for index in range(len(components), length):
        field = types.get_component_type(type, index)
        if index < len(initial_values) and (component := initial_values[index]):
            components.append(component)
        elif (
            create_remaining is not create_zero_value
            and isinstance(type, DeclaredStruct)
            and (initialiser := type.defaults[index])
        ):
            with context.enter_scope(Scope(type.scope)):
                for previous_field, value in zip(type.fields, components, strict=False):
                    context.scope.bind_name(previous_field.name, previous_field.span, value)
                components.append(
                    coercion.coerce_to_exact_type(
                        context, expressions.check_expression(context, initialiser), field, initialiser.span
                    )
                )
        elif (
            create_remaining is _create_default_component
            and isinstance(type, Struct)
            and _is_opaque_field(context.checker, type, index)
        ):
            components.append(create_zero_value(context, field, span))
        else:
            components.append(create_remaining(context, field, span))
    return context.emit_construct(type, components)


def _is_opaque_field(checker: CheckerContext, type: Struct, index: int) -> bool:
    if not isinstance(type, DeclaredStruct) or not type.arguments:
        return False
    nodes = (symbol.node for symbol in type.scope.get_own_symbols(type.fields[index].name))
    return any(
        isinstance(node, ast.Variable) and _is_opaque_parameter(checker, node.type, type.scope) for node in nodes
    )


def extract_scalars(context: FunctionContext, value: Value) -> list[Value]:
    if isinstance(value.type, Scalar):
        return [value]
    return [scalar for component in context.extract_components(value) for scalar in extract_scalars(context, component)]


def construct_from_scalars(context: FunctionContext, type: Scalar | Vector | Matrix, scalars: list[Value]) -> Value:
    scalars = [coercion.convert_value(context, scalar, types.get_element_type(type)) for scalar in scalars]
    if isinstance(type, Matrix):
        starts = range(0, len(scalars), type.columns)
        scalars = [context.emit_construct(type.row, scalars[start : start + type.columns]) for start in starts]
    return context.emit_construct(type, scalars)


def call_constructor(context: FunctionContext, type: Type, arguments: Sequence[Argument], span: Span) -> Value:
    """Emit the constructor call `type(arguments)`."""
    checker = context.checker
    if type is not types.VOID and not (isinstance(type, Array) and type.length is None):
        typenames.require_storable(checker, type, span)
    sole_operand = arguments[0].operand if len(arguments) == 1 else None
    if sole_operand and get_optional_element(type):
        return coercion.coerce_operand(context, sole_operand, type, span)
    is_copy = isinstance(sole_operand, (Value, LValue)) and type in structs.list_inheritance_chain(sole_operand.type)
    initialisers = OverloadSet(members.find_members(checker, type, "__init"))
    if (
        initialisers.symbols
        and not is_copy
        and not _prefers_implicit_constructor(context, type, initialisers, arguments)
    ):
        is_zero = isinstance(sole_operand, Value) and sole_operand is make_zero(types.I32)
        requires_declared_constructor = isinstance(type, Struct) and not is_zero
        if requires_declared_constructor or calls.has_viable_overload(
            context, initialisers, arguments, requires_exact_match=not isinstance(type, Struct)
        ):
            return expressions.load_operand(context, calls.call_overloads(context, initialisers, arguments, span), span)
    context.span = span
    if not arguments:
        return (
            context.emit_load(context.create_variable(type))
            if isinstance(type, CoopMat)
            else create_default_value(context, type, span)
        )
    if isinstance(type, (Struct, Array)) and not is_copy:
        return construct_from_list(context, type, arguments, span)
    if sole_operand:
        return coercion.cast_operand(context, sole_operand, type, span, arguments[0].span)
    if not isinstance(type, (Vector, Matrix)):
        raise create_error(
            "bad-constructor", f"{checker.format_type(type)} is constructed from one value, not {len(arguments)}", span
        )
    return _construct_from_numbers(context, type, arguments, span, requires_all_components=True)


def _prefers_implicit_constructor(
    context: FunctionContext, type: Type, declared: OverloadSet, arguments: Sequence[Argument]
) -> bool:
    """An `__init` in an extension does not replace the implicit constructor, but competes with it."""
    if not isinstance(type, DeclaredStruct) or type.scope.get_own_symbols("__init"):
        return False
    argument_types = [getattr(argument.operand, "type", None) for argument in arguments]
    is_exact = argument_types == _get_constructor_parameters(type)[: len(arguments)]
    return not calls.has_viable_overload(context, declared, arguments, requires_exact_match=is_exact)


def _construct_from_numbers(
    context: FunctionContext,
    type: Vector | Matrix,
    arguments: Sequence[Argument],
    span: Span,
    requires_all_components: bool,
) -> Value:
    scalars = []
    for argument in arguments:
        value = expressions.load_operand(context, argument.snapshot or argument.operand, argument.span)
        if not isinstance(value.type, (Scalar, Vector, Matrix)):
            raise coercion.create_mismatch_error(context.checker, value.type, type.element, argument.span)
        scalars += extract_scalars(context, value)
    scalar_count = types.count_scalars(type)
    if len(scalars) > scalar_count or (requires_all_components and len(scalars) < scalar_count):
        message = f"`{type}` has {format_count(scalar_count, 'component')}, but {len(scalars)} are given"
        raise create_error("bad-constructor", message, span)
    context.span = span
    return construct_from_scalars(context, type, scalars + [make_zero(type.element)] * (scalar_count - len(scalars)))


def create_initialiser_list(context: FunctionContext, items: Sequence[Argument], span: Span) -> TargetTypedOperand:
    def construct_value(type: Type) -> Value:
        if isinstance(type, Struct) and (initialisers := members.find_members(context.checker, type, "__init")):
            is_copy = len(items) == 1 and getattr(items[0].operand, "type", None) is type
            if is_copy and calls.has_viable_overload(
                context, OverloadSet(initialisers), items, requires_exact_match=True
            ):
                return expressions.load_operand(
                    context, calls.call_overloads(context, OverloadSet(initialisers), items, span), span
                )
            if items or _has_default_constructor(context, type):
                return call_constructor(context, type, items, span)
        elif isinstance(type, Interface) or type is types.VOID:
            raise create_error(
                "type-mismatch", f"an initialiser list cannot construct {context.checker.format_type(type)}", span
            )
        return construct_from_list(context, type, items, span)

    return TargetTypedOperand("an initialiser list", construct_value, items)


def construct_from_list(context: FunctionContext, type: Type, items: Sequence[Argument], span: Span) -> Value:
    """Build `type` from an initialiser list. Missing components get their defaults; inner braces are optional."""
    context.span = span
    if isinstance(type, Array) and type.length is None:
        pending = list(reversed(items))
        components = []
        while pending:
            components.append(_consume_value(context, type.element, pending, span))
        return _construct_from_components(
            context, typenames.create_array_type(context, type.element, len(components), span), components, span
        )
    if not items:
        return create_default_value(context, type, span)
    if contents := get_optional_element(type):
        sole_operand = items[0].snapshot or items[0].operand
        if len(items) > 1:
            raise create_error(
                "bad-constructor", f"{context.checker.format_type(type)} takes one value, not {len(items)}", span
            )
        if isinstance(sole_operand, TargetTypedOperand) and sole_operand.items is not None:
            sole_operand = sole_operand.create_value(contents)
        return coercion.coerce_operand(context, sole_operand, type, span)
    if (
        isinstance(type, (Vector, Matrix))
        and len(items) == 1
        and isinstance(inner := items[0].operand, TargetTypedOperand)
    ):
        if inner.items and len(inner.items) == 1:  # redundant braces around a scalar
            return inner.create_value(type)
    if values := _convert_to_components(context, type, items):
        return (
            _construct_fields(context, type, values, span)
            if isinstance(type, Struct)
            else _join_vectors(context, type, values)
        )
    if isinstance(type, (Vector, Matrix)) and not any(isinstance(item.operand, TargetTypedOperand) for item in items):
        if len(items) == 1 and (
            isinstance(type, Vector) or isinstance(getattr(items[0].operand, "type", None), Scalar)
        ):
            return coercion.cast_operand(context, items[0].operand, type, span, items[0].span)
        return _construct_from_numbers(context, type, items, span, requires_all_components=False)
    pending = list(reversed(items))
    value = (
        _consume_components(context, type, pending, span)
        if types.count_components(type)
        else _consume_value(context, type, pending, span)
    )
    if pending:
        raise create_error(
            "bad-constructor", f"too many values for {context.checker.format_type(type)}", pending[-1].span
        )
    return value


def _convert_to_components(context: FunctionContext, type: Type, items: Sequence[Argument]) -> list[Value] | None:
    """Match `items` to the implicit constructor of `type`, which slangc prefers to omitted inner braces.

    It takes a value for each field or row, or for each half of a vector of four, and so splats a scalar.
    """
    operands = [item.snapshot or item.operand for item in items]
    if isinstance(type, Struct):
        expected = _get_constructor_parameters(type)
    elif isinstance(type, Matrix) and len(items) == type.rows:
        expected = [type.row] * type.rows
    elif (
        isinstance(type, Matrix)
        and len(items) == 2 < type.rows
        and not isinstance(getattr(operands[0], "type", None), (Vector, Matrix))
    ):
        message = (
            f"two values in braces are ambiguous for `{type}`: slangc uses the first for every row except the last"
        )
        raise create_error("bad-constructor", message, items[0].span, help=f"give all {type.rows} rows")
    elif isinstance(type, Vector) and (type.length, len(items)) == (4, 2):
        is_half = [isinstance(o, (Value, LValue)) and types.count_components(o.type) == 2 for o in operands]
        expected = [types.make_vector_type(type.element, 2)] * 2 if any(is_half) else []
    else:
        return None
    if isinstance(type, DeclaredStruct) and type.base and isinstance(operands[0], TargetTypedOperand):
        if not expected or (isinstance(expected[0], Scalar) and len(operands[0].items or ()) > 1):
            return None  # braces around the inherited fields
    if len(items) > len(expected) or any(
        isinstance(operand, (Value, LValue))
        and coercion.compute_conversion_cost(context.checker, operand.type, parameter) is None
        for operand, parameter in zip(operands, expected, strict=False)
    ):
        return None
    return [
        coercion.coerce_to_exact_type(context, operand, parameter, item.span)
        for operand, parameter, item in zip(operands, expected, items, strict=False)
    ]


def _get_constructor_parameters(type: Struct) -> list[Type]:
    """Return the types that the implicit constructor takes, inherited ones first; nothing if `type` has bit fields."""
    if isinstance(type, DeclaredStruct) and type.bit_fields:
        return []
    base = type.base if isinstance(type, DeclaredStruct) else None
    field_types = [type.fields[index].type for index in _get_constructor_fields(type)]
    return [*_get_constructor_parameters(base), *field_types] if base else field_types


def _get_constructor_fields(type: Struct) -> list[int]:
    """As in slangc, skip a field that has an initialiser if it is `const`, or less visible than the constructor."""
    if not isinstance(type, DeclaredStruct):
        return list(range(len(type.fields)))
    symbols = (
        (index, symbol) for index, field in enumerate(type.fields) for symbol in type.scope.get_own_symbols(field.name)
    )
    nodes = {index: symbol.node for index, symbol in symbols if isinstance(symbol.node, ast.Variable)}
    visibility = min(map(_get_visibility, [type.node, *(node for node in nodes.values() if not node.value)]))
    return [
        index
        for index, node in nodes.items()
        if not node.value or ("const" not in node.modifiers and _get_visibility(node) >= visibility)
    ]


def _get_visibility(node: ast.Declaration) -> int:
    return 0 if "private" in node.modifiers else 2 if "public" in node.modifiers else 1


def _construct_fields(context: FunctionContext, type: Struct, values: list[Value], span: Span) -> Value:
    fields: dict[int, Value] = {}
    if isinstance(type, DeclaredStruct) and type.base:
        inherited_count = len(_get_constructor_parameters(type.base))
        fields[0], values = (
            _construct_fields(context, type.base, values[:inherited_count], span),
            values[inherited_count:],
        )
    fields |= zip(_get_constructor_fields(type), values, strict=False)
    return _construct_from_components(context, type, [fields.get(index) for index in range(len(type.fields))], span)


def _join_vectors(context: FunctionContext, type: Type, vectors: list[Value]) -> Value:
    return context.emit_construct(
        type, [s for v in vectors for s in context.extract_components(v)] if isinstance(type, Vector) else vectors
    )


def _consume_value(context: FunctionContext, type: Type, pending: list[Argument], span: Span) -> Value:
    item = pending[-1]
    operand = item.snapshot or item.operand
    if isinstance(operand, (Value, LValue)) and operand.type is not type:
        if isinstance(type, CoopMat) and isinstance(operand.type, Scalar):
            return coercion.cast_operand(context, operand, type, pending.pop().span, item.span)
        is_component = isinstance(operand.type, Scalar) or (
            isinstance(type, (Array, Struct)) and operand.type in types.iter_nested_types(type)
        )
        is_convertible = (
            isinstance(type, Struct)
            and coercion.compute_conversion_cost(context.checker, operand.type, type) is not None
        )
        if is_component and types.count_components(type) and not is_convertible:
            return _consume_components(context, type, pending, span)
    return coercion.coerce_to_exact_type(context, operand, type, pending.pop().span)


def _consume_components(context: FunctionContext, type: Type, pending: list[Argument], span: Span) -> Value:
    if isinstance(type, DeclaredStruct) and type.bit_fields and pending[-1].operand is not make_zero(types.I32):
        raise create_error(
            "unsupported",
            "bit fields cannot be set in an initialiser list",
            span,
            help="start from `{}` and assign each",
        )
    components: list[Value] = []
    while pending and len(components) < types.count_components(type):
        components.append(_consume_value(context, types.get_component_type(type, len(components)), pending, span))
    return _construct_from_components(context, type, components, span)
