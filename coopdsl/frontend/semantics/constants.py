"""Compile-time evaluation. The builder folds most constants; this module also evaluates function calls."""

from collections.abc import Iterable

from coopdsl.diagnostics import create_error
from coopdsl.diagnostics.source import Span, get_span_text
from coopdsl.frontend.semantics import expressions
from coopdsl.frontend.semantics.context import FunctionContext
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Const, Global, Inst, Value, ops
from coopdsl.ir.enums import GlobalKind
from coopdsl.ir.fold import fold_op
from coopdsl.ir.types import Scalar
from coopdsl.optimiser.simplify import evaluate_call


def evaluate_constant(value: Value, memo: dict[Value, Const | None] | None = None) -> Const | None:
    if isinstance(value, Const):
        return value
    if not isinstance(value, Inst) or (not value.op.is_pure and value.op is not ops.CALL):
        return None
    memo = {} if memo is None else memo
    if value not in memo:
        arguments: list[Value] = [constant for arg in value.args if (constant := evaluate_constant(arg, memo))]
        result: Value | None = None
        if len(arguments) == len(value.args):
            if value.op is ops.CALL:
                result = evaluate_call(value.callee, arguments)
            else:
                result = fold_op(value.op, value.type, arguments, value.attr)
        memo[value] = result if isinstance(result, Const) else None
    return memo[value]


def require_constant(value: Value, span: Span, description: str) -> Const:
    """Evaluate `value`, or raise an error that refers to it as `description`."""
    if constant := evaluate_constant(value):
        return constant
    sources = _collect_dependencies(value)
    reject_undefined_constants([source for source in sources if isinstance(source, Inst)], description)
    help_text = "make it `static const`, a macro or a generic parameter, or branch at run time between constant choices"
    if any(isinstance(source, Global) and source.kind is GlobalKind.SPECIALIZATION for source in sources):
        help_text = "a specialization constant is not known until the pipeline is created; use a macro and `-D`"
    label = f"`{get_span_text(span)}` is known only at run time" if span[2] - span[1] < 40 else "known only at run time"
    variables = [s for s in sources if s.op is ops.VAR or (isinstance(s, Global) and s.kind is GlobalKind.STATIC)]
    labels = [(v.span, "this is not `const`") for v in variables[:1] if isinstance(v, (Inst, Global))]
    message = f"{description} must be a compile-time constant"
    raise create_error("not-constant", message, span, label=label, labels=labels, help=help_text)


def _collect_dependencies(value: Value) -> list[Value]:
    visited = {value: None}
    pending = [value]
    while pending:
        unvisited = [arg for arg in pending.pop().args if arg not in visited]
        visited |= dict.fromkeys(unvisited)
        pending += unvisited
    return list(visited)


def reject_undefined_constants(instructions: Iterable[Inst], description: str) -> None:
    """Raises if an operation on constants was left unfolded because it has no defined result."""
    for inst in instructions:
        if inst.args and all(isinstance(arg, Const) for arg in inst.args):
            if inst.op in (ops.DIV, ops.REM) and isinstance(inst.type, Scalar) and inst.type.is_integer:
                raise create_error("bad-constant", f"{description} divides by zero", inst.span)
            if inst.op in (ops.SHL, ops.SHR) and isinstance(inst.type, Scalar):
                message = (
                    f"{description} shifts a {inst.type.bits}-bit value by a negative amount, or by its width or more"
                )
                raise create_error("bad-constant", message, inst.span)


def evaluate_integer(context: FunctionContext, node: ast.Expression, description: str) -> int:
    value = expressions.check_value(context, node)
    if not isinstance(value.type, Scalar) or value.type.is_float:
        raise create_error(
            "type-mismatch",
            f"{description} must be an integer, not {context.checker.format_type(value.type)}",
            node.span,
        )
    return int(require_constant(value, node.span, description).value)
