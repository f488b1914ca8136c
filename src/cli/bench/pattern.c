/* Inputs whose reduction is known, for every type and operation, with no help from the library.
 *
 * Values are small whole numbers, so that every partial result is exact in any order. */
#include "cli/bench/pattern.h"

#include <math.h>
#include <string.h>

#include "base/util.h"
#include "reduce/dtypes.h"

/* Elements repeat with this period: a prime, so data that lands in the wrong tile is noticed. */
enum { PERIOD = 1021, LARGEST_VALUE = 100 };

typedef struct format {
    int value_bytes;
    int mantissa_bits; /* 0 for an integer */
    int exact_up_to;   /* all whole numbers up to this one can be held */
    int index_offset;  /* 0 without an index */
} format;

enum { MOST_EXACT_BITS = 24 };

#define FRACTION_OF_INTEGER(id, ...) FRACTION_OF_##id = 0,
#define FRACTION_OF_REAL(id, name, bytes, fraction, ...) FRACTION_OF_##id = (fraction),
enum { EACH_INTEGER(FRACTION_OF_INTEGER) EACH_REAL(FRACTION_OF_REAL) };

#define UP_TO(bits) (1 << ((bits) < MOST_EXACT_BITS ? (bits) : MOST_EXACT_BITS))
#define INTEGER(id, name, type, twin)                                                              \
    [ALLFOLD_##                                                                                    \
        id] = {sizeof(type), 0, UP_TO(8 * sizeof(type) - ((type)-1 < 1)) - (sizeof(type) < 4), 0},
