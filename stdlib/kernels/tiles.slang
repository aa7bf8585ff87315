// Matrices in buffers, and the tiles that a workgroup reads from and writes to them.

typealias Tile<Element, let height : int, let width : int, let use : CoopMatMatrixUse> =
    CoopMat<Element, MemoryScope.Workgroup, height, width, use>;
typealias SumTile<Element, let height : int, let width : int> =
    Tile<Element, height, width, CoopMatMatrixUse.MatrixAccumulator>;

// An out-of-bounds load yields zero and a store is discarded, so sizes need not be multiples of the tile size.
typealias ZeroPadded = TensorLayout<2, CoopMatClampMode.Constant>;
typealias SwappedAxes = TensorView<2, false, 1, 0>;

// `first + index * count`: the first row of matrix `index` in a batch. Tensor coordinates are signed 32-bit integers,
// so an `index` that would overflow them is clamped, and gives an access outside the buffer instead of to matrix 0.
uint getBatchOffset(uint first, uint index, uint count)
{
    return first + min(index, (0x7FFFFFFF - first - count) / max(count, 1)) * count;
}

// An operand is a struct with `rows`, `columns`, an `Element` type and `load`, as here.
struct RowMajorMatrix<Component, Storage>
{
    typealias Element = Component;

    Storage data;
    uint rows;
    uint columns;
    uint stride;
    uint firstRow; // not an offset, since a tensor's address must be a multiple of 16 bytes

    // Matrix `index` of a batch that is contiguous in the buffer.
    This batch(uint index) { return { data, rows, columns, stride, getBatchOffset(firstRow, index, rows) }; }

    ZeroPadded getTileLayout(uint row, uint height, uint column, uint width)
    {
        let layout = ZeroPadded().Dimension(firstRow + rows, columns).Stride(stride, 1);
        return layout.Slice(firstRow + row, height, column, width);
    }

    Tile<Element, height, width, use> load<let height : int, let width : int, let use : CoopMatMatrixUse>(
        uint row, uint column)
    {
        return Tile<Element, height, width, use>.Load(data, 0, getTileLayout(row, height, column, width));
    }

    void store<Sum, let height : int, let width : int>(SumTile<Sum, height, width> tile, uint row, uint column)
    {
        SumTile<Element, height, width>(tile).Store(data, 0, getTileLayout(row, height, column, width));
    }
}

struct TransposedMatrix<Stored>
{
    typealias Element = Stored.Element;

    Stored stored;
    uint rows;
    uint columns;

    This batch(uint index) { return { stored.batch(index), rows, columns }; }

    Tile<Element, height, width, use> load<let height : int, let width : int, let use : CoopMatMatrixUse>(
        uint row, uint column)
    {
        return Tile<Element, height, width, use>.Load(
            stored.data, 0, stored.getTileLayout(column, width, row, height), SwappedAxes());
    }

    void store<Sum, let height : int, let width : int>(SumTile<Sum, height, width> tile, uint row, uint column)
    {
        let layout = stored.getTileLayout(column, width, row, height);
        SumTile<Element, height, width>(tile).Store(stored.data, 0, layout, SwappedAxes());
    }
}

// `stride` counts the elements from one row to the next; 0 means `columns`.
#define ROW_MAJOR(Storage) \
    RowMajorMatrix<Element, Storage> rowMajor<Element>(Storage data, uint rows, uint columns, uint stride = 0) \
    { \
        return { data, rows, columns, stride == 0 ? columns : stride, 0 }; \
    }
ROW_MAJOR(StructuredBuffer<Element>)
ROW_MAJOR(RWStructuredBuffer<Element>)
ROW_MAJOR(Ptr<Element>)

TransposedMatrix<Stored> transposed<Stored>(Stored stored) { return { stored, stored.columns, stored.rows }; }

// sum + weights * b, with b's tile at (row, column). The weights are rounded to b's type, and never reach memory.
SumTile<float, height, width> addWeightedProduct<Weight, let height : int, let width : int, let depth : int, Right>(
    SumTile<float, height, width> sum, SumTile<Weight, height, depth> weights, Right b, uint row, uint column)
{
    let left = Tile<Right.Element, height, depth, CoopMatMatrixUse.MatrixA>(weights);
    return coopMatMulAdd(left, b.load<depth, width, CoopMatMatrixUse.MatrixB>(row, column), sum);
}
