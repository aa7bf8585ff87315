"""Type-checks expressions and emits their IR. Operators, calls and member access are in separate modules."""

import math
from collections.abc import Callable, Iterable, Sequence
lazy from copy import copy
lazy from typing import Any

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import Span, get_span_text, join_spans
from coopdsl.frontend.semantics import (
    access,
    assignments,
    calls,
    coercion,
    constructors,
    declarations,
    members,
    operators,
    packs,
    structs,
    typenames,
)
from coopdsl.frontend.semantics.builtin_types import ARRAY_INTERFACE, CALLABLE_INTERFACE, DEFAULT_LAYOUT
from coopdsl.frontend.semantics.context import FunctionContext
from coopdsl.frontend.semantics.operands import (
    NONE_DESCRIPTION,
    Argument,
    ExistentialType,
    LazyGlobal,
    LValue,
    MemoryLValue,
    Namespace,
    Operand,
    OverloadSet,
    Pack,
    TargetTypedOperand,
    Template,
    describe_kind,
    get_optional_element,
)
from coopdsl.frontend.semantics.scopes import Symbol
from coopdsl.frontend.syntax import ast, literals
from coopdsl.frontend.syntax.brackets import GLOBAL_SCOPE_NAME
from coopdsl.ir import (
    FALSE,
    Block,
    Const,
    Global,
    Value,
    get_base_pointer,
    make_constant,
    make_number,
    make_zero,
    ops,
    types,
)
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import BOOL, F16, F32, F64, I32, I64, U32, U64, Pointer, Scalar, Type
from coopdsl.support import limits
lazy from coopdsl.frontend.semantics import callables, conditionals, constrained_calls, dependent_types, existentials
lazy from coopdsl.frontend.semantics.sizes import measure_type
lazy from coopdsl.frontend.semantics.suggestions import diagnose_unknown_name

_SIZE_QUERIES = ("sizeof", "alignof", "countof")
UNDECLARED_NAMES = frozenset({"nullptr", "NULL", "none", "this", "This", GLOBAL_SCOPE_NAME, *_SIZE_QUERIES})


def check_expression(context: FunctionContext, node: ast.Expression) -> Operand:
    context.depth += 1
    try:
        if context.depth > limits.MAX_NESTING_DEPTH:
            raise create_error("limit", f"the code nests more than {limits.MAX_NESTING_DEPTH} deep", node.span)
        operand = _CHECKERS[node.__class__](context, node)
        if context.checker.observed is not None:
            context.checker.observed.append((node, operand, context.scope))
        if context.checked_nodes is not None:
            context.checked_nodes[node] = operand, context.scope
        return operand
    finally:
        context.depth -= 1


def check_value(context: FunctionContext, node: ast.Expression) -> Value:
    return load_operand(context, check_expression(context, node), node.span)


def load_operand(context: FunctionContext, operand: Operand, span: Span) -> Value:
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, LValue):
        context.span = span
        return operand.emit_load(context)
    if isinstance(operand, OverloadSet):
        return callables.create_function_closure(context, operand, span)
    if isinstance(operand, TargetTypedOperand):
        raise create_error(
            "type-mismatch",
            f"the type of {operand.description} cannot be inferred here",
            span,
            help="assign it to a variable with an explicit type",
        )
    raise create_error("wrong-kind", f"expected a value, but `{get_span_text(span)}` is {describe_kind(operand)}", span)


def get_operand_type(context: FunctionContext, operand: Operand, span: Span) -> Type:
    """Return the type of `operand` if it is a value, or else the type that it denotes."""
    return operand.type if isinstance(operand, (Value, LValue)) else typenames.require_type(context, operand, span)


def check_condition(context: FunctionContext, node: ast.Expression) -> Value:
    return convert_to_condition(context, check_value(context, node), node.span)


def convert_to_condition(context: FunctionContext, value: Value, span: Span) -> Value:
    if isinstance(value.type, types.Vector):
        message = f"a condition must be a scalar, not `{value.type}`"
        raise create_error("type-mismatch", message, span, help="reduce it with `any` or `all`")
    return coercion.coerce_operand(context, value, BOOL, span)


