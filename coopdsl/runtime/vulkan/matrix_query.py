"""Queries the multiply-adds of a Vulkan device, as a profile's fragments."""

from collections.abc import Collection, Iterable
from ctypes import byref
from typing import Any

from coopdsl.ir import types
from coopdsl.ir.enums import MemoryScope
from coopdsl.runtime.vulkan import bindings as vk
from coopdsl.runtime.vulkan.loader import Instance, enumerate_items

type FragmentData = dict[str, Any]

_COMPONENT_TYPES = {
    vk.COMPONENT_TYPE_FLOAT16_KHR: types.F16,
    vk.COMPONENT_TYPE_FLOAT32_KHR: types.F32,
    vk.COMPONENT_TYPE_FLOAT64_KHR: types.F64,
    vk.COMPONENT_TYPE_SINT8_KHR: types.I8,
    vk.COMPONENT_TYPE_SINT16_KHR: types.I16,
    vk.COMPONENT_TYPE_SINT32_KHR: types.I32,
    vk.COMPONENT_TYPE_SINT64_KHR: types.I64,
    vk.COMPONENT_TYPE_UINT8_KHR: types.U8,
    vk.COMPONENT_TYPE_UINT16_KHR: types.U16,
    vk.COMPONENT_TYPE_UINT32_KHR: types.U32,
    vk.COMPONENT_TYPE_UINT64_KHR: types.U64,
    vk.COMPONENT_TYPE_BFLOAT16_KHR: types.BF16,
    vk.COMPONENT_TYPE_FLOAT8_E4M3_EXT: types.E4M3,
    vk.COMPONENT_TYPE_FLOAT8_E5M2_EXT: types.E5M2,
}


def query_matrices(
    instance: Instance, handle: int, features: Collection[str], subgroup_sizes: list[int]
) -> tuple[list[int], list[FragmentData], list[FragmentData]]:
    """Return the subgroup sizes that matrices can use, and the fixed and flexible fragments valid at each of them."""
    fixed, flexible = [], []
    is_flexible = "cooperativeMatrixFlexibleDimensions" in features
    if "cooperativeMatrix" in features:
        query = instance.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR
        fixed = _convert_entries(enumerate_items(query, vk.CooperativeMatrixPropertiesKHR, handle), "Size")
    if is_flexible:
        query = instance.vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV
        entries = enumerate_items(query, vk.CooperativeMatrixFlexibleDimensionsPropertiesNV, handle)
        flexible = _convert_entries(entries, "Granularity")
    if "cooperativeMatrixProperties2" not in features:
        return subgroup_sizes, fixed, flexible

    # A module must match the lists above without `cooperativeMatrixProperties2`, and its subgroup size's list with it.
    # Only what is in both is kept, so that the host may do either.
    usable_sizes: list[int] = []
    for size in subgroup_sizes:
        supported = _query_subgroup_size(instance, handle, size)
        remaining = [_filter_fragments(fragments, supported, is_flexible) for fragments in (fixed, flexible)]
        keeps_types = _collect_types(remaining[0]) == _collect_types(fixed)
        if keeps_types or (remaining[0] and not usable_sizes):
            usable_sizes.append(size)
            fixed, flexible = remaining
    return (usable_sizes, fixed, flexible) if usable_sizes else (subgroup_sizes, [], [])


def _query_subgroup_size(instance: Instance, handle: int, size: int) -> list[FragmentData]:
    query, fragments = instance.vkGetPhysicalDeviceCooperativeMatrixProperties2EXT, []
    for flags in (0, vk.COOPERATIVE_MATRIX_SATURATING_ACCUMULATION_BIT_EXT):
        info = vk.PhysicalDeviceCooperativeMatrixInfo2EXT(scope=MemoryScope.SUBGROUP, subgroupSize=size, flags=flags)
        entries = enumerate_items(query, vk.CooperativeMatrixProperties2EXT, handle, byref(info))
        for entry in entries:  # the other queries report these in each entry
            entry.scope, entry.saturatingAccumulation = info.scope, flags
        fragments += _convert_entries(entries, "Granularity")
    return fragments


def _filter_fragments(
    fragments: list[FragmentData], supported: list[FragmentData], is_flexible: bool
) -> list[FragmentData]:
    """Keep those that match one of `offered`, or with `is_flexible` a multiple of it, and those of workgroup scope."""

    def is_match(fragment: FragmentData, other: FragmentData) -> bool:
        extents = zip(fragment["shape"], other["shape"], strict=True)
        return _get_types(fragment) == _get_types(other) and all(
            extent % granularity == 0 if is_flexible else extent == granularity for extent, granularity in extents
        )

    return [
        fragment
        for fragment in fragments
        if "scope" in fragment or any(is_match(fragment, other) for other in supported)
    ]


def _get_types(fragment: FragmentData) -> tuple[object, ...]:
    return tuple(fragment.get(key) for key in ("a", "b", "c", "result", "saturating"))


def _collect_types(fragments: list[FragmentData]) -> set[tuple[object, ...]]:
    return set(map(_get_types, fragments))


def _convert_entries(entries: Iterable[Any], extent: str) -> list[FragmentData]:
    """Skips entries whose types or scope the language lacks. `extent` is the suffix of the M, N and K fields."""
    fragments = []
    for entry in entries:
        components = {"a": entry.AType, "b": entry.BType, "c": entry.CType, "result": entry.ResultType}
        if not set(components.values()) <= _COMPONENT_TYPES.keys() or entry.scope not in (
            MemoryScope.SUBGROUP,
            MemoryScope.WORKGROUP,
        ):
            continue
        fragment: FragmentData = {"shape": [getattr(entry, letter + extent) for letter in "MNK"]}
        fragment |= {key: _COMPONENT_TYPES[component].name for key, component in components.items()}
        if entry.saturatingAccumulation:
            fragment["saturating"] = True
        if entry.scope == MemoryScope.WORKGROUP:
            fragment |= {"scope": "Workgroup", "invocations": getattr(entry, "workgroupInvocations", 0)}
        fragments.append(fragment)
    return fragments
