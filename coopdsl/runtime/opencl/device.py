"""Runs kernels on OpenCL devices that take SPIR-V, through pyopencl.

The drivers are kept in a worker process. PoCL and Mesa each bring an LLVM, and two versions of it in one process share
symbols and crash. A CPU driver also dies with a kernel that writes out of bounds.
"""

from functools import cache
from importlib.util import find_spec
from mmap import PAGESIZE
from typing import Any, override

from coopdsl.ir import types
from coopdsl.ir.layout import round_up
from coopdsl.runtime.arguments.binding import BoundArguments
from coopdsl.runtime.arguments.memory import Allocation, ArgumentSlice, make_argument_error
from coopdsl.runtime.backend import Backend, GroupCounts, RunResult
from coopdsl.runtime.device_selection import check_workgroup, make_run_error, select_device_index
from coopdsl.runtime.opencl import driver, memory
from coopdsl.runtime.worker import WorkerError, WorkerProcess
from coopdsl.spirv.kernel_arguments import KernelArgument, list_kernel_arguments
from coopdsl.target.environment import MATRIX_EXTENSIONS
from coopdsl.target.profile import FORMAT_VERSION, Profile, find_profile
lazy from coopdsl.compiler.compiled_module import CompiledModule
lazy from coopdsl.runtime.bounds.checked_run import ResultCheck

_NO_DRIVER_HELP = "install an OpenCL driver that takes SPIR-V, such as PoCL for the CPU"
# A capability, and the extensions of which a device needs one.
_EXTENSIONS_BY_CAPABILITY = {
    "Float16": ("cl_khr_fp16",),
    "Float64": ("cl_khr_fp64",),
    "Int64Atomics": ("cl_khr_int64_base_atomics",),
    "Groups": ("cl_khr_subgroups", "cl_intel_subgroups"),
    "SubgroupDispatch": ("cl_khr_subgroups", "cl_intel_subgroups"),
    "GroupNonUniformBallot": ("cl_khr_subgroup_ballot",),
    "GroupNonUniformVote": ("cl_khr_subgroup_non_uniform_vote",),
    "GroupNonUniformArithmetic": ("cl_khr_subgroup_non_uniform_arithmetic",),
    "GroupNonUniformShuffle": ("cl_khr_subgroup_shuffle",),
    "GroupNonUniformShuffleRelative": ("cl_khr_subgroup_shuffle_relative",),
    "GroupNonUniformClustered": ("cl_khr_subgroup_clustered_reduce",),
    **{f"AtomicFloat{bits}{op}EXT": ("cl_ext_float_atomics",) for bits in (16, 32, 64) for op in ("Add", "MinMax")},
}
_MATRIX_UNIT_EXTENSIONS = ("cl_khr_cooperative_matrix", "cl_intel_subgroup_matrix_multiply_accumulate")

_worker = WorkerProcess(lambda: [memory.get_file_descriptor()])


@cache
def list_devices() -> tuple[Device, ...]:
    """Return the devices, GPUs first, or raise RunError if there are none."""
    if not find_spec("pyopencl"):
        raise make_run_error("no-device", "running on OpenCL needs pyopencl", help="`pip install 'coopdsl[opencl]'`")
    try:
        devices = _worker.call_function(driver.query_device_properties)
    except WorkerError as error:
        raise make_run_error("no-device", f"cannot load OpenCL: {error.args[0]}", help=_NO_DRIVER_HELP) from None
    usable = [Device(index, properties) for index, properties in enumerate(devices) if properties.spirv_version]
    if not usable:
        names = ", ".join(properties.name for properties in devices)
        detail = f"{names} cannot take 64-bit SPIR-V" if devices else "no driver is installed"
        raise make_run_error("no-device", f"OpenCL has no device to run on: {detail}", help=_NO_DRIVER_HELP)
    return tuple(sorted(usable, key=lambda device: device.kind != "GPU"))


def open_device(device: object = None) -> Device:
    """`device` is an index or a substring of a name. None means COOPC_OPENCL_DEVICE, else the first device."""
    if isinstance(device, Device):
        return device
    devices = list_devices()
    return devices[select_device_index("OpenCL", [candidate.name for candidate in devices], device)]


