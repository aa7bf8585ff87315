"""Zeroes the variables that may be read uninitialised in a program that still compiles."""

from coopdsl.ir import Inst, Module, Value, get_pointer_type, make_zero, ops
from coopdsl.ir.attributes import ScalarAccess
from coopdsl.ir.builder import Builder
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import VOID
from coopdsl.target.context import PassContext


def zero_uninitialised_variables(module: Module, context: PassContext) -> bool:
    """Unless the rule is suppressed, the store is implicit: the executor skips it, and so still reports the read."""
    variables = context.variables_to_zero

    def append_store(builder: Builder, inst: Inst) -> Value | None:
        if inst not in variables:
            return None
        builder.block.append(inst)
        access = ScalarAccess(is_implicit_zero_init=not variables[inst])
        builder.append_op(ops.STORE, VOID, [inst, make_zero(get_pointer_type(inst).pointee)], access)
        return inst

    return bool(variables) and rewrite_function(module.entry, append_store)
