"""The kernel library with NaN, infinity, extreme scores and indices that overflow 32 bits."""

import ml_dtypes
import numpy as np
import pytest

import coopdsl
from tests.support.compilation import ROOT, compile_checked

TARGETS = [(None, "reference"), ("amd-rdna3", "reference"), ("nvidia", "reference"), ("auto", "vulkan")]
on_every_target = pytest.mark.parametrize(("device", "backend"), TARGETS)
HEAD_SIZE = 24


def compile_attention(device, element="half", height=32, step=16):
    source = f"""
        import kernels;
        StructuredBuffer<{element}> Q, K, V;
        RWStructuredBuffer<float> O;
        [numthreads(128, 1, 1)]
        void main(uint3 group : SV_GroupID, uniform AttentionShape shape)
        {{
            attention<{HEAD_SIZE}, {height}, {step}>(Q, K, V, O, shape, group.xy);
        }}
    """
    return compile_checked(source, device=device, verify_each=False)


def make_inputs(query_count, key_count, dtype=np.float16):
    generator = np.random.default_rng([query_count, key_count])
    return [generator.standard_normal((rows, HEAD_SIZE)).astype(dtype) for rows in (query_count, key_count, key_count)]


def check_attention(kernel, backend, q, k, v, past, scale=0.2, tolerance=3e-3):
    """Compares each query with NumPy's result over its visible keys alone."""
    output = np.zeros(q.shape, np.float32)
    shape = {"queries": len(q), "keys": len(k), "heads": 1, "keyHeads": 1, "scale": scale, "causal": 1, "past": past}
    kernel.run({"Q": q, "K": k, "V": v, "O": output, "shape": shape}, groups=(-(-len(q) // 32), 1), on=backend)
    expected = np.zeros(q.shape)
    with np.errstate(invalid="ignore"):
        for index, query in enumerate(q.astype(float)):
            keys, values = (rows[: past + index + 1].astype(float) for rows in (k, v))
            scores = scale * (keys * query).sum(1)
            weights = np.exp(scores - scores.max())
            expected[index] = (weights[:, None] * values).sum(0) / weights.sum()
    np.testing.assert_allclose(output, expected, atol=tolerance)
    return output


@on_every_target
def test_masked_rows_do_not_reach_the_output(device, backend):
    kernel = compile_attention(device)
    for query_count, past in [(1, 9), (37, 21)]:  # the unused end of a cache
        q, k, v = make_inputs(query_count, 90)
        k[past + query_count :: 2] = v[past + query_count :: 2] = np.nan
        k[past + query_count + 1 :: 2] = v[past + query_count + 1 :: 2] = np.inf
        assert np.isfinite(check_attention(kernel, backend, q, k, v, past)).all()

    q, k, v = make_inputs(45, 50)  # rows that a later query of the same tile attends to
    v[5, 0] = v[6, 1] = v[30, 2] = v[36, 3] = v[37, 4] = v[49, 5] = np.nan
    v[7:30, 6] = v[12, 8] = v[40, 9] = np.inf
    v[9:33, 7] = v[25, 8] = v[20, 9] = -np.inf
    k[49] = np.nan
    output = check_attention(kernel, backend, q, k, v, past=5)
    assert np.isfinite(output[0, 1:]).all()
    assert (output[10, 6], output[10, 7]) == (np.inf, -np.inf)


def test_masking_is_native_on_a_device_with_workgroup_scope():
    assert compile_attention("nvidia").reflection["shared_bytes"] == 0


def test_masked_rows_of_8_bit_floats():
    q, k, v = make_inputs(20, 20, ml_dtypes.float8_e4m3fn)
    v[12, 3] = np.nan
    check_attention(compile_attention(None, "FloatE4M3"), "reference", q, k, v, past=0, scale=0.0)


@pytest.mark.parametrize(("device", "backend"), [TARGETS[0], TARGETS[-1]])
@pytest.mark.parametrize(("element", "dtype"), [("float", np.float32), ("BFloat16", ml_dtypes.bfloat16)])
def test_masked_rows_of_wider_types(element, dtype, device, backend):
    q, k, v = make_inputs(20, 20, dtype)
    v[15], v[17, :5], v[19] = 1e30, -np.inf, np.nan
    v[15, 1:] = 1
    output = np.zeros(q.shape, np.float32)
    shape = {"queries": 20, "keys": 20, "heads": 1, "keyHeads": 1, "scale": 0.0, "causal": 1, "past": 0}
    compile_attention(device, element).run({"Q": q, "K": k, "V": v, "O": output, "shape": shape}, on=backend)
    expected = v.astype(float).cumsum(0) / np.arange(1, 21)[:, None]
    np.testing.assert_allclose(output, expected, rtol=1e-5, atol=1e-5)


@on_every_target
def test_extreme_scores_and_lengths(device, backend):
    kernel = compile_attention(device)
    q, k, v = make_inputs(5, 20)
    check_attention(kernel, backend, np.ones_like(q), -np.ones_like(k), v, past=2, scale=2.0**110)
    check_attention(kernel, backend, q, k, v, past=2**32 - 2)

    output = np.full(q.shape, np.nan, np.float32)
    shape = {"queries": 5, "keys": 0, "heads": 1, "keyHeads": 1, "scale": 1.0, "causal": 0, "past": 0}
    kernel.run({"Q": q, "K": k, "V": v, "O": output, "shape": shape}, on=backend)
    assert (output == 0).all()


def test_khr_attention_with_very_low_scores():
    q, k = np.ones((3, 32), np.float16), -np.ones((5, 32), np.float16)
    v, output = np.arange(160, dtype=np.float16).reshape(5, 32), np.zeros((3, 32), np.float32)
    arguments = {"Q": q, "K": k, "V": v, "O": output, "queries": 3, "keys": 5, "scale": 2.0**110}
    compile_checked(ROOT / "examples" / "attention_khr.slang").run(arguments)
    np.testing.assert_allclose(output, np.tile(v.astype(float).mean(0), (3, 1)), rtol=1e-6)


@pytest.mark.parametrize(
    ("element", "operand", "weights"),
    [
        ("half", "rowMajor(B, 32, 32)", np.ones((32, 32), np.float16)),
        ("Q8Block", "quantised(B, 32, 32)", np.ones(32, [("scale", np.float16), ("codes", np.int8, 32)])),
    ],
    ids=["row-major", "quantised"],
)
@pytest.mark.parametrize("index", [2**26, 2**27, 2**32 - 1])
def test_batch_index_does_not_wrap(element, operand, weights, index):
    kernel = compile_checked(f"""
        import kernels;
        StructuredBuffer<half> A; StructuredBuffer<{element}> B; RWStructuredBuffer<float> C;
        [numthreads(128, 1, 1)]
        void main(uniform uint index)
        {{
            matmul<32, 32, 32>(rowMajor(A, 32, 32), {operand}.batch(index), rowMajor(C, 32, 32), uint2(0));
        }}
    """)
    arguments = {"A": np.ones((32, 32), np.float16), "B": weights, "C": np.zeros((32, 32), np.float32)}
    with pytest.raises(coopdsl.RunError, match="E0505"):
        kernel.run({**arguments, "index": index})


def test_convolution_index_does_not_wrap_behind_a_pointer():
    """The last output pixel reads element 2^32 of the input, which is outside it, and must not be element 0."""
    kernel = compile_checked("""
        import kernels;
        StructuredBuffer<half> W; RWStructuredBuffer<float> Y;
        [numthreads(128, 1, 1)]
        void main(uniform half* X, uniform ConvolutionShape shape) { convolve<16, 16, 16>(X, W, Y, shape, uint2(0)); }
    """)
    shape = {"imageSize": (2**28 + 1, 1), "filterSize": (1, 1), "stride": (2**28, 1), "padding": (0, 0)}
    shape |= {"dilation": (1, 1), "images": 1, "channels": 16, "filters": 1}
    arguments = {"X": np.ones(16, np.float16), "W": np.ones(16, np.float16), "Y": np.zeros(2, np.float32)}
    with pytest.raises(coopdsl.RunError, match="E0505"):
        kernel.run({**arguments, "shape": shape})
    kernel.run(
        {**arguments, "X": np.arange(32, dtype=np.float16), "shape": {**shape, "imageSize": (2, 1), "stride": (1, 1)}}
    )
    assert list(arguments["Y"]) == [120, 376]
