"""A run on a device turns an access outside an argument into a RunError, and leaves the arrays unchanged."""

import numpy as np
import pytest

import coopdsl
from coopdsl.runtime.vulkan import open_device
from tests.support.compilation import ROOT, compile_checked

on_both_devices = pytest.mark.parametrize("backend", ["vulkan", "opencl"])
HEADER = """RWStructuredBuffer<float> Y; uniform uint n;
typealias Tile<let use : int = 2> = CoopMat<float, MemoryScope.Workgroup, 16, 8, CoopMatMatrixUse(use)>;
typealias Layout<let mode : int> = TensorLayout<2, CoopMatClampMode(mode)>;
static const let ROWS = CoopMatMatrixLayout.RowMajor; static const let COLUMNS = CoopMatMatrixLayout.ColumnMajor;
"""
BODY_LINE = 7
MEMORIES = {"buffer": "StructuredBuffer<float> X;", "pointer": "uniform float* X;"}


def compile_body(declarations, body, **options):
    return compile_checked(
        f"{HEADER}{declarations}\n[numthreads(32, 1, 1)] void main(uint t : SV_GroupIndex) {{\n{body} }}", **options
    )


def expect_fault(kernel, arguments, name, line=BODY_LINE, **options):
    arrays = [value for value in arguments.values() if isinstance(value, np.ndarray)]
    originals = [array.copy() for array in arrays]
    with pytest.raises(coopdsl.RunError) as caught:
        kernel.run(arguments, **{"on": "vulkan", **options})
    fault = caught.value.diagnostics[0]
    assert (fault.rule, fault.line) == ("out-of-bounds", line)
    assert name in fault.message
    assert all(np.array_equal(array, original) for array, original in zip(arrays, originals, strict=True))


def expect_exact_bound(kernel, length, backend="vulkan", **arguments):
    """`length` elements of X are enough, as on the executor, and one fewer is a fault."""
    x, expected, actual = np.arange(length, dtype=np.float32), np.zeros(128, np.float32), np.zeros(128, np.float32)
    kernel.run({"X": x, "Y": expected, **arguments})
    kernel.run({"X": x, "Y": actual, **arguments}, on=backend)
    np.testing.assert_array_equal(actual, expected)
    expect_fault(kernel, {"X": x[:-1].copy(), "Y": np.zeros_like(actual), **arguments}, "`X`", on=backend)


@on_both_devices
@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize(
    ("body", "length"),
    [
        ("if (t < n) Y[t] = X[t];", 20),
        ("for (uint i = t; i < 3 * n; i += 32) Y[t] += X[i];", 60),
        ("Y[t] = X[uint(Y[t + 32]) + t / 2];", 16),
    ],
)
def test_scalar_reads(backend, memory, body, length):
    expect_exact_bound(compile_body(MEMORIES[memory], body), length, backend, n=20)


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize(
    ("load", "length"),
    [
        ("Load<ROWS>(X, n, n)", 20 + 15 * 20 + 8),
        ("Load<COLUMNS>(X, 4, n)", 4 + 7 * 20 + 16),
        ("LoadChecked<ROWS>(X, 0, n, -3, 15, 9, 19)", 8 * 20 + 19),
        ("Load(X, 0, Layout<1>().Dimension(n, 11).Slice(10, 16, 5, 8))", 20 * 11),
        ("Load(X, 0, Layout<0>().Dimension(99, n).Slice(1, 16, 4, 8))", 16 * 20 + 12),
        ("Load(X, 0, Layout<1>().Dimension(99, n))", 128),  # the matrix covers a part of the slice
        ("Load(X, 0, Layout<2>().Dimension(99, n).Slice(-9, 16, 15, 8))", 7 * 20),
        ("Load(X, 0, Layout<1>().Dimension(99, n).Slice(2, 8, 0, 16), TensorView<2, false, 1, 0>())", 9 * 20 + 16),
    ],
)
def test_matrix_reads(memory, load, length):
    expect_exact_bound(compile_body(MEMORIES[memory], f"Tile<2>.{load}.Store<ROWS>(Y, 0, 8);"), length, n=20)


@pytest.mark.parametrize("optimize", [0, 2])
def test_a_layout_that_a_loop_changes(optimize):
    body = "Layout<1> layouts[1] = { Layout<1>().Dimension(99, 8).Slice(0, 16, 0, 8) }; var sum = Tile<2>(0);"
    body += "for (uint i = 0; i < n; i++) { sum += Tile<2>.Load(X, 0, layouts[0]); "
    body += "layouts[0] = layouts[0].Slice(16, 16, 0, 8); } sum.Store<ROWS>(Y, 0, 8);"
    expect_exact_bound(compile_body(MEMORIES["buffer"], body, optimize=optimize), 3 * 128, n=3)


@pytest.mark.parametrize("memory", ["StructuredBuffer<float> X;", "uniform float* X;"])
@pytest.mark.parametrize(("read", "length"), [("*block", 32), ("block[1]", 33)])
def test_decoders(memory, read, length):
    decoder = f"(float* block, uint[2] blockCoordinates, uint[2] localCoordinates) => {read}"
    load = f"Tile<2>.Load<float>(X, 0, Layout<1>().BlockSize(1, 4).Dimension(16, 8), {decoder})"
    expect_exact_bound(compile_body(memory, f"{load}.Store<ROWS>(Y, 0, 8);"), length)


