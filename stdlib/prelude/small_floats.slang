// BFloat16 and the 8-bit floats as plain integers, for targets that lack the types.

float __decodeFloat<T : __SmallFloat>(uint bits)
{
    if (sizeof(T) == 2)
        return asfloat(bits << 16);
    let fraction = __fractionBits<T>();
    let bias = (1 << 6 - fraction) - 1;
    let magnitude = bits & 0x7F;
    float value = asfloat((magnitude << 23 - fraction) + (127 - bias << 23));
    if (magnitude >> fraction == 0)
        value = float(magnitude) * __makePowerOfTwo<float>(1 - bias - fraction);
    if (magnitude >= (fraction == 3 ? 0x7F : 0x7C))
        value = asfloat(magnitude == 0x7C ? 0x7F800000 : 0x7FC00000);
    return asfloat(asuint(value) | (bits & 0x80) << 24);
}

// Rounds to nearest, ties to even. Overflow gives infinity, or NaN in E4M3, which has none.
uint __encodeFloat<T : __SmallFloat>(float value)
{
    let fraction = __fractionBits<T>();
    let dropped = 23 - fraction;
    let magnitude = asuint(value) & 0x7FFFFFFF;
    let sign = asuint(value) >> 31 << 8 * sizeof(T) - 1;
    uint bits = magnitude + (1 << dropped - 1) - 1 + (magnitude >> dropped & 1) >> dropped;
    if (sizeof(T) == 2)
        return sign | (magnitude > 0x7F800000 ? 0x7FC0 : bits);
    let bias = (1 << 6 - fraction) - 1;
    if (abs(value) < __makePowerOfTwo<float>(1 - bias))
        bits = uint(round(abs(value) * __makePowerOfTwo<float>(bias - 1 + fraction)));
    else
        bits = min(bits - (127 - bias << fraction), fraction == 3 ? 0x7F : 0x7C);
    return sign | (magnitude > 0x7F800000 ? 0x7F : bits);
}
