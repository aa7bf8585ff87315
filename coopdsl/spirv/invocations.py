"""Instructions for built-in values, barriers, subgroup operations and printing."""

from coopdsl.ir import Inst, make_uint, ops, types
from coopdsl.ir.attributes import Builtin, Combiner
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import BOOL, U32, get_element_type
from coopdsl.spirv.arithmetic import SCALAR_KIND_INDICES
from coopdsl.spirv.emitter import Emitter, register_handler

_REDUCTION_INSTRUCTIONS = {  # each tuple is indexed by `SCALAR_KIND_INDICES`
    Combiner.ADD: ("FAdd", "IAdd", "IAdd"),
    Combiner.MUL: ("FMul", "IMul", "IMul"),
    Combiner.MIN: ("FMin", "SMin", "UMin"),
    Combiner.MAX: ("FMax", "SMax", "UMax"),
    Combiner.AND: ("", "BitwiseAnd", "BitwiseAnd", "LogicalAnd"),
    Combiner.OR: ("", "BitwiseOr", "BitwiseOr", "LogicalOr"),
    Combiner.XOR: ("", "BitwiseXor", "BitwiseXor", "LogicalXor"),
}
_WAVE_INSTRUCTIONS = {
    ops.WAVE_FIRST: "BroadcastFirst",
    ops.WAVE_SHUFFLE: "Shuffle",
    ops.WAVE_BALLOT: "Ballot",
    ops.WAVE_ELECT: "Elect",
}
# Memory semantics
_ACQUIRE_RELEASE, _SEQUENTIALLY_CONSISTENT = 0x8, 0x10
_UNIFORM_MEMORY, _WORKGROUP_MEMORY, _CROSS_WORKGROUP_MEMORY = 0x40, 0x100, 0x200


@register_handler(ops.BUILTIN)
def _emit_builtin(emitter: Emitter, inst: Inst) -> int:
    if inst.builtin is not Builtin.WORKGROUP_SIZE or (emitter.target.is_opencl and not emitter.module.declares_size):
        return emitter.emit_builtin(inst.builtin, inst.type)
    sizes = [emitter.get_id(size) for size in emitter.module.local_size]
    signed = [size.type is not U32 and not emitter.target.is_opencl for size in emitter.module.local_size]
    sizes = [
        emitter.emit_value("Bitcast", U32, size) if cast else size for size, cast in zip(sizes, signed, strict=True)
    ]
    return emitter.emit_value("CompositeConstruct", inst.type, *sizes)


@register_handler(ops.BARRIER)
def _emit_barrier(emitter: Emitter, inst: Inst) -> None:
    barrier, is_opencl = inst.barrier, emitter.capabilities.is_opencl
    scope, waits = barrier.scope, barrier.waits
    buffer_memory = _CROSS_WORKGROUP_MEMORY if is_opencl else _UNIFORM_MEMORY
    order = _ACQUIRE_RELEASE
    has_device_scope = barrier.orders_buffers and scope is MemoryScope.WORKGROUP and not barrier.is_local
    if is_opencl and waits:
        # As for OpenCL C's `barrier`. Device scope is an optional feature, and only coherent accesses need it.
        order, has_device_scope = _SEQUENTIALLY_CONSISTENT, has_device_scope and emitter.has_coherent_accesses
    storage = _WORKGROUP_MEMORY * barrier.orders_shared | buffer_memory * barrier.orders_buffers
    semantics = emitter.get_uint_id(order | storage)
    memory_scope = emitter.get_uint_id(emitter.device_scope if has_device_scope else scope)
    if scope is MemoryScope.SUBGROUP and not emitter.target.is_opencl:
        emitter.assembler.require_capability("GroupNonUniform")
    if waits and not (scope is MemoryScope.SUBGROUP and emitter.module.has_lockstep_subgroups):
        emitter.emit_statement("ControlBarrier", emitter.get_uint_id(scope), memory_scope, semantics)
    else:
        emitter.emit_statement("MemoryBarrier", memory_scope, semantics)


@register_handler(ops.WAVE_FOLD, ops.WAVE_VOTE, *_WAVE_INSTRUCTIONS)
def _emit_wave_op(emitter: Emitter, inst: Inst) -> int:
    element = BOOL if inst.op is ops.WAVE_ELECT else get_element_type(inst.operand.type)
    if element.bits != 32 and element is not types.F64 and not emitter.target.is_opencl:
        emitter.features["shaderSubgroupExtendedTypes"] = None
    operands = emitter.get_ids(inst.args)
    name = inst.vote_kind if inst.op is ops.WAVE_VOTE else _WAVE_INSTRUCTIONS.get(inst.op, "")
    family = "Group" if inst in emitter.group_ops and inst.op is not ops.WAVE_SHUFFLE else "GroupNonUniform"
    if inst.op is ops.WAVE_FOLD and _is_lane_count(inst) and not emitter.target.is_opencl:
        scope = emitter.get_uint_id(MemoryScope.SUBGROUP)
        ballot = emitter.emit_value(
            "GroupNonUniformBallot", types.make_vector_type(U32, 4), scope, emitter.get_id(inst.operand.condition)
        )
        operation = emitter.assembler.get_enumerant("GroupOperation", inst.wave_fold.operation)
        return emitter.emit_value("GroupNonUniformBallotBitCount", U32, scope, operation, ballot)
    if inst.op is ops.WAVE_FOLD:
        name = _REDUCTION_INSTRUCTIONS[inst.wave_fold.combiner][SCALAR_KIND_INDICES[element.kind]]
        emitter.assembler.require_capability("Groups" if family == "Group" else "GroupNonUniformArithmetic")
        operands.insert(0, emitter.assembler.get_enumerant("GroupOperation", inst.wave_fold.operation))
    elif inst.op is ops.WAVE_FIRST and family == "Group":
        name, operands = "Broadcast", [*operands, emitter.get_uint_id(0)]
    return emitter.emit_value(family + name, inst.type, emitter.get_uint_id(MemoryScope.SUBGROUP), *operands)


def _is_lane_count(fold: Inst) -> bool:
    """Return whether `fold` sums ones and zeros, which a ballot computes faster."""
    term = fold.operand
    if fold.wave_fold.combiner is not Combiner.ADD or term.op is not ops.SELECT:
        return False
    return term.if_true is make_uint(1) and term.if_false is make_uint(0)


@register_handler(ops.PRINT)
def _emit_print(emitter: Emitter, inst: Inst) -> None:
    emitter.emit_print(inst.format_string, emitter.get_ids(inst.arguments))
