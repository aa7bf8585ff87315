"""A tile may span the rows of a shared array of arrays, on any device."""

import numpy as np
import pytest

from tests.support.compilation import compile_checked

SOURCE = """StructuredBuffer<float> X; RWStructuredBuffer<float> Y, Z;
    typealias M = CoopMat<float, MemoryScope.Subgroup, 16, 24, CoopMatMatrixUse.MatrixAccumulator>;
    groupshared float tiles[2][16][28];
    [numthreads(32, 1, 1)] void main(uint t : SV_GroupIndex) {
        for (int i = t; i < 16 * 28; i += 32) tiles[1][i / 28][i % 28] = X[i];
        GroupMemoryBarrierWithGroupSync();
        if (t < 16) tiles[0][15 - t] = tiles[1][t];
        GroupMemoryBarrierWithGroupSync();
        if (WaveGetWaveIndex() == 0) {
            let m = M.Load<CoopMatMatrixLayout.RowMajor>(tiles[0][0], 4, 28);
            m.Store<CoopMatMatrixLayout.RowMajor>(Y, 0, 24);
            (-m).Store<CoopMatMatrixLayout.RowMajor>(__getAddress(tiles[1][0][0]), 28);
        }
        GroupMemoryBarrierWithGroupSync();
        if (t < 16) Z[t] = tiles[1][t][t + 8];
    }"""


@pytest.mark.parametrize(
    ("device", "backend"), [(None, "reference"), ("generic", "reference"), ("amd-rdna4", "reference"), (None, "vulkan")]
)
def test_a_tile_spans_rows(device, backend):
    x = np.random.default_rng(0).random((16, 28), np.float32)
    y, z = np.zeros((16, 24), np.float32), np.zeros(16, np.float32)
    kernel = compile_checked(SOURCE, device=device)
    kernel.run({"X": x, "Y": y, "Z": z}, on=backend)
    np.testing.assert_array_equal(y, x[::-1, 4:])
    np.testing.assert_array_equal(z, -y.diagonal(8))
    assert kernel.reflection["shared_bytes"] >= 2 * x.nbytes


@pytest.mark.parametrize("backend", ["reference", "vulkan"])
def test_a_tile_spans_the_rows_of_a_field(backend):
    source = """StructuredBuffer<float> X; RWStructuredBuffer<float> Y;
        typealias M = CoopMat<float, MemoryScope.Workgroup, 4, 8, CoopMatMatrixUse.MatrixAccumulator>;
        struct Stage { float bias, padding[3], rows[4][8]; }
        groupshared Stage stages[2];
        [numthreads(32, 1, 1)] void main(uint t : SV_GroupIndex) {
            stages[0].rows[t / 8][t % 8] = X[t];
            stages[0].bias = 3;
            GroupMemoryBarrierWithGroupSync();
            if (t == 0) stages[1] = stages[0];
            GroupMemoryBarrierWithGroupSync();
            let m = M.Load<CoopMatMatrixLayout.RowMajor>(__getAddress(stages[1].rows[0][0]), 8) + stages[1].bias;
            m.Store<CoopMatMatrixLayout.RowMajor>(Y, 0, 8);
        }"""
    x, y = np.random.default_rng(0).random(32, np.float32), np.zeros(32, np.float32)
    compile_checked(source, device="generic").run({"X": x, "Y": y}, on=backend)
    np.testing.assert_array_equal(y, x + 3)
