"""A logical device with one queue and one command buffer, and the lifetimes of its objects."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from ctypes import Structure, addressof, byref, c_float, c_uint64, c_void_p, pointer
from functools import cached_property
from typing import Any

from coopdsl.runtime.device_selection import make_run_error
from coopdsl.runtime.vulkan import bindings as vk
from coopdsl.runtime.vulkan.loader import DriverError, make_c_string_array
from coopdsl.runtime.vulkan.physical_device import PhysicalDevice

_FENCE_TIMEOUT_NS = 100_000_000  # Python handles Ctrl-C only between waits
_PIPELINE_STAGES = vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.PIPELINE_STAGE_TRANSFER_BIT
_WRITE_ACCESS = vk.ACCESS_SHADER_WRITE_BIT | vk.ACCESS_TRANSFER_WRITE_BIT
_READ_ACCESS = (
    vk.ACCESS_SHADER_READ_BIT | vk.ACCESS_UNIFORM_READ_BIT | vk.ACCESS_TRANSFER_READ_BIT | vk.ACCESS_HOST_READ_BIT
)
_MEMORY_BARRIER = vk.MemoryBarrier(srcAccessMask=_WRITE_ACCESS, dstAccessMask=_WRITE_ACCESS | _READ_ACCESS)
_ONE_TIME_BEGIN_INFO = vk.CommandBufferBeginInfo(flags=vk.COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)

type Destructor = Callable[[c_void_p, int, None], None]


class HandleOwner:
    """Owns Vulkan objects. They are destroyed when it is collected, or when the device closes."""

    def __init__(self, context: DeviceContext) -> None:
        self.context = context
        self._objects: list[tuple[Destructor, int]] = []
        context.live_objects[id(self._objects)] = self._objects
        self.finaliser = weakref.finalize(self, context.release_objects, self._objects)

    def create_handle(
        self, command: Callable[..., int], destroy: Destructor, info: Structure, *leading_arguments: object
    ) -> int:
        handle = c_uint64()
        command(self.context.handle, *leading_arguments, byref(info), None, byref(handle))
        self._objects.append((destroy, handle.value))
        return handle.value


class DeviceContext:
    """Callers must hold `lock_device`."""

    def __init__(self, physical: PhysicalDevice, features: Collection[str]) -> None:
        self.physical_device = physical
        self.api = api = physical.instance
        self.features = features
        self.live_objects: dict[int, list[tuple[Destructor, int]]] = {}
        self.is_closed = self.is_lost = False
        self._lock = threading.RLock()
        self._lock_depth = 0
        self._destruction_queue: deque[list[tuple[Destructor, int]]] = deque()
        self._is_in_flight = False
        self.handle, self._queue, self._command_buffer = c_void_p(), c_void_p(), c_void_p()
        chain = physical.build_feature_chain(features)
        queue = vk.DeviceQueueCreateInfo(
            queueFamilyIndex=physical.queue_family, queueCount=1, pQueuePriorities=pointer(c_float(1))
        )
        info = vk.DeviceCreateInfo(
            pNext=addressof(chain[0]),
            queueCreateInfoCount=1,
            pQueueCreateInfos=pointer(queue),
            enabledExtensionCount=len(physical.extensions),
            ppEnabledExtensionNames=make_c_string_array(physical.extensions),
        )
        api.vkCreateDevice(physical.handle, byref(info), None, byref(self.handle))
        api.vkGetDeviceQueue(self.handle, physical.queue_family, 0, byref(self._queue))
        self._handle_owner = owner = HandleOwner(self)
        owner.finaliser.atexit = False  # `close` still needs the fence
        pool = vk.CommandPoolCreateInfo(
            flags=vk.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, queueFamilyIndex=physical.queue_family
        )
        self._command_pool = owner.create_handle(api.vkCreateCommandPool, api.vkDestroyCommandPool, pool)
        buffers = vk.CommandBufferAllocateInfo(commandPool=self._command_pool, commandBufferCount=1)
        api.vkAllocateCommandBuffers(self.handle, byref(buffers), byref(self._command_buffer))
        self._submit_info = vk.SubmitInfo(commandBufferCount=1, pCommandBuffers=pointer(self._command_buffer))

    @cached_property
    def _fence(self) -> c_uint64:
        """Created by the first submission, since RADV's null device compiles pipelines but has no fences."""
        api = self.api
        return c_uint64(self._handle_owner.create_handle(api.vkCreateFence, api.vkDestroyFence, vk.FenceCreateInfo()))

    @contextmanager
    def lock_device(self) -> Iterator[None]:
        if self.api.is_inherited:
            help_text = "open it in this process, or start processes with multiprocessing's `spawn`"
            raise make_run_error(
                "no-device", f"{self.physical_device.name} was opened before this process was forked", help=help_text
            )
        with self._lock:
            if self.is_closed or self.is_lost:
                raise make_run_error(
                    "no-device", f"{self.physical_device.name} has been {'lost' if self.is_lost else 'closed'}"
                )
            self._wait_for_fence()  # an interrupted run may still be in flight
            self._lock_depth += 1
            try:
                yield
            finally:
                self._lock_depth -= 1
                self._destroy_if_idle()

    def release_objects(self, objects: list[tuple[Destructor, int]]) -> None:
        """Queue `objects` for destruction. The garbage collector may call this at any time, so it never blocks."""
        self._destruction_queue.append(objects)
        if self._lock.acquire(blocking=False):
            try:
                self._destroy_if_idle()
            finally:
                self._lock.release()

    def _destroy_if_idle(self) -> None:
        if not self._lock_depth:
            self.destroy_released()

    def destroy_released(self) -> None:
        while self._destruction_queue and not (self._is_in_flight or self.api.is_inherited):
            objects = self._destruction_queue.popleft()
            self.live_objects.pop(id(objects), None)
            while objects:
                destroy, handle = objects.pop()
                destroy(self.handle, handle, None)

    @contextmanager
    def record_and_submit(self) -> Iterator[c_void_p]:
        """Record commands, submit them and wait for completion. Their writes are then visible to the host."""
        api = self.api
        api.vkResetCommandPool(self.handle, self._command_pool, 0)
        api.vkBeginCommandBuffer(self._command_buffer, byref(_ONE_TIME_BEGIN_INFO))
        yield self._command_buffer
        self.record_barrier()
        api.vkEndCommandBuffer(self._command_buffer)
        api.vkResetFences(self.handle, 1, byref(self._fence))
        try:
            self._is_in_flight = True
            api.vkQueueSubmit(self._queue, 1, byref(self._submit_info), self._fence)
        except DriverError:
            self._is_in_flight, self.is_lost = False, True
            raise
        self._wait_for_fence()

    def record_barrier(self) -> None:
        destination_stages = _PIPELINE_STAGES | vk.PIPELINE_STAGE_HOST_BIT
        self.api.vkCmdPipelineBarrier(
            self._command_buffer, _PIPELINE_STAGES, destination_stages, 0, 1, byref(_MEMORY_BARRIER), 0, None, 0, None
        )

    def _wait_for_fence(self, retries: bool = True) -> None:
        try:
            while self._is_in_flight:
                status: Any = self.api.vkWaitForFences(self.handle, 1, byref(self._fence), True, _FENCE_TIMEOUT_NS)
                self._is_in_flight = status == vk.TIMEOUT
                if not retries:
                    break
        except DriverError:
            self._is_in_flight, self.is_lost = False, True
            raise

    def close(self) -> None:
        """If an interrupted kernel is still running, nothing is destroyed until the process exits."""
        if self.api.is_inherited:
            return
        with self._lock:
            if self.is_closed:
                return
            self._wait_for_fence(retries=False)
            self.is_closed = True
            if self._is_in_flight:
                self.api.finaliser.detach()
                return
            self._destruction_queue.extend(reversed(list(self.live_objects.values())))
            self.destroy_released()
            self.api.vkDestroyDevice(self.handle, None)
