// A 2-D convolution as an implicit GEMM: the left operand, with one image patch per row, is never stored.

__exported import matmul;

// Each pair is (x, y).
struct ConvolutionShape
{
    uint2 imageSize;
    uint2 filterSize;
    uint2 stride;
    uint2 padding;
    uint2 dilation;
    uint images;
    uint channels;
    uint filters;

    uint2 outputSize() { return (imageSize + 2 * padding - dilation * (filterSize - 1) - 1) / stride + 1; }
}

// Only an array behind a pointer can have 2^32 elements, so only its index has 64 bits.
T readElement<T>(StructuredBuffer<T> data, uint row, uint stride, uint column) { return data[row * stride + column]; }
T readElement<T>(RWStructuredBuffer<T> data, uint row, uint stride, uint column) { return data[row * stride + column]; }
T readElement<T>(Ptr<T> data, uint row, uint stride, uint column) { return data[uint64_t(row) * stride + column]; }

struct PatchMatrix<Pixels>
{
    typealias Element = Pixels.Element;

    Pixels pixels; // a row-major matrix, with a row of channels for each pixel of the input
    ConvolutionShape shape;
    uint rows;    // one for each pixel of the output
    uint columns; // one for each weight of a filter

    Element loadElement(uint row, uint column)
    {
        let size = shape.outputSize();
        let tap = column / shape.channels;
        let origin = uint2(row % size.x, row / size.x % size.y) * shape.stride;
        let pixel = origin + uint2(tap % shape.filterSize.x, tap / shape.filterSize.x) * shape.dilation - shape.padding;
        if (row >= rows || column >= columns || any(pixel >= shape.imageSize)) // negative coordinates wrap
            return Element(0);
        let imageRow = row / size.x / size.y * shape.imageSize.y + pixel.y;
        let pixelIndex = imageRow * shape.imageSize.x + pixel.x;
        return readElement(pixels.data, pixelIndex, shape.channels, column % shape.channels);
    }

    Tile<Element, height, width, use> load<let height : int, let width : int, let use : CoopMatMatrixUse>(
        uint row, uint column)
    {
        let zeros = Tile<Element, height, width, use>(0);
        return zeros.MapElement((uint r, uint c, Element zero) => loadElement(row + r, column + c));
    }
}

PatchMatrix<Pixels> makePatchMatrix<Pixels>(Pixels pixels, ConvolutionShape shape)
{
    let size = shape.outputSize();
    return { pixels, shape, shape.images * size.y * size.x, shape.filterSize.y * shape.filterSize.x * shape.channels };
}

// The input is [images][y][x][channels], the weights [y][x][channels][filters], the output [images][y][x][filters].
// Dispatch (ceil(filters / width), ceil(output pixels of all images / height)) groups.
// It stores `epilogue(pixel, filter, sum)`.
void convolve<let height : int = 64, let width : int = 64, let depth : int = 32, Input, Weights, Output, Epilogue>(
    Input input, Weights weights, Output output, ConvolutionShape shape, uint2 group, Epilogue epilogue)
{
    let pixels = rowMajor(input, shape.images * shape.imageSize.y * shape.imageSize.x, shape.channels);
    let a = makePatchMatrix(pixels, shape);
    let b = rowMajor(weights, a.columns, shape.filters);
    matmul<height, width, depth>(a, b, rowMajor(output, a.rows, shape.filters), group, epilogue);
}

// The overload without an epilogue stores the sums.
void convolve<let height : int = 64, let width : int = 64, let depth : int = 32, Input, Weights, Output>(
    Input input, Weights weights, Output output, ConvolutionShape shape, uint2 group)
{
    let pixels = rowMajor(input, shape.images * shape.imageSize.y * shape.imageSize.x, shape.channels);
    let a = makePatchMatrix(pixels, shape);
    let b = rowMajor(weights, a.columns, shape.filters);
    matmul<height, width, depth>(a, b, rowMajor(output, a.rows, shape.filters), group);
}
