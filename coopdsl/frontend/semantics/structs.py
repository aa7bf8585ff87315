"""Resolves the fields of a declared struct: its base, its ordinary fields, and the words that store bit fields."""

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics import access, constants, declarations, expressions, modules, qualifiers, typenames
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import AccessorLValue, BitField, DeclaredStruct, LValue
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Value, make_number, ops, types
from coopdsl.ir.layout import get_type_layout
from coopdsl.ir.types import Field, Scalar, Type
from coopdsl.support import limits

_REGISTER_BYTES = 16


def complete_struct(checker: CheckerContext, struct: DeclaredStruct) -> None:
    try:
        _resolve_fields(checker, struct)
    finally:
        struct.has_failed = not struct.is_complete


def _resolve_fields(checker: CheckerContext, struct: DeclaredStruct) -> None:
    declared_before = len(checker.declared)
    modules.declare_statements(checker, struct.node.members, struct.scope)
    if struct.arguments:  # the methods of a generic instance are checked when they are called
        del checker.declared[declared_before:]
    struct.defaults, struct.bit_fields = [], {}
    _add_base_field(checker, struct)
    context = FunctionContext(checker, struct.scope)
    for node in struct.node.members:
        if isinstance(node, ast.Variable) and declarations.is_field(node):
            try:
                _add_field(context, struct, node)
            except CompileAbort as error:
                context.has_failed = True
                checker.report_error(error)
    if context.has_failed:
        raise CompileAbort
    if len(struct.fields) > limits.MAX_FIELDS:
        raise create_error("limit", f"a struct may have at most {limits.MAX_FIELDS:,} fields", struct.node.span)
    struct.is_complete = True
    typenames.check_size(struct, struct.node.span)
    checker.deferred.append((struct.node, struct.scope))


def _add_base_field(checker: CheckerContext, struct: DeclaredStruct) -> None:
    """The base is the first field."""
    assert struct.scope.parent
    for base_node in struct.node.bases[:1]:
        base = typenames.resolve_type(FunctionContext(checker, struct.scope.parent), base_node)
        if isinstance(base, DeclaredStruct):
            typenames.require_storable(checker, base, base_node.span)
            struct.base = base
            struct.fields.append(Field("_base", base, base_node.span))
            struct.defaults.append(None)


def _add_field(context: FunctionContext, struct: DeclaredStruct, node: ast.Variable) -> None:
    if isinstance(node.type, ast.Index) and node.type.index is None:
        help_text = "give it a length, or use a pointer to the elements"
        raise create_error("unsupported", "an unsized array is not supported in a struct", node.span, help=help_text)
    if "volatile" in node.modifiers:
        raise qualifiers.create_volatile_error(f"the field `{node.name}`", node.span)
    type = typenames.resolve_storable_type(context, node)
    if ":bits" in node.modifiers:
        _add_bit_field(context, struct, node, type)
        return
    struct.fields.append(field := Field(node.name, type, node.span, typenames.is_row_major(context.checker, node)))
    struct.defaults.append(node.value)
    if "precise" in node.modifiers:
        context.checker.precise_targets.add(field)
    field.offset = _get_explicit_offset(context, node)


def _get_explicit_offset(context: FunctionContext, node: ast.Variable) -> int | None:
    if attribute := node.modifiers.get("vk_offset") or node.modifiers.get("layout_offset"):
        offset = (
            constants.evaluate_integer(context, attribute.arguments[0], "an offset")
            if len(attribute.arguments) == 1
            else -1
        )
        if not 0 <= offset < 2**30:
            raise create_error("bad-attribute", "the offset must be one byte count in [0, 2^30)", attribute.span)
        return offset
    if attribute := node.modifiers.get(":packoffset"):
        offset_node = next(iter(attribute.arguments), None)
        register, component = (
            (offset_node.base, offset_node.name) if isinstance(offset_node, ast.Member) else (offset_node, "x")
        )
        digits = register.name[1:] if isinstance(register, ast.Name) else ""
        if not (digits.isdecimal() and len(digits) < 6 and component in tuple("xyzw")):
            raise create_error("bad-attribute", "expected an offset such as `packoffset(c1.y)`", attribute.span)
        return _REGISTER_BYTES * int(digits) + 4 * "xyzw".index(component)
    return None


