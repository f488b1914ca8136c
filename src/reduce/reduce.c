/* The tables of data types and operations, and the look-up of a kernel for a pair of them. */
#include "reduce/reduce.h"

#include <stdatomic.h>

#include "base/status.h"
#include "base/text.h"
#include "base/util.h"
#include "reduce/scaled.h"
#include "reduce/user.h"

#define INTEGER(id, name, type, twin) [ALLFOLD_##id] = {#name, sizeof(type), sizeof(type)},
#define REAL(id, name, bytes, fraction, wide, ...)                                                 \
    [ALLFOLD_##id] = {#name, bytes, sizeof(ACCUMULATOR_##wide)},
#define PAIR(id, name, value, bytes) [ALLFOLD_##id] = {#name, PAIR_BYTES(bytes), PAIR_BYTES(bytes)},

static const struct {
    const char *name;
    uint8_t element_bytes;
    uint8_t partial_bytes;
} dtypes[DTYPE_COUNT] = {[ALLFOLD_BOOL] = {"bool", 1, 1},
                         EACH_INTEGER(INTEGER) EACH_REAL(REAL) EACH_PAIR(PAIR)};

static const char *const op_names[OP_COUNT] = {
    [ALLFOLD_SUM] = "sum",       [ALLFOLD_PROD] = "prod", [ALLFOLD_MIN] = "min",
    [ALLFOLD_MAX] = "max",       [ALLFOLD_AVG] = "avg",   [ALLFOLD_BAND] = "band",
    [ALLFOLD_BOR] = "bor",       [ALLFOLD_BXOR] = "bxor", [ALLFOLD_LAND] = "land",
    [ALLFOLD_LOR] = "lor",       [ALLFOLD_LXOR] = "lxor", [ALLFOLD_MINLOC] = "minloc",
    [ALLFOLD_MAXLOC] = "maxloc",
};

/* A switch, so that the compiler names a type of allfold.h that lacks a row. */
static bool is_dtype(allfold_dtype dtype) {
#define CASE(id, ...) case ALLFOLD_##id:
    switch (dtype) {
        EACH_DTYPE(CASE)
        return true;
    }
    return false;
}

static bool is_op(allfold_op op) {
    return (unsigned)op < OP_COUNT;
}

const char *allfold_dtype_name(allfold_dtype dtype) {
    return is_dtype(dtype) ? dtypes[dtype].name : NULL;
}

size_t allfold_dtype_size(allfold_dtype dtype) {
    return is_dtype(dtype) ? dtypes[dtype].element_bytes : 0;
}

const char *allfold_op_name(allfold_op op) {
    return is_op(op) ? op_names[op] : user_op_name(op);
}

/* Relaxed accesses do: threads that race store the same pointer, and it points to constants. */
static const reduce_variant *_Atomic chosen;

__attribute__((cold, noinline)) static const reduce_variant *choose(void) {
    const reduce_variant *usable[REDUCE_MAX_VARIANTS];
    reduce_variants(usable);
    atomic_store_explicit(&chosen, usable[0], memory_order_relaxed);
    return usable[0];
}

static inline const reduce_variant *fastest(void) {
    const reduce_variant *variant = atomic_load_explicit(&chosen, memory_order_relaxed);
    return LIKELY(variant) ? variant : choose();
}

__attribute__((noinline)) static allfold_status find_other(allfold_dtype dtype, allfold_op op,
                                                           reducer *found) {
    if (!is_dtype(dtype))
        return error_set(ALLFOLD_ERR_ARGUMENT, "%d is not a data type", (int)dtype);
    if (user_op_find(op, dtypes[dtype].element_bytes, found))
        return ALLFOLD_OK;
    if (op >= ALLFOLD_FIRST_USER_OP && op <= ALLFOLD_LAST_USER_OP)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "%d is not an operation: it was never created, or has been destroyed",
                         (int)op);

    text taken = {0};
    for (int other = 0; other < OP_COUNT; other++)
        if (fastest()->kernels[dtype][other])
            text_add(&taken, "%s%s", taken.length ? ", " : "", op_names[other]);
    if (!is_op(op))
        return error_set(ALLFOLD_ERR_ARGUMENT, "%d is not an operation; %s takes %s", (int)op,
                         dtypes[dtype].name, taken.chars);
    return error_set(ALLFOLD_ERR_ARGUMENT, "%s is not defined on %s, which takes %s", op_names[op],
                     dtypes[dtype].name, taken.chars);
}

allfold_status reduce_find(allfold_dtype dtype, allfold_op op, reducer *found) {
    reduce_kernel kernel = is_dtype(dtype) && is_op(op) ? fastest()->kernels[dtype][op] : NULL;
    if (UNLIKELY(!kernel))
        return find_other(dtype, op, found);
    *found = (reducer){.kernel = kernel,
                       .element_bytes = dtypes[dtype].element_bytes,
                       .partial_bytes = dtypes[dtype].partial_bytes,
                       .group = 1};
    return ALLFOLD_OK;
}

static void scaled_kernel(const reduce_args *args) {
    scaled_reduce(fastest(), args, args->context->scale, 1);
}

allfold_status reduce_find_scaled(allfold_dtype dtype, allfold_op op, reducer *found) {
    reducer plain = {0};
    TRY(reduce_find(dtype, op, &plain));
    if (plain.user)
        return error_set(ALLFOLD_ERR_ARGUMENT, "%s is a user's operation, and so takes no scale",
                         user_op_name(op));
    if (!fastest()->scalers[dtype])
        return error_set(ALLFOLD_ERR_ARGUMENT, "%s takes no scale; only floating-point types do",
                         dtypes[dtype].name);
    *found = plain;
    found->kernel = scaled_kernel;
    return ALLFOLD_OK;
}

/* A product soon leaves the range of a narrow type, and a sum of fp8 would keep too few bits. */
bool reduce_may_round(allfold_dtype dtype, allfold_op op) {
    if (!is_dtype(dtype) || dtypes[dtype].partial_bytes == dtypes[dtype].element_bytes)
        return false;
    return op == ALLFOLD_MIN || op == ALLFOLD_MAX ||
           ((op == ALLFOLD_SUM || op == ALLFOLD_AVG) && dtypes[dtype].element_bytes > 1);
}

/* An average of f16 must not overflow on its way. A power of two costs no precision, and bf16 has
 * the accumulator's range. */
int reduce_rounded_divisor(allfold_dtype dtype, allfold_op op, int ranks) {
    int divisor = 1;
    while (dtype == ALLFOLD_F16 && op == ALLFOLD_AVG && divisor < ranks)
        divisor *= 2;
    return divisor;
}

static void average(const reduce_args *given, double scale) {
    reduce_args args = *given;
    int divisor = reduce_rounded_divisor(args.context->dtype, ALLFOLD_AVG, args.ranks);
    args.ranks = args.rounds ? divisor : args.ranks;
    if (scale != 1 || (args.rounded && divisor > 1))
        scaled_reduce(fastest(), &args, scale, divisor);
    else
        fastest()->kernels[args.context->dtype][ALLFOLD_AVG](&args);
}

static void average_kernel(const reduce_args *args) {
    average(args, 1);
}

static void scaled_average_kernel(const reduce_args *args) {
    average(args, args->context->scale);
}

bool reduce_allow_rounded(allfold_op op, reducer *found) {
    if (op == ALLFOLD_AVG)
        found->kernel = found->kernel == scaled_kernel ? scaled_average_kernel : average_kernel;
    return op == ALLFOLD_AVG;
}

reduce_kernel reduce_find_copy(void) {
    return fastest()->copy;
}
