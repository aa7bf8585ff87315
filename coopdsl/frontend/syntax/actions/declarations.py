"""Actions that build declarations."""

from collections.abc import Sequence
lazy from typing import Any

from coopdsl.diagnostics import create_error
from coopdsl.diagnostics.source import Span, join_spans
from coopdsl.frontend.syntax import ast, literals
from coopdsl.frontend.syntax.actions.expressions import (
    build_attributed_type,
    build_member,
    build_name,
    build_number,
    build_pointer_type,
)
from coopdsl.frontend.syntax.ast import (
    Attribute,
    Constraint,
    Expression,
    GenericParameter,
    ParseResult,
    Statement,
    flatten_statements,
)
from coopdsl.frontend.syntax.lexer import Token
from coopdsl.support import limits

type Generics = list[GenericParameter] | None
type Signature = tuple[Generics, list[ast.Variable]]
type Clauses = list[list[Constraint]]
type Suffix = tuple[Expression | None, Span] | list[Attribute] | Token  # a length, attributes or a star
type Declarator = tuple[Token, list[Suffix], list[Attribute], Expression | None]

# Modifiers


def build_modifier(token: Token) -> list[Attribute]:
    return [Attribute(token.span, token.text)]


def build_modifier_with_arguments(token: Token, _: Token, arguments: list[Expression], __: Token) -> list[Attribute]:
    return [Attribute(token.span, token.text, arguments)]


def build_attribute(
    path: list[Token], _: object = None, arguments: Sequence[Expression] = (), *end: Token
) -> Attribute:
    return Attribute(
        join_spans(path[0].span, (end or path)[-1].span), "_".join(segment.text for segment in path), arguments
    )


def build_layout_qualifier(token: Token, _: object = None, *value: Expression) -> Attribute:
    return Attribute(token.span, f"layout_{token.text}", value)


def merge_modifiers(modifiers: ast.Modifiers, added: list[Attribute]) -> ast.Modifiers:
    merged = dict(modifiers)
    for item in added:
        if item.name == "allow" and "allow" in merged:
            item = Attribute(item.span, "allow", [*item.arguments, *merged["allow"].arguments])
        merged[item.name] = item
    return merged


def apply_modifiers(added: list[Attribute], declared: ParseResult) -> ParseResult:
    for declaration in flatten_statements([declared]):
        type = declaration.type if isinstance(declaration, ast.Variable) else None
        if isinstance(type, ast.PointerType) and [item.name for item in added] == ["const"]:
            type.writable = False  # as in C, it is the pointee that is constant
        elif isinstance(declaration, ast.Declaration):
            declaration.modifiers = merge_modifiers(declaration.modifiers, added)
        elif isinstance(declaration, ast.Import):
            declaration.exported = True
    return declared


def apply_layout_qualifiers(
    _: Token, __: Token, qualifiers: list[Attribute], ___: Token, declared: ParseResult
) -> ParseResult:
    return apply_modifiers(qualifiers, declared)


def _attach_semantics[D: ast.Declaration](declaration: D, semantics: list[Attribute]) -> D:
    if semantics:
        apply_modifiers(
            [Attribute(item.span, f":{item.name.lower()}", item.arguments) for item in semantics], declaration
        )
    return declaration


# Generics


def _attach_generics[D: ast.Declaration](declaration: D, generics: Generics, clauses: Clauses, end: Span) -> D:
    if generics:
        declaration.generics = generics
    if clauses:
        declaration.constraints = [constraint for clause in clauses for constraint in clause]
    declaration.extent = join_spans(declaration.span, end)
    return declaration


def apply_generic_parameters(keyword: Token, generics: list[GenericParameter], declared: ParseResult) -> ParseResult:
    if not isinstance(declared, ast.Function | ast.Record | ast.Alias):
        raise create_error("syntax", "only a function or a type can be generic", keyword.span)
    declared.generics = [*generics, *declared.generics]
    return declared


def build_type_parameter(
    token: Token, constraints: list[Expression] | None, default: Expression | None
) -> GenericParameter:
    return GenericParameter(token.span, token.text, None, constraints or [], default)


def build_keyword_type_parameter(_: Token, *symbols: Any) -> GenericParameter:
    return build_type_parameter(*symbols)


