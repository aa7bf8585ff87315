// Half activations times 4-bit weights: Y = X * transpose(decode(W)), at any size.
// Dispatch (ceil(outputs / 128), ceil(rows / 128)) groups.

import kernels;

StructuredBuffer<half> X;    // [rows][inputs]
StructuredBuffer<Q4Block> W; // [outputs][ceil(inputs / 32)]
RWStructuredBuffer<float> Y; // [rows][outputs]

[numthreads(128, 1, 1)]
void main(uint3 group : SV_GroupID, uniform uint rows, uniform uint inputs, uniform uint outputs)
{
    matmul(rowMajor(X, rows, inputs), quantised(W, inputs, outputs), rowMajor(Y, rows, outputs), group.xy);
}
