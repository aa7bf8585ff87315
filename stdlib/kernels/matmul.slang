// c = a * b, with one tile of c per workgroup.

__exported import tiles;

// `Widened` is the accumulator type, which is also the type of an epilogue's result before it is stored.
#define WIDEN(Narrow, Sum) extension Narrow { typealias Widened = Sum; }
WIDEN(half, float) WIDEN(BFloat16, float) WIDEN(TFloat32, float) WIDEN(float, float) WIDEN(double, double)
WIDEN(FloatE4M3, float) WIDEN(FloatE5M2, float)
WIDEN(int8_t, int) WIDEN(int16_t, int) WIDEN(int, int)
WIDEN(uint8_t, uint) WIDEN(uint16_t, uint) WIDEN(uint, uint)

// The tile of a * b whose first element is at (row, column).
SumTile<Left.Element.Widened, height, width> computeProductTile<
    let height : int, let width : int, let depth : int, Left, Right>(Left a, Right b, uint row, uint column)
{
    var sum = SumTile<Left.Element.Widened, height, width>(0);
    for (uint k = 0; k < a.columns; k += depth)
    {
        let left = a.load<height, depth, CoopMatMatrixUse.MatrixA>(row, k);
        let right = b.load<depth, width, CoopMatMatrixUse.MatrixB>(k, column);
        sum = coopMatMulAdd(left, right, sum);
    }
    return sum;
}

// Applies `callback(row, column, sum)` to each element of the tile at `origin`. Outside a matrix of `size` the result
// is zero and `callback` is not called, so it may index a bias without a bounds check.
SumTile<Result, height, width> mapTileInBounds<Result, Sum, let height : int, let width : int, Callback>(
    SumTile<Sum, height, width> tile, uint2 origin, uint2 size, Callback callback)
{
    // A native map cannot change the component type, so the result is bit-cast to `Sum` and back.
    return bit_cast<SumTile<Result, height, width>>(tile.MapElement((uint r, uint c, Sum sum) =>
    {
        let position = origin + uint2(r, c);
        if (all(position < size))
            return bit_cast<Sum>(Result(callback(position.x, position.y, sum)));
        return Sum(0);
    }));
}

// Dispatch (ceil(c.columns / width), ceil(c.rows / height)) groups, and pass each its index as `group`.
void matmul<let height : int = 128, let width : int = 128, let depth : int = 32, Left, Right, Output>(
    Left a, Right b, Output c, uint2 group)
{
    let row = group.y * height;
    let column = group.x * width;
    c.store(computeProductTile<height, width, depth>(a, b, row, column), row, column);
}

// This overload stores `epilogue(row, column, sum)` instead of each sum.
void matmul<let height : int = 128, let width : int = 128, let depth : int = 32, Left, Right, Output, Epilogue>(
    Left a, Right b, Output c, uint2 group, Epilogue epilogue)
{
    let row = group.y * height;
    let column = group.x * width;
    let sum = computeProductTile<height, width, depth>(a, b, row, column);
    let origin = uint2(row, column);
    c.store(mapTileInBounds<Output.Element.Widened>(sum, origin, uint2(c.rows, c.columns), epilogue), row, column);
}
