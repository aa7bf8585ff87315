"""Member access (`a.b`), swizzles and subscripts (`a[i]`)."""

from collections.abc import Sequence

from coopdsl.diagnostics import CompileAbort, create_error, create_unknown_name_error
from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics import (
    calls,
    coercion,
    declarations,
    expressions,
    members,
    overloads,
    structs,
    typenames,
)
from coopdsl.frontend.semantics.context import FunctionContext
from coopdsl.frontend.semantics.operands import (
    AccessorLValue,
    Argument,
    CompositeLValue,
    DeclaredStruct,
    ExistentialType,
    LValue,
    MemoryLValue,
    Namespace,
    Operand,
    OverloadSet,
    Template,
    Tuple,
    describe_kind,
)
from coopdsl.frontend.semantics.scopes import Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Const, Value, get_pointer_type, make_constant, make_uint, ops, types
from coopdsl.ir.layout import is_column_major
from coopdsl.ir.types import I32, VOID, Array, Buffer, CoopMat, Matrix, Pointer, Scalar, Struct, Type, Vector
lazy from coopdsl.frontend.semantics import existentials
lazy from coopdsl.frontend.semantics.suggestions import diagnose_unknown_member

ObjectOperand = LValue | Value


def access_member(context: FunctionContext, base: Operand, name: str, span: Span) -> Operand:
    """Resolve `base.name`. `span` is the span of `name`."""
    checker = context.checker
    if isinstance(base, Namespace):
        if symbols := [symbol for scope in base.scopes for symbol in scope.find_symbols(name)]:
            if base.name == "::" and not isinstance(symbols[0].node, ast.Function):
                del symbols[1:]  # a declaration in the file shadows the library's
            return expressions.resolve_symbols(context, symbols, span)
        known_names = [name for scope in base.scopes for name in scope.list_own_names()]
        raise create_unknown_name_error(
            "unknown-member", f"the namespace `{base.name}` has no `{name}`", span, name, known_names
        )
    if isinstance(base, (Type, Template)):
        type = typenames.require_type(context, base, span)
        if isinstance(type, Scalar) and name in type.cases:
            return make_constant(type, type.cases[name])
        return _access_declared_member(context, None, type, name, span)
    if not isinstance(base, ObjectOperand):
        raise create_error("wrong-kind", f"{describe_kind(base)} has no members", span)
    type = base.type
    if (isinstance(type, Buffer) and type.is_uniform) or (
        isinstance(type, Pointer) and not members.find_members(checker, type, name)
    ):
        return access_member(context, dereference_pointer(context, base, span), name, span)
    if isinstance(type, ExistentialType):
        return existentials.access_member(context, base, name, span)
    if isinstance(type, Struct):
        for component_index, field in enumerate(type.fields):
            if field.name == name:
                return access_component(context, base, component_index)
        if isinstance(type, DeclaredStruct) and name in type.bit_fields:
            return structs.access_bit_field(context, base, type.bit_fields[name], span)
    if (swizzled := _access_swizzle(context, base, name, span)) is not None:
        return swizzled
    return _access_declared_member(context, base, type, name, span)


def _access_declared_member(
    context: FunctionContext, this: ObjectOperand | None, type: Type, name: str, span: Span
) -> Operand:
    symbols = members.find_members(context.checker, type, name)
    if not symbols:
        if owner := next(
            (
                base
                for base in structs.list_inheritance_chain(type)
                if members.find_members(context.checker, base, name)
            ),
            None,
        ):
            return access_member(context, structs.upcast_to_base(context, this, owner) if this else owner, name, span)
        raise diagnose_unknown_member(context.checker, type, name, span)
    if getattr(type, "has_failed", False):
        raise CompileAbort
    return resolve_member(context, this, type, symbols, span)


def resolve_member(
    context: FunctionContext, this: ObjectOperand | None, type: Type, symbols: Sequence[Symbol], span: Span
) -> Operand:
    node, name = symbols[0].node, symbols[0].name
    if isinstance(node, ast.Function):
        return OverloadSet(symbols, this)
    if not isinstance(node, ast.Property) and not declarations.is_field(node):
        return expressions.reference_symbol(context, symbols[0], span)
    if this is None or not isinstance(node, ast.Property):
        raise create_error("wrong-kind", f"`{name}` is an instance member of `{type}`, so it needs an object", span)
    return _access_property(context, this, symbols, [], span)


def dereference_pointer(context: FunctionContext, base: ObjectOperand, span: Span) -> LValue:
    value = expressions.load_operand(context, base, span)
    if isinstance(value.type, Buffer) and value.type.is_uniform:
        return MemoryLValue(context.access_buffer(value))
    if not isinstance(value.type, Pointer) or value.type.pointee is VOID:
        raise create_error("bad-operands", f"cannot dereference {context.checker.format_type(value.type)}", span)
    return MemoryLValue(value)


