// Block-quantised weights as an operand of `matmul`. They are decoded while a tile is loaded.

__exported import matmul;

interface IQuantisedBlock
{
    static const int weightCount;
    static half decode(This* block, uint index);
}

// 32 weights in 20 bytes, each scale * code + offset. A word's first code is in its lowest four bits.
struct Q4Block : IQuantisedBlock
{
    static const int weightCount = 32;

    half scale;
    half offset;
    uint codes[4];

    static half decode(Q4Block* block, uint index)
    {
        let code = (block->codes[index / 8] >> (index % 8 * 4)) & 15;
        return half(float(block->scale) * float(code) + float(block->offset));
    }
}

// 32 weights in 34 bytes, each scale * code.
struct Q8Block : IQuantisedBlock
{
    static const int weightCount = 32;

    half scale;
    int8_t codes[32];

    static half decode(Q8Block* block, uint index) { return block->scale * half(block->codes[index]); }
}

// The right operand of x * transpose(weights): each of its columns is stored as a sequence of complete blocks.
struct QuantisedMatrix<Block : IQuantisedBlock>
{
    typealias Element = half;

    StructuredBuffer<Block> blocks;
    uint rows;
    uint columns;
    uint firstColumn;

    This batch(uint index) { return { blocks, rows, columns, getBatchOffset(firstColumn, index, columns) }; }

    Tile<half, height, width, use> load<let height : int, let width : int, let use : CoopMatMatrixUse>(
        uint row, uint column)
    {
        let layout = ZeroPadded().BlockSize(1, Block.weightCount).Dimension(firstColumn + columns, rows);
        return Tile<half, height, width, use>.Load<Block>(
            blocks, 0, layout.Slice(firstColumn + column, width, row, height), SwappedAxes(),
            (Block* block, uint[2] blockCoordinates, uint[2] localCoordinates) =>
                Block.decode(block, localCoordinates[1]));
    }
}

// `blocks` holds ceil(inputs / weightCount) blocks for each output. The operand is inputs x outputs.
QuantisedMatrix<Block> quantised<Block : IQuantisedBlock>(StructuredBuffer<Block> blocks, uint inputs, uint outputs)
{
    return { blocks, inputs, outputs, 0 };
}
