// Small numbers packed into words.

uint packHalf2x16(float2 x) { return bit_cast<uint>(half2(x)); }
float2 unpackHalf2x16ToFloat(uint bits) { return float2(bit_cast<half2>(bits)); }
half2 unpackHalf2x16ToHalf(uint bits) { return bit_cast<half2>(bits); }

#define UNPACK(name, Result, Bytes) Result name(uint bits) { return Result(bit_cast<Bytes>(bits)); }
UNPACK(unpack_u8u32, uint4, uint8_t4)
UNPACK(unpack_s8s32, int4, int8_t4)
UNPACK(unpack_u8u16, uint16_t4, uint8_t4)
UNPACK(unpack_s8s16, int16_t4, int8_t4)
uint pack_u8(uint4 x) { return bit_cast<uint>(uint8_t4(x)); }
uint pack_s8(int4 x) { return bit_cast<uint>(int8_t4(x)); }
uint pack_clamp_u8(int4 x) { return bit_cast<uint>(saturate_cast<uint8_t>(x)); }
uint pack_clamp_s8(int4 x) { return bit_cast<uint>(saturate_cast<int8_t>(x)); }

UNPACK(unpackUint4x8ToUint32, uint4, uint8_t4)
UNPACK(unpackInt4x8ToInt32, int4, int8_t4)
UNPACK(unpackUint4x8ToUint16, uint16_t4, uint8_t4)
UNPACK(unpackInt4x8ToInt16, int16_t4, int8_t4)
uint packUint4x8(uint4 x) { return pack_u8(x); }
uint packInt4x8(int4 x) { return pack_s8(x); }
uint packUint4x8Clamp(int4 x) { return pack_clamp_u8(x); }
uint packInt4x8Clamp(int4 x) { return pack_clamp_s8(x); }

// Normalised integers (unorm and snorm).
#define NORMALISED(Name, T, N, lowest) \
    uint pack##Name(float##N x) { return bit_cast<uint>(T##N(round(clamp(x, lowest, 1.0) * T.maxValue))); } \
    float##N unpack##Name##ToFloat(uint bits) { return max(float##N(bit_cast<T##N>(bits)) / T.maxValue, lowest); } \
    half##N unpack##Name##ToHalf(uint bits) { return half##N(unpack##Name##ToFloat(bits)); }
NORMALISED(Unorm4x8, uint8_t, 4, 0.0)
NORMALISED(Snorm4x8, int8_t, 4, -1.0)
NORMALISED(Unorm2x16, uint16_t, 2, 0.0)
NORMALISED(Snorm2x16, int16_t, 2, -1.0)
