// Mathematics. Each `[__elementwise]` function also applies to every element of a vector or a matrix.

#define FLOAT T : __BuiltinFloatingPointType
#define NUMBER T : __BuiltinArithmeticType
#define INTEGER T : __BuiltinIntegerType
#define SPREAD [__elementwise] [__on_vectors]
#define UNARY(name) [__intrinsic(name)] [__elementwise] T name<FLOAT>(T x);

UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(sqrt) UNARY(rsqrt)
UNARY(exp) UNARY(exp2) UNARY(log) UNARY(log2)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)

[__intrinsic(pow)] [__elementwise] T pow<FLOAT>(T x, T y);
[__intrinsic(atan2)] [__elementwise] T atan2<FLOAT>(T y, T x);
[__intrinsic(rem)] [__elementwise] T fmod<FLOAT>(T x, T y);
[__intrinsic(fma)] [__elementwise] T fma<FLOAT>(T a, T b, T c);
[__intrinsic(isnan)] [__elementwise] bool isnan<FLOAT>(T x);
[__intrinsic(isinf)] [__elementwise] bool isinf<FLOAT>(T x);
[__intrinsic(abs)] [__elementwise] T abs<NUMBER>(T x);
[__intrinsic(min)] [__elementwise] T min<NUMBER>(T a, T b);
[__intrinsic(max)] [__elementwise] T max<NUMBER>(T a, T b);
[__intrinsic(abs)] [__elementwise] T fabs<FLOAT>(T x);
[__intrinsic(min)] [__elementwise] T fmin<FLOAT>(T a, T b);
[__intrinsic(max)] [__elementwise] T fmax<FLOAT>(T a, T b);
[__intrinsic(round)] [__elementwise] T rint<FLOAT>(T x);

SPREAD T min3<NUMBER>(T a, T b, T c) { return min(min(a, b), c); }
SPREAD T max3<NUMBER>(T a, T b, T c) { return max(max(a, b), c); }
SPREAD T median3<NUMBER>(T a, T b, T c) { return max(min(a, b), min(max(a, b), c)); }
SPREAD T clamp<NUMBER>(T x, T low, T high) { return min(max(x, low), high); }
SPREAD T mad<NUMBER>(T a, T b, T c) { return a * b + c; }
[__elementwise] int sign<NUMBER>(T x) { return int(x > T(0)) - int(x < T(0)); }
[__elementwise] bool isfinite<FLOAT>(T x) { return !(isnan(x) | isinf(x)); }
SPREAD T saturate<FLOAT>(T x) { return clamp(x, T(0), T(1)); }
SPREAD T frac<FLOAT>(T x) { return x - floor(x); }
SPREAD T fract<FLOAT>(T x) { return frac(x); }
SPREAD T rcp<FLOAT>(T x) { return T(1) / x; }
SPREAD T lerp<FLOAT>(T a, T b, T t) { return a * (T(1) - t) + b * t; }
[__elementwise] T step<FLOAT>(T edge, T x) { return x >= edge ? T(1) : T(0); }
SPREAD T log10<FLOAT>(T x) { return log2(x) * T(0.30102999566398120l); }
SPREAD T exp10<FLOAT>(T x) { return exp2(x * T(3.3219280948873623l)); }
SPREAD T degrees<FLOAT>(T x) { return x * T(57.295779513082321l); }
SPREAD T radians<FLOAT>(T x) { return x * T(0.017453292519943296l); }
SPREAD T fdim<FLOAT>(T a, T b) { return max(a - b, T(0)); }
SPREAD T fmin3<FLOAT>(T a, T b, T c) { return min3(a, b, c); }
SPREAD T fmax3<FLOAT>(T a, T b, T c) { return max3(a, b, c); }
SPREAD T fmedian3<FLOAT>(T a, T b, T c) { return median3(a, b, c); }
SPREAD T divide<FLOAT>(T a, T b) { return a / b; }
SPREAD T powr<FLOAT>(T x, T y) { return pow(x, y); }
[__elementwise] T sinpi<FLOAT>(T x) { return sin(x * T.getPi()); }
[__elementwise] T cospi<FLOAT>(T x) { return cos(x * T.getPi()); }
[__elementwise] T tanpi<FLOAT>(T x) { return tan(x * T.getPi()); }

T min<T : __Struct>(T a, T b) { return b < a ? b : a; }
T max<T : __Struct>(T a, T b) { return a < b ? b : a; }

SPREAD T smoothstep<FLOAT>(T low, T high, T x)
{
    let t = saturate((x - low) / (high - low));
    return t * t * (T(3) - T(2) * t);
}

[__elementwise] T copysign<FLOAT>(T magnitude, T sign)
{
    let negative = sizeof(T) == 8 ? bit_cast<int64_t>(double(sign)) < 0 : asint(float(sign)) < 0;
    return negative ? -abs(magnitude) : abs(magnitude);
}

