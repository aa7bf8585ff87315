"""The driver's statistics and internal representations, on lavapipe with a mock of the extension."""

import numpy as np
import pytest

from coopdsl.runtime import vulkan
from coopdsl.runtime.vulkan import bindings as vk
from tests.support.compilation import compile_checked
from tests.support.vulkan_mocks import mock_executable_properties

SOURCE = "RWStructuredBuffer<float> values; [numthreads(1, 1, 1)] void main() { values[0] += 1; }"


@pytest.fixture
def kernel():
    return compile_checked(SOURCE)


@pytest.fixture
def arguments():
    return {"values": np.zeros(1, np.float32)}


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (
            {"SGPRs": 128, "VGPRs": 256, "Spilled SGPRs": 1, "Spilled VGPRs": 8, "Scratch size": 1024},
            {"registers": 256, "spills": 8, "scratch_bytes": 1024},
        ),
        ({"numUsedVgprs": 24, "scratchMemUsageInBytes": 0}, {"registers": 24, "scratch_bytes": 0}),
        ({"Register Count": 255, "Local Memory Size": 1 << 36 | 48}, {"registers": 255, "scratch_bytes": 48}),
        ({"Spills to memory": 3, "Number of GPRs": 64}, {"registers": 64, "spills": 3}),
        (
            {"Spill Count": 5, "Scratch Memory Size": 2048, "Max live registers": 120},
            {"registers": 120, "spills": 5, "scratch_bytes": 2048},
        ),
        ({"Flag": True, "Signed": -2, "Ratio": 0.5, "Hash": (1 << 64) - 1}, {}),
    ],
    ids=["RADV", "AMDVLK", "NVIDIA", "NVK", "ANV", "unknown"],
)
def test_statistics_are_summarised_and_kept_raw(monkeypatch, kernel, arguments, raw, expected):
    mock_executable_properties(monkeypatch, [raw])
    assert vulkan.open_device().query_statistics(kernel, arguments) == (expected, raw)


def test_later_executables_do_not_overwrite_the_first(monkeypatch, kernel, arguments):
    mock_executable_properties(monkeypatch, [{"VGPRs": 8}, {"VGPRs": 16}])
    expected = {"registers": 8}, {"VGPRs": 8, "executable 1: VGPRs": 16}
    assert vulkan.open_device().query_statistics(kernel, arguments) == expected


def test_only_textual_representations_are_returned(monkeypatch, kernel, arguments):
    mock_executable_properties(monkeypatch, [{}], [(b"Binary", b"\1\2", False), (b"Assembly", b"s_endpgm\0", True)])
    assert vulkan.open_device().query_representations(kernel, arguments) == {"Assembly": "s_endpgm"}


def test_a_query_does_not_dispatch_and_a_run_does_not_capture(monkeypatch, kernel, arguments):
    pipeline_flags = mock_executable_properties(monkeypatch, [{}])
    vulkan.open_device().query_statistics(kernel, arguments)
    kernel.run(arguments, 1, "vulkan", fit=False)
    assert pipeline_flags == [vk.PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR, 0]
    assert arguments["values"][0] == 1


def test_a_device_without_the_feature_reports_nothing(monkeypatch, kernel, arguments):
    device = vulkan.open_device()
    monkeypatch.setattr(device.context, "features", set())
    assert device.query_statistics(kernel, arguments) is None
    assert device.query_representations(kernel, arguments) == {}
