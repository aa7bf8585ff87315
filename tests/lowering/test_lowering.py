"""Device lowering: its tiers, invariants and errors."""

import json

import numpy as np
import pytest

from coopdsl.target.profile import find_profile
from tests.support.compilation import CASES_DIRECTORY, compile_checked, expect_compile_errors, run_coopc
from tests.support.lowering_samples import check_kernel

GEMM = CASES_DIRECTORY / "kernels" / "gemm_tensor.slang"
HEADER = """
typealias M<T : ICoopElement, let R : int, let C : int, let U : int = 2> =
    CoopMat<T, MemoryScope.SCOPE, R, C, CoopMatMatrixUse(U)>;
static const let ROWS = CoopMatMatrixLayout.RowMajor;
static const let COLUMNS = CoopMatMatrixLayout.ColumnMajor;
"""
TARGETS = [("lavapipe", "vulkan"), ("generic", "vulkan"), ("lavapipe-khr", "reference"), ("nvidia", "reference")]
random = np.random.default_rng(1)


def compile_body(profile, scope, declarations, body, **options):
    subgroup_size = 8 if profile == "generic" else find_profile(profile).subgroup_sizes[0]
    invocation_count = subgroup_size * (1 if scope == "Subgroup" else 4)
    source = (
        f"{HEADER}{declarations}\n[numthreads({invocation_count}, 1, 1)] void main(uint t : SV_GroupIndex) {{ {body} }}"
    )
    return compile_checked(source, defines={"SCOPE": scope}, device=profile, subgroup_size=subgroup_size, **options)


@pytest.fixture(params=[(*target, scope) for target in TARGETS for scope in ("Subgroup", "Workgroup")], ids="-".join)
def run_body(request):
    profile, backend, scope = request.param
    return lambda declarations, body, **arrays: compile_body(profile, scope, declarations, body).run(arrays, on=backend)


def generate_integers(low, high, shape, dtype):
    return random.integers(low, high, shape).astype(dtype)


def test_padding_of_k_never_reaches_the_product(run_body):
    """The division yields NaN in any padding, which must not reach the product."""
    a, b, c = (
        generate_integers(1, 4, (7, 13), np.float16),
        generate_integers(1, 4, (13, 5), np.float16),
        np.zeros((7, 5), np.float32),
    )
    run_body(
        "StructuredBuffer<half> A, B; RWStructuredBuffer<float> C;",
        """let a = M<half, 7, 13, 0>.LoadChecked<ROWS>(A, 0, 13, 0, 0, 7, 13);
        let b = M<half, 13, 5, 1>.LoadChecked<ROWS>(B, 0, 5, 0, 0, 13, 5);
        let c = coopMatMulAdd(a * a / a, b * b / b, M<float, 7, 5>(0));
        (c + c.ReduceRow<5>(min)).StoreChecked<ROWS>(C, 0, 5, 0, 0, 7, 5);""",
        A=a,
        B=b,
        C=c,
    )
    product = a.astype(float) @ b
    np.testing.assert_array_equal(c, product + product.min(1, keepdims=True))


def test_saturation_happens_once(run_body):
    a, b = generate_integers(-128, 128, (16, 64), np.int8), generate_integers(-128, 128, (64, 32), np.int8)
    c = random.choice([2**31 - 1000, -(2**31) + 1000, 0], (16, 32)).astype(np.int32)
    expected = np.clip(a.astype(int) @ b + c, -(2**31), 2**31 - 1)
    run_body(
        "StructuredBuffer<int8_t> A, B; RWStructuredBuffer<int> C;",
        """let c = M<int, 16, 32>.Load<ROWS>(C, 0, 32);
        AllMemoryBarrierWithGroupSync();
        let a = M<int8_t, 16, 64, 0>.Load<ROWS>(A, 0, 64);
        coopMatMulAdd<int, true>(a, M<int8_t, 64, 32, 1>.Load<ROWS>(B, 0, 32), c).Store<ROWS>(C, 0, 32);""",
        A=a,
        B=b,
        C=c,
    )
    np.testing.assert_array_equal(c, expected)


