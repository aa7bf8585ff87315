"""An open Vulkan device, on which kernels run."""

import weakref
from collections.abc import Callable, Collection, Mapping
from ctypes import byref, c_uint64, c_void_p, sizeof
from typing import Any, Self, override

import numpy as np

from coopdsl.diagnostics import RunError
from coopdsl.runtime.arguments.binding import BoundArguments, bind_arguments
from coopdsl.runtime.arguments.memory import Allocation, ArgumentSlice, ByteArray
from coopdsl.runtime.backend import Backend, DriverStatistics, GroupCounts, RunResult
from coopdsl.runtime.device_selection import make_run_error
from coopdsl.runtime.vulkan import bindings as vk
from coopdsl.runtime.vulkan.buffers import Buffer, DeviceArray, MemoryPools, Transfer
from coopdsl.runtime.vulkan.context import DeviceContext, HandleOwner
from coopdsl.runtime.vulkan.physical_device import PhysicalDevice
from coopdsl.runtime.vulkan.pipeline import ComputePipeline
lazy from coopdsl.compiler.compiled_module import CompiledModule
lazy from coopdsl.runtime.bounds.checked_run import ResultCheck
lazy from coopdsl.runtime.vulkan.statistics import read_representations, read_statistics

_MAX_PIPELINES_PER_KERNEL = 64


class TimestampQueryPool(HandleOwner):
    """A timestamp before and after each of up to `capacity` dispatches."""

    def __init__(self, context: DeviceContext, capacity: int) -> None:
        super().__init__(context)
        self.capacity = capacity
        info = vk.QueryPoolCreateInfo(queryType=vk.QUERY_TYPE_TIMESTAMP, queryCount=2 * capacity)
        self.handle = self.create_handle(context.api.vkCreateQueryPool, context.api.vkDestroyQueryPool, info)

    def write_timestamp(self, commands: c_void_p, index: int) -> None:
        self.context.api.vkCmdWriteTimestamp(commands, vk.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self.handle, index)

    def read_durations(self, dispatch_count: int) -> list[float]:
        context, physical = self.context, self.context.physical_device
        ticks = (c_uint64 * (2 * dispatch_count))()
        flags = vk.QUERY_RESULT_64_BIT | vk.QUERY_RESULT_WAIT_BIT
        context.api.vkGetQueryPoolResults(context.handle, self.handle, 0, len(ticks), sizeof(ticks), ticks, 8, flags)
        tick, wrap = physical.limits.timestampPeriod * 1e-9, 1 << physical.timestamp_bits
        return [(end - start) % wrap * tick for start, end in zip(ticks[::2], ticks[1::2], strict=True)]