def check_arguments(
    context: FunctionContext, nodes: Sequence[ast.Expression], this: Argument | None = None
) -> list[Argument]:
    """Check `nodes` left to right, after the receiver `this`. L-values stay unloaded until overload resolution."""
    block = context.block
    checked, ends = ([this], [len(block)]) if this else ([], [])
    for index, node in enumerate(nodes):
        try:
            checked.append(Argument(check_expression(context, node), node.span, node))
        except CompileAbort as error:
            raise check_remaining_operands(context, error, nodes[index + 1 :]) from None
        ends.append(len(block))
    if ends and ends[0] < len(block):
        _take_snapshots(context, checked, ends)
    return packs.splice_packs(context, checked[1:] if this else checked)


def _take_snapshots(context: FunctionContext, checked: list[Argument], ends: list[int]) -> None:
    """Load each l-value argument immediately after its evaluation, if a later argument has a side effect."""
    block = context.block
    last_effect = len(block) - 1
    while last_effect >= ends[0] and block[last_effect].op.effect < ops.Effect.WRITE:
        last_effect -= 1
    for argument, end in zip(reversed(checked), reversed(ends), strict=True):
        if end <= last_effect and isinstance(argument.operand, LValue) and not calls.is_shared_array(argument.operand):
            with context.insertion_point(snapshot_block := Block()):
                argument.snapshot = load_operand(context, argument.operand, argument.span)
            block[end:end] = snapshot_block


def check_remaining_operands(
    context: FunctionContext, error: CompileAbort, nodes: Iterable[ast.Expression]
) -> CompileAbort:
    """Report `error`, then check `nodes` to report their errors too."""
    context.checker.report_error(error)
    for node in nodes:
        try:
            check_expression(context, node)
        except CompileAbort as other:
            context.checker.report_error(other)
    return CompileAbort()


def _check_name(context: FunctionContext, node: ast.Name) -> Operand:
    symbols = context.scope.look_up_name(node.name)
    if not symbols:
        if node.name in ("nullptr", "NULL"):
            return TargetTypedOperand("`nullptr`", lambda type: _create_null(context, type, node.span))
        if node.name == "none":
            return TargetTypedOperand(NONE_DESCRIPTION, lambda type: _create_none(context, type, node.span))
        if node.name == GLOBAL_SCOPE_NAME:
            return Namespace("::", [context.scope.get_module_scope(), context.checker.library])
        raise diagnose_unknown_name(context, node.name, node.span)
    symbol = symbols[0]
    if symbol.entity and len(symbols) == 1:
        return reference_symbol(context, symbol, node.span)
    owner = symbol.scope.owner
    if owner and (isinstance(symbol.node, (ast.Function, ast.Property)) or declarations.is_field(symbol.node)):
        this = context.scope.look_up_name("this")
        receiver = (
            reference_symbol(context, this[0], node.span) if this and _is_instance_of_owner(this[0], owner) else None
        )
        receiver = structs.upcast_to_base(context, receiver, owner) if isinstance(receiver, (LValue, Value)) else None
        if isinstance(symbol.node, ast.Function):
            return OverloadSet(symbols, receiver)
        outer = symbol.scope.parent.look_up_name(node.name) if symbol.scope.parent and not receiver else ()
        if outer and not isinstance(outer[0].node, (ast.Variable, ast.Function, ast.Property)):
            return resolve_symbols(context, outer, node.span)  # the type or namespace in `geometry::Shape geometry;`
        context.span = node.span
        return access.access_member(context, receiver or owner, node.name, node.span)
    return resolve_symbols(context, symbols, node.span)


def _is_instance_of_owner(this: Symbol, owner: Type) -> bool:
    return isinstance(this.entity, (LValue, Value)) and owner in structs.list_inheritance_chain(this.entity.type)


