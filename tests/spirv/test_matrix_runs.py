"""Loads, stores, multiply-adds, reductions, maps and changes of use, run as emitted against NumPy."""

# ruff: noqa: E501 (one kernel fragment to a line)

import numpy as np
import pytest

from tests.support.compilation import compile_checked, expect_compile_errors
from tests.support.matrix_kernels import MATRIX_PRELUDE, check_expressions, make_random_tiles, run_matrix_kernel
from tests.support.numeric_types import DTYPES
from tests.support.spirv_words import SpirvReader

ROW, COLUMN = np.indices((8, 8))
KHR = "SPV_KHR_cooperative_matrix"
MEMORY = """
    struct Gmem { half* p; }; ConstantBuffer<Gmem> gmem;
    RWStructuredBuffer<half> buffer; RWByteAddressBuffer bytes; RWStructuredBuffer<half4> vectors;
    groupshared half smem[512]; groupshared half rows[2][512]; groupshared uint words[256]; groupshared uint4 quads[64];
"""
# Arguments that address the `half` at index 16, with a stride of 24 `half` elements.
LOCATIONS = [
    *(f"{name}, 16, 24" for name in ("buffer", "bytes", "gmem.p", "smem", "rows[1]")),
    *("vectors, 4, 6", "words, 8, 12", "quads, 2, 3", "__getAddress(smem[16]), 24", "__getAddress(words[8]), 12"),
]
TO_SHARED = """for (uint k = i; k < 512; k += 8)
    {
        smem[k] = rows[1][k] = buffer[k];
        if (k < 256) words[k] = quads[k / 4][k % 4] = bytes.Load(4 * k);
    }
    GroupMemoryBarrierWithGroupSync();"""


def make_memory_arguments(contents):
    return {"gmem": {"p": contents.copy()}, **{name: contents.copy() for name in ("buffer", "bytes", "vectors")}}


def compute_offsets(layout):
    return 16 + (ROW * 24 + COLUMN if layout == "ROWS" else COLUMN * 24 + ROW)


@pytest.mark.parametrize("layout", ["ROWS", "COLUMNS"])
@pytest.mark.parametrize("kind", "ABC")
def test_loads_from_every_kind_of_memory(kind, layout):
    contents, results = np.arange(512, dtype=np.float16), np.zeros((len(LOCATIONS), 8, 8), np.float16)
    loads = "".join(
        f"{kind}<half>.Load<{layout}>({location}).Store<ROWS>(R, {64 * n}, 8);" for n, location in enumerate(LOCATIONS)
    )
    run_matrix_kernel(
        MEMORY + "RWStructuredBuffer<half> R;", TO_SHARED + loads, {**make_memory_arguments(contents), "R": results}
    )
    for location, actual in zip(LOCATIONS, results, strict=True):
        np.testing.assert_array_equal(actual, contents[compute_offsets(layout)], location)


