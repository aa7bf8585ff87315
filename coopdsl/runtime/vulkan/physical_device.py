"""Queries a Vulkan device's features, limits and profile."""

import re
from collections.abc import Collection, Iterable, Sequence
from ctypes import Structure, addressof, byref
from functools import cached_property
from itertools import pairwise
from typing import Any

from coopdsl.runtime.vulkan import bindings as vk
from coopdsl.runtime.vulkan.loader import MAX_MINOR_VERSION, Instance, enumerate_items, query_extension_names
from coopdsl.runtime.vulkan.matrix_query import query_matrices
from coopdsl.spirv.generated.features import FEATURES
from coopdsl.target import environment
from coopdsl.target.profile import FORMAT_VERSION, Profile, find_profile

# Best first.
_DEVICE_TYPE_NAMES = {
    vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "discrete GPU",
    vk.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: "integrated GPU",
    vk.PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: "virtual GPU",
    vk.PHYSICAL_DEVICE_TYPE_CPU: "CPU",
    vk.PHYSICAL_DEVICE_TYPE_OTHER: "other",
}
# A SPIR-V extension comes with a Vulkan extension and, if one is named, a feature.
_SPIRV_EXTENSIONS = {
    environment.KHR: ("VK_KHR_cooperative_matrix", "cooperativeMatrix"),
    environment.NV2: ("VK_NV_cooperative_matrix2", ""),
    environment.NV_TENSORS: ("VK_NV_cooperative_matrix2", "cooperativeMatrixTensorAddressing"),
    environment.EXT: ("VK_EXT_cooperative_matrix_maintenance1", ""),
    environment.BFLOAT16: ("VK_KHR_shader_bfloat16", "shaderBFloat16Type"),
    environment.FLOAT8: ("VK_EXT_shader_float8", "shaderFloat8"),
}
# No query reports a driver's quirks or its preferred subgroup size, so they come from its built-in profile.
_PROFILE_BY_DRIVER_ID = {
    vk.DRIVER_ID_MESA_LLVMPIPE: "lavapipe",
    vk.DRIVER_ID_NVIDIA_PROPRIETARY: "nvidia",
    vk.DRIVER_ID_INTEL_OPEN_SOURCE_MESA: "intel-xe2",
    vk.DRIVER_ID_QUALCOMM_PROPRIETARY: "qualcomm-adreno",
}
_AMD_VENDOR_ID = 0x1002
_COMPUTE_FEATURE_PATTERN = re.compile(
    r"(?!.*(Image|Texel|Attachment|Robust|Replay|MultiDevice|InputOutput|Distance|Resource|Geometry|Multisample))"
    r"(shader|storage|uniform|cooperative|vulkan|variable|scalar|buffer|subgroup|compute|workgroup|runtime|maintenance"
    r"|pipelineExecutable)"
)
_CONVERSIONS_FEATURE = "cooperativeMatrixConversions"
_MATRIX_FEATURE_PATTERN = re.compile("cooperativeMatrix|shaderBFloat16|shaderFloat8")


