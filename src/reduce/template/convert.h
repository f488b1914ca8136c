/* Conversions between the narrow floating-point types and f32. */
#ifndef ALLFOLD_REDUCE_TEMPLATE_CONVERT_H
#define ALLFOLD_REDUCE_TEMPLATE_CONVERT_H

#include "reduce/template/vector.h"

enum {
    F32_FRACTION_BITS = 23,
    F32_BIAS = 127,
    F32_MAGNITUDE = 0x7fffffff,
    F32_INFINITY = 0x7f800000,
    F32_NAN = 0x7fc00000,
};

typedef struct minifloat {
    int bits;
    int fraction_bits;
    int bias;
    int32_t largest;  /* the code of the largest finite value */
    int32_t overflow; /* the code that anything larger becomes */
    uint32_t nan;
} minifloat;

#define FORMAT_F16 ((minifloat){16, 10, 15, 0x7bff, 0x7c00, 0x7e00})
#define FORMAT_E4M3 ((minifloat){8, 3, 7, 0x7e, 0x7e, 0x7f})
#define FORMAT_E5M2 ((minifloat){8, 2, 15, 0x7b, 0x7b, 0x7e})

/* The bits of the f32 that is 2 to this power. */
INLINE uint32_t power_of_two(int exponent) {
    return (uint32_t)(exponent + F32_BIAS) << F32_FRACTION_BITS;
}

INLINE vec shift_to_nearest_even(vec value, int shift) {
    return (value + ((1U << (shift - 1)) - 1) + (value >> shift & 1)) >> shift;
}

/* A subnormal is read as if it had a leading one, which a subtraction then takes away. That keeps
 * f32 subnormals, which are slow on some processors, out of the conversion. */
INLINE vec decode(vec code, minifloat format) {
    vec magnitude = code & ((1U << (format.bits - 1)) - 1);
    vec sign = (code ^ magnitude) << (32 - format.bits);
    vec shifted = magnitude << (F32_FRACTION_BITS - format.fraction_bits);
    vec least_normal = splat_32(power_of_two(1 - format.bias));

    vec normal = shifted + power_of_two(-format.bias);
    vec subnormal = (vec)((vec_f32)(shifted + least_normal) - (vec_f32)least_normal);
    vec is_subnormal = (vec)((vec_i32)magnitude < (1 << format.fraction_bits));
    vec is_special = (vec)((vec_i32)magnitude > format.largest);
    return sign | blend(is_subnormal, subnormal, normal) | (is_special & F32_INFINITY);
}

/* A subnormal is rounded by adding it to a number whose last place is the format's least value. */
INLINE vec encode(vec value, minifloat format) {
    int dropped = F32_FRACTION_BITS - format.fraction_bits;
    vec magnitude = value & F32_MAGNITUDE;
    vec sign = (value ^ magnitude) >> (32 - format.bits);
    vec anchor = splat_32(power_of_two(1 - format.bias + dropped));

    vec normal = shift_to_nearest_even(magnitude - power_of_two(-format.bias), dropped);
    vec subnormal = (vec)((vec_f32)magnitude + (vec_f32)anchor) - anchor;
    vec is_subnormal = (vec)((vec_i32)magnitude < (int32_t)power_of_two(1 - format.bias));
    vec code = blend(is_subnormal, subnormal, normal);
    code = blend((vec)((vec_i32)code > format.overflow), splat_32((uint32_t)format.overflow), code);
    return blend((vec)((vec_i32)magnitude > F32_INFINITY), splat_32(format.nan), sign | code);
}

INLINE vec widen_bf16(vec packed) {
    return unpack_16(packed) << 16;
}

/* The only NaN that gets here is the canonical one, which this rounding leaves as it is. */
INLINE vec narrow_bf16(vec lanes) {
    return pack_16(shift_to_nearest_even(lanes, 16));
}

/* A whole vector of bf16 widens with no shuffle if its even and odd elements go separate ways. */
INLINE void widen_woven_bf16(vec packed, vec two[2]) {
    two[0] = packed << 16;
    two[1] = packed & 0xffff0000;
}

/* Rounds in 16-bit lanes, all elements at once. An odd last bit tips a tie upwards. */
INLINE vec narrow_woven_bf16(const vec two[2]) {
    vec_u16 kept = (vec_u16)(two[0] >> 16 | (two[1] & 0xffff0000));
    vec_u16 dropped = (vec_u16)((two[0] & 0xffff) | two[1] << 16);
    return (vec)(kept - (vec_u16)((dropped | (kept & 1)) > 0x8000));
}

/* With a zero put after its sign, an e4m3 reads as an f16 that is 256 times too small. */
INLINE vec widen_f8e4m3(vec packed) {
    vec_i16 codes = (vec_i16)unpack_8(packed);
    vec_i16 halves = (vec_i16)((vec_u16)(codes + (codes & 0x80)) << 7) | ((codes & 0x7f) == 0x7f);
    return (vec)((vec_f32)widen_f16((vec)halves) * 256);
}

INLINE vec narrow_f8e4m3(vec lanes) {
    return pack_8(encode(lanes, FORMAT_E4M3));
}

/* e5m2 is the high byte of an f16. */
INLINE vec widen_f8e5m2(vec packed) {
    return widen_f16((vec)((vec_u16)unpack_8(packed) << 8));
}

INLINE vec narrow_f8e5m2(vec lanes) {
    return pack_8(encode(lanes, FORMAT_E5M2));
}

#endif
