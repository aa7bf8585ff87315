"""The happens-before relation of memory accesses: program order, barriers, and fences with atomics.

An access record is one integer that packs a serial number, the invocation's index in the dispatch, and a kind.
"""

from typing import Any

import numpy as np

from coopdsl.ir import Inst
from coopdsl.runtime.reference.values import LaneArray

# A matrix access is made by unspecified invocations of its scope, and is recorded under the first of them.
BY_INVOCATION, BY_SUBGROUP, BY_WORKGROUP = range(3)
KIND_BITS, INVOCATION_BITS = 2, 33
_SERIAL_SHIFT = KIND_BITS + INVOCATION_BITS
ACCESSOR_MASK = (1 << _SERIAL_SHIFT) - 1  # the invocation and kind bits of a record


def get_access_kind(record: Any) -> Any:
    return record & (1 << KIND_BITS) - 1


def get_invocation(record: Any) -> Any:
    return (record & ACCESSOR_MASK) >> KIND_BITS


def get_serial(record: Any) -> Any:
    return record >> _SERIAL_SHIFT


def pack_records(serial: int, accessors: LaneArray) -> LaneArray:
    return accessors | serial << _SERIAL_SHIFT


class BarrierClocks:
    """The serial number of each workgroup's and subgroup's last barrier on shared memory, or on buffers."""

    def __init__(self, group_count: int, subgroup_count: int, lane_count: int, is_shared: bool) -> None:
        self.subgroup_count, self.lane_count = subgroup_count, lane_count
        self.is_shared = is_shared
        self.access_sites: list[Inst] = []
        self.current_serial = 0
        self.workgroup_barrier_serials = np.zeros(group_count, np.int64)
        self.subgroup_barrier_serials = np.zeros((group_count, subgroup_count), np.int64)
        # A fence followed by an atomic releases a workgroup's accesses. Using an atomic's result acquires them.
        self.fence_serials, self.release_serials = np.zeros(group_count, np.int64), np.zeros(group_count, np.int64)
        self.has_acquired = np.zeros(group_count, bool)
        self.ordered_serial = 0  # every access up to this serial number is ordered before all that follow
        # Like `ordered_serial`, but within one subgroup or workgroup. The key is its invocation count.
        self._ordered_serial_by_scope_size: dict[int, int] = {}
        self._has_workgroup_accesses = False

    def allocate_serial(self, inst: Inst, kind: int) -> int:
        """Return the serial number of a new access by `inst`."""
        self._has_workgroup_accesses |= kind == BY_WORKGROUP
        self.access_sites.append(inst)
        self.current_serial += 1
        return self.current_serial

    def get_access_site(self, serial: int) -> Inst:
        return self.access_sites[serial - 1]

    def order_workgroups(self, batch: slice, mask: LaneArray | bool) -> None:
        np.copyto(self.workgroup_barrier_serials[batch], self.current_serial, where=mask)
        earliest = int(self.workgroup_barrier_serials[batch].min())
        if self.is_shared:
            self.ordered_serial = earliest
        else:
            self._ordered_serial_by_scope_size[self.subgroup_count * self.lane_count] = earliest

    def order_subgroups(self, batch: slice, mask: LaneArray) -> None:
        np.copyto(self.subgroup_barrier_serials[batch], self.current_serial, where=mask)
        self._ordered_serial_by_scope_size[self.lane_count] = int(self.subgroup_barrier_serials[batch].min())

    def find_race_candidates(self, earlier: LaneArray, later: LaneArray) -> LaneArray | None:
        """Return a cheap superset of the mask `compute_race_distance(earlier, later) > 0`, or None if it is empty."""
        candidates: LaneArray = earlier >= self.ordered_serial + 1 << _SERIAL_SHIFT
        if not candidates.any():
            return None
        differences = (earlier ^ later) & ACCESSOR_MASK
        candidates &= (differences | get_access_kind(later)) != 0
        for size, ordered_serial in self._ordered_serial_by_scope_size.items():
            if ordered_serial > self.ordered_serial and not (size == self.lane_count and self._has_workgroup_accesses):
                candidates &= (differences >= (size & -size) << KIND_BITS) | (
                    earlier >= ordered_serial + 1 << _SERIAL_SHIFT
                )
        return candidates if candidates.any() else None

    def compute_race_distance(self, earlier: LaneArray, later: LaneArray) -> LaneArray:
        """Return 0 for ordered accesses; otherwise 1 within a subgroup, 2 within a workgroup, 3 across workgroups."""
        earlier_invocation, later_invocation, serial = (
            get_invocation(earlier),
            get_invocation(later),
            get_serial(earlier),
        )
        earlier_subgroup, subgroup = earlier_invocation // self.lane_count, later_invocation // self.lane_count
        earlier_group, group = earlier_subgroup // self.subgroup_count, subgroup // self.subgroup_count
        kinds = get_access_kind(earlier | later)
        same_group = earlier_group == group
        same_subgroup = (earlier_subgroup == subgroup) & (kinds < BY_WORKGROUP)
        ordered = (serial <= self.ordered_serial) | (earlier_invocation == later_invocation) & (kinds == BY_INVOCATION)
        ordered |= same_group & (serial <= self.workgroup_barrier_serials.take(group))
        ordered |= same_subgroup & (serial <= self.subgroup_barrier_serials.take(subgroup))
        if self.has_acquired.take(group).any():
            ordered |= self.has_acquired.take(group) & (serial <= self.release_serials.take(earlier_group))
        distance: LaneArray = (np.uint8(3) - same_group - same_subgroup) * ~ordered
        return distance