def test_each_element_has_one_owner_and_correct_coordinates(run_body):
    x, seen = generate_integers(0, 1000, (7, 13), np.int32), np.zeros((7, 13), np.int32)
    run_body(
        "StructuredBuffer<int> X; RWStructuredBuffer<int> Seen;",
        """let m = M<int, 7, 13>.LoadChecked<ROWS>(X, 0, 13, 0, 0, 7, 13);
        for (uint i = 0; i < m.GetLength(); i++) InterlockedAdd(Seen[dot(m.GetCoordinate(i), uint2(13, 1))], m[i]);""",
        X=x,
        Seen=seen,
    )
    np.testing.assert_array_equal(seen, x)


@pytest.mark.parametrize(("word", "per_word"), [("uint", 2), ("uint4", 8), ("uint8_t", 0.5)])
def test_shared_memory_of_another_type(run_body, word, per_word):
    x, y = generate_integers(-99, 99, (12, 24), np.float16), np.zeros((24, 12), np.float16)
    stride = int(32 / per_word)
    run_body(
        f"StructuredBuffer<half> X; RWStructuredBuffer<half> Y; groupshared {word} stage[{12 * stride}];",
        f"""M<half, 12, 24>.Load<ROWS>(X, 0, 24).Store<ROWS>(stage, 0, {stride});
        GroupMemoryBarrierWithGroupSync();
        M<half, 24, 12>.Load<COLUMNS>(stage, 0, {stride}).StoreChecked<ROWS>(Y, 0, 12, 0, 0, 24, 12);""",
        X=x,
        Y=y,
    )
    np.testing.assert_array_equal(y, x.T)


@pytest.mark.parametrize("memory", ["StructuredBuffer<Block> W;", "uniform Block* W;"])
def test_a_decoder_with_captures(run_body, memory):
    w, y = np.zeros((6, 2), [("scale", "f4"), ("codes", "u1", 8)]), np.zeros((8, 16), np.float32)
    w["scale"], w["codes"] = (
        generate_integers(1, 5, w.shape, np.float32),
        generate_integers(0, 256, (*w.shape, 8), np.uint8),
    )
    run_body(
        f"struct Block {{ float scale; uint8_t codes[8]; }} {memory} RWStructuredBuffer<float> Y; uniform float bias;",
        """let shift = 2 * bias;
        let layout = TensorLayout<2, CoopMatClampMode.Constant>().BlockSize(1, 8).Dimension(6, 16).ClampValue(-1.0);
        M<float, 8, 16>.Load(W, 0, layout.Slice(0, 8, 0, 16), (Block* b, uint[2] block, uint[2] within) =>
            b->scale * b->codes[within[1]] + shift + block[0] + *(float*)b).Store<ROWS>(Y, 0, 16);""",
        W=w,
        Y=y,
        bias=0.25,
    )
    decoded = (w["scale"][..., None] * (w["codes"] + 1.0)).reshape(6, 16) + 0.5 + np.arange(6)[:, None]
    np.testing.assert_array_equal(y, np.pad(decoded, ((0, 2), (0, 0)), constant_values=-1))


def test_the_packed_layout_and_a_checked_fill(run_body):
    b, y = generate_integers(-9, 9, (16, 8), np.float16), np.zeros((16, 8), np.float16)
    run_body(
        "StructuredBuffer<half> B; RWStructuredBuffer<half> Y;",
        """let b = M<half, 16, 8, 1>.Load<CoopMatMatrixLayout.Packed>(B, 0, 16);
        (b * M<half, 16, 8, 1>.FillChecked(2, 3, 1, 13, 7)).Store<ROWS>(Y, 0, 8);""",
        B=b.reshape(8, 2, 8).swapaxes(1, 2).copy(),
        Y=y,
    )
    np.testing.assert_array_equal(y, np.pad(2 * b[:10, :6], ((0, 6), (0, 2))))


