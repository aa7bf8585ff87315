"""Buffers and shared memory pointers that are selected or offset at run time."""

import numpy as np
import pytest

from tests.support.compilation import compile_checked, expect_compile_errors
from tests.support.matrix_kernels import MATRIX_PRELUDE

DECLARATIONS = """
RWStructuredBuffer<float> left, right; uniform int three;
groupshared float smem[256]; groupshared float other[2][64];
struct Cell { float pad; float values[4]; }; groupshared Cell cells[2];
typealias Shared<T> = Ptr<T, Access.ReadWrite, AddressSpace.GroupShared>;
struct Cursor { RWStructuredBuffer<float> buffer; int index; [mutating] void put(float x) { buffer[index++] = x; } };
RWStructuredBuffer<float> getBuffer(int k) { if (k == 0) return left; return right; }
#define SYNC GroupMemoryBarrierWithGroupSync()
"""
# Each body, and the expected first elements of `left` and `right`.
CASES = {
    "a choice of buffers": ("let b = three > 2 ? right : left; b[i] = b.getCount() + i;", [0], [256, 257]),
    "a returned buffer": ("getBuffer(three)[i] = 1; getBuffer(three - 3)[i] = 2;", [2], [1]),
    "buffers that swap": (
        """var from = left; var to = right;
        for (int k = 0; k < three; k++) { to[i] = from[i] + 1; let old = from; from = to; to = old; }""",
        [2],
        [3],
    ),
    "an array of buffers": (
        "RWStructuredBuffer<float> both[2] = { left, right }; for (int k = 0; k < three; k++) both[k & 1][i] += k + 1;",
        [4],
        [2],
    ),
    "an array of structs with buffers": (
        """Cursor both[2] = { { left, 0 }, { right, 1 } };
        for (int k = 0; k < three && i == 0; k++) both[k & 1].put(k + 1);""",
        [1, 3],
        [0, 2],
    ),
    "a matrix from either buffer": (
        "C<float>(1).Store<ROWS>(right, 0, 8); AllMemoryBarrierWithGroupSync();"
        "(C<float>.Load<ROWS>(getBuffer(three), 0, 8) * 5).Store<ROWS>(getBuffer(three - 3), 0, 8);",
        [5] * 64,
        [1] * 64,
    ),
    "a pointer that advances": (
        """var p = __getAddress(smem[0]);
        for (int k = 0; k < three; k++) { C<float>(k).Store<ROWS>(p, 8); p += 64; }
        SYNC; left[i] = p[-1]; right[i] = smem[64];""",
        [2],
        [1],
    ),
    "shared arrays that swap": (
        """var from = __getAddress(smem[8]); var to = __getAddress(other[1][0]); from[i] = i;
        for (int k = 0; k < three; k++) { SYNC; to[i] = from[7 - i] * 2; let old = from; from = to; to = old; }
        SYNC; left[i] = smem[8 + i]; right[i] = other[1][i];""",
        [0, 4, 8],
        [56, 48, 40],
    ),
    "a pointer derived from a selected one": (
        """let cell = three > 2 ? __getAddress(cells[1]) : __getAddress(cells[0]);
        var p = __getAddress(cell->values[0]);
        for (int k = 0; k < three && i == 0; k++) *p++ = k + 1;
        SYNC; left[i] = cells[1].values[i % 3];""",
        [1, 2, 3],
        [0],
    ),
}


def make_source(body):
    return f"{MATRIX_PRELUDE}{DECLARATIONS}[numthreads(8, 1, 1)] void main(uint i : SV_GroupIndex) {{ {body} }}"


@pytest.mark.parametrize(("on", "optimize"), [("vulkan", 0), ("vulkan", 2), ("reference", 2), ("opencl", 2)])
@pytest.mark.parametrize("name", CASES)
def test_handle_known_only_at_run_time(name, on, optimize):
    body, *expected = CASES[name]
    left, right = np.zeros(256, np.float32), np.zeros(256, np.float32)
    kernel = compile_checked(make_source(body), optimize=optimize)
    assert not kernel.diagnostics
    kernel.run({"left": left, "right": right, "three": 3}, on=on, subgroup_size=8)
    assert [actual[: len(prefix)].tolist() for actual, prefix in zip((left, right), expected, strict=True)] == expected


def test_a_decoder_needs_one_buffer():
    load = "C<float>.Load(getBuffer(three), 0, TensorLayout<1>().Dimension(64), (float* p, uint[1] a, uint[1] b) => *p)"
    assert [
        diagnostic.rule for diagnostic in expect_compile_errors(make_source(f"{load}.Store<ROWS>(left, 0, 8);"))
    ] == ["dynamic-resource"]


def test_a_pointer_to_one_value_cannot_be_indexed():
    (diagnostic,) = expect_compile_errors(make_source("float x = 1; let p = &x; left[i] = p[i];"))
    assert (diagnostic.rule, "single value" in diagnostic.message) == ("bad-operands", True)
