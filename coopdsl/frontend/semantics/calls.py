"""Emits calls: passes the arguments, and copies `out` and `inout` ones back."""

from collections.abc import Sequence

from coopdsl.diagnostics import create_error
from coopdsl.diagnostics.source import Span, get_span_text
from coopdsl.frontend.semantics import (
    access,
    addresses,
    assignments,
    coercion,
    constants,
    constructors,
    expressions,
    functions,
    intrinsics,
    members,
    operators,
    overloads,
    qualifiers,
    structs,
    typenames,
)
from coopdsl.frontend.semantics.context import FunctionContext
from coopdsl.frontend.semantics.operands import (
    Argument,
    Closure,
    ExistentialType,
    Interface,
    LValue,
    MemoryLValue,
    Operand,
    OverloadSet,
    Pack,
    ResolvedOverload,
    Template,
    describe_kind,
)
from coopdsl.frontend.semantics.scopes import Scope
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Global, Param, Value, get_base_pointer, get_pointer_type, ops, types
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import Array, CoopMat, Matrix, Type, Vector
lazy from coopdsl.frontend.semantics import callables, constrained_calls, existentials


def invoke_callee(
    context: FunctionContext, callee: Operand, arguments: Sequence[Argument], span: Span, callee_span: Span
) -> Operand:
    """Emit `callee(arguments)`, where `callee` is a function, a type, a closure or an object with `operator()`."""
    if isinstance(callee, OverloadSet):
        return call_overloads(context, callee, arguments, span)
    if isinstance(callee, (Type, Template)):
        return constructors.call_constructor(
            context, typenames.require_type(context, callee, callee_span), arguments, span
        )
    if isinstance(callee, (Value, LValue)):
        if isinstance(callee.type, Closure):
            return callables.call_closure(
                context, expressions.load_operand(context, callee, callee_span), arguments, span
            )
        if methods := members.find_members(context.checker, callee.type, "operator()"):
            return call_overloads(context, OverloadSet(methods, callee), arguments, span)
    kind = (
        f"of type {context.checker.format_type(callee.type)}"
        if isinstance(callee, (Value, LValue))
        else describe_kind(callee)
    )
    raise create_error("wrong-kind", f"`{get_span_text(callee_span)}` is {kind}, and cannot be called", callee_span)


def has_viable_overload(
    context: FunctionContext, candidates: OverloadSet, arguments: Sequence[Argument], requires_exact_match: bool
) -> bool:
    viable, _ = overloads.rank_overloads(context, candidates, arguments, context.span)
    return bool(viable) and not (requires_exact_match and viable[0].cost >= coercion.MIN_CONVERSION_COST)


def is_shared_array(lvalue: LValue) -> bool:
    """Whether `lvalue` contains an array in shared memory. Copying one in and out of a call would be a data race."""
    return (
        isinstance(lvalue, MemoryLValue)
        and lvalue.space is AddressSpace.SHARED
        and types.contains_type(lvalue.type, Array)
    )


def has_this_parameter(overload: ResolvedOverload) -> bool:
    return (
        overload.symbol.scope.owner is not None
        and "static" not in overload.node.modifiers
        and overload.node.name != "__init"
    )


def call_overloads(
    context: FunctionContext, candidates: OverloadSet, arguments: Sequence[Argument], span: Span
) -> Operand:
    if candidates.this and isinstance(candidates.this.type, ExistentialType):
        return existentials.emit_dispatch(
            context,
            candidates.this,
            lambda receiver: _call_method(context, receiver, candidates, arguments, span),
            span,
        )
    overload = None
    if context.checked_nodes is not None and not candidates.symbols[0].span[0].is_library:
        overload = constrained_calls.resolve_call(context, candidates, arguments, span)
    if overload and overload.symbol.is_requirement:
        arguments = constrained_calls.convert_arguments(context, overload, arguments, span)
        implementation = constrained_calls.select_implementation(context, overload, candidates, arguments, span)
        result = _call_resolved_overload(context, implementation, candidates, arguments, span)
        result = constrained_calls.convert_result(context, overload, result, span)
    else:
        overload = overload or overloads.resolve_overload(context, candidates, arguments, span)
        result = _call_resolved_overload(context, overload, candidates, arguments, span)
    context.last_callee = overload
    return result