def test_a_view_with_explicit_dimensions(run_body):
    x, y = generate_integers(0, 999, (4, 4, 8), np.int32), np.zeros((16, 8), np.int32)
    run_body(
        "StructuredBuffer<int> X; RWStructuredBuffer<int> Y;",
        """let view = TensorView<5, true, 0, 2, 1, 3, 4>().Dimension(2, 2, 2, 2, 8);
        M<int, 16, 8>.Load(X, 0, TensorLayout<3>().Dimension(4, 4, 8), view).Store<ROWS>(Y, 0, 8);""",
        X=x,
        Y=y,
    )
    np.testing.assert_array_equal(y, x.reshape(2, 2, 2, 2, 8).swapaxes(1, 2).reshape(16, 8))


@pytest.mark.parametrize(("profile", "backend"), [*TARGETS[:2], ("generic", "opencl"), ("generic", "reference")])
def test_subgroups_may_diverge(profile, backend):
    """Each subgroup has a different trip count, one skips an iteration, and the last returns early."""
    source = f"""{HEADER} StructuredBuffer<half> A; RWStructuredBuffer<float> C; uniform uint count;
        [numthreads(32, 1, 1)] void main() {{
            let w = WaveGetWaveIndex();
            if (w >= count) return;
            var c = M<float, 7, 5>(WaveActiveSum(w));
            for (uint k = 0; k <= w; k++) {{
                if (w == 2 && k == 1) continue;
                c = coopMatMulAdd(M<half, 7, 8, 0>.Load<ROWS>(A, 8 * k, 8), M<half, 8, 5, 1>.Load<ROWS>(A, 0, 8), c);
            }}
            c.StoreChecked<ROWS>(C, 0, 5, 7 * w, 0, 28, 5);
        }}"""
    a, c = generate_integers(-3, 4, (9, 8), np.float16), np.zeros((4, 7, 5), np.float32)
    environment = "opencl" if backend == "opencl" else "vulkan1.3"
    kernel = compile_checked(
        source, defines={"SCOPE": "Subgroup"}, device=profile, subgroup_size=8, target_env=environment
    )
    kernel.run({"A": a, "C": c, "count": 3}, on=backend)
    first, second, third = (a[k : k + 7].astype(float) @ a[:8, :5] for k in range(3))
    np.testing.assert_array_equal(c, [first, 8 + first + second, 16 + first + third, 0 * first])


