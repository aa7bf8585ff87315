"""Type-checks statements and emits their IR. After an error, checking resumes at the next statement."""

from collections.abc import Callable, Sequence
from contextlib import suppress
lazy from typing import Any

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import join_spans
from coopdsl.frontend.semantics import (
    addresses,
    attributes,
    coercion,
    constants,
    constructors,
    declarations,
    discarded,
    expressions,
    functions,
    members,
    modules,
    qualifiers,
    statics,
    typenames,
)
from coopdsl.frontend.semantics.context import FunctionContext, JumpTarget
from coopdsl.frontend.semantics.operands import (
    DeclaredInterface,
    Interface,
    LazyGlobal,
    LValue,
    MemoryLValue,
    Namespace,
    TargetTypedOperand,
    describe_kind,
)
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.ir import FALSE, TRUE, Block, Const, Inst, Param, Value, is_terminated, ops
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.types import BOOL, VOID, Scalar
from coopdsl.support import limits
lazy from coopdsl.frontend.semantics import existentials

_LOOP_HINTS = {"ForceUnroll": LoopHint.FORCE_UNROLL, "unroll": LoopHint.UNROLL, "loop": LoopHint.DONT_UNROLL}
_SUPPORTED_TARGETS = ("spirv", "coopc")


def check_statement(context: FunctionContext, node: ast.Statement) -> None:
    if context.is_generic and not context.is_reachable:
        return
    state = context.block, context.scope, context.is_reachable, len(context.jump_targets)
    context.depth += 1
    try:
        if context.depth > limits.MAX_NESTING_DEPTH:
            raise create_error("limit", f"the code nests more than {limits.MAX_NESTING_DEPTH} deep", node.span)
        context.span = node.span
        context.checker.count_work(node.span)
        _CHECKERS.get(node.__class__, _check_local_declaration)(context, node)
    except CompileAbort as error:
        context.has_failed = True
        context.checker.report_error(error)
    context.depth -= 1
    context.block, context.scope, context.is_reachable, jump_targets = state
    del context.jump_targets[jump_targets:]


def _check_statements(context: FunctionContext, nodes: Sequence[ast.Statement]) -> None:
    """Statements after a jump are checked, but their code is discarded."""
    deferred = len(context.deferred)
    for node in nodes:
        check_statement(context, node)
        if context.block and context.block[-1].op.is_control and is_terminated(context.block):
            context.block, context.is_reachable = Block(), False
    _emit_deferred_statements(context, deferred)
    del context.deferred[deferred:]


def _emit_deferred_statements(context: FunctionContext, remaining_count: int) -> None:
    pending, targets, context.jump_targets = context.deferred, context.jump_targets, []
    was_in_defer, context.is_in_defer = context.is_in_defer, True
    for count in reversed(range(remaining_count, len(pending))):
        context.deferred = pending[:count]
        with context.enter_scope(pending[count][1]):
            check_statement(context, pending[count][0])
    context.deferred, context.jump_targets, context.is_in_defer = pending, targets, was_in_defer


def _check_block(context: FunctionContext, node: ast.Block) -> None:
    context.scope = Scope(context.scope)
    context.scope.statements = node.statements
    _check_statements(context, node.statements)


def _check_in_block(context: FunctionContext, block: Block, node: ast.Statement, reachable: bool = True) -> None:
    with context.enter_conditional_block(block, reachable):
        check_statement(context, node)


