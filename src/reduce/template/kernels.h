/* Makes the kernel of every pair of type and operation, and their table, which is named VARIANT. */
#ifndef ALLFOLD_REDUCE_TEMPLATE_KERNELS_H
#define ALLFOLD_REDUCE_TEMPLATE_KERNELS_H

#include "reduce/template/convert.h"
#include "reduce/template/copy.h"
#include "reduce/template/entry.h"
#include "reduce/template/operations.h"
#include "reduce/template/pairs.h"
#include "reduce/variant.h"

/* ---- Floating point ---- */

#define widen_f32 unchanged
#define narrow_f32 unchanged
#define widen_f64 unchanged
#define narrow_f64 unchanged

#define REAL_KERNEL(type, op, grade, bytes, wide, combine, divide)                                 \
    KERNEL(type##_##op, grade, true, bytes, sizeof(ACCUMULATOR_##wide), widen_##type,              \
           narrow_##type, settle_##wide, combine##_##wide, divide)

#define REAL_KERNELS(id, type, bytes, fraction, wide, sums, others)                                \
    REAL_KERNEL(type, sum, sums, bytes, wide, sum, undivided)                                      \
    REAL_KERNEL(type, avg, sums, bytes, wide, sum, divide_##wide)                                  \
    REAL_KERNEL(type, prod, others, bytes, wide, prod, undivided)                                  \
    REAL_KERNEL(type, min, others, bytes, wide, min, undivided)                                    \
    REAL_KERNEL(type, max, others, bytes, wide, max, undivided)

EACH_REAL(REAL_KERNELS)

#define REAL_ROW(id, type, ...)                                                                    \
    [ALLFOLD_##id] = {                                                                             \
        [ALLFOLD_SUM] = type##_sum, [ALLFOLD_PROD] = type##_prod, [ALLFOLD_MIN] = type##_min,      \
        [ALLFOLD_MAX] = type##_max, [ALLFOLD_AVG] = type##_avg,                                    \
    },

/* The elements that fill one vector once they are `growth` times as wide. */
INLINE vec load_narrow(const char *from, size_t growth) {
    return growth == 4 ? load_quarter(from) : growth == 2 ? load_half(from) : load_whole(from);
}

#define SCALER(id, name, bytes, fraction, wide, ...)                                               \
    static void name##_scale(const char *from, char *to, size_t count, const double *factor) {     \
        ACCUMULATOR_##wide by = (ACCUMULATOR_##wide) * factor;                                     \
        enum { LANES = VECTOR_BYTES / sizeof by, GROWTH = sizeof by / (bytes) };                   \
        _Pragma("GCC unroll 4") for (; count >= LANES;                                             \
                                     count -= LANES, from += LANES * (bytes), to += VECTOR_BYTES)  \
            store_whole(to, (vec)((vec_##wide)widen_##name(load_narrow(from, GROWTH)) * by));      \
        if (count)                                                                                 \
            store_part(to, (vec)((vec_##wide)widen_##name(load_part(from, count * (bytes))) * by), \
                       count * sizeof by);                                                         \
    }

EACH_REAL(SCALER)

#define SCALER_ROW(id, name, ...) [ALLFOLD_##id] = name##_scale,

/* ---- Integers ---- */

#define EXACT_KERNEL(name, grade, bytes, settle, combine, divide)                                  \
    KERNEL(name, grade, false, bytes, bytes, unchanged, unchanged, settle, combine, divide)

EXACT_KERNEL(bytes_band, UNROLLED, 1, unchanged, band, undivided)
EXACT_KERNEL(bytes_bor, UNROLLED, 1, unchanged, bor, undivided)
EXACT_KERNEL(bytes_bxor, UNROLLED, 1, unchanged, bxor, undivided)

#define BITWISE_KERNEL(type, op, bytes)                                                            \
    static void type##_##op(const reduce_args *args) {                                             \
        reduce_args bytewise = *args;                                                              \
        bytewise.count *= (bytes);                                                                 \
        bytes_##op(&bytewise);                                                                     \
    }

/* Those to which the sign makes no difference. */
#define WIDTH_KERNELS(bits, bytes, sums, logic)                                                    \
    EXACT_KERNEL(u##bits##_sum, sums, bytes, unchanged, sum_u##bits, undivided)                    \
    EXACT_KERNEL(u##bits##_prod, PLAIN, bytes, unchanged, prod_u##bits, undivided)                 \
    EXACT_KERNEL(u##bits##_land, logic, bytes, truth_u##bits, land_u##bits, undivided)             \
    EXACT_KERNEL(u##bits##_lor, logic, bytes, truth_u##bits, bor, undivided)                       \
    EXACT_KERNEL(u##bits##_lxor, logic, bytes, truth_u##bits, lxor_u##bits, undivided)             \
    BITWISE_KERNEL(u##bits, band, bytes)                                                           \
    BITWISE_KERNEL(u##bits, bor, bytes)                                                            \
    BITWISE_KERNEL(u##bits, bxor, bytes)

WIDTH_KERNELS(8, 1, UNROLLED, UNROLLED)
WIDTH_KERNELS(16, 2, UNROLLED, PLAIN)
WIDTH_KERNELS(32, 4, TUNED, PLAIN)
WIDTH_KERNELS(64, 8, TUNED, PLAIN)

#define INTEGER_KERNELS(id, name, type, twin)                                                      \
    EXACT_KERNEL(name##_min, UNROLLED, sizeof(type), unchanged, min_##name, undivided)             \
    EXACT_KERNEL(name##_max, UNROLLED, sizeof(type), unchanged, max_##name, undivided)             \
    KERNEL(name##_avg, PLAIN, true, sizeof(type), sizeof(type), unchanged, unchanged, unchanged,   \
           sum_##twin, divide_##name)

EACH_INTEGER(INTEGER_KERNELS)

#define INTEGER_ROW(id, name, type, twin)                                                          \
    [ALLFOLD_##id] = {                                                                             \
        [ALLFOLD_SUM] = twin##_sum, [ALLFOLD_PROD] = twin##_prod, [ALLFOLD_MIN] = name##_min,      \
        [ALLFOLD_MAX] = name##_max, [ALLFOLD_AVG] = name##_avg,   [ALLFOLD_BAND] = twin##_band,    \
        [ALLFOLD_BOR] = twin##_bor, [ALLFOLD_BXOR] = twin##_bxor, [ALLFOLD_LAND] = twin##_land,    \
        [ALLFOLD_LOR] = twin##_lor, [ALLFOLD_LXOR] = twin##_lxor,                                  \
    },

#define BOOL_ROW                                                                                   \
    {                                                                                              \
        [ALLFOLD_SUM] = u8_lor, [ALLFOLD_PROD] = u8_land, [ALLFOLD_MIN] = u8_land,                 \
        [ALLFOLD_MAX] = u8_lor, [ALLFOLD_BAND] = u8_land, [ALLFOLD_BOR] = u8_lor,                  \
        [ALLFOLD_BXOR] = u8_lxor, [ALLFOLD_LAND] = u8_land, [ALLFOLD_LOR] = u8_lor,                \
        [ALLFOLD_LXOR] = u8_lxor,                                                                  \
    }

/* ---- Value-index pairs ---- */

#define PAIR_KERNELS(id, type, value, bytes)                                                       \
    EXACT_KERNEL(type##_minloc, PLAIN, PAIR_BYTES(bytes), settle_##type, minloc_##type, undivided) \
    EXACT_KERNEL(type##_maxloc, PLAIN, PAIR_BYTES(bytes), settle_##type, maxloc_##type, undivided)

EACH_PAIR(PAIR_KERNELS)

#define PAIR_ROW(id, type, ...)                                                                    \
    [ALLFOLD_##id] = {[ALLFOLD_MINLOC] = type##_minloc, [ALLFOLD_MAXLOC] = type##_maxloc},

const reduce_variant VARIANT = {
    VARIANT_NAME,
    copy,
    {EACH_REAL(SCALER_ROW)},
    {[ALLFOLD_BOOL] = BOOL_ROW, EACH_INTEGER(INTEGER_ROW) EACH_REAL(REAL_ROW) EACH_PAIR(PAIR_ROW)},
};

#endif