def test_an_edge_tile_is_copied_in_16_byte_chunks():
    a, w, c = (
        generate_integers(-3, 4, (5, 40), np.float16),
        generate_integers(-3, 4, (9, 40), np.float16),
        np.zeros((5, 9), np.float32),
    )
    arguments = {"A": a, "W": w, "C": c, "pc": {"M": 5, "N": 9, "K": 40}}
    stats = compile_checked(GEMM, device="nvidia-khr").run(arguments, stats=True).stats
    assert stats["buffers"]["A"]["reads"] == {16: a.nbytes // 16}
    np.testing.assert_array_equal(c, a.astype(float) @ w.T)


def test_no_barrier_releases_shared_memory_that_is_not_reused():
    """With `no_alias`, no barrier orders the store after the load."""
    body = "M<float, 16, 16>(M<half, 16, 16>.Load<ROWS>(X, 0, 16)).ReduceRow<16>(max).Store<ROWS>(Y, 0, 16);"
    program = "generic", "Workgroup", "StructuredBuffer<half> X; RWStructuredBuffer<float> Y;", body
    kernels = [compile_body(*program, optimize=level, no_alias=True) for level in (0, 2)]
    assert [kernel.asm.count("OpControlBarrier") for kernel in kernels] == [3, 2]


def test_lowering_retries_with_a_smaller_shared_memory_budget():
    attention = CASES_DIRECTORY / "kernels" / "attention_nv2.slang"
    kernel = compile_checked(attention, device={**find_profile("nvidia-khr").data, "shared_bytes": 7200})
    assert kernel.reflection["shared_bytes"] <= 7200
    check_kernel(attention, kernel, "reference")


@pytest.mark.parametrize("profile", ["nvidia-khr", "generic"])
def test_matrices_larger_than_shared_memory_are_staged_in_strips(profile):
    a, b, c = (
        generate_integers(-2, 3, (128, 128), np.float16),
        generate_integers(-2, 3, (128, 96), np.float16),
        np.zeros((96, 128), np.float32),
    )
    kernel = compile_body(
        profile,
        "Workgroup",
        "StructuredBuffer<half> A, B; RWStructuredBuffer<float> C;",
        """let a = M<half, 128, 128, 0>.Load<ROWS>(A, 0, 128);
        let c = coopMatMulAdd(a, M<half, 128, 96, 1>.Load<ROWS>(B, 0, 96), M<float, 128, 96>(0));
        let centred = c - c.ReduceColumn<128>(max) + c.ReduceRowAndColumn<128, 96>(min);
        centred.Transpose().Store<ROWS>(C, 0, 128);""",
    )
    assert kernel.reflection["shared_bytes"] <= find_profile(profile).shared_bytes
    kernel.run({"A": a, "B": b, "C": c})
    product = a.astype(float) @ b
    np.testing.assert_array_equal(c, (product - product.max(0) + product.min()).T)


@pytest.mark.parametrize("profile", ["arm-mali", "generic", "intel-opencl"])
def test_tf32(profile):
    a, b = random.standard_normal((2, 16, 16)).astype(np.float32)
    c = np.zeros((16, 16), np.float32)
    body = """coopMatMulAdd(M<TFloat32, 16, 16, 0>.Load<ROWS>(A, 0, 16), M<TFloat32, 16, 16, 1>.Load<ROWS>(B, 0, 16),
        M<float, 16, 16>(0)).Store<ROWS>(C, 0, 16);"""
    kernel = compile_body(profile, "Subgroup", "StructuredBuffer<float> A, B; RWStructuredBuffer<float> C;", body)
    kernel.run({"A": a, "B": b, "C": c})
    np.testing.assert_allclose(c, a @ b, atol=0.03)


@pytest.mark.parametrize(("profile", "tier"), [("nvidia", "native"), ("amd-rdna3", "tiled"), ("generic", "emulated")])
def test_the_report_names_each_tier(profile, tier):
    kernel = compile_checked(GEMM, device=profile)
    assert any(f"gemm_tensor.slang:61:15: mat_muladd: {tier}" in line for line in kernel.lowering)
    assert kernel.lowering[-1] == f"shared memory added: {kernel.reflection['shared_bytes']} bytes"


def test_emulation_on_a_device_with_a_matrix_unit_warns():
    body = "let x = C[0]; coopMatMulAdd(M<float, 16, 16, 0>(x), M<float, 16, 16, 1>(x), M<float, 16, 16>(0))"
    program = "RWStructuredBuffer<float> C;", body + ".Store<ROWS>(C, 16, 16);"
    assert [warning.rule for warning in compile_body("nvidia", "Subgroup", *program).diagnostics] == ["emulated"]
    assert not compile_body("generic", "Subgroup", *program).diagnostics


def test_lowering_avoids_a_disabled_extension():
    kernel = compile_checked(GEMM, device="nvidia", spirv_ext="+SPV_KHR_cooperative_matrix")
    assert kernel.reflection["extensions"] == ["SPV_KHR_cooperative_matrix"]


def test_code_size_does_not_scale_with_the_tile_count():
    small, large = (len(compile_checked(GEMM, device="nvidia-khr", defines={"TM": n, "TN": n}).spirv) for n in (16, 48))
    assert large < 1.5 * small


def test_the_subgroup_size_divides_the_width():
    assert compile_checked(GEMM, device="amd-rdna3", defines={"SUBGROUP": 8}).reflection["subgroup_size"] == 32
    assert expect_compile_errors(GEMM, device="nvidia-khr", defines={"SUBGROUP": 4})[0].rule == "subgroup-size"
    assert expect_compile_errors(GEMM, device="nvidia-khr", subgroup_size=16)[0].rule == "subgroup-size"


def test_too_little_shared_memory_is_an_error():
    assert (
        expect_compile_errors(GEMM, device={**find_profile("nvidia-khr").data, "shared_bytes": 1024})[0].rule
        == "shared-memory"
    )


def test_a_profile_file_may_have_a_bom_and_crlf(tmp_path):
    text = json.dumps(find_profile("arm-mali").data, indent=2)
    (tmp_path / "my gpu.json").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    assert (
        compile_checked(GEMM, device=tmp_path / "my gpu.json").spirv == compile_checked(GEMM, device="arm-mali").spirv
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("{", "line 1"),
        ("[]", "JSON object"),
        ('{"version": 2}', "newer coopc"),
        ('{"version": 1, "name": "x", "subgroup_size": [8]}', "did you mean `subgroup_sizes`"),
        ('{"version": 1, "name": "x", "subgroup_sizes": [0]}', "from 1 to 1024"),
        ('{"version": 1, "name": "x", "subgroup_sizes": [8], "fragments": [{}]}', "needs `shape`"),
        ('{"version": 1, "name": "x", "subgroup_sizes": [8], "quirks": ["slow"]}', "got 'slow'"),
        ('{"version": 1, "name": "x", "subgroup_sizes": [8], "shared_bytes": -1}', "non-negative"),
    ],
)
def test_an_invalid_profile_error_names_the_file(tmp_path, text, expected_message):
    (tmp_path / "bad.json").write_text(text)
    result = run_coopc("check", GEMM, "--device", tmp_path / "bad.json")
    assert result.returncode != 0
    assert expected_message in result.stderr and "bad.json" in result.stderr and "Traceback" not in result.stderr


