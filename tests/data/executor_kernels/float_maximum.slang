// Y[0] = the largest of X, by compare-and-exchange; Y[1] = the sum of X, under a lock.
StructuredBuffer<float> X;
globallycoherent RWByteAddressBuffer Y;
RWStructuredBuffer<uint> Lock;
uniform uint n;

[numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID)
{
    if (id.x >= n)
        return;
    uint assumed, observed = 0;
    do
    {
        assumed = observed;
        Y.InterlockedCompareExchange(0, assumed, asuint(max(asfloat(assumed), X[id.x])), observed);
    } while (observed != assumed);

    for (bool done = false; !done;)
    {
        uint was_locked;
        InterlockedCompareExchange(Lock[0], 0, 1, was_locked);
        if (was_locked == 0)
        {
            DeviceMemoryBarrier(); // acquires
            Y.Store<float>(4, Y.Load<float>(4) + X[id.x]);
            DeviceMemoryBarrier();
            InterlockedExchange(Lock[0], 0, was_locked);
            done = true;
        }
    }
}
