"""Abstract evaluation of subgroup operations."""

from collections.abc import Callable, Sequence
from itertools import accumulate
lazy from typing import Any

from coopdsl.checks.abstract.values import (
    EXACT,
    MAY_VARY,
    UNKNOWN_KIND,
    UNKNOWN_VALUE,
    AbstractComposite,
    AbstractValue,
    ActiveInvocations,
    apply_unknown_function,
    create_abstract_value,
    get_scalar_function,
)
from coopdsl.ir import Inst, ops
from coopdsl.ir.attributes import Combiner, GroupOperation, VoteKind
from coopdsl.ir.types import Scalar

_VOTES: frozendict[VoteKind, Callable[[list[Any]], bool]] = frozendict(
    {VoteKind.ALL: all, VoteKind.ANY: any, VoteKind.ALL_EQUAL: lambda keys: len(set(keys)) == 1}
)


def evaluate_wave_op(
    inst: Inst,
    operands: Sequence[AbstractComposite],
    active: ActiveInvocations,
    subgroup_size: int,
    is_mask_input_dependent: bool,
) -> AbstractComposite:
    """`is_mask_input_dependent` is whether inputs may deactivate some of `active`."""
    op, subgroups = inst.op, group_by_scope_instance(active, subgroup_size).values()
    leaders = [members[0] for members in subgroups for _ in members]
    if op is ops.WAVE_ELECT:
        return create_abstract_value(
            MAY_VARY if is_mask_input_dependent else EXACT, active, list(map(int.__eq__, active, leaders, strict=False))
        )
    value = operands[0]
    if not isinstance(value, AbstractValue):
        value = apply_unknown_function(value, active)
    if op is ops.WAVE_SHUFFLE:
        lane_index = operands[1]
        if not isinstance(lane_index, AbstractValue) or lane_index.kind is not EXACT:
            return UNKNOWN_VALUE
        sources = [
            invocation - invocation % subgroup_size + key
            for invocation, key in zip(active, lane_index.get_keys(active), strict=True)
        ]
        return (
            create_abstract_value(value.kind, active, value.get_keys(sources), value.multiple)
            if {*sources} <= {*active}
            else UNKNOWN_VALUE
        )
    if op is ops.WAVE_FIRST and not is_mask_input_dependent:
        return create_abstract_value(value.kind, active, value.get_keys(leaders), value.multiple)
    if value.kind is EXACT and not is_mask_input_dependent and _is_modelled(inst):
        return create_abstract_value(
            EXACT, active, [key for members in subgroups for key in _combine_keys(inst, value.get_keys(members))]
        )
    if op is ops.WAVE_FOLD and inst.wave_fold.operation is not GroupOperation.REDUCE:
        is_prefix_sum = inst.wave_fold.combiner is Combiner.ADD
        return create_abstract_value(MAY_VARY, active, list(active)) if is_prefix_sum else UNKNOWN_VALUE
    if len(subgroups) > 1 and (is_mask_input_dependent or value.kind is UNKNOWN_KIND):
        return UNKNOWN_VALUE
    keys = [hash(tuple(value.get_keys(members))) for members in subgroups]
    return create_abstract_value(
        MAY_VARY, active, [key for key, members in zip(keys, subgroups, strict=True) for _ in members]
    )


def group_by_scope_instance(active: ActiveInvocations, instance_size: int) -> dict[int, list[int]]:
    """Group `active` by scope instance, where an instance is `instance_size` consecutive invocations."""
    instances: dict[int, list[int]] = {}
    for invocation in active:
        instances.setdefault(invocation // instance_size, []).append(invocation)
    return instances


def _is_modelled(inst: Inst) -> bool:
    if inst.op is ops.WAVE_FOLD:
        combiner, operation = inst.wave_fold
        has_identity = combiner in (Combiner.ADD, Combiner.MUL)
        return isinstance(inst.type, Scalar) and (operation is not GroupOperation.EXCLUSIVE_SCAN or has_identity)
    return inst.op is ops.WAVE_VOTE


def _combine_keys(inst: Inst, keys: list[Any]) -> list[Any]:
    if inst.op is ops.WAVE_VOTE:
        return [_VOTES[inst.vote_kind](keys)] * len(keys)
    assert isinstance(inst.type, Scalar)
    combiner, operation = inst.wave_fold
    prefixes = list(accumulate(keys, get_scalar_function(ops.BY_NAME[combiner], inst.type, inst.type)))
    if operation is GroupOperation.EXCLUSIVE_SCAN:
        return [int(combiner is Combiner.MUL), *prefixes[:-1]]
    return prefixes[-1:] * len(keys) if operation is GroupOperation.REDUCE else prefixes