@pytest.mark.parametrize(("layout", "by_address"), [("ROWS", False), ("COLUMNS", True)])
def test_stores_to_every_kind_of_memory(layout, by_address):
    locations = LOCATIONS[:3] + LOCATIONS[4:6] + (LOCATIONS[7:] if by_address else [LOCATIONS[3], *LOCATIONS[6:8]])
    stores = "".join(f"C<half>.Load<ROWS>(X, 0, 8).Store<{layout}>({location});" for location in locations)
    from_shared = """GroupMemoryBarrierWithGroupSync();
        for (uint k = i; k < 512; k += 8)
            R[k] = half4(smem[k], rows[1][k], bit_cast<half2>(words[k / 2])[k % 2],
                         bit_cast<half2>(quads[k / 8][k / 2 % 4])[k % 2]);"""
    x, results, expected = make_random_tiles("half")[0], np.zeros((512, 4), np.float16), np.zeros(512, np.float16)
    arguments = {**make_memory_arguments(expected), "X": x, "R": results}
    body = TO_SHARED + "AllMemoryBarrierWithGroupSync();" + stores + from_shared
    run_matrix_kernel(MEMORY + "StructuredBuffer<half> X; RWStructuredBuffer<half4> R;", body, arguments)
    expected[compute_offsets(layout)] = x
    for actual in (*results.T, arguments["gmem"]["p"], arguments["buffer"], arguments["bytes"], arguments["vectors"]):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("a", "b", "c"),
    [("half", "half", "float"), ("half", "half", "half"), ("int8_t", "int8_t", "int"), ("uint8_t", "uint8_t", "uint")],
)
def test_multiply_add(a, b, c):
    wide = 9 if a == "half" else 128
    x, y, z = (make_random_tiles(type, 1, -wide, wide, seed)[0] for seed, type in enumerate((a, b, c)))
    arguments = {"X": x, "Y": y.T.copy(), "Z": z.copy()}
    body = f"""let sum = coopMatMulAdd(A<{a}>.Load<ROWS>(X, 0, 8), B<{b}>.Load<COLUMNS>(Y, 0, 8), C<{c}>.Load<ROWS>(Z, 0, 8));
        sum.Store<ROWS>(Z, 0, 8);"""
    run_matrix_kernel(f"StructuredBuffer<{a}> X; StructuredBuffer<{b}> Y; RWStructuredBuffer<{c}> Z;", body, arguments)
    np.testing.assert_array_equal(arguments["Z"], (x.astype(np.int64) @ y.astype(np.int64) + z).astype(DTYPES[c]))


def test_matrices_in_structs_arrays_statics_and_parameters():
    declarations = """struct Sum { C<float> terms[2]; int count; [mutating] void add(C<float> m) { terms[count++ & 1] += m; } }
        static C<float> total = C<float>(1);
        void swap(inout C<float> a, inout C<float> b) { let old = a; a = b; b = old; }
        C<float> pick(C<float> a, C<float> b, int n) { for (int k = 0; k < n; k++) { if (k == 2) return a; a += b; } return b; }"""
    x, y = inputs = make_random_tiles("float")
    expected = {
        "Sum sum = {};; for (int k = 0; k < three; k++) sum.add(x + k);; sum.terms[three & 1] - sum.terms[0]": -x - 1,
        "total += x;; total": x + 1,
        "M list[3] = {};; list[three - 2] = y;; list[0] + list[1]": y,
        "var a = x;; var b = y;; for (int k = 0; k < three; k++) swap(a, b);; a - b": y - x,
        "pick(x, y, three) + pick(x, y, three - 2)": x + 3 * y,
        "M m;; m.fill(s);; var z = x;; z.clear();; m + z + M.GetRowCount()": 11,
    }
    check_expressions(expected, "float", inputs, declarations=declarations)


@pytest.mark.parametrize("type", ["float", "half"])
def test_reductions(type):
    x, y = inputs = make_random_tiles(type)
    expected = {
        "x.ReduceRow<8>(plus)": x.sum(1, keepdims=True),
        "x.ReduceColumn<8>(max)": x.max(0),
        "y.ReduceRowAndColumn<8, 8>(min)": y.min(),
        "x.ReduceRow<8>((T a, T b) => abs(a) > abs(b) ? abs(a) : abs(b))": abs(x).max(1, keepdims=True),
        "x.ReduceColumn<8>((T a, T b) => max(max(a, b), s))": np.maximum(x.max(0), 3),
    }
    check_expressions(expected, type, inputs, declarations="T plus(T a, T b) { return a + b; }")


