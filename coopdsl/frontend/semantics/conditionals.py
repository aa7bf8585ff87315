"""The short-circuit operators `&&`, `||` and `?:`."""

from coopdsl.diagnostics import create_error
from coopdsl.frontend.semantics import calls, coercion, expressions, operators
from coopdsl.frontend.semantics.context import FunctionContext
from coopdsl.frontend.semantics.operands import Argument, Operand, OverloadSet, TargetTypedOperand
from coopdsl.frontend.syntax import ast
from coopdsl.ir import FALSE, TRUE, Block, Const, Value, get_pointer_type, ops, types
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import VOID, Buffer, CoopMat, Matrix, Pointer, Scalar, Struct, Vector


def _can_speculate(block: Block) -> bool:
    """Whether `block` has no side effect and no undefined behaviour, so that it may run unconditionally."""
    for inst in block:
        if inst.op is ops.LOAD:
            if get_pointer_type(inst.pointer).space not in (
                AddressSpace.LOCAL,
                AddressSpace.PUSH,
                AddressSpace.UNIFORM,
            ):
                return False
        elif not inst.op.is_pure or isinstance(inst.type, CoopMat):
            return False
        elif inst.op in (ops.DIV, ops.REM, ops.SHL, ops.SHR):
            if not _get_scalar_constant(inst.right):
                return False
        elif inst.op in (ops.ELEMENT, ops.INDEX):
            aggregate = get_pointer_type(inst.base).pointee if inst.op is ops.ELEMENT else inst.composite.type
            index = _get_scalar_constant(inst.index)
            if index is None or not 0 <= index < types.count_components(aggregate):
                return False
    return True


def _get_scalar_constant(value: Value) -> float | None:
    return value.value if isinstance(value, Const) and isinstance(value.value, (int, float)) else None


def check_logical_operator(context: FunctionContext, left: Value, node: ast.Binary) -> Operand:
    with context.enter_conditional_block(
        right_block := Block(), left is not (FALSE if node.operator == "&&" else TRUE)
    ):
        right = expressions.check_value(context, node.right)
    if not (isinstance(left.type, (Scalar, Pointer)) and isinstance(right.type, (Scalar, Pointer))):
        # The right operand is always evaluated, so check it again as reachable code.
        if isinstance(left, Const) and context.is_generic:
            with context.insertion_point(right_block := Block()):
                right = expressions.check_value(context, node.right)
        context.block += right_block  # as in Slang, vectors do not short-circuit
        return operators.apply_binary_operator(
            context, node.operator, Argument(left, node.left.span), Argument(right, node.right.span), node.span
        )
    left = expressions.convert_to_condition(context, left, node.left.span)
    with context.insertion_point(right_block):
        right = expressions.convert_to_condition(context, right, node.right.span)
    context.span = node.span
    if not isinstance(left, Const) and _can_speculate(right_block):
        context.block += right_block
        return context.apply_op(ops.AND if node.operator == "&&" else ops.OR, left, right)
    if node.operator == "&&":
        return _emit_conditional(context, left, [(right_block, right), (Block(), FALSE)])
    return _emit_conditional(context, left, [(Block(), TRUE), (right_block, right)])


def _emit_conditional(context: FunctionContext, condition: Value, branches: list[tuple[Block, Value]]) -> Value:
    if isinstance(condition, Const):
        block, value = branches[condition is FALSE]
        context.block += block
        return value
    type = branches[0][1].type
    result = None if type is VOID else context.create_variable(type)
    for target, (block, value) in zip(context.create_branch(condition).blocks, branches, strict=True):
        target += block
        if result:
            with context.insertion_point(target):
                context.emit_store(result, value)
    return context.emit_load(result) if result else Const(VOID, None)


def check_conditional(context: FunctionContext, node: ast.Conditional) -> Operand:
    condition = expressions.check_value(context, node.condition)
    nodes, blocks = (node.if_true, node.if_false), (Block(), Block())
    operands = []
    for branch, block, skipped_by in zip(nodes, blocks, (FALSE, TRUE), strict=True):
        with context.enter_conditional_block(block, condition is not skipped_by):
            operand = expressions.check_expression(context, branch)
            operands.append(
                operand
                if isinstance(operand, TargetTypedOperand)
                else expressions.load_operand(context, operand, branch.span)
            )
    operand_types = [operand.type for operand in operands if isinstance(operand, Value)] or [VOID]
    type = coercion.find_common_type(operand_types[0], operand_types[-1])
    if type is None and isinstance(operand_types[0], (Buffer, Pointer, Struct)):
        candidate_types = (
            a
            for a, b in (operand_types, operand_types[::-1])
            if coercion.compute_conversion_cost(context.checker, b, a) is not None
        )
        type = next((a for a in candidate_types if not coercion.is_type_inferred(a)), None)
    if type is None:
        format_type = context.checker.format_type
        labels = [
            (branch.span, f"this is {format_type(operand_type)}")
            for branch, operand_type in zip(nodes, operand_types, strict=True)
        ]
        raise create_error("type-mismatch", "the two branches of `?:` have different types", node.span, labels=labels)
    values = []
    # With a constant condition, the selected branch keeps its type.
    coerce = coercion.coerce_operand if isinstance(condition, Const) else coercion.coerce_to_exact_type
    for branch, block, operand in zip(nodes, blocks, operands, strict=True):
        with context.insertion_point(block):
            values.append(coerce(context, operand, type, branch.span))
    if isinstance(condition.type, (Vector, Matrix)):
        context.block += blocks[0] + blocks[1]
        arguments = [
            Argument(value, branch.span)
            for value, branch in zip([condition, *values], (node.condition, *nodes), strict=True)
        ]
        return calls.call_overloads(
            context, OverloadSet(context.checker.library.get_own_symbols("select")), arguments, node.span
        )
    condition = expressions.convert_to_condition(context, condition, node.condition.span)
    context.span = node.span
    if (
        not isinstance(condition, Const)
        and isinstance(type, (Scalar, Vector, CoopMat))
        and all(map(_can_speculate, blocks))
    ):
        context.block += blocks[0] + blocks[1]
        return context.apply_op(ops.SELECT, condition, *values)
    return _emit_conditional(context, condition, list(zip(blocks, values, strict=True)))