class PhysicalDevice:
    """`features` are the supported features that coopc could need, and `extensions` those that provide them."""

    def __init__(self, instance: Instance, handle: int) -> None:
        self.instance = instance
        self.handle = handle
        properties = vk.PhysicalDeviceProperties()
        instance.vkGetPhysicalDeviceProperties(handle, byref(properties))
        self.name: str = properties.deviceName.decode(errors="replace")
        self.kind = _DEVICE_TYPE_NAMES.get(properties.deviceType, "other")
        self.preference_rank = list(_DEVICE_TYPE_NAMES.values()).index(self.kind)
        self._vendor_id: int = properties.vendorID
        self.limits = properties.limits
        self.minor_version: int = min(properties.apiVersion >> 12 & 0x3FF, MAX_MINOR_VERSION)
        families = enumerate_items(instance.vkGetPhysicalDeviceQueueFamilyProperties, vk.QueueFamilyProperties, handle)
        compute_families = [index for index, family in enumerate(families) if family.queueFlags & vk.QUEUE_COMPUTE_BIT]
        self.is_usable = bool(compute_families) and self.minor_version >= 1
        if not self.is_usable:
            return
        self.queue_family = max(compute_families, key=lambda index: families[index].timestampValidBits > 0)
        self.timestamp_bits: int = families[self.queue_family].timestampValidBits
        self.memory_properties = vk.PhysicalDeviceMemoryProperties()
        instance.vkGetPhysicalDeviceMemoryProperties(handle, byref(self.memory_properties))
        self._query_features()
        self._query_properties()

    def _query_features(self) -> None:
        available = query_extension_names(self.instance.vkEnumerateDeviceExtensionProperties, self.handle, None)
        self.extensions = ["VK_KHR_portability_subset", *["VK_KHR_shader_non_semantic_info"] * (self.minor_version < 3)]
        self.extensions += ["VK_KHR_shader_float_controls"] * (self.minor_version < 2)
        self._feature_structs: list[Any] = [vk.PhysicalDeviceFeatures2()]
        self._extension_features: dict[str, Any] = {}
        for struct, extension, minor in vk.FEATURE_STRUCTS:
            is_core = minor is not None and minor <= self.minor_version
            if is_core or extension in available:
                self._feature_structs.append(struct())
                self._extension_features[extension] = self._feature_structs[-1]
                self.extensions += [extension] * (not is_core)
        self.extensions = [name for name in self.extensions if name in available]
        self.instance.vkGetPhysicalDeviceFeatures2(self.handle, _link_structs(self._feature_structs))
        self.features = list(
            dict.fromkeys(name for struct in self._feature_structs for name in _list_supported_features(struct))
        )

    def _query_properties(self) -> None:
        subgroups, sizes = vk.PhysicalDeviceSubgroupProperties(), vk.PhysicalDeviceSubgroupSizeControlProperties()
        self._driver_properties = vk.PhysicalDeviceDriverProperties()
        self.matrix2_properties = vk.PhysicalDeviceCooperativeMatrix2PropertiesNV()
        allocations = vk.PhysicalDeviceMaintenance3Properties()
        float_controls = vk.PhysicalDeviceFloatControlsProperties()
        chain: list[Any] = [vk.PhysicalDeviceProperties2(), subgroups, allocations]
        chain += [float_controls] * (self.minor_version >= 2 or "VK_KHR_shader_float_controls" in self.extensions)
        chain += [self._driver_properties] * (self.minor_version >= 2) + [sizes] * (
            "subgroupSizeControl" in self.features
        )
        chain += [self.matrix2_properties] * ("VK_NV_cooperative_matrix2" in self.extensions)
        self.instance.vkGetPhysicalDeviceProperties2(self.handle, _link_structs(chain))
        self.float_control_widths = [
            width for width in (16, 32, 64) if getattr(float_controls, f"shaderSignedZeroInfNanPreserveFloat{width}")
        ]
        self.max_allocation_bytes: int = allocations.maxMemoryAllocationSize
        self.subgroup_operations: int = subgroups.supportedOperations
        self.has_required_subgroup_size = bool(sizes.requiredSubgroupSizeStages & vk.SHADER_STAGE_COMPUTE_BIT)
        self.max_subgroup_count: int = sizes.maxComputeWorkgroupSubgroups
        self.max_subgroup_size: int = sizes.maxSubgroupSize
        other_sizes = [
            1 << power for power in range(7, -1, -1) if sizes.minSubgroupSize <= 1 << power <= sizes.maxSubgroupSize
        ]
        self.subgroup_sizes = list(
            dict.fromkeys([subgroups.subgroupSize, *other_sizes * self.has_required_subgroup_size])
        )
        self.driver = (
            b" ".join([self._driver_properties.driverName, self._driver_properties.driverInfo])
            .decode(errors="replace")
            .strip()
        )

    def can_require_subgroup_size(self, subgroup_size: int, invocations: int) -> bool:
        """`max_subgroup_count` applies only to a pipeline that requires a subgroup size."""
        return self.has_required_subgroup_size and invocations <= subgroup_size * self.max_subgroup_count

    def find_unsupported_capabilities(self, capabilities: Iterable[str]) -> list[str]:
        """Return the matrix capabilities that no feature enables. Unlike `features`, this tells NV's from EXT's."""
        return [
            capability
            for capability in capabilities
            if capability.startswith("CooperativeMatrix")
            and capability in FEATURES
            and not any(
                getattr(self._extension_features.get(extension), feature, False)
                for extension, feature in FEATURES[capability]
            )
        ]

    def build_feature_chain(self, requested: Collection[str]) -> list[Any]:
        """Return a pNext chain, head first, that enables the supported features in `requested`."""
        chain = [type(struct)() for struct in self._feature_structs]
        for struct, supported in zip(chain, self._feature_structs, strict=True):
            for name in _list_supported_features(supported):
                setattr(getattr(struct, "features", struct), name, name in requested)
        _link_structs(chain)
        return chain

    @cached_property
    def profile(self) -> Profile:
        return Profile(self.build_profile_data())

    def build_profile_data(self) -> dict[str, Any]:
        # Either extension's feature enables reductions or per-element operations, but each has its own conversions,
        # and a profile cannot say which. So it lists them only if every extension that is present has them.
        has_conversions = all(getattr(struct, _CONVERSIONS_FEATURE, True) for struct in self._feature_structs)
        features = [name for name in self.features if name != _CONVERSIONS_FEATURE or has_conversions]
        built_in_name = _PROFILE_BY_DRIVER_ID.get(self._driver_properties.driverID)
        built_in = find_profile(built_in_name) if built_in_name else None
        preferred = built_in.subgroup_sizes[0] if built_in else None
        subgroup_sizes = sorted(self.subgroup_sizes, key=lambda size: size != preferred)
        subgroup_sizes, fixed, flexible = query_matrices(self.instance, self.handle, features, subgroup_sizes)
        quirks = set(built_in.quirks if built_in else ())
        if fixed and self._vendor_id == _AMD_VENDOR_ID:  # a property of the hardware, so it holds for every driver
            quirks.add("slow_strided_fragments")
        description: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "name": self.name,
            "confirmed": True,
            "source": f"Queried from {self.driver or 'the device'}.",
            "subgroup_sizes": subgroup_sizes,
            "pins_subgroup_size": self.has_required_subgroup_size,
            "float_control_widths": list(self.float_control_widths),
            "max_invocations": self.limits.maxComputeWorkGroupInvocations,
            "shared_bytes": self.limits.maxComputeSharedMemorySize,
            "extensions": [
                name
                for name, (extension, feature) in _SPIRV_EXTENSIONS.items()
                if extension in self.extensions and (not feature or feature in features)
            ],
            "features": list(filter(_MATRIX_FEATURE_PATTERN.match, features)),
            "fragments": fixed,
            "flexible": flexible,
            "reserved_shared_bytes": self.matrix2_properties.cooperativeMatrixWorkgroupScopeReservedSharedMemory,
            "quirks": sorted(quirks),
        }
        if flexible:
            description["max_dimension"] = self.matrix2_properties.cooperativeMatrixFlexibleDimensionsMaxDimension
        return description


def _link_structs(structs: Sequence[Structure]) -> int:
    for struct, following in pairwise(structs):
        struct.pNext = addressof(following)
    return addressof(structs[0])


def _list_supported_features(struct: Any) -> list[str]:
    struct = getattr(struct, "features", struct)
    return [name for name, _ in struct._fields_ if _COMPUTE_FEATURE_PATTERN.match(name) and getattr(struct, name)]
