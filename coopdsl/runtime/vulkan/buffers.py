"""Device memory: buffers, a pool of them for runs to reuse, and copies to and from the host."""

from collections.abc import Callable, Collection, Iterable, Sequence
from ctypes import addressof, byref, c_void_p
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopdsl.ir.layout import round_up
from coopdsl.runtime.arguments.memory import (
    ByteArray,
    ResidentArray,
    make_argument_error,
    view_address_as_bytes,
    view_as_bytes,
)
from coopdsl.runtime.device_selection import make_run_error
from coopdsl.runtime.vulkan import bindings as vk
from coopdsl.runtime.vulkan.context import DeviceContext, HandleOwner
from coopdsl.runtime.vulkan.loader import DriverError

_DEVICE_LOCAL = vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_HOST_MAPPABLE = vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.MEMORY_PROPERTY_HOST_COHERENT_BIT
_HOST_CACHED = _HOST_MAPPABLE | vk.MEMORY_PROPERTY_HOST_CACHED_BIT
_TRANSFER_USAGE = vk.BUFFER_USAGE_TRANSFER_SRC_BIT | vk.BUFFER_USAGE_TRANSFER_DST_BIT
_FEATURE_GATED_PROPERTIES = vk.MEMORY_PROPERTY_PROTECTED_BIT | vk.MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD
_MAX_POOL_BYTES = 256 << 20
_MAX_POOL_BUFFERS = 256


