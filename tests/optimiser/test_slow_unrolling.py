"""Unrolling is limited for a driver that compiles large code slowly."""

import numpy as np
import pytest

from coopdsl.ir import ops
from coopdsl.ir.attributes import LoopHint
from tests.support.compilation import compile_checked
from tests.support.optimiser import find_instructions


def build_tile_source(hint):
    return f"""StructuredBuffer<half> A, B; RWStructuredBuffer<float> C;
        typealias M<T : ICoopElement, let use : int> = CoopMat<T, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse(use)>;
        static const CoopMatMatrixLayout ROWS = CoopMatMatrixLayout.RowMajor;
        #define EACH {hint} for (int i = 0; i < 6; i++) {hint} for (int j = 0; j < 2; j++)
        [numthreads(32, 1, 1)] void main() {{
            if (WaveGetWaveIndex() > 0) return;
            M<float, 2> c[6][2];
            EACH c[i][j].clear();
            EACH c[i][j] = coopMatMulAdd(
                M<half, 0>.Load<ROWS>(A, i * 256, 16), M<half, 1>.Load<ROWS>(B, j * 16, 32), c[i][j]);
            EACH c[i][j].Store<ROWS>(C, i * 512 + j * 16, 32); }}"""


@pytest.mark.parametrize("hint", ["", "[unroll]", "[ForceUnroll]"])
def test_a_large_register_tile_stays_a_loop(hint):
    assert len(find_instructions(compile_checked(build_tile_source(hint), device="nvidia-khr"), ops.MAT_MULADD)) == 12
    kernel = compile_checked(build_tile_source(hint), device="lavapipe")
    assert len(find_instructions(kernel, ops.MAT_MULADD)) == 2
    assert not kernel.diagnostics
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 5, shape).astype(np.float16) for shape in ((96, 16), (16, 32)))
    c = np.zeros((96, 32), np.float32)
    kernel.run({"A": a, "B": b, "C": c})
    np.testing.assert_array_equal(c, a @ b)


def test_the_driver_may_unroll_only_loops_that_index_a_local_array():
    source = """RWStructuredBuffer<uint> R; uniform uint n; [numthreads(1, 1, 1)] void main() {
        uint v[24]; for (uint i = 0; i < 24; i++) v[i] = R[i];
        for (uint i = 0; i < 24; i++) R[i] += n;
        R[0] = v[n]; }"""
    for device, expected in (("lavapipe", LoopHint.DONT_UNROLL), ("nvidia", LoopHint.NONE)):
        loops = find_instructions(compile_checked(source, device=device), ops.LOOP)
        assert [loop.loop_hint for loop in loops] == [LoopHint.NONE, expected]
