// Two layers in one kernel: Y = relu(X * W1 + bias1) * W2 + bias2, at any size.
// Dispatch (ceil(outputs / 64), ceil(rows / 64)) groups.

import kernels;

StructuredBuffer<half> X;  // [rows][inputs]
StructuredBuffer<half> W1; // [inputs][hidden]
StructuredBuffer<half> W2; // [hidden][outputs]
StructuredBuffer<float> bias1;
StructuredBuffer<float> bias2;
RWStructuredBuffer<float> Y; // [rows][outputs]

[numthreads(128, 1, 1)]
void main(uint3 group : SV_GroupID, uniform uint rows, uniform uint inputs, uniform uint hidden, uniform uint outputs)
{
    mlp(rowMajor(X, rows, inputs), rowMajor(W1, inputs, hidden), rowMajor(W2, hidden, outputs),
        rowMajor(Y, rows, outputs), group.xy,
        (uint row, uint unit, float sum) => relu(sum + bias1[unit]),
        (uint row, uint column, float sum) => sum + bias2[column]);
}