def test_a_read_in_a_callback():
    body = "Tile<2>(0).MapElement((uint row, uint column, float x) => X[row + n]).Store<ROWS>(Y, 0, 8);"
    expect_exact_bound(compile_body(MEMORIES["buffer"], body), 36, n=20)


@on_both_devices
@pytest.mark.parametrize("statement", ["Y[t + n] = 1;", "Y[int(t) - int(n)] = 1;", "Tile<2>(1).Store<ROWS>(Y, 0, 8);"])
def test_writes(backend, statement):
    expect_fault(compile_body("", statement), {"Y": np.zeros(32, np.float32), "n": 1}, "writes outside `Y`", on=backend)


def test_an_index_that_wraps_at_2_to_the_32():
    kernel = compile_body(
        "StructuredBuffer<float> X;",
        "Tile<2>.Load(X, 0, Layout<1>().Dimension(n + 16, 8).Slice(n, 16, 0, 8)).Store<ROWS>(Y, 0, 8);",
    )
    expect_fault(kernel, {"X": np.ones(128, np.float32), "Y": np.zeros(128, np.float32), "n": 1 << 29}, "`X`")


@on_both_devices
def test_pointers_that_are_chosen_at_run_time(backend):
    kernel = compile_body("StructuredBuffer<float*> rows;", "Y[t] = rows[t % 2][t];")
    first, second, y = np.ones(31, np.float32), np.full(32, 2, np.float32), np.zeros(32, np.float32)
    kernel.run({"rows": [first, second], "Y": y}, on=backend)
    assert y.tolist() == [1, 2] * 16
    expect_fault(kernel, {"rows": [second, first], "Y": y}, "`rows[1]`", on=backend)
    expect_fault(kernel, {"rows": [first, None], "Y": y}, "null", on=backend)


def test_a_pointer_that_a_loop_advances_and_a_null_one():
    kernel = compile_body("uniform float* X;", "float* p = X + t; for (uint i = 0; i < n; i++, p += 32) Y[t] += *p;")
    expect_exact_bound(kernel, 96, n=3)
    expect_fault(kernel, {"X": None, "Y": np.zeros(32, np.float32), "n": 1}, "`X`")


def test_arrays_of_buffers_and_of_uniforms():
    kernel = compile_body(
        "StructuredBuffer<float> X[2]; uniform float scales[3];", "Y[t] = X[n / 4][t] * scales[n % 4];"
    )
    arguments = {
        "X": [np.ones(32, np.float32), np.ones(8, np.float32)],
        "Y": np.zeros(32, np.float32),
        "scales": [1, 2, 3],
    }
    for n, name in ((3, "`scales`"), (4, "`X[1]`"), (8, "buffer 2 of `X`")):
        expect_fault(kernel, {**arguments, "n": n}, name)
    kernel.run({**arguments, "n": 2}, on="vulkan")
    assert (arguments["Y"] == 3).all()


def test_an_array_on_the_device_is_restored():
    with open_device() as device:
        y = device.array(np.arange(32, dtype=np.float32))
        expect_fault(compile_body("", "Y[t + n] = -1;"), {"Y": y, "n": 1}, "`Y`", device=device)
        np.testing.assert_array_equal(y.numpy(), np.arange(32))


def test_checks_are_off_on_request():
    kernel = compile_body("StructuredBuffer<uint> X;", "Y[X[t]] = 1;")
    arguments = {"X": np.arange(32, dtype=np.uint32), "Y": np.zeros(32, np.float32)}
    assert kernel.run(arguments, on="vulkan").kernel is not kernel
    assert kernel.run(arguments, on="vulkan", check_bounds=False).kernel is kernel
    assert kernel.run(arguments, on="vulkan", fit=False).kernel is kernel


@pytest.mark.parametrize("storage", ["StructuredBuffer<half> A, B;", "uniform half* A; uniform half* B;"])
def test_the_library_matmul_is_proven_on_the_host(storage):
    kernel = compile_checked(
        f"""import kernels; {storage} RWStructuredBuffer<float> C;
        [numthreads(32, 1, 1)] void main(uint2 group : SV_GroupID, uniform uint M, uniform uint N, uniform uint K)
        {{ matmul<16, 16, 16>(rowMajor(A, M, K), transposed(rowMajor(B, N, K)), rowMajor(C, M, N), group); }}""",
        device="lavapipe",
    )
    a, b, c = np.ones((21, 37), np.float16), np.ones((45, 37), np.float16), np.zeros((21, 45), np.float32)
    arguments = {"A": a, "B": b, "C": c, "M": 21, "N": 45, "K": 37}
    expect_fault(kernel, {**arguments, "A": a[:10]}, "`A`", line=3, groups=(3, 2))
    assert kernel.run(arguments, (3, 2), "vulkan").kernel is kernel
    assert (c == 37).all()


def test_the_library_attention_is_proven_on_the_host():
    kernel = compile_checked(ROOT / "examples" / "attention.slang", device="lavapipe")
    q, k = np.ones((4, 70, 64), np.float16), np.ones((2, 90, 64), np.float16)
    shape = {"queries": 70, "keys": 90, "heads": 4, "keyHeads": 2, "scale": 0.1, "causal": 1, "past": 20}
    output = np.zeros(q.shape, np.float32)
    assert kernel.run({"Q": q, "K": k, "V": k, "O": output, "shape": shape}, (2, 4), "vulkan").kernel is kernel
    np.testing.assert_allclose(output, 1, atol=1e-2)
