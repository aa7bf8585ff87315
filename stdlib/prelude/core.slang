// Members of built-in types, bit casts and selection.
//
// `[__intrinsic(name, ...)]` is expanded by the checker. `[__elementwise]` applies a scalar function to each element
// of a vector or matrix; with `[__on_vectors]`, the body takes the entire vector. `[__restated]` accepts extra generic
// arguments that only repeat the operands' types. Parameters are immutable throughout the library.

enum MemoryScope { CrossDevice, Device, Workgroup, Subgroup, Invocation, QueueFamily }
enum Access { ReadWrite, Read, Immutable }
enum AddressSpace { Device, GroupShared, UserPointer = 0 }

typealias ImmutablePtr<T> = Ptr<T, Access.Read>;
typealias ConstBufferPointer<T> = Ptr<T, Access.Read>;
typealias LayoutPtr<T, L> = Ptr<T, Access.ReadWrite, AddressSpace.Device, L>;

[__intrinsic(bit_cast)] [__restated] T bit_cast<T>(__Any value);
[__intrinsic(bit_cast)] [__restated] T reinterpret<T>(__Any value);
[__intrinsic(saturate_cast)] T saturate_cast<T>(__Any value);
[__intrinsic(address)] __Pointer __getAddress(__Any place);
[__intrinsic(tuple)] [__restated] __Tuple makeTuple(__Rest values);
[__intrinsic(print)] void printf(String format, __Rest values);
[__intrinsic(fraction_bits)] int __fractionBits<T>();
[__intrinsic(select)] [__elementwise] T select<T : __Scalar>(bool condition, T ifTrue, T ifFalse);

[__elementwise] T __realCast<T : __BuiltinRealType, U : __BuiltinRealType>(U x) { return T(x); }
[__elementwise] T __intCast<T : __BuiltinArithmeticType, U : __BuiltinArithmeticType>(U x) { return T(x); }
[__elementwise] T __arithmetic_cast<T : __BuiltinArithmeticType, U : __BuiltinArithmeticType>(U x) { return T(x); }
T __slang_noop_cast<T, U>(U x) { return x; }
T __default<T>() { return {}; }
T NonUniformResourceIndex<T>(T index) { return index; }
T detach<T>(T value) { return value; }
void unused<T>(T value) { }

#define TYPE_TEST(name, test) bool name<T>() { return test; }
TYPE_TEST(__isFloat, T is __BuiltinFloatingPointType)
TYPE_TEST(__isHalf, T is half)
TYPE_TEST(__isBool, T is bool)
TYPE_TEST(__isInt, T is __BuiltinIntegerType)
TYPE_TEST(__isSignedInt, T is __BuiltinIntegerType && T is __BuiltinSignedArithmeticType)
TYPE_TEST(__isUnsignedInt, __isInt<T>() && !__isSignedInt<T>())
TYPE_TEST(__isVector, T is __Vector)
bool __type_equals<T, U>() { return T is U && U is T; }

T[N] makeArrayFromElement<T, let N : int>(T element)
{
    T result[N] = {};
    [unroll] for (int i = 0; i < N; i++) result[i] = element;
    return result;
}

Tuple<A, B> concat<each A, each B>(Tuple<A> first, Tuple<B> second)
{
    return makeTuple(expand each first, expand each second);
}

// Tuples compare lexicographically.
extension<each T> Tuple<T>
{
    bool equals(This other) { return __order(other) == 0; }
    bool lessThan(This other) { return __order(other) < 0; }
    bool lessThanOrEquals(This other) { return __order(other) <= 0; }

    int __order(This other)
    {
        int order = 0;
        expand order = order != 0 || each this == each other ? order : each this < each other ? -1 : 1;
        return order;
    }
}

// The checker implements `none` and the implicit conversion from `T`.
struct Optional<T>
{
    T value;
    bool hasValue = false;
}

struct Conditional<T, let present : bool>
{
    T __value = {};

