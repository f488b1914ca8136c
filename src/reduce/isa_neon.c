/* The kernels for NEON, which every arm64 processor has. */
#if defined(__aarch64__)

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VARIANT reduce_neon
#define VARIANT_NAME "neon"
#include "reduce/template/kernels.h"
#include "reduce/template/part.h"

/* The only non-temporal store takes a pair of registers, and has no intrinsic. */
INLINE void store_streamed(char *to, vec value) {
    vec *target = (void *)to;
    uint64x2_t words = (uint64x2_t)value;
    __asm__("stnp %d1, %d2, %0" : "=Q"(*target) : "w"(words), "w"(vget_high_u64(words)));
}

INLINE void fence_streamed(void) {
    __asm__ volatile("dmb ishst" : : : "memory");
}

INLINE vec unpack_16(vec packed) {
    return (vec)vmovl_u16(vget_low_u16((uint16x8_t)packed));
}

INLINE vec unpack_8(vec packed) {
    return (vec)vmovl_u8(vget_low_u8((uint8x16_t)packed));
}

INLINE vec pack_16(vec lanes) {
    return (vec)vuzp1q_u16((uint16x8_t)lanes, (uint16x8_t)lanes);
}

INLINE vec pack_8(vec lanes) {
    uint8x16_t words = (uint8x16_t)pack_16(lanes);
    return (vec)vuzp1q_u8(words, words);
}

INLINE vec widen_f16(vec packed) {
    return (vec)vcvt_f32_f16(vreinterpret_f16_u16(vget_low_u16((uint16x8_t)packed)));
}

INLINE vec narrow_f16(vec lanes) {
    uint16x4_t halves = vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)lanes));
    return (vec)vcombine_u16(halves, vdup_n_u16(0));
}

INLINE vec join_halves(vec low, vec high) {
    return (vec)vzip1q_u64((uint64x2_t)low, (uint64x2_t)high);
}

INLINE vec repeat_first(vec value) {
    return (vec)vdupq_laneq_u64((uint64x2_t)value, 0);
}

INLINE vec repeat_second(vec value) {
    return (vec)vdupq_laneq_u64((uint64x2_t)value, 1);
}

INLINE void unweave(vec two[2]) {
    uint32x4_t a = (uint32x4_t)two[0], b = (uint32x4_t)two[1];
    two[0] = (vec)vuzp1q_u32(a, b);
    two[1] = (vec)vuzp2q_u32(a, b);
}

INLINE void weave(vec two[2]) {
    uint32x4_t even = (uint32x4_t)two[0], odd = (uint32x4_t)two[1];
    two[0] = (vec)vzip1q_u32(even, odd);
    two[1] = (vec)vzip2q_u32(even, odd);
}

/* This kind of maximum passes a NaN on. */
INLINE bool any_nan(vec a, vec b, vec c, vec d) {
    return __builtin_isnan(vmaxvq_f32(vmaxq_f32(vmaxq_f32((float32x4_t)a, (float32x4_t)b),
                                                vmaxq_f32((float32x4_t)c, (float32x4_t)d))));
}

#endif