def test_reductions_and_transposes_that_change_the_shape():
    x = np.random.default_rng(0).integers(-9, 9, (16, 32)).astype(np.float32)
    expected_by_call = {
        "top.ReduceRow<16>(plus)": np.broadcast_to(x[:8].sum(1, keepdims=True), (8, 16)),
        "top.ReduceColumn<8>(max)": np.broadcast_to(x[:8].max(0), (8, 32)),
        "x.ReduceRowAndColumn<8, 16>(plus)": np.full((8, 16), x.sum()),
        "x.Reduce2x2(plus)": x.reshape(8, 2, 16, 2).sum((1, 3)),
        "x.MapElement((uint r, uint c, float v) => 100 * r + c)": np.tensordot([100, 1], np.indices(x.shape), 1),
    }
    wide = "CoopMat<T, MemoryScope.Subgroup, 16, 32, CoopMatMatrixUse.MatrixAccumulator>"
    declarations = f"""typealias Wide<T : ICoopElement> = {wide}; float plus(float a, float b) {{ return a + b; }}
        StructuredBuffer<float> X; RWStructuredBuffer<float> R; RWStructuredBuffer<half> flipped;"""
    body = "let x = Wide<float>.Load<ROWS>(X, 0, 32); Wide<half>(x).Transpose().Store<ROWS>(flipped, 0, 16);"
    # lavapipe reduces rows and columns incorrectly in a matrix that exceeds its native shape in both dimensions.
    body += "let top = CoopMat<float, MemoryScope.Subgroup, 8, 32, CoopMatMatrixUse.MatrixAccumulator>.Load<ROWS>(X, 0, 32);"
    body += "".join(f"{call}.Store<ROWS>(R, {512 * n}, 32);" for n, call in enumerate(expected_by_call))
    results, flipped = np.zeros((len(expected_by_call), 16, 32), np.float32), np.zeros((32, 16), np.float16)
    run_matrix_kernel(declarations, body, {"X": x, "R": results, "flipped": flipped})
    np.testing.assert_array_equal(flipped, x.T)
    for (call, expected), actual in zip(expected_by_call.items(), results, strict=True):
        np.testing.assert_array_equal(actual[: expected.shape[0], : expected.shape[1]], expected, call)


@pytest.mark.parametrize("optimize", [0, 2])
def test_maps(optimize):
    declarations = """struct Line { float slope; int shift[2]; }; groupshared float smem[8]; static float scale;
        struct Add : IFunc<float, uint, uint, float> { float by; float operator()(uint r, uint c, float v) { return v + by * c; } }
        float addIndex(uint r, uint c, float v) { return v + 10 * r + scale * c; }"""
    x, y = inputs = make_random_tiles("float")
    expected = {
        "scale = s;; x.MapElement(addIndex)": x + 10 * ROW + 3 * COLUMN,
        "x.MapElement((uint r, uint c, float v) => v * s)": x * 3,
        "x.MapElement((uint r, uint c, float v) => r > c ? v : s)": np.where(ROW > COLUMN, x, 3),
        "Line l = { s, { 1, three } };; x.MapElement((uint r, uint c, float v) => v * l.slope + l.shift[c & 1])": (
            x * 3 + 1 + 2 * (COLUMN & 1)
        ),
        "x.MapElement((uint r, uint c, float v) => X[64 + 8 * c + r])": y.T,
        "smem[i] = i * s;; GroupMemoryBarrierWithGroupSync();; x.MapElement((uint r, uint c, float v) => smem[r])": ROW
        * 3,
        "let u = float3(s, 1, X[0]);; x.MapElement((uint r, uint c, float v) => u[c % 3])": (
            np.array([3, 1, x[0, 0]])[COLUMN % 3]
        ),
        "let on = s > 2;; let h = half(s);; let b = int8_t(-s);; x.MapElement((uint r, uint c, float v) => on ? h * r + b : v)": (
            3 * ROW - 3
        ),
        "Add add = { s };; x.MapElement(add)": x + 3 * COLUMN,
        "var k = s;; let f = (uint r, uint c, float v) => k + r;; k = 0;; x.MapElement(f)": ROW + 3,
        "makeTuple(x, y).MapElement((uint r, uint c, float v, float w) => v * w + r + s)": x * y + ROW + 3,
        "makeTuple(x, C<half>(y)).MapElement((uint r, uint c, float v, half w) => v - w * c)": x - y * COLUMN,
        "makeTuple(x, C<int>(y)).MapElement((uint r, uint c, float v, int w) => v + (w >> 1) + r)": x + y // 2 + ROW,
        "M(makeTuple(C<int>(x), y).MapElement((uint r, uint c, int v, float w) => v * int(w)))": x * y,
        "M(makeTuple(C<half>(x), C<uint>(abs(y))).MapElement((uint r, uint c, half v, uint w) => v + w))": x + abs(y),
        "x.MapElement((uint r, uint c, float v) => { for (uint k = 0; k < r; k++) { if (k == c) return v; v++; } return -v; })": (
            np.where(ROW > COLUMN, x + COLUMN, -x - ROW)
        ),
    }
    check_expressions(expected, "float", inputs, declarations=declarations, optimize=optimize)


