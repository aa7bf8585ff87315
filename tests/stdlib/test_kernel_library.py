"""`import kernels;` against NumPy at partial-tile sizes: without a device, lowered for every profile, and on Vulkan."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from coopdsl.ir import ops
from coopdsl.ir.attributes import TensorSetter
from coopdsl.ir.enums import ClampMode
from coopdsl.target.profile import list_profile_names
from tests.support.compilation import ROOT, compile_checked
from tests.support.optimiser import find_instructions

EXAMPLES = ROOT / "examples"
DTYPES = {
    **{"half": np.float16, "float": np.float32, "BFloat16": ml_dtypes.bfloat16},
    **{"int8_t": np.int8, "uint8_t": np.uint8, "int": np.int32, "uint": np.uint32},
}
WITHOUT_DEVICE = (None, "reference")
ON_VULKAN = ("auto", "vulkan")
ALL_TARGETS = [
    WITHOUT_DEVICE,
    *((name, "reference") for name in list_profile_names()),
    *((name, "vulkan") for name in ("auto", "generic")),
]


def parametrize_targets(*targets):
    return pytest.mark.parametrize("target", targets, ids=lambda target: f"{target[0] or 'logical'}-{target[1]}")


on_all_targets, on_two_targets = parametrize_targets(*ALL_TARGETS), parametrize_targets(WITHOUT_DEVICE, ON_VULKAN)


def generate_array(*shape, type="half", scale=1.0):
    generator, dtype = np.random.default_rng(shape), DTYPES[type]
    if np.issubdtype(dtype, np.integer):
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return (scale * generator.standard_normal(shape)).astype(dtype)


def count_tiles(size, tile):
    return -(-size // tile)


def compile_and_run(source, target, arguments, groups, **options):
    device, backend = target
    compile_checked(source, device=device, **options).run(arguments, groups=groups, on=backend)


def create_matmul_source(call, operand="half", result="float", declarations=""):
    return f"""
        import kernels;
        StructuredBuffer<{operand}> A;
        {declarations or f"StructuredBuffer<{operand}> B;"}
        RWStructuredBuffer<{result}> C;
        [numthreads(128, 1, 1)]
        void main(uint3 group : SV_GroupID, uniform uint M, uniform uint N, uniform uint K) {{ {call}; }}
    """


PLAIN_MATMUL = create_matmul_source("matmul(rowMajor(A, M, K), rowMajor(B, K, N), rowMajor(C, M, N), group.xy)")


@on_all_targets
def test_matmul_with_default_tiles(target):
    """One tile is interior and aligned, with a ragged last step; the other three cross an edge."""
    m, n, k = 131, 136, 72
    a, b, c = generate_array(m, k), generate_array(k, n), np.full((m, n), np.nan, np.float32)
    compile_and_run(PLAIN_MATMUL, target, {"A": a, "B": b, "C": c, "M": m, "N": n, "K": k}, (2, 2, 1))
    np.testing.assert_allclose(c, a.astype(float) @ b.astype(float), atol=1e-3)


@on_two_targets
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (3, 130, 7)])
def test_matmul_of_tiny_and_skinny_matrices(target, m, n, k):
    a, b, c = generate_array(m, k), generate_array(k, n), np.full((m, n), np.nan, np.float32)
    compile_and_run(PLAIN_MATMUL, target, {"A": a, "B": b, "C": c, "M": m, "N": n, "K": k}, (count_tiles(n, 128), 1, 1))
    np.testing.assert_allclose(c, a.astype(float) @ b.astype(float), atol=1e-3)


def create_batched_source(operand, result, swap_a, swap_b, tile="<32, 32, 32>"):
    left = "transposed(rowMajor(A, K, M))" if swap_a else "rowMajor(A, M, K)"
    right = "transposed(rowMajor(B, N, K))" if swap_b else "rowMajor(B, K, N)"
    matrices = ", ".join(f"{matrix}.batch(group.z)" for matrix in (left, right, "rowMajor(C, M, N)"))
    return create_matmul_source(f"matmul{tile}({matrices}, group.xy)", operand, result)


def create_batched_case(operand, result, swap_a, swap_b, batch, m, n, k):
    a, b = generate_array(batch, m, k, type=operand), generate_array(batch, k, n, type=operand)
    stored_a, stored_b = (x.swapaxes(1, 2).copy() if swap else x for x, swap in ((a, swap_a), (b, swap_b)))
    arguments = {"A": stored_a, "B": stored_b, "C": np.ones((batch, m, n), DTYPES[result]), "M": m, "N": n, "K": k}
    return arguments, a.astype(float) @ b.astype(float)


def assert_product(c, expected, type):
    np.testing.assert_allclose(c.astype(float), expected, rtol={"half": 1e-3, "BFloat16": 8e-3}.get(type, 0), atol=1e-3)


def check_batched(target, operand, result, swap_a, swap_b, m=37, n=45, k=41):
    arguments, expected = create_batched_case(operand, result, swap_a, swap_b, 2, m, n, k)
    compile_and_run(
        create_batched_source(operand, result, swap_a, swap_b),
        target,
        arguments,
        (count_tiles(n, 32), count_tiles(m, 32), 2),
    )
    assert_product(arguments["C"], expected, result)


@on_two_targets
@pytest.mark.parametrize(("swap_a", "swap_b"), [(False, True), (True, False), (True, True)])
@pytest.mark.parametrize("sizes", [(37, 45, 41), (40, 48, 72)], ids=["odd", "aligned"])
def test_transposed_batches(target, swap_a, swap_b, sizes):
    check_batched(target, "half", "half", swap_a, swap_b, *sizes)


@on_all_targets
@pytest.mark.parametrize(("operand", "result", "swap"), [("BFloat16", "float", False), ("int8_t", "int", True)])
def test_other_components(target, operand, result, swap):
    check_batched(target, operand, result, not swap, swap)


@on_two_targets
@pytest.mark.parametrize(("operand", "result"), [("uint8_t", "uint"), ("BFloat16", "BFloat16"), ("float", "float")])
def test_rarer_components(target, operand, result):
    check_batched(target, operand, result, False, False)


@on_two_targets
def test_strided_pointers_do_not_access_row_padding(target):
    source = """
        import kernels.matmul;
        static const int size = 32;
        [numthreads(128, 1, 1)]
        void main(uint3 group : SV_GroupID, uniform half* A, uniform half* B, uniform float* C)
        {
            matmul<size, size, size>(rowMajor(A, 20, 9, 11), rowMajor(B, 9, 13, 16), rowMajor(C, 20, 13, 15), group.xy);
        }
    """
    a, b, c = generate_array(20, 11), generate_array(9, 16), np.full((20, 15), 7, np.float32)
    a[:, 9:] = b[:, 13:] = np.nan
    compile_and_run(source, target, {"A": a, "B": b, "C": c}, (1, 1, 1))
    np.testing.assert_allclose(c[:, :13], a[:, :9].astype(float) @ b[:, :13].astype(float), atol=1e-4)
    assert (c[:, 13:] == 7).all()


@on_all_targets
def test_epilogue_changes_the_type_and_stays_in_bounds(target):
    epilogue = "(uint r, uint c, int sum) => float(sum) * rowScale[r] + bias[c]"
    call = f"matmul<32, 32, 32>(rowMajor(A, M, K), rowMajor(B, K, N), rowMajor(C, M, N), group.xy, {epilogue})"
    buffers = "StructuredBuffer<int8_t> B; StructuredBuffer<float> rowScale; StructuredBuffer<float> bias;"
    m, n, k = 35, 19, 50
    a, b, c = generate_array(m, k, type="int8_t"), generate_array(k, n, type="int8_t"), np.zeros((m, n), np.float32)
    scale, bias = generate_array(m, type="float", scale=1e-4), generate_array(n, type="float")
    arguments = {"A": a, "B": b, "C": c, "rowScale": scale, "bias": bias, "M": m, "N": n, "K": k}
    compile_and_run(create_matmul_source(call, "int8_t", "float", buffers), target, arguments, (1, 2, 1))
    np.testing.assert_allclose(c, a.astype(int) @ b.astype(int) * scale[:, None] + bias, atol=1e-5)


@on_all_targets
def test_four_bit_weights(target):
    m, n, k = 9, 135, 75
    blocks = np.zeros((n, 3), [("scale", np.float16), ("offset", np.float16), ("codes", np.uint32, 4)])
    blocks["scale"], blocks["offset"] = generate_array(n, 3, scale=0.02), generate_array(3, n, scale=0.1).T
    blocks["codes"] = generate_array(n, 3, 4, type="uint")
    codes = (blocks["codes"][..., None] >> np.arange(0, 32, 4, np.uint32) & 15).reshape(n, 3, 32)
    weights = blocks["scale"].astype(float)[..., None] * codes + blocks["offset"][..., None]
    x, y = generate_array(m, k), np.zeros((m, n), np.float32)
    arguments = {"X": x, "W": blocks, "Y": y, "rows": m, "inputs": k, "outputs": n}
    compile_and_run(EXAMPLES / "quantised.slang", target, arguments, (2, 1, 1))
    np.testing.assert_allclose(y, x.astype(float) @ weights.astype(np.float16).reshape(n, -1)[:, :k].T, atol=2e-3)


SIGN_BLOCK = """
    struct Signs : IQuantisedBlock
    {
        static const int weightCount = 16;
        half size;
        uint16_t bits;
        static half decode(Signs* b, uint i) { return ((uint(b->bits) >> i) & 1) != 0 ? -b->size : b->size; }
    }
