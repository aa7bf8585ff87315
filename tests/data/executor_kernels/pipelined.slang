// C = A * B, with two stages of shared memory filled by 16-byte copies, and K split over group.z. K is a multiple of 8.
using namespace linalg;
StructuredBuffer<uint4> A; // half[M][K]
StructuredBuffer<uint4> B; // half[N][K]
RWStructuredBuffer<float> C;
uniform uint M, N, K;
groupshared uint4 stageA[2][32 * 3], stageB[2][16 * 3];
groupshared float result[2][256];
typealias Tile<T : ICoopElement, let U : CoopMatMatrixUse> = CoopMat<T, MemoryScope.Subgroup, 16, 16, U>;

void fetch_tiles(uint stage, uint t, uint2 origin, uint k)
{
    uint r = t / 2, c = k / 8 + t % 2;
    stageA[stage][r * 3 + t % 2] = origin.y + r < M && c < K / 8 ? A[(origin.y + r) * (K / 8) + c] : uint4(0);
    if (r < 16)
        stageB[stage][r * 3 + t % 2] = origin.x + r < N && c < K / 8 ? B[(origin.x + r) * (K / 8) + c] : uint4(0);
}

[numthreads(64, 1, 1)]
[WaveSize(32)]
void main(uint t : SV_GroupIndex, uint3 group : SV_GroupID)
{
    let origin = group.xy * uint2(16, 32);
    uint wave = WaveGetWaveIndex(), step = 16 * WorkgroupCount().z;
    var sum = Tile<float, CoopMatMatrixUse.MatrixAccumulator>(0.0);
    fetch_tiles(0, t, origin, 16 * group.z);
    for (uint k = 16 * group.z, stage = 0; k < K; k += step, stage ^= 1)
    {
        GroupMemoryBarrierWithGroupSync();
        if (k + step < K)
            fetch_tiles(stage ^ 1, t, origin, k + step);
        if (origin.y + 16 * wave >= M)
            continue;
        let a = Tile<half, CoopMatMatrixUse.MatrixA>.Load<CoopMatMatrixLayout.RowMajor>(stageA[stage], wave * 48, 3);
        let b = Tile<half, CoopMatMatrixUse.MatrixB>.Load<CoopMatMatrixLayout.ColumnMajor>(stageB[stage], 0, 3);
        sum = coopMatMulAdd<float, false>(a, b, sum);
    }
    if (origin.y + 16 * wave >= M)
        return;
    sum.Store<CoopMatMatrixLayout.RowMajor>(result[wave], 0, 16);
    GroupMemoryBarrierWithWaveSync();
    for (uint e = WaveGetLaneIndex(); e < 256; e += 32)
    {
        let position = origin + uint2(e % 16, 16 * wave + e / 16);
        if (all(position < uint2(N, M)))
            InterlockedAdd(C[position.y * N + position.x], result[wave][e]);
    }
}
