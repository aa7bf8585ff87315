"""The rule `uninitialised` for `out` parameters, which start uninitialised even if the caller's variable is not."""

from collections.abc import Sequence

from coopdsl.diagnostics import Diagnostic
from coopdsl.ir import Function, Inst, Param, get_base_pointer, ops, walk_block

_SELECTION_OPS = (ops.IF, ops.SELECT, ops.AND, ops.OR)


def find_out_parameter_reads(functions: Sequence[Function]) -> list[Diagnostic]:
    """`functions` must not be inlined, since inlining may replace a parameter with the caller's variable."""
    diagnostics = []
    for function in functions:
        for param in function.params if not function.span[0].is_library else ():
            if param.starts_uninitialised and (read := _find_read_before_write(function, param)):
                message = f"`{param.name}` is an `out` parameter, and is read before it is initialised"
                help_text = "declare it `inout` to read the caller's value"
                diagnostics.append(Diagnostic("uninitialised", message, read.span, help=help_text, severity="warning"))
    return diagnostics


def _find_read_before_write(function: Function, param: Param) -> Inst | None:
    loads, loop_instructions = set(), set[Inst]()
    for inst in walk_block(function.body):
        if inst.op is ops.LOOP and any(inner.op in _SELECTION_OPS for inner in walk_block(inst.blocks[0])):
            loop_instructions.update(
                walk_block(inst.blocks[0])
            )  # a guarded read may follow an earlier iteration's write
        elif inst.op not in ops.ADDRESSING and any(get_base_pointer(arg) is param for arg in inst.args):
            if inst.op is not ops.LOAD or inst in loop_instructions:
                return None
            loads.add(inst)
        elif inst.op not in _SELECTION_OPS and (inst.op.is_elementwise or inst.op.name.startswith("mat_")):
            if read := next((arg for arg in inst.args if isinstance(arg, Inst) and arg in loads), None):
                return read
    return None