def _check_variable(context: FunctionContext, node: ast.Variable) -> None:
    checker = context.checker
    symbol = Symbol(node.name, node.span, context.scope, None, None, context)
    symbol.variable = node
    try:
        attributes.check_attributes(checker, node.modifiers, join_spans(node.span, (node.value or node).span))
        is_constant = not declarations.CONSTANT_MODIFIERS.isdisjoint(node.modifiers)
        is_shared = not declarations.SHARED_MODIFIERS.isdisjoint(node.modifiers) and not isinstance(
            node.type, ast.PointerType
        )
        if "static" in node.modifiers and not is_shared:
            symbol.entity = statics.declare_static_local(context, node)
            return
        if is_shared:
            key = (node, *statics.get_generic_arguments(context))
            if key not in checker.instances:
                checker.instances[key] = declarations.declare_global_variable(checker, node, context.scope)
            symbol.entity = checker.instances[key]
            return
        if context.outer and not is_constant:
            checker.existential_declarations.add(node)  # a lambda is checked only once
        type, value = constructors.check_initialiser(context, node)
        qualifiers.check_volatile_variable(node, type)
        context.span = node.span
        if value and (is_constant or addresses.is_local_pointer(value)):
            symbol.entity = functions.create_read_only_operand(
                context, value, node.name, "it is a constant; declare it with `var`"
            )
        else:
            symbol.entity = MemoryLValue(context.create_variable(type, node.name, value))
            if "precise" in node.modifiers:
                checker.precise_targets.add(symbol.entity.pointer)
            if (
                members.get_interfaces(checker, type)
                and node.type
                and node not in checker.existential_declarations
                and isinstance(typenames.resolve_type(context, node.type), DeclaredInterface)
            ):
                context.interface_declarations[symbol.entity.pointer] = node
    except CompileAbort:
        if node.type and node.value and declarations.CONSTANT_MODIFIERS.isdisjoint(node.modifiers):
            with suppress(CompileAbort):  # its uses can still be checked
                symbol.entity = MemoryLValue(
                    context.create_variable(typenames.resolve_storable_type(context, node), node.name)
                )
        raise
    finally:
        context.declaration_spans[node.name] = node.span
        symbol.has_failed = symbol.entity is None
        context.scope.add_symbol(symbol)
        if checker.observed is not None and symbol.entity and not isinstance(symbol.entity, LazyGlobal):
            checker.observed.append((node, symbol.entity, context.scope))


def _check_local_declaration(context: FunctionContext, node: ast.Declaration) -> None:
    if isinstance(node, ast.Alias) and node.target and not node.generics:
        symbol = Symbol(node.name, node.span, context.scope, node)
        try:  # the target is resolved first, since it may name a type that the alias shadows
            symbol.entity = declarations.resolve_alias(context, node.target, node.name)
        finally:
            symbol.has_failed = symbol.entity is None
            context.checker.declared.append(context.scope.add_symbol(symbol))
        return
    modules.declare_statement(context.checker, node, context.scope)
    for symbol in context.scope.get_own_symbols(node.name)[:1]:  # a forward declaration has none
        declarations.resolve_symbol(context.checker, symbol, node.span)


def _check_expression_statement(context: FunctionContext, node: ast.ExpressionStatement) -> None:
    operand = expressions.check_expression(context, node.expression)
    if not isinstance(operand, (Value, LValue, TargetTypedOperand)):
        raise create_error(
            "wrong-kind", f"this statement names {describe_kind(operand)} and does nothing with it", node.span
        )
    discarded.check_discarded_result(context, node.expression, operand)


def _check_condition_with_recovery(context: FunctionContext, node: ast.Expression) -> Value:
    """Report an error in `node` and return a placeholder, so that the controlled statements are still checked."""
    try:
        return expressions.check_condition(context, node)
    except CompileAbort as error:
        context.has_failed = True
        context.checker.report_error(error)
        return Param(BOOL)


def _check_if(context: FunctionContext, node: ast.If) -> None:
    condition = _check_condition_with_recovery(context, node.condition)
    context.span = node.condition.span
    if isinstance(condition, Const):
        blocks: Sequence[Block] = (context.block, Block()) if condition is TRUE else (Block(), context.block)
    else:
        blocks = context.create_branch(condition).blocks
    _check_in_block(context, blocks[0], node.if_true, condition is not FALSE)
    if node.if_false:
        _check_in_block(context, blocks[1], node.if_false, condition is not TRUE)


def _check_attributed_statement(context: FunctionContext, node: ast.Attributed) -> None:
    attributes.check_attributes(context.checker, node.modifiers, node.span)
    label = node.modifiers["label"].arguments[0] if "label" in node.modifiers else None
    name = label.name if isinstance(label, ast.Name) else ""
    if isinstance(node.body, ast.Loop):
        hint = next((hint for word, hint in _LOOP_HINTS.items() if word in node.modifiers), LoopHint.NONE)
        _check_loop(context, node.body, hint, name)
    elif isinstance(node.body, ast.Switch):
        _check_switch(context, node.body, name)
    else:
        check_statement(context, node.body)


def _check_loop(context: FunctionContext, node: ast.Loop, hint: LoopHint = LoopHint.NONE, label: str = "") -> None:
    context.scope = Scope(context.scope)
    for start in node.start:
        check_statement(context, start)
    context.span = node.condition.span if node.condition else node.span
    loop = context.create_region(ops.LOOP, hint)
    context.block = loop.blocks[0]

    def emit_exit_test() -> None:
        if node.condition and (condition := _check_condition_with_recovery(context, node.condition)) is not TRUE:
            context.span = node.condition.span
            context.append_op(ops.WHILE, VOID, [condition], loop)

    if not node.is_do_while:
        emit_exit_test()
    continue_region = context.create_region(ops.REGION)
    context.jump_targets.append(JumpTarget(loop, continue_region, label, len(context.deferred)))
    _check_in_block(context, continue_region.blocks[0], node.body)
    if is_terminated(context.block):
        context.block = Block()
    if node.step:
        discarded.check_discarded_result(context, node.step, expressions.check_expression(context, node.step))
    if node.is_do_while:
        emit_exit_test()