class Buffer(HandleOwner):
    """`mapped_bytes` is None unless the memory is mapped. `choices` are memory property flags, best first.

    When an allocation fails, `reclaim` frees idle memory and returns whether there was any.
    """

    def __init__(
        self, context: DeviceContext, size: int, choices: Sequence[int], for_kernels: bool, reclaim: Callable[[], bool]
    ) -> None:
        super().__init__(context)
        api, physical = context.api, context.physical_device
        self.size = size
        if size > physical.max_allocation_bytes:
            message = (
                f"{size} bytes are more than {physical.name} can allocate at once, {physical.max_allocation_bytes}"
            )
            raise make_run_error("device-lacks", message)
        has_address = for_kernels and "bufferDeviceAddress" in context.features
        usage = _TRANSFER_USAGE | for_kernels * (
            vk.BUFFER_USAGE_STORAGE_BUFFER_BIT | vk.BUFFER_USAGE_UNIFORM_BUFFER_BIT
        )
        info = vk.BufferCreateInfo(size=size, usage=usage | has_address * vk.BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT)
        self.handle = self.create_handle(api.vkCreateBuffer, api.vkDestroyBuffer, info)
        requirements = vk.MemoryRequirements()
        api.vkGetBufferMemoryRequirements(context.handle, self.handle, byref(requirements))
        memory, properties = self._allocate_memory(requirements, choices, has_address, reclaim)
        api.vkBindBufferMemory(context.handle, self.handle, memory, 0)
        self.mapped_bytes: ByteArray | None = None
        if properties & _HOST_MAPPABLE:
            start = c_void_p()
            api.vkMapMemory(context.handle, memory, 0, vk.WHOLE_SIZE, 0, byref(start))
            self.mapped_bytes = view_address_as_bytes(start.value or 0, size)
        self.address = 0
        if has_address:
            query = api.vkGetBufferDeviceAddress if physical.minor_version >= 2 else api.vkGetBufferDeviceAddressKHR
            self.address = query(context.handle, byref(vk.BufferDeviceAddressInfo(buffer=self.handle)))

    def _allocate_memory(
        self,
        requirements: vk.MemoryRequirements,
        choices: Sequence[int],
        has_address: bool,
        reclaim: Callable[[], bool],
    ) -> tuple[int, int]:
        """Try each memory type that `choices` allow, best first. Return the memory and the choice that it met."""
        api, physical = self.context.api, self.context.physical_device
        memory_types = physical.memory_properties.memoryTypes[: physical.memory_properties.memoryTypeCount]
        heap_sizes = [
            physical.memory_properties.memoryHeaps[memory_type.heapIndex].size for memory_type in memory_types
        ]
        candidates: dict[int, int] = {}
        for properties in choices:
            for index, memory_type in enumerate(memory_types):
                is_allowed = (
                    requirements.memoryTypeBits >> index & 1
                    and not memory_type.propertyFlags & _FEATURE_GATED_PROPERTIES
                )
                if is_allowed and memory_type.propertyFlags & properties == properties:
                    candidates.setdefault(index, properties)
        heap_size = max(heap_sizes[index] for index in candidates)
        error = make_run_error(
            "device-lacks", f"{self.size} bytes are more than the memory of {physical.name}, {heap_size}"
        )
        flags = vk.MemoryAllocateFlagsInfo(flags=vk.MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
        request = vk.MemoryAllocateInfo(
            pNext=addressof(flags) if has_address else None, allocationSize=requirements.size
        )
        for index, properties in candidates.items():
            if requirements.size > heap_sizes[index]:
                continue
            request.memoryTypeIndex = index
            try:
                return self.create_handle(api.vkAllocateMemory, api.vkFreeMemory, request), properties
            except DriverError as allocation_error:
                error = allocation_error
                if reclaim():  # retry before falling back to slower memory
                    return self._allocate_memory(requirements, choices, has_address, reclaim)
        raise error


class BufferPool:
    """Buffers of one kind, for runs to reuse."""

    def __init__(self, context: DeviceContext, choices: Sequence[int], for_kernels: bool) -> None:
        self._context = context
        self._create_buffer = partial(Buffer, context, choices=choices, for_kernels=for_kernels)
        self._idle_buffers: list[Buffer] = []  # the most recently used is last

    def acquire_buffer(self, size: int) -> Buffer:
        size = max(size, min(_round_to_size_class(size), self._context.physical_device.max_allocation_bytes))
        for index in reversed(range(len(self._idle_buffers))):
            if self._idle_buffers[index].size == size:
                return self._idle_buffers.pop(index)
        return self._create_buffer(size, reclaim=self._free_idle_buffers)

    def _free_idle_buffers(self) -> bool:
        had_buffers = bool(self._idle_buffers)
        self._idle_buffers.clear()
        self._context.destroy_released()
        return had_buffers

    def release_buffers(self, buffers: Collection[Buffer]) -> None:
        """Return `buffers` to the pool, and evict older ones while it exceeds its limits."""
        self._idle_buffers += buffers
        total = sum(buffer.size for buffer in self._idle_buffers)
        while len(self._idle_buffers) > len(buffers) and (
            total > _MAX_POOL_BYTES or len(self._idle_buffers) > _MAX_POOL_BUFFERS
        ):
            total -= self._idle_buffers.pop(0).size


def _round_to_size_class(size: int) -> int:
    """Round `size` up by at most an eighth, so that similar sizes reuse the same buffers."""
    return round_up(max(size, 1), max(256, 1 << max(size.bit_length() - 4, 0)))


class MemoryPools:
    """Kernels use device-local memory. It is mapped if it is host-cached and `staged` is false."""

    def __init__(self, context: DeviceContext, staged: bool) -> None:
        self.context = context
        self.device_pool = BufferPool(
            context,
            [_DEVICE_LOCAL, 0] if staged else [_DEVICE_LOCAL | _HOST_CACHED, _DEVICE_LOCAL, 0],
            for_kernels=True,
        )
        self.staging_pool = BufferPool(context, [_HOST_CACHED, _HOST_MAPPABLE], for_kernels=False)


class Transfer:
    """The copies of one submission. `host_views` has each buffer's mapped memory, or its staging buffer's.

    The views are valid until the next transfer.
    """

    def __init__(self, memory: MemoryPools, sizes: dict[Buffer, int]) -> None:
        self.context = memory.context
        self.sizes = sizes
        self.staging_buffers = {
            buffer: memory.staging_pool.acquire_buffer(size)
            for buffer, size in sizes.items()
            if buffer.mapped_bytes is None and size
        }
        self.host_views: dict[Buffer, ByteArray] = {}
        for buffer, size in sizes.items():
            view = self.staging_buffers.get(buffer, buffer).mapped_bytes
            self.host_views[buffer] = np.empty(0, np.uint8) if view is None else view[:size]
        if self.staging_buffers:
            memory.staging_pool.release_buffers(self.staging_buffers.values())

    def record_copies(self, commands: c_void_p, buffers: Iterable[Buffer], to_device: bool) -> None:
        """Record a copy between each staged buffer in `buffers` and its staging buffer."""
        staged = [buffer for buffer in buffers if buffer in self.staging_buffers]
        if staged and not to_device:
            self.context.record_barrier()
        for buffer in staged:
            source, target = (
                (self.staging_buffers[buffer], buffer) if to_device else (buffer, self.staging_buffers[buffer])
            )
            region = vk.BufferCopy(0, 0, self.sizes[buffer])
            self.context.api.vkCmdCopyBuffer(commands, source.handle, target.handle, 1, byref(region))
        if staged and to_device:
            self.context.record_barrier()

    def submit_copies(self, to_device: bool) -> None:
        if self.staging_buffers:
            with self.context.record_and_submit() as commands:
                self.record_copies(commands, self.staging_buffers, to_device)


class DeviceArray(ResidentArray):
    """An array that stays on a device between runs. `Device.array` makes one."""

    def __init__(self, device: object, memory: MemoryPools, array: NDArray[Any]) -> None:
        if array.dtype.hasobject:
            raise make_argument_error(f"an array of {array.dtype} cannot be copied to a device")
        self.device = device
        self.pools = memory
        self.dtype, self.shape, self.nbytes = array.dtype, array.shape, array.nbytes
        with memory.context.lock_device():
            self._buffer: Buffer | None = memory.device_pool.acquire_buffer(array.nbytes)
        self.write(array)

    @property
    def buffer(self) -> Buffer:
        if self._buffer is None:
            raise make_argument_error("this device array has been freed")
        return self._buffer

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        with self.pools.context.lock_device():
            transfer = Transfer(self.pools, {self.buffer: self.nbytes})
            transfer.submit_copies(to_device=False)
            return transfer.host_views[self.buffer].copy().view(self.dtype).reshape(self.shape)

    def write(self, array: NDArray[Any]) -> None:
        """Replaces the contents."""
        array = np.asarray(array)
        if (array.dtype, array.shape) != (self.dtype, self.shape):
            raise make_argument_error(f"the device array is {self.dtype} {self.shape}, not {array.dtype} {array.shape}")
        with self.pools.context.lock_device():
            transfer = Transfer(self.pools, {self.buffer: self.nbytes})
            transfer.host_views[self.buffer][:] = view_as_bytes(array)
            transfer.submit_copies(to_device=True)

    def free(self) -> None:
        """Release the device memory without waiting for garbage collection."""
        self._buffer = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a device array can only be copied to the host")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype} {self.shape} on {self.pools.context.physical_device.name}>"
