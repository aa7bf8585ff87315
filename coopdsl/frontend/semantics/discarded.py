"""Warns about an expression statement that discards a matrix or tensor result."""

from coopdsl.diagnostics import Diagnostic
from coopdsl.diagnostics.source import get_span_text
from coopdsl.frontend.semantics.context import FunctionContext
from coopdsl.frontend.semantics.operands import Operand
from coopdsl.frontend.syntax import ast
from coopdsl.ir import Block, Const, Function, Inst, Value, get_base_pointer, ops, walk_block
from coopdsl.ir.types import VOID, CoopMat, TensorLayout, TensorView

_VALUE_TYPES = (CoopMat, TensorLayout, TensorView)


def check_discarded_result(context: FunctionContext, expression: ast.Expression, result: Operand) -> None:
    """Warn if `result`, the value of the expression statement `expression`, is an unused matrix or tensor."""
    if isinstance(expression, (ast.Assign, ast.Postfix, ast.Name)) or not isinstance(result, Value):
        return
    if expression.span[0].is_library or result.type is VOID or not _is_pure_matrix_result(result):
        return
    # A result that was also stored, as in `++m` or `a = b, c = d`, is not dropped.
    if context.block and result in context.block[-1].args:
        return
    callee = expression.callee if isinstance(expression, ast.Call) else None
    callee = callee.base if isinstance(callee, ast.Specialise) else callee
    subject = f"`{callee.name}`" if isinstance(callee, (ast.Member, ast.Name)) else "this expression"
    help_text = "assign the result to a variable"
    if isinstance(callee, ast.Member) and isinstance(callee.base, ast.Name):
        receiver = context.scope.look_up_name(callee.base.name)
        if receiver and getattr(receiver[0].entity, "type", None) is result.type:
            help_text = f"assign the result: `{callee.base.name} = {get_span_text(expression.span)}`"
    diagnostic = Diagnostic(
        "discarded-result",
        f"the result of {subject} is discarded",
        expression.span,
        label="this returns a new value and modifies none of its operands",
        help=help_text,
        severity="warning",
    )
    context.checker.report.add(diagnostic)


def _is_pure_matrix_result(result: Value) -> bool:
    """Return whether `result` comes from a matrix or tensor operation that has no side effect."""
    if not isinstance(result, Inst):
        return isinstance(result, Const) and isinstance(result.type, _VALUE_TYPES)
    is_query = result.op in (ops.MAT_LENGTH, ops.MAT_COORDINATE)
    uses_matrix = is_query or any(isinstance(value.type, _VALUE_TYPES) for value in (result, *result.args))
    return uses_matrix and not _has_side_effects(Block([result]), set())


def _has_side_effects(block: Block, visited: set[Function]) -> bool:
    """Return whether `block` writes anything but its own locals. `visited` holds the callees already examined."""
    for inst in walk_block(block):
        if inst.op is ops.CALL:
            if inst.callee not in visited:
                visited.add(inst.callee)
                if _has_side_effects(inst.callee.body, visited):
                    return True
        elif inst.op.has_side_effects and (
            inst.op is not ops.STORE or get_base_pointer(inst.pointer).op is not ops.VAR
        ):
            return True
    return False
