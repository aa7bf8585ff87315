"""Built-in values, barriers, subgroup operations and printing."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from coopdsl.ir import Inst, ops, scalars, types
from coopdsl.ir.attributes import Builtin, Combiner, GroupOperation, VoteKind
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import get_element_type
from coopdsl.runtime.reference.arithmetic import REDUCTION_UFUNCS
from coopdsl.runtime.reference.frame import Frame, register_handler
from coopdsl.runtime.reference.values import (
    LaneArray,
    LaneValue,
    append_axes,
    broadcast_trailing_axes,
    get_element,
    make_uniform,
    merge_poison,
    prune_poison,
    select_active,
)


@register_handler(ops.BUILTIN)
def _execute_builtin(frame: Frame, inst: Inst) -> LaneValue:
    if frame.outer:
        outer, map_to_elements = frame.outer
        return LaneValue(map_to_elements(_execute_builtin(outer, inst).data))
    dispatch = frame.dispatch
    index = np.arange(dispatch.padded_invocation_count).reshape(1, dispatch.subgroup_count, dispatch.lane_count)
    size = np.array(dispatch.workgroup_size, np.uint32).reshape(1, 1, 1, 3)
    local = _unflatten_indices(index, dispatch.workgroup_size)
    group = _unflatten_indices(frame.group_index + frame.first_group, dispatch.groups)
    values: dict[Builtin, Callable[[], LaneArray]] = {
        Builtin.LOCAL_INVOCATION_INDEX: lambda: index,
        Builtin.LOCAL_INVOCATION_ID: lambda: local,
        Builtin.WORKGROUP_ID: lambda: group,
        Builtin.GLOBAL_INVOCATION_ID: lambda: group * size + local,
        Builtin.WORKGROUP_SIZE: lambda: size,
        Builtin.NUM_WORKGROUPS: lambda: np.reshape(dispatch.groups, (1, 1, 1, 3)),
        Builtin.SUBGROUP_LOCAL_INVOCATION_ID: lambda: index[:, :1],
        Builtin.SUBGROUP_ID: lambda: index[:, :, :1] // dispatch.lane_count,
        Builtin.SUBGROUP_SIZE: lambda: make_uniform(dispatch.subgroup_size, int),
        Builtin.NUM_SUBGROUPS: lambda: make_uniform(dispatch.subgroup_count, int),
    }
    return LaneValue(values[inst.builtin]().astype(np.uint32))


def _unflatten_indices(index: LaneArray, size: tuple[int, int, int]) -> LaneArray:
    """Return the x, y and z of `index`, each contiguous: NumPy is slow on an innermost axis of length 3."""
    components = np.array([index % size[0], index // size[0] % size[1], index // (size[0] * size[1])], np.uint32)
    return components.transpose(1, 2, 3, 0)


@register_handler(ops.BARRIER)
def _execute_barrier(frame: Frame, inst: Inst) -> None:
    scope, waits, orders_shared, orders_buffers, _ = inst.barrier
    dispatch, batch = frame.dispatch, frame.batch
    if waits:
        frame.require_convergence(inst, scope, "this barrier")
        if dispatch.stats:
            counter = "barriers" if scope is MemoryScope.WORKGROUP else "subgroup_barriers"
            dispatch.stats.counts[counter] += frame.count_active(scope)
    active_groups = frame.get_scope_mask(MemoryScope.WORKGROUP)[:, 0, 0]
    active_subgroups = frame.get_scope_mask(MemoryScope.SUBGROUP)[:, :, 0]
    for clocks in [dispatch.shared_clocks] * orders_shared + [dispatch.buffer_clocks] * orders_buffers:
        if scope is MemoryScope.WORKGROUP:
            np.copyto(clocks.fence_serials[batch], clocks.current_serial, where=active_groups)
        if waits and (scope is MemoryScope.WORKGROUP or dispatch.subgroup_count == 1):
            clocks.order_workgroups(batch, active_groups)
        elif waits:
            clocks.order_subgroups(batch, active_subgroups)


# Subgroup operations, which combine the active lanes


def _broadcast_to_lanes(frame: Frame, data: LaneArray) -> tuple[LaneArray, LaneArray]:
    """Return `data` and the execution mask, both broadcast along the lane axis."""
    mask = append_axes(frame.mask, data.ndim)
    shape = np.broadcast_shapes(data.shape, mask.shape, append_axes(frame.invocation_ids[:1, :1], data.ndim).shape)
    return np.broadcast_to(data, shape), np.broadcast_to(mask, shape)


def _reduce_poison(frame: Frame, value: LaneValue) -> LaneArray | None:
    if value.poison is None:
        return None
    poison, mask = _broadcast_to_lanes(frame, value.poison)
    return prune_poison((poison * mask).max(axis=2, keepdims=True))


def _get_identity(combiner: Combiner, type: types.Scalar) -> Any:
    minimum, maximum = (-np.inf, np.inf) if type.is_float else scalars.get_bounds(type)
    all_ones = -1 if type.is_signed else maximum
    return {Combiner.MUL: 1, Combiner.MIN: maximum, Combiner.MAX: minimum, Combiner.AND: all_ones}.get(combiner, 0)


@register_handler(ops.WAVE_FOLD)
def _execute_wave_fold(frame: Frame, inst: Inst) -> LaneValue:
    (combiner, operation), value, element = inst.wave_fold, frame.values[inst.operand], get_element_type(inst.type)
    data, mask = _broadcast_to_lanes(
        frame, value.data.astype(np.float32) if element in types.SMALL_FLOATS else value.data
    )
    poison = None if value.poison is None else np.multiply(*_broadcast_to_lanes(frame, value.poison))

    def fold_lanes(combine: np.ufunc, values: LaneArray, identity: Any) -> LaneArray:
        scan: LaneArray = combine.accumulate(values, axis=2, dtype=values.dtype)
        if operation is GroupOperation.EXCLUSIVE_SCAN:
            return np.concatenate([np.full_like(scan[:, :, :1], identity), scan[:, :, :-1]], axis=2)
        return scan[:, :, -1:] if operation is GroupOperation.REDUCE else scan

    identity = np.array(_get_identity(combiner, element), data.dtype)
    result = fold_lanes(REDUCTION_UFUNCS[combiner], np.where(mask, data, identity), identity).astype(value.data.dtype)
    return LaneValue(result, None if poison is None else prune_poison(fold_lanes(np.maximum, poison, 0)))


def _read_lane(frame: Frame, value: LaneValue, lane: LaneArray) -> LaneValue:
    def gather_lane(data: LaneArray) -> LaneArray:
        return data if data.shape[2] == 1 else np.take_along_axis(data, append_axes(lane, data.ndim), axis=2)

    return value.map_arrays(gather_lane)


def _find_first_active_lane(frame: Frame) -> LaneArray:
    return np.asarray(frame.mask.argmax(axis=2, keepdims=True))


@register_handler(ops.WAVE_FIRST)
def _execute_wave_first(frame: Frame, inst: Inst) -> LaneValue:
    return _read_lane(frame, frame.values[inst.operand], _find_first_active_lane(frame))


@register_handler(ops.WAVE_SHUFFLE)
def _execute_wave_shuffle(frame: Frame, inst: Inst) -> LaneValue:
    """Reading an inactive lane gives poison, which is a fault only if it is used."""
    requested_lane: LaneValue = frame.values[inst.index]
    lane = np.minimum(requested_lane.data.astype(np.uint32), frame.shape[2] - 1).astype(np.int64)
    value = _read_lane(frame, frame.values[inst.operand], lane)
    is_inactive = (lane != requested_lane.data) | ~_read_lane(frame, LaneValue(frame.mask), lane).data
    undefined = frame.poison_uninitialised(
        inst, -is_inactive.astype(np.int64), frame.mask, requested_lane.data.astype(np.uint32)
    )
    if is_inactive.any():
        value.data = np.where(append_axes(is_inactive, value.data.ndim), np.zeros((), value.data.dtype), value.data)
    return LaneValue(value.data, merge_poison([value.poison, requested_lane.poison, undefined], value.data.shape[3:]))


@register_handler(ops.WAVE_ELECT)
def _execute_wave_elect(frame: Frame, inst: Inst) -> LaneValue:
    return LaneValue(np.arange(frame.shape[2]) == _find_first_active_lane(frame))


@register_handler(ops.WAVE_BALLOT)
def _execute_wave_ballot(frame: Frame, inst: Inst) -> LaneValue:
    value = frame.values[inst.operand]
    votes = np.logical_and(*_broadcast_to_lanes(frame, value.data))[:, :, :128]
    bits = np.packbits(np.pad(votes, ((0, 0), (0, 0), (0, 128 - votes.shape[2]))), axis=2, bitorder="little")
    poison = _reduce_poison(frame, value)
    return LaneValue(
        np.ascontiguousarray(bits).view(np.uint32)[:, :, None],
        None if poison is None else broadcast_trailing_axes(poison, (4,)),
    )


@register_handler(ops.WAVE_VOTE)
def _execute_wave_vote(frame: Frame, inst: Inst) -> LaneValue:
    value = frame.values[inst.operand]
    data = (
        value.data == _read_lane(frame, value, _find_first_active_lane(frame)).data
        if inst.vote_kind is VoteKind.ALL_EQUAL
        else value.data
    )
    votes, mask = _broadcast_to_lanes(frame, data)
    axes = tuple(range(2, votes.ndim))
    result = (votes & mask).any(axis=axes) if inst.vote_kind is VoteKind.ANY else (votes | ~mask).all(axis=axes)
    poison = _reduce_poison(frame, value)
    return LaneValue(np.asarray(result)[:, :, None], None if poison is None else poison.max(axis=axes)[:, :, None])


_FORMAT_SPECIFIER = re.compile(r"%([-+ #0]*\d*(?:\.\d*)?)(?:v[234])?(?:hh|h|ll|l|z)?(ul\b|[%diuoxXeEfFgGaAcp])")


@register_handler(ops.PRINT)
def _execute_print(frame: Frame, inst: Inst) -> None:
    arguments = [frame.require_initialised(inst, frame.values[arg], "is printed") for arg in inst.arguments]
    invocation_indices = np.indices(frame.shape, sparse=True)
    for index in zip(*(axis.tolist() for axis in select_active(frame.mask, *invocation_indices)), strict=True):
        values = [data[tuple(i % size for i, size in zip(index, data.shape, strict=False))] for data in arguments]
        frame.dispatch.print_buffer.append(
            (int(get_element(frame.invocation_ids, index)), format_printf(inst.format_string, values))
        )


def format_printf(format: str, values: list[Any]) -> str:
    """Format like C's printf. As in Vulkan, a vector's components are separated by commas."""
    remaining = iter(values)

    def expand_specifier(match: re.Match[str]) -> str:
        flags, kind = match[1], match[2][0]
        value = None if kind == "%" else next(remaining, None)
        if value is None:
            return "%" if kind == "%" else match[0]
        return ", ".join(_format_number(flags, kind, number) for number in np.ravel(value))

    return _FORMAT_SPECIFIER.sub(expand_specifier, format)


def _format_number(flags: str, kind: str, number: Any) -> str:
    if kind in "aA":
        text = re.sub(r"\.?0*p", "p", float(number).hex())
        return text.upper() if kind == "A" else text
    if kind in "eEfFgG":
        return f"%{flags}{kind}" % float(number)
    if number.dtype.kind == "f" and not np.isfinite(number):
        return str(number)
    type = (types.SIGNED if kind in "di" else types.UNSIGNED)[8 if kind == "c" else 8 * number.itemsize]
    return f"%{flags}{kind.replace('p', 'x')}" % scalars.cast_to_type(int(number), type)
