// Y = the inclusive prefix sums of X, in one pass: each workgroup waits for the total of the one before.
StructuredBuffer<int> X;
RWStructuredBuffer<int> Y;
globallycoherent RWStructuredBuffer<int> Totals;
RWStructuredBuffer<Atomic<uint>> Ready;
uniform uint n;
groupshared int sums[2][32];
groupshared int carry;

[numthreads(32, 1, 1)]
void main(uint t : SV_GroupIndex, uint3 group : SV_GroupID, uint3 id : SV_DispatchThreadID)
{
    int sum = id.x < n ? X[id.x] : 0;
    for (uint stride = 1, stage = 0; stride < 32; stride *= 2, stage ^= 1)
    {
        sums[stage][t] = sum;
        GroupMemoryBarrierWithGroupSync();
        if (t >= stride)
            sum += sums[stage][t - stride];
    }
    if (t == 31)
    {
        carry = 0;
        if (group.x > 0)
        {
            while (Ready[group.x - 1].load() == 0) {}
            DeviceMemoryBarrier(); // acquires
            carry = Totals[group.x - 1];
        }
        Totals[group.x] = carry + sum;
        DeviceMemoryBarrier();
        Ready[group.x].store(1);
    }
    GroupMemoryBarrierWithGroupSync();
    if (id.x < n)
        Y[id.x] = carry + sum;
}
