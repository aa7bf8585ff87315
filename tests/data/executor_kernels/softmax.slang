// Y = the softmax of each row of X, which has n columns.
StructuredBuffer<float> X;
RWStructuredBuffer<float> Y;
uniform uint n;
groupshared float partial[16];

float reduce_workgroup<let is_maximum : bool>(float x)
{
    x = is_maximum ? WaveActiveMax(x) : WaveActiveSum(x);
    if (WaveIsFirstLane())
        partial[WaveGetWaveIndex()] = x;
    GroupMemoryBarrierWithGroupSync();
    x = partial[0];
    for (uint w = 1; w < WaveGetNumWaves(); w++)
        x = is_maximum ? max(x, partial[w]) : x + partial[w];
    GroupMemoryBarrierWithGroupSync();
    return x;
}

[numthreads(96, 1, 1)]
void main(uint t : SV_GroupIndex, uint3 group : SV_GroupID)
{
    let row = group.x * n;
    float maximum = -1.0 / 0.0, sum = 0;
    for (uint k = t; k < n; k += 96)
        maximum = max(maximum, X[row + k]);
    maximum = reduce_workgroup<true>(maximum);
    for (uint k = t; k < n; k += 96)
        sum += (Y[row + k] = exp(X[row + k] - maximum));
    sum = reduce_workgroup<false>(sum);
    for (uint k = t; k < n; k += 96)
        Y[row + k] /= sum;
}
