"""Unclamped paths and unrolled K loops give the results of -O0, also with partial tiles and misaligned sizes.

The executor stops at an unclamped access that is out of bounds, and at a barrier that only some invocations reach.
"""

import numpy as np
import pytest

from coopdsl.ir import ops
from coopdsl.ir.attributes import TensorSetter
from coopdsl.ir.enums import ClampMode
from coopdsl.optimiser import CHOICES
from tests.support.compilation import CASES_DIRECTORY, compile_checked
from tests.support.optimiser import (
    assert_same_outputs,
    compile_before_and_after,
    find_instructions,
    find_loop_instructions,
)

GEMM = CASES_DIRECTORY / "kernels" / "gemm_tensor.slang"
PROLOGUE = """using namespace linalg;
StructuredBuffer<half> A; StructuredBuffer<half> B; RWStructuredBuffer<float> C;
uniform uint M; uniform uint N; uniform uint K; uniform int shift;
typealias TA = CoopMat<half, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixA>;
typealias TB = CoopMat<half, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixB>;
typealias TC = CoopMat<float, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixAccumulator>;
static const let ROWS = CoopMatMatrixLayout.RowMajor;
[numthreads(64, 1, 1)] void main(uint3 group : SV_GroupID) {
    uint row = (group.y * 2 + WaveGetWaveIndex()) * 16, column = group.x * 16;
    var c = TC(0.0f);
"""
SIZES = [(32, 32, 64, 0), (40, 24, 72, 0), (48, 16, 40, 8), (33, 19, 37, 0), (32, 16, 48, -16), (16, 16, 48, 3)]


SLIDING = """var wa = la; wa = wa.Slice(row, 16, shift, 16); var wb = lb.Slice(0, 16, 0, 16);
    #define SLIDE c = coopMatMulAdd(TA.Load(A, 0, wa), TB.Load(B, 0, wb), c); \\
                  wa = wa.Slice(0, 16, 16, 16); wb = wb.Slice(16, 16, 0, 16)
"""


def generate_integers(seed, *shape):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float16)


def build_tensor_source(loop, mode="Constant"):
    return f"""{PROLOGUE} typealias L = TensorLayout<2, CoopMatClampMode.{mode}>;
        let la = L().Dimension(M, K); let lb = L().Dimension(K, N).Slice(0, K, column, 16);
        #define STEP(k) c = coopMatMulAdd(TA.Load(A, 0, la.Slice(row, 16, k, 16)), \\
                                          TB.Load(B, 0, lb.Slice(k, 16, 0, 16)), c)
        {loop}
        c.Store(C, 0, L().Dimension(M, N).Slice(row, 16, column, 16)); }}"""


