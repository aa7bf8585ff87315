"""Formats declarations, types and values for hover text and completion."""

from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics.operands import LazyGlobal, LValue, Operand, Template
from coopdsl.frontend.semantics.typenames import TEMPLATE_PARAMETERS
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.formatting import format_expression
from coopdsl.ir import Const, Value, types
from coopdsl.ir.types import Type
from coopdsl.lsp.outline import NamedNode

_MAX_COMPONENTS = 16


def get_operand_type(operand: Operand | LazyGlobal | None) -> Type | None:
    return operand.type if isinstance(operand, Value | LValue) else operand if isinstance(operand, Type) else None


def describe_symbol(name: str, operand: Operand | LazyGlobal | None, node: NamedNode | None = None) -> str:
    """Return a one-line declaration, with resolved types if `operand` is known, otherwise as written in `node`."""
    if isinstance(node, ast.Function):
        return format_signature(node)
    if isinstance(operand, Const) and isinstance(operand.type, types.Scalar) and name in operand.type.cases:
        return f"{operand.type}.{name} = {operand.value}"
    if isinstance(operand, Value | LValue):
        return f"{operand.type} {name}" + (f" = {format_constant(operand)}" if isinstance(operand, Const) else "")
    if isinstance(operand, types.Struct) and operand.name == name:
        return f"struct {name} {{ {''.join(f'{field.type} {field.name}; ' for field in operand.fields)}}}"
    if isinstance(operand, Type) and operand.name != name:
        return f"typealias {name} = {operand}"
    if isinstance(operand, Template) and (parameters := format_built_in_parameters(operand)):
        return f"{name}<{', '.join(parameters)}>"
    if isinstance(node, ast.Variable | ast.Property) and node.type:
        return f"{format_expression(node.type)} {name}"
    if isinstance(node, ast.GenericParameter):
        return _format_generic_parameter(node)
    if isinstance(node, ast.Declaration) and not isinstance(node, ast.Variable):
        keywords = {ast.Enumeration: "enum", ast.Alias: "typealias", ast.Namespace: "namespace"}
        target = f" = {format_expression(node.target)}" if isinstance(node, ast.Alias) and node.target else ""
        return f"{keywords.get(type(node)) or getattr(node, 'keyword', '')} {name}{format_generic_clause(node)}{target}"
    return name


def _format_public_type(type: ast.Expression | None) -> str:
    """Return "" for the library's placeholder types, whose names start with `__`."""
    return "" if (text := format_expression(type)).startswith("__") else text


def _append_default(text: str, default: ast.Expression | None) -> str:
    return f"{text} = {format_expression(default)}" if default else text


def _format_generic_parameter(node: ast.GenericParameter) -> str:
    bound = " & ".join(filter(None, map(_format_public_type, [node.value_type, *node.constraints])))
    return _append_default("let " * bool(node.value_type) + node.name + f" : {bound}" * bool(bound), node.default)


def format_generic_parameters(node: ast.Declaration) -> list[str]:
    return list(map(_format_generic_parameter, node.generics))


def format_built_in_parameters(template: Template) -> list[str]:
    parameters = () if template.symbol else TEMPLATE_PARAMETERS.get(template.name, "").split()
    declarations = (parameter.partition("=")[0].split(":") for parameter in parameters)
    return [name if kind == "T" else f"let {name} : {kind}" for name, kind in declarations]


def format_generic_clause(node: ast.Declaration) -> str:
    return f"<{', '.join(format_generic_parameters(node))}>" if node.generics else ""


def format_parameters(node: ast.Function) -> list[str]:
    return [
        _append_default(
            _join_words(
                *(modifier for modifier in ("out", "inout") if modifier in parameter.modifiers),
                _format_public_type(parameter.type),
                parameter.name,
            ),
            parameter.value,
        )
        for parameter in node.parameters
    ]


def format_signature_prefix(node: ast.Function) -> str:
    """Return the result type, the name and the generic parameters."""
    return _join_words(_format_public_type(node.result), node.name + format_generic_clause(node))


def format_signature(node: ast.Function) -> str:
    return f"{format_signature_prefix(node)}({', '.join(format_parameters(node))})"


def _join_words(*words: str) -> str:
    return " ".join(filter(None, words))


def format_constant(constant: Const) -> str:
    type, value = constant.type, constant.value
    if isinstance(value, tuple):
        return (
            "{"
            + ", ".join([*map(format_constant, value[:_MAX_COMPONENTS]), *["..."] * (len(value) > _MAX_COMPONENTS)])
            + "}"
        )
    if isinstance(value, Const):
        return f"{{{format_constant(value)}, ...}}"
    if not isinstance(type, types.Scalar):
        return "{}"
    if type is types.BOOL:
        return "true" if value else "false"
    case = next((name for name, number in type.cases.items() if number == value), None)
    return f"{type}.{case} /* {value} */" if case else f"{value:.9g}" if isinstance(value, float) else str(value)


def describe_matrix_shape(type: Type | None) -> str:
    if not isinstance(type, types.CoopMat):
        return ""
    use, scope = types.USE_NAMES.get(type.use, type.use), types.SCOPE_NAMES.get(type.scope, type.scope)
    return f"{type.rows} rows by {type.columns} columns of `{type.element}`; use `{use}`, scope `{scope}`."


def get_doc_comment(span: Span) -> str:
    """The comment just before a declaration and its attributes."""
    source, start, _ = span
    lines: list[str] = []
    for number in range(source.get_position(start)[0] - 1, 0, -1):
        line = source.get_line(number).strip()
        if line.startswith(("//", "/*", "* ", "*/")) or line == "*":
            lines.insert(0, line.removesuffix("*/").lstrip("/* ").rstrip())
        elif lines or not (line.startswith("[") and line.endswith("]")):
            break
    return "\n".join(lines).strip()
