"""Every member and overload of the matrix API compiles, without a device profile, to the expected instruction."""

# ruff: noqa: E501 (one kernel fragment to a line)

import pytest

from tests.support.compilation import CASES_DIRECTORY, compile_checked
from tests.support.spirv_words import SpirvReader

LOAD, STORE, MULADD, LENGTH = 4457, 4458, 4459, 4460
CONVERT, REDUCE, LOAD_TENSOR, STORE_TENSOR, MAP, TRANSPOSE, COORDINATE = 5293, 5366, 5367, 5368, 5369, 5390, 5363
CONSTRUCT, FCONVERT, TIMES_SCALAR, BARRIER = 80, 115, 143, 224

PREAMBLE = """
using namespace linalg;
static const MemoryScope S = MemoryScope.SCOPE;
static const CoopMatMatrixLayout ROWS = CoopMatMatrixLayout.RowMajor;
static const CoopMatMatrixLayout COLUMNS = CoopMatMatrixLayout::ColumnMajor;
static const CoopMatMatrixUse UA = CoopMatMatrixUse.MatrixA;
static const CoopMatMatrixUse UB = CoopMatMatrixUse.MatrixB;
static const CoopMatMatrixUse UC = CoopMatMatrixUse.MatrixAccumulator;
static const CoopMatClampMode EDGE = CoopMatClampMode.ClampToEdge;
typealias Tile<T : ICoopElement, let R : CoopMatMatrixUse> = CoopMat<T, S, 16, 16, R>;
__generic<T : ICoopElement> typealias Acc = CoopMat<T, S, 16, 16, CoopMatMatrixUse.MatrixAccumulator>;
typealias C = Acc<float>;
typealias H = Acc<half>;
typealias A = Tile<half, UA>;
typealias B = Tile<half, UB>;
struct Block { half scale; uint8_t codes[16]; };
struct Pointers { float* f; half* h; Block* blocks; uint* words; float4* vectors; };
RWStructuredBuffer<float> rw;
StructuredBuffer<float> ro;
RWStructuredBuffer<half> halves;
RWByteAddressBuffer bytes;
ByteAddressBuffer roBytes;
RWStructuredBuffer<float, ScalarDataLayout> scalarData;
RWStructuredBuffer<float, Std140DataLayout> std140Data;
RWStructuredBuffer<float, CDataLayout> cData;
RWStructuredBuffer<float4> vectors;
StructuredBuffer<Block> blocks;
globallycoherent RWStructuredBuffer<float> coherent;
ConstantBuffer<Pointers> p;
uniform float* pointer;
uniform uint n;
uniform float x;
groupshared float sharedFloats[256];
groupshared float sharedRows[2][256];
groupshared uint sharedWords[256];
groupshared float4 sharedVectors[64];
float plus(float a, float b) { return a + b; }
half plus(half a, half b) { return a + b; }
T larger<T : __BuiltinArithmeticType>(T a, T b) { return a > b ? a : b; }
float shift(uint r, uint c, float v) { return v + r * c; }
T twice<T : __BuiltinFloatingPointType>(uint r, uint c, T v) { return v + v + T(r); }
float decode(Block* b, uint[2] block, uint[2] inside) { return b->scale * b.codes[inside[1]] + block[0]; }
float decodeWord(uint* word, uint block[2], uint inside[2]) { return *word >> inside[1] & 1; }
float decodeAny<U : __BuiltinArithmeticType>(U* p, uint[2] block, uint[2] inside) { return float(p[0]); }
struct Scaler : IFunc<float, uint, uint, float>
{
    float by;
    float operator()(uint r, uint c, float v) { return v * by + c; }
}
struct Pair { C tile; float weight; H rest[2]; [mutating] void scale() { tile = tile * weight; } }
static C global_tile;
void halve(inout C m, out H narrow) { m = m * 0.5; narrow = H(m); }
C mapped(C m, IFunc<float, uint, uint, float> f) { return m.MapElement(f); }
T square<T : IArithmetic>(T v) { return v * v + T(1); }
T total<T : __BuiltinArithmeticType, M : IArray<T>>(M m)
{
    T sum = T(0);
    for (int i = 0; i < m.getCount(); i++) sum = sum + m[i];
    return sum;
}
void store<T : ICoopElement, let M : int, let N : int, let R : CoopMatMatrixUse>(CoopMat<T, S, M, N, R> m)
{
    m.Store<ROWS>(bytes, 0, N);
}
Tile<T, R> load<T : ICoopElement, let R : CoopMatMatrixUse>(uint offset = 0) { return Tile<T, R>.Load<ROWS>(roBytes, offset, 16); }
[shader("compute")] [numthreads(32, 1, 1)]
void main(uint3 id : SV_DispatchThreadID)
{
    var c = load<float, UC>();
    var d = load<float, UC>(256);
    let h = load<half, UC>();
    let a = load<half, UA>();
    let b = load<half, UB>();
    let plane = TensorLayout<2, EDGE>().Dimension(n, 16).Slice(0, 16, 0, 16);
    let swap = TensorView<2, false, 1, 0>();
"""