def compile_and_compare(source, sizes=SIZES, **options):
    before, after = compile_before_and_after(source, **options)
    for m, n, k, shift in sizes:
        arguments = {
            "A": generate_integers(1, m, k),
            "B": generate_integers(2, k, n),
            "C": np.full((m, n), -1, np.float32),
        }
        arguments |= {"M": m, "N": n, "K": k, "shift": shift}
        assert_same_outputs(before, after, arguments, (-(-n // 16), -(-m // 32)))
    return after


def find_unclamped_loads(kernel):
    loads = find_instructions(kernel, ops.TENSOR_LOAD)
    return [load for load in loads if load.tensor_layout.type.clamp is ClampMode.UNDEFINED]


def is_split(kernel):
    """Return whether a loop has unconditional unclamped loads."""
    bodies = [loop.blocks[0] for loop in find_instructions(kernel, ops.LOOP)]
    return any(load in body for load in find_unclamped_loads(kernel) for body in bodies)


@pytest.mark.parametrize(
    "loop",
    [
        "for (uint k = 0; k < K; k += 16) STEP(k);",
        "for (int k = shift; k < int(K) + 20; k += 16) STEP(k);",
        "for (uint i = 0; i < (K + 15) / 16; i++) STEP(i * 16 + shift);",
        "for (uint k = 0; k + 16 <= K; k += 16) STEP(k);",
        "for (uint k = 0; k < K; k += 12) STEP(k);",
        "uint at = shift; for (uint i = 1; K / 8 >= i; i++) { STEP(at); at += 8; }",
        "uint k = 0; do { STEP(k); k += 16; } while (k < K);",
        "for (uint k = 0; k < K; k += 32) { STEP(k); STEP(k + 16); }",
        "for (uint j = 0; j < M / 16; j++) for (uint k = j * 16; k < K; k += 16) STEP(k);",
        "uint k = shift; for (uint left = (K + 15) / 16; left > 0; left--) { STEP(k); k += 16; }",
        "uint k = 0; for (int left = K; left > 0; left -= 16) { STEP(k); k += 16; }",
        "for (uint k = 0; k < 48; k += 16) STEP(k);",
        "for (uint k = 0; k < K;) { STEP(k); k += 16; STEP(k); k += 16; }",
        "for (uint k = 0; k != (K + 15) / 16 * 16; k += 16) STEP(k);",
        "uint k = 0, left = K / 8; while (left-- != 0) { STEP(k); k += 8; }",
        SLIDING + "for (uint k = 0; k < K; k += 16) { SLIDE; }",
        SLIDING + "for (uint k = 0; k < K; k += 32) { SLIDE; SLIDE; } SLIDE;",
    ],
)
@pytest.mark.parametrize("unroll", [1, 2])
def test_counted_loops_are_split(loop, unroll):
    assert is_split(compile_and_compare(build_tensor_source(loop), choices={"unroll": unroll}))


@pytest.mark.parametrize(
    "loop",
    [
        "for (int k = K - 16; k > -16; k -= 16) STEP(k);",
        "for (uint k = 0; k < K; k += 16) { STEP(k); if (k == N) break; }",
        "for (uint i = 0; i * i < K; i++) STEP(i * i * 8);",
    ],
)
def test_other_loops_test_each_access(loop):
    kernel = compile_and_compare(build_tensor_source(loop))
    assert find_unclamped_loads(kernel)
    assert not is_split(kernel)


@pytest.mark.parametrize(
    "loop",
    [
        "for (uint k = 0; k < K; k += 16) { STEP(k); GroupMemoryBarrierWithGroupSync(); }",
        "for (uint k = 0; k < K; k += 16) { if (row < M) STEP(k); GroupMemoryBarrierWithGroupSync(); }",
        "for (uint k = 0; k < K + row; k += 16) { STEP(k); if (k == 16) GroupMemoryBarrierWithGroupSync(); }",
        "for (uint k = 0; k < K; k += 16) { if (shift != 0) STEP(k + 128 / shift * 8); }",
        "for (uint k = 0; k < K; k += 16) { if (k == 16) continue; STEP(k); }",
    ],
)
def test_subgroups_stay_converged_and_nothing_is_speculated(loop):
    """The subgroups agree on each barrier at these sizes, though they would not at all sizes."""
    assert find_unclamped_loads(
        compile_and_compare(build_tensor_source(loop), choices={"unroll": 2}, allow=["divergent"])
    )


@pytest.mark.parametrize(
    "change", ["old.Slice(1, 16, 8, 16)", "wa.Slice(0, 8, 0, 16)", "la.Slice(1, 16, k, 16)", "wa.Dimension(16, 16)"]
)
def test_a_layout_that_is_not_an_induction_variable_keeps_its_results(change):
    loop = f"for (uint k = 0; k < K; k += 16) {{ let old = wa; SLIDE; if (k == 0) wa = {change}; }}"
    compile_and_compare(build_tensor_source(SLIDING + loop))


@pytest.mark.parametrize("mode", ["ClampToEdge", "Repeat", "RepeatMirrored"])
def test_every_clamp_mode_is_preserved_at_the_edges(mode):
    assert is_split(
        compile_and_compare(build_tensor_source("for (int k = shift; k < int(K) + 20; k += 16) STEP(k);", mode))
    )


def test_an_unclamped_layout_gets_visible_alignment():
    source = build_tensor_source("for (uint k = 0; k + 16 <= K; k += 16) STEP(k);", "Undefined")
    kernel = compile_and_compare(source, [(32, 16, 48, 0), (32, 16, 35, 0)])
    setters = find_instructions(kernel, ops.TENSOR_SET)
    strides = [inst.arguments[0].op for inst in setters if inst.tensor_setter is TensorSetter.STRIDE]
    assert strides == [ops.AND] * 3


def test_a_batch_of_three_dimensions():
    source = f"""{PROLOGUE} let la = TensorLayout<3, CoopMatClampMode.Constant>().Dimension(2, M / 2, K);
        for (uint k = 0; k < K; k += 16)
            c = coopMatMulAdd(TA.Load(A, 0, la.Slice(group.x, 1, row, 16, k, 16)), TB(1.0h), c);
        c.Store(C, 0, TensorLayout<2, CoopMatClampMode.Constant>().Dimension(M, N).Slice(row, 16, column, 16)); }}"""
    assert is_split(compile_and_compare(source, [*SIZES, (64, 48, 32, 0)]))


def test_a_decoding_load_loses_its_clamp():
    source = f"""half decode(half* block, uint[2] where, uint[2] inside) {{ return *block + half(inside[1]); }}
        {PROLOGUE} typealias L = TensorLayout<2, CoopMatClampMode.Constant>;
        let la = L().BlockSize(1, 4).Dimension(M, K);
        for (uint k = 0; k < K; k += 16)
            c = coopMatMulAdd(TA.Load<half>(A, 0, la.Slice(row, 16, k + shift, 16), decode), TB(1.0h), c);
        c.Store(C, 0, L().Dimension(M, N).Slice(row, 16, column, 16)); }}"""
    assert is_split(compile_and_compare(source))


@pytest.mark.parametrize("layout", ["RowMajor", "ColumnMajor"])
def test_checked_accesses_on_intel(layout):
    is_row_major = layout == "RowMajor"
    source = f"""{PROLOGUE} static const let L = CoopMatMatrixLayout.{layout};
        for (uint k = 0; k < K; k += 16)
            c = coopMatMulAdd(TA.LoadChecked<L>(A, 0, {"K" if is_row_major else "M"}, row, k, M, K),
                              TB.LoadChecked<L>(B, 0, {"N" if is_row_major else "K"}, k, column, K, N), c);
        c.StoreChecked<L>(C, 0, {"N" if is_row_major else "M"}, row, column, M, N); }}"""
    kernel = compile_and_compare(source, target_env="opencl", validate=False)
    assert sorted(len(load.bounds) for load in find_loop_instructions(kernel, ops.MAT_LOAD)) == [0, 0, 4, 4]


@pytest.mark.parametrize("choices", [{}, *({"unroll": factor} for factor in CHOICES["unroll"][1:])], ids=str)
@pytest.mark.parametrize(("m", "n", "k"), [(64, 128, 352), (70, 72, 104), (65, 67, 45), (3, 5, 8)])
def test_gemm_tensor(m, n, k, choices):
    a, w, c = generate_integers(3, m, k), generate_integers(4, n, k), np.full((m, n), np.nan, np.float32)
    kernel = compile_checked(GEMM, choices=choices)
    kernel.run({"A": a, "W": w, "C": c, "pc": {"M": m, "N": n, "K": k}}, (-(-n // 64), -(-m // 64)), fit=False)
    np.testing.assert_array_equal(c, a.astype(float) @ w.astype(float).T)
    assert is_split(kernel)


@pytest.mark.parametrize(
    ("defines", "multiply_add_count"),
    [
        ({"TM": 32, "TN": 32}, 10),
        ({"TM": 32, "TN": 64, "SUBGROUP": 64}, 10),
        ({"TM": 32, "TN": 32, "SUBGROUP": 64}, 2),
        ({"TM": 32, "TN": 64}, 2),
    ],
    ids=str,
)
def test_the_k_loop_is_unrolled_where_registers_allow(defines, multiply_add_count):
    assert len(find_instructions(compile_checked(GEMM, defines=defines), ops.MAT_MULADD)) == multiply_add_count


def test_choices_and_levels_turn_versioning_off():
    assert not find_unclamped_loads(compile_checked(GEMM, choices={"version": 0}))
    assert not find_unclamped_loads(compile_checked(GEMM, optimize=1))