def test_a_map_captures_a_pointer():
    x, bias = make_random_tiles("float")
    arguments = {"R": x.copy(), "bias": bias}
    body = """let second = bias + 8;
        C<float>.Load<ROWS>(R, 0, 8).MapElement((uint r, uint c, float v) => v + second[c]).Store<ROWS>(R, 0, 8);"""
    run_matrix_kernel("RWStructuredBuffer<float> R; uniform float* bias;", body, arguments)
    np.testing.assert_array_equal(arguments["R"], x + bias[1])


@pytest.mark.parametrize("kind", "ABC")
def test_changes_of_use_as_seen_by_a_product(kind):
    x, y = inputs = make_random_tiles("half")
    expected = {
        "coopMatMulAdd(A<half>(x), B<half>(y), C<float>(x))": x @ y + x,
        "coopMatMulAdd(A<half>(y), x.Transpose(), C<float>(0))": y @ x.T,
        "C<float>(coopMatMulAdd(A<int8_t>(x), B<int8_t>(y), C<int>(y)))": x @ y + y,
    }
    check_expressions(expected, "half", inputs, kind, "float")


def test_each_subgroup_has_its_own_shared_memory_tile():
    x = make_random_tiles("half", 4)
    arguments = {"X": x, "R": np.zeros((4, 8, 8), np.float32)}
    body = """let offset = 64 * WaveGetWaveIndex();
        C<float>(A<half>.Load<ROWS>(X, offset, 8).Transpose()).Store<ROWS>(R, offset, 8);"""
    kernel = run_matrix_kernel("StructuredBuffer<half> X; RWStructuredBuffer<float> R;", body, arguments, threads=32)
    np.testing.assert_array_equal(arguments["R"], x.transpose(0, 2, 1))
    assert SpirvReader(kernel).extensions == {KHR}


@pytest.mark.parametrize("change", ["m.Transpose()", "Big<float, 1>(m)", "Big<half, 2>(m)"])
def test_without_enough_shared_memory_a_change_of_use_needs_maintenance1(change):
    extension = "SPV_EXT_cooperative_matrix_maintenance1"
    source = f"""{MATRIX_PRELUDE} RWByteAddressBuffer X;
    typealias Big<T : ICoopElement, let use : int> = CoopMat<T, MemoryScope.Subgroup, 32, 32, CoopMatMatrixUse(use)>;
    [numthreads(1024, 1, 1)] void main() {{ let m = Big<half, 0>.Load<ROWS>(X, 0, 32); {change}.Store<ROWS>(X, 0, 32); }}"""
    reflection = compile_checked(source).reflection
    assert (extension in reflection["extensions"], reflection["shared_bytes"]) == (True, 0)
    (diagnostic,) = expect_compile_errors(source, spirv_ext=f"-{extension}")
    assert "--device" in diagnostic.message