def resolve_symbols(context: FunctionContext, symbols: Sequence[Symbol], span: Span) -> Operand:
    if isinstance(symbols[0].node, ast.Function):
        return OverloadSet([symbol for symbol in symbols if isinstance(symbol.node, ast.Function)])
    if len(symbols) > 1:
        symbols = [s for s in symbols if s.node and "extern" not in s.node.modifiers] or symbols[:1]
    first = symbols[0]
    if len(symbols) > 1 and (others := [symbol for symbol in symbols if symbol is not first]):
        if not all(isinstance(symbol.entity, Namespace) for symbol in symbols):
            labels = [(symbol.span, "candidate declared here") for symbol in (first, *others)]
            raise create_error("ambiguous", f"`{first.name}` is ambiguous", span, labels=labels)
        namespaces = [symbol.entity for symbol in symbols if isinstance(symbol.entity, Namespace)]
        return Namespace(first.name, [scope for namespace in namespaces for scope in namespace.scopes])
    return reference_symbol(context, first, span)


def reference_symbol(context: FunctionContext, symbol: Symbol, span: Span) -> Operand:
    entity = symbol.entity or declarations.resolve_symbol(context.checker, symbol, span)
    if isinstance(entity, types.Matrix) and symbol.node and "row_major" in symbol.node.modifiers:
        context.checker.row_major_uses.add(span)
    if isinstance(entity, LazyGlobal):
        context.span = span
        return entity.emit_use(context)
    if symbol.context is None or symbol.context is context or not isinstance(entity, (LValue, Value)):
        return entity
    if isinstance(get_base_pointer(entity.pointer) if isinstance(entity, MemoryLValue) else entity, (Const, Global)):
        return entity
    return callables.capture_variable(context, symbol, span)


def _create_null(context: FunctionContext, type: Type, span: Span) -> Value:
    if not isinstance(type, Pointer) or type.space is not AddressSpace.PHYSICAL:
        raise create_error("type-mismatch", f"`nullptr` cannot be {context.checker.format_type(type)}", span)
    return make_zero(type)


def _create_none(context: FunctionContext, type: Type, span: Span) -> Value:
    if not get_optional_element(type):
        raise create_error("type-mismatch", f"`none` cannot be {context.checker.format_type(type)}", span)
    return constructors.create_zero_value(context, type, span)


def _check_number(context: FunctionContext, node: ast.Number) -> Const:
    if isinstance(node.value, float):
        return _round_literal(node, F16 if "h" in node.suffix else F64 if "l" in node.suffix else F32)
    if not node.suffix and node.value < 2**31:
        return make_constant(I32, node.value)
    if "u" in node.suffix:
        candidate_types: tuple[Scalar, ...] = (U32, U64)
    else:
        candidate_types = (I32, I64, U64) if node.decimal else (I32, U32, I64, U64)
    min_bits = 64 if "ll" in node.suffix or "z" in node.suffix else 32
    return next(
        make_constant(t, node.value)
        for t in candidate_types
        if t.bits >= min_bits and node.value >> t.bits - t.is_signed == 0
    )


def _round_literal(node: ast.Number, type: Scalar) -> Const:
    """Round once. `node.value` is already rounded to a double, which may have created a tie."""
    below, above = (make_number(type, math.nextafter(node.value, limit)) for limit in (0, math.inf))
    if below is not above and type is not F64 and (exact := literals.parse_exact_float(node.digits)) != node.value:
        return above if exact > node.value else below
    return make_number(type, node.value)


def _check_member(context: FunctionContext, node: ast.Member) -> Operand:
    base = check_expression(context, node.base)
    context.span = node.span
    if (
        context.checked_nodes is not None
        and node.name in context.checker.extensions_by_member
        and isinstance(base, (Value, LValue, Type))
    ):
        type = get_operand_type(context, base, node.span)
        if symbols := constrained_calls.find_extension_members(context, node, type):
            return access.resolve_member(
                context, None if isinstance(base, Type) else base, type, symbols, node.name_span
            )
    return access.access_member(context, base, node.name, node.name_span)


def _check_index(context: FunctionContext, node: ast.Index) -> Operand:
    return access.check_subscript(context, check_expression(context, node.base), node)


