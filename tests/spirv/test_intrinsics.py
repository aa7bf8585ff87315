"""Geometry, packing, waves, atomics, byte-address buffers and barriers, on Vulkan and OpenCL, compared with NumPy."""

# ruff: noqa: E501 (one kernel fragment to a line)

import numpy as np
import pytest

from tests.support.compilation import compile_checked
from tests.support.numeric_types import DTYPES, format_literal
from tests.support.spirv_words import SpirvReader

LOAD, STORE, AVAILABLE, VISIBLE = 61, 62, 8, 16
ON_BOTH_BACKENDS = pytest.mark.parametrize("on", ["vulkan", "opencl"])


def run_source(source, arguments, on, groups=1):
    kernel = compile_checked(source, target_env="opencl" if on == "opencl" else "vulkan1.3")
    kernel.run(arguments, groups=(groups, 1, 1), on=on)
    return arguments


def check_expressions(expected, type, setup, x, mode, tolerance=0):
    """Each expression is a scalar, vector or small matrix made from `X`: a buffer, or a constant array."""
    stores, start = "", 0
    for text, value in expected.items():
        stores += f"put({start}, {text});\n"
        start += np.size(value)
    constant_array = f"static const {type} X[] = {{ {', '.join(format_literal(type, value) for value in x)} }};"
    source = f"""{constant_array if mode == "constant" else f"StructuredBuffer<{type}> X;"} RWStructuredBuffer<double> R;
        void put(int index, double v) {{ R[index] = v; }}
        void put<T, let N : int>(int index, vector<T, N> v) {{ for (int k = 0; k < N; k++) R[index + k] = v[k]; }}
        void put<T, let M : int, let N : int>(int index, matrix<T, M, N> m) {{ for (int r = 0; r < M; r++) put(index + r * N, m[r]); }}
        [numthreads(1, 1, 1)] void main() {{ {setup} {stores} }}"""
    arguments = {"R": np.zeros(start), **({} if mode == "constant" else {"X": x})}
    actual = iter(run_source(source, arguments, "opencl" if mode == "opencl" else "vulkan")["R"])
    for text, value in expected.items():
        flat = np.ravel(value).astype(float)
        np.testing.assert_allclose([next(actual) for _ in flat], flat, tolerance, tolerance, err_msg=text)


@pytest.mark.parametrize("mode", ["vulkan", "opencl", "constant"])
def test_geometry(mode):
    x = np.random.default_rng(0).uniform(-2, 2, 16).astype(np.float32)
    setup = """float4x4 square; [ForceUnroll] for (int k = 0; k < 16; k++) square[k / 4][k % 4] = X[k];
        let a = square[0].xyz; let b = square[1].xyz; let m = float2x3(a, b); let n = normalize(b);"""
    square = x.reshape(4, 4).astype(float)
    m = square[:2, :3]
    a, b = m
    n = b / np.linalg.norm(b)
    discriminant = 1 - 0.04 * (1 - (n @ a) ** 2)
    expected = {
        "dot(a, b) + dot(a.x, b.x)": a @ b + a[0] * b[0],
        "cross(a, b)": np.cross(a, b),
        "length(a) + length(a.y)": np.linalg.norm(a) + abs(a[1]),
        "distance(a, b) + distance(a.x, b.x)": np.linalg.norm(a - b) + abs(a[0] - b[0]),
        "n": n,
        "reflect(a, n)": a - 2 * (n @ a) * n,
        "refract(a, n, 0.2)": 0.2 * a - (0.2 * (n @ a) + discriminant**0.5) * n,
        "refract(cross(n, a), n, 900.0) * (length(cross(n, a)) < 1 ? 1 : 0)": np.zeros(3),
        "faceforward(n, a, b)": n if b @ a < 0 else -n,
        "mul(m, a)": m @ a,
        "mul(a.xy, m)": a[:2] @ m,
        "mul(m, transpose(m))": m @ m.T,
        "mul(2.0, m) + mul(m, a.x)": m * (2 + a[0]),
        "mul(a, b) + mul(a.x, b.x)": a @ b + a[0] * b[0],
        "mul(a, 2.0) + mul(3.0, a)": 5 * a,
        "m * m - abs(m) / 2": m * m - abs(m) / 2,
        "determinant(float2x2(square))": np.linalg.det(square[:2, :2]),
        "determinant(float3x3(square))": np.linalg.det(square[:3, :3]),
        "determinant(square)": np.linalg.det(square),
        "int4(any(a > 0), all(a > 0), any(m > 5), all(m > -5))": [(a > 0).any(), (a > 0).all(), 0, 1],
        "a.zxy + b.yyx": a[[2, 0, 1]] + b[[1, 1, 0]],
    }
    check_expressions(expected, "float", setup, x, mode, 2e-5)