VIEW = "2, false, 1, 0, 255, 255, 255"
MEMBERS = {
    CONSTRUCT: """
        store(C(x)); store(C(int(n))); store(H(x)); store(H(1.5)); store(Acc<int>(n)); store(C(c)); store(C(3))
        C m; m.fill(x); store(m); m.clear(); store(m); H k = H(); k.fill(2.0); store(k)
        C list[2] = {}; list[n] = C(x); store(list[0]); C[2] both = { c, d }; store(both[n]); C grid[2][2] = {}; store(grid[n][1])
        Pair pair = {}; pair.tile = C(x); pair.weight = x; pair.scale(); store(pair.tile); store(pair.rest[n])
        Pair pairs[2] = { { C(x), 1, { h, h } }, { c, 2, {} } }; store(pairs[n].rest[n]); store(pairs[n].tile)
        global_tile = C(x); if (n > 1) global_tile = global_tile + c; store(global_tile); H narrow; halve(c, narrow); store(c); store(narrow)
    """,
    LENGTH: """
        rw[0] = C.GetLength() + c.getCount() + c.GetLength() + C.GetRowCount() + c.GetColumnCount()
        for (int i = 0; i < C.GetLength(); ++i) { c[i] += rw[i]; d[i] = c[i] * 2; c[i]++; } store(c); store(d)
        rw[id.x] = total<float>(c) + c[0] + (c + d)[n] + a[1]
        [ForceUnroll] for (int i = 0; i < c.getCount(); i++) c[i] = i; store(c)
        store(c % d); store(c.mod(d)); store(load<int, UC>() % load<int, UC>(256)); store(load<uint, UA>() % 3)
        rw[0] = c.equals(d) + c.lessThan(d) + c.lessThanOrEquals(d) + (c == d) + (c != d) + (c > d) + (c >= d) + (c < d)
        store(max(c, d)); store(n > 1 ? c : d); store(clamp(exp(c), 0, x)); store(tanh(h)); store(abs(load<int8_t, UA>()))
        store(bit_cast<Acc<uint>>(c)); store(bit_cast<C>(load<int, UC>())); store(saturate_cast<int8_t>(c))
        let m = load<BFloat16, UC>(); store(m + m); store(-m * m / m); store(m * BFloat16(x)); store(n > 1 ? m : m - m)
        let m = load<BFloat16, UA>(); rw[0] = m == m * 2 || m < -m; store(m % m); store(exp(m)); store(square(m))
        let m = load<FloatE4M3, UA>(); let k = load<FloatE5M2, UB>(); store(m + m); store(max(k, -k)); store(n > 1 ? m : -m)
        var m = Acc<FloatE4M3>(FloatE4M3(x)); m[m.getCount() - 1] = FloatE4M3(2.0); store(m); rw[0] = float(m[0])
    """,
    TIMES_SCALAR: """
        store(c * x); store(2.0 * c); store(h * x); store(load<int, UC>() * int(n)); c *= x; store(c); store(square(c * x))
        store((c + d - c * d / -d) * x); store(c.add(d).sub(d).mul(d).div(d).neg()); c += d; c -= 1; c /= x; store(x / c)
    """,
    FCONVERT: """
        store(H(c)); store(C(h)); store((H)d); H m; m.copyFrom(c); store(m); m.copyFrom<float, UC>(d); store(m)
        store(A(c)); store(B(d)); store(Tile<BFloat16, UA>(c)); store(Tile<FloatE4M3, UB>(h)); store(Tile<int8_t, UA>(c))
        store(C(a)); store(Tile<float, UB>(a)); store(Tile<float, UA>(b)); C m; m.copyFrom<half, UA>(a); store(m)
    """,
    CONVERT: """
        store(h.convertUse<UA>()); store(h.convertUse<UB>()); store(Tile<float, UA>(c)); store(h.convertUse<UC>())
        store(Tile<uint, UB>(load<int, UC>())); store(Tile<int, UA>(load<uint8_t, UC>()))
    """,
    TRANSPOSE: "store(h.Transpose()); store(CoopMat<float, S, 16, 32, UC>(x).Transpose())",
    BARRIER: """
        store(a.Transpose()); store(b.Transpose()); store(B(a)); store(a.convertUse<UC>())
        store(C.LoadChecked<ROWS>(ro, 0, n, -1, 2, n, n)); c.StoreChecked<COLUMNS>(pointer, 0, n, 1, 2, n, n)
        store(C.FillChecked(x, 1, 2, n, n)); C.Prefetch<ROWS, 1>(ro, 0, 16)
        store(B.Load<CoopMatMatrixLayout.Packed>(halves, 0, 32)); a.Store<CoopMatMatrixLayout.Packed>(bytes, 0, 32)
    """,
    COORDINATE: "rw[id.x] = c.GetCoordinate(n).x + a.GetCoordinate(0).y",
    MULADD: """
        store(coopMatMulAdd<float, false>(a, b, c)); store(coopMatMulAdd<half, false>(a, b, c)); store(coopMatMulAdd(a, b, h))
        store(coopMatMulAdd<float, false, half, half, float, S, 16, 16, 16>(a, b, c))
        store(coopMatMulAdd<int, true>(load<int8_t, UA>(), load<uint8_t, UB>(), load<int, UC>()))
        store(coopMatMulAdd<float, false>(load<BFloat16, UA>(), load<BFloat16, UB>(), c))
        store(coopMatMulAdd<half, false>(load<FloatE4M3, UA>(), load<FloatE5M2, UB>(), h))
        store(coopMatMulAdd<double, false>(load<double, UA>(), load<double, UB>(), Acc<double>(0)))
        store(coopMatMulAdd<uint64_t, true>(load<uint16_t, UA>(), load<int16_t, UB>(), Acc<int64_t>(0)))
    """,
    REDUCE: """
        store(c.ReduceRow<8>(plus)); store(h.ReduceColumn<8>(plus)); store(c.ReduceRowAndColumn<8, 32>(plus))
        store(c.Reduce2x2(larger)); store(c.ReduceRow<16>(larger<float>)); store(c.ReduceRow<16>(max)); store(h.Reduce2x2(min))
        store(c.ReduceRow<16>((float a, float b) => a * b)); store(c.Reduce2x2((float a, float b) => { return a + b * x; }))
        let f = (int a, int b) => a | b; store(load<int, UC>().ReduceColumn<16>(f))
        store(load<BFloat16, UC>().ReduceRow<16>((BFloat16 a, BFloat16 b) => BFloat16(float(a) + float(b))))
    """,
    MAP: """
        store(c.MapElement(shift)); store(h.MapElement(twice)); store(a.MapElement(twice<half>)); store(mapped(c, shift))
        Scaler s = { x }; store(c.MapElement(s)); store(mapped(c, s)); store(mapped(c, (uint r, uint k, float v) => v * r))
        float y = rw[0]; store(c.MapElement((uint r, uint k, float v) => v * y + r + n))
        Block s = blocks[n]; store(c.MapElement((uint r, uint k, float v) => { return v * s.scale + s.codes[k]; }))
        float* q = pointer + n; store(c.MapElement((uint r, uint k, float v) => v + q[r] + p.h[k] + ro[k] + sharedFloats[r]))
        float list[2] = { x, rw[1] }; bool up = n > 1; store(c.MapElement((uint r, uint k, float v) => up ? list[r & 1] : v))
        store(c.MapElement((int r, int k, float v) => { for (int i = 0; i < r; i++) { if (v > k) return v; v *= 2; } return -v; }))
        store(makeTuple(c, d).MapElement((uint r, uint k, float v, float w) => v * w + r))
        store(makeTuple(c, h, load<int, UC>()).MapElement((uint r, uint k, float v, half w, int i) => v * w + i + r + x))
        store(makeTuple(h, c).MapElement((uint r, uint k, half v, float w) => half(v * w + k)))
        store(makeTuple(c).MapElement(shift)); let both = makeTuple(c, d); store(both._1.MapElement(shift))
        store(load<FloatE5M2, UA>().MapElement((uint r, uint k, FloatE5M2 v) => FloatE5M2(float(v) + r)))
    """,
    LOAD: """
        store(C.Load<ROWS>(rw, n, 16) + C.Load<COLUMNS>(ro, 16, n) + C.Load<ROWS>(bytes, 0, 16) + C.Load<ROWS>(pointer, n, 16))
        store(C.Load<ROWS, DefaultDataLayout>(rw, 0, 16) + C.Load<ROWS, ScalarDataLayout>(scalarData, 0, 16))
        store(C.Load<ROWS, Std140DataLayout>(std140Data, 0, 16) + C.Load<ROWS>(cData, 0, 16) + C.Load<ROWS>(coherent, 0, 16))
        store(C.Load<ROWS, 256>(sharedFloats, 0, 16) + C.Load<ROWS>(sharedRows[n], 0, 16) + C.Load<ROWS>(vectors, 0, 4))
        store(H.Load<ROWS, uint, 256>(sharedWords, 0, 8) + H.Load<ROWS, float, 64, 4>(sharedVectors, 0, 2))
        store(C.Load<ROWS>(__getAddress(sharedFloats[n]), 16) + C.Load<ROWS, uint>(__getAddress(sharedWords[0]), 16))
        Ptr<float, Access.ReadWrite, AddressSpace.GroupShared> q = __getAddress(sharedFloats[0]); store(C.Load<ROWS>(q, 16))
        store(C.LoadCoherent<ROWS>(pointer, 0, 16, MemoryScope.Device) + C.LoadCoherent<ROWS>(p.f, 0, 16, S))
        store(H.Load<ROWS>((half*)(void*)pointer, 0, 16)); store(C.Load<ROWS>(p.vectors, 0, 4))
        store(coopMatLoad<float, S, 16, 16, UA, ROWS>(bytes, 0, 16) + coopMatLoad<float, S, 16, 16, UA, ROWS>(pointer, 0, 16))
        store(coopMatLoad<float, S, 16, 8, UB, COLUMNS, ScalarDataLayout>(scalarData, 0, 16))
        store(coopMatLoad<float, S, 16, 16, UC, ROWS, 256>(sharedFloats, 0, 16) + coopMatLoad<float, S, 16, 16, UC, ROWS>(ro, 0, 16))
        store(linalg::coopMatLoadCoherent<half, S, 16, 16, UA, ROWS>(p.h, 0, 16, MemoryScope.QueueFamily))
    """,
    STORE: """
        c.Store<ROWS>(rw, n, 16); c.Store<COLUMNS>(pointer, 0, n); c.Store<ROWS, ScalarDataLayout>(scalarData, 0, 16)
        c.Store<ROWS>(std140Data, 0, 16); c.Store<ROWS>(vectors, 0, 4); c.Store<ROWS>(coherent, 0, 16); h.Store<ROWS>(bytes, 0, 16)
        c.Store<ROWS, 256>(sharedFloats, 0, 16); c.Store<ROWS>(sharedRows[1], 0, 16); h.Store<ROWS, uint, 256>(sharedWords, 0, 8)
        h.Store<ROWS, float, 64, 4>(sharedVectors, 0, 2); c.Store<ROWS>(__getAddress(sharedFloats[0]), 16)
        h.Store<ROWS, uint>(__getAddress(sharedWords[n]), 8); c.StoreCoherent<ROWS>(pointer, 0, 16, MemoryScope.Device)
    """,
    LOAD_TENSOR: f"""
        store(C.Load(ro, 0, plane) + C.Load(rw, n, plane, swap) + C.Load(bytes, 0, plane) + C.Load(roBytes, 0, plane, swap))
        store(C.Load<2, EDGE>(bytes, 0, plane) + C.Load<2, EDGE, ScalarDataLayout>(scalarData, 0, plane) + C.Load(std140Data, 0, plane))
        store(C.Load<2, EDGE, {VIEW}, DefaultDataLayout>(ro, 0, plane, swap) + C.Load(sharedFloats, 0, plane))
        store(C.Load(pointer, d, plane) + C.Load(pointer, d, plane, swap.Clip(0, 8, 0, 8)) + C.Load<2, EDGE, float>(pointer, c, plane))
        store(C.Load<2, EDGE, 2, false, uint, 1, 0>(p.words, c, plane, swap) + C.Load(p.blocks, c, plane))
        store(C.Load((void*)pointer, c, plane)); store(C.Load<uint>((void*)pointer, c, plane, decodeWord))
        store(C.Load<Block>(bytes, 0, plane.BlockSize(1, 16), decode)); store(C.Load(blocks, 0, plane, decode))
        store(C.Load<uint>(ro, 0, plane, swap, decodeWord) + C.Load<uint, 2, EDGE, {VIEW}>(roBytes, 0, plane, swap, decodeWord))
        store(C.Load<Block>(p.blocks, c, plane, decode) + C.Load<Block, 2, EDGE, half>(p.h, c, plane, decode))
        store(C.Load<uint>(pointer, c, plane, swap, decodeWord) + C.Load<int>(ro, 0, plane, decodeAny))
        float y = rw[0]; store(C.Load<half>(ro, 0, plane, (half* q, uint[2] i, uint[2] j) => q[j[1]] * y + x))
        TensorLayout<1> line; TensorView<1, false, 0> same; store(C.Load(ro, 0, line.Dimension(256).Stride(1), same))
        let box = TensorLayout<3, CoopMatClampMode.Repeat>().Dimension(4, 4, 16); store(C.Load(ro, 0, box.Slice(0, 4, 0, 4, -1, 16)))
        let four = TensorLayout<4, CoopMatClampMode.RepeatMirrored>().Dimension(4, 4, 4, 4); store(C.Load(ro, 0, four))
        let five = TensorLayout<5>().BlockSize(1, 1, 1, 1, 1).Dimension(2, 2, 4, 4, 4); store(C.Load(ro, 0, five))
        let view = TensorView<5, true, 4, 0, 1, 3, 2>().Dimension(2, 2, 4, 4, 4); store(C.Load(ro, 0, plane, view))
        let view = TensorView<3, true, 0, 2, 1>().Dimension(4, 4, 16).Stride(64, 16, 1); store(C.Load(ro, 0, plane, view))
        var padded = TensorLayout<2, CoopMatClampMode.Constant>().ClampValue(-1); store(H.Load(halves, 0, padded.Dimension(8, 8)))
        var moving = plane; for (uint i = 0; i < n; i++) {{ moving = moving.Slice(16, 16, 0, 16); store(C.Load(ro, 0, moving)); }}
        store(C.Load(ro, 0, n > 1 ? plane : plane.Stride(32, 1))); store(Tile<FloatE4M3, UA>.Load(bytes, 0, plane))
    """,
    STORE_TENSOR: f"""
        c.Store(rw, 0, plane); c.Store(bytes, n, plane, swap); c.Store(sharedFloats, 0, plane); c.Store<2, EDGE>(bytes, 0, plane)
        c.Store<2, EDGE, {VIEW}, ScalarDataLayout>(scalarData, 0, plane, swap); c.Store(pointer, plane); c.Store(p.f, plane, swap)
        c.Store<2, EDGE, float>(pointer, plane); h.Store<2, EDGE, {VIEW}, uint>(p.words, plane, swap); c.Store((void*)pointer, plane)
    """,
}
SNIPPETS = [(opcode, line.strip()) for opcode, lines in MEMBERS.items() for line in lines.strip().splitlines()]


