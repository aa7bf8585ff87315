"""The sample kernels and pitfalls, unchanged, on every profile."""

import pytest

from coopdsl.target.profile import find_profile, list_profile_names
from tests.support.compilation import compile_checked
from tests.support.lowering_samples import KERNEL_PATHS, PITFALL_PATHS, check_kernel, check_pitfall

DEVICES = [("lavapipe", "vulkan"), ("lavapipe-khr", "vulkan"), ("generic", "vulkan"), ("generic", "opencl")]
TOO_LARGE = ("qualcomm-adreno", "gemm_shared")  # a 64-row fragment for diagnostic subgroup exceeds its shared memory


def get_stem(path):
    return path.stem


def compile_sample(path, profile, backend, subgroup_size):
    environment = "opencl" if backend == "opencl" else "vulkan1.3"
    options = {"device": profile, "subgroup_size": subgroup_size, "target_env": environment}
    kernel = compile_checked(path, defines={"SUBGROUP": subgroup_size}, **options)
    capabilities = " ".join(kernel.reflection["capabilities"])
    assert "NV" not in capabilities or profile in ("lavapipe", "nvidia")
    assert "CooperativeMatrix" not in capabilities or profile != "generic"
    assert {diagnostic.rule for diagnostic in kernel.diagnostics} == (
        {"emulated"} if (profile, path.stem) == TOO_LARGE else set()
    )
    return kernel


@pytest.mark.parametrize("path", KERNEL_PATHS, ids=get_stem)
@pytest.mark.parametrize(("profile", "backend"), DEVICES)
def test_kernels_on_drivers(path, profile, backend):
    check_kernel(path, compile_sample(path, profile, backend, 8), backend)


@pytest.mark.parametrize("path", PITFALL_PATHS, ids=get_stem)
@pytest.mark.parametrize(("profile", "backend"), DEVICES)
def test_pitfalls_on_drivers(path, profile, backend):
    check_pitfall(path, compile_sample(path, profile, backend, 8), backend)


@pytest.mark.parametrize("path", KERNEL_PATHS, ids=get_stem)
@pytest.mark.parametrize("profile", list_profile_names())
def test_kernels_on_the_executor(path, profile):
    device = find_profile(profile)
    kernel = compile_sample(path, profile, "reference", device.subgroup_sizes[0])
    invocation_count = kernel.reflection["workgroup_size"][0]
    assert all(device.has_type(type, invocation_count) for type in kernel.binary.matrix_types)
    uses_fragments = bool(device.fragments) and (profile, path.stem) != TOO_LARGE
    assert any("mat_muladd" in line and "emulated" not in line for line in kernel.lowering) == uses_fragments
    check_kernel(path, kernel, "reference")
