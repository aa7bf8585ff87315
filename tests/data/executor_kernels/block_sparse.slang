// C += A * B, where A keeps only some 16x16 blocks. A subgroup has a row of blocks, and accumulates in memory.
using namespace linalg;
struct Rows { uint* starts; uint* columns; int8_t* blocks; uint count; };
uniform Rows A;
StructuredBuffer<int8_t> B; // [K][16]
RWStructuredBuffer<int> C;  // [16 * count][16]
static const let ROWS = CoopMatMatrixLayout.RowMajor;
typealias Tile<T : ICoopElement, let U : CoopMatMatrixUse> = CoopMat<T, MemoryScope.Subgroup, 16, 16, U>;

[numthreads(128, 1, 1)]
void main(uint3 group : SV_GroupID)
{
    let row = group.x * WaveGetNumWaves() + WaveGetWaveIndex();
    if (row >= A.count)
        return;
    for (uint block = A.starts[row]; block < A.starts[row + 1]; block++)
    {
        let a = Tile<int8_t, CoopMatMatrixUse.MatrixA>.Load<ROWS>(A.blocks, block * 256, 16);
        let b = Tile<int8_t, CoopMatMatrixUse.MatrixB>.Load<ROWS>(B, A.columns[block] * 256, 16);
        let c = Tile<int, CoopMatMatrixUse.MatrixAccumulator>.Load<ROWS>(C, row * 256, 16);
        coopMatMulAdd<int, false>(a, b, c).Store<ROWS>(C, row * 256, 16);
    }
}