def build_pack_parameter(_: Token, token: Token, constraints: list[Expression] | None) -> GenericParameter:
    pack = build_type_parameter(token, constraints, None)
    pack.is_pack = True
    return pack


def build_value_parameter(
    _: Token, token: Token, __: Token, type: Expression, default: Expression | None
) -> GenericParameter:
    return GenericParameter(token.span, token.text, type, [], default)


def build_untyped_value_parameter(_: Token, token: Token, default: Expression | None) -> GenericParameter:
    return GenericParameter(token.span, token.text, ast.Name(token.span, "int"), [], default)


def build_c_value_parameter(type: Token, token: Token, default: Expression | None) -> GenericParameter:
    return GenericParameter(token.span, token.text, build_name(type), [], default)


def build_conformance_constraints(
    _: Token, subject: Expression, __: Token, bounds: list[Expression]
) -> list[Constraint]:
    return [Constraint(subject, bound, exact=False) for bound in bounds]


def build_equality_constraint(_: Token, subject: Expression, __: Token, other: Expression) -> list[Constraint]:
    return [Constraint(subject, other, exact=True)]


# Declarations


def build_namespace(_: Token, path: list[Token], __: Token, members: list[ParseResult], end: Token) -> Statement:
    if len(path) > limits.MAX_NESTING_DEPTH:
        raise create_error("limit", f"the code nests more than {limits.MAX_NESTING_DEPTH} deep", path[0].span)
    inner = flatten_statements(members)
    for segment in reversed(path):
        inner = [_attach_generics(ast.Namespace(segment.span, segment.text, inner), None, [], end.span)]
    return inner[0]


def build_using(*symbols: Any) -> ast.Using:
    root, *rest = symbols[-2]
    target: Expression = build_name(root)
    for segment in rest:
        target = build_member(target, segment, segment)
    return ast.Using(target.span, target)


def build_import(keyword: Token, target: list[Token] | Token, end: Token) -> ast.Import | None:
    if keyword.text in ("module", "implementing"):
        return None
    path = (
        literals.unquote_literal(target) if isinstance(target, Token) else "/".join(segment.text for segment in target)
    )
    return ast.Import(join_spans(keyword.span, end.span), keyword.text, path, isinstance(target, Token), False)


def build_cbuffer(
    _: Token, token: Token, semantics: list[Attribute], __: Token, members: list[ParseResult], ___: Token
) -> ParseResult:
    """A struct, and a constant buffer of it whose fields are visible without its name."""
    span = token.span
    fields = ast.Record(span, f"__{token.text}", "struct", [], flatten_statements(members), None)
    type = ast.Specialise(span, ast.Name(span, "ConstantBuffer"), [ast.Name(span, fields.name)])
    buffer = _attach_semantics(ast.Variable(span, token.text, type, None), semantics)
    exposed = [
        ast.Variable(field.span, field.name, None, ast.Member(field.span, build_name(token), field.name, field.span))
        for field in fields.members
        if isinstance(field, ast.Variable)
    ]
    return [fields, buffer, apply_modifiers([Attribute(span, "__shorthand")], list(exposed))]


def build_record(
    keyword: Token,
    token: Token,
    generics: Generics,
    bases: list[Expression],
    clauses: Clauses,
    _: Token,
    members: list[ParseResult],
    end: Token,
) -> ast.Record:
    node = ast.Record(token.span, token.text, keyword.text, bases, flatten_statements(members), None)
    return _attach_generics(node, generics, clauses, end.span)


def build_unnamed_record(keyword: Token, *symbols: Any) -> ast.Record:
    return build_record(keyword, Token("NAME", f"__struct{keyword.span[1]}", keyword.span), None, [], [], *symbols)


def build_record_and_variable(
    struct: ast.Record, token: Token, suffixes: list[Suffix], value: Expression | None, _: Token
) -> ParseResult:
    return [struct, build_parameter(ast.Name(struct.span, struct.name), (token, suffixes, [], value))]


def build_linked_record(
    _: Token, token: Token, generics: Generics, __: object, type: Expression | None, end: Token
) -> ParseResult:
    """`extern struct S : I;` and `export struct S : I = T;`. A bare `struct S;` is a forward declaration."""
    return apply_modifiers([Attribute(token.span, "__linked")], build_typealias(_, token, generics, end, type, end))


