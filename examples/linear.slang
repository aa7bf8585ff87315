// A batch of linear layers from the library: Y[i] = gelu(X[i] * transpose(W) + bias), at any size.
// Dispatch (ceil(outputs / TN), ceil(rows / TM), batch) groups.

import kernels;

#ifndef TM
#define TM 128
#endif
#ifndef TN
#define TN 128
#endif
#ifndef TK
#define TK 32
#endif

StructuredBuffer<half> X; // [batch][rows][inputs]
StructuredBuffer<half> W; // [outputs][inputs]
StructuredBuffer<float> bias;
RWStructuredBuffer<half> Y; // [batch][rows][outputs]

[numthreads(128, 1, 1)]
void main(uint3 group : SV_GroupID, uniform uint rows, uniform uint inputs, uniform uint outputs)
{
    matmul<TM, TN, TK>(
        rowMajor(X, rows, inputs).batch(group.z),
        transposed(rowMajor(W, outputs, inputs)),
        rowMajor(Y, rows, outputs).batch(group.z),
        group.xy,
        (uint row, uint column, float sum) => gelu(sum + bias[column]));
}
