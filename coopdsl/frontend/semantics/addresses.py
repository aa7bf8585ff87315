"""The `&` operator. A pointer to a local is logical: it can be dereferenced and passed, but not stored."""

from coopdsl.diagnostics import create_error
from coopdsl.diagnostics.source import Span, get_span_text
from coopdsl.frontend.semantics.context import CheckerContext, FunctionContext
from coopdsl.frontend.semantics.operands import MemoryLValue, Operand
from coopdsl.ir import Function, Global, Inst, Value, get_base_pointer, get_pointer_type, ops, walk_block
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import CoopMat, Pointer


def take_address(context: FunctionContext, operand: Operand, span: Span) -> Value:
    if isinstance(operand, MemoryLValue) and operand.space in (
        AddressSpace.PHYSICAL,
        AddressSpace.SHARED,
        AddressSpace.STORAGE,
    ):
        return operand.pointer
    if not isinstance(operand, MemoryLValue) or operand.read_only_reason or is_matrix_element(operand.pointer):
        help_text = "`&` needs a variable, or an element of a buffer, of shared memory or behind a pointer"
        raise create_error("bad-operands", f"`{get_span_text(span)}` has no address", span, help=help_text)
    if isinstance(get_base_pointer(operand.pointer), Global):
        raise create_error("unsupported", "the address of a `static` is not supported", span, help="pass it as `inout`")
    context.checker.has_local_addresses = True
    return operand.pointer


def is_matrix_element(pointer: Value) -> bool:
    return pointer.op is ops.ELEMENT and isinstance(get_pointer_type(pointer.base).pointee, CoopMat)


def is_local_pointer(value: Value) -> bool:
    return isinstance(value.type, Pointer) and value.type.space is AddressSpace.LOCAL


def check_uses(checker: CheckerContext, function: Function) -> None:
    """Report the first instruction in `function` that stores, selects or returns a pointer to a local."""
    for inst in walk_block(function.body) if checker.has_local_addresses else ():
        if any(map(is_local_pointer, _list_escaping_operands(inst))):
            help_text = "it can be bound to a name, dereferenced and passed to a function; otherwise, use an index"
            raise create_error(
                "unsupported", "this use of a local's address is not supported", inst.span, help=help_text
            )


def _list_escaping_operands(inst: Inst) -> list[Value]:
    if inst.op in (ops.CALL, ops.LOAD, *ops.ADDRESSING):
        return []
    return [inst.stored_value] if inst.op is ops.STORE else inst.args