def build_extension(keyword: Token, generics: Generics, target: Expression, *symbols: Any) -> ast.Record:
    node = build_record(keyword, keyword, generics, *symbols)
    node.target = target
    return node


def build_typedef_struct(
    _: Token,
    keyword: Token,
    tag: Token | None,
    opener: Token,
    members: list[ParseResult],
    end: Token,
    token: Token,
    __: Token,
) -> ParseResult:
    struct = build_record(keyword, token, None, [], [], opener, members, end)
    return [struct, ast.Alias(tag.span, tag.text, build_name(token)) if tag and tag.text != token.text else None]


def build_enumeration(
    keyword: Token, token: Token | None, bases: list[Expression], _: Token, cases: list[ast.Variable], end: Token
) -> ParseResult:
    name_token = token or Token("NAME", f"__enum{keyword.span[1]}", keyword.span)
    node = _attach_generics(ast.Enumeration(name_token.span, name_token.text, bases, cases), None, [], end.span)
    return node if token else apply_modifiers([Attribute(keyword.span, "UnscopedEnum")], node)


def build_enumerator(token: Token, _: object = None, value: Expression | None = None) -> ast.Variable:
    return ast.Variable(token.span, token.text, None, value)


def build_associated_type(_: Token, token: Token, bounds: list[Expression], __: Token) -> ast.Alias:
    node = ast.Alias(token.span, token.text, None)
    node.bounds = bounds
    return node


def build_typedef(_: Token, type: Expression, declared: Declarator, __: Token) -> ast.Alias:
    variable = build_parameter(type, declared)
    return ast.Alias(variable.span, variable.name, variable.type)


def build_typedef_with_layout(keyword: Token, layout: list[Attribute], *symbols: Any) -> ParseResult:
    return apply_modifiers(layout, build_typedef(keyword, *symbols))


def build_typealias(
    _: Token, token: Token, generics: Generics, __: Token, type: Expression | None, end: Token
) -> ast.Alias:
    return _attach_generics(ast.Alias(token.span, token.text, type), generics, [], end.span)


def build_static_assertion(keyword: Token, _: Token, arguments: list[Expression], end: Token, __: Token) -> Statement:
    return ast.StaticAssertion(join_spans(keyword.span, end.span), arguments)


def build_signature(_: Token, parameters: list[ast.Variable], __: Token, generics: Generics = None) -> Signature:
    if len(parameters) == 1 and isinstance(parameters[0].type, ast.Name) and parameters[0].type.name == "void":
        parameters = []
    return generics, parameters


def build_generic_signature(
    generics: Generics, opener: Token, parameters: list[ast.Variable], closer: Token
) -> Signature:
    return build_signature(opener, parameters, closer, generics)


def build_function(
    result: Expression | None, token: Token, signature: Signature, _: object, clauses: Clauses, body: ast.Block | None
) -> ast.Function:
    node = ast.Function(token.span, token.text, signature[1], result, body)
    return _attach_generics(node, signature[0], clauses, (body or token).span)


def build_func_declaration(
    _: Token, token: Token, signature: Signature, result: Expression | None, *rest: Any
) -> ast.Function:
    return build_function(result or ast.Name(token.span, "void"), token, signature, None, *rest)


def build_constructor(token: Token, signature: Signature, clauses: Clauses, body: ast.Block | None) -> ast.Function:
    return build_function(None, token, signature, None, clauses, body)


def build_operator_name(*tokens: Token) -> Token:
    return Token("NAME", "".join(token.text for token in tokens), join_spans(tokens[0].span, tokens[-1].span))


def build_accessor(token: Token, body: ast.Block | None) -> ast.Function:
    return build_function(None, token, (None, []), None, [], body)


def build_named_setter(token: Token, _: Token, value: ast.Variable, __: Token, body: ast.Block | None) -> ast.Function:
    return build_function(None, token, (None, [value]), None, [], body)


