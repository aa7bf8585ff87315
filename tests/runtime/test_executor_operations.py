"""The results of the executor's operations, compared with NumPy and the specifications' own examples."""

import io
import math

import ml_dtypes
import numpy as np
import pytest
from rich.console import Console

from coopdsl.ir import scalars, types
from coopdsl.runtime.reference import arithmetic
from coopdsl.runtime.reference.values import get_lane_dtype
from tests.support.executor import X, run_body

SYNC = "GroupMemoryBarrierWithGroupSync();"
SEQUENCE = np.arange(1024, dtype=np.float32)


def evaluate_matrix(expression, rows, columns, prologue="", **options):
    """Return the float matrix that `expression` evaluates to in one subgroup."""
    body = f"{prologue} ({expression}).StoreChecked<ROWS>(Y, 0, {columns}, 0, 0, {rows}, {columns});"
    return run_body(body, threads=8, **options)["Y"][: rows * columns].reshape(rows, columns)


# Scalars


def make_samples(type):
    bits = np.random.default_rng(type.bits).integers(0, 256, 40 * type.size, np.uint8).view(get_lane_dtype(type))
    edges = [
        0,
        1,
        3,
        *scalars.get_bounds(type),
        *([-1, -2.5, 0.5, 1.5, -0.0] if type.is_float else [-1] * type.is_signed),
    ]
    return np.concatenate([np.array(edges, get_lane_dtype(type)), bits])


def to_python_numbers(array, type):
    return (array.astype(np.float64) if type.is_float else array).tolist()


def is_same_number(actual, expected):
    return actual == expected or (math.isnan(actual) and math.isnan(expected))


NUMERIC_TYPES = [type for type in types.SCALARS if type not in (types.BOOL, types.TF32)]


@pytest.mark.parametrize("type", NUMERIC_TYPES, ids=str)
def test_arithmetic_agrees_with_the_constant_folder(type):
    a, b = (axis.ravel() for axis in np.meshgrid(make_samples(type), make_samples(type)))
    names = "add sub mul div rem min max lt eq" + ("" if type.is_float else " and or xor")
    with np.errstate(all="ignore"):
        pairs = list(zip(to_python_numbers(a, type), to_python_numbers(b, type), strict=True))
        for name in names.split():
            results = to_python_numbers(arithmetic.get_elementwise_function(name, type)(a, b), type)
            for (x, y), actual in zip(pairs, results, strict=True):
                if x == x and y == y and (name not in ("div", "rem") or (y and math.isfinite(x))):
                    assert is_same_number(actual, scalars.cast_to_type(scalars.VALUE_FUNCTIONS[name](x, y), type)), (
                        name,
                        x,
                        y,
                    )


@pytest.mark.parametrize("source", NUMERIC_TYPES, ids=str)
def test_conversions_agree_with_the_constant_folder(source):
    with np.errstate(all="ignore"):
        for target in NUMERIC_TYPES:
            results = to_python_numbers(arithmetic.convert_array(make_samples(source), source, target), target)
            minimum, maximum = scalars.get_bounds(target)
            for x, actual in zip(to_python_numbers(make_samples(source), source), results, strict=True):
                if target.is_float or source.is_integer or minimum <= x <= maximum:
                    assert is_same_number(actual, scalars.convert_scalar(x, source, target)), (x, target)


# Control, variables and invocations


