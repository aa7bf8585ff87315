// A layer in 8-bit integers: exact 32-bit sums, then one scale for each output, rounding and saturation.
// Dispatch (ceil(outputs / 64), ceil(rows / 64)) groups.

import kernels;

StructuredBuffer<int8_t> X; // [rows][inputs]
StructuredBuffer<int8_t> W; // [outputs][inputs]
StructuredBuffer<float> scales;
RWStructuredBuffer<int8_t> Y; // [rows][outputs]

int8_t requantise(uint row, uint column, int sum)
{
    return int8_t(clamp(floor(float(sum) * scales[column] + 0.5), -128.0, 127.0));
}

[numthreads(128, 1, 1)]
void main(uint3 group : SV_GroupID, uniform uint rows, uniform uint inputs, uniform uint outputs)
{
    let weights = transposed(rowMajor(W, outputs, inputs));
    matmul<64, 64, 64>(rowMajor(X, rows, inputs), weights, rowMajor(Y, rows, outputs), group.xy, requantise);
}
