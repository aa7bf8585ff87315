"""Reads and writes of shared memory and buffers, with their checks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from coopdsl.diagnostics import format_count
from coopdsl.ir import Inst, get_base_pointer, get_pointer_type, ops, types
from coopdsl.ir.enums import AddressSpace, MemoryScope
from coopdsl.ir.layout import get_array_stride
from coopdsl.runtime.reference.clocks import get_access_kind, get_invocation, get_serial
from coopdsl.runtime.reference.dispatch import get_source_locations
from coopdsl.runtime.reference.frame import ACCESS_KIND_BY_SCOPE, Frame
from coopdsl.runtime.reference.races import Race
from coopdsl.runtime.reference.stats import MemoryTraffic, count_bank_conflicts
from coopdsl.runtime.reference.storage import ADDRESS_BITS, MemoryPointer, StorageView
from coopdsl.runtime.reference.values import (
    UINT_DTYPE_BY_SIZE,
    LaneArray,
    LaneIndex,
    LaneValue,
    append_axes,
    find_unsigned_max,
    get_element,
    get_lane_dtype,
    select_active,
    select_where,
    view_as_unsigned,
)

_SCOPE_BY_ACCESS_KIND = frozendict({kind: scope for scope, kind in ACCESS_KIND_BY_SCOPE.items()})


class MemoryAccess:
    """An access to scalars of `size` bytes at `offsets` in `view`. `scope` is set for a matrix access."""

    def __init__(
        self,
        frame: Frame,
        inst: Inst,
        view: StorageView,
        offsets: LaneArray,
        active: LaneArray,
        size: int,
        scope: MemoryScope | None = None,
    ) -> None:
        self.frame, self.inst, self.view, self.size, self.scope = frame, inst, view, size, scope
        self.active = append_axes(active, offsets.ndim)
        self.offsets = offsets
        self.has_out_of_bounds_lanes = False
        if view.size < size or find_unsigned_max(offsets) > view.size - size:
            self._check_bounds()
        if get_pointer_type(inst.pointer).space is AddressSpace.PHYSICAL:
            self._check_alignment()
        self.index = self.offsets >> size.bit_length() - 1
        if view.pitch and frame.shape[0] > 1:
            self.index = self.index + append_axes(frame.group_index, offsets.ndim) * (view.pitch // size)

    def read_scalars(self, dtype: np.dtype[Any]) -> LaneValue:
        view, storage = self.view, self.view.storage
        if view.size < self.size:
            return LaneValue(np.zeros(self.index.shape, dtype))
        value = LaneValue(view.get_typed_array(dtype).take(self.index))
        if not storage.clocks:
            return value
        units = storage.get_unit_indices(view, self.index, self.size)
        assert storage.history
        pitch = view.pitch // storage.unit_size if len(self.offsets) < len(units) else 0
        if race := storage.history.record_read(units, self.active[..., None], self.begin_access(units.ndim), pitch):
            self._report_race(race)
        if storage.poison is not None:
            value.poison = self._compute_poison(storage.poison.take(units))
        return value

    def require_initialised(self) -> None:
        storage = self.view.storage
        units = storage.get_unit_indices(self.view, self.index, self.size)
        if storage.poison is not None:
            self.frame.require_initialised(
                self.inst, LaneValue(self.index, self._compute_poison(storage.poison.take(units))), "is updated"
            )

    def write_scalars(self, value: LaneValue) -> None:
        storage, size = self.view.storage, self.size
        assert storage.clocks, "`ModuleAnalysis` did not mark this storage as written"
        poison = [value.poison] if value.poison is not None and storage.is_shared else []
        index, accessors, bits, *poison = select_active(
            self.active, self.index, self.begin_access(self.index.ndim), view_as_unsigned(value.data), *poison
        )
        if not len(index):
            return
        memory = self.view.get_typed_array(UINT_DTYPE_BY_SIZE[size])
        before = memory.take(index)
        memory[index] = bits
        after = memory.take(index)
        units = storage.get_unit_indices(self.view, index, size)
        units_per_scalar, unit_dtype = units.shape[1], UINT_DTYPE_BY_SIZE[storage.unit_size]
        changes, overwritten = (array.view(unit_dtype) != bits.view(unit_dtype) for array in (before, after))
        assert storage.history
        if race := storage.history.record_write(
            units.ravel(), accessors.repeat(units_per_scalar), changes, overwritten
        ):
            earlier_values = after if get_serial(race.earlier) == get_serial(race.later) else before
            declared_dtype = get_lane_dtype(types.find_element_type(self._get_declared_element()[0]) or types.BOOL)
            dtype = declared_dtype if declared_dtype.itemsize == size > 1 else value.data.dtype
            self._report_race(
                race, *(array.view(dtype)[race.access_index // units_per_scalar] for array in (bits, earlier_values))
            )
        if storage.poison is not None:
            storage.poison[units] = poison[0][:, None] if poison else 0

    def record_atomic(self, index: LaneArray, accessors: LaneArray) -> None:
        """Check an atomic for races, and mark its target initialised. `index` and `accessors` are flat."""
        storage = self.view.storage
        units = storage.get_unit_indices(self.view, index, self.size)
        assert storage.history
        if race := storage.history.record_atomic(units.ravel(), accessors.repeat(units.shape[1])):
            self._report_race(race)
        if storage.poison is not None:
            storage.poison[units] = 0

    def begin_access(self, axis_count: int) -> LaneArray:
        """Allocate this access's serial number, and return its accessor ids with `axis_count` axes."""
        clocks = self.view.storage.clocks
        assert clocks
        clocks.allocate_serial(self.inst, ACCESS_KIND_BY_SCOPE[self.scope])
        return append_axes(self.frame.get_accessor_ids(self.scope), axis_count)

    def _compute_poison(self, unit_poison: LaneArray) -> LaneArray | None:
        if not np.count_nonzero(unit_poison):
            return None
        poison = np.where(unit_poison.min(axis=-1) < 0, -1, unit_poison.max(axis=-1))
        return self.frame.poison_uninitialised(self.inst, poison, self.active, self.offsets // self._get_element_size())

    def _get_declared_element(self) -> tuple[types.Type, types.DataLayout]:
        """Return the declared element type and layout of the accessed array. Diagnostics count in these elements."""
        pointer = self.inst.pointer
        root = get_base_pointer(pointer)
        buffer = root.handle.type if root.op is ops.BUFFER_DATA else None
        if isinstance(buffer, types.Buffer) and buffer.kind == "structured":
            return buffer.element, buffer.layout
        while (
            get_pointer_type(root).space is not AddressSpace.SHARED and pointer is not root and pointer.base is not root
        ):
            pointer = pointer.base
        return get_pointer_type(pointer).pointee, get_pointer_type(pointer).layout or types.SCALAR_LAYOUT

    def _get_element_size(self) -> int:
        return get_array_stride(*self._get_declared_element()) or self.size

    def _describe_access(self, index: LaneIndex) -> str:
        return f"{self.frame.describe_invocation(index)} {_get_access_verbs(self.inst)[0]}"

    def _check_bounds(self) -> None:
        frame, view = self.frame, self.view
        is_out_of_bounds = (self.offsets < 0) | (self.offsets > view.size - self.size)
        if (index := frame.find_first_active(is_out_of_bounds, self.active)) is not None:
            element_size = self._get_element_size()
            element = int(get_element(self.offsets, index)) // element_size
            notes = [f"it is row {index[3]}, column {index[4]} of the matrix"] if self.scope else []
            frame.report_fault(
                "out-of-bounds",
                self.inst,
                f"{self._describe_access(index)} element {element} of `{view.name}`, "
                f"which has {format_count(view.size // element_size, 'element')}",
                "this is out of bounds",
                notes=[*notes, f"that is byte {get_element(self.offsets, index)} of {view.size}"],
            )
            self.active, self.has_out_of_bounds_lanes = self.active & ~is_out_of_bounds, True
        self.offsets = np.where(is_out_of_bounds, 0, self.offsets)

    def _check_alignment(self) -> None:
        if (index := self.frame.find_first_active(self.offsets & self.size - 1 != 0, self.active)) is not None:
            message = (
                f"{self._describe_access(index)} {self.size} bytes at byte {get_element(self.offsets, index)} "
                f"of `{self.view.name}`, which is not a multiple of {self.size}"
            )
            self.frame.report_fault("misaligned", self.inst, message)

    def _report_race(self, race: Race, later_value: object = None, earlier_value: object = None) -> None:
        """For a write, `later_value` is the value being written and `earlier_value` the one that it replaces."""
        dispatch, view, storage = self.frame.dispatch, self.view, self.view.storage
        assert storage.clocks
        earlier_inst = storage.clocks.get_access_site(get_serial(race.earlier))
        if dispatch.is_suppressed("data-race", earlier_inst):
            return
        byte = race.unit * storage.unit_size - view.start
        location = f"element {(byte % view.pitch if view.pitch else byte) // self._get_element_size()} of `{view.name}`"
        earlier_accessor, later_accessor = (
            dispatch.describe_invocation(get_invocation(record), _SCOPE_BY_ACCESS_KIND[get_access_kind(record)])
            for record in (race.earlier, race.later)
        )
        verb, past_verb = _get_access_verbs(self.inst)[0], _get_access_verbs(earlier_inst)[1]
        value_text = "" if later_value is None else f" {later_value!s} to"
        past_verb += f" {earlier_value!s} to" if past_verb == "wrote" and earlier_value is not None else ""
        earlier_span = get_source_locations(earlier_inst)[0]
        line = f" on line {earlier_span[0].get_position(earlier_span[1])[0]}" if earlier_span[0].text else ""
        note = "any invocation in a matrix's scope may load or store any of its elements"
        self.frame.report_fault(
            "data-race",
            self.inst,
            f"data race: {later_accessor} {verb}{value_text} {location}, and {earlier_accessor} {past_verb} it{line}",
            f"{later_accessor} {verb} here",
            labels=[(earlier_span, f"{earlier_accessor} {past_verb} it here")],
            notes=[note] if get_access_kind(race.earlier | race.later) else [],
            help=self._get_race_help(race),
        )

    def _get_race_help(self, race: Race) -> str:
        size = self.frame.dispatch.padded_invocation_count
        if get_invocation(race.earlier) // size != get_invocation(race.later) // size:
            return "no barrier orders two workgroups: give each its own elements, or use atomics"
        if get_serial(race.earlier) == get_serial(race.later):
            return "give each writer its own element, or use atomics"
        barrier = "Group" if self.view.storage.is_shared else "All"
        return f"put `{barrier}MemoryBarrierWithGroupSync()` between the two accesses"


def _get_access_verbs(access: Inst) -> tuple[str, str]:
    """Return the present and past tense of the verb for `access`."""
    if access.op is ops.ATOMIC:
        return "atomically updates", "atomically updated"
    return ("writes", "wrote") if access.op in ops.WRITES_THROUGH_POINTER else ("reads", "read")


def resolve_targets(
    frame: Frame, inst: Inst, pointer: MemoryPointer, active: LaneArray
) -> Iterator[tuple[StorageView, LaneArray, LaneArray]]:
    """Yield each view that `pointer` addresses, the offsets in it, and the mask of the invocations that use it."""
    if pointer.view:
        yield pointer.view, pointer.offset, active
        return
    views = frame.dispatch.views
    lane_view_numbers = pointer.offset + (1 << ADDRESS_BITS - 1) >> ADDRESS_BITS
    view_numbers = (
        np.unique(select_active(active, lane_view_numbers)[0])
        if lane_view_numbers.size > 1
        else lane_view_numbers.ravel()
    )
    for view_number in view_numbers.tolist():
        view_mask = active if len(view_numbers) == 1 else active & (lane_view_numbers == view_number)
        view = views[view_number - 1] if 0 < view_number <= len(views) else None
        if view and (view.storage.clocks or inst.op not in ops.WRITES_THROUGH_POINTER):
            yield view, pointer.offset - view.address, view_mask
            continue
        index = frame.find_first_active(view_mask, view_mask) or ()
        address = int(get_element(pointer.offset, index)) % (1 << 64)
        description = (
            "a null pointer" if not view_number else f"the address {address:#x}, which is outside every argument array"
        )
        description = f"a pointer to write to `{view.name}`, which is read-only" if view else description
        frame.report_fault("out-of-bounds", inst, f"{frame.describe_invocation(index)} uses {description}")


def read_memory(
    frame: Frame,
    inst: Inst,
    pointer: MemoryPointer,
    element_offsets: LaneArray,
    active: LaneArray,
    dtype: np.dtype[Any],
    scope: MemoryScope | None = None,
) -> LaneValue:
    """Read the scalars at `element_offsets` bytes from `pointer`. A suppressed out-of-bounds read gives 0."""
    result, invocation_mask = None, active if pointer.view else _reduce_to_invocation_mask(active)
    for view, offset, view_mask in resolve_targets(frame, inst, pointer, invocation_mask):
        access_mask = active if view_mask is invocation_mask else append_axes(view_mask, active.ndim) & active
        access = MemoryAccess(
            frame,
            inst,
            view,
            append_axes(offset, element_offsets.ndim) + element_offsets,
            access_mask,
            dtype.itemsize,
            scope,
        )
        value = access.read_scalars(dtype)
        if view_mask is not invocation_mask or access.has_out_of_bounds_lanes:
            value = select_where(access.active, value, result or LaneValue(np.zeros_like(element_offsets, dtype)))
        result = value
    return result or LaneValue(np.zeros_like(element_offsets, dtype))


def write_memory(
    frame: Frame,
    inst: Inst,
    pointer: MemoryPointer,
    element_offsets: LaneArray,
    active: LaneArray,
    value: LaneValue,
    scope: MemoryScope | None = None,
) -> None:
    for view, offset, view_mask in resolve_targets(
        frame, inst, pointer, active if pointer.view else _reduce_to_invocation_mask(active)
    ):
        access_mask = active if pointer.view else append_axes(view_mask, active.ndim) & active
        offsets = append_axes(offset, element_offsets.ndim) + element_offsets
        MemoryAccess(frame, inst, view, offsets, access_mask, value.data.itemsize, scope).write_scalars(value)


def _reduce_to_invocation_mask(active: LaneArray) -> LaneArray:
    return active if active.ndim == 3 else np.asarray(active.any(axis=tuple(range(3, active.ndim))))


def record_traffic(
    frame: Frame,
    inst: Inst,
    pointer: MemoryPointer,
    element_offsets: LaneArray,
    active: LaneArray,
    width: int,
    scope: MemoryScope | None = None,
) -> None:
    """Count accesses of `width` bytes. The last axis of `element_offsets` is in issue order."""
    stats = frame.dispatch.stats
    assert stats
    for view, offset, view_mask in resolve_targets(frame, inst, pointer, _reduce_to_invocation_mask(active)):
        accessors = frame.get_accessor_ids(scope)[..., None]
        access_mask = append_axes(view_mask, 4) & append_axes(active, 4)
        starts, access_mask, _ = np.broadcast_arrays(offset[..., None] + element_offsets, access_mask, accessors)
        traffic = stats.shared if view.pitch else stats.buffers.setdefault(view.name, MemoryTraffic())
        if inst.op in ops.READS_THROUGH_POINTER:
            traffic.reads[width] += int(access_mask.sum())
        if inst.op in ops.WRITES_THROUGH_POINTER:
            traffic.writes[width] += int(access_mask.sum())
        if view.pitch:
            requests = [array if scope else array.swapaxes(2, 3) for array in (starts, access_mask)]
            starts, access_mask = (array.reshape(-1, array.shape[3]) for array in requests)
            stats.counts["bank_conflicts"] += count_bank_conflicts(starts, access_mask, width)