def access_component(context: FunctionContext, base: ObjectOperand, component_index: int | Value) -> ObjectOperand:
    """Return the field, element or row of `base` at `component_index`."""
    type = base.type
    if isinstance(type, Scalar):
        return base
    if isinstance(component_index, Const) and 0 <= component_index.value < types.count_components(type):
        component_index = component_index.value
    index = make_uint(component_index) if isinstance(component_index, int) else component_index
    if isinstance(base, MemoryLValue):
        if isinstance(type, Struct) and isinstance(component_index, int):
            return MemoryLValue(context.access_member(base.pointer, component_index), base.read_only_reason)
        if isinstance(type, Matrix) and is_column_major(get_pointer_type(base.pointer).layout):
            columns = [context.access_element(base.pointer, make_uint(column)) for column in range(type.columns)]
            row = [MemoryLValue(context.access_element(column, index), base.read_only_reason) for column in columns]
            return CompositeLValue(type.row, row) if len(row) > 1 else row[0]
        return MemoryLValue(context.access_element(base.pointer, index), base.read_only_reason)
    if isinstance(base, CompositeLValue) and isinstance(component_index, int):
        return base.components[component_index]
    if isinstance(base, LValue):
        return _access_component_via_copy(context, base, component_index)
    if isinstance(component_index, int):
        return context.emit_extract(base, component_index)
    is_table = isinstance(base, Const) and not isinstance(type, CoopMat)
    if isinstance(type, Vector) or is_table or types.contains_type(type, Buffer):
        return context.emit_op(ops.INDEX, types.get_component_type(type), [base, index])
    return access_component(
        context, MemoryLValue(context.create_variable(type, "", base), "it is a temporary value"), index
    )


def _access_component_via_copy(context: FunctionContext, base: LValue, component_index: int | Value) -> LValue:
    def load_component() -> Value:
        return expressions.load_operand(
            context, access_component(context, base.emit_load(context), component_index), context.span
        )

    def store_component(value: Value) -> None:
        copy = MemoryLValue(context.create_variable(base.type, "", base.emit_load(context)))
        inner = access_component(context, copy, component_index)
        assert isinstance(inner, LValue)
        inner.emit_store(context, value)
        base.emit_store(context, copy.emit_load(context))

    return AccessorLValue(
        types.get_component_type(base.type, component_index if isinstance(component_index, int) else 0),
        load_component,
        store_component,
        base.read_only_reason,
    )


def _access_swizzle(context: FunctionContext, base: ObjectOperand, name: str, span: Span) -> ObjectOperand | None:
    type = base.type
    if isinstance(type, Tuple) and len(field_indices := name.split("_")[1:]) > 1:
        fields = [access_member(context, base, f"_{index}", span) for index in field_indices]
        elements = [field for field in fields if isinstance(field, ObjectOperand)]
        if len(elements) == len(fields):
            return CompositeLValue(
                typenames.create_tuple_type(context.checker, [element.type for element in elements]), elements
            )
    paths: list[tuple[int, ...]] = []
    if isinstance(type, (Scalar, Vector)):
        letters = next((letters for letters in ("xyzw", "rgba") if not name.strip(letters)), "")
        paths = [(letters.index(letter),) for letter in name if letters]
        extents: tuple[int, ...] = (types.count_components(type) or 1,)
    elif isinstance(type, Matrix) and name[0] == "_":
        for selector in name[1:].split("_"):
            digits = selector.removeprefix("m")
            if len(digits) != 2 or not digits.isdecimal():
                return None
            paths.append(tuple(int(digit) - (selector[0] != "m") for digit in digits))
        extents = (type.rows, type.columns)
    if not 1 <= len(paths) <= 4:
        return None
    if not all(0 <= index < extent for path in paths for index, extent in zip(path, extents, strict=True)):
        if members.find_members(context.checker, type, name):
            return None
        raise create_error("unknown-member", f"`{type}` has no component `{name}`", span)
    components = []
    for path in paths:
        inner = base
        for index in path:
            inner = access_component(context, inner, index)
        components.append(inner)
    if len(components) == 1:
        return components[0]
    result = types.make_vector_type(types.get_element_type(type), len(components))
    if isinstance(base, Value):
        return CompositeLValue(result, components).emit_load(context)
    return CompositeLValue(
        result, components, "the swizzle repeats a component" if len(set(paths)) < len(paths) else ""
    )


