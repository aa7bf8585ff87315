"""A matrix that is loaded from and stored to the same memory needs no barrier in the source, on any device."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.compilation import compile_checked

MEMORIES = {
    "buffer": ("RWStructuredBuffer<T> C;", "C"),
    "pointer": ("uniform T* C;", "C"),
    "shared": ("RWStructuredBuffer<T> C; groupshared T S[32 * 16];", "S"),
}


def create_accumulation_source(memory, component, scope):
    declarations, array = MEMORIES[memory]
    return f"""typealias T = {component}; StructuredBuffer<half> A, B; uniform uint steps; {declarations}
        typealias M<E : ICoopElement, let R : int, let use : int> =
            CoopMat<E, MemoryScope.{scope}, R, 16, CoopMatMatrixUse(use)>;
        typealias Stored = M<T, 32, 2>;
        static const CoopMatMatrixLayout ROWS = CoopMatMatrixLayout.RowMajor;
        [numthreads(32, 1, 1)] void main() {{
            if ({"WaveGetWaveIndex() > 0" if scope == "Subgroup" else "false"}) return;
            Stored(1).Store<ROWS>({array}, 0, 16);
            {"AllMemoryBarrierWithGroupSync();" * (scope == "Workgroup")}
            for (uint k = 0; k < steps; k++) {{
                let c = M<float, 32, 2>(Stored.Load<ROWS>({array}, 0, 16));
                let a = M<half, 32, 0>.Load<ROWS>(A, 16 * k, 32);
                Stored(coopMatMulAdd(a, M<half, 16, 1>.Load<ROWS>(B, 256 * k, 16), c)).Store<ROWS>({array}, 0, 16);
                {"AllMemoryBarrierWithGroupSync();" * (scope == "Workgroup")}
            }}
            {"Stored.Load<ROWS>(S, 0, 16).Store<ROWS>(C, 0, 16);" * (array == "S")} }}"""


@pytest.mark.parametrize("scope", ["Subgroup", "Workgroup"])
@pytest.mark.parametrize(("component", "dtype"), [("BFloat16", ml_dtypes.bfloat16), ("float", np.float32)])
@pytest.mark.parametrize("memory", MEMORIES)
def test_accumulating_in_memory(memory, component, dtype, scope):
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-2, 3, shape).astype(np.float16) for shape in ((32, 32), (32, 16)))
    for device in (None, "generic", "nvidia-khr", "intel-xe2", "lavapipe"):
        c = np.zeros((32, 16), dtype)
        compile_checked(create_accumulation_source(memory, component, scope), device=device).run(
            {"A": a, "B": b, "C": c, "steps": 2}
        )
        np.testing.assert_array_equal(c.astype(np.float32), a @ b + 1, err_msg=str(device))


@pytest.mark.parametrize("device", ["generic", "nvidia-khr"])
def test_one_array_bound_as_input_and_output(device):
    source = """StructuredBuffer<float> X; RWStructuredBuffer<float> Y;
        typealias M = CoopMat<float, MemoryScope.Workgroup, 16, 16, CoopMatMatrixUse.MatrixAccumulator>;
        [numthreads(64, 1, 1)] void main() {
            M.Load<CoopMatMatrixLayout.ColumnMajor>(X, 0, 16).Store<CoopMatMatrixLayout.RowMajor>(Y, 0, 16); }"""
    x = np.random.default_rng(0).random((16, 16), np.float32)
    y = x.copy()
    compile_checked(source, device=device).run({"X": y, "Y": y})
    np.testing.assert_array_equal(y, x.T)