def check_offsets(type: Type, layout: types.DataLayout) -> None:
    """Check that the explicit field offsets in `type` are increasing, non-overlapping and aligned under `layout`."""
    for struct in types.iter_nested_types(type):
        if not isinstance(struct, DeclaredStruct) or all(field.offset is None for field in struct.fields):
            continue
        end = 0
        for field, offset in zip(struct.fields, get_type_layout(struct, layout).offsets, strict=True):
            size, alignment, _ = get_type_layout(field.type, layout.with_major_order(field.row_major))
            is_vector_in_register = isinstance(field.type, types.Vector) and offset % 16 + size <= 16
            alignment = types.get_element_type(field.type).size if is_vector_in_register else alignment
            if offset < end or offset % alignment:
                message = f"`{field.name}` cannot be at offset {offset}"
                help_text = f"the offset must be a multiple of {alignment} and at least {end}"
                raise create_error("bad-attribute", message, field.span, help=help_text)
            end = offset + size


def _add_bit_field(context: FunctionContext, struct: DeclaredStruct, node: ast.Variable, type: Type) -> None:
    """Adjacent bit fields share a word, from the lowest bit, while they fit in the widest of their types."""
    attribute = node.modifiers[":bits"]
    width = (
        constants.evaluate_integer(context, attribute.arguments[0], "a bit field's width") if attribute.arguments else 0
    )
    if not isinstance(type, Scalar) or not type.is_integer or not 1 <= width <= type.bits or node.value:
        raise create_error(
            "bad-type",
            "a bit field needs an integer type, a width from 1 to that type's, and no initialiser",
            node.span,
        )
    last = next(reversed(struct.bit_fields.values()), None)
    start = last.start + last.width if last and last.field_index == len(struct.fields) - 1 else 0
    bits = max(type.bits, types.get_element_type(struct.fields[-1].type).bits if start else 0)
    if start and start + width <= bits:
        struct.fields[-1].type = types.UNSIGNED[bits]
    else:
        start = 0
        struct.fields.append(Field(f"_bits{len(struct.fields)}", types.UNSIGNED[type.bits], node.span))
        struct.defaults.append(None)
    struct.bit_fields[node.name] = BitField(type, len(struct.fields) - 1, start, width)


def access_bit_field(context: FunctionContext, aggregate: LValue | Value, field: BitField, span: Span) -> LValue:
    word = access.access_component(context, aggregate, field.field_index)
    unsigned = types.get_element_type(word.type)

    def load_bits() -> Value:
        type = types.SIGNED[unsigned.bits] if field.type.is_signed else unsigned
        bits = context.emit_convert(expressions.load_operand(context, word, span), type)
        left_aligned = context.apply_op(ops.SHL, bits, make_number(type, type.bits - field.start - field.width))
        return context.emit_convert(
            context.apply_op(ops.SHR, left_aligned, make_number(type, type.bits - field.width)), field.type
        )

    def store_bits(value: Value) -> None:
        assert isinstance(word, LValue)
        mask = (2**field.width - 1) << field.start
        shifted = context.apply_op(ops.SHL, context.emit_convert(value, unsigned), make_number(unsigned, field.start))
        preserved_bits = context.apply_op(ops.AND, word.emit_load(context), make_number(unsigned, ~mask))
        word.emit_store(
            context,
            context.apply_op(ops.OR, preserved_bits, context.apply_op(ops.AND, shifted, make_number(unsigned, mask))),
        )

    return AccessorLValue(
        field.type, load_bits, store_bits, word.read_only_reason if isinstance(word, LValue) else "it is a constant"
    )


def list_inheritance_chain(type: Type) -> list[Type]:
    """Return `type`, followed by each struct that it inherits from."""
    chain = [type]
    while isinstance(type, DeclaredStruct) and type.base:
        chain.append(type := type.base)
    return chain


def upcast_to_base(context: FunctionContext, aggregate: LValue | Value, base: Type) -> LValue | Value:
    """Return the `base` subobject of `aggregate`, or `aggregate` if it does not inherit from `base`."""
    while base in list_inheritance_chain(aggregate.type)[1:]:
        aggregate = access.access_component(context, aggregate, 0)
    return aggregate
