"""The assignment of a matrix's elements to invocations.

It is implementation-defined, so each type gets a different pseudorandom permutation: code that assumes an order
computes wrong results. If the invocation count does not divide the element count, some elements are replicated.
"""

from functools import lru_cache
from zlib import crc32

import numpy as np

from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import CoopMat
from coopdsl.runtime.reference.dispatch import Dispatch
from coopdsl.runtime.reference.values import LaneArray


class ElementDistribution:
    """`elements` holds row-major element indices. It has the three lane axes, then the index within an invocation."""

    def __init__(self, type: CoopMat, subgroup_count: int, lane_count: int, invocation_count: int) -> None:
        self.type = type
        self.shape = (subgroup_count, lane_count)
        owner_count = lane_count if type.scope is MemoryScope.SUBGROUP else invocation_count
        count = type.rows * type.columns
        self.length = -(-count // owner_count)
        order = np.random.RandomState(crc32(type.name.encode())).permutation(count)
        table = np.resize(order, (self.length, owner_count)).T
        if type.scope is not MemoryScope.SUBGROUP:
            table = np.resize(table, (subgroup_count * lane_count, self.length))
        self.elements: LaneArray = table.reshape(1, -1, lane_count, self.length)
        self.local_indices, self.owners = np.divmod(np.argsort(order), owner_count)

    def scatter_matrix(self, matrix: LaneArray) -> LaneArray:
        """Convert whole matrices, or arrays of them, to each invocation's elements."""
        flat = matrix.reshape(*matrix.shape[:-2], -1)
        if self.type.scope is MemoryScope.SUBGROUP:
            return np.moveaxis(flat[:, :, 0][..., self.elements[0, 0]], -2, 2)
        return np.moveaxis(flat[:, 0, 0][..., self.elements[0]], (-3, -2), (1, 2))

    def gather_matrix(self, distributed: LaneArray) -> LaneArray:
        by_owner = np.moveaxis(self._flatten_owner_axes(distributed), 2, -2)
        flat = by_owner[..., self.owners if by_owner.shape[-2] > 1 else 0, self.local_indices]
        return flat.reshape(*flat.shape[:2], 1, *flat.shape[2:-1], self.type.rows, self.type.columns)

    def map_to_elements(self, data: LaneArray, count: int) -> LaneArray:
        """Re-index the last lane axis of `data` from invocations to the first `count` elements, by their owners."""
        data = self._flatten_owner_axes(data)
        return data if data.shape[2] == 1 else data[:, :, np.resize(self.owners, count)]

    def _flatten_owner_axes(self, data: LaneArray) -> LaneArray:
        if self.type.scope is MemoryScope.SUBGROUP or data.shape[1:3] == (1, 1):
            return data
        broadcast = np.broadcast_to(data, (len(data), *self.shape, *data.shape[3:]))
        return broadcast.reshape(len(data), 1, -1, *data.shape[3:])


_get_cached_distribution = lru_cache(maxsize=256)(ElementDistribution)


def get_element_distribution(dispatch: Dispatch, type: CoopMat) -> ElementDistribution:
    return _get_cached_distribution(type, dispatch.subgroup_count, dispatch.lane_count, dispatch.invocation_count)