def _call_resolved_overload(
    context: FunctionContext,
    overload: ResolvedOverload,
    candidates: OverloadSet,
    arguments: Sequence[Argument],
    span: Span,
) -> Operand:
    node = overload.node
    arguments = list(arguments)
    for first, pack in enumerate(overload.parameter_types):
        if isinstance(pack, Pack):
            end = first + len(pack.fields)
            pairs = zip(arguments[first:end], pack.get_component_types(), strict=True)
            components = [
                coercion.coerce_to_exact_type(context, a.snapshot or a.operand, type, a.span) for a, type in pairs
            ]
            arguments[first:end] = [Argument(context.emit_construct(pack, components), span)]
    for parameter in node.parameters[len(arguments) : len(overload.parameter_types)]:
        assert parameter.value
        with context.checker.enter_use_site(span), context.enter_scope(overload.scope):
            arguments.append(Argument(expressions.check_expression(context, parameter.value), span))
    if node.body is None and "__intrinsic" not in node.modifiers:  # a prototype, which may have default values
        symbols = [*overload.symbol.scope.get_own_symbols(node.name), *context.checker.exports.get(node.name, ())]
        definitions = OverloadSet([s for s in symbols if getattr(s.node, "body", None)], None, candidates.generics)
        viable, _ = overloads.rank_overloads(context, definitions, arguments, span)
        overload = next((other for other in viable if other.parameter_types == overload.parameter_types), overload)
    this = None
    if has_this_parameter(overload):
        if candidates.this is None:
            raise create_error("wrong-kind", f"`{node.name}` is not static, so it needs an object", span)
        this = Argument(candidates.this, _get_receiver_span(span, overload.symbol.name))
        this.snapshot = candidates.this_snapshot
    if overload.shape:
        return _emit_elementwise_call(context, overload, arguments, span)
    return _emit_call(context, overload, this, arguments, span)


def _call_method(
    context: FunctionContext, receiver: LValue | Value, method: OverloadSet, arguments: Sequence[Argument], span: Span
) -> Operand:
    member = access.access_member(context, receiver, method.symbols[0].name, span)
    if isinstance(member, OverloadSet):
        member.generics, member.callee = method.generics, method.callee
    return invoke_callee(context, member, arguments, span, span)


def _get_receiver_span(call: Span, method: str) -> Span:
    end = get_span_text(call).rfind("." + method)
    return (call[0], call[1], call[1] + end) if end > 0 else call


def _emit_call(
    context: FunctionContext, overload: ResolvedOverload, this: Argument | None, arguments: list[Argument], span: Span
) -> Operand:
    node = overload.node
    is_intrinsic = "__intrinsic" in node.modifiers
    passer = _ArgumentPasser(context, node, [*arguments, this] if this else arguments)
    passed: list[Argument] = []
    if this:
        assert overload.symbol.scope.owner
        if "mutating" in node.modifiers:
            assignments.require_writable(
                context, this.operand, this.span, f"call the mutating `{overload.symbol.name}` on"
            )
            if "__in_place" in node.modifiers and isinstance(this.operand, MemoryLValue):
                passed.append(Argument(this.operand.pointer, this.span))
            else:
                passed.append(Argument(passer.pass_output(this, overload.symbol.scope.owner, copy_in=True), this.span))
        else:
            passed.append(
                this
                if is_intrinsic
                else Argument(expressions.load_operand(context, this.snapshot or this.operand, this.span), this.span)
            )
    for parameter, type, argument in zip(node.parameters, overload.parameter_types, arguments, strict=False):
        is_passed_unconverted = is_intrinsic and isinstance(type, Interface) and not overloads.is_output(parameter)
        passed.append(
            argument
            if is_passed_unconverted
            else Argument(passer.pass_argument(parameter, type, argument), argument.span)
        )
    passed += arguments[len(overload.parameter_types) :]
    if is_intrinsic:
        result = intrinsics.expand_intrinsic(context, overload, passed, span)
    elif _is_recursion_base_case(context, overload):
        result = Param(overload.result)
    else:
        values = [argument.operand for argument in passed if isinstance(argument.operand, Value)]
        function = functions.instantiate_function(context.checker, overload, values, span)
        context.span = span
        result = context.emit_call(function, *values)
    passer.write_back_outputs()
    return result


