// Y = the order that sorts each block of 64 of X (bitonic), ties by position.
struct Item { int key; uint position; };
StructuredBuffer<int> X;
RWStructuredBuffer<int> Y;
uniform uint n;
groupshared Item items[64];

void compare_and_swap(inout Item a, inout Item b, bool ascending)
{
    if ((a.key > b.key || (a.key == b.key && a.position > b.position)) == ascending)
    {
        let temporary = a;
        a = b;
        b = temporary;
    }
}

[numthreads(8, 4, 2)]
void main(uint t : SV_GroupIndex, uint3 group : SV_GroupID)
{
    let index = group.x * 64 + t;
    Item item = { int.maxValue, t };
    if (index < n)
        item.key = X[index];
    items[t] = item;
    for (uint size = 2; size <= 64; size *= 2)
        for (uint stride = size / 2; stride > 0; stride /= 2)
        {
            GroupMemoryBarrierWithGroupSync();
            if ((t ^ stride) > t)
                compare_and_swap(items[t], items[t ^ stride], (t & size) == 0);
        }
    GroupMemoryBarrierWithGroupSync();
    if (index < n)
        Y[index] = items[t].position;
}
