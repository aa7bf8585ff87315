"""Makes emulated subgroup-scope code independent of the device's subgroup size."""

from math import prod

from coopdsl.ir import Inst, Module, Value, make_uint, ops, walk_block
from coopdsl.ir.attributes import Builtin
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import U32


def virtualise_subgroups(module: Module, size: int) -> bool:
    """Treat each `size` consecutive invocations as a subgroup. Every barrier must be reached by the whole workgroup.

    Return False, with nothing changed, if the program has wave operations, which need the device's own subgroups.
    """
    if any(inst.op.synchronises and inst.op is not ops.BARRIER for inst in walk_block(module.entry.body)):
        return False
    constants = {Builtin.SUBGROUP_SIZE: size, Builtin.NUM_SUBGROUPS: prod(module.get_workgroup_size()) // size}
    index_ops = {Builtin.SUBGROUP_ID: ops.DIV, Builtin.SUBGROUP_LOCAL_INVOCATION_ID: ops.REM}

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        if inst.op is ops.BARRIER and inst.barrier.scope is MemoryScope.SUBGROUP:
            inst.barrier = inst.barrier._replace(scope=MemoryScope.WORKGROUP)
        elif inst.op is ops.BUILTIN and inst.builtin in constants:
            return make_uint(constants[inst.builtin])
        elif inst.op is ops.BUILTIN and inst.builtin in index_ops:
            index = builder.emit_op(ops.BUILTIN, U32, [], Builtin.LOCAL_INVOCATION_INDEX)
            return builder.apply_op(index_ops[inst.builtin], index, make_uint(size))
        return None

    rewrite_function(module.entry, rewrite_instruction)
    return True