def test_auto_queries_the_real_device():
    assert compile_checked(GEMM, device="auto", defines={"SUBGROUP": 8}).reflection["subgroup_size"] == 8


def test_a_store_overwrites_an_earlier_splat_store(run_body):
    x, y = generate_integers(0, 99, (16, 16), np.float32), np.zeros((16, 16), np.float32)
    run_body(
        "StructuredBuffer<float> X; RWStructuredBuffer<float> Y;",
        """M<float, 16, 16>(7).Store<ROWS>(Y, 0, 16);
        M<float, 16, 16>(M<float, 16, 16>.Load<ROWS>(X, 0, 16).Transpose()).Store<ROWS>(Y, 0, 16);""",
        X=x,
        Y=y,
    )
    np.testing.assert_array_equal(y, x.T)


def test_a_callback_may_call_get_length(run_body):
    y = np.zeros((16, 16), np.float32)
    run_body(
        "RWStructuredBuffer<float> Y;",
        """let m = M<float, 16, 16>(1);
        m.MapElement((uint r, uint c, float x) => x + r * min(m.GetLength(), 1)).Store<ROWS>(Y, 0, 16);""",
        Y=y,
    )
    np.testing.assert_array_equal(y, np.indices((16, 16))[0] + 1)


def test_checked_and_tensor_stores_into_wider_shared_words(run_body):
    """The first store overwrites uninitialised words; the second starts and ends inside words."""
    x, y = generate_integers(1, 99, (16, 16), np.float16), np.zeros((16, 16), np.float16)
    run_body(
        "StructuredBuffer<half> X; RWStructuredBuffer<half> Y; groupshared uint G[128];",
        """let m = M<half, 16, 16>.Load<ROWS>(X, 0, 16);
        m.Store(G, 0, TensorLayout<2>().Dimension(16, 16));
        GroupMemoryBarrierWithGroupSync();
        (-m).StoreChecked<ROWS>(G, 0, 8, 1, 3, 13, 11);
        GroupMemoryBarrierWithGroupSync();
        M<half, 16, 16>.Load<ROWS>(G, 0, 8).Store<ROWS>(Y, 0, 16);""",
        X=x,
        Y=y,
    )
    x[1:13, 3:11] = -x[:12, :8]
    np.testing.assert_array_equal(y, x)
