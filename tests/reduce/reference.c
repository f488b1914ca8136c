/* The defined result, by recursion over the sources and rounding in the C library. */
#include "reference.h"

#include <math.h>
#include <string.h>

const type_facts reference_types[] = {
    [ALLFOLD_I8] = {SIGNED, 1, 1, 1, 0, 0},        [ALLFOLD_U8] = {UNSIGNED, 1, 1, 1, 0, 0},
    [ALLFOLD_I16] = {SIGNED, 2, 2, 2, 0, 0},       [ALLFOLD_U16] = {UNSIGNED, 2, 2, 2, 0, 0},
    [ALLFOLD_I32] = {SIGNED, 4, 4, 4, 0, 0},       [ALLFOLD_U32] = {UNSIGNED, 4, 4, 4, 0, 0},
    [ALLFOLD_I64] = {SIGNED, 8, 8, 8, 0, 0},       [ALLFOLD_U64] = {UNSIGNED, 8, 8, 8, 0, 0},
    [ALLFOLD_F16] = {REAL, 2, 2, 4, 0, 10},        [ALLFOLD_BF16] = {REAL, 2, 2, 4, 0, 7},
    [ALLFOLD_F32] = {REAL, 4, 4, 4, 0, 23},        [ALLFOLD_F64] = {REAL, 8, 8, 8, 0, 52},
    [ALLFOLD_F8E4M3] = {REAL, 1, 1, 4, 0, 3},      [ALLFOLD_F8E5M2] = {REAL, 1, 1, 4, 0, 2},
    [ALLFOLD_BOOL] = {TRUTH, 1, 1, 1, 0, 0},       [ALLFOLD_I16_INDEX] = {SIGNED, 2, 8, 8, 4, 0},
    [ALLFOLD_I32_INDEX] = {SIGNED, 4, 8, 8, 4, 0}, [ALLFOLD_I64_INDEX] = {SIGNED, 8, 16, 16, 8, 0},
    [ALLFOLD_F32_INDEX] = {REAL, 4, 8, 8, 4, 23},  [ALLFOLD_F64_INDEX] = {REAL, 8, 16, 16, 8, 52},
};

_Static_assert(sizeof reference_types / sizeof *reference_types == DTYPE_COUNT,
               "a new type needs a row above: the reference takes nothing from the library");

bool reference_takes(allfold_dtype dtype, allfold_op op) {
    const type_facts *type = &reference_types[dtype];
    bool locates = op == ALLFOLD_MINLOC || op == ALLFOLD_MAXLOC;
    if (type->index_offset || locates)
        return type->index_offset && locates;
    if (type->kind == REAL)
        return op <= ALLFOLD_AVG;
    return type->kind != TRUTH || op != ALLFOLD_AVG;
}

/* ---- Narrow reals ---- */

static const struct {
    int bias;
    unsigned largest, nan;
} formats[DTYPE_COUNT] = {
    [ALLFOLD_F16] = {15, 0x7bff, 0x7e00},
    [ALLFOLD_BF16] = {127, 0x7f7f, 0x7fc0},
    [ALLFOLD_F8E4M3] = {7, 0x7e, 0x7f},
    [ALLFOLD_F8E5M2] = {15, 0x7b, 0x7e},
};

static unsigned sign_bit(allfold_dtype dtype) {
    return reference_types[dtype].value_bytes == 1 ? 0x80 : 0x8000;
}

float reference_widen(allfold_dtype dtype, unsigned code) {
    int bits = reference_types[dtype].fraction_bits;
    unsigned magnitude = code % sign_bit(dtype), one = 1U << bits;
    int exponent = (int)(magnitude / one);
    double value;
    if (magnitude > formats[dtype].largest)
        value = magnitude % one ? NAN : INFINITY;
    else if (exponent == 0)
        value = ldexp(magnitude, 1 - formats[dtype].bias - bits);
    else
        value = ldexp(one + magnitude % one, exponent - formats[dtype].bias - bits);
    return (float)(code >= sign_bit(dtype) ? -value : value);
}

static unsigned narrow(allfold_dtype dtype, double value) {
    if (isnan(value))
        return formats[dtype].nan;
    int bits = reference_types[dtype].fraction_bits, least = 1 - formats[dtype].bias;
    bool saturates = reference_types[dtype].value_bytes == 1;
    double code = formats[dtype].largest + !saturates;
    if (!isinf(value)) {
        int exponent = value == 0 || ilogb(value) < least ? least : ilogb(value);
        double units = nearbyint(ldexp(fabs(value), bits - exponent));
        code = fmin(code, ldexp(exponent - least, bits) + units);
    }
    return (unsigned)code + (signbit(value) ? sign_bit(dtype) : 0);
}

/* ---- One element ---- */

typedef struct element {
    uint64_t integer; /* extended by its sign */
    double real;
    int32_t index;
} element;

static uint64_t wrap(const type_facts *type, uint64_t integer) {
    if (type->value_bytes == 8)
        return integer;
    uint64_t range = UINT64_C(1) << 8 * type->value_bytes;
    integer %= range;
    return type->kind == SIGNED && integer >= range / 2 ? integer - range : integer;
}

