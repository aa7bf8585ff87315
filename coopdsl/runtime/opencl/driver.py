"""All calls to pyopencl. They run in the worker process, so their arguments and results are plain data."""

import os
import re
import warnings
from ctypes import CDLL, c_size_t, c_void_p, sizeof
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from coopdsl.runtime.arguments.memory import ByteArray, view_address_as_bytes
from coopdsl.runtime.opencl import matrix_query
from coopdsl.runtime.opencl.memory import SharedRegion, map_region
from coopdsl.target.environment import KHR

type BlockAddress = tuple[int, int]  # a block's index, and an offset in it

_EXEC_INFO_SVM_POINTERS = 0x11B6


class DeviceProperties(NamedTuple):
    """`spirv_version` is the newest that the device takes, or 0.

    `matrix_profile` has the keys of a profile that describe the device's matrix unit, or is empty.
    """

    name: str
    is_gpu: bool
    driver: str
    spirv_version: int
    extensions: list[str]
    has_svm: bool
    max_invocations: int
    max_workgroup_size: list[int]
    shared_bytes: int
    subgroup_sizes: list[int]
    matrix_profile: dict[str, Any]


class IntegerAddress(NamedTuple):
    """An address that the kernel takes as a `uint64_t`."""

    address: BlockAddress


type ArgumentValue = bytes | BlockAddress | IntegerAddress | None


class MemoryBlock(NamedTuple):
    """`size` bytes from `start` in the request's `region`."""

    start: int
    size: int
    writable: bool
    relocations: list[tuple[int, BlockAddress]]

    @property
    def padded_size(self) -> int:
        """A struct may be read with its padding."""
        return self.size // 16 * 16 + 16

    def get_bytes(self, memory: SharedRegion) -> ByteArray:
        return np.frombuffer(map_region(memory), np.uint8, self.padded_size, self.start)


class LaunchRequest(NamedTuple):
    """With `uses_svm`, the blocks are copied to shared virtual memory, which has addresses, and back to `region`."""

    device_index: int
    spirv: bytes
    entry: str
    constants: tuple[tuple[int, bytes], ...]
    region: SharedRegion
    blocks: list[MemoryBlock]
    uses_svm: bool
    arguments: list[ArgumentValue]
    workgroup_size: list[int]
    groups: tuple[int, int, int]
    repeat: int


class LaunchResult(NamedTuple):
    times: list[float]
    subgroup_size: int | None


@cache
def _import_pyopencl() -> Any:
    # PoCL's default way of running a workgroup miscompiles some kernels with barriers.
    os.environ.setdefault("POCL_WORK_GROUP_METHOD", "cbs")
    return import_module("pyopencl")


@cache
def _enumerate_devices() -> list[Any]:
    cl, devices = _import_pyopencl(), []
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:
            continue  # a driver whose hardware is absent
    return devices


def _query_optional_property(device: Any, name: str) -> Any:
    """Return None if the device does not support the query."""
    try:
        return getattr(device, name)
    except _import_pyopencl().Error, AttributeError:
        return None


def query_device_properties() -> list[DeviceProperties]:
    devices = []
    for device in _enumerate_devices():
        minors = re.findall(r"SPIR-V_1\.(\d+)", _query_optional_property(device, "il_version") or "") * (
            device.address_bits == 64
        )
        properties = DeviceProperties(
            device.name.strip(),
            bool(device.type & _import_pyopencl().device_type.GPU),
            f"{device.platform.name} {device.driver_version}",
            max((0x10000 | int(minor) << 8 for minor in minors), default=0),
            device.extensions.split(),
            bool(_query_optional_property(device, "svm_capabilities")),
            device.max_work_group_size,
            list(device.max_work_item_sizes),
            device.local_mem_size,
            list(_query_optional_property(device, "sub_group_sizes_intel") or ()),
            _query_matrix_profile(device),
        )
        devices.append(properties)
    return devices


def _query_matrix_profile(device: Any) -> dict[str, Any]:
    if matrix_query.EXTENSION not in device.extensions.split():
        return {}
    fragments = matrix_query.query_fragments(_load_library(), device.platform.int_ptr, device.int_ptr)
    if not fragments or not (subgroup_size := _query_default_subgroup_size(device)):
        return {}
    return {"extensions": [KHR], "fragments": fragments, "subgroup_sizes": [subgroup_size]}