// Incrementing a float's bit pattern gives the next value away from zero.
#define NEXT_AFTER(T, Bits) \
    [__elementwise] T nextafter(T x, T towards) \
    { \
        let bits = bit_cast<Bits>(x); \
        let sign = Bits(1) << 8 * sizeof(T) - 1; \
        let target = bit_cast<Bits>(towards); \
        let increases = (bits & sign) == (target & sign) & bits < target; \
        let next = (bits & ~sign) == Bits(0) ? target & sign | Bits(1) : increases ? bits + Bits(1) : bits - Bits(1); \
        let isEqual = bits == target | ((bits | target) & ~sign) == Bits(0); \
        return isnan(x) ? x : bit_cast<T>(isEqual | isnan(towards) ? target : next); \
    }
NEXT_AFTER(half, uint16_t) NEXT_AFTER(float, uint) NEXT_AFTER(double, uint64_t)

// Two to the power `exponent`, exactly, for exponents of normal numbers.
T __makePowerOfTwo<FLOAT>(int exponent)
{
    if (sizeof(T) == 8)
        return T(bit_cast<double>(int64_t(exponent + 1023) << 52));
    return T(asfloat((exponent + 127) << 23));
}

[__elementwise] T ldexp<FLOAT>(T x, T exponent) { return x * exp2(exponent); }

[__elementwise] T ldexp<FLOAT>(T x, int exponent)
{
    let maxExponent = sizeof(T) == 8 ? 1022 : 126;
    let first = clamp(exponent, -maxExponent, maxExponent);
    let second = clamp(exponent - first, -maxExponent, maxExponent);
    if (sizeof(T) == 8)
        return x * __makePowerOfTwo<T>(first) * __makePowerOfTwo<T>(second);
    return T(float(x) * __makePowerOfTwo<float>(first) * __makePowerOfTwo<float>(second));
}

T frexp<FLOAT>(T x, out int exponent)
{
    if (sizeof(T) == 8)
        exponent = int(bit_cast<uint64_t>(double(x)) >> 52 & 0x7FF) - 1022;
    else
        exponent = int(asuint(float(x)) >> 23 & 0xFF) - 126;
    exponent = x == T(0) ? 0 : exponent;
    return ldexp(x, -exponent);
}

vector<T, N> frexp<FLOAT, let N : int>(vector<T, N> x, out vector<int, N> exponent)
{
    var result = x;
    [ForceUnroll] for (int i = 0; i < N; i++) result[i] = frexp(x[i], exponent[i]);
    return result;
}

T modf<T : IFloat>(T x, out T whole)
{
    whole = trunc(x);
    return x - whole;
}

void sincos<T : IFloat>(T x, out T sine, out T cosine)
{
    sine = sin(x);
    cosine = cos(x);
}

// Bits

[__intrinsic(countbits)] uint __countBits(uint x);
[__intrinsic(reversebits)] uint __reverseBits(uint x);
[__intrinsic(highest_bit)] uint __highestBit(uint x);

uint __lowWord<INTEGER>(T x) { return sizeof(T) < 4 ? uint(x) & (1u << 8 * (sizeof(T) & 3)) - 1 : uint(x); }
uint __highWord<INTEGER>(T x) { return sizeof(T) == 8 ? uint(uint64_t(x) >> 32) : 0; }

[__elementwise] uint countbits<INTEGER>(T x) { return __countBits(__lowWord(x)) + __countBits(__highWord(x)); }

[__elementwise] T reversebits<INTEGER>(T x)
{
    if (sizeof(T) == 8)
        return T(uint64_t(__reverseBits(uint(x))) << 32 | __reverseBits(__highWord(x)));
    return T(__reverseBits(uint(x)) >> (32 - 8 * sizeof(T) & 31));
}

// For a negative number, the highest bit that is clear.
[__elementwise] uint firstbithigh<INTEGER>(T x)
{
    let bits = T.minValue < T(0) && x < T(0) ? ~x : x;
    return __highWord(bits) != 0 ? 32 + __highestBit(__highWord(bits)) : __highestBit(__lowWord(bits));
}

[__elementwise] uint firstbitlow<INTEGER>(T x)
{
    let lowest = x & -x;
    return __highWord(lowest) != 0 ? 32 + __highestBit(__highWord(lowest)) : __highestBit(__lowWord(lowest));
}

[__elementwise] T bitfieldExtract<INTEGER>(T x, uint offset, uint bits)
{
    let width = 8 * sizeof(T);
    return bits == 0 ? T(0) : x << width - offset - bits >> width - bits;
}

[__elementwise] T bitfieldInsert<INTEGER>(T base, T insert, uint offset, uint bits)
{
    let mask = bits == 0 ? T(0) : ~(~T(1) << bits - 1) << offset;
    return bits == 0 ? base : base & ~mask | insert << offset & mask;
}

uint dot4add_u8packed(uint a, uint b, uint sum) { return sum + dot(unpack_u8u32(a), unpack_u8u32(b)); }
int dot4add_i8packed(uint a, uint b, int sum) { return sum + dot(unpack_s8s32(a), unpack_s8s32(b)); }
float dot2add(half2 a, half2 b, float sum) { return sum + dot(float2(a), float2(b)); }
