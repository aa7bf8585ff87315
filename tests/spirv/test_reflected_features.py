"""Reflection lists every feature that a pipeline needs, and no arithmetic feature that it does not."""

import pytest

from coopdsl.target.profile import find_profile
from tests.runtime.test_devices import run_with_validation_layers
from tests.support.compilation import compile_checked
from tests.support.reflection_host import MATRIX_PRELUDE, MULTIPLY_TEMPLATE, PROGRAMS, make_source

FLEXIBLE = "cooperativeMatrixFlexibleDimensions"
WAVE_KERNEL = "RWStructuredBuffer<float> X; [numthreads(64, 1, 1)] void main() { X[0] = WaveActiveSum(X[1]); }"


def test_pipelines_validate_with_exactly_the_listed_features():
    output = run_with_validation_layers("tests/support/reflection_host.py")
    assert output.count("pipeline ") > 2 * len(PROGRAMS)
    assert "VUID" not in output and "Validation" not in output, output


@pytest.mark.parametrize(
    ("declarations", "body", "expected"),
    [
        ("StructuredBuffer<half> A;", "X[t] = 2 * float(A[t]);", ["storageBuffer16BitAccess"]),
        ("StructuredBuffer<half4> A;", "X[t] = dot(float4(A[t]), 1);", ["storageBuffer16BitAccess"]),
        ("RWStructuredBuffer<half> A;", "A[t] = half(X[t]);", ["storageBuffer16BitAccess"]),
        ("StructuredBuffer<int8_t> A;", "X[t] = int(A[t]);", ["storageBuffer8BitAccess"]),
        ("StructuredBuffer<half> A;", "X[t] = A[t] * A[0];", ["shaderFloat16", "storageBuffer16BitAccess"]),
        ("", "X[t] = half(X[t]);", ["shaderFloat16"]),
    ],
)
def test_narrow_types_need_arithmetic_features_only_for_arithmetic(declarations, body, expected):
    assert compile_checked(make_source(declarations, body)).reflection["features"] == expected


@pytest.mark.parametrize(("type", "feature"), [("half", "shaderFloat16"), ("int8_t", "shaderInt8")])
@pytest.mark.parametrize(
    ("expression", "needs_arithmetic"),
    [
        ("m.MapElement((uint r, uint c, float x) => x + r + Wide(narrow))", True),
        ("m.ReduceRow<8>((float a, float b) => max(max(a, b), Wide(narrow)))", True),
        ("m.MapElement((uint r, uint c, float x) => x + Wide(A[r]))", False),
        ("m + Wide(narrow)", False),
    ],
)
def test_a_captured_narrow_value_needs_the_arithmetic_feature(expression, needs_arithmetic, type, feature):
    declarations = f"{MATRIX_PRELUDE} StructuredBuffer<{type}> A; typedef {'float' if type == 'half' else 'int'} Wide;"
    body = f"let narrow = A[0]; let m = C<float, 8>.Load<rows>(X, 0, 8); ({expression}).Store<rows>(X, 0, 8);"
    kernel = compile_checked(make_source(declarations, body), optimize=0)
    assert (feature in kernel.reflection["features"]) == needs_arithmetic


@pytest.mark.parametrize(
    ("size", "device", "expected"),
    [(8, "lavapipe", False), (16, "lavapipe", True), (16, None, False), (128, None, True)],
)
def test_flexible_dimensions_are_listed_where_needed(size, device, expected):
    declarations = f"{MATRIX_PRELUDE} StructuredBuffer<half> A; RWStructuredBuffer<float> B;"
    source = make_source(declarations, MULTIPLY_TEMPLATE.format("half", "float", size).replace("16", str(size)))
    assert (FLEXIBLE in compile_checked(source, device=device).reflection["features"]) == expected


def test_a_wave_kernel_states_the_size_that_was_checked():
    reflection = compile_checked(
        WAVE_KERNEL, device={**find_profile("amd-rdna3").data, "subgroup_sizes": [32, 64]}
    ).reflection
    assert (reflection["subgroup_size"], reflection["require_full_subgroups"]) == (32, True)
    assert reflection["features"] == ["computeFullSubgroups", "subgroupSizeControl"]
    assert compile_checked(WAVE_KERNEL).reflection["subgroup_size"] is None


def test_a_device_that_cannot_pin_needs_no_size_control():
    profile = {**find_profile("nvidia-khr").data, "pins_subgroup_size": False}
    reflection = compile_checked(WAVE_KERNEL, device=profile).reflection
    assert (reflection["subgroup_size"], reflection["features"]) == (32, ["computeFullSubgroups"])