def _check_specialisation(context: FunctionContext, node: ast.Specialise) -> Operand:
    base = check_expression(context, node.base)
    if base is CALLABLE_INTERFACE or base is ARRAY_INTERFACE:
        return base
    arguments = [Argument(check_expression(context, argument), argument.span) for argument in node.arguments]
    for argument in node.arguments if context.checker.row_major_uses else ():
        typenames.reject_row_major_alias(context.checker, argument)
    if not _has_argument_for_each_pack(base, arguments):
        arguments = packs.splice_packs(context, arguments)
    if isinstance(base, Template):
        return typenames.specialise_template(context, base, arguments, node.span)
    if isinstance(base, OverloadSet):
        return OverloadSet(base.symbols, base.this, arguments)
    raise create_error("generic-arguments", f"`{get_span_text(node.base.span)}` is not generic", node.span)


def _has_argument_for_each_pack(base: Operand, arguments: list[Argument]) -> bool:
    """Whether `base` has several pack parameters, and `arguments` has a whole pack for each."""
    symbol = base.symbol if isinstance(base, Template) else base.symbols[0] if isinstance(base, OverloadSet) else None
    expected = [parameter.is_pack for parameter in symbol.node.generics] if symbol and symbol.node else []
    return sum(expected) > 1 and expected == [isinstance(argument.operand, Pack) for argument in arguments]


def _check_call(context: FunctionContext, node: ast.Call) -> Operand:
    if isinstance(node.callee, ast.Name) and node.callee.name in _SIZE_QUERIES:
        return _check_size_query(context, node, node.callee.name)
    try:
        callee = check_expression(context, node.callee)
    except CompileAbort as error:
        raise check_remaining_operands(context, error, node.arguments) from None
    if isinstance(callee, (Value, LValue)) and not isinstance(callee.type, types.Struct):
        source, _, end = node.callee.span
        if "\n" in source.text[end : node.span[2]].partition("(")[0]:
            raise create_error(
                "syntax", "expected `;` at the end of this line", (source, end, end), label="add `;` here", fix=";"
            )
    if isinstance(callee, OverloadSet) and isinstance(callee.this, LValue) and node.arguments:
        this = Argument(callee.this, node.callee.span)
        arguments = check_arguments(context, node.arguments, this)
        callee.this_snapshot = this.snapshot
    else:
        arguments = check_arguments(context, node.arguments)
    if context.checked_nodes is not None and isinstance(callee, types.Struct):
        if initialisers := constrained_calls.find_constructors(context, node.callee, callee, arguments):
            return calls.call_overloads(context, initialisers, arguments, node.span)
    if context.checked_nodes is None or not isinstance(callee, OverloadSet):
        return calls.invoke_callee(context, callee, arguments, node.span, node.callee.span)
    callee.callee = node.callee
    result = calls.call_overloads(context, callee, arguments, node.span)
    if context.last_callee:
        context.callees[node] = context.last_callee
    return result


def _check_size_query(context: FunctionContext, node: ast.Call, query: str) -> Const:
    layout = typenames.resolve_type(context, node.arguments[1]) if len(node.arguments) == 2 else types.SCALAR_LAYOUT
    if len(node.arguments) not in (1, 2) or not isinstance(layout, types.DataLayout):
        raise create_error("no-overload", f"`{query}` takes a type or a value, and an optional data layout", node.span)
    with context.insertion_point(Block()):
        operand = check_expression(context, node.arguments[0])
    type = get_operand_type(context, operand, node.span)
    typenames.require_storable(context.checker, type, node.span)
    if query == "countof":
        return make_number(I32, types.count_components(type) or not isinstance(type, types.Struct))
    if (
        layout is types.SCALAR_LAYOUT
        and context.checked_nodes is not None
        and dependent_types.analyse_expression(context, node.arguments[0])
    ):
        layout = DEFAULT_LAYOUT  # slangc gives a `bool` in a generic argument four bytes
    size, alignment = measure_type(context.checker, type, layout)
    if size == 0 and not isinstance(type, types.Struct):
        raise create_error("bad-type", f"{context.checker.format_type(type)} has no size", node.span)
    return make_number(I32, size if query == "sizeof" else alignment)


