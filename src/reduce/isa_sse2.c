/* The kernels for SSE2, which every x86-64 processor has. */
#if defined(__x86_64__)

#include <emmintrin.h>

#define VECTOR_BYTES 16
#define VARIANT reduce_sse2
#define VARIANT_NAME "sse2"
#include "reduce/template/kernels.h"
#include "reduce/template/part.h"

INLINE void store_streamed(char *to, vec value) {
    _mm_stream_si128((void *)to, (__m128i)value);
}

INLINE void fence_streamed(void) {
    _mm_sfence();
}

INLINE vec unpack_16(vec packed) {
    return (vec)_mm_unpacklo_epi16((__m128i)packed, _mm_setzero_si128());
}

INLINE vec unpack_8(vec packed) {
    return (vec)_mm_unpacklo_epi8((__m128i)packed, _mm_setzero_si128());
}

/* SSE2 packs 32-bit lanes only with signed saturation, so the sign is extended first. */
INLINE vec pack_16(vec lanes) {
    __m128i extended = (__m128i)((vec_i32)(lanes << 16) >> 16);
    return (vec)_mm_packs_epi32(extended, extended);
}

INLINE vec pack_8(vec lanes) {
    __m128i words = _mm_packs_epi32((__m128i)lanes, (__m128i)lanes);
    return (vec)_mm_packus_epi16(words, words);
}

OUT_OF_LINE vec decode_f16(vec packed) {
    return decode(unpack_16(packed), FORMAT_F16);
}

OUT_OF_LINE vec encode_f16(vec lanes) {
    return pack_16(encode(lanes, FORMAT_F16));
}

INLINE vec widen_f16(vec packed) {
    return decode_f16(packed);
}

INLINE vec narrow_f16(vec lanes) {
    return encode_f16(lanes);
}

INLINE vec join_halves(vec low, vec high) {
    return (vec)_mm_unpacklo_epi64((__m128i)low, (__m128i)high);
}

INLINE vec repeat_first(vec value) {
    return (vec)_mm_unpacklo_epi64((__m128i)value, (__m128i)value);
}

INLINE vec repeat_second(vec value) {
    return (vec)_mm_unpackhi_epi64((__m128i)value, (__m128i)value);
}

INLINE void unweave(vec two[2]) {
    __m128 a = (__m128)two[0], b = (__m128)two[1];
    two[0] = (vec)_mm_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0));
    two[1] = (vec)_mm_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1));
}

INLINE void weave(vec two[2]) {
    __m128i even = (__m128i)two[0], odd = (__m128i)two[1];
    two[0] = (vec)_mm_unpacklo_epi32(even, odd);
    two[1] = (vec)_mm_unpackhi_epi32(even, odd);
}

INLINE bool any_nan(vec a, vec b, vec c, vec d) {
    return _mm_movemask_ps(
        _mm_or_ps(_mm_cmpunord_ps((__m128)a, (__m128)b), _mm_cmpunord_ps((__m128)c, (__m128)d)));
}

#endif