def _check_switch(context: FunctionContext, node: ast.Switch, label: str = "") -> None:
    groups: list[tuple[list[ast.Case], list[ast.Statement]]] = []
    for statement in node.body.statements:
        if isinstance(statement, ast.Case):
            if not groups or groups[-1][1]:
                groups.append(([], []))
            groups[-1][0].append(statement)
        elif groups:
            groups[-1][1].append(statement)
        elif isinstance(statement, ast.ErrorStatement):
            raise CompileAbort
        else:
            raise create_error(
                "misplaced", "this statement comes before the first `case`, so it never runs", statement.span
            )
    conditions = _emit_case_conditions(context, node.selector, groups) if node.selector else _select_target_case(groups)
    outer = context.block
    region = context.create_region(ops.REGION)
    context.scope = Scope(context.scope)
    context.jump_targets.append(JumpTarget(region, None, label, len(context.deferred)))
    reachable = context.is_reachable
    for condition, (_, statements) in zip(conditions, groups, strict=True):
        if node.selector is None and condition is FALSE:
            continue
        context.block, context.is_reachable = region.blocks[0], reachable
        context.span = (node.selector or node).span
        block = context.block if condition is TRUE else context.create_branch(condition).blocks[0]
        context.block = Block() if is_terminated(region.blocks[0]) else block
        _check_statements(context, statements)
        # Later cases can access this group's variables, but its SSA values do not dominate them.
        outer[-1:-1] = [inst for inst in block if inst.op is ops.VAR]
        block[:] = [inst for inst in block if inst.op is not ops.VAR]
        for name, (symbol, *_) in list(context.scope.names.items()):
            if isinstance(symbol.entity, Inst):
                del context.scope.names[name]


def _emit_case_conditions(
    context: FunctionContext, selector: ast.Expression, groups: list[tuple[list[ast.Case], list[ast.Statement]]]
) -> list[Value]:
    """Return a condition for each group of cases: it matches `selector`, or the previous group falls through."""
    value = expressions.check_value(context, selector)
    if not isinstance(value.type, Scalar) or value.type.is_float:
        raise create_error(
            "type-mismatch", f"`switch` needs an integer, not {context.checker.format_type(value.type)}", selector.span
        )
    seen: dict[Const | None, ast.Case] = {}
    matches: list[Value] = []
    any_match: Value = FALSE
    for cases, _ in groups:
        matches.append(FALSE)
        for case in cases:
            key = None
            if case.value:
                case_value = expressions.check_value(context, case.value)
                if not isinstance(case_value.type, Scalar) or case_value.type.is_float:
                    raise coercion.create_mismatch_error(context.checker, case_value.type, value.type, case.value.span)
                key = constants.require_constant(
                    coercion.convert_value(context, case_value, value.type), case.value.span, "a `case`"
                )
                context.span = case.span
                matches[-1] = context.apply_op(ops.OR, matches[-1], context.apply_op(ops.EQ, value, key))
            if seen.setdefault(key, case) is not case:
                raise create_error(
                    "redefinition", "this case appears twice", case.span, labels=[(seen[key].span, "first here")]
                )
        any_match = context.apply_op(ops.OR, any_match, matches[-1])
    conditions: list[Value] = []
    falls_through: Value = FALSE
    for match, (cases, statements) in zip(matches, groups, strict=True):
        if seen.get(None) in cases:
            match = context.apply_op(ops.OR, match, context.apply_op(ops.NOT, any_match))
        conditions.append(context.apply_op(ops.OR, falls_through, match))
        falls_through = FALSE if statements and isinstance(statements[-1], (ast.Jump, ast.Return)) else conditions[-1]
    if None in seen:
        conditions[-1] = TRUE
    return conditions


def _select_target_case(groups: list[tuple[list[ast.Case], list[ast.Statement]]]) -> list[Value]:
    def rank_case(case: ast.Case) -> int:
        return (
            1
            if case.value is None
            else 2 * (isinstance(case.value, ast.Name) and case.value.name.startswith(_SUPPORTED_TARGETS))
        )

    ranks = [max(map(rank_case, cases)) for cases, _ in groups]
    return [TRUE if ranks[index] and index == ranks.index(max(ranks)) else FALSE for index in range(len(groups))]