def _check_type_test(context: FunctionContext, node: ast.TypeTest) -> Value:
    subject, target_type = check_expression(context, node.subject), typenames.resolve_type(context, node.type)
    type = get_operand_type(context, subject, node.subject.span)
    test_result: Value = make_constant(BOOL, members.is_conforming(context.checker, type, target_type))
    context.span = node.span
    if isinstance(subject, (Value, LValue)) and isinstance(type, ExistentialType) and target_type in type.candidates:
        candidate_index = type.candidates.index(target_type)
        subject, test_result = (
            access.access_component(context, subject, candidate_index + 1),
            existentials.emit_tag_test(context, subject, candidate_index),
        )
    if node.keyword == "is":
        return test_result
    optional = typenames.create_optional_type(
        context, type if coercion.is_type_inferred(target_type) else target_type, node.span
    )
    if test_result is FALSE:
        return _create_none(context, optional, node.span)
    return context.emit_construct(
        optional,
        [
            coercion.coerce_to_exact_type(context, subject, optional.get_component_types()[0], node.subject.span),
            test_result,
        ],
    )


def _check_prefix(context: FunctionContext, node: ast.Prefix) -> Operand:
    return {"expand": packs.check_expand, "each": packs.check_each}.get(node.operator, operators.check_prefix)(
        context, node
    )


def _check_pointer_type(context: FunctionContext, node: ast.PointerType) -> Type:
    pointee = typenames.resolve_type(context, node.pointee)
    typenames.reject_row_major_alias(context.checker, node.pointee)
    return typenames.create_pointer_type(context, pointee, node.span, writable=node.writable)


def _check_cast(context: FunctionContext, node: ast.Cast) -> Operand:
    target = check_expression(context, node.type)
    if not isinstance(target, (Type, Template)) and (call := _reparse_as_call(node.type, node.operand)):
        return check_expression(context, call)
    arguments = [Argument(check_expression(context, node.operand), node.operand.span)]
    if isinstance(target, (types.Struct, types.Array)) and arguments[0].operand is make_zero(I32):
        return coercion.cast_operand(context, arguments[0].operand, target, node.span, node.operand.span)
    return calls.invoke_callee(context, target, arguments, node.span, node.type.span)


def _reparse_as_call(callee: ast.Expression, operand: ast.Expression) -> ast.Expression | None:
    """Rebuild `(f)(a, b).x`, which parses as a cast, as a call of `callee` under the postfix operators of `operand`."""
    if operand.parenthesis_count:
        nodes = access.split_commas(operand) if operand.parenthesis_count == 1 else [operand]
        return ast.Call(join_spans(callee.span, operand.span), callee, nodes)
    attribute = _POSTFIX_OPERANDS.get(operand.__class__)
    if attribute is None or (inner := _reparse_as_call(callee, getattr(operand, attribute))) is None:
        return None
    rebuilt = copy(operand)
    setattr(rebuilt, attribute, inner)
    return rebuilt


_POSTFIX_OPERANDS = {ast.Member: "base", ast.Index: "base", ast.Specialise: "base", ast.Call: "callee"}
_CHECKERS: dict[type[ast.Expression], Callable[[FunctionContext, Any], Operand]] = {
    ast.Name: _check_name,
    ast.Number: _check_number,
    ast.String: lambda context, node: Const(types.STRING, node.value),
    ast.Member: _check_member,
    ast.Index: _check_index,
    ast.Specialise: _check_specialisation,
    ast.Call: _check_call,
    ast.Cast: _check_cast,
    ast.Prefix: _check_prefix,
    ast.Postfix: lambda context, node: assignments.check_increment(context, node),
    ast.Binary: lambda context, node: operators.check_binary(context, node),
    ast.Assign: lambda context, node: assignments.check_assignment(context, node),
    ast.Conditional: lambda context, node: conditionals.check_conditional(context, node),
    ast.TypeTest: _check_type_test,
    ast.InitialiserList: lambda context, node: constructors.create_initialiser_list(
        context, check_arguments(context, node.items), node.span
    ),
    ast.Lambda: lambda context, node: callables.check_lambda(context, node),
    ast.PointerType: _check_pointer_type,
    ast.FunctionType: lambda context, node: CALLABLE_INTERFACE,
    ast.AttributedType: lambda context, node: typenames.resolve_opencl_matrix_type(context, node),
}
