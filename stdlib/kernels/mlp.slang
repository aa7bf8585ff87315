// Two layers in one kernel: y = epilogue(activation(x * first) * second). The hidden layer is never stored.

__exported import matmul;

// Both callbacks take (row, column, sum). Dispatch (ceil(y.columns / width), ceil(y.rows / height)) groups.
// Each group computes its rows of the hidden layer, `step` columns at a time, so `width` should cover y.
void mlp<let height : int = 64, let width : int = 64, let step : int = 64, let depth : int = 32,
         Input, First, Second, Output, Activation, Epilogue>(
    Input x, First first, Second second, Output y, uint2 group, Activation activation, Epilogue epilogue)
{
    let row = group.y * height;
    let column = group.x * width;
    var sum = SumTile<float, height, width>(0);
    for (uint hiddenColumn = 0; hiddenColumn < first.columns; hiddenColumn += step)
    {
        let product = computeProductTile<height, step, depth>(x, first, row, hiddenColumn);
        let hidden = mapTileInBounds<float>(
            product, uint2(row, hiddenColumn), uint2(x.rows, first.columns), activation);
        sum = addWeightedProduct(sum, hidden, second, hiddenColumn, column);
    }
    let origin = uint2(row, column);
    y.store(mapTileInBounds<Output.Element.Widened>(sum, origin, uint2(y.rows, y.columns), epilogue), row, column);
}