def create_source(statements, scope="Subgroup"):
    return PREAMBLE.replace("SCOPE", scope) + "".join(f"    {{ {statement}; }}\n" for statement in statements) + "}\n"


@pytest.mark.parametrize(("opcode", "snippet"), SNIPPETS, ids=[snippet[:60] for _, snippet in SNIPPETS])
def test_snippet_emits_expected_opcode(opcode, snippet):
    words = SpirvReader(compile_checked(create_source([snippet]), allow=["undefined"]))
    assert opcode in words.opcodes
    assert ("SPV_EXT_cooperative_matrix_maintenance1" in words.extensions) == (opcode == COORDINATE)


@pytest.mark.parametrize("options", [{"optimize": 0}, {"debug": True}], ids=str)
def test_all_snippets_compile_in_workgroup_scope(options):
    kernel = compile_checked(
        create_source([snippet for _, snippet in SNIPPETS], "Workgroup"), allow=["undefined"], **options
    )
    assert set(MEMBERS) <= SpirvReader(kernel).opcodes
    assert "cooperativeMatrixWorkgroupScope" in kernel.binary.features


@pytest.mark.parametrize("name", ["gemm_tensor", "attention_nv2"])
def test_tensor_kernel_validates(name):
    assert {LOAD_TENSOR, STORE_TENSOR, MULADD} <= SpirvReader(
        compile_checked(CASES_DIRECTORY / "kernels" / f"{name}.slang")
    ).opcodes