def _query_default_subgroup_size(device: Any) -> int | None:
    """OpenCL reports it only for a kernel, so this builds an empty one."""
    cl = _import_pyopencl()
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(cl.Context([device]), "kernel void empty(void) {}").build(cache_dir=False)
    except cl.Error:
        return None
    return _query_subgroup_size(cl.Kernel(program, "empty"), device, [min(256, device.max_work_group_size), 1, 1])


def _load_library() -> CDLL:
    """Return the OpenCL library that pyopencl uses."""
    return CDLL(_import_pyopencl()._cl.__file__)


@cache
def _get_queue(device: int) -> Any:
    cl = _import_pyopencl()
    return cl.CommandQueue(
        cl.Context([_enumerate_devices()[device]]), properties=cl.command_queue_properties.PROFILING_ENABLE
    )


@lru_cache(64)
def _build_kernel(device: int, spirv: bytes, entry: str, constants: tuple[tuple[int, bytes], ...]) -> Any:
    cl = _import_pyopencl()
    program = cl._cl._create_program_with_il(_get_queue(device).context, spirv)  # `Program` cannot specialize
    for number, value in constants:
        program.set_specialization_constant(number, value)
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        program.build(b"")
    return cl.Kernel(program, entry)


def run_launch_request(request: LaunchRequest) -> LaunchResult:
    cl, queue = _import_pyopencl(), _get_queue(request.device_index)
    kernel = _build_kernel(request.device_index, request.spirv, request.entry, request.constants)
    contents = [block.get_bytes(request.region) for block in request.blocks]
    if request.uses_svm:
        memory = [cl.SVMAllocation(queue.context, block.size, 128, cl.svm_mem_flags.READ_WRITE) for block in contents]
        _declare_svm_pointers(kernel, [block.svm_ptr for block in memory])
    elif queue.device.type & cl.device_type.CPU:  # it works in place, and the copies below do nothing
        memory = [cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=block) for block in contents]
    else:
        memory = [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, block.size) for block in contents]

    def get_memory_handle(index: int, offset: int = 0) -> Any:
        if not request.uses_svm:
            return memory[index]
        return cl.SVM(view_address_as_bytes(memory[index].svm_ptr + offset, contents[index].size - offset))

    for index, content in enumerate(contents):
        for pointer_offset, (target, offset) in request.blocks[index].relocations:
            content[pointer_offset : pointer_offset + 8].view(np.uint64)[0] = memory[target].svm_ptr + offset
        cl.enqueue_copy(queue, get_memory_handle(index), content)
    for index, value in enumerate(request.arguments):
        if isinstance(value, IntegerAddress):
            value = (memory[value.address[0]].svm_ptr + value.address[1]).to_bytes(8, "little")
        kernel.set_arg(index, get_memory_handle(*value) if isinstance(value, tuple) else value)
    total = [count * width for count, width in zip(request.groups, request.workgroup_size, strict=True)]
    events = [
        cl.enqueue_nd_range_kernel(queue, kernel, total, request.workgroup_size)
        for _ in range(request.repeat * all(total))
    ]
    queue.finish()
    for index, content in enumerate(contents):
        if request.blocks[index].writable:
            cl.enqueue_copy(queue, content, get_memory_handle(index))
    times = [(event.profile.end - event.profile.start) * 1e-9 for event in events] or [0.0] * request.repeat
    return LaunchResult(times, _query_subgroup_size(kernel, queue.device, request.workgroup_size))


def _declare_svm_pointers(kernel: Any, addresses: list[int]) -> None:
    """Declare memory that is reached only through pointers. pyopencl does not wrap clSetKernelExecInfo."""
    pointers = (c_void_p * len(addresses))(*addresses)
    declare = _load_library().clSetKernelExecInfo
    if status := declare(c_void_p(kernel.int_ptr), _EXEC_INFO_SVM_POINTERS, c_size_t(sizeof(pointers)), pointers):
        raise RuntimeError(f"clSetKernelExecInfo failed with {status}")


def _query_subgroup_size(kernel: Any, device: Any, size: list[int]) -> int | None:
    cl = _import_pyopencl()
    try:
        query = cl.kernel_sub_group_info.MAX_SUB_GROUP_SIZE_FOR_NDRANGE
        return int(kernel.get_sub_group_info(device, query, tuple(size))) or None
    except cl.Error:
        return None  # the device has no subgroups