@pytest.mark.parametrize(("row", "column"), [(0, 0), (6, 9), (-3, -2), (20, 0)])
@pytest.mark.parametrize("layout", ["ROWS", "COLUMNS"])
def test_checked_accesses(layout, row, column):
    matrix = np.random.default_rng(0).uniform(1, 2, (11, 13)).astype(np.float32)
    order, stride = ("C", 13) if layout == "ROWS" else ("F", 11)
    window = f"{stride}, row, column, 11, 13"
    arguments = {"X": matrix.ravel(order), "Y": np.zeros(11 * 13, np.float32), "R": np.ones((2, 8, 8), np.float32)}
    body = f"""let m = C<float>.LoadChecked<{layout}>(X, 0, {window});
        m.Store<ROWS>(R, 0, 8);
        (m + 1).StoreChecked<{layout}>(Y, 0, {window});
        C<float>.FillChecked(5, row, column, 11, 13).Store<ROWS>(R, 64, 8);"""
    declarations = "StructuredBuffer<float> X; RWStructuredBuffer<float> Y, R; uniform int row, column;"
    run_matrix_kernel(declarations, body, {**arguments, "row": row, "column": column})
    window = np.s_[row + 32 : row + 40, column + 32 : column + 40]
    tile, stored = np.pad(matrix, 32)[window], np.pad(np.zeros_like(matrix), 32)
    stored[window] = tile + 1
    np.testing.assert_array_equal(arguments["R"], [tile, 5 * (tile != 0)])
    np.testing.assert_array_equal(arguments["Y"], stored[32:-32, 32:-32].ravel(order))


@pytest.mark.parametrize("type", ["half", "int8_t"])
def test_packed_layout(type):
    x, group = make_random_tiles(type)[0], 4 // DTYPES[type].itemsize
    packed = x.reshape(-1, group, 8).transpose(0, 2, 1).copy()
    arguments = {"X": packed, "R": np.zeros((2, 64), DTYPES[type])}
    body = f"let m = B<{type}>.Load<PACKED>(X, 0, {8 * group}); m.Store<ROWS>(R, 0, 8); m.Store<PACKED>(R, 64, {8 * group});"
    run_matrix_kernel(f"StructuredBuffer<{type}> X; RWStructuredBuffer<{type}> R;", body, arguments)
    np.testing.assert_array_equal(arguments["R"], [x.ravel(), packed.ravel()])


CLAMPED = """RWStructuredBuffer<half> H; RWStructuredBuffer<float> F; uniform int two;
    typealias Padded = TensorLayout<2, CoopMatClampMode.Constant>;
    [numthreads(8, 1, 1)] void main() { var layout = Padded().Dimension(1, 1).ClampValue(-1.5); BODY }"""
MOVED = "for (int k = 0; k < two; k++) layout = layout.Slice(1, 8, 0, 8);"
HALVES, FLOATS = (
    "C<half>.Load(H, 0, layout).Store<ROWS>(H, 64, 8);",
    "C<float>.Load(F, 0, layout).Store<ROWS>(F, 64, 8);",
)


@pytest.mark.parametrize(
    ("body", "names"), [("layout = layout.Slice(1, 8, 0, 8);" + HALVES + FLOATS, "HF"), (MOVED + HALVES, "H")]
)
def test_a_float_as_a_clamp_value_means_that_number(body, names):
    arrays = {"H": np.zeros(128, np.float16), "F": np.zeros(128, np.float32)}
    compile_checked(MATRIX_PRELUDE + CLAMPED.replace("BODY", body)).run({**arrays, "two": 2}, on="vulkan")
    assert {float(x) for name in names for x in arrays[name][64:]} == {-1.5}


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (MOVED + HALVES + FLOATS, "type-mismatch"),
        ("F[0] = float(C<double>.Load((double*)64, C<double>(0), layout)[0]);", "unsupported"),
    ],
)
def test_a_clamp_value_without_a_unique_encoding_is_rejected(body, rule):
    assert [
        diagnostic.rule
        for diagnostic in expect_compile_errors(MATRIX_PRELUDE + CLAMPED.replace("BODY", body), allow=["undefined"])
    ] == [rule]
