/* minloc and maxloc on vectors of value-index pairs, by integer keys in which the lowest wins. */
#ifndef ALLFOLD_REDUCE_TEMPLATE_PAIRS_H
#define ALLFOLD_REDUCE_TEMPLATE_PAIRS_H

#include "reduce/reduce.h"
#include "reduce/template/operations.h"
#include "reduce/template/vector.h"

/* A pair's value and index, in the high bits of each 64-bit lane that the pair covers. */
typedef struct pair_fields {
    vec_i64 value, index;
} pair_fields;

INLINE pair_fields split(vec pairs, int value_bytes) {
    vec_u64 lanes = (vec_u64)pairs;
    if (value_bytes == 8)
        return (pair_fields){(vec_i64)repeat_first(pairs),
                             (vec_i64)((vec_u64)repeat_second(pairs) << 32)};
    return (pair_fields){(vec_i64)(lanes << (64 - 8 * value_bytes)), (vec_i64)(lanes >> 32 << 32)};
}

INLINE pair_fields integer_key(pair_fields pair, bool descending) {
    return (pair_fields){descending ? ~pair.value : pair.value, pair.index};
}

/* Flipping the magnitude of a negative float orders it as an integer, with -0 below +0. Every NaN
 * gets the one key that no number has, the lowest. */
INLINE pair_fields float_key(pair_fields pair, int64_t infinity, bool descending) {
    vec is_nan = (vec)((pair.value & INT64_MAX) > infinity);
    pair.value ^= (vec_i64)(pair.value < 0) & INT64_MAX;
    pair = integer_key(pair, descending);
    pair.value = (vec_i64)blend(is_nan, splat_64((uint64_t)INT64_MIN), (vec)pair.value);
    return pair;
}

#define IS_UNSIGNED(id, name, type, twin) || (dtype == ALLFOLD_##id && (type)-1 > 0)
INLINE bool is_unsigned(allfold_dtype dtype) {
    return false EACH_INTEGER(IS_UNSIGNED);
}

/* Of a value that is an integer, an f32 or an f64. */
INLINE pair_fields pair_key(vec pairs, allfold_dtype value, int value_bytes, bool descending) {
    pair_fields pair = split(pairs, value_bytes);
    if (value == ALLFOLD_F32)
        return float_key(pair, (int64_t)F32_INFINITY << 32, descending);
    if (value == ALLFOLD_F64)
        return float_key(pair, F64_INFINITY, descending);
    if (is_unsigned(value))
        pair.value ^= INT64_MIN;
    return integer_key(pair, descending);
}

INLINE vec wins(pair_fields a, pair_fields b) {
    return (vec)(a.value < b.value) | ((vec)(a.value == b.value) & (vec)(a.index < b.index));
}

/* ---- The canonical form: zero padding, one NaN ---- */

INLINE vec splat_128(uint64_t first, uint64_t second) {
    static const uint64_t odd_lanes[8] = {0, UINT64_MAX, 0, UINT64_MAX,
                                          0, UINT64_MAX, 0, UINT64_MAX};
    return blend(load_whole((const char *)odd_lanes), splat_64(second), splat_64(first));
}

INLINE vec settle_pairs(vec pairs, allfold_dtype value, int value_bytes) {
    if (value_bytes == 8)
        pairs &= splat_128(UINT64_MAX, UINT32_MAX);
    else if (value_bytes < 4)
        pairs &= splat_64(UINT64_MAX << 32 | ((1U << 8 * value_bytes) - 1));
    if (value == ALLFOLD_F32)
        return blend((vec)((vec_i32)(pairs & splat_64(F32_MAGNITUDE)) > F32_INFINITY),
                     splat_32(F32_NAN), pairs);
    if (value == ALLFOLD_F64)
        return blend((vec)((vec_i64)(pairs & splat_128(INT64_MAX, 0)) > F64_INFINITY),
                     splat_64(F64_NAN), pairs);
    return pairs;
}

/* ---- For each type ---- */

#define IS_INTEGER(id, ...) | 1ULL << ALLFOLD_##id
#define PAIR_VALUES (1ULL << ALLFOLD_F32 | 1ULL << ALLFOLD_F64 EACH_INTEGER(IS_INTEGER))

#define PAIR_OPERATIONS(id, type, value, bytes)                                                    \
    INLINE pair_fields key_##type(vec pairs, bool descending) {                                    \
        return pair_key(pairs, ALLFOLD_##value, bytes, descending);                                \
    }                                                                                              \
    INLINE vec minloc_##type(vec a, vec b) {                                                       \
        return blend(wins(key_##type(b, false), key_##type(a, false)), b, a);                      \
    }                                                                                              \
    INLINE vec maxloc_##type(vec a, vec b) {                                                       \
        return blend(wins(key_##type(b, true), key_##type(a, true)), b, a);                        \
    }                                                                                              \
    INLINE vec settle_##type(vec pairs) {                                                          \
        _Static_assert(PAIR_VALUES >> ALLFOLD_##value & 1,                                         \
                       "pair_key and settle_pairs lack " #value);                                  \
        return settle_pairs(pairs, ALLFOLD_##value, bytes);                                        \
    }

EACH_PAIR(PAIR_OPERATIONS)

#endif
