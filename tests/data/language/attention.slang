//// online softmax through shared memory
using namespace linalg;
StructuredBuffer<half> Q; StructuredBuffer<half> Keys; StructuredBuffer<half> V; RWStructuredBuffer<float> O;
typealias Mat<T : ICoopElement, let U : CoopMatMatrixUse> = CoopMat<T, MemoryScope.Subgroup, 8, 8, U>;
typealias Acc = Mat<float, CoopMatMatrixUse.MatrixAccumulator>;
interface IMask { static bool keeps(uint query, uint key); }
struct Causal : IMask { static bool keeps(uint query, uint key) { return key <= query; } }
struct Running
{
    float top = -1e30; float sum = 0;
    [mutating] float rebase(float larger) { let factor = exp(top - larger); top = larger; sum *= factor; return factor; }
}
groupshared float scores[64]; groupshared half weights[64]; groupshared float factors[64];
Acc byRow(uint lane, float value)
{
    GroupMemoryBarrierWithGroupSync();
    [ForceUnroll] for (uint c = 0; c < 8; c++) factors[lane * 8 + c] = value;
    GroupMemoryBarrierWithGroupSync();
    return Acc.Load<CoopMatMatrixLayout.RowMajor>(factors, 0, 8);
}
void attend<Mask : IMask, let DEPTH : int>(uint first, uint lane)
{
    Acc output[DEPTH / 8];
    for (int d = 0; d < DEPTH / 8; d++) output[d].clear();
    Running running = {};
    for (uint key = 0; key < N; key += 8)
    {
        if (!Mask.keeps(first + 7, key)) break;
        Acc s = Acc(0);
        for (int d = 0; d < DEPTH; d += 8)
            s = coopMatMulAdd<float, false>(
                coopMatLoad<half, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixA, CoopMatMatrixLayout.RowMajor>(Q, first * DEPTH + d, DEPTH),
                Mat<half, CoopMatMatrixUse.MatrixB>.Load<CoopMatMatrixLayout.ColumnMajor>(Keys, key * DEPTH + d, DEPTH), s);
        (s * rsqrt(float(DEPTH))).Store<CoopMatMatrixLayout.RowMajor>(scores, 0, 8);
        GroupMemoryBarrierWithGroupSync();
        float row[8], top = running.top;
        for (uint c = 0; c < 8; c++) top = max(top, row[c] = Mask.keeps(first + lane, key + c) ? scores[lane * 8 + c] : -1.#INF);
        let factor = running.rebase(top);
        for (uint c = 0; c < 8; c++) running.sum += weights[lane * 8 + c] = half(exp(row[c] - top));
        let rescale = byRow(lane, factor);
        let p = Mat<half, CoopMatMatrixUse.MatrixA>.Load<CoopMatMatrixLayout.RowMajor>(weights, 0, 8);
        for (int d = 0; d < DEPTH / 8; d++)
            output[d] = coopMatMulAdd<float, false>(p, Mat<half, CoopMatMatrixUse.MatrixB>.Load<CoopMatMatrixLayout.RowMajor>(V, key * DEPTH + 8 * d, DEPTH), output[d] * rescale);
    }
    let sums = byRow(lane, running.sum);
    for (int d = 0; d < DEPTH / 8; d++) (output[d] / sums).Store<CoopMatMatrixLayout.RowMajor>(O, first * DEPTH + 8 * d, DEPTH);
}
[numthreads(8, 1, 1)] void main(uint3 group : SV_GroupID, uint lane : SV_GroupIndex) { attend<Causal, K>(group.x * 8, lane); }
//// reductions and maps
using namespace linalg;
StructuredBuffer<half> Q; StructuredBuffer<half> Keys; StructuredBuffer<half> V; RWStructuredBuffer<float> O;
typealias Acc<let C : int> = CoopMat<float, MemoryScope.Subgroup, 8, C, CoopMatMatrixUse.MatrixAccumulator>;
typealias Left<let C : int> = CoopMat<half, MemoryScope.Subgroup, 8, C, CoopMatMatrixUse.MatrixA>;
typealias Right<let R : int, let C : int> = CoopMat<half, MemoryScope.Subgroup, R, C, CoopMatMatrixUse.MatrixB>;
T larger<T : __BuiltinFloatingPointType>(T a, T b) { return max(a, b); }
struct Ops { static float add(float a, float b) { return a + b; } }
struct Masker : IFunc<float, uint32_t, uint32_t, float>
{
    uint first; float scale;
    float operator()(uint32_t row, uint32_t column, float x) { return column <= first + row ? x * scale : -1e30; }
}
[numthreads(8, 1, 1)] void main(uint3 group : SV_GroupID)
{
    let first = group.x * 8;
    var s = coopMatMulAdd<float, false>(Left<K>.Load<CoopMatMatrixLayout.RowMajor>(Q, first * K, K), Right<K, N>.Load<CoopMatMatrixLayout.ColumnMajor>(Keys, 0, K), Acc<N>(0));
    s = s.MapElement(Masker(first, rsqrt(K)));
    s = makeTuple(s, s.ReduceRow<N>(larger<float>)).MapElement((uint r, uint c, float x, float top) => exp(x - top));
    let o = coopMatMulAdd<float, false>(Left<N>(s), Right<N, K>.Load<CoopMatMatrixLayout.RowMajor>(V, 0, K), Acc<K>(0));
    (o / s.ReduceRow<K>(Ops.add)).Store<CoopMatMatrixLayout.RowMajor>(O, first * K, K);
}
