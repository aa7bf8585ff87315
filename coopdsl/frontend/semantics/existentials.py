"""Values of an interface type whose concrete type varies at run time: a tag, and a field for each candidate type."""

from collections.abc import Callable

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics import access, assignments, constructors, declarations, expressions, members, typenames
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import (
    AccessorLValue,
    DeclaredInterface,
    ExistentialType,
    LValue,
    Operand,
    OverloadSet,
)
from coopdsl.frontend.semantics.scopes import Scope
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Value, make_uint, ops
from coopdsl.ir.types import U32, VOID, Field, Type

ObjectOperand = LValue | Value


def restart_as_existential(context: FunctionContext, node: ast.Declaration) -> CompileAbort:
    """Mark `node`, which is assigned a second concrete type, as existential, and request a recheck."""
    context.checker.existential_declarations.add(node)
    context.needs_recheck = True
    return CompileAbort()


def get_existential_type(checker: CheckerContext, interface: DeclaredInterface, span: Span) -> ExistentialType:
    key = ("dynamic", interface)
    if key not in checker.instances:
        candidates = _find_conforming_types(checker, interface)
        if not candidates:
            message = f"a value of `{interface}` needs a struct that conforms to it and is not generic"
            raise create_error("unsupported", message, span, help=f"make the code generic, with `<T : {interface}>`")
        for candidate in candidates:
            typenames.require_storable(checker, candidate, span)
        fields = [Field("__tag", U32), *(Field(f"__{candidate}", candidate) for candidate in candidates)]
        checker.instances[key] = ExistentialType(interface, fields)
        typenames.check_size(checker.instances[key], span)
    type: ExistentialType = checker.instances[key]
    return type


def _find_conforming_types(checker: CheckerContext, interface: DeclaredInterface) -> list[Type]:
    """Test the bases before resolving a struct, since a non-conforming struct may be incomplete."""

    def is_conforming(node: ast.Record, scope: Scope) -> bool:
        bases = (typenames.resolve_type(FunctionContext(checker, scope), base) for base in node.bases)
        return (
            node.keyword != "interface"
            and not node.generics
            and any(members.is_conforming(checker, b, interface) for b in bases)
        )

    conforming_types = [
        declarations.resolve_symbol(checker, symbol, symbol.span)
        for symbol in checker.declared[:]
        if isinstance(symbol.node, ast.Record) and is_conforming(symbol.node, symbol.scope)
    ]
    conforming_types += [
        typenames.resolve_type(FunctionContext(checker, scope), node.target)
        for node, scope in checker.extensions
        if node.target and is_conforming(node, scope)
    ]
    return [type for type in dict.fromkeys(conforming_types) if isinstance(type, Type)]


def pack_existential(context: FunctionContext, value: Value, type: ExistentialType) -> Value:
    fields = [
        value if candidate is value.type else constructors.create_zero_value(context, candidate, context.span)
        for candidate in type.candidates
    ]
    return context.emit_construct(type, [make_uint(type.candidates.index(value.type)), *fields])


def emit_tag_test(context: FunctionContext, existential: ObjectOperand, candidate_index: int) -> Value:
    return context.apply_op(
        ops.EQ,
        expressions.load_operand(context, access.access_component(context, existential, 0), context.span),
        make_uint(candidate_index),
    )


def emit_dispatch(
    context: FunctionContext, existential: ObjectOperand, action: Callable[[ObjectOperand], Operand], span: Span
) -> Value:
    """Emit `action` for each candidate type, under a test of the tag. The last candidate is the default case."""
    assert isinstance(existential.type, ExistentialType)
    outer, last = context.block, len(existential.type.candidates) - 1
    start, results = len(outer), []
    with context.insertion_point(outer):
        for candidate_index in range(last + 1):
            context.span = span
            block, else_block = (
                context.create_branch(emit_tag_test(context, existential, candidate_index)).blocks
                if candidate_index < last
                else (context.block,) * 2
            )
            with context.insertion_point(block):
                result = action(access.access_component(context, existential, candidate_index + 1))
                results.append((block, expressions.load_operand(context, result, span)))
            context.block = else_block
    first = results[0][1]
    if any(value.type is not first.type for _, value in results):
        message = f"the type of this expression depends on the concrete type of the `{existential.type}`"
        raise create_error("unsupported", message, span, help="move the code into a method of the interface")
    if first.type is VOID:
        return first
    variable = context.create_variable(first.type)
    outer.insert(start, outer.pop())
    for block, value in results:
        with context.insertion_point(block):
            context.emit_store(variable, value)
    return context.emit_load(variable)


def access_member(context: FunctionContext, existential: ObjectOperand, name: str, span: Span) -> Operand:
    """Look up `name` in the first candidate type. `calls.call_overloads` dispatches a method call."""
    first_member = access.access_member(context, access.access_component(context, existential, 1), name, span)
    if isinstance(first_member, OverloadSet):
        return OverloadSet(first_member.symbols, existential)

    def load_member() -> Value:
        return emit_dispatch(
            context, existential, lambda candidate: access.access_member(context, candidate, name, span), span
        )

    def store_member(value: Value) -> None:
        def store_in_candidate(candidate: ObjectOperand) -> Value:
            return assignments.emit_assignment(
                context,
                assignments.require_writable(context, access.access_member(context, candidate, name, span), span),
                value,
                span,
                span,
            )

        emit_dispatch(context, existential, store_in_candidate, span)

    type = expressions.get_operand_type(context, first_member, span)
    return AccessorLValue(
        type,
        load_member,
        store_member,
        first_member.read_only_reason if isinstance(first_member, LValue) else "it is a constant",
    )
