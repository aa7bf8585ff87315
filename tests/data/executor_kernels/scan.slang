// Y = the exclusive prefix sums of X within each block of 128 (Blelloch).
StructuredBuffer<int> X;
RWStructuredBuffer<int> Y;
uniform uint n;
groupshared int tree[128];

[numthreads(64, 1, 1)]
void main(uint t : SV_GroupIndex, uint3 group : SV_GroupID)
{
    let base = group.x * 128;
    for (uint k = 2 * t; k < 2 * t + 2; k++)
        tree[k] = base + k < n ? X[base + k] : 0;
    uint step = 1;
    for (uint d = 64; d > 0; d >>= 1, step *= 2)
    {
        GroupMemoryBarrierWithGroupSync();
        if (t < d)
            tree[step * (2 * t + 2) - 1] += tree[step * (2 * t + 1) - 1];
    }
    if (t == 0)
        tree[127] = 0;
    for (uint d = 1; d < 128; d *= 2)
    {
        step >>= 1;
        GroupMemoryBarrierWithGroupSync();
        if (t >= d)
            continue;
        uint a = step * (2 * t + 1) - 1, b = a + step;
        let left = tree[a];
        tree[a] = tree[b];
        tree[b] += left;
    }
    GroupMemoryBarrierWithGroupSync();
    for (uint k = t; k < 128 && base + k < n; k += 64)
        Y[base + k] = tree[k];
}