def test_each_invocation_follows_its_own_control_flow():
    body = """uint total = 0, steps[3] = {};
    for (uint a = 0; a < i; a++) {
        if (a == 2) continue;
        for (uint b = 0; ; b++) { if (b > a) break; if (a * b == 77) { U[i] = 999; return; } total += b; }
        switch (a % 3) { case 0: steps[i % 3]++; case 1: total += 100; break; default: continue; }
        total++;
    }
    U[i] = total + 1000 * steps[i % 3];"""

    def compute_expected(i):
        iterations = [a for a in range(i) if a != 2]
        return 999 if i > 11 else sum(a * (a + 1) // 2 + 101 * (a % 3 < 2) + 1000 * (a % 3 == 0) for a in iterations)

    assert run_body(body)["U"][:16].tolist() == [compute_expected(i) for i in range(16)]


def test_grid_is_covered_once():
    counts = np.zeros((3, 70, 50 * 6), np.uint32)
    body = "C[(id.z * 70 + id.y) * 300 + id.x] += 1 + i + WorkgroupCount().y;"
    run_body(body, declarations="RWStructuredBuffer<uint> C;", threads=6, groups=(50, 70, 3), extra={"C": counts})
    np.testing.assert_array_equal(counts, np.broadcast_to(71 + np.arange(300) % 6, counts.shape))


def test_progress_counts_up_to_all_workgroups():
    calls = []
    run_body("if (id.x == 0) U[0] = 1;", groups=3000, progress=lambda *call: calls.append(call))
    assert len(calls) > 1 and calls == sorted(calls) and calls[-1] == (3000, 3000)


@pytest.mark.parametrize("size", [1, 4, 8, 32, 128])
def test_subgroup_operations_see_the_active_lanes(size):
    body = """if (i % 3 != 0) {
        U[i] = WaveActiveSum(i); U[20 + i] = WavePrefixSum(i); U[40 + i] = WaveReadLaneFirst(i);
        U[60 + i] = WaveActiveBallot(i % 2 == 0).x; U[80 + i] = uint(WaveIsFirstLane());
        U[100 + i] = uint(WaveActiveAllEqual(uint2(1, i / 2))); U[120 + i] = WaveActiveMin(int(i) - 9) + 9;
        U[140 + i] = WaveGetLaneCount() * 100 + WaveGetNumWaves(); }"""
    results = run_body(body, threads=20, subgroup_size=size)["U"][:160].reshape(8, 20)
    active = [i for i in range(20) if i % 3]
    for i in active:
        peers = [j for j in active if j // size == i // size]
        ballot = sum(1 << j % size for j in peers if j % 2 == 0)
        expected = [sum(peers), sum(j for j in peers if j < i), peers[0], ballot, i == peers[0]]
        expected += [len({j // 2 for j in peers}) == 1, peers[0], size * 100 + -(-20 // size)]
        assert results[:, i].tolist() == expected


def test_atomics_are_serialised():
    body = """uint old; InterlockedAdd(U[0], 1, old); U[64 + old] = 1;
    InterlockedMax(U[1 + i % 8], id.x); InterlockedAdd(Y[0], 0.5f);
    InterlockedCompareExchange(U[10], 0, id.x + 1, old); if (old == 0) InterlockedAdd(U[11], id.x + 1);
    InterlockedExchange(U[12], id.x + 1, old); InterlockedAdd(U[13], old);"""
    result = run_body(body, groups=3)
    u = result["U"]
    assert u[0] == 48 and u[64:112].all() and u[1:9].tolist() == list(range(40, 48)) and result["Y"][0] == 24
    assert u[10] == u[11] != 0 and u[12] + u[13] == sum(range(49))


def test_pointers_into_several_arrays():
    odd, even = SEQUENCE[:16].copy(), np.zeros(16, np.float32)
    body = "float* p = i % 2 == 1 ? odd : even; p[i] = p[i] + 100;"
    run_body(body, declarations="uniform float* odd; uniform float* even;", extra={"odd": odd, "even": even})
    assert odd.tolist() == [i + 100 * (i % 2) for i in range(16)] and even.tolist() == [100, 0] * 8


def test_array_of_buffers():
    buffers = [SEQUENCE[:16].copy(), -SEQUENCE[:32]]
    body = "let k = i % 2; Y[i] = P[k][i]; U[i] = P[k].getCount();"
    result = run_body(body, declarations="StructuredBuffer<float> P[2];", extra={"P": buffers})
    assert result["Y"][:4].tolist() == [0, -1, 2, -3] and result["U"][:2].tolist() == [16, 32]


def test_structs_in_shared_memory():
    declarations = "struct S { bool odd; half3 v[2]; float2x3 m; double d; }; groupshared S all[16];"
    body = f"""S local = {{ i % 2 == 1, {{ half3(1, 2, i), half3(i) }}, float2x3(1, 2, 3, 4, 5, i), 0.5 }};
    all[i] = local; {SYNC} S other = all[15 - i];
    Y[i] = float(other.odd) + 10 * other.v[0].z + 1000 * all[15 - i].m[1][2] + float(other.d);"""
    assert run_body(body, declarations=declarations)["Y"][:16].tolist() == [
        j % 2 + 1010 * j + 0.5 for j in range(15, -1, -1)
    ]


def test_printf(capsys):
    body = r"""if (i < 2) printf("%u: %5.2f %x %d%% [%v2d] %lu\n", id.x, i * 0.5, 255, -3, int2(i, -1), 1ull << 40);
    if (id.x == 0) printf("again\n");"""
    run_body(body, groups=2)
    lines = [f"{id}:  {id % 2 / 2:.2f} ff -3% [{id % 2}, -1] {1 << 40}" for id in (0, 1, 16, 17)]
    assert capsys.readouterr().out.splitlines() == [lines[0], "again", *lines[1:]]


# Matrices


@pytest.mark.parametrize(("scope", "threads"), [("Subgroup", 8), ("Workgroup", 16), ("Workgroup", 20)])
@pytest.mark.parametrize(("rows", "columns"), [(8, 8), (3, 7), (1, 2)])
def test_distributed_elements_cover_the_matrix_with_correct_coordinates(scope, threads, rows, columns):
    bounds = f"0, {columns}, 0, 0, {rows}, {columns}"
    body = f"""typealias T = CoopMat<float, MemoryScope.{scope}, {rows}, {columns}, CoopMatMatrixUse.MatrixAccumulator>;
    T m[2] = {{ T(0), T.LoadChecked<ROWS>(X, {bounds}) }};
    for (uint k = 0; k < T.GetLength(); k++)
    {{ let coordinate = m[1].GetCoordinate(k); m[n][k] += 1000 * coordinate.x + 100 * coordinate.y; }}
    m[n].StoreChecked<ROWS>(Y, {bounds});"""
    result = run_body(body, 1, threads=threads)["Y"][: rows * columns]
    row, column = np.divmod(np.arange(rows * columns), columns)
    np.testing.assert_array_equal(result, X[: rows * columns] + 1000 * row + 100 * column)


def test_element_distributions_differ_between_types():
    body = (
        "U[i] = M(0).GetCoordinate(0).x; U[8 + i] = Tile<float, 8, 8, CoopMatMatrixUse.MatrixA>(0).GetCoordinate(0).x;"
    )
    u = run_body(body, threads=8)["U"]
    assert u[:8].tolist() != u[8:16].tolist()


def test_stride_counts_the_pointee():
    words = SEQUENCE.view(np.uint32).reshape(-1, 4)
    options = {"declarations": "StructuredBuffer<uint4> W;", "extra": {"W": words}}
    result = evaluate_matrix("Acc<float, 4, 8>.Load<COLUMNS>(W, 2, 3)", 4, 8, **options)
    np.testing.assert_array_equal(result, 8 + np.arange(4)[:, None] + 12 * np.arange(8))


def test_checked_operations():
    full_matrix = np.pad(X[:35].reshape(5, 7), 8)
    np.testing.assert_array_equal(
        evaluate_matrix("M.LoadChecked<ROWS>(X, 0, 7, -2, 3, 5, 7)", 8, 8), full_matrix[6:14, 11:19]
    )
    np.testing.assert_array_equal(
        evaluate_matrix("M.LoadChecked<COLUMNS>(X, 0, 7, 3, 1, 7, 5)", 8, 8), full_matrix.T[11:19, 9:17]
    )
    np.testing.assert_array_equal(
        evaluate_matrix("M.FillChecked(2, 1, 5, 4, 7)", 8, 8), np.pad(np.full((3, 2), 2), ((0, 5), (0, 6)))
    )


def test_packed_layout():
    options = {"declarations": "StructuredBuffer<half> H;", "extra": {"H": SEQUENCE.astype(np.float16)}}
    loaded = "Tile<half, 8, 4, CoopMatMatrixUse.MatrixB>.Load<CoopMatMatrixLayout.Packed>(H, 0, 8)"
    row, column = np.indices((8, 4))
    np.testing.assert_array_equal(
        evaluate_matrix(f"Acc<float, 8, 4>({loaded})", 8, 4, **options), row // 2 * 8 + column * 2 + row % 2
    )


def run_multiply_add(source, result, a, b, c, saturate="false"):
    declarations = f"StructuredBuffer<{source}> A; StructuredBuffer<{source}> B; RWStructuredBuffer<{result}> C;"
    body = f"""let a = Tile<{source}, 4, 32, CoopMatMatrixUse.MatrixA>.Load<ROWS>(A, 0, 32);
    let b = Tile<{source}, 32, 16, CoopMatMatrixUse.MatrixB>.Load<ROWS>(B, 0, 16);
    coopMatMulAdd<{result}, {saturate}>(a, b, Acc<{result}, 4, 16>.Load<ROWS>(C, 0, 16)).Store<ROWS>(C, 0, 16);"""
    return run_body(body, declarations=declarations, threads=8, extra={"A": a, "B": b, "C": c.copy()})["C"]


def make_operands(dtype, generate):
    return generate((4, 32)).astype(dtype), generate((32, 16)).astype(dtype)


@pytest.mark.parametrize(("source", "result"), [("int8", "int32"), ("uint8", "uint32")])
def test_integer_products_wrap_or_saturate(source, result):
    a, b = make_operands(source, lambda shape: np.random.default_rng(shape).integers(-128, 128, shape))
    limits = np.iinfo(result)
    c = np.resize(np.array([limits.min, limits.max, 5], result), (4, 16))
    exact, names = a.astype(int) @ b.astype(int) + c, (f"{source}_t", f"{result}_t")
    np.testing.assert_array_equal(run_multiply_add(*names, a, b, c), exact.astype(result))
    np.testing.assert_array_equal(run_multiply_add(*names, a, b, c, "true"), exact.clip(limits.min, limits.max))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("BFloat16", ml_dtypes.bfloat16), ("FloatE4M3", ml_dtypes.float8_e4m3fn), ("FloatE5M2", ml_dtypes.float8_e5m2)],
)
def test_small_float_products(name, dtype):
    a, b = make_operands(dtype, lambda shape: np.random.default_rng(shape).standard_normal(shape))
    c = np.ones((4, 16), np.float32)
    np.testing.assert_allclose(
        run_multiply_add(name, "float", a, b, c), a.astype(float) @ b.astype(float) + 1, rtol=1e-6
    )


def test_tf32_keeps_ten_bits_of_fraction():
    a, b = np.full((4, 32), 1 + 2**-10 + 2**-13, np.float32), np.ones((32, 16), np.float32)
    np.testing.assert_array_equal(
        run_multiply_add("TFloat32", "float", a, b, np.zeros((4, 16), np.float32)), 32 + 2**-5
    )


@pytest.mark.parametrize(
    ("call", "reduce"),
    [
        ("ReduceRow<3>", lambda x: np.broadcast_to(x.sum(1)[:, None], (6, 3))),
        ("ReduceColumn<2>", lambda x: np.broadcast_to(x.sum(0), (2, 10))),
        ("ReduceRowAndColumn<2, 3>", lambda x: np.full((2, 3), x.sum())),
        ("Reduce2x2", lambda x: x.reshape(3, 2, 5, 2).sum((1, 3))),
    ],
)
def test_reductions(call, reduce):
    expected = reduce(X[:60].reshape(6, 10))
    loaded = "Acc<float, 6, 10>.LoadChecked<ROWS>(X, 0, 10, 0, 0, 6, 10)"
    np.testing.assert_array_equal(
        evaluate_matrix(f"{loaded}.{call}((float a, float b) => a + b)", *expected.shape), expected
    )


def test_callback_with_control_flow_and_memory():
    prologue = f"s[i] = 2 * i; {SYNC} float table[2] = {{ 1, 2 }}; table[n] = 7;"
    callback = """(uint r, uint c, float x) => {
        if (x < 0) return table[c % 2];
        for (uint k = 0; k < r; k++) x += s[c];
        return x + X[r]; }"""
    x, (row, column) = X[:64].reshape(8, 8), np.indices((8, 8))
    expected = np.where(x < 0, np.where(column % 2, 2, 7), x + 2 * row * column + X[row])
    np.testing.assert_array_equal(
        evaluate_matrix(f"M.Load<ROWS>(X, 0, 8).MapElement({callback})", 8, 8, prologue), expected
    )


# Tensor addressing


@pytest.mark.parametrize(
    ("shape", "addressing", "expected"),
    [
        ((2, 3), "l.Slice(1, 2, 2, 3)", [[8, 9, 10], [14, 15, 16]]),
        ((3, 2), "l.Slice(1, 2, 2, 3), TensorView<2, false, 1, 0>()", [[8, 14], [9, 15], [10, 16]]),
        ((2, 3), "l.Slice(1, 2, 2, 2), TensorView<2, false, 0, 1>().Clip(0, 2, 1, 2)", [[-1, 8, 9], [-1, 14, 15]]),
        ((2, 3), "l.Slice(1, 1, 2, 2)", [[8, 9, 8], [9, 8, 9]]),
        ((1, 2), "l.Slice(1, 3, 1, 4).Slice(1, 1, 1, 2)", [[14, 15]]),
        ((2, 4), "l, TensorView<3, true, 1, 0, 2>().Dimension(2, 2, 2)", [[0, 1, 4, 5], [2, 3, 6, 7]]),
        ((2, 2), "l, TensorView<2, true, 0, 1>().Dimension(2, 2).Stride(12, 3)", [[0, 3], [12, 15]]),
        ((2, 2), "l.Stride(10, 2).Slice(0, 2, 0, 2)", [[0, 2], [10, 12]]),
    ],
)
def test_tensor_addresses(shape, addressing, expected):
    type, prologue = "Acc<float, {}, {}>".format(*shape), "let l = TensorLayout<2>().Dimension(4, 6);"
    result = evaluate_matrix(f"{type}.Load(X, {type}(-1), {addressing})", *shape, prologue, extra={"X": SEQUENCE})
    assert result.tolist() == expected


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("Constant", [9, 9, 9, 0, 1, 2, 3, 9, 9, 9]),
        ("ClampToEdge", [0, 0, 0, 0, 1, 2, 3, 3, 3, 3]),
        ("Repeat", [1, 2, 3, 0, 1, 2, 3, 0, 1, 2]),
        ("RepeatMirrored", [3, 2, 1, 0, 1, 2, 3, 2, 1, 0]),
    ],
)
def test_clamp_modes(mode, expected):
    prologue = f"let l = TensorLayout<1, CoopMatClampMode.{mode}>().Dimension(4).Slice(-3, 10).ClampValue(9.0f);"
    assert evaluate_matrix("Acc<float, 1, 10>.Load(X, 0, l)", 1, 10, prologue, extra={"X": SEQUENCE}).tolist() == [
        expected
    ]
    stored = run_body(
        f"{prologue} Acc<float, 1, 10>.LoadChecked<ROWS>(X, 0, 10, 0, 0, 1, 10).Store(Y, 4, l);", threads=8
    )["Y"]
    assert stored[:12].tolist() == [0] * 4 + X[3:7].tolist() + [0] * 4


def test_decoder_runs_only_inside_the_tensor():
    declarations = """struct Block { float scale; uint8_t codes[4]; }; StructuredBuffer<Block> W;
    float decode(Block* block, uint block_index[2], uint offset[2])
    { return block->scale * block->codes[offset[1]] + block_index[1]; }"""
    blocks = np.zeros((3, 2), [("scale", "f4"), ("codes", "u1", 4)])
    blocks["scale"], blocks["codes"] = X[:6].reshape(3, 2), SEQUENCE[:24].reshape(3, 2, 4)
    prologue = "let l = TensorLayout<2, CoopMatClampMode.Constant>().BlockSize(1, 4).Dimension(3, 8).Slice(1, 4, 2, 8);"
    result = evaluate_matrix(
        "Acc<float, 4, 8>.Load(W, 0, l, decode)", 4, 8, prologue, declarations=declarations, extra={"W": blocks}
    )
    full_matrix = (blocks["scale"][..., None] * blocks["codes"] + np.arange(2)[:, None]).reshape(3, 8)
    np.testing.assert_array_equal(result, np.pad(full_matrix, (0, 2))[1:, 2:])


# Statistics


def test_stats_count_work_and_traffic():
    body = f"""s[i] = X[i] * 2; {SYNC} GroupMemoryBarrierWithWaveSync(); if (i < 3) V[id.x] = s[0];
    let a = Tile<float, 8, 4, CoopMatMatrixUse.MatrixA>.Load<ROWS>(X, 0, 4);
    let b = Tile<float, 4, 8, CoopMatMatrixUse.MatrixB>(1);
    coopMatMulAdd(a, b, M(0)).StoreChecked<ROWS>(Y, (g.x * 2 + WaveGetWaveIndex()) * 16, 5, 0, 0, 3, 5);"""
    options = {"declarations": "RWStructuredBuffer<float4> V;", "extra": {"V": np.zeros((48, 4), np.float32)}}
    stats = run_body(body, groups=3, stats=True, **options)["stats"]
    counts = [stats[name] for name in ("multiply_adds", "scalar_multiplies", "barriers", "subgroup_barriers")]
    assert counts == [6 * 8 * 8 * 4, 48, 3, 6]
    assert stats["buffers"]["X"] == {"bytes_read": 960, "bytes_written": 0, "reads": {4: 48, 16: 48}, "writes": {}}
    assert stats["buffers"]["V"]["writes"] == {16: 9} and stats["buffers"]["Y"]["bytes_written"] == 6 * 15 * 4
    assert (stats["shared"]["reads"], stats["shared"]["writes"]) == ({4: 9}, {4: 48})
    console = Console(file=io.StringIO(), width=120)
    console.print(stats)
    assert "1,536" in console.file.getvalue() and "48 x 16 B" in console.file.getvalue()


@pytest.mark.parametrize(
    ("type", "access", "conflicts"),
    [
        ("float", "t[i] = 1;", 0),
        ("float", "t[0] = 1;", 0),
        ("float", "t[2 * i] = 1;", 1),
        ("float", "t[32 * i] = 1;", 31),
        ("float", "t[33 * i] = 1;", 0),
        ("half", "t[i] = 1;", 0),
        ("float4", "t[i] = 1;", 0),
        ("float4", "t[2 * i] = 1;", 4),
        ("half", "Acc<half, 16, 16>(1).Store<ROWS>(t, 0, 40);", 0),
        ("half", "Acc<half, 16, 16>(1).Store<ROWS>(t, 0, 32);", 4 * 3),
        ("half", "Acc<half, 16, 16>(1).Store<COLUMNS>(t, 0, 64);", 4 * 7),
    ],
)
def test_bank_conflicts(type, access, conflicts):
    stats = run_body(access, declarations=f"groupshared {type} t[1100];", threads=32, subgroup_size=32, stats=True)[
        "stats"
    ]
    assert stats["bank_conflicts"] == conflicts