def _desugar_ref_accessor(reference: ast.Function) -> list[ast.Function]:
    """Return the `get` and `set` accessors that are equivalent to a `ref` accessor."""
    span, getter_body = reference.span, reference.body
    setter_body = None
    if getter_body:
        last = getter_body.statements[-1] if getter_body.statements else None
        if not isinstance(last, ast.Return) or not last.value:
            raise create_error("unsupported", "a `ref` accessor must end by returning the referenced variable", span)
        store = ast.Assign(last.span, "=", last.value, ast.Name(span, "newValue"))
        setter_body = ast.Block(
            getter_body.span, [*getter_body.statements[:-1], ast.ExpressionStatement(last.span, store)]
        )
    setter = ast.Function(span, "set", [], None, setter_body)
    setter.modifiers = reference.modifiers
    return [ast.Function(span, "get", [], None, getter_body), setter]


def _build_property(
    token: Token, parameters: list[ast.Variable], type: Expression, accessors: list[ast.Function]
) -> ast.Property:
    """Give each accessor its parameters and result type, so that it is an ordinary method."""
    names = [method.name for method in accessors]
    for reference in [method for method in accessors if method.name == "ref"]:
        accessors.remove(reference)
        accessors += [method for method in _desugar_ref_accessor(reference) if method.name not in names]
    for method in accessors:
        if method.name == "get":
            method.parameters, method.result = parameters, type
        else:
            method.parameters = parameters + (method.parameters or [ast.Variable(method.span, "newValue", type, None)])
            method.result = ast.Name(method.span, "void")
            if "nonmutating" not in method.modifiers:
                apply_modifiers([Attribute(method.span, "mutating")], method)
    return ast.Property(token.span, token.text, parameters, type, accessors)


def build_subscript(keyword: Token, signature: Signature, *symbols: Any) -> Statement:
    node = _build_property(keyword, signature[1], symbols[1], symbols[3])
    for method in node.accessors:
        method.generics = signature[0] or ()
    return node


def build_typed_property(*symbols: Any) -> Statement:
    return _build_property(symbols[2], [], symbols[1], symbols[4])


def build_annotated_property(*symbols: Any) -> Statement:
    return _build_property(symbols[1], [], symbols[3], symbols[5])


# Variables


def build_declarator(
    token: Token, suffixes: list[Suffix], semantics: list[Attribute], value: Expression | None
) -> Declarator:
    return token, suffixes, semantics, value


def build_pointer_declarator(star: Token, declared: Declarator) -> Declarator:
    declared[1].append(star)
    return declared


def append_bit_width(semantics: list[Attribute], _: Token, width: Token) -> list[Attribute]:
    return [*semantics, Attribute(width.span, "bits", [build_number(width)])]


def build_array_suffix(_: Token, length: Expression, end: Token) -> Suffix:
    return length, end.span


def build_unsized_suffix(_: Token, end: Token) -> Suffix:
    return None, end.span


def build_parameter(type: Expression, declared: Declarator) -> ast.Variable:
    token, suffixes, semantics, value = declared
    for suffix in reversed(suffixes):
        if isinstance(suffix, Token):
            type = build_pointer_type(type, suffix)
        elif isinstance(suffix, list):
            type = build_attributed_type(type, suffix)
        else:
            type = ast.Index(join_spans(type.span, suffix[1]), type, suffix[0])
    return _attach_semantics(ast.Variable(token.span, token.text, type, value), semantics)


def build_unnamed_parameter(type: Expression) -> ast.Variable:
    return ast.Variable(type.span, "", type, None)


def build_annotated_parameter(token: Token, _: Token, type: Expression, value: Expression | None) -> ast.Variable:
    return ast.Variable(token.span, token.text, type, value)


def build_variables(type: Expression, declarators: list[Declarator], _: Token) -> ParseResult:
    """As in C, the stars in `T* a, b` belong to the first name only."""
    base = type
    while isinstance(base, ast.PointerType):
        base = base.pointee
    return [build_parameter(base if index else type, declared) for index, declared in enumerate(declarators)]


def build_inferred_variable(
    binder: Token, token: Token, type: Expression | None, value: Expression | None, _: Token
) -> ParseResult:
    node = ast.Variable(token.span, token.text, type, value)
    return apply_modifiers(build_modifier(binder), node) if binder.text == "let" else node
