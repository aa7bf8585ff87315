// Buffers, atomics and barriers.

extension<T, L> StructuredBuffer<T, L>
{
    [__intrinsic(buffer_length)] uint __length();
    [__intrinsic(buffer_stride)] uint __stride();
    int getCount() { return __length(); }
    T Load(uint index) { return this[index]; }

    void GetDimensions(out uint count, out uint stride)
    {
        count = __length();
        stride = __stride();
    }
}

extension ByteAddressBuffer
{
    [__intrinsic(buffer_length)] uint __length();
    void GetDimensions(out uint bytes) { bytes = 4 * __length(); }

    [__intrinsic(bytes_load)] T Load<T = uint>(uint offset, uint alignment = 0);
    [__intrinsic(bytes_load)] T LoadAligned<T>(uint offset, uint alignment = 0);

#define LOAD_WORDS(N, Suffix) [__intrinsic(bytes_load)] uint##N Load##N##Suffix(uint offset, uint alignment = 0);
#define WIDTHS(method) method(2, ) method(3, ) method(4, ) method(2, Aligned) method(3, Aligned) method(4, Aligned)
    WIDTHS(LOAD_WORDS)
}

#define ATOMICS(each) each(Add, add) each(Min, min) each(Max, max) each(And, and) each(Or, or) each(Xor, xor) \
    each(Exchange, exchange)