"""


@on_two_targets
@pytest.mark.parametrize("block", ["Q8Block", "Signs"])
def test_other_decoders_in_a_batch_with_a_transposed_result(target, block):
    m, n, k = 33, 21, 64
    if block == "Q8Block":
        blocks = np.zeros((n, 2), [("scale", np.float16), ("codes", np.int8, 32)])
        blocks["scale"], blocks["codes"] = (
            2.0 ** (np.arange(2 * n).reshape(n, 2) % 3 - 8),
            generate_array(n, 2, 32, type="int8_t"),
        )
        weights = blocks["scale"][..., None] * blocks["codes"]
    else:
        blocks = np.zeros((n, 4), [("size", np.float16), ("bits", np.uint16)])
        blocks["size"], blocks["bits"] = generate_array(n, 4), generate_array(n, 4, type="uint")
        weights = blocks["size"][..., None] * (1 - 2 * (blocks["bits"][..., None] >> np.arange(16) & 1))
    matrices = "rowMajor(A, M, K), quantised(B, K, N).batch(1), transposed(rowMajor(C, N, M))"
    call = f"matmul<32, 32, 32>({matrices}, group.xy)"
    source = create_matmul_source(call, declarations=f"{SIGN_BLOCK} StructuredBuffer<{block}> B;")
    a, c = generate_array(m, k), np.zeros((n, m), np.float32)
    batch = np.stack([np.zeros_like(blocks), blocks])
    compile_and_run(source, target, {"A": a, "B": batch, "C": c, "M": m, "N": n, "K": k}, (1, 2, 1))
    np.testing.assert_allclose(c.T, a.astype(float) @ weights.astype(float).reshape(n, k).T, atol=1e-3)


def check_attention(target, batch, heads, key_heads, queries, keys, size, past, scale=None):
    """`past` is None for non-causal attention."""
    scale = scale or size**-0.5
    q, (k, v) = generate_array(batch, heads, queries, size), generate_array(2, batch, key_heads, keys, size)
    o = np.zeros(q.shape, np.float32)
    shape = {"queries": queries, "keys": keys, "heads": heads, "keyHeads": key_heads, "scale": scale}
    arguments = {"Q": q, "K": k, "V": v, "O": o, "shape": {**shape, "causal": int(past is not None), "past": past or 0}}
    groups = (count_tiles(queries, 64), batch * heads, 1)
    compile_and_run(EXAMPLES / "attention.slang", target, arguments, groups, defines={"HEAD_SIZE": size})
    k, v = (shared.astype(float).repeat(heads // key_heads, 1) for shared in (k, v))
    scores = np.where(np.tri(queries, keys, keys if past is None else past), scale * (q @ k.swapaxes(2, 3)), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    np.testing.assert_allclose(o, weights / weights.sum(-1, keepdims=True) @ v, atol=3e-3)


@on_all_targets
def test_causal_attention_with_grouped_heads(target):
    check_attention(target, batch=1, heads=2, key_heads=1, queries=70, keys=75, size=64, past=5)


@on_two_targets
@pytest.mark.parametrize(
    "case",
    [
        dict(batch=2, heads=4, key_heads=2, queries=5, keys=131, size=20, past=None),
        dict(batch=1, heads=1, key_heads=1, queries=1, keys=67, size=128, past=66),
        dict(batch=1, heads=1, key_heads=1, queries=130, keys=70, size=32, past=0, scale=-20.0),
    ],
    ids=["odd-head-size", "one-new-token", "huge-scores"],
)
def test_attention_shapes(target, case):
    check_attention(target, **case)


def test_attention_reads_a_writable_cache():
    source = """
        import kernels;
        StructuredBuffer<half> Q; RWStructuredBuffer<half> K; RWStructuredBuffer<half> O;
        [numthreads(128, 1, 1)]
        void main(uniform half* V) { attention<16>(Q, K, V, O, AttentionShape(1, 3, 1, 1, 1.0, 0, 0), uint2(0)); }
    """
    q, (k, v), o = generate_array(16), generate_array(2, 3, 16), np.zeros(16, np.float16)
    compile_and_run(source, WITHOUT_DEVICE, {"Q": q, "K": k, "V": v, "O": o}, (1, 1, 1))
    weights = np.exp(k.astype(float) @ q)
    np.testing.assert_allclose(o, weights / weights.sum() @ v, atol=3e-3)


@on_all_targets
def test_mlp(target):
    rows, inputs, hidden, outputs = 67, 35, 90, 11
    x, w1, w2 = (
        generate_array(rows, inputs),
        generate_array(inputs, hidden, scale=0.2),
        generate_array(hidden, outputs, scale=0.1),
    )
    bias1, bias2, y = (
        generate_array(hidden, type="float"),
        generate_array(outputs, type="float"),
        np.zeros((rows, outputs), np.float32),
    )
    sizes = {"rows": rows, "inputs": inputs, "hidden": hidden, "outputs": outputs}
    arguments = {"X": x, "W1": w1, "W2": w2, "bias1": bias1, "bias2": bias2, "Y": y, **sizes}
    compile_and_run(EXAMPLES / "mlp.slang", target, arguments, (1, 2, 1))
    np.testing.assert_allclose(y, np.maximum(x.astype(float) @ w1 + bias1, 0) @ w2 + bias2, atol=5e-3)


@on_all_targets
def test_convolution(target):
    images, weights, bias = generate_array(2, 9, 14, 7), generate_array(3, 2, 7, 10), generate_array(10, type="float")
    padded = np.pad(images.astype(float), ((0, 0), (2, 2), (1, 1), (0, 0)))
    patches = sliding_window_view(padded, (5, 2), axis=(1, 2))[:, :, ::3, :, ::2]
    expected = np.einsum("nyxcij,ijcf->nyxf", patches, weights.astype(float)) + bias
    features = np.zeros(expected.shape, np.float32)
    shape = {"imageSize": (14, 9), "filterSize": (2, 3), "stride": (3, 1), "padding": (1, 2), "dilation": (1, 2)}
    shape |= {"images": 2, "channels": 7, "filters": 10}
    arguments = {"images": images, "weights": weights, "bias": bias, "features": features, "shape": shape}
    compile_and_run(EXAMPLES / "convolution.slang", target, arguments, (1, count_tiles(features.size // 10, 64), 1))
    np.testing.assert_allclose(features, expected, atol=1e-3)


@on_two_targets
def test_convolution_of_integers_with_no_epilogue(target):
    source = """
        import kernels;
        RWStructuredBuffer<int8_t> images; RWStructuredBuffer<int> features;
        [numthreads(64, 1, 1)]
        void main(uniform int8_t* weights)
        {
            ConvolutionShape shape = { uint2(6, 5), uint2(3), uint2(1), uint2(0), uint2(1), 1, 3, 5 };
            convolve<16, 16>(images, weights, features, shape, uint2(0));
        }
    """
    images, weights = generate_array(5, 6, 3, type="int8_t"), generate_array(3, 3, 3, 5, type="int8_t")
    features = np.zeros((3, 4, 5), np.int32)
    compile_and_run(source, target, {"images": images, "weights": weights, "features": features}, (1, 1, 1))
    patches = sliding_window_view(images.astype(int), (3, 3), axis=(0, 1))
    np.testing.assert_array_equal(features, np.einsum("yxcij,ijcf->yxf", patches, weights))


@on_two_targets
def test_activations(target):
    source = """
        import kernels;
        RWStructuredBuffer<float4> values;
        [numthreads(8, 1, 1)]
        void main(uint i : SV_GroupIndex) { let x = values[i].x; values[i] = float4(x, relu(x), silu(x), gelu(x)); }
    """
    x = np.array([-300, -20, -1.5, 0, 0.25, 2, 20, 300])
    values = x.astype(np.float32)[:, None].repeat(4, 1)
    compile_and_run(source, target, {"values": values}, (1, 1, 1))
    gelu = 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    np.testing.assert_allclose(values.T, [x, np.maximum(x, 0), x / (1 + np.exp(-x)), gelu], rtol=1e-5, atol=1e-6)


def test_the_callers_macros_do_not_reach_the_library():
    assert (
        compile_checked(PLAIN_MATMUL, defines={"width": 3, "Element": 4, "k": 5}).spirv
        == compile_checked(PLAIN_MATMUL).spirv
    )


@pytest.mark.parametrize("device", list_profile_names())
@pytest.mark.parametrize("example", ["linear", "int8_linear"])
def test_default_tiles_with_an_epilogue_compile_without_warnings(example, device):
    assert compile_checked(EXAMPLES / f"{example}.slang", device=device).diagnostics == []


@pytest.mark.parametrize("device", ["nvidia-khr", "amd-rdna3"])
@pytest.mark.parametrize(
    ("operand", "result", "swap_a", "swap_b"),
    [("half", "float", False, False), ("half", "half", True, True), ("int8_t", "int", False, True)],
)
def test_aligned_matmul_has_no_redundant_memory_traffic(device, operand, result, swap_a, swap_b):
    m, n, k = 256, 128, 96
    arguments, expected = create_batched_case(operand, result, swap_a, swap_b, 1, m, n, k)
    kernel = compile_checked(create_batched_source(operand, result, swap_a, swap_b, ""), device=device)
    stats = kernel.run(arguments, groups=(1, 2, 1), stats=True).stats
    assert_product(arguments["C"], expected, result)
    steps, tile_bytes = 2 * k // 32, 128 * 32 * arguments["A"].itemsize
    for name, is_k_contiguous in (("A", not swap_a), ("B", swap_b)):
        width = 16 if is_k_contiguous or device == "nvidia-khr" else 8  # of a transposing copy
        assert stats["buffers"][name]["reads"] == {width: steps * tile_bytes // width}
    assert stats["buffers"]["C"]["bytes_written"] == arguments["C"].nbytes
    assert stats["shared"]["bytes_written"] == 2 * steps * tile_bytes  # so no sum goes through shared memory
    assert stats["barriers"] <= 2 * steps + stats["workgroups"]  # one before the store, since C may alias A or B
    assert (stats["bank_conflicts"], stats["multiply_adds"]) == (0, m * n * k)


@pytest.mark.parametrize("device", ["nvidia-khr", "amd-rdna3"])
def test_an_epilogue_works_in_registers(device):
    epilogue = "(uint r, uint c, int sum) => sum * 0.5 + c"
    call = f"matmul(rowMajor(A, M, K), rowMajor(B, K, N), rowMajor(C, M, N), group.xy, {epilogue})"
    arguments, product = create_batched_case("int8_t", "float", False, False, 1, 128, 128, 64)
    stats = compile_checked(create_matmul_source(call, "int8_t"), device=device).run(arguments, stats=True).stats
    assert_product(arguments["C"], product * 0.5 + np.arange(128), "float")
    assert stats["shared"]["bytes_written"] < arguments["C"].nbytes // 2
    assert stats["bank_conflicts"] == 0


def test_matmul_on_nvidia_has_the_shape_that_an_h100_runs_fastest():
    """Unclamped loads with masked strides, eight steps at a time; then single steps; then the clamped edge."""
    kernel = compile_checked(PLAIN_MATMUL, device="nvidia")
    steps = [
        [inst for inst in loop.blocks[0] if inst.op is ops.TENSOR_LOAD] for loop in find_instructions(kernel, ops.LOOP)
    ]
    assert [[load.tensor_layout.type.clamp for load in loads] for loads in steps] == [
        [ClampMode.UNDEFINED] * 16,
        [ClampMode.UNDEFINED] * 2,
        [ClampMode.CONSTANT] * 2,
    ]
    for load in steps[0]:
        setter = load.tensor_layout.operand
        stride = setter.arguments[0]
        assert (setter.tensor_setter, stride.op, stride.right.value) == (TensorSetter.STRIDE, ops.AND, 0xFFFFFFF8)