def check_subscript(context: FunctionContext, base: Operand, node: ast.Index) -> Operand:
    if not isinstance(base, ObjectOperand) or node.index is None:
        return typenames.resolve_array_type(context, node, typenames.require_type(context, base, node.base.span))
    if isinstance(base.type, Buffer) and base.type.is_uniform:
        base = dereference_pointer(context, base, node.base.span)
    type = base.type
    index_nodes = [node.index] if node.index.parenthesis_count else split_commas(node.index)
    for owner in structs.list_inheritance_chain(type) if isinstance(type, Struct) or len(index_nodes) > 1 else ():
        if subscripts := members.find_members(context.checker, owner, "__subscript"):
            this = structs.upcast_to_base(context, base, owner)
            return _access_property(
                context, this, subscripts, expressions.check_arguments(context, index_nodes), node.span
            )
    if isinstance(type, Matrix) and len(index_nodes) == 2:
        return access_component(
            context,
            access_component(context, base, check_index(context, index_nodes[0])),
            check_index(context, index_nodes[1]),
        )
    if len(index_nodes) > 1:
        help_text = (
            "`m[i]` indexes this invocation's elements; for rows and columns, use `MapElement`"
            if isinstance(type, CoopMat)
            else "write `a[i][j]`"
        )
        raise create_error(
            "bad-operands", f"{context.checker.format_type(type)} takes one index", node.index.span, help=help_text
        )
    if isinstance(type, (Pointer, Buffer)) and getattr(type, "kind", "") != "bytes":
        value = expressions.load_operand(context, base, node.base.span)
        component_index = check_index(context, node.index)
        context.span = node.span
        if isinstance(type, Buffer):
            return MemoryLValue(context.access_element(context.access_buffer(value), component_index))
        return dereference_pointer(
            context, context.offset_pointer(value, component_index) if type.pointee is not VOID else value, node.span
        )
    component_index = check_index(context, node.index)
    # In a generic, `vector<T, 1>` is a scalar.
    is_in_generic = any(instance for _, instance in context.checker.instantiation_stack)
    is_first = isinstance(component_index, Const) and component_index.value == 0
    is_vector_of_one = isinstance(type, Scalar) and type.underlying_type is type and (is_in_generic or is_first)
    if not isinstance(type, (Array, Vector, Matrix, CoopMat)) and not is_vector_of_one:
        help_text = "use `.Load(offset)` and `.Store(offset, value)`" if isinstance(type, Buffer) else ""
        raise create_error(
            "bad-operands", f"{context.checker.format_type(type)} cannot be indexed", node.base.span, help=help_text
        )
    context.span = node.span
    return access_component(context, base, component_index)


def split_commas(node: ast.Expression) -> list[ast.Expression]:
    right_operands: list[ast.Expression] = []
    while isinstance(node, ast.Binary) and node.operator == "," and not (right_operands and node.parenthesis_count):
        right_operands.append(node.right)
        node = node.left
    return [node, *reversed(right_operands)]


def check_index(context: FunctionContext, node: ast.Expression) -> Value:
    return convert_to_index(context, expressions.check_value(context, node), node.span)


def convert_to_index(context: FunctionContext, value: Value, span: Span) -> Value:
    """Convert `value` to an integer of at least 32 bits. SPIR-V would sign-extend a narrower index."""
    type = value.type
    if not isinstance(type, Scalar):
        raise create_error(
            "type-mismatch", f"an index must be an integer, not {context.checker.format_type(type)}", span
        )
    return coercion.convert_value(context, value, type.underlying_type if type.is_integer and type.bits >= 32 else I32)


def _access_property(
    context: FunctionContext, this: ObjectOperand, symbols: Sequence[Symbol], arguments: Sequence[Argument], span: Span
) -> LValue:
    def find_accessors(name: str) -> list[Symbol]:
        key = (name, *symbols)
        if key not in context.checker.query_cache:
            context.checker.query_cache[key] = [
                Symbol(symbol.name, accessor.span, symbol.scope, accessor)
                for symbol in symbols
                if isinstance(symbol.node, ast.Property)
                for accessor in symbol.node.accessors
                if accessor.name == name
            ]
        accessors: list[Symbol] = context.checker.query_cache[key]
        return accessors

    index_arguments = [
        Argument(expressions.load_operand(context, a.snapshot or a.operand, a.span), a.span) for a in arguments
    ]

    def call_accessor(name: str, *value: Value) -> Value:
        if not find_accessors(name):
            raise create_error("unknown-member", f"`{symbols[0].name}` has no `{name}`", span)
        accessor_arguments = [*index_arguments, *(Argument(item, span) for item in value)]
        return expressions.load_operand(
            context,
            calls.call_overloads(context, OverloadSet(find_accessors(name), this), accessor_arguments, span),
            span,
        )

    node = symbols[0].node
    assert isinstance(node, ast.Property)
    if find_accessors("get") and (len(symbols) > 1 or node.accessors[0].generics):
        type = overloads.resolve_overload(
            context, OverloadSet(find_accessors("get"), this), index_arguments, span
        ).result
    else:
        type = typenames.resolve_type(FunctionContext(context.checker, symbols[0].scope), node.type)
    return AccessorLValue(
        type,
        lambda: call_accessor("get"),
        lambda value: call_accessor("set", value),
        "" if find_accessors("set") else "it has no `set`",
    )