#define REAL(id, name, bytes, fraction, ...)                                                       \
    [ALLFOLD_##id] = {bytes, fraction, UP_TO((fraction) + 1), 0},
#define PAIR(id, name, value, bytes)                                                               \
    [ALLFOLD_##id] = {bytes, FRACTION_OF_##value, 8, PAIR_BYTES(bytes) / 2},

static const format formats[DTYPE_COUNT] = {[ALLFOLD_BOOL] = {1, 0, 1, 0},
                                            EACH_INTEGER(INTEGER) EACH_REAL(REAL) EACH_PAIR(PAIR)};

typedef struct element {
    double value;
    int32_t index;
} element;

static int exponent_bias(const format *form) {
    return (1 << (8 * form->value_bytes - form->mantissa_bits - 2)) - 1;
}

static uint64_t encode(const format *form, int value) {
    if (form->mantissa_bits == 0 || value == 0)
        return (uint64_t)value;
    int exponent = ilogb(value);
    uint64_t fraction = (uint64_t)ldexp(value - (1 << exponent), form->mantissa_bits - exponent);
    return (uint64_t)(exponent + exponent_bias(form)) << form->mantissa_bits | fraction;
}

/* No right result is negative, infinite or NaN; all of those come out as huge numbers. */
static double decode(const format *form, uint64_t bits) {
    if (form->mantissa_bits == 0)
        return (double)bits;
    uint64_t one = UINT64_C(1) << form->mantissa_bits;
    int exponent = (int)(bits >> form->mantissa_bits);
    uint64_t significand = (bits & (one - 1)) | (exponent > 0 ? one : 0);
    return ldexp((double)significand, MAX(exponent, 1) - exponent_bias(form) - form->mantissa_bits);
}

static allfold_op effective_op(const pattern *data) {
    if (data->dtype == ALLFOLD_BOOL && data->op == ALLFOLD_SUM)
        return ALLFOLD_LOR;
    return data->op;
}

static int input_value(const pattern *data, int rank, int block, size_t position) {
    uint64_t place = hash_mix(hash_mix(data->seed << 20 | (uint64_t)block) + position),
             draw = hash_mix(place + rank);
    int exact = formats[data->dtype].exact_up_to;
    /* Where not all ranks can add to a result, a different few do at each position. */
    int turn = (int)((place % data->ranks + rank) % data->ranks);
    switch (effective_op(data)) {
    case ALLFOLD_SUM:
    case ALLFOLD_AVG:
        return turn < exact ? (int)(draw % (MIN(MAX(exact / data->ranks, 1), LARGEST_VALUE) + 1))
                            : 0;
    case ALLFOLD_PROD:
        return turn < 3 ? (int)(draw % 2) + (exact > 1) : 1;
    case ALLFOLD_LAND:
        return draw % (data->ranks + 1) != 0;
    case ALLFOLD_LOR:
    case ALLFOLD_LXOR:
        return draw % (data->ranks + 1) == 0;
    default:
        return (int)(draw % (MIN(exact, LARGEST_VALUE) + 1));
    }
}

static int combine(allfold_op op, int a, int b) {
    switch (op) {
    case ALLFOLD_SUM:
    case ALLFOLD_AVG:
        return a + b;
    case ALLFOLD_PROD:
        return a * b;
    case ALLFOLD_MIN:
    case ALLFOLD_MINLOC:
        return MIN(a, b);
    case ALLFOLD_MAX:
    case ALLFOLD_MAXLOC:
        return MAX(a, b);
    case ALLFOLD_BAND:
    case ALLFOLD_LAND:
        return a & b;
    case ALLFOLD_BOR:
    case ALLFOLD_LOR:
        return a | b;
    default:
        return a ^ b;
    }
}

static element expected_element(const pattern *data, origin from, size_t position) {
    int value = input_value(data, from.first, from.block, position), index = from.first;
    for (int rank = from.first + 1; rank < from.end; rank++) {
        int next =
            combine(effective_op(data), value, input_value(data, rank, from.block, position));
        index = next != value ? rank : index;
        value = next;
    }
    if (data->op != ALLFOLD_AVG)
        return (element){value, index};
    double mean = (double)value / data->ranks;
    return (element){formats[data->dtype].mantissa_bits ? mean : floor(mean), index};
}

/* Only a mean is rounded: once at the end, and in 16 bits or more each time it crosses a network.
 */
static double tolerance(const pattern *data, double expected) {
    const format *form = &formats[data->dtype];
    if (data->op != ALLFOLD_AVG || form->mantissa_bits == 0)
        return 0;
    double last = ldexp(1, -form->mantissa_bits - 1);
    double crossing = ldexp(1, -MAX(form->mantissa_bits, 7) - 1);
    return expected * (last + data->ranks * crossing) + decode(form, 1) / 2;
}

static bool is_right(const pattern *data, const unsigned char *bytes, element expected) {
    const format *form = &formats[data->dtype];
    uint64_t bits = 0;
    int32_t index = expected.index;
    memcpy(&bits, bytes, form->value_bytes);
    if (form->index_offset)
        memcpy(&index, bytes + form->index_offset, sizeof index);
    return index == expected.index &&
           fabs(decode(form, bits) - expected.value) <= tolerance(data, expected.value);
}

void pattern_fill(const pattern *data, origin from, void *buffer, size_t count) {
    const format *form = &formats[data->dtype];
    size_t size = allfold_dtype_size(data->dtype);
    unsigned char *bytes = buffer;
    memset(bytes, 0, MIN(count, PERIOD) * size);
    for (size_t i = 0; i < MIN(count, PERIOD); i++) {
        uint64_t bits = encode(form, input_value(data, from.first, from.block, i));
        memcpy(bytes + i * size, &bits, form->value_bytes);
        if (form->index_offset)
            memcpy(bytes + i * size + form->index_offset, &(int32_t){from.first}, sizeof(int32_t));
    }
    for (size_t first = PERIOD; first < count; first += PERIOD)
        memcpy(bytes + first * size, bytes, MIN(count - first, PERIOD) * size);
}

uint64_t pattern_count_wrong(const pattern *data, origin from, const void *result, size_t count) {
    element expected[PERIOD] = {0};
    for (size_t i = 0; i < MIN(count, PERIOD); i++)
        expected[i] = expected_element(data, from, i);
    size_t size = allfold_dtype_size(data->dtype);
    uint64_t wrong = 0;
    for (size_t first = 0; first < count; first += PERIOD) {
        const unsigned char *period = (const unsigned char *)result + first * size;
        size_t length = MIN(count - first, PERIOD);
        /* A copy of a first period that was right needs no decoding. */
        if (first > 0 && wrong == 0 && memcmp(period, result, length * size) == 0)
            continue;
        for (size_t i = 0; i < length; i++)
            wrong += !is_right(data, period + i * size, expected[i]);
    }
    return wrong;
}
