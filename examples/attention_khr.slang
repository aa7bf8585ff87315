// Flash attention with only SPV_KHR_cooperative_matrix, which does not expose the coordinates of matrix elements.
// So the scores pass through shared memory, with one thread per row. Compare attention.slang.
// Any lengths. Dispatch (ceil(queries / TILE), heads) groups. For lavapipe give -DTILE=8 -DSUBGROUP=8.

using namespace linalg;

#ifndef TILE
#define TILE 16
#endif
#ifndef SUBGROUP
#define SUBGROUP 32
#endif
#ifndef HEAD_SIZE
#define HEAD_SIZE 32
#endif
static_assert(HEAD_SIZE % TILE == 0 && TILE <= SUBGROUP, "TILE must divide HEAD_SIZE and be at most SUBGROUP");

StructuredBuffer<half> Q;    // [heads][queries][HEAD_SIZE]
StructuredBuffer<half> K;    // [heads][keys][HEAD_SIZE]
StructuredBuffer<half> V;    // as K
RWStructuredBuffer<float> O; // as Q

groupshared half queryRows[TILE * HEAD_SIZE];
groupshared half keyRows[TILE * HEAD_SIZE];
groupshared half valueRows[TILE * HEAD_SIZE];
groupshared float resultRows[TILE * HEAD_SIZE];
groupshared float scores[TILE * TILE];
groupshared half weights[TILE * TILE];

typealias TileA = CoopMat<half, MemoryScope.Subgroup, TILE, TILE, CoopMatMatrixUse.MatrixA>;
typealias TileB = CoopMat<half, MemoryScope.Subgroup, TILE, TILE, CoopMatMatrixUse.MatrixB>;
typealias TileC = CoopMat<float, MemoryScope.Subgroup, TILE, TILE, CoopMatMatrixUse.MatrixAccumulator>;
static const CoopMatMatrixLayout byRows = CoopMatMatrixLayout.RowMajor;
static const CoopMatMatrixLayout byColumns = CoopMatMatrixLayout.ColumnMajor;

// Element i of the rows from `first` on, in a head of `length` rows; zero past its end.
half loadOrZero(StructuredBuffer<half> heads, uint head, uint length, uint first, uint i)
{
    if (first + i / HEAD_SIZE >= length)
        return 0;
    return heads[(head * length + first) * HEAD_SIZE + i];
}

// Online softmax: converts a row's first `visible` scores to weights, and rescales its sums to the new maximum.
void updateSoftmaxRow(uint row, uint visible, float scale, inout float rowMax, inout float rowSum)
{
    var newMax = rowMax;
    for (uint c = 0; c < visible; c++)
        newMax = max(newMax, scale * scores[row * TILE + c]);
    let rescale = exp(rowMax - newMax);
    rowMax = newMax;
    rowSum *= rescale;
    for (uint c = 0; c < TILE; c++)
    {
        let weight = c < visible ? exp(scale * scores[row * TILE + c] - newMax) : 0.0;
        weights[row * TILE + c] = half(weight);
        rowSum += weight;
    }
    for (uint d = 0; d < HEAD_SIZE; d++)
        resultRows[row * HEAD_SIZE + d] *= rescale;
}

[numthreads(SUBGROUP, 1, 1)]
void main(uint3 group : SV_GroupID, uint lane : SV_GroupIndex,
          uniform uint queries, uniform uint keys, uniform float scale)
{
    let firstQuery = group.x * TILE;
    for (uint i = lane; i < TILE * HEAD_SIZE; i += SUBGROUP)
    {
        queryRows[i] = loadOrZero(Q, group.y, queries, firstQuery, i);
        resultRows[i] = 0;
    }

    var rowMax = -3.4028235e38; // the lowest finite float; minus infinity would give inf - inf
    var rowSum = 0.0;
    for (uint key = 0; key < keys; key += TILE)
    {
        for (uint i = lane; i < TILE * HEAD_SIZE; i += SUBGROUP)
        {
            keyRows[i] = loadOrZero(K, group.y, keys, key, i);
            valueRows[i] = loadOrZero(V, group.y, keys, key, i);
        }
        GroupMemoryBarrierWithGroupSync();

        var product = TileC(0.0);
        for (uint d = 0; d < HEAD_SIZE; d += TILE)
            product = coopMatMulAdd<float, false>(
                TileA.Load<byRows>(queryRows, d, HEAD_SIZE), TileB.Load<byColumns>(keyRows, d, HEAD_SIZE), product);
        product.Store<byRows>(scores, 0, TILE);
        GroupMemoryBarrierWithGroupSync();

        if (lane < TILE)
            updateSoftmaxRow(lane, min(keys - key, uint(TILE)), scale, rowMax, rowSum);
        GroupMemoryBarrierWithGroupSync();

        let left = TileA.Load<byRows>(weights, 0, TILE);
        TileC sums[HEAD_SIZE / TILE];
        [ForceUnroll] for (int t = 0; t < HEAD_SIZE / TILE; t++)
        {
            let right = TileB.Load<byRows>(valueRows, t * TILE, HEAD_SIZE);
            sums[t] = coopMatMulAdd<float, false>(left, right, TileC.Load<byRows>(resultRows, t * TILE, HEAD_SIZE));
        }
        GroupMemoryBarrierWithGroupSync();
        [ForceUnroll] for (int t = 0; t < HEAD_SIZE / TILE; t++)
            sums[t].Store<byRows>(resultRows, t * TILE, HEAD_SIZE);
    }
    GroupMemoryBarrierWithGroupSync();

    if (lane < TILE && firstQuery + lane < queries)
        for (uint d = 0; d < HEAD_SIZE; d++)
            O[(group.y * queries + firstQuery + lane) * HEAD_SIZE + d] = resultRows[lane * HEAD_SIZE + d] / rowSum;
}