def _check_jump(context: FunctionContext, node: ast.Jump) -> None:
    for target in reversed(context.jump_targets):
        region_to_exit = target.break_target if node.keyword == "break" else target.continue_target
        if region_to_exit and node.label in ("", target.label):
            _emit_deferred_statements(context, target.deferred_count)
            context.span = node.span
            context.append_op(ops.BREAK, VOID, [], region_to_exit)
            return
    target_description = (
        f"a loop labelled `{node.label}`" if node.label else "a loop" + " or a switch" * (node.keyword == "break")
    )
    raise create_error("misplaced", f"`{node.keyword}` is not inside {target_description}", node.span)


def _check_return(context: FunctionContext, node: ast.Return) -> None:
    if context.is_in_defer:
        raise create_error("misplaced", "`return` is not allowed inside `defer`", node.span)
    values = []
    if node.value:
        operand = expressions.check_expression(context, node.value)
        if isinstance(operand, TargetTypedOperand) and context.result and not context.outer:
            function = next(scope.member.node for scope in context.scope.iterate_enclosing_scopes() if scope.member)
            operand = constructors.zero_type_parameter(context, operand, getattr(function, "result", None))
        context.result = context.result or expressions.load_operand(context, operand, node.value.span).type
        if context.result is VOID and getattr(operand, "type", None) is not VOID:
            raise create_error("type-mismatch", "this function returns no value", node.value.span)
        actual_type = getattr(operand, "type", context.result)
        declared = context.function.result if context.function else VOID
        if isinstance(declared, Interface):
            if not members.is_conforming(context.checker, actual_type, declared):
                raise coercion.create_mismatch_error(context.checker, actual_type, declared, node.value.span)
            if actual_type is not context.result and None in context.interface_declarations:
                raise existentials.restart_as_existential(context, context.interface_declarations[None])
        values = [coercion.coerce_to_exact_type(context, operand, context.result, node.value.span)]
        if context.returns_precise:
            values = [qualifiers.wrap_precise(context, values[0])]
    elif context.constructed:
        values = [context.constructed.emit_load(context)]
    else:
        context.result = context.result or VOID
        if context.result is not VOID:
            raise create_error(
                "type-mismatch", f"this function must return {context.checker.format_type(context.result)}", node.span
            )
    _emit_deferred_statements(context, 0)
    context.span = node.span
    context.append_op(ops.RETURN, VOID, [value for value in values if value.type is not VOID])


def _check_static_assertion(context: FunctionContext, node: ast.StaticAssertion) -> None:
    test, *message_nodes = node.arguments
    condition = constants.require_constant(
        expressions.check_condition(context, test), test.span, "the condition of `static_assert`"
    )
    if condition is FALSE and context.is_reachable:
        text = f": {message_nodes[0].value}" if message_nodes and isinstance(message_nodes[0], ast.String) else ""
        raise create_error("static-assert", f"static assertion failed{text}", test.span)


def _check_using(context: FunctionContext, node: ast.Using) -> None:
    target = expressions.check_expression(context, node.target)
    if not isinstance(target, Namespace):
        raise create_error("wrong-kind", f"`using` needs a namespace, not {describe_kind(target)}", node.span)
    context.scope.using += [scope for scope in target.scopes if scope is not context.checker.library]


def _reject_misplaced_case(context: FunctionContext, node: ast.Case) -> None:
    raise create_error("misplaced", "a `case` must be directly inside the braces of a `switch`", node.span)


def _reject_unsupported_statement(context: FunctionContext, node: ast.Unsupported) -> None:
    raise create_error("unsupported", f"`{node.word}` is not supported in a compute kernel", node.span)


def _check_error_statement(context: FunctionContext, node: ast.ErrorStatement) -> None:
    context.unknown_names.update(node.names)
    raise CompileAbort


_CHECKERS: dict[type[ast.Statement], Callable[[FunctionContext, Any], None]] = {
    ast.Block: _check_block,
    ast.Variable: _check_variable,
    ast.ExpressionStatement: _check_expression_statement,
    ast.If: _check_if,
    ast.Attributed: _check_attributed_statement,
    ast.Loop: _check_loop,
    ast.Switch: _check_switch,
    ast.Case: _reject_misplaced_case,
    ast.Jump: _check_jump,
    ast.Return: _check_return,
    ast.Defer: lambda context, node: context.deferred.append((node.body, context.scope.create_snapshot())),
    ast.StaticAssertion: _check_static_assertion,
    ast.Using: _check_using,
    ast.Unsupported: _reject_unsupported_statement,
    ast.ErrorStatement: _check_error_statement,
}