@pytest.mark.parametrize("mode", ["vulkan", "opencl", "constant"])
def test_packing(mode):
    x = np.array([0xC2F03C80, 0x3F81FF7F], np.uint32)
    unsigned, signed = x.view(np.uint8).astype(int), x.view(np.int8).astype(int)
    halves, floats = x.view(np.float16), x.view(np.float32)
    setup = "let a = X[0]; let b = X[1]; uint low, high; asuint(asdouble(a, b), low, high);"
    expected = {
        "asfloat(uint2(a, b))": floats,
        "asint(asfloat(a))": x.view(np.int32)[0],
        "asuint(asint(a))": x[0],
        "asdouble(a, b)": x.view(np.float64),
        "uint2(low, high)": x,
        "asint16(asfloat16(uint16_t(a >> 16)))": x.view(np.int16)[1],
        "f16tof32(uint2(a, a >> 16))": halves[:2],
        "f32tof16(asfloat(b))": floats.astype(np.float16).view(np.uint16)[1],
        "unpackHalf2x16ToFloat(a) + unpackHalf2x16ToHalf(a)": 2 * halves[:2],
        "packHalf2x16(unpackHalf2x16ToFloat(a))": x[0],
        "unpack_u8u32(a) + unpack_u8u16(b)": unsigned[:4] + unsigned[4:],
        "unpack_s8s32(a) + unpack_s8s16(b)": signed[:4] + signed[4:],
        "uint2(pack_u8(unpack_u8u32(a) + 256), pack_s8(unpack_s8s32(b)))": x,
        "unpack_u8u32(pack_clamp_u8(unpack_s8s32(a) * 5))": np.clip(signed[:4] * 5, 0, 255),
        "unpack_s8s32(pack_clamp_s8(unpack_s8s32(a) * 5))": np.clip(signed[:4] * 5, -128, 127),
        "dot4add_u8packed(a, b, 7)": unsigned[:4] @ unsigned[4:] + 7,
        "dot4add_i8packed(a, b, 7)": signed[:4] @ signed[4:] + 7,
        "dot2add(bit_cast<half2>(a), half2(1, 2), 1)": float(halves[0]) + 2 * float(halves[1]) + 1,
        "bit_cast<int16_t4>(uint2(a, b))": x.view(np.int16),
        "bit_cast<uint2>(bit_cast<uint64_t>(uint2(a, b)) >> 32)": [x[1], 0],
        "reinterpret<uint8_t[8]>(uint2(a, b))[5]": unsigned[5],
        "int4(int8_t.minValue, uint16_t.maxValue, half.maxValue, int.minValue)": [-128, 65535, 65504, -(2**31)],
    }
    check_expressions(expected, "uint", setup, x, mode)


def scan_exclusive(function, x, identity):
    return np.concatenate([[identity], function.accumulate(x)[:-1]])