static element read_element(allfold_dtype dtype, const char *from, bool partial) {
    const type_facts *type = &reference_types[dtype];
    element value = {0};
    float single;
    if (type->index_offset)
        memcpy(&value.index, from + type->index_offset, 4);
    memcpy(&value.integer, from, (size_t)type->value_bytes);
    if (type->kind != REAL) {
        value.integer = type->kind == TRUTH ? value.integer != 0 : wrap(type, value.integer);
    } else if (type->value_bytes == 8) {
        memcpy(&value.real, from, 8);
    } else if (type->value_bytes == 4 || partial) {
        memcpy(&single, from, 4);
        value.real = single;
    } else {
        value.real = reference_widen(dtype, (unsigned)value.integer);
    }
    return value;
}

static void write_element(allfold_dtype dtype, char *to, element value, bool final) {
    const type_facts *type = &reference_types[dtype];
    size_t bytes = (size_t)type->value_bytes;
    uint64_t bits = 0;
    float single = (float)value.real;
    if (type->kind != REAL) {
        bits = value.integer;
    } else if (bytes == 8) {
        memcpy(&bits, &value.real, 8);
        bits = isnan(value.real) ? 0x7ff8000000000000 : bits;
    } else if (bytes == 4 || !final) {
        bytes = 4;
        memcpy(&bits, &single, 4);
        bits = isnan(value.real) ? 0x7fc00000 : bits;
    } else {
        bits = narrow(dtype, value.real);
    }
    memset(to, 0, (size_t)type->element_bytes);
    memcpy(to, &bits, bytes);
    if (type->index_offset)
        memcpy(to + type->index_offset, &value.index, 4);
}

static bool is_less(const type_facts *type, element a, element b) {
    if (type->kind == REAL && a.real == b.real)
        return signbit(a.real) && !signbit(b.real);
    if (type->kind == REAL)
        return a.real < b.real;
    return type->kind == SIGNED ? (int64_t)a.integer < (int64_t)b.integer : a.integer < b.integer;
}

static element extreme(const type_facts *type, bool least, element a, element b) {
    if (!isnan(a.real) != !isnan(b.real))
        return isnan(a.real) ? a : b;
    if (is_less(type, a, b))
        return least ? a : b;
    if (is_less(type, b, a))
        return least ? b : a;
    return a.index <= b.index ? a : b;
}

static double combine_reals(const type_facts *type, allfold_op op, double a, double b) {
    if (type->value_bytes == 8)
        return op == ALLFOLD_PROD ? a * b : a + b;
    return op == ALLFOLD_PROD ? (float)a * (float)b : (float)a + (float)b;
}

static uint64_t combine_integers(allfold_op op, uint64_t a, uint64_t b) {
    switch (op) {
    case ALLFOLD_PROD:
        return a * b;
    case ALLFOLD_BAND:
    case ALLFOLD_LAND:
        return a & b;
    case ALLFOLD_BOR:
    case ALLFOLD_LOR:
        return a | b;
    case ALLFOLD_BXOR:
    case ALLFOLD_LXOR:
        return a ^ b;
    default:
        return a + b;
    }
}

static element combine(const type_facts *type, allfold_op op, element a, element b) {
    if (op == ALLFOLD_MIN || op == ALLFOLD_MINLOC)
        return extreme(type, true, a, b);
    if (op == ALLFOLD_MAX || op == ALLFOLD_MAXLOC)
        return extreme(type, false, a, b);
    if (type->kind == REAL)
        return (element){.real = combine_reals(type, op, a.real, b.real)};
    uint64_t integer = wrap(type, combine_integers(op, a.integer, b.integer));
    return (element){.integer = type->kind == TRUTH ? integer != 0 : integer};
}

static element divide(const type_facts *type, element sum, int ranks) {
    if (type->kind == SIGNED)
        sum.integer = (uint64_t)((int64_t)sum.integer / ranks);
    else if (type->kind == UNSIGNED)
        sum.integer /= (uint64_t)ranks;
    else
        sum.real = type->value_bytes == 8 ? sum.real / ranks : (float)sum.real / (float)ranks;
    return sum;
}

static size_t size_of(const type_facts *type, bool partial) {
    return (size_t)(partial ? type->partial_bytes : type->element_bytes);
}

static element tree(allfold_dtype dtype, allfold_op op, const reduce_args *args, size_t at,
                    int first, int n) {
    const type_facts *type = &reference_types[dtype];
    if (n == 1) {
        bool partial = args->partial[first];
        const char *source = args->sources[first];
        element leaf = read_element(dtype, source + at * size_of(type, partial), partial);
        if (op == ALLFOLD_LAND || op == ALLFOLD_LOR || op == ALLFOLD_LXOR)
            leaf.integer = leaf.integer != 0;
        if (args->context && !partial)
            leaf.real = combine_reals(type, ALLFOLD_PROD, leaf.real, args->context->scale);
        return leaf;
    }
    int left = 1;
    while (2 * left < n)
        left *= 2;
    return combine(type, op, tree(dtype, op, args, at, first, left),
                   tree(dtype, op, args, at, first + left, n - left));
}

void reference_reduce(allfold_dtype dtype, allfold_op op, const reduce_args *args, char *result) {
    const type_facts *type = &reference_types[dtype];
    for (size_t at = 0; at < args->count; at++) {
        element value = tree(dtype, op, args, at, 0, args->source_count);
        if (op == ALLFOLD_AVG && args->final)
            value = divide(type, value, args->ranks);
        write_element(dtype, result + at * size_of(type, !args->final), value, args->final);
    }
}
