"""Device queries against mock drivers, the choice of a device, and the built-in profiles."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

import coopdsl
from coopdsl.runtime import vulkan
from coopdsl.runtime.device_selection import make_run_error, select_device_index
from coopdsl.runtime.opencl import driver, matrix_query
from coopdsl.runtime.vulkan import bindings as vk
from coopdsl.runtime.vulkan.device import Device
from coopdsl.runtime.vulkan.loader import DriverError
from coopdsl.runtime.vulkan.physical_device import PhysicalDevice
from coopdsl.target.environment import EXT, KHR, NV2
from coopdsl.target.profile import Profile, find_profile, list_profile_names
from tests.support.compilation import ROOT, compile_checked
from tests.support.spirv_words import SpirvReader
from tests.support.vulkan_mocks import fill_array

FEATURE_STRUCTS = {extension: struct for struct, extension, _ in vk.FEATURE_STRUCTS}
VK_NV, VK_EXT = "VK_NV_cooperative_matrix2", "VK_EXT_cooperative_matrix_maintenance1"
HALF = (vk.COMPONENT_TYPE_FLOAT16_KHR, vk.COMPONENT_TYPE_FLOAT32_KHR)
INT8 = (vk.COMPONENT_TYPE_SINT8_KHR, vk.COMPONENT_TYPE_SINT32_KHR)


def fill_chain(address, values):
    """Sets the fields in `values`, a dictionary by struct type, in each struct of a pNext chain."""
    while address:
        header = vk.PhysicalDeviceProperties2.from_address(address)
        for struct, fields in values.items():
            if header.sType == struct.TAG:
                for name, value in fields.items():
                    setattr(struct.from_address(address), name, value)
        address = header.pNext


def make_entry(shape, components, is_saturating, suffix):
    fields = {letter + suffix: extent for letter, extent in zip("MNK", shape, strict=True)}
    fields |= dict.fromkeys(["AType", "BType"], components[0]) | dict.fromkeys(["CType", "ResultType"], components[1])
    return fields | ({"scope": 3, "saturatingAccumulation": is_saturating} if suffix == "Size" else {})


def make_physical_device(features=None, matrices=(), by_size=None, properties=None, minor=3, vendor_id=0):
    """A mock with subgroups of 8 to 32. A matrix is (shape, components, is_saturating)."""
    features = {
        "VK_KHR_cooperative_matrix": ["cooperativeMatrix"],
        "VK_EXT_subgroup_size_control": ["subgroupSizeControl"],
        **(features or {}),
    }
    properties = {
        vk.PhysicalDeviceSubgroupProperties: {"subgroupSize": 32},
        vk.PhysicalDeviceSubgroupSizeControlProperties: {
            "minSubgroupSize": 8,
            "maxSubgroupSize": 32,
            "requiredSubgroupSizeStages": vk.SHADER_STAGE_COMPUTE_BIT,
        },
        **(properties or {}),
    }

    def get_properties(handle, reference):
        reference._obj.deviceName, reference._obj.apiVersion = b"mock", 1 << 22 | minor << 12
        reference._obj.vendorID = vendor_id

    def get_matrices_by_size(handle, info, count, array):
        entries = [entry for entry in by_size[info._obj.subgroupSize] if entry[2] == bool(info._obj.flags)]
        fill_array([make_entry(*entry, "Granularity") for entry in entries], count, array)

    instance = SimpleNamespace(
        vkGetPhysicalDeviceProperties=get_properties,
        vkGetPhysicalDeviceQueueFamilyProperties=lambda _, *output: fill_array(
            [{"queueFlags": vk.QUEUE_COMPUTE_BIT}], *output
        ),
        vkGetPhysicalDeviceMemoryProperties=lambda *_: None,
        vkEnumerateDeviceExtensionProperties=lambda _, layer, *output: fill_array(
            [{"extensionName": name.encode()} for name in features], *output
        ),
        vkGetPhysicalDeviceFeatures2=lambda _, address: fill_chain(
            address, {FEATURE_STRUCTS[name]: dict.fromkeys(names, 1) for name, names in features.items() if names}
        ),
        vkGetPhysicalDeviceProperties2=lambda _, address: fill_chain(address, properties),
        vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR=lambda _, *output: fill_array(
            [make_entry(*entry, "Size") for entry in matrices], *output
        ),
        vkGetPhysicalDeviceCooperativeMatrixProperties2EXT=get_matrices_by_size,
    )
    return PhysicalDevice(instance, 1)


def test_anv_prefers_the_subgroup_size_of_its_profiles():
    assert make_physical_device().profile.subgroup_sizes == [32, 16, 8]
    anv = {vk.PhysicalDeviceDriverProperties: {"driverID": vk.DRIVER_ID_INTEL_OPEN_SOURCE_MESA}}
    assert make_physical_device(properties=anv).profile.subgroup_sizes == find_profile("intel-xe-hpg").subgroup_sizes


@pytest.mark.parametrize(
    ("vendor_id", "has_fragments", "expected"),
    [(0x1002, True, {"slow_strided_fragments"}), (0x1002, False, set()), (0x10DE, True, set())],
)
def test_amd_devices_with_fragments_have_slow_strided_fragments(vendor_id, has_fragments, expected):
    matrices = [((16, 16, 16), HALF, False)] * has_fragments
    assert make_physical_device(matrices=matrices, vendor_id=vendor_id).profile.quirks == expected


def test_executable_properties_are_enabled_if_available():
    extension, feature = "VK_KHR_pipeline_executable_properties", "pipelineExecutableInfo"
    physical = make_physical_device({extension: [feature]})
    assert extension in physical.extensions and feature in physical.features
    assert extension not in make_physical_device().extensions


def test_device_that_cannot_pin_its_subgroup_size():
    profile = make_physical_device(properties={vk.PhysicalDeviceSubgroupSizeControlProperties: {}}).profile
    assert (profile.pins_subgroup_size, profile.subgroup_sizes) == (False, [32])


@pytest.mark.parametrize(
    ("minor", "features", "expected"),
    [(3, {}, [16, 32]), (1, {}, []), (1, {"VK_KHR_shader_float_controls": []}, [16, 32])],
)
def test_float_control_widths(minor, features, expected):
    fields = {f"shaderSignedZeroInfNanPreserveFloat{width}": 1 for width in (16, 32)}
    physical = make_physical_device(
        features, properties={vk.PhysicalDeviceFloatControlsProperties: fields}, minor=minor
    )
    assert physical.profile.float_control_widths == expected
    assert set(features) <= set(physical.extensions)


@pytest.mark.parametrize(("owner", "other", "unsupported"), [(VK_EXT, VK_NV, "NV"), (VK_NV, VK_EXT, "EXT")])
def test_one_extensions_conversions_are_not_the_others(owner, other, unsupported):
    conversions = "cooperativeMatrixConversions"
    physical = make_physical_device({owner: [conversions], other: ["cooperativeMatrixPerElementOperations"]})
    assert conversions not in physical.profile.features
    capabilities = [
        f"CooperativeMatrix{name}" for name in ("ConversionsNV", "ConversionsEXT", "PerElementOperationsNV")
    ]
    assert physical.find_unsupported_capabilities(capabilities) == [f"CooperativeMatrixConversions{unsupported}"]
    assert conversions in make_physical_device({owner: [conversions]}).profile.features


def test_fragments_hold_at_every_listed_subgroup_size():
    small, large, saturating = ((8, 8, 16), HALF, False), ((16, 16, 16), HALF, False), ((8, 8, 32), INT8, True)
    features, matrices = {VK_EXT: ["cooperativeMatrixProperties2"]}, [small, large, saturating]
    profile = make_physical_device(features, matrices, {32: matrices, 16: [small, saturating], 8: [small]}).profile
    assert profile.subgroup_sizes == [32, 16]
    assert [(f.m, f.n, f.k, f.saturating) for f in profile.fragments] == [(8, 8, 16, False), (8, 8, 32, True)]
    profile = make_physical_device(features, matrices, {32: [], 16: matrices, 8: []}).profile
    assert (profile.subgroup_sizes, len(profile.fragments)) == ([16], 3)


@pytest.fixture
def device_with_two_memory_types(monkeypatch):
    """The real device, reporting a device-local type 0 and a host type 1. `failing` holds the types that are full."""
    physical = vulkan.find_device()
    device, memory = Device(physical, staged=False), vk.PhysicalDeviceMemoryProperties(memoryTypeCount=2)
    mapped = vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.MEMORY_PROPERTY_HOST_COHERENT_BIT
    real_types = physical.memory_properties.memoryTypes[: physical.memory_properties.memoryTypeCount]
    real_index = next(index for index, entry in enumerate(real_types) if entry.propertyFlags & mapped == mapped)
    for index, flags in enumerate([vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT, mapped]):
        memory.memoryTypes[index].propertyFlags, memory.memoryTypes[index].heapIndex = flags, index
        memory.memoryHeaps[index].size = 1 << 20
    api, state = physical.instance, SimpleNamespace(device=device, memory=memory, failing=set(), attempts=[])
    allocate, get_requirements = api.vkAllocateMemory, api.vkGetBufferMemoryRequirements

    def allocate_or_fail(handle, request, *rest):
        state.attempts.append(request._obj.memoryTypeIndex)
        if state.attempts[-1] in state.failing:
            raise DriverError(make_run_error("driver", "VK_ERROR_OUT_OF_DEVICE_MEMORY").diagnostics)
        request._obj.memoryTypeIndex = real_index
        return allocate(handle, request, *rest)

    def allow_both_types(handle, buffer, requirements):
        get_requirements(handle, buffer, requirements)
        requirements._obj.memoryTypeBits = 0b11

    monkeypatch.setattr(physical, "memory_properties", memory)
    monkeypatch.setattr(api, "vkAllocateMemory", allocate_or_fail)
    monkeypatch.setattr(api, "vkGetBufferMemoryRequirements", allow_both_types)
    yield state
    device.close()


@pytest.mark.parametrize("cause", ["allocation fails", "heap is too small"])
def test_allocation_uses_the_next_memory_type(device_with_two_memory_types, cause):
    state, values = device_with_two_memory_types, np.arange(1000, dtype=np.float32)
    if cause == "allocation fails":
        state.failing.add(0)
    else:
        state.memory.memoryHeaps[0].size = 1024
    np.testing.assert_array_equal(state.device.array(values).numpy(), values)
    assert state.attempts == ([0, 1, 1] if state.failing else [1, 1])  # the last is the staging buffer


def test_allocation_reports_the_error_when_every_type_fails(device_with_two_memory_types):
    state = device_with_two_memory_types
    state.failing |= {0, 1}
    with pytest.raises(coopdsl.RunError, match="OUT_OF_DEVICE_MEMORY"):
        state.device.array(np.zeros(8))
    assert state.attempts == [0, 1]


NAMES = ["NVIDIA GeForce RTX 4090", "Intel(R) Arc(TM) A770", "llvmpipe (LLVM 23.1.1, 256 bits)"]


@pytest.mark.parametrize(("selector", "expected"), [("4090", 0), ("770", 1), ("1", 1), (2, 2), ("arc(tm)", 1)])
def test_device_selection(selector, expected):
    assert select_device_index("Vulkan", NAMES, selector) == expected


@pytest.mark.parametrize("selector", ["3", "23", "409", "-1", 4090])
def test_index_out_of_range_matches_no_name(selector):
    with pytest.raises(coopdsl.RunError, match="there is no Vulkan device"):
        select_device_index("Vulkan", NAMES, selector)


def make_opencl_library(variants, alignment=16, status=0):
    data = np.array(variants, np.uint32).tobytes()

    @matrix_query.QueryFunction
    def query_matrix_info(device, parameter, input_size, input_value, size, value, size_returned):
        if parameter != 0x1078:
            return -30
        if size_returned:
            ctypes.c_size_t.from_address(size_returned).value = len(data)
        ctypes.memmove(value, data, size)
        return status

    def get_device_info(device, parameter, size, value, size_returned):
        value._obj.value = {0x107A: alignment, 0x107B: 4}[parameter]
        return 0

    return SimpleNamespace(
        clGetDeviceInfo=get_device_info,
        clGetExtensionFunctionAddressForPlatform=lambda *_: ctypes.cast(query_matrix_info, ctypes.c_void_p).value,
    )


VARIANTS = [[8, 16, 16, 0, 0, 1, 1, 0], [8, 16, 32, 3, 7, 5, 5, 1], [8, 8, 8, 99, 99, 1, 1, 0]]


def test_opencl_matrix_query(monkeypatch):
    monkeypatch.setattr(driver, "_load_library", lambda: make_opencl_library(VARIANTS))
    monkeypatch.setattr(driver, "_query_default_subgroup_size", lambda device: 16)
    device = SimpleNamespace(extensions="cl_khr_cooperative_matrix", int_ptr=1, platform=SimpleNamespace(int_ptr=2))
    profile = Profile({"version": 1, "name": "mock", "api": "opencl", **driver._query_matrix_profile(device)})
    assert [(f.m, f.n, f.k, f.a.name, f.b.name, f.result.name, f.saturating) for f in profile.fragments] == [
        (8, 16, 16, "half", "half", "float", False),
        (8, 16, 32, "int8_t", "uint8_t", "int", True),
    ]
    kernel = compile_checked(ROOT / "examples" / "linear.slang", device=profile)
    assert any("on 8x16x16 fragments" in line for line in kernel.lowering)
    device.extensions = "cl_khr_fp16"
    assert driver._query_matrix_profile(device) == {}


@pytest.mark.parametrize("options", [{"alignment": 64}, {"status": -30}])
def test_opencl_matrix_unit_is_not_used(options):
    assert matrix_query.query_fragments(make_opencl_library(VARIANTS, **options), 2, 1) == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, {KHR}) for name in ("amd-rdna3", "amd-rdna4", "intel-xe-hpg", "intel-xe2", "nvidia-nvk")),
        *((name, {KHR, EXT}) for name in ("amd-rdna3-mesa26.3", "amd-rdna4-mesa26.3", "amd-gfx11.7")),
        *((name, {KHR, NV2}) for name in ("intel-xe-hpg-mesa26.3", "intel-xe2-mesa26.3")),
    ],
)
def test_each_driver_generation_gets_its_own_extensions(name, expected):
    fragment = next(f for f in find_profile(name).fragments if f.c.name == "float")
    source = f"""
        typealias Tile =
            CoopMat<float, MemoryScope.Subgroup, {fragment.m}, {fragment.n}, CoopMatMatrixUse.MatrixAccumulator>;
        RWStructuredBuffer<float> output;
        [numthreads(64, 1, 1)]
        void main()
        {{
            let tile = Tile(0).MapElement((uint r, uint c, float x) => float(r * 16 + c));
            tile.Store<CoopMatMatrixLayout.RowMajor>(output, 256 * WaveGetWaveIndex(), 16);
        }}
    """
    kernel = compile_checked(source, device=name)
    assert SpirvReader(kernel).extensions & {KHR, EXT, NV2} == expected


def test_built_in_profiles_state_their_name_and_source():
    for name in list_profile_names():
        assert find_profile(name).name == name
        assert find_profile(name).data["source"]


def test_profile_overrides_its_base():
    profile = find_profile({"version": 1, "name": "mine", "base": "amd-rdna3", "subgroup_sizes": [32]})
    assert (profile.subgroup_sizes, profile.fragments) == ([32], find_profile("amd-rdna3").fragments)
    with pytest.raises(coopdsl.CompileError, match="`base` must be one of"):
        find_profile({"version": 1, "name": "mine", "base": "other.json"})
