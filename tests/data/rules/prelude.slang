using namespace linalg;
#define ROWS CoopMatMatrixLayout.RowMajor
#define COLUMNS CoopMatMatrixLayout.ColumnMajor
#define SYNC GroupMemoryBarrierWithGroupSync()
#define MAIN(x, y) [numthreads(x, y, 1)] void main(uint t : SV_GroupIndex, uint3 local : SV_GroupThreadID, \
    uint3 id : SV_DispatchThreadID, uint3 group : SV_GroupID)
typealias A = CoopMat<half, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixA>;
typealias B = CoopMat<half, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixB>;
typealias C = CoopMat<float, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixAccumulator>;
typealias Small = CoopMat<float, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixAccumulator>;
typealias Wide = CoopMat<float, MemoryScope.Workgroup, 32, 32, CoopMatMatrixUse.MatrixAccumulator>;
struct Params { uint n; uint m; float x; float* p; };
[[vk::push_constant]] ConstantBuffer<Params> pc;
StructuredBuffer<half> halves;
StructuredBuffer<uint> words;
RWStructuredBuffer<float> result;
RWStructuredBuffer<uint> counters;
RWByteAddressBuffer bytes;
groupshared float s[256];
groupshared uint flags[64];
