"""Data race detection: finds conflicting accesses to one location that are not ordered.

Each unit of memory records its last non-atomic write, and witnesses of its reads and of its atomics.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from coopdsl.ir import Inst, get_matrix_type, ops
from coopdsl.runtime.reference.clocks import (
    ACCESSOR_MASK,
    BY_SUBGROUP,
    INVOCATION_BITS,
    BarrierClocks,
    get_access_kind,
    get_invocation,
    get_serial,
    pack_records,
)
from coopdsl.runtime.reference.values import LaneArray, append_axes, select_active

_MAX_LOGGED_UNITS = 1 << 23
_LOG_ENTRY_OVERHEAD = 256  # the fixed cost of a log entry, in units
_MAX_EQUAL_WRITES = 64
_ALL_ACTIVE = np.ones(1, bool)
_NO_INDICES = np.zeros(0, np.int64)


class Race(NamedTuple):
    unit: int
    earlier: int
    later: int
    access_index: int  # of the later access, among those that were checked


class AccessWitnesses:
    """Two witnesses of each unit's reads or atomics: the last, and the one at the greatest race distance from it.

    An access that races with any of those accesses races with a witness. Accesses are logged and merged lazily, because
    a barrier discards most of them before they are queried.
    """

    def __init__(self, clocks: BarrierClocks, unit_count: int) -> None:
        self.clocks = clocks
        self.last_records, self.farthest_records = np.zeros(unit_count, np.int64), np.zeros(unit_count, np.int64)
        self.latest_serial = 0
        self.log: list[tuple[int, LaneArray, int, LaneArray, LaneArray]] = []
        self.logged_unit_count = 0

    def add(self, units: LaneArray, active: LaneArray, accessors: LaneArray, pitch: int = 0) -> None:
        """Log an access. With a `pitch`, each workgroup's units are `pitch` after the previous workgroup's."""
        if self.latest_serial <= self.clocks.ordered_serial:
            self.log, self.logged_unit_count = [], 0
        self.latest_serial = self.clocks.current_serial
        units = units[:1].copy() if pitch else units
        self.log.append((self.latest_serial, units, pitch, active, accessors))
        self.logged_unit_count += units.size + _LOG_ENTRY_OVERHEAD
        if self.logged_unit_count > _MAX_LOGGED_UNITS:
            self.flush_log()

    def flush_log(self) -> tuple[LaneArray, ...]:
        """Merge the log and return both witness arrays, or () if a barrier has ordered every access."""
        if self.latest_serial <= self.clocks.ordered_serial:
            return ()
        for serial, units, pitch, active, accessors in self.log:
            if serial > self.clocks.ordered_serial:
                if pitch:
                    units = units + append_axes(np.arange(len(accessors)) * pitch, units.ndim)
                self._merge_records(*select_active(active, units, pack_records(serial, accessors)))
        self.log, self.logged_unit_count = [], 0
        return self.last_records, self.farthest_records

    def split_units(self, factor: int) -> None:
        self.flush_log()
        self.last_records, self.farthest_records = (
            np.repeat(self.last_records, factor),
            np.repeat(self.farthest_records, factor),
        )

    def _merge_records(self, units: LaneArray, records: LaneArray) -> None:
        candidates = self.last_records.take(units), self.farthest_records.take(units)
        # With repeated indices NumPy keeps the last assignment, so these store each unit's first and last record.
        self.farthest_records[units[::-1].copy()] = records[::-1].copy()
        self.last_records[units] = records
        is_last = self.last_records.take(units) == records
        for candidate in candidates:
            if (may_race := self.clocks.find_race_candidates(candidate, records)) is not None:
                positions = np.flatnonzero(may_race & is_last)
                candidate_units, last, candidate_records = units[positions], records[positions], candidate[positions]
                is_farther = self.clocks.compute_race_distance(
                    candidate_records, last
                ) > self.clocks.compute_race_distance(self.farthest_records.take(candidate_units), last)
                self.farthest_records[candidate_units[is_farther]] = candidate_records[is_farther]


class AccessHistory:
    """The accesses to one buffer or shared variable. Each is recorded under `clocks.current_serial`."""

    def __init__(self, clocks: BarrierClocks, unit_count: int) -> None:
        self.clocks = clocks
        self.write_records = np.zeros(unit_count, np.int64)
        self.latest_write_serial = 0
        self.reads, self.atomics = AccessWitnesses(clocks, unit_count), AccessWitnesses(clocks, unit_count)
        self.equal_writes: deque[tuple[int, LaneArray, LaneArray]] = deque(maxlen=_MAX_EQUAL_WRITES)

    def split_units(self, factor: int) -> None:
        self.write_records = np.repeat(self.write_records, factor)
        self.reads.split_units(factor)
        self.atomics.split_units(factor)
        for position, (serial, units, records) in enumerate(list(self.equal_writes)):
            subunits = (units[:, None] * factor + np.arange(factor)).ravel()
            self.equal_writes[position] = serial, subunits, np.repeat(records, factor)

    def record_read(self, units: LaneArray, active: LaneArray, accessors: LaneArray, pitch: int) -> Race | None:
        """Record a read and return its first race. The arrays broadcast; for `pitch`, see `AccessWitnesses.add`."""
        self.reads.add(units, active, accessors, pitch)
        atomics, writes = self.atomics.flush_log(), self._get_pending_writes()
        if not atomics and not writes:
            return None
        units, records = select_active(active, units, pack_records(self.clocks.current_serial, accessors))
        if writes:
            earlier = self.write_records.take(units)
            racing = self._find_unordered(earlier, records)
            if len(racing):
                racing = racing[~self._has_equal_write(units[racing], earlier[racing], records[racing])]
                if len(racing):
                    return _get_first_race(racing, units, earlier, records)
        return self._find_race(atomics, units, records)

    def record_atomic(self, units: LaneArray, accessors: LaneArray) -> Race | None:
        """Record an atomic and return its first race. The arrays are flat."""
        self.atomics.add(units, _ALL_ACTIVE, accessors)
        return self._find_race(
            self._get_pending_writes() + self.reads.flush_log(),
            units,
            pack_records(self.clocks.current_serial, accessors),
        )

    def record_write(
        self, units: LaneArray, accessors: LaneArray, changes: LaneArray, overwritten: LaneArray
    ) -> Race | None:
        """Record a write and return its first race. The arrays are flat.

        `changes` marks where the written value differs from memory before the write, and `overwritten` where it differs
        from memory after the write.
        """
        records, race = pack_records(self.clocks.current_serial, accessors), None
        if self._get_pending_writes():
            earlier = self.write_records.take(units)
            racing = self._find_unordered(earlier, records)
            if len(racing):
                race = _get_first_race(racing[changes[racing]], units, earlier, records)
                racing_records = np.concatenate([earlier[racing], records[racing]])
                self.equal_writes.append((self.clocks.current_serial, np.tile(units[racing], 2), racing_records))
        race = race or self._find_race(self.reads.flush_log() + self.atomics.flush_log(), units, records)
        self.write_records[units] = records
        self.latest_write_serial = self.clocks.current_serial
        stored_records = self.write_records.take(units)
        if (is_superseded := stored_records != records).any():
            self.equal_writes.append((self.clocks.current_serial, units[is_superseded], records[is_superseded]))
        return race or _get_first_race(np.flatnonzero(overwritten), units, stored_records, records)

    def _get_pending_writes(self) -> tuple[LaneArray, ...]:
        return (self.write_records,) if self.latest_write_serial > self.clocks.ordered_serial else ()

    def _find_race(self, record_tables: tuple[LaneArray, ...], units: LaneArray, records: LaneArray) -> Race | None:
        for table in record_tables:
            earlier = table.take(units)
            if race := _get_first_race(self._find_unordered(earlier, records), units, earlier, records):
                return race
        return None

    def _find_unordered(self, earlier: LaneArray, later: LaneArray) -> LaneArray:
        """Return the indices at which the records `earlier` and `later` are unordered."""
        may_race = self.clocks.find_race_candidates(earlier, later)
        if may_race is None:
            return _NO_INDICES
        positions = np.flatnonzero(may_race)
        if get_access_kind(int(later[0])):
            positions = positions[~self._is_in_place_update(earlier[positions], later[positions])]
        unordered: LaneArray = positions[self.clocks.compute_race_distance(earlier[positions], later[positions]) > 0]
        return unordered

    def _is_in_place_update(self, earlier: LaneArray, later: LaneArray) -> LaneArray:
        """Return the mask of matrix access pairs that are exempt from race detection.

        A subgroup or workgroup may store a matrix over one that it loaded or stored; in shared memory, both must have
        the same distribution key. A subgroup may also load a matrix that it stored with the same key.
        """
        inst = self.clocks.get_access_site(self.clocks.current_serial)
        is_store = inst.op in ops.WRITES_THROUGH_POINTER
        is_in_place: LaneArray = ((earlier ^ later) & ACCESSOR_MASK == 0) & (
            is_store or get_access_kind(int(later[0])) == BY_SUBGROUP
        )
        if self.clocks.is_shared or not is_store:
            serials = get_serial(earlier)
            for serial in np.unique(serials[is_in_place]).tolist():
                if _get_distribution_key(self.clocks.get_access_site(serial)) != _get_distribution_key(inst):
                    is_in_place &= serials != serial
        return is_in_place

    def _has_equal_write(self, units: LaneArray, earlier: LaneArray, later: LaneArray) -> LaneArray:
        """Return whether each read is ordered after a write of the same value as the write that it races with."""
        has_equal_write = np.zeros(len(units), bool)
        recent = [entry for entry in self.equal_writes if entry[0] > self.clocks.ordered_serial]
        if not recent:
            return has_equal_write
        write_units, write_records = (np.concatenate([entry[field] for entry in recent]) for field in (1, 2))
        for scope_size in (1, self.clocks.lane_count, self.clocks.lane_count * self.clocks.subgroup_count):
            keys = write_units << INVOCATION_BITS | get_invocation(write_records) // scope_size
            order = np.argsort(keys, kind="stable")
            read_keys = units << INVOCATION_BITS | get_invocation(later) // scope_size
            nearest = order[np.searchsorted(keys[order], read_keys, side="right") - 1]
            is_current = self.clocks.compute_race_distance(write_records[nearest], earlier) > 0
            is_current |= get_serial(write_records[nearest]) == get_serial(earlier)
            has_equal_write |= (
                (keys[nearest] == read_keys)
                & is_current
                & (self.clocks.compute_race_distance(write_records[nearest], later) == 0)
            )
        return has_equal_write


def _get_first_race(racing: LaneArray, units: LaneArray, earlier: LaneArray, later: LaneArray) -> Race | None:
    if not len(racing):
        return None
    position = int(racing[0])
    return Race(int(units[position]), int(earlier[position]), int(later[position]), position)


def _get_distribution_key(access: Inst) -> object:
    """Matrix accesses with equal keys assign each element to the same invocation."""
    matrix = access.stored_value if access.op in ops.WRITES_THROUGH_POINTER else access
    layout = access.matrix_access.layout if access.op in (ops.MAT_LOAD, ops.MAT_STORE) else None
    return get_matrix_type(matrix), layout