def _is_recursion_base_case(context: FunctionContext, overload: ResolvedOverload) -> bool:
    """Whether this is an unreachable recursive call, as in `N == 0 ? 1 : f<N - 1>()` with `N` equal to 0."""
    if context.is_reachable or not context.is_generic or coercion.is_type_inferred(overload.result):
        return False
    return any(
        instance.partition("<")[0] == overload.symbol.name for _, instance in context.checker.instantiation_stack
    )


class _ArgumentPasser:
    def __init__(self, context: FunctionContext, callee: ast.Function, arguments: list[Argument]) -> None:
        self.context = context
        self.callee = callee
        self.arguments = arguments
        self.copies: list[tuple[LValue, MemoryLValue, Span]] = []

    def pass_argument(self, parameter: ast.Variable, type: Type, argument: Argument) -> Value:
        value = self._convert_argument(parameter, type, argument)
        if "volatile" in parameter.modifiers:
            qualifiers.pass_as_volatile(value, argument.span)
        return value

    def _convert_argument(self, parameter: ast.Variable, type: Type, argument: Argument) -> Value:
        context, operand, span = self.context, argument.operand, argument.span
        if not parameter.modifiers:
            return coercion.coerce_operand(context, argument.snapshot or operand, type, span)
        if functions.is_reference(parameter) and not isinstance(type, types.Pointer):
            operand = structs.upcast_to_base(context, operand, type) if isinstance(operand, LValue) else operand
            has_matching_type = isinstance(operand, MemoryLValue) and (
                operand.type is type or coercion.is_type_inferred(type)
            )
            if (
                isinstance(operand, MemoryLValue)
                and has_matching_type
                and ("groupshared" not in parameter.modifiers or operand.space is AddressSpace.SHARED)
            ):
                if overloads.is_output(parameter):
                    assignments.require_writable(context, operand, span, "write to")
                return operand.pointer
            if "__constref" not in parameter.modifiers or "groupshared" in parameter.modifiers:
                requirement = "shared memory" if "groupshared" in parameter.modifiers else "a variable"
                raise create_error(
                    "type-mismatch", f"`{parameter.name}` is passed by reference, so it needs {requirement}", span
                )
            return context.create_variable(type, "", coercion.coerce_to_exact_type(context, operand, type, span))
        if overloads.is_output(parameter):
            assignments.require_writable(
                context, operand, span, "pass", f" as `{'out' if 'out' in parameter.modifiers else 'inout'}`"
            )
            return self.pass_output(
                argument, type, copy_in=not {"inout", "in", "__ref"}.isdisjoint(parameter.modifiers)
            )
        value = coercion.coerce_operand(context, argument.snapshot or operand, type, span)
        return (
            constants.require_constant(value, span, f"`{parameter.name}`")
            if "constexpr" in parameter.modifiers
            else value
        )

    def pass_output(self, argument: Argument, type: Type, copy_in: bool) -> Value:
        assert isinstance(argument.operand, LValue)
        lvalue = structs.upcast_to_base(self.context, argument.operand, type)
        assert isinstance(lvalue, LValue)
        type = lvalue.type if coercion.is_type_inferred(type) else type
        if isinstance(lvalue, MemoryLValue) and lvalue.type is type and not self._needs_copy(lvalue):
            return lvalue.pointer
        self.context.span = argument.span
        initial_value = coercion.coerce_to_exact_type(self.context, lvalue, type, argument.span) if copy_in else None
        copy = MemoryLValue(self.context.create_variable(type, "", initial_value))
        index = len(self.copies) if lvalue.type is type else 0  # slangc writes converted arguments back in reverse
        self.copies.insert(index, (lvalue, copy, argument.span))
        return copy.pointer

    def _needs_copy(self, target: MemoryLValue) -> bool:
        """As in slangc, a component of a declared variable is copied, and other memory is passed by reference."""
        pointer = target.pointer
        if pointer.op not in ops.ADDRESSING:
            return False
        is_component = isinstance(get_pointer_type(pointer.base).pointee, Vector)
        if target.space not in (AddressSpace.LOCAL, AddressSpace.SHARED) or is_shared_array(target):
            return is_component
        if addresses.is_matrix_element(pointer):
            return True
        if isinstance(root := get_base_pointer(pointer), Param):
            return False
        roots = [
            get_base_pointer(other.operand.pointer)
            for other in self.arguments
            if isinstance(other.operand, MemoryLValue)
        ]
        is_observable = target.space is AddressSpace.SHARED or isinstance(root, Global) or roots.count(root) > 1
        return is_observable and (is_component or "ForceInline" not in self.callee.modifiers)

    def write_back_outputs(self) -> None:
        for lvalue, copy, span in self.copies:
            lvalue.emit_store(self.context, coercion.coerce_to_exact_type(self.context, copy, lvalue.type, span))