class Device(Backend):
    """Runs from several threads are serialised. Closing or collecting the device frees all of its objects.

    It enables `features`, or by default all of `physical.features`. `staged` forces staging buffers even if
    the host can map the device's memory.
    """

    def __init__(self, physical: PhysicalDevice, features: Collection[str] | None = None, staged: bool = False) -> None:
        self.name = physical.name
        self.profile = physical.profile
        self.environment = f"vulkan1.{physical.minor_version}"
        enabled = {name for name in physical.features if features is None or name in features}
        self.context = DeviceContext(physical, enabled)
        self._pools = MemoryPools(self.context, staged)
        self._pipelines: weakref.WeakKeyDictionary[CompiledModule, dict[object, ComputePipeline]] = (
            weakref.WeakKeyDictionary()
        )
        self._timestamp_pool: TimestampQueryPool | None = None
        self._finaliser = weakref.finalize(self, self.context.close)

    def array(self, array: Any) -> DeviceArray:
        """Copies an array to the device, where it stays between runs."""
        return DeviceArray(self, self._pools, np.asarray(array))

    def close(self) -> None:
        self._finaliser()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Device {self.name}>"

    @override
    def run_kernel(
        self,
        kernel: CompiledModule,
        bound: BoundArguments,
        groups: GroupCounts,
        subgroup_size: int | None,
        repeat: int,
        check: ResultCheck | None = None,
    ) -> RunResult:
        max_groups = self.context.physical_device.limits.maxComputeWorkGroupCount
        if any(count > limit for count, limit in zip(groups, max_groups, strict=True)):
            message = f"{groups} groups are too many for {self.name}, which allows {tuple(max_groups)}"
            raise make_run_error("device-lacks", message, kernel.module.entry.span)
        push_allocations = {argument.allocation for argument in bound.push_constants.values()}
        resident = {
            allocation: allocation.resident_array.buffer
            for allocation in bound.allocations
            if isinstance(allocation.resident_array, DeviceArray) and allocation.resident_array.device is self
        }
        copied = [
            allocation
            for allocation in bound.allocations
            if allocation not in resident and allocation not in push_allocations
        ]
        # Another device's arrays are read and written outside this one's lock, so that the two cannot deadlock.
        other_device_contents = [allocation.initial_bytes for allocation in copied if allocation.resident_array]
        with self.context.lock_device():
            pipeline = self._get_pipeline(kernel, bound, subgroup_size)
            pooled = {allocation: self._pools.device_pool.acquire_buffer(allocation.size) for allocation in copied}
            overwritten = [allocation for allocation in resident if check and allocation.writable and allocation.size]
            backups = [
                (resident[allocation], self._pools.device_pool.acquire_buffer(allocation.size), allocation.size)
                for allocation in overwritten
            ]
            self._copy_buffers(backups)
            times, results = self._submit_dispatches(pipeline, bound, resident, pooled, groups, repeat)
            try:
                if check:
                    check(results)
            except RunError:
                self._copy_buffers([(backup, original, size) for original, backup, size in backups])
                raise
            if other_device_contents:
                results = {allocation: content.copy() for allocation, content in results.items()}
            else:
                bound.commit_results(results)
            self._pools.device_pool.release_buffers([*pooled.values(), *(backup for _, backup, _ in backups)])
        if other_device_contents:
            bound.commit_results(results)
        return RunResult(self.name, pipeline.subgroup_size, times)

    @override
    def query_statistics(self, kernel: CompiledModule, arguments: Mapping[str, Any]) -> DriverStatistics | None:
        flags = vk.PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
        return self._inspect_pipeline(kernel, arguments, flags, read_statistics)

    def query_representations(self, kernel: CompiledModule, arguments: Mapping[str, Any]) -> dict[str, str]:
        """Return the driver's internal representations of `kernel`, such as its assembly, by name."""
        flags = vk.PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR
        return self._inspect_pipeline(kernel, arguments, flags, read_representations) or {}

    def _inspect_pipeline[T](
        self, kernel: CompiledModule, arguments: Mapping[str, Any], flags: int, read: Callable[[ComputePipeline], T]
    ) -> T | None:
        """Capture `flags` may bypass the driver's cache, so they get a pipeline that no run uses."""
        if "pipelineExecutableInfo" not in self.context.features:
            return None
        with bind_arguments(kernel.module, arguments) as bound, self.context.lock_device():
            return read(ComputePipeline(self.context, kernel, bound, kernel.module.subgroup_size, flags))

    def _copy_buffers(self, copies: list[tuple[Buffer, Buffer, int]]) -> None:
        """Each of `copies` is (source, destination, size)."""
        if copies:
            with self.context.record_and_submit() as commands:
                for source, destination, size in copies:
                    region = vk.BufferCopy(0, 0, size)
                    self.context.api.vkCmdCopyBuffer(commands, source.handle, destination.handle, 1, byref(region))

    def _get_pipeline(
        self, kernel: CompiledModule, bound: BoundArguments, subgroup_size: int | None
    ) -> ComputePipeline:
        pipelines = self._pipelines.setdefault(kernel, {})
        key = subgroup_size, bound.pack_specialisation_data()
        pipelines[key] = pipeline = pipelines.pop(key, None) or ComputePipeline(
            self.context, kernel, bound, subgroup_size
        )
        if len(pipelines) > _MAX_PIPELINES_PER_KERNEL:
            del pipelines[next(iter(pipelines))]
        return pipeline

    def _submit_dispatches(
        self,
        pipeline: ComputePipeline,
        bound: BoundArguments,
        resident: dict[Allocation, Buffer],
        pooled: dict[Allocation, Buffer],
        groups: GroupCounts,
        repeat: int,
    ) -> tuple[list[float], dict[Allocation, ByteArray]]:
        context, api, buffers = self.context, self.context.api, resident | pooled

        def get_device_address(argument: ArgumentSlice) -> int:
            return buffers[argument.allocation].address + argument.offset

        pipeline.update_descriptors(bound, buffers)
        transfer = Transfer(self._pools, {buffer: allocation.size for allocation, buffer in pooled.items()})
        for allocation, buffer in pooled.items():
            transfer.host_views[buffer][:] = allocation.apply_relocations(get_device_address)
        written = {allocation: buffer for allocation, buffer in pooled.items() if allocation.writable}
        push = (
            bound.push_constants[pipeline.push_variable].allocation.apply_relocations(get_device_address).tobytes()
            if pipeline.push_variable
            else b""
        )
        if context.physical_device.timestamp_bits and not (
            self._timestamp_pool and self._timestamp_pool.capacity >= repeat
        ):
            self._timestamp_pool = TimestampQueryPool(context, repeat)
        timestamps = self._timestamp_pool
        with context.record_and_submit() as commands:
            if timestamps:
                api.vkCmdResetQueryPool(commands, timestamps.handle, 0, 2 * repeat)
            transfer.record_copies(commands, pooled.values(), to_device=True)
            pipeline.record_bind_commands(commands, push)
            for index in range(repeat):
                if index:
                    context.record_barrier()
                if timestamps:
                    timestamps.write_timestamp(commands, 2 * index)
                api.vkCmdDispatch(commands, *groups)
                if timestamps:
                    timestamps.write_timestamp(commands, 2 * index + 1)
            transfer.record_copies(commands, written.values(), to_device=False)
        results = {allocation: transfer.host_views[buffer] for allocation, buffer in written.items()}
        return timestamps.read_durations(repeat) if timestamps else [], results