class Device(Backend):
    """Runs from several threads are serialised."""

    environment = "opencl"

    def __init__(self, index: int, properties: driver.DeviceProperties) -> None:
        self._index = index
        self._properties = properties
        self.name = properties.name
        self.kind = "GPU" if properties.is_gpu else "CPU"
        self.driver = properties.driver
        self.profile = Profile(self.build_profile_data())

    def build_profile_data(self) -> dict[str, Any]:
        """Return `generic` with the device's limits and, if it has cl_khr_cooperative_matrix, its fragments."""
        generic = find_profile("generic")
        default_sizes, reported = generic.subgroup_sizes, self._properties.subgroup_sizes
        return {
            "version": FORMAT_VERSION,
            "name": self.name,
            "api": "opencl",
            "source": f"The limits were queried from {self.driver}.",
            "subgroup_sizes": [size for size in default_sizes if size in reported] or reported or list(default_sizes),
            "max_invocations": self._properties.max_invocations,
            "shared_bytes": self._properties.shared_bytes,
            "quirks": [] if self._properties.is_gpu else sorted({*generic.quirks, "slow_unrolling"}),
            **self._properties.matrix_profile,
        }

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
        span = kernel.module.entry.span
        if subgroup_size != kernel.module.subgroup_size:
            raise make_argument_error(
                "on OpenCL the subgroup size is part of the module; pass `subgroup_size` to `compile`", span
            )
        push_allocations = {argument_slice.allocation for argument_slice in bound.push_constants.values()}
        stored = [allocation for allocation in bound.allocations if allocation not in push_allocations]
        indices = {allocation: index for index, allocation in enumerate(stored)}
        uses_svm = any(
            allocation.relocations or any(argument_slice.offset for argument_slice in allocation.slices)
            for allocation in stored
        )
        values = [_pack_argument(argument, bound, indices) for argument in list_kernel_arguments(kernel.module)]
        uses_svm |= any(isinstance(value, driver.IntegerAddress) for value in values)
        self._check_requirements(kernel, bound, uses_svm)
        blocks, end = {}, 0
        for allocation in stored:
            pointers = [(offset, _get_block_address(target, indices)) for offset, target in allocation.relocations]
            blocks[allocation] = driver.MemoryBlock(end, allocation.size, allocation.writable, pointers)
            end = round_up(end + blocks[allocation].padded_size, PAGESIZE)
        program = (
            self._index,
            kernel.spirv,
            kernel.reflection["entry_point"],
            _pack_specialisation_constants(kernel, bound),
        )
        with _worker.lock:
            region = memory.reserve_region(end)
            contents = {allocation: block.get_bytes(region)[: allocation.size] for allocation, block in blocks.items()}
            for allocation, content in contents.items():
                content[:] = allocation.initial_bytes
            request = driver.LaunchRequest(
                *program, region, [*blocks.values()], uses_svm, values, bound.workgroup_size, groups, repeat
            )
            try:
                result = _worker.call_function(driver.run_launch_request, request)
            except WorkerError as error:
                message, notes = error.args
                help_text = "if the kernel faulted, the reference executor can locate the fault"
                raise make_run_error("driver", f"{self.name}: {message}", span, help_text, notes) from None
            if check:
                check(contents)
            bound.commit_results(
                {allocation: content for allocation, content in contents.items() if allocation.writable}
            )
        return RunResult(self.name, subgroup_size or result.subgroup_size, result.times)

    def _check_requirements(self, kernel: CompiledModule, bound: BoundArguments, uses_svm: bool) -> None:
        properties, binary, span = self._properties, kernel.binary, kernel.module.entry.span
        supported = set(properties.extensions)
        if properties.driver.startswith("Portable Computing Language"):
            supported.add("cl_khr_fp16")  # PoCL supports `half` without listing the extension
        required = [
            _EXTENSIONS_BY_CAPABILITY[name] for name in binary.capabilities if name in _EXTENSIONS_BY_CAPABILITY
        ]
        missing = [choices[0] for choices in required if supported.isdisjoint(choices)]
        if supported.isdisjoint(_MATRIX_UNIT_EXTENSIONS):
            missing += [name for name in binary.extensions if name in MATRIX_EXTENSIONS]
        if binary.version > properties.spirv_version:
            missing.append(f"SPIR-V 1.{binary.version >> 8 & 0xFF}")
        if uses_svm and not properties.has_svm:
            missing.append("shared virtual memory (for pointers in buffers, or arrays that overlap)")
        if missing:
            raise make_run_error(
                "device-lacks", f"{self.name} lacks {', '.join(missing)}, which the kernel needs", span
            )
        check_workgroup(
            self.profile, bound.workgroup_size, properties.max_workgroup_size, kernel.reflection["shared_bytes"], span
        )


def _get_block_address(argument_slice: ArgumentSlice, indices: dict[Allocation, int]) -> driver.BlockAddress:
    return indices[argument_slice.allocation], argument_slice.offset


def _pack_specialisation_constants(kernel: CompiledModule, bound: BoundArguments) -> tuple[tuple[int, bytes], ...]:
    values, constants = bound.pack_specialisation_data(), []
    for index, variable in enumerate(bound.specialisation_constants):
        if variable in kernel.binary.used_globals:
            width = 1 if variable.type is types.BOOL else types.get_element_type(variable.type).size
            constants.append((variable.binding, values[8 * index : 8 * index + width]))
    return tuple(constants)


def _pack_argument(
    argument: KernelArgument, bound: BoundArguments, indices: dict[Allocation, int]
) -> driver.ArgumentValue:
    """An unused argument may be absent from `bound`; it is then null or zero."""
    argument_slice: ArgumentSlice | None
    if argument.kind in ("buffer", "size"):
        argument_slice = next(iter(bound.buffers.get(argument.variable, ())), None)
        if argument.kind == "size":
            return (argument_slice.size if argument_slice else 0).to_bytes(8, "little")
        return _get_block_address(argument_slice, indices) if argument_slice else None
    block = bound.push_constants.get(argument.variable)
    argument_slice = dict(block.relocations).get(argument.offset) if block else None
    if argument.kind == "pointer":
        return _get_block_address(argument_slice, indices) if argument_slice else None
    if argument_slice:
        return driver.IntegerAddress(_get_block_address(argument_slice, indices))
    width, count = types.get_element_type(argument.type).size, types.count_scalars(argument.type)
    content = (
        block.allocation.initial_bytes[argument.offset : argument.offset + width * count].tobytes() if block else b""
    )
    return content.ljust(width * (4 if count == 3 else count), b"\0")
