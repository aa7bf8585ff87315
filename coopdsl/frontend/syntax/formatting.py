"""Formats expressions for diagnostics and the language server."""

from coopdsl.diagnostics.source import get_span_text
from coopdsl.frontend.syntax import ast


def format_expression(node: ast.Expression | None) -> str:
    """Format from the tree where possible, since the span of a macro's expansion covers the macro call."""
    match node:
        case None:
            return ""
        case ast.Name():
            return node.name
        case ast.Member():
            return f"{format_expression(node.base)}.{node.name}"
        case ast.Index():
            return f"{format_expression(node.base)}[{format_expression(node.index)}]"
        case ast.Specialise():
            return f"{format_expression(node.base)}<{', '.join(map(format_expression, node.arguments))}>"
        case ast.PointerType():
            return f"{format_expression(node.pointee)}*"
    return " ".join(get_span_text(node.span).split())
