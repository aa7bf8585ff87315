"""A tensor view need not have its layout's rank."""

import numpy as np
import pytest

from tests.support.compilation import compile_checked, expect_compile_errors

X = np.arange(12 * 16, dtype=np.float32).reshape(12, 16)
TILE = X[2:10, 4:12]
CASES = {
    "fewer axes, and only the first spans count": (
        "TensorLayout<3>().Dimension(12, 16, 1).Slice(2, 8, 4, 8, 0, 1), TensorView<2, false, 1, 0>()",
        TILE.T,
    ),
    "fewer axes, which repeat part of the slice": (
        "TensorLayout<3>().Dimension(12, 8, 2).Slice(0, 8, 0, 8, 0, 2), TensorView<2, false, 1, 0>()",
        X.ravel()[:64].reshape(8, 8).T,
    ),
    "one axis": (
        "TensorLayout<2, CoopMatClampMode.Constant>().Dimension(12, 16).Slice(2, 8, 4, 8), TensorView<1, false, 0>()",
        np.tile(TILE[0], (8, 1)),
    ),
    "more axes, with dimensions": (
        "TensorLayout<2>().Dimension(12, 16).Slice(2, 8, 4, 8), TensorView<3, true, 1, 0, 2>().Dimension(2, 4, 8)",
        TILE.reshape(2, 4, 8).transpose(1, 0, 2).reshape(8, 8),
    ),
}


def create_source(addressing):
    return f"""StructuredBuffer<float> X; RWStructuredBuffer<float> Y;
        typealias M = CoopMat<float, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixAccumulator>;
        [numthreads(8, 1, 1)] void main() {{
            M.Load(X, 0, {addressing}).Store<CoopMatMatrixLayout.RowMajor>(Y, 0, 8); }}"""


def check_load(addressing, expected, **options):
    kernel = compile_checked(create_source(addressing), **options)
    for backend, fit in (("reference", True), ("reference", False), ("vulkan", True)):
        result = np.zeros((8, 8), np.float32)
        kernel.run({"X": X, "Y": result}, on=backend, fit=fit, subgroup_size=8)
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("name", CASES)
def test_legal_view(name):
    check_load(*CASES[name])


def test_taking_more_spans_than_the_layout_has_is_undefined():
    addressing = "TensorLayout<2>().Dimension(12, 16).Slice(2, 8, 4, 8), TensorView<3, false, 1, 0, 2>()"
    assert [error.rule for error in expect_compile_errors(create_source(addressing))] == ["out-of-bounds"]
    check_load(addressing, TILE.T, allow=["undefined"])