def check_waves(type, expected_by_expression, x, on):
    """`expected_by_expression` maps an expression to a function of one subgroup's values."""
    stores = "".join(f"R[{16 * row} + i] = {text};\n" for row, text in enumerate(expected_by_expression))
    source = f"""StructuredBuffer<{type}> X; RWStructuredBuffer<double> R;
        [numthreads(16, 1, 1)] [WaveSize(8)] void main(uint i : SV_GroupIndex)
        {{ let x = X[i]; let lane = WaveGetLaneIndex(); {stores} }}"""
    results = run_source(source, {"X": x, "R": np.zeros((len(expected_by_expression), 2, 8))}, on)["R"]
    for (text, function), actual in zip(expected_by_expression.items(), results, strict=True):
        expected = [np.broadcast_to(function(subgroup_values), 8) for subgroup_values in x.reshape(2, 8)]
        np.testing.assert_array_equal(actual, np.array(expected, float), text)


LANE = np.arange(8)


@ON_BOTH_BACKENDS
@pytest.mark.parametrize("type", ["float", "int", "uint16_t", "half", "int64_t"])
def test_wave_arithmetic(type, on):
    x = np.random.default_rng(4).choice([1, 2, 3] if type[0] == "u" else [-2, -1, 1, 2], 16).astype(DTYPES[type])
    expected = {
        "WaveActiveSum(x)": np.sum,
        "WaveActiveProduct(x)": np.prod,
        "WaveActiveMin(x)": np.min,
        "WaveActiveMax(x)": np.max,
        "WavePrefixSum(x)": lambda x: scan_exclusive(np.add, x, 0),
        "WavePrefixProduct(x)": lambda x: scan_exclusive(np.multiply, x, 1),
        f"WaveActiveSum(vector<{type}, 2>(1, x)).y": np.sum,
        "WaveReadLaneFirst(x)": lambda x: x[0],
        "WaveReadLaneAt(x, 7 - lane)": lambda x: x[::-1],
        f"WaveShuffle(vector<{type}, 3>(1, x, 2), lane / 2).y": lambda x: x[LANE // 2],
        "WaveBroadcastLaneAt(x, 3)": lambda x: x[3],
        "WaveRotate(x, 3)": lambda x: np.roll(x, -3),
        "QuadReadLaneAt(x, 2)": lambda x: x[LANE & 4 | 2],
        "QuadReadAcrossX(x)": lambda x: x[LANE ^ 1],
        "QuadReadAcrossY(x)": lambda x: x[LANE ^ 2],
        "QuadReadAcrossDiagonal(x)": lambda x: x[LANE ^ 3],
        "WaveActiveAllEqual(x) + 2 * WaveActiveAllEqual(X[0])": lambda x: 2 + (x == x[0]).all(),
    }
    check_waves(type, expected, x, on)


@ON_BOTH_BACKENDS
def test_wave_votes_and_bits(on):
    x = np.random.default_rng(5).integers(8, 14, 16).astype(np.uint32)
    expected = {
        "lane": lambda x: LANE,
        "WaveGetLaneCount() + 100 * WaveGetNumWaves()": lambda x: 208,
        "i - 8 * WaveGetWaveIndex()": lambda x: LANE,
        "WaveIsFirstLane()": lambda x: LANE == 0,
        "WaveActiveAllTrue(x > 7) + 2 * WaveActiveAllTrue(lane > 0)": lambda x: 1,
        "WaveActiveAnyTrue(x > 99) + 2 * WaveActiveAnyTrue(lane == 5)": lambda x: 2,
        "WaveActiveBallot(x > 10).x": lambda x: (x > 10) @ (1 << LANE),
        "WaveGetActiveMask() + sizeof(WaveGetActiveMask())": lambda x: 259,
        "WaveMaskBallot(255, x > 10)": lambda x: (x > 10) @ (1 << LANE),
        "WaveMaskReadLaneAt(WaveGetConvergedMask(), x, lane ^ 3)": lambda x: x[LANE ^ 3],
        "dot(WaveGetLaneLtMask(), uint4(1))": lambda x: (1 << LANE) - 1,
        "dot(WaveGetLaneEqMask(), uint4(1))": lambda x: 1 << LANE,
        "dot(WaveGetLaneGtMask(), uint4(1))": lambda x: 256 - (2 << LANE),
        "dot(countbits(__lanesBelow(16 * lane + 16)), uint4(1))": lambda x: 16 * LANE + 16,
        "WaveActiveCountBits(x > 10)": lambda x: (x > 10).sum(),
        "WavePrefixCountBits(x > 10)": lambda x: scan_exclusive(np.add, x > 10, 0),
        "WaveActiveBitAnd(x)": np.bitwise_and.reduce,
        "WaveActiveBitOr(x)": np.bitwise_or.reduce,
        "WaveActiveBitXor(x)": np.bitwise_xor.reduce,
        "WaveReadLaneAt(x > 10, lane ^ 1)": lambda x: x[LANE ^ 1] > 10,
    }
    if on == "vulkan":  # PoCL runs a subgroup operation as a barrier, which all lanes must reach
        expected["WaveMatch(x).x"] = lambda x: (x[:, None] == x) @ (1 << LANE)
        expected["WaveMaskSum(lane < 3 ? 7 : 248, x)"] = lambda x: np.where(LANE < 3, x[:3].sum(), x[3:].sum())
        expected["WaveMaskPrefixSum(255, x)"] = lambda x: scan_exclusive(np.add, x, 0)
        expected["WaveMultiPrefixInclusiveMax(x, WaveGetActiveMulti())"] = np.maximum.accumulate
        expected["lane % 2 == 1 ? WaveActiveSum(x) : 0"] = lambda x: LANE % 2 * x[1::2].sum()
    check_waves("uint", expected, x, on)


@ON_BOTH_BACKENDS
@pytest.mark.parametrize("type", ["int", "uint", "int64_t", "uint64_t"])
def test_integer_atomics(type, on):
    x = np.random.default_rng(6).integers(-(2**20), 2**20, 16).astype(DTYPES[type])
    updates = """InterlockedAdd(M[0], x); InterlockedMin(M[1], x); InterlockedMax(M[2], x); InterlockedAnd(M[3], x | 0xF0);
        InterlockedOr(M[4], x & 0xF0F); InterlockedXor(M[5], x); InterlockedAdd(M[6], 1, old); tickets[OFFSET + i] = old;
        InterlockedCompareExchange(M[7], 0, 5, old); InterlockedAdd(M[8], old); InterlockedCompareStore(M[9], 1, x);
        InterlockedExchange(M[10], 2, old); InterlockedAdd(M[11], old);"""
    source = f"""typedef {type} T; StructuredBuffer<T> X; RWStructuredBuffer<T> gmem, copy, tickets; groupshared T smem[12];
        [numthreads(16, 1, 1)] void main(uint i : SV_GroupIndex)
        {{
            let x = X[i]; T old;
            if (i < 12) smem[i] = copy[i];
            GroupMemoryBarrierWithGroupSync();
            {updates.replace("M[", "gmem[").replace("OFFSET", "0")} {updates.replace("M[", "smem[").replace("OFFSET", "16")}
            GroupMemoryBarrierWithGroupSync();
            if (i < 12) copy[i] = smem[i];
        }}"""
    start = np.array([0, 0, 0, 0xFF, *[0] * 8], x.dtype)
    actual = run_source(
        source, {"X": x, "gmem": start.copy(), "copy": start.copy(), "tickets": np.zeros((2, 16), x.dtype)}, on
    )
    bitwise = np.bitwise_and.reduce(x | 0xF0) & 0xFF, np.bitwise_or.reduce(x & 0xF0F), np.bitwise_xor.reduce(x)
    expected = [x.sum(dtype=x.dtype), min(x.min(), 0), x.max(), *bitwise, 16, 5, 75, 0, 2, 30]
    assert actual["gmem"].tolist() == actual["copy"].tolist() == expected
    assert np.sort(actual["tickets"]).tolist() == [list(range(16))] * 2


@ON_BOTH_BACKENDS
def test_float_atomics_and_the_other_spellings(on):
    source = """RWStructuredBuffer<float> F; RWStructuredBuffer<Atomic<int>> A; RWByteAddressBuffer bytes; uniform uint* p;
        [numthreads(8, 1, 1)] void main(uint i : SV_DispatchThreadID)
        {
            InterlockedAdd(F[0], i * 0.5); InterlockedMin(F[1], 3.0 - i); InterlockedMax(F[2], float(i));
            A[0].add(i); A[1].sub(i); A[2].max(i); A[3].increment(); A[4].decrement(); A[5].compareExchange(0, 9);
            A[6].store(4); A[7].add(A[8].load() + 1);
            uint old; bytes.InterlockedAdd(4, i, old); bytes.InterlockedMax(8, i); bytes.InterlockedCompareStore(12, 0, 6);
            bytes.InterlockedAddF32(0, 1.0); InterlockedOr(p[1], 1u << i);
        }"""
    arguments = {"F": np.zeros(3, np.float32), "A": np.zeros(9, np.int32), "bytes": np.zeros(4, np.uint32)}
    actual = run_source(source, {**arguments, "p": np.zeros(2, np.uint32)}, on, groups=2)
    assert actual["F"].tolist() == [60, -12, 15]
    assert actual["A"].tolist() == [120, -120, 15, 16, -16, 9, 4, 16, 0]
    assert actual["bytes"].tolist() == [np.float32(16).view(np.uint32), 120, 15, 6]
    assert actual["p"].tolist() == [0, 0xFFFF]


@ON_BOTH_BACKENDS
def test_atomics_that_compare_bits_or_return_nothing(on):
    source = """RWStructuredBuffer<Atomic<int>> A; RWByteAddressBuffer bytes;
        [numthreads(8, 1, 1)] void main(uint i : SV_GroupIndex)
        {
            A[0].reduceAdd(i); A[1].reduceMax(i); A[2].reduceDec();
            bytes.InterlockedCompareStore64(0, 0, 5ull << 32); bytes.InterlockedCompareStoreFloatBitwise(8, -0.0, 1.0);
            float old; bytes.InterlockedCompareExchangeFloatBitwise(12, 0.0, 2.0, old); A[3].reduceAdd(int(old));
        }"""
    actual = run_source(source, {"A": np.zeros(4, np.int32), "bytes": np.zeros(4, np.uint32)}, on)
    assert actual["A"].tolist() == [28, 7, -8, 14]
    assert actual["bytes"].tolist() == [0, 5, 0, np.float32(2).view(np.uint32)]


COHERENT = """struct Pair { float a; int2 b; }; uniform Pair* p; RWStructuredBuffer<float> R; groupshared float smem[8];
    [numthreads(8, 1, 1)] void main(uint i : SV_GroupIndex, uniform uint n)
    {
        storeCoherent<4, MemoryScope.Workgroup>(&smem[i], float(i));
        GroupMemoryBarrierWithGroupSync();
        float sum = loadCoherent<4, MemoryScope.Workgroup>(__getAddress(smem[7 - i]));
        for (uint k = 0; k < n; k++) { let pair = loadCoherent<4, MemoryScope.Device>(p + i); sum += pair.a * pair.b.y; }
        storeCoherent<4, MemoryScope.QueueFamily>(&R[i], sum);
    }"""


@pytest.mark.parametrize("on", ["vulkan", "opencl", "reference"])
def test_coherent_accesses_move_values(on):
    pairs = np.zeros(8, [("a", np.float32), ("b", np.int32, 2)])
    pairs["a"], pairs["b"] = LANE + 0.5, np.arange(16).reshape(8, 2)
    actual = run_source(COHERENT, {"p": pairs, "R": np.zeros(8, np.float32), "n": 3}, on)["R"]
    np.testing.assert_array_equal(actual, 7 - LANE + 3 * pairs["a"] * pairs["b"][:, 1])


def test_coherent_accesses_keep_their_scopes():
    reader = SpirvReader(compile_checked(COHERENT))
    visible = [operands[-1] for operands in reader.find_all(LOAD) if operands[3:] and operands[3] & VISIBLE]
    available = [operands[-1] for operands in reader.find_all(STORE) if operands[2:] and operands[2] & AVAILABLE]
    assert (reader.get_constant_values(visible), reader.get_constant_values(available)) == ([2, 1, 1], [2, 5])


@pytest.mark.parametrize("type", ["half", "float", "double"])
def test_nextafter(type):
    limits = np.finfo(DTYPES[type])
    points = np.array([0, 1, 2.5, limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan], DTYPES[type])
    x, towards = (grid.flatten() for grid in np.meshgrid(*[np.concatenate([points, -points])] * 2))
    source = f"""RWStructuredBuffer<{type}2> X; StructuredBuffer<{type}2> Y;
        [numthreads(128, 1, 1)] void main(uint i : SV_GroupIndex) {{ X[i] = nextafter(X[i], Y[i]); }}"""
    actual = run_source(source, {"X": x.reshape(-1, 2).copy(), "Y": towards.reshape(-1, 2)}, "vulkan")["X"]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(actual.ravel(), np.nextafter(x, towards))


@ON_BOTH_BACKENDS
def test_byte_address_buffers(on):
    source = """struct Mixed { half h; uint8_t b; float3 v; double d; }; ByteAddressBuffer X; RWByteAddressBuffer R;
        [numthreads(1, 1, 1)] void main(uniform uint four)
        {
            R.Store(0, X.Load(four)); R.Store2(4, X.Load2(four + 4)); R.Store3(12, X.Load3(four + 12));
            R.Store4(24, X.Load4(four + 24)); R.Store<uint8_t>(40, X.Load<uint8_t>(four + 40));
            R.Store(41, X.Load<int8_t3>(four + 41)); R.Store(44, X.Load<int16_t[2]>(four + 44));
            R.Store(48, X.Load<Mixed>(four * 12)); R.Store(72, X.LoadAligned<uint64_t>(72));
            uint size; X.GetDimensions(size); R.Store(80, size);
        }"""
    x = np.random.default_rng(7).integers(1, 60, 96).astype(np.uint8)
    actual = run_source(source, {"X": x, "R": np.zeros(84, np.uint8), "four": 4}, on)["R"]
    assert actual.tolist() == [*x[4:52], *x[48:51], 0, *x[52:80], 96, 0, 0, 0]


@ON_BOTH_BACKENDS
def test_barriers_and_built_in_values(on):
    source = """RWStructuredBuffer<uint> R; RWStructuredBuffer<uint4> ids; groupshared uint smem[24]; groupshared bool odd[24];
        [numthreads(4, 3, 2)]
        void main(uint i : SV_GroupIndex, uint3 local : SV_GroupThreadID, uint3 group : SV_GroupID, uint3 id : SV_DispatchThreadID)
        {
            let base = 24 * group.x;
            smem[i] = base + i; odd[i] = (i & 1) == 1;
            GroupMemoryBarrier(); GroupMemoryBarrierWithGroupSync();
            R[base + i] = smem[23 - i] + 100 * odd[23 - i];
            DeviceMemoryBarrier(); DeviceMemoryBarrierWithGroupSync();
            let next = R[base + (i + 1) % 24];
            AllMemoryBarrier(); AllMemoryBarrierWithGroupSync();
            R[base + i] = next;
            GroupMemoryBarrierWithWaveSync(); AllMemoryBarrierWithWaveSync();
            uint count, stride; ids.GetDimensions(count, stride);
            ids[base + i] = uint4(id.x, local.yz, dot(WorkgroupSize(), WorkgroupCount()) + count + stride);
        }"""
    actual = run_source(
        source, {"R": np.zeros((2, 24), np.uint32), "ids": np.zeros((2, 24, 4), np.uint32)}, on, groups=2
    )
    group, i = np.indices((2, 24))
    mirrored = 23 - (i + 1) % 24
    np.testing.assert_array_equal(actual["R"], 24 * group + mirrored + 100 * (mirrored & 1))
    np.testing.assert_array_equal(actual["ids"], np.stack([4 * group + i % 4, i // 4 % 3, i // 12, 0 * i + 77], -1))
