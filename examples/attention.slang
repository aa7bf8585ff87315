// Flash attention from the library, causal or not, with grouped heads, at any length.
// Dispatch (ceil(shape.queries / 64), batch * shape.heads) groups.

import kernels;

#ifndef HEAD_SIZE
#define HEAD_SIZE 64
#endif

StructuredBuffer<half> Q;    // [batch][heads][queries][HEAD_SIZE]
StructuredBuffer<half> K;    // [batch][keyHeads][keys][HEAD_SIZE]
StructuredBuffer<half> V;    // as K
RWStructuredBuffer<float> O; // as Q

[numthreads(128, 1, 1)]
void main(uint3 group : SV_GroupID, uniform AttentionShape shape)
{
    attention<HEAD_SIZE>(Q, K, V, O, shape, group.xy);
}
