"""Variables with static storage: when a local one is initialised, and what a global constant may depend on."""

from coopdsl.diagnostics import create_error
from coopdsl.frontend.semantics import constants, constructors, declarations, qualifiers
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import MemoryLValue, Operand
from coopdsl.frontend.syntax import ast
from coopdsl.ir import (
    FALSE,
    TRUE,
    Block,
    Const,
    Function,
    Global,
    Inst,
    Value,
    get_pointer_type,
    ops,
    types,
    walk_block,
)
from coopdsl.ir.enums import AddressSpace, GlobalKind
from coopdsl.ir.types import BOOL, VOID, CoopMat


def declare_static_local(context: FunctionContext, node: ast.Variable) -> Operand:
    """Emit code that initialises the `static` local `node` when control first reaches it."""
    checker = context.checker
    is_constant = not declarations.CONSTANT_MODIFIERS.isdisjoint(node.modifiers)
    if not is_constant:
        # If its type is an interface, a later call may assign another concrete type.
        checker.existential_declarations.add(node)
    with context.insertion_point(initialiser := Block()):
        type, value = constructors.check_initialiser(context, node)
    if is_constant and value and (isinstance(value, Global) or constants.evaluate_constant(value)):
        context.block += initialiser
        return constants.evaluate_constant(value) or value
    qualifiers.check_volatile_variable(node, type)
    early_value = value if isinstance(value, Const) and not initialiser else None
    key = (node, type, early_value, *get_generic_arguments(context))
    context.span = node.span
    if key not in checker.instances:
        variable = _create_static(checker, node, node.name, type, early_value)
        qualifiers.qualify_global(checker, variable, node)
        needs_guard = value is not None and early_value is None
        checker.instances[key] = variable, _create_static(checker, node, "", BOOL, FALSE) if needs_guard else None
    variable, is_initialised = checker.instances[key]
    if value and is_initialised:
        with context.insertion_point(context.create_branch(context.emit_load(is_initialised)).blocks[1]):
            context.block += initialiser
            context.emit_store(variable, value)
            context.emit_store(is_initialised, TRUE)
    return MemoryLValue(variable, "it is a constant" if is_constant else "")


def get_generic_arguments(context: FunctionContext) -> list[object]:
    """Return the key of the generic instance that `context` belongs to. Each instance has separate statics."""
    scopes = list(context.scope.iterate_enclosing_scopes())
    return [
        *(scope.owner for scope in scopes if scope.owner),
        *(a for scope in scopes for a in scope.generic_arguments),
    ]


def _create_static(
    checker: CheckerContext, node: ast.Variable, name: str, type: types.Type, value: Value | None
) -> Global:
    variable = Global(GlobalKind.STATIC, name, types.make_pointer_type(type), node.span)
    register_initialiser(
        FunctionContext(checker, checker.library, Function(name, [], VOID, node.span)), variable, value
    )
    return variable


def register_initialiser(context: FunctionContext, variable: Global, value: Value | None) -> None:
    """Run `context.function` before the entry point, to store `value` (by default, zero) in `variable`."""
    assert context.function
    type = get_pointer_type(variable).pointee
    if value or not types.contains_type(type, (CoopMat, types.Buffer)):
        context.emit_store(variable, value or constructors.create_zero_value(context, type, variable.span))
        qualifiers.apply_precise(context, context.function)
        context.checker.initialisers.append(context.function)


def require_invariant(function: Function, node: ast.Variable) -> None:
    """Reject the constant `node` if `function`, which runs at each use, has effects or reads mutable state."""
    assert node.value
    pending, visited = [function], {function}
    while pending:
        for inst in walk_block(pending.pop().body):
            if not _is_invariant(inst):
                raise create_error(
                    "not-constant",
                    f"the initialiser of the constant `{node.name}` depends on mutable state or has a side effect",
                    node.value.span,
                    labels=[(inst.span, "this is not constant")],
                    help=f"remove `const`: as a `static` variable, `{node.name}` is initialised once",
                )
            if inst.op is ops.CALL and inst.callee not in visited:
                visited.add(inst.callee)
                pending.append(inst.callee)


def _is_invariant(inst: Inst) -> bool:
    if any(isinstance(arg, Global) and arg.kind is GlobalKind.STATIC for arg in inst.args):
        return False
    if inst.op is ops.LOAD or inst.op is ops.STORE:
        return get_pointer_type(inst.pointer).space in (AddressSpace.LOCAL, AddressSpace.PUSH, AddressSpace.UNIFORM)
    return (
        inst.op.effect in (ops.Effect.PURE, ops.Effect.CONTROL) or inst.op in (ops.VAR, ops.CALL) or bool(inst.blocks)
    )