    __implicit_conversion() __init(T value) { set(value); }
    [mutating] void set(T value) { __value = value; }

    Optional<T> get()
    {
        if (present)
            return __value;
        return none;
    }
}

[__elementwise] bool and(bool a, bool b) { return a & b; }
[__elementwise] bool or(bool a, bool b) { return a | b; }

bool any<T : __Scalar>(T x) { return bool(x); }
bool all<T : __Scalar>(T x) { return bool(x); }

#define FOLD_TRUTH(name, operation) \
    bool name<T, let N : int>(vector<T, N> x) \
    { \
        bool result = bool(x[0]); \
        [ForceUnroll] for (int i = 1; i < N; i++) result operation bool(x[i]); \
        return result; \
    } \
    bool name<T, let R : int, let C : int>(matrix<T, R, C> x) \
    { \
        bool result = name(x[0]); \
        [ForceUnroll] for (int i = 1; i < R; i++) result operation name(x[i]); \
        return result; \
    }
FOLD_TRUTH(any, |=)
FOLD_TRUTH(all, &=)

#define BIT_CAST(name, To, From) [__elementwise] To name(From x) { return bit_cast<To>(x); }
#define BIT_CASTS(name, To, A, B, C) BIT_CAST(name, To, A) BIT_CAST(name, To, B) BIT_CAST(name, To, C)
BIT_CASTS(asfloat, float, uint, int, float)
BIT_CASTS(asuint, uint, uint, int, float)
BIT_CASTS(asint, int, uint, int, float)
BIT_CASTS(asfloat16, half, uint16_t, int16_t, half)
BIT_CASTS(asuint16, uint16_t, uint16_t, int16_t, half)
BIT_CASTS(asint16, int16_t, uint16_t, int16_t, half)
[__elementwise] double asdouble(uint low, uint high) { return bit_cast<double>(uint2(low, high)); }

void asuint(double value, out uint low, out uint high)
{
    let words = bit_cast<uint2>(value);
    low = words.x;
    high = words.y;
}

[__elementwise] float f16tof32(uint bits) { return float(asfloat16(uint16_t(bits))); }
[__elementwise] float f16tof32(half x) { return float(x); }
[__elementwise] uint f32tof16(float x) { return uint(asuint16(half(x))); }
[__elementwise] half f32tof16_(float x) { return half(x); }

[__intrinsic(limit, 0)] T __lowest<T>();
[__intrinsic(limit, 1)] T __highest<T>();

extension<T : __BuiltinArithmeticType> T
{
    static const T minValue = __lowest<T>();
    static const T maxValue = __highest<T>();
    int toInt() { return int(this); }
    uint toUInt() { return uint(this); }
    int64_t toInt64() { return int64_t(this); }
    uint64_t toUInt64() { return uint64_t(this); }
    float toFloat() { return float(this); }
    static T getPi() { return T(3.14159265358979323846l); }
}

// The methods of IArithmetic, for scalars, vectors, small matrices and cooperative matrices.
extension<T : __Arithmetic> T
{
    T add(T other) { return this + other; }
    T sub(T other) { return this - other; }
    T mul(T other) { return this * other; }
    T div(T other) { return this / other; }
    T mod(T other) { return this % other; }
    T neg() { return -this; }
    T scale<S : __BuiltinFloatingPointType>(S factor) { return this * T(factor); }
}

extension<T : ILogical> T
{
    T bitAnd(T other) { return this & other; }
    T bitOr(T other) { return this | other; }
    T bitXor(T other) { return this ^ other; }
    T bitNot() { return ~this; }
    T shl(int amount) { return this << amount; }
    T shr(int amount) { return this >> amount; }
}

extension<T : __Scalar> T
{
    bool equals(T other) { return this == other; }
    bool lessThan(T other) { return this < other; }
    bool lessThanOrEquals(T other) { return this <= other; }
}

extension<T, let N : int> T[N] { int getCount() { return N; } }
extension<T, let N : int> vector<T, N> { int getCount() { return N; } }
