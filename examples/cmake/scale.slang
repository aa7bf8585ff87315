// Multiplies a matrix by a number, one tile per workgroup.
#include "tile.slang"

#ifndef ELEMENT
#define ELEMENT float
#endif

struct Params { uint width; float factor; };
[[vk::push_constant]] ConstantBuffer<Params> pc;
[[vk::binding(2, 1)]] RWStructuredBuffer<ELEMENT> data;

typealias Tile = linalg.CoopMat<ELEMENT, MemoryScope.Subgroup, kTile, kTile, linalg.CoopMatMatrixUse.MatrixAccumulator>;

[shader("compute")]
[numthreads(kSubgroup, 1, 1)]
void main(uint3 group : SV_GroupID)
{
    if (WaveGetWaveIndex() != 0) // with subgroups narrower than kSubgroup, the others would scale the tile again
        return;
    let start = (group.y * pc.width + group.x) * kTile;
    let tile = Tile.Load<linalg.CoopMatMatrixLayout.RowMajor>(data, start, pc.width);
    (tile * ELEMENT(pc.factor)).Store<linalg.CoopMatMatrixLayout.RowMajor>(data, start, pc.width);
}
