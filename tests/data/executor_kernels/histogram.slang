// Y[b] = how many of X are b modulo 32.
StructuredBuffer<int> X;
RWStructuredBuffer<int> Y;
uniform uint n;
groupshared int bins[32];

[numthreads(48, 1, 1)]
void main(uint t : SV_GroupIndex, uint3 id : SV_DispatchThreadID)
{
    if (t < 32)
        bins[t] = 0;
    GroupMemoryBarrierWithGroupSync();
    for (uint k = id.x; k < n; k += 48 * WorkgroupCount().x)
        InterlockedAdd(bins[X[k] & 31], 1);
    GroupMemoryBarrierWithGroupSync();
    if (t < 32 && bins[t] != 0)
        InterlockedAdd(Y[t], bins[t]);
}
