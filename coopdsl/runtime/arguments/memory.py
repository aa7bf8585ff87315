"""A run's memory allocations, and copies between them and the caller's arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from ctypes import c_uint8
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from coopdsl.diagnostics import Diagnostic, RunError
from coopdsl.diagnostics.source import NO_SPAN, Span
from coopdsl.runtime.arguments.dtypes import Dtype, Repacking

ByteArray = NDArray[np.uint8]


def make_argument_error(message: str, span: Span = NO_SPAN, help: str = "") -> RunError:
    return RunError([Diagnostic("bad-argument", message, span, help=help)])


def view_as_bytes(array: NDArray[Any]) -> ByteArray:
    """In row-major order; a view where the array is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def view_address_as_bytes(address: int, size: int) -> ByteArray:
    """A view of memory that a driver owns."""
    return np.frombuffer(memoryview((c_uint8 * size).from_address(address)), np.uint8)


class ResidentArray(ABC):
    """An array in a device's memory. Other devices and back ends copy it in and out."""

    dtype: Dtype
    shape: tuple[int, ...]
    nbytes: int

    @abstractmethod
    def numpy(self) -> NDArray[Any]: ...

    @abstractmethod
    def write(self, array: NDArray[Any]) -> None: ...


class ArgumentSlice:
    """One argument's range of memory: `size` bytes from `offset` in `allocation`."""

    allocation: Allocation

    def __init__(
        self,
        name: str,
        span: Span,
        array: NDArray[Any] | ResidentArray,
        writable: bool = False,
        repacking: Repacking | None = None,
    ) -> None:
        self.name = name
        self.span = span
        self.array = array
        self.writable = writable
        self.repacking = repacking
        self.offset = 0
        self.size = (
            array.nbytes // repacking.host_dtype.itemsize * repacking.kernel_dtype.itemsize
            if repacking
            else array.nbytes
        )
        self.relocations: list[tuple[int, ArgumentSlice]] = []

    def read_bytes(self) -> ByteArray:
        host_bytes = view_as_bytes(self.array.numpy() if isinstance(self.array, ResidentArray) else self.array)
        if not (repacking := self.repacking):
            return host_bytes
        repacked = np.zeros(self.size, np.uint8)
        repacked.view(repacking.kernel_dtype)[:] = host_bytes.view(repacking.host_dtype)
        return repacked

    def write_bytes(self, content: ByteArray) -> None:
        array = self.array
        if repacking := self.repacking:
            assert isinstance(array, np.ndarray)
            repacked = view_as_bytes(array).copy()
            repacked.view(repacking.host_dtype)[:] = content.view(repacking.kernel_dtype)
            content = repacked
        if isinstance(array, ResidentArray):
            array.write(content.view(array.dtype).reshape(array.shape))
        elif array.flags.c_contiguous:
            view_as_bytes(array)[:] = content
        else:
            array[...] = content.view(array.dtype).reshape(array.shape)

    @property
    def is_read_only(self) -> bool:
        return isinstance(self.array, np.ndarray) and not self.array.flags.writeable


class Allocation:
    """A block of memory, shared by the arguments whose arrays overlap.

    `relocations` lists its pointers as (offset, target). `apply_relocations` stores each target's 8-byte address.
    """

    def __init__(self, slices: list[ArgumentSlice]) -> None:
        self.slices = slices
        self.name = slices[0].name
        self.size = max(argument.offset + argument.size for argument in slices)
        self.writable = any(argument.writable for argument in slices)
        self.relocations = [
            (argument.offset + offset, target) for argument in slices for offset, target in argument.relocations
        ]
        self.resident_array = slices[0].array if isinstance(slices[0].array, ResidentArray) else None
        for argument in slices:
            argument.allocation = self

    @cached_property
    def initial_bytes(self) -> ByteArray:
        """The contents before the run. It may be the caller's own memory, so it must not be written."""
        covering_slice = next((argument for argument in self.slices if argument.size == self.size), None)
        if covering_slice:
            content = covering_slice.read_bytes().view()
        else:
            content = np.zeros(self.size, np.uint8)
            for argument in self.slices:
                content[argument.offset : argument.offset + argument.size] = argument.read_bytes()
        content.flags.writeable = False
        return content

    @cached_property
    def data(self) -> ByteArray:
        """A private, writable copy, which `BoundArguments.commit_results` writes back."""
        return self.initial_bytes.copy()

    def apply_relocations(self, get_address: Callable[[ArgumentSlice], int]) -> ByteArray:
        """Return `initial_bytes` with each pointer set to `get_address(target)`."""
        if not self.relocations:
            return self.initial_bytes
        content = self.initial_bytes.copy()
        for offset, target in self.relocations:
            content[offset : offset + 8] = np.frombuffer(get_address(target).to_bytes(8, "little"), np.uint8)
        return content


def group_into_allocations(slices: Sequence[ArgumentSlice]) -> list[Allocation]:
    """Arrays that share memory share an allocation, if the kernel may write to one of them."""
    groups: list[list[ArgumentSlice]] = []
    on_device: dict[int, list[ArgumentSlice]] = {}
    on_host: list[tuple[int, int, ArgumentSlice]] = []
    for argument in slices:
        if isinstance(argument.array, ResidentArray):
            on_device.setdefault(id(argument.array), []).append(argument)
        elif argument.size:
            on_host.append((*byte_bounds(argument.array), argument))
        else:
            groups.append([argument])
    on_host.sort(key=lambda entry: entry[0])
    clusters: list[list[tuple[int, ArgumentSlice]]] = []
    end = 0
    for low, high, argument in on_host:
        if low >= end:
            clusters.append([])
        clusters[-1].append((low, argument))
        end = max(end, high)
    for cluster in clusters:
        groups += _split_by_aliasing(cluster)
    order = {argument: index for index, argument in enumerate(slices)}
    groups = [sorted(group, key=order.__getitem__) for group in (*groups, *on_device.values())]
    return [Allocation(group) for group in sorted(groups, key=lambda group: order[group[0]])]


def _split_by_aliasing(cluster: list[tuple[int, ArgumentSlice]]) -> list[list[ArgumentSlice]]:
    """Split arrays with overlapping bounds into groups that share memory. `cluster` is sorted by address."""
    if len(cluster) == 1 or not any(argument.writable for _, argument in cluster):
        return [[argument] for _, argument in cluster]
    groups: list[list[tuple[int, ArgumentSlice]]] = []
    for entry in cluster:
        aliased_groups = [
            group for group in groups if any(_must_share_allocation(entry[1], other) for _, other in group)
        ]
        groups = [group for group in groups if all(group is not other for other in aliased_groups)]
        groups.append([*(member for group in aliased_groups for member in group), entry])
    for group in groups:
        start = min(low for low, _ in group)
        for low, argument in group:
            argument.offset = low - start
    return [[argument for _, argument in group] for group in groups]


def _must_share_allocation(first: ArgumentSlice, second: ArgumentSlice) -> bool:
    a, b = first.array, second.array
    assert isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
    if a.flags.c_contiguous and b.flags.c_contiguous and not (first.repacking or second.repacking):
        return bool(np.may_share_memory(a, b))
    if (byte_bounds(a), a.shape, a.strides, first.size) == (byte_bounds(b), b.shape, b.strides, second.size):
        return True
    if (first.writable or second.writable) and np.shares_memory(a, b):
        raise make_argument_error(
            f"`{second.name}` and `{first.name}` overlap, and one of them is not laid out as the kernel reads it",
            first.span,
            "pass contiguous arrays, or a copy of one",
        )
    return False