def _emit_elementwise_call(
    context: FunctionContext, overload: ResolvedOverload, arguments: list[Argument], span: Span
) -> Value:
    """Applies a function on scalars to each element of vectors or matrices."""
    shape, spans = overload.shape, [argument.span for argument in arguments]
    assert shape
    result = types.replace_element_type(shape, types.get_element_type(overload.result))
    values = [
        expressions.load_operand(context, argument.snapshot or argument.operand, argument.span)
        for argument in arguments
    ]
    op = intrinsics.get_elementwise_op(overload)
    context.span = span

    def call_on_scalars(*scalars: Value) -> Value:
        return expressions.load_operand(
            context, _emit_call(context, overload, None, list(map(Argument, scalars, spans, strict=False)), span), span
        )

    if isinstance(shape, CoopMat):
        first = int(op is ops.SELECT)
        if result is not shape or any(type is not shape.element for type in overload.parameter_types[first:]):
            message = f"`{overload.node.name}` does not map `{shape.element}` to itself, so it cannot apply to a matrix"
            raise create_error("matrix-operands", message, span, help="cast the matrix, or use `MapElement`")
        values[first:] = operators.convert_matrix_operands(
            context, values[first:], spans[first:], f"`{overload.node.name}`"
        )
        if op is ops.SELECT:
            values[0] = expressions.convert_to_condition(context, values[0], spans[0])
        return context.apply_op(op, *values) if op else context.emit_map(values, call_on_scalars)
    parameter_types = [
        types.replace_element_type(shape, types.get_element_type(type)) for type in overload.parameter_types
    ]
    values = [coercion.convert_value(context, value, type) for value, type in zip(values, parameter_types, strict=True)]
    if op:
        return operators.apply_by_row(context, op, values)
    assert isinstance(result, (Vector, Matrix))
    if isinstance(result, Vector) and "__on_vectors" in overload.node.modifiers:
        return expressions.load_operand(
            context,
            _emit_call(
                context,
                _bind_vector_overload(overload, result),
                None,
                list(map(Argument, values, spans, strict=False)),
                span,
            ),
            span,
        )
    scalar_tuples = zip(*(constructors.extract_scalars(context, value) for value in values), strict=True)
    return constructors.construct_from_scalars(
        context, result, [call_on_scalars(*scalars) for scalars in scalar_tuples]
    )


def _bind_vector_overload(scalar: ResolvedOverload, type: Vector) -> ResolvedOverload:
    """Return the overload `scalar` with its only type parameter bound to the vector `type`."""
    overload = ResolvedOverload(scalar.symbol, scalar.node, Scope(scalar.symbol.scope), (type,))
    overload.scope.bind_name(scalar.node.generics[0].name, scalar.node.span, type)
    overload.parameter_types, overload.result = [type] * len(scalar.parameter_types), type
    return overload
