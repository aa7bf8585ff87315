"""The storage of buffers and shared memory, and pointers into it."""

from math import gcd
from typing import Any, NamedTuple

import numpy as np

from coopdsl.ir import Inst
from coopdsl.runtime.reference.clocks import BarrierClocks
from coopdsl.runtime.reference.races import AccessHistory
from coopdsl.runtime.reference.values import UNINITIALISED, LaneArray, LaneValue

ADDRESS_BITS = 40  # an address is `(view number << ADDRESS_BITS) + signed byte offset`


class Storage:
    """One allocation, or a shared variable's copies for a batch of workgroups. It is read-only if `clocks` is None.

    `history` and `poison` have one entry for each unit of `unit_size` bytes, the narrowest access so far.
    """

    def __init__(self, data: LaneArray, clocks: BarrierClocks | None) -> None:
        self.data = data
        self.clocks = clocks
        self.is_shared = bool(clocks and clocks.is_shared)
        self.unit_size = 0
        self.history: AccessHistory | None = None
        self.poison: LaneArray | None = None

    def get_unit_indices(self, view: StorageView, index: LaneArray, size: int) -> LaneArray:
        """Return the indices of the units that the scalars at `index` cover, along a new last axis."""
        if size != self.unit_size or view.start % size:
            self._refine_unit_size(gcd(size, view.start))
        count = size // self.unit_size
        if count == 1:
            return (index + view.start // size if view.start else index)[..., None]
        units: LaneArray = (index * count + view.start // self.unit_size)[..., None] + np.arange(count)
        return units

    def _refine_unit_size(self, unit_size: int) -> None:
        assert self.clocks
        if self.history is None:
            self.unit_size, count = unit_size, len(self.data) // unit_size + 1
            self.history = AccessHistory(self.clocks, count)
            self.poison = np.full(count, UNINITIALISED, np.int64) if self.is_shared else None
        elif unit_size < self.unit_size:
            factor, self.unit_size = self.unit_size // unit_size, unit_size
            self.history.split_units(factor)
            self.poison = None if self.poison is None else np.repeat(self.poison, factor)


class StorageView:
    """The byte range of one argument or shared variable. `pitch` is the stride between the workgroups' copies."""

    def __init__(self, storage: Storage, name: str, start: int, size: int, number: int = 0, pitch: int = 0) -> None:
        self.storage = storage
        self.name = name
        self.start = start
        self.size = size
        self.pitch = pitch
        self.address = number << ADDRESS_BITS
        self._typed_arrays: dict[np.dtype[Any], LaneArray] = {}

    def get_typed_array(self, dtype: np.dtype[Any]) -> LaneArray:
        if dtype not in self._typed_arrays:
            end = None if self.pitch else self.start + self.size - self.size % dtype.itemsize
            self._typed_arrays[dtype] = self.storage.data[self.start : end].view(dtype)
        return self._typed_arrays[dtype]


class DeferredIndexCheck(NamedTuple):
    """An index that is poisoned or outside [0, length). It faults only in invocations that use the pointer."""

    inst: Inst
    index_value: LaneValue
    length: int | None


class MemoryPointer:
    """A byte `offset` into `view`. If `view` is None, `offset` is an address, whose view may vary by invocation."""

    __slots__ = ("index_checks", "offset", "view")

    def __init__(
        self, view: StorageView | None, offset: LaneArray, index_checks: tuple[DeferredIndexCheck, ...] = ()
    ) -> None:
        self.view = view
        self.offset = offset
        self.index_checks = index_checks