extension RWByteAddressBuffer
{
    [__intrinsic(bytes_store)] void Store<T>(uint offset, T value, uint alignment = 0);
    [__intrinsic(bytes_store)] void StoreAligned<T>(uint offset, T value);
    [__intrinsic(bytes_scalar)] T __accessAt<T>(uint offset);

#define STORE_WORDS(N, Suffix) \
    [__intrinsic(bytes_store)] void Store##N##Suffix(uint offset, uint##N value, uint alignment = 0);
    WIDTHS(STORE_WORDS)

#define ON_BYTES(method, T, kind) \
    void method(uint offset, T value) { __atomic_##kind(__accessAt<T>(offset), value); } \
    void method(uint offset, T value, out T original) { original = __atomic_##kind(__accessAt<T>(offset), value); }
#define ON_WORDS(Name, kind) ON_BYTES(Interlocked##Name, uint, kind) \
    ON_BYTES(Interlocked##Name##U64, uint64_t, kind) ON_BYTES(Interlocked##Name##64, uint64_t, kind)
    ATOMICS(ON_WORDS)
    ON_BYTES(InterlockedAddF32, float, add)
    ON_BYTES(InterlockedAddF16, half, add)
    ON_BYTES(InterlockedAddF64, double, add)
    ON_BYTES(InterlockedAddI64, int64_t, add)
    ON_BYTES(InterlockedExchangeFloat, float, exchange)

#define COMPARING(Suffix, T, Bits) \
    void InterlockedCompareExchange##Suffix(uint offset, T comparand, T value, out T original) \
    { \
        let old = __atomic_compare_exchange( \
            __accessAt<Bits>(offset), bit_cast<Bits>(comparand), bit_cast<Bits>(value)); \
        original = bit_cast<T>(old); \
    } \
    void InterlockedCompareStore##Suffix(uint offset, T comparand, T value) \
    { \
        T original; \
        InterlockedCompareExchange##Suffix(offset, comparand, value, original); \
    }
    COMPARING(, uint, uint)
    COMPARING(64, uint64_t, uint64_t)
    COMPARING(U64, uint64_t, uint64_t)
    COMPARING(FloatBitwise, float, uint)
}

#define INTERLOCKED(Name, kind) \
    [__intrinsic(atomic, kind)] __Any __atomic_##kind(__Any target, __Any value); \
    [__intrinsic(atomic, kind)] void Interlocked##Name(__Any target, __Any value); \
    [__intrinsic(atomic, kind)] void Interlocked##Name(__Any target, __Any value, out __Any original);
ATOMICS(INTERLOCKED)

[__intrinsic(atomic, compare_exchange)] __Any __atomic_compare_exchange(__Any target, __Any comparand, __Any value);
[__intrinsic(atomic, compare_exchange)] void InterlockedCompareStore(__Any target, __Any comparand, __Any value);
[__intrinsic(atomic, compare_exchange)]
void InterlockedCompareExchange(__Any target, __Any comparand, __Any value, out __Any original);

enum MemoryOrder { Relaxed, Acquire, Release, AcquireRelease, SeqCst }

// The atomic operation itself is relaxed; a stronger `order` adds barriers around it.
struct Atomic<T : __BuiltinArithmeticType>
{
    T __value;

#define ORDER constexpr MemoryOrder order = MemoryOrder.Relaxed
#define ORDERED(operation) \
    { \
        if (order >= MemoryOrder.Release) AllMemoryBarrier(); \
        let original = operation; \
        if (order == MemoryOrder.Acquire || order > MemoryOrder.Release) AllMemoryBarrier(); \
        return original; \
    }
#define METHOD [mutating] [__in_place] T
#define BINARY(name, kind, operand) METHOD name(T value, ORDER) ORDERED(__atomic_##kind(__value, operand))
    BINARY(add, add, value)
    BINARY(sub, add, -value)
    BINARY(min, min, value)
    BINARY(max, max, value)
    BINARY(and, and, value)
    BINARY(or, or, value)
    BINARY(xor, xor, value)
    BINARY(exchange, exchange, value)
    BINARY(store, exchange, value)
    METHOD increment(ORDER) ORDERED(__atomic_add(__value, T(1)))
    METHOD decrement(ORDER) ORDERED(__atomic_add(__value, -T(1)))
    METHOD load(ORDER) ORDERED(__atomic_add(__value, T(0)))
    METHOD compareExchange(T comparand, T value, ORDER, MemoryOrder onFailure = MemoryOrder.Relaxed)
        ORDERED(__atomic_compare_exchange(__value, comparand, value))

#define REDUCE(Name, method) [mutating] [__in_place] void reduce##Name(T value, ORDER) { method(value, order); }
    REDUCE(Add, add) REDUCE(Sub, sub) REDUCE(Min, min) REDUCE(Max, max) REDUCE(And, and) REDUCE(Or, or) REDUCE(Xor, xor)
    [mutating] [__in_place] void reduceInc(ORDER) { increment(order); }
    [mutating] [__in_place] void reduceDec(ORDER) { decrement(order); }

    METHOD operator+=(T value) { return add(value) + value; }
    METHOD operator-=(T value) { return sub(value) - value; }
    METHOD operator&=(T value) { return and(value) & value; }
    METHOD operator|=(T value) { return or(value) | value; }
    METHOD operator^=(T value) { return xor(value) ^ value; }
    __prefix METHOD operator++() { return increment() + T(1); }
    __prefix METHOD operator--() { return decrement() - T(1); }
    __postfix METHOD operator++() { return increment(); }
    __postfix METHOD operator--() { return decrement(); }
}

#define WITH_ORDER(Name, kind) \
    T __atomic_##kind<T>(__ref T target, T value, constexpr MemoryOrder order) ORDERED(__atomic_##kind(target, value))
ATOMICS(WITH_ORDER)

T loadAligned<let alignment : int, T>(ImmutablePtr<T> source) { return *source; }
void storeAligned<let alignment : int, T>(T* destination, T value) { *destination = value; }
[__intrinsic(coherent)] T loadCoherent<let alignment : int, let scope : MemoryScope, T>(ImmutablePtr<T> source);
[__intrinsic(coherent)] void storeCoherent<let alignment : int, let scope : MemoryScope, T>(T* destination, T value);

// The arguments are the fields of the IR's `Barrier`: scope, waits, orders_shared and orders_buffers.
[__intrinsic(barrier, 2, true, true, false)] void GroupMemoryBarrierWithGroupSync();
[__intrinsic(barrier, 2, true, false, true)] void DeviceMemoryBarrierWithGroupSync();
[__intrinsic(barrier, 2, true, true, true)] void AllMemoryBarrierWithGroupSync();
[__intrinsic(barrier, 2, false, true, false)] void GroupMemoryBarrier();
[__intrinsic(barrier, 2, false, false, true)] void DeviceMemoryBarrier();
[__intrinsic(barrier, 2, false, true, true)] void AllMemoryBarrier();
[__intrinsic(barrier, 3, true, true, false)] void GroupMemoryBarrierWithWaveSync();
[__intrinsic(barrier, 3, true, true, true)] void AllMemoryBarrierWithWaveSync();
