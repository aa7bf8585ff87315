"""The `precise`, `volatile` and `globallycoherent` qualifiers."""

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import DeclaredStruct
from coopdsl.frontend.syntax import ast
from coopdsl.ir import (
    Block,
    Function,
    Global,
    Inst,
    Value,
    get_pointer_type,
    get_underlying_buffer,
    is_logical_pointer,
    ops,
    types,
)
from coopdsl.ir.enums import GlobalKind
from coopdsl.ir.types import Buffer, Pointer, Struct, Type

_COHERENT_QUALIFIERS = frozenset({"globallycoherent", "coherent", "volatile"})


def wrap_precise(context: FunctionContext, value: Value) -> Value:
    """Wrap `value` in `ops.PRECISE` if it contains a float."""
    elements = map(types.find_element_type, types.iter_nested_types(value.type))
    if value.op is ops.PRECISE or not any(element and element.is_float for element in elements):
        return value
    return context.emit_op(ops.PRECISE, value.type, [value])


def apply_precise(context: FunctionContext, function: Function) -> None:
    """Wrap each value that `function` writes to a `precise` variable or field."""
    if context.checker.precise_targets:
        _rewrite_block(FunctionContext(context.checker, context.scope), function.body)


def _rewrite_block(context: FunctionContext, block: Block) -> None:
    instructions = block[:]
    block.clear()
    for inst in instructions:
        for nested in inst.blocks:
            _rewrite_block(context, nested)
        context.block, context.span = block, inst.span
        if inst.op is ops.STORE and _is_precise_pointer(context.checker, inst.pointer):
            inst.stored_value = wrap_precise(context, inst.stored_value)
        elif inst.op is ops.CONSTRUCT and isinstance(inst.type, Struct):
            inst.arguments = [
                wrap_precise(context, value) if field in context.checker.precise_targets else value
                for field, value in zip(inst.type.fields, inst.arguments, strict=True)
            ]
        block.append(inst)
        if inst.op is ops.CALL:
            _propagate_to_callee(context, inst)


def _propagate_to_callee(context: FunctionContext, call: Inst) -> None:
    """A reference parameter that receives `precise` memory becomes `precise`, for every caller."""
    targets = context.checker.precise_targets
    for parameter, argument in zip(call.callee.params, call.arguments, strict=True):
        if (
            is_logical_pointer(argument.type)
            and parameter not in targets
            and _is_precise_pointer(context.checker, argument)
        ):
            targets.add(parameter)
            _rewrite_block(context, call.callee.body)


def _is_precise_pointer(checker: CheckerContext, pointer: Value) -> bool:
    while pointer.op in ops.ADDRESSING:
        aggregate = get_pointer_type(pointer.base).pointee
        if isinstance(aggregate, Struct) and aggregate.fields[pointer.component_index] in checker.precise_targets:
            return True
        pointer = pointer.base
    return get_underlying_buffer(pointer) in checker.precise_targets


def qualify_global(checker: CheckerContext, variable: Global, node: ast.Variable) -> None:
    if "precise" in node.modifiers:
        checker.precise_targets.add(variable)
    variable.is_volatile = "volatile" in node.modifiers and variable.kind is not GlobalKind.STATIC


def is_coherent(node: ast.Variable, type: Type) -> bool:
    """Whether the shader parameter `node`, or any field within its `type`, is declared coherent."""
    declarations: list[ast.Statement] = [node]
    for inner in types.iter_nested_types(type):
        if isinstance(inner, DeclaredStruct):
            declarations += inner.node.members
        elif isinstance(inner, Buffer) and is_coherent(node, inner.element):
            return True
    return any(isinstance(d, ast.Variable) and _COHERENT_QUALIFIERS & d.modifiers.keys() for d in declarations)


def pass_as_volatile(argument: Value, span: Span) -> None:
    """Make the whole buffer or shared variable behind the argument of a `volatile` parameter volatile."""
    root = get_underlying_buffer(argument)
    if isinstance(root, Global) and root.kind in (GlobalKind.BUFFER, GlobalKind.SHARED):
        root.is_volatile, root.is_coherent = True, root.kind is GlobalKind.BUFFER
    elif root.op is not ops.VAR and types.contains_type(argument.type, (Pointer, Buffer)):
        raise create_volatile_error("this argument", span)


def check_volatile_variable(node: ast.Variable, type: Type) -> None:
    """`volatile` has no effect on an invocation's private data, and cannot be tracked through a handle."""
    if "volatile" in node.modifiers and types.contains_type(type, (Pointer, Buffer)):
        raise create_volatile_error(f"`{node.name}`, which holds a pointer or a buffer", node.span)


def create_volatile_error(subject: str, span: Span) -> CompileAbort:
    help_text = "declare the buffer or the `groupshared` variable `volatile`; for a pointer, use `loadCoherent`"
    return create_error("unsupported", f"`volatile` is not supported on {subject}", span, help=help_text)
