"""Rewrites ops to the built-in functions that every OpenCL driver with subgroups has.

A driver without cl_khr_fp16 compiles core instructions on `half` but has no functions for it, and a vector conversion
is a function.
"""

from coopdsl.analysis.data_flow import DataFlow
from coopdsl.analysis.uniformity import Uniformity
from coopdsl.ir import Inst, Module, Value, make_number, make_uint, make_zero, ops, walk_block
from coopdsl.ir.attributes import Builtin, Combiner, GroupOperation, VoteKind, WaveFold
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import BOOL, F16, F32, I32, U32, Vector, find_element_type, get_element_type
from coopdsl.spirv.legalise.small_floats import emit_widened_op
from coopdsl.target.context import PassContext
lazy from coopdsl.ir.saturation import convert_saturating

_WAVE_OPS = (ops.WAVE_FOLD, ops.WAVE_FIRST, ops.WAVE_SHUFFLE, ops.WAVE_VOTE, ops.WAVE_ELECT)
_CORE_INSTRUCTION_OPS = (
    ops.ADD,
    ops.SUB,
    ops.MUL,
    ops.DIV,
    ops.REM,
    ops.NEG,
    ops.EQ,
    ops.NE,
    ops.LT,
    ops.LE,
    ops.GT,
    ops.GE,
)
# The identity elements of the combiners that have no `OpGroup` instruction.
_IDENTITIES = frozendict({Combiner.MUL: 1, Combiner.AND: -1, Combiner.OR: 0, Combiner.XOR: 0})


def legalise_for_opencl(module: Module, context: PassContext) -> bool:
    """Wave ops that every lane of the subgroup reaches are rewritten to those with an `OpGroup` instruction."""
    wave_ops = [inst for inst in walk_block(module.entry.body) if inst.op in _WAVE_OPS]
    uniformity = Uniformity(module, DataFlow(module.entry)) if wave_ops else None
    converged = {inst for inst in wave_ops if uniformity and uniformity.is_converged(inst, MemoryScope.SUBGROUP)}
    converged_ops = context.full_subgroup_ops

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        if inst.op in _WAVE_OPS:
            return _WaveLegaliser(builder, converged_ops if inst in converged else None).legalise_op(inst)
        if inst.op is ops.ABS and get_element_type(inst.type).is_signed:
            # OpenCL's `abs` of the minimum integer is undefined.
            negated = builder.apply_op(ops.SUB, make_zero(inst.type), inst.operand)
            return builder.apply_op(ops.MAX, inst.operand, negated)
        is_function = (
            inst.op.is_elementwise and inst.op.typing is not ops.Typing.OTHER and inst.op not in _CORE_INSTRUCTION_OPS
        )
        if is_function and find_element_type(inst.args[0].type) is F16:
            return emit_widened_op(builder, inst, [F16], F32)
        return None

    has_changed = rewrite_function(module.entry, rewrite_instruction)
    return rewrite_function(module.entry, _convert_half_vector) or has_changed


def _convert_half_vector(builder: Builder, inst: Inst) -> Value | None:
    type = inst.type
    if (
        inst.op is ops.CONVERT
        and isinstance(type, Vector)
        and F16 in (type.element, get_element_type(inst.operand.type))
    ):
        return builder.emit_construct(
            type,
            [builder.emit_convert(component, type.element) for component in builder.extract_components(inst.operand)],
        )
    return None


class _WaveLegaliser:
    """`converged_ops` collects the emitted wave ops. It is None if some lanes may be inactive."""

    def __init__(self, builder: Builder, converged_ops: set[Inst] | None) -> None:
        self.builder = builder
        self.converged_ops = converged_ops

    def emit_wave_op(self, op: ops.Op, args: list[Value], attr: object = None) -> Value:
        inst = self.builder.append_op(op, args[0].type, args, attr)
        if self.converged_ops is not None:
            self.converged_ops.add(inst)
        return inst

    def emit_builtin(self, builtin: Builtin) -> Value:
        return self.builder.emit_op(ops.BUILTIN, U32, [], builtin)

    def legalise_op(self, inst: Inst) -> Value | None:
        builder = self.builder
        if inst.op is ops.WAVE_ELECT:
            lane = None if self.converged_ops is None else self.emit_builtin(Builtin.SUBGROUP_LOCAL_INVOCATION_ID)
            return lane and builder.apply_op(ops.EQ, lane, make_uint(0))
        value = inst.operand
        if inst.op is not ops.WAVE_VOTE:
            fold = inst.wave_fold if inst.op is ops.WAVE_FOLD else None
            indices = [inst.index] if inst.op is ops.WAVE_SHUFFLE else []
            components = [
                self.emit_scalar_op(inst.op, component, indices, fold)
                for component in builder.extract_components(value)
            ]
            return builder.emit_construct(inst.type, components)
        if inst.vote_kind is not VoteKind.ALL_EQUAL:
            return self.emit_wave_op(inst.op, [value], inst.vote_kind)
        all_equal: Value = make_number(BOOL, True)
        for component in builder.extract_components(value):
            all_equal = builder.apply_op(
                ops.AND,
                all_equal,
                builder.apply_op(ops.EQ, component, self.emit_scalar_op(ops.WAVE_FIRST, component, [])),
            )
        return self.emit_wave_op(inst.op, [all_equal], VoteKind.ALL)

    def emit_scalar_op(self, op: ops.Op, value: Value, indices: list[Value], fold: WaveFold | None = None) -> Value:
        """Widen `value` to the 32 or 64 bits that the built-in functions take. `indices` has a shuffle's lane."""
        builder, type = self.builder, get_element_type(value.type)
        if type is BOOL:
            bit = builder.apply_op(ops.SELECT, value, make_uint(1), make_uint(0))
            return builder.apply_op(ops.NE, self.emit_scalar_op(op, bit, indices, fold), make_uint(0))
        if type.bits < 32:
            wide_type = F32 if type.is_float else I32 if type.is_signed else U32
            result = self.emit_scalar_op(op, builder.emit_convert(value, wide_type), indices, fold)
            is_extremum = fold is not None and fold.combiner in (Combiner.MIN, Combiner.MAX)
            if fold and is_extremum and fold.operation is GroupOperation.EXCLUSIVE_SCAN and type.is_integer:
                return convert_saturating(builder, result, type)  # the first lane has the limit of `wide_type`
            return builder.emit_convert(result, type)
        if fold and fold.combiner in _IDENTITIES and self.converged_ops is not None:
            return self.emit_shuffle_reduction(value, fold)
        return self.emit_wave_op(op, [value, *indices], fold)

    def emit_shuffle_reduction(self, value: Value, fold: WaveFold) -> Value:
        builder, current_lane = self.builder, self.emit_builtin(Builtin.SUBGROUP_LOCAL_INVOCATION_ID)
        total = builder.create_variable(value.type, "", make_number(value.type, _IDENTITIES[fold.combiner]))
        with builder.create_counted_loop(self.emit_builtin(Builtin.SUBGROUP_SIZE)) as lane:
            previous = builder.emit_load(total)
            term = self.emit_wave_op(ops.WAVE_SHUFFLE, [value, lane])
            updated = builder.apply_op(ops.BY_NAME[fold.combiner], previous, term)
            if fold.operation is not GroupOperation.REDUCE:
                comparison = ops.LT if fold.operation is GroupOperation.EXCLUSIVE_SCAN else ops.LE
                is_included = builder.apply_op(comparison, lane, current_lane)
                updated = builder.apply_op(ops.SELECT, is_included, updated, previous)
            builder.emit_store(total, updated)
        return builder.emit_load(total)
