"""Reads what the driver's compiler reports about a pipeline, through VK_KHR_pipeline_executable_properties."""

from collections.abc import Iterator, Mapping
from ctypes import addressof, byref, c_uint32, create_string_buffer

from coopdsl.runtime.backend import DriverStatistics
from coopdsl.runtime.vulkan import bindings as vk
from coopdsl.runtime.vulkan.loader import enumerate_items, make_c_array
from coopdsl.runtime.vulkan.pipeline import ComputePipeline

# Each driver has its own names. They are compared in lower case, since Mesa's versions differ in case.
_NAMES_BY_FIELD = frozendict(
    # RADV, AMDVLK, NVIDIA, NVK, ANV
    registers=("vgprs", "numusedvgprs", "register count", "number of gprs", "max live registers"),
    # RADV, NVK, ANV
    spills=("spilled vgprs", "spills to memory", "spill count"),
    # RADV, AMDVLK, NVIDIA, ANV
    scratch_bytes=("scratch size", "scratchmemusageinbytes", "local memory size", "scratch memory size"),
)
_VALUE_MASK = 0xFFFF_FFFF  # NVIDIA sets bit 36 of "Local Memory Size"


def read_statistics(pipeline: ComputePipeline) -> DriverStatistics:
    """`pipeline` must have been created with the flag that captures statistics."""
    command, device = pipeline.context.api.vkGetPipelineExecutableStatisticsKHR, pipeline.context.handle
    raw = {
        prefix + statistic.name.decode(errors="replace"): _decode_value(statistic)
        for prefix, executable in _iter_executables(pipeline)
        for statistic in enumerate_items(command, vk.PipelineExecutableStatisticKHR, device, byref(executable))
    }
    return DriverStatistics(_summarise_statistics(raw), raw)


def read_representations(pipeline: ComputePipeline) -> dict[str, str]:
    """Return the textual internal representations by name. `pipeline` must have been created to capture them."""
    command, device = pipeline.context.api.vkGetPipelineExecutableInternalRepresentationsKHR, pipeline.context.handle
    struct, texts = vk.PipelineExecutableInternalRepresentationKHR, {}
    for prefix, executable in _iter_executables(pipeline):
        # The enumeration returns each `dataSize`, and a third call fills the buffers.
        entries = make_c_array(struct, enumerate_items(command, struct, device, byref(executable)))
        buffers = [create_string_buffer(entry.dataSize) for entry in entries]
        for entry, buffer in zip(entries, buffers, strict=True):
            entry.pData = addressof(buffer)
        command(device, byref(executable), byref(c_uint32(len(entries))), entries)
        for entry, buffer in zip(entries, buffers, strict=True):
            if entry.isText:
                texts[prefix + entry.name.decode(errors="replace")] = buffer.value.decode(errors="replace")
    return texts


def _iter_executables(pipeline: ComputePipeline) -> Iterator[tuple[str, vk.PipelineExecutableInfoKHR]]:
    """Yield each executable with a prefix for its names. The first, usually the only one, has an empty prefix."""
    executables = enumerate_items(
        pipeline.context.api.vkGetPipelineExecutablePropertiesKHR,
        vk.PipelineExecutablePropertiesKHR,
        pipeline.context.handle,
        byref(vk.PipelineInfoKHR(pipeline=pipeline.handle)),
    )
    for index in range(len(executables)):
        prefix = f"executable {index}: " if index else ""
        yield prefix, vk.PipelineExecutableInfoKHR(pipeline=pipeline.handle, executableIndex=index)


def _decode_value(statistic: vk.PipelineExecutableStatisticKHR) -> float:
    values: dict[int, float] = {
        vk.PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR: bool(statistic.value.b32),
        vk.PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR: statistic.value.i64,
        vk.PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR: statistic.value.u64,
        vk.PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR: statistic.value.f64,
    }
    return values[statistic.format]


def _summarise_statistics(raw: Mapping[str, float]) -> dict[str, int]:
    values = {name.lower(): value for name, value in raw.items()}
    return {
        field: int(values[name]) & _VALUE_MASK
        for field, names in _NAMES_BY_FIELD.items()
        for name in names
        if name in values
    }
