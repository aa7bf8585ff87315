// Flash attention: softmax(scale * q * transpose(k)) * v, without ever storing the scores.

__exported import tiles;

struct AttentionShape
{
    uint queries;
    uint keys;
    uint heads;
    uint keyHeads; // divides `heads`; adjacent heads share their keys and values
    float scale;
    uint causal;   // if not 0, query i attends to the keys up to i + past
    uint past;
}

// Tests the bits, so that it also works where a driver assumes finite arithmetic.
bool hasFiniteBits(float x) { return (asuint(x) & 0x7FFFFFFF) < 0x7F800000; }

// An operand that reads NaN and infinity as 0 from row `firstRow` of `source` on.
struct FiniteRowsMatrix<Source>
{
    typealias Element = Source.Element;

    Source source;
    uint firstRow;

    Tile<Element, height, width, use> load<let height : int, let width : int, let use : CoopMatMatrixUse>(
        uint row, uint column)
    {
        let limit = firstRow;
        return source.load<height, width, use>(row, column).MapElement((uint r, uint c, Element x) =>
            row + r < limit || hasFiniteBits(float(x)) ? x : Element(0));
    }
}

FiniteRowsMatrix<Source> zeroNonFiniteValues<Source>(Source source, uint firstRow) { return { source, firstRow }; }

// The online softmax state of `height` queries, updated with `step` keys at a time.
struct OnlineSoftmax<let height : int, let step : int, let width : int>
{
    typealias Scores = SumTile<float, height, step>;

    SumTile<float, height, width> result;
    Scores rowMax;
    Scores totals; // per-column sums of the weights; each row is reduced once, at the end

    // Returns the weights of `scores`, and rescales the earlier sums to the new maximum.
    [mutating] Scores addScores(Scores scores)
    {
        let newMax = max(rowMax, scores.ReduceRow<step>(max));
        let rescale = exp2(rowMax - newMax);
        let weights = exp2(scores - newMax);
        totals = totals * rescale + weights;
        rowMax = newMax;
        result *= rescale.ReduceRow<width>(max); // each row holds one value, so this only changes the width
        return weights;
    }
}

// Row r holds the sum of the NaNs and infinities, by column, in the first r of the rows [firstKey, endKey) of `v`.
SumTile<float, height, width> sumNonFiniteValues<let height : int, let step : int, let width : int, Values>(
    Values v, uint firstKey, uint endKey)
{
    // A product with the 0/1 mask counts each kind in its own digit: +infinity, -infinity, NaN.
    static_assert(height <= 1024, "attention's `height` must be at most 1024");
    static const float base = height <= 256 ? 256 : 1024; // 256 is exact in the 8-bit floats too
    typealias Element = Values.Element;
    var counts = SumTile<float, height, width>(0);
    for (uint offset = 0; offset < endKey - firstKey; offset += step)
    {
        let values = v.load<step, width, CoopMatMatrixUse.MatrixB>(firstKey + offset, 0);
        let digits = values.MapElement((uint r, uint c, Element x) =>
        {
            let bits = asuint(float(x));
            let digit = bits == 0x7F800000 ? 1 / base : bits == 0xFF800000 ? 1.0 : base;
            return Element(hasFiniteBits(float(x)) ? 0.0 : digit);
        });
        let mask = Tile<Element, height, step, CoopMatMatrixUse.MatrixA>(0).MapElement((uint r, uint c, Element zero) =>
            Element(offset + c < r ? 1.0 : 0.0));
        counts = coopMatMulAdd(mask, digits, counts);
    }
    return counts.MapElement((uint r, uint c, float count) => asfloat(
        count == 0 ? 0u : count < 1 ? 0x7F800000u : count < base && count == floor(count) ? 0xFF800000u : 0x7FC00000u));
}

// Queries and output are [batch][heads][queries][headSize]; keys and values [batch][keyHeads][keys][headSize].
// Dispatch (ceil(queries / height), batch * heads) groups.
void attention<let headSize : int, let height : int = 64, let step : int = (headSize > 64 ? 32 : 64),
               Queries, Keys, Values, Output>(
    Queries queries, Keys keys, Values values, Output output, AttentionShape shape, uint2 group)
{
    static const int width = (headSize + 15) / 16 * 16;
    // The two lowest finite floats, so a masked weight is 0 at any score. Minus infinity would give inf - inf.
    static const float maskedScore = -3.4028235e38;
    static const float initialMax = -3.4028233e38;

    let keyHead = group.y / (shape.heads / shape.keyHeads);
    let k = transposed(rowMajor(keys, shape.keys, headSize).batch(keyHead));
    let v = rowMajor(values, shape.keys, headSize).batch(keyHead);
    let firstQuery = group.x * height;
    let q = rowMajor(queries, shape.queries, headSize).batch(group.y)
        .load<height, width, CoopMatMatrixUse.MatrixA>(firstQuery, 0);
    let scale = shape.scale * 1.44269504; // log2(e), so that exp2 can replace exp

    // Row r of this tile attends to the keys before min(firstLimit + r, lastLimit).
    let past = shape.causal != 0 ? min(shape.past, shape.keys) : shape.keys;
    let firstLimit = min(past + firstQuery + 1, shape.keys);
    let lastLimit = min(past + min(firstQuery + height, shape.queries), shape.keys);
    let interiorEnd = firstLimit / step * step;

    typealias Scores = SumTile<float, height, step>;
    OnlineSoftmax<height, step, width> softmax = { SumTile<float, height, width>(0), Scores(initialMax), Scores(0) };
    for (uint key = 0; key < interiorEnd; key += step)
    {
        let scores = coopMatMulAdd(q, k.load<width, step, CoopMatMatrixUse.MatrixB>(0, key), Scores(0)) * scale;
        let weights = softmax.addScores(scores);
        softmax.result = addWeightedProduct(softmax.result, weights, v, key, 0);
    }

    // A weight of 0 does not mask NaN or infinity. So non-finite values in the partly masked rows of `v` are read as 0,
    // and added afterwards for the queries that attend to those rows.
    for (uint key = interiorEnd; key < lastLimit; key += step)
    {
        let scores = coopMatMulAdd(q, k.load<width, step, CoopMatMatrixUse.MatrixB>(0, key), Scores(0));
        let weights = softmax.addScores(scores.MapElement((uint r, uint c, float score) =>
            key + c < min(firstLimit + r, lastLimit) ? score * scale : maskedScore));
        softmax.result = addWeightedProduct(softmax.result, weights, zeroNonFiniteValues(v, firstLimit), key, 0);
    }
    // Without a visible key the total is 0, and so is the output.
    let total = softmax.totals.ReduceRow<width>((float a, float b) => a + b);
    var result = softmax.result / max(total, SumTile<float, height, width>(1.0e-30));
    if (firstLimit < lastLimit)
        result += sumNonFiniteValues<height, step, width>(v, firstLimit, lastLimit);
    rowMajor(output, shape.queries, headSize).batch(group.y).store(result, firstQuery, 0);
}
