"""Mocks of Vulkan's output arrays, and of VK_KHR_pipeline_executable_properties, which lavapipe lacks."""

import ctypes

from coopdsl.runtime import vulkan
from coopdsl.runtime.vulkan import bindings as vk


def fill_array(entries, count, array):
    count._obj.value = len(entries)
    for item, fields in zip(array or (), entries, strict=False):
        for name, value in fields.items():
            setattr(item, name, value)


def make_statistic(name, value):
    if isinstance(value, bool):
        format, member = vk.PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR, "b32"
    elif isinstance(value, float):
        format, member = vk.PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR, "f64"
    elif value < 0:
        format, member = vk.PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR, "i64"
    else:
        format, member = vk.PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR, "u64"
    return {"name": name.encode(), "format": format, "value": vk.PipelineExecutableStatisticValueKHR(**{member: value})}


def mock_executable_properties(monkeypatch, executables, representations=()):
    """Add the extension to the shared device, and return a list that collects the flags of each new pipeline.

    `executables` has a dict of statistics for each executable. A representation is (name, data, is_text).
    """
    context, pipeline_flags = vulkan.open_device().context, []
    create_real_pipelines = context.api.vkCreateComputePipelines

    def create_pipelines(device, cache, count, info, *rest):
        pipeline_flags.append(info._obj.flags)
        info._obj.flags = 0  # the real driver does not have the extension's flags
        return create_real_pipelines(device, cache, count, info, *rest)

    def get_statistics(device, info, *output):
        assert pipeline_flags[-1] & vk.PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
        fill_array([make_statistic(*item) for item in executables[info._obj.executableIndex].items()], *output)

    def get_representations(device, info, count, array):
        assert pipeline_flags[-1] & vk.PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR
        count._obj.value = len(representations)
        for entry, (name, data, is_text) in zip(array or (), representations, strict=False):
            entry.name, entry.isText = name, is_text
            if entry.pData:
                ctypes.memmove(entry.pData, data, min(entry.dataSize, len(data)))
            entry.dataSize = len(data)

    commands = {
        "vkCreateComputePipelines": create_pipelines,
        "vkGetPipelineExecutablePropertiesKHR": lambda _, info, *output: fill_array([{}] * len(executables), *output),
        "vkGetPipelineExecutableStatisticsKHR": get_statistics,
        "vkGetPipelineExecutableInternalRepresentationsKHR": get_representations,
    }
    for name, command in commands.items():
        monkeypatch.setitem(vars(context.api), name, command)  # `setattr` would first look up the real command
    monkeypatch.setattr(context, "features", {*context.features, "pipelineExecutableInfo"})
    return pipeline_flags
