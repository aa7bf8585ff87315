//// policies through interfaces
using namespace linalg;
interface IEpilogue { float apply(uint row, uint column, float x); }
struct Identity : IEpilogue { float apply(uint row, uint column, float x) { return x; } };
struct Scale<Next : IEpilogue> : IEpilogue
{
    float by; Next next;
    float apply(uint row, uint column, float x) { return next.apply(row, column, x * by); }
};
interface IOperand<T : ICoopElement>
{
    CoopMat<T, MemoryScope.Subgroup, 8, 8, U> tile<let U : CoopMatMatrixUse>(uint row, uint column);
}
struct RowMajor<T : ICoopElement> : IOperand<T>
{
    StructuredBuffer<T> data; uint stride;
    CoopMat<T, MemoryScope.Subgroup, 8, 8, U> tile<let U : CoopMatMatrixUse>(uint row, uint column)
    {
        return CoopMat<T, MemoryScope.Subgroup, 8, 8, U>.Load<CoopMatMatrixLayout.RowMajor>(data, row * stride + column, stride);
    }
};
void gemm<T : ICoopElement, L : IOperand<T>, R : IOperand<T>, E : IEpilogue>(L left, R right, E epilogue, uint2 at, RWStructuredBuffer<float> result)
{
    var sum = CoopMat<float, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixAccumulator>(0);
    for (uint k = 0; k < K; k += 8)
        sum = coopMatMulAdd<float, false>(left.tile<CoopMatMatrixUse.MatrixA>(at.y, k), right.tile<CoopMatMatrixUse.MatrixB>(k, at.x), sum);
    for (int i = 0; i < sum.GetLength(); ++i) sum[i] = epilogue.apply(0, 0, sum[i]);
    sum.Store<CoopMatMatrixLayout.RowMajor>(result, at.y * N + at.x, N);
}
StructuredBuffer<half> A, B; RWStructuredBuffer<float> C;
[shader("compute")] [numthreads(8, 4, 1)]
void main(uint2 group : SV_GroupID, uint2 thread : SV_GroupThreadID)
{
    RowMajor<half> a = { A, K }, b = { B, N };
    Scale<Scale<Identity>> epilogue = { 4, { 0.25, {} } };
    gemm(a, b, epilogue, group * 16 + uint2(thread.y & 1, thread.y >> 1) * 8, C);
}
//// a struct of matrices with methods
namespace tiles
{
typealias Tile<T : ICoopElement, let U : linalg.CoopMatMatrixUse> = linalg::CoopMat<T, MemoryScope::Subgroup, 8, 8, U>;
static const linalg.CoopMatMatrixLayout kRows = linalg.CoopMatMatrixLayout.RowMajor;
struct Block<T, let U : linalg.CoopMatMatrixUse, let R : int, let C : int> where T : ICoopElement
{
    typealias Part = Tile<T, U>;
    Part parts[R][C];
    __init(T value) { [ForceUnroll] for (int i = 0; i < R * C; i++) parts[i / C][i % C].fill(value); }
    static This load(StructuredBuffer<T> from, uint start, uint stride)
    {
        This block = This(T(0));
        [unroll] for (int r = 0; r < R; r++) [unroll] for (int c = 0; c < C; c++)
            block.parts[r][c] = Part::Load<kRows>(from, start + 8 * (r * stride + c), stride);
        return block;
    }
    void store(RWStructuredBuffer<T> to, uint start, uint stride)
    {
        for (int r = 0; r < R; r++) for (int c = 0; c < C; c++) parts[r][c].Store<kRows>(to, start + 8 * (r * stride + c), stride);
    }
}
void accumulate<T : ICoopElement, S : ICoopElement, let R : int, let D : int, let C : int>(
    inout Block<S, linalg.CoopMatMatrixUse.MatrixAccumulator, R, C> sum,
    in Block<T, linalg.CoopMatMatrixUse.MatrixA, R, D> a, const Block<T, linalg.CoopMatMatrixUse.MatrixB, D, C> b)
{
    for (int r = 0; r < R; r++) for (int c = 0; c < C; c++) for (int d = 0; d < D; d++)
        sum.parts[r][c] = linalg.coopMatMulAdd<S, false>(a.parts[r][d], b.parts[d][c], sum.parts[r][c]);
}
}
typealias Use = linalg.CoopMatMatrixUse;
[numthreads(8, 1, 1)]
void product(uniform StructuredBuffer<int8_t> A, uniform StructuredBuffer<int8_t> B, uniform RWStructuredBuffer<int32_t> C, uint3 group : SV_GroupID)
{
    var sum = tiles::Block<int, Use.MatrixAccumulator, 2, 2>(0);
    for (uint k = 0; k < K; k += 32)
        tiles::accumulate(sum, tiles.Block<int8_t, Use.MatrixA, 2, 4>.load(A, group.y * 16 * K + k, K),
                          tiles.Block<int8_t, Use.MatrixB, 4, 2>.load(B, k * N + group.x * 16, N));
    sum.store(C, group.y * 16 * N + group.x * 16, N);
}
//// macros and pointers, as in C
#define TILE 8
#define MATRIX(T, use) linalg::CoopMat<T, MemoryScope::Subgroup, TILE, TILE, linalg::CoopMatMatrixUse::Matrix##use>
#define ROWS linalg::CoopMatMatrixLayout::RowMajor
#define EACH(i, n) [ForceUnroll] for (uint i = 0u; i < (n); i++)
typedef MATRIX(half, A) a_t;
typedef MATRIX(half, B) b_t;
typedef MATRIX(float, Accumulator) c_t;
uniform half* A; uniform half *B; uniform float * C;
static void step_(const half* a, half* b, inout c_t sums[2][2])
{
    a_t left[2]; b_t right[2];
    EACH(i, 2) { left[i] = a_t::Load<ROWS>((half*)a + i * TILE * K, 0, K); right[i] = b_t::Load<ROWS>(&b[i * TILE], 0, N); }
    EACH(i, 2) EACH(j, 2) sums[i][j] = linalg::coopMatMulAdd<float, false>(left[i], right[j], sums[i][j]);
}
[numthreads(TILE,1,1)] void main(int3 group: SV_GroupID) {
    c_t sums[2][2] = { { c_t(0.f), c_t(0.f) }, { (c_t)0, c_t(0) } };
    half *a = A + group.y * 16 * K, *b = B + group.x * 16;
    int left = K / TILE;
    do { step_(a, b, sums); a += TILE; b += TILE * N; } while (--left);
    float* c = C + group.y * 16 * N + group.x * 16;
    EACH(i, 4) sums[i >> 1][i & 1].Store<ROWS>(c, (i >> 1) * TILE * N + (i & 1) * TILE, N);
}
//// traits with associated types, and shared memory
using namespace linalg;
interface IPrecision
{
    associatedtype Input : ICoopElement;
    associatedtype Sum : ICoopElement;
    static const int DEPTH;
    static const bool SATURATE;
}
struct Bytes : IPrecision { typealias Input = int8_t; typealias Sum = int; static const int DEPTH = 8; static const bool SATURATE = false; }
struct Stage<T, let SIZE : int> { T cells[SIZE]; }
groupshared Stage<int8_t, 16 * 8> stagedA;
groupshared int8_t stagedB[2][8 * 16];
struct Buffers { StructuredBuffer<int8_t> A; StructuredBuffer<int8_t> B; }
StructuredBuffer<int8_t> A; StructuredBuffer<int8_t> B; RWStructuredBuffer<int> C;
struct Engine<P : IPrecision>
{
    typealias Left = CoopMat<P.Input, MemoryScope.Subgroup, 8, P.DEPTH, CoopMatMatrixUse.MatrixA>;
    typealias Right = CoopMat<P.Input, MemoryScope.Subgroup, P.DEPTH, 8, CoopMatMatrixUse.MatrixB>;
    typealias Total = CoopMat<P.Sum, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixAccumulator>;
    Total total = Total(0);
    [mutating] void add(Left a, Right b) { total = coopMatMulAdd<P.Sum, P.SATURATE>(a, b, total); }
}
void stage(Buffers from, uint2 corner, uint k, uint thread)
{
    for (uint i = thread; i < 128; i += 32)
    {
        stagedA.cells[i] = from.A[(corner.y + i / 8) * K + k + i % 8];
        stagedB[k / 8 % 2][i] = from.B[(k + i / 16) * N + corner.x + i % 16];
    }
}
struct Ids { uint3 group : SV_GroupID; uint thread : SV_GroupIndex; }
[numthreads(32, 1, 1)] void main(Ids ids)
{
    typealias E = Engine<Bytes>;
    E engine = E();
    const uint wave = WaveReadLaneFirst(ids.thread / WaveGetLaneCount());
    let corner = ids.group.xy * 16;
    let inner = 8 * uint2(wave % 2, wave / 2);
    for (uint k = 0; k < K; k += Bytes.DEPTH)
    {
        stage({ A, B }, corner, k, ids.thread);
        GroupMemoryBarrierWithGroupSync();
        engine.add(E.Left.Load<CoopMatMatrixLayout.RowMajor>(stagedA.cells, inner.y * 8, 8),
                   E.Right.Load<CoopMatMatrixLayout.RowMajor>(stagedB[k / 8 % 2], inner.x, 16));
        GroupMemoryBarrierWithGroupSync();
    }
    engine.total.Store<CoopMatMatrixLayout.RowMajor>(C, (corner.y + inner.y) * N + corner.x + inner.x, N);
}
//// extensions, operators and lambdas
using namespace linalg;
static const MemoryScope kScope = MemoryScope.Subgroup;
static const let kRows = CoopMatMatrixLayout.RowMajor;
extension<T : ICoopElement, let R : int, let C : int, let U : CoopMatMatrixUse> CoopMat<T, kScope, R, C, U>
{
    static This at(ByteAddressBuffer from, uint2 tile, uint width) { return This.Load<kRows>(from, tile.y * R * width + tile.x * C, width); }
    void put(RWByteAddressBuffer to, uint2 tile, uint width) { Store<kRows>(to, tile.y * R * width + tile.x * C, width); }
    [mutating] void apply<F : IFunc<T, T>>(F f) { for (int i = 0; i < getCount(); i++) this[i] = f(this[i]); }
}
CoopMat<float, S, R, C, CoopMatMatrixUse.MatrixAccumulator> operator*<let S : MemoryScope, let R : int, let D : int, let C : int>(
    CoopMat<half, S, R, D, CoopMatMatrixUse.MatrixA> a, CoopMat<half, S, D, C, CoopMatMatrixUse.MatrixB> b)
{
    return coopMatMulAdd<float, false, half, half, float, S, R, D, C>(a, b, CoopMat<float, S, R, C, CoopMatMatrixUse.MatrixAccumulator>(0.0));
}
__generic<typename T, let U : CoopMatMatrixUse> typealias Square = CoopMat<T, kScope, 8, 8, U>;
float total<let R : int, let C : int>(CoopMat<float, kScope, R, C, CoopMatMatrixUse.MatrixAccumulator> m) { return R * C; }
ByteAddressBuffer A; ByteAddressBuffer B; RWByteAddressBuffer C;
[Shader("compute")] [NumThreads(8, 1, 1)] void main(uint3 group : SV_GroupID)
{
    for (uint quarter = 0; quarter < 4; quarter++)
    {
        let tile = 2 * group.xy + uint2(quarter % 2, quarter / 2);
        let product = (uint k) => Square<half, CoopMatMatrixUse.MatrixA>.at(A, uint2(k, tile.y), K) * Square<half, CoopMatMatrixUse.MatrixB>.at(B, { tile.x, k }, N);
        var sum = product(0);
        for (uint k = 1; k < K / 8; k++) sum = sum + product(k);
        let area = total(sum);
        sum = -sum * area;
        sum.apply((float x) => x / -area);
        sum.put(C, tile, N);
    }
}
