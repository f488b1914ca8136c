/* The arithmetic of each data type on the device, with the same bits as on the host.
 *
 * A kind names how an element is Stored and the Wide type in which it is combined. The operation
 * is chosen at run time, once for a whole packet: that is free beside the memory traffic, and
 * keeps it to one loop for each type. */
#ifndef ALLFOLD_EXEC_GPU_DEVICE_ARITHMETIC_CUH
#define ALLFOLD_EXEC_GPU_DEVICE_ARITHMETIC_CUH

#include <stdint.h>
#include <type_traits>

#include "allfold.h"
#include "exec/gpu/device/ptx.cuh"
#include "reduce/dtypes.h"

/* Sets a[i] to an expression of x = a[i] and y = b[i], for every lane. */
#define EACH_LANE(...)                                                                             \
    _Pragma("unroll") for (int lane = 0; lane < lanes; lane++) {                                   \
        const Wide x = a[lane], y = b[lane];                                                       \
        a[lane] = (__VA_ARGS__);                                                                   \
    }

/* ---- Integers ---- */

/* `Ring` is unsigned and no narrower than an int, so that sums and products wrap. */
template <class T, class Ring> struct Integer {
    using Stored = T;
    using Wide = T;

    static DEVICE Wide widen(Stored value, int op) {
        return op >= ALLFOLD_LAND ? T(value != 0) : value;
    }

    template <int lanes> static DEVICE void combine(Wide *a, const Wide *b, int op) {
        if (op == ALLFOLD_SUM || op == ALLFOLD_AVG) {
            EACH_LANE(T(Ring(x) + Ring(y)))
        } else if (op == ALLFOLD_PROD) {
            EACH_LANE(T(Ring(x) * Ring(y)))
        } else if (op == ALLFOLD_MIN || op == ALLFOLD_MAX) {
            EACH_LANE((x < y) == (op == ALLFOLD_MIN) ? x : y)
        } else if (op == ALLFOLD_BAND || op == ALLFOLD_LAND) {
            EACH_LANE(T(x & y))
        } else if (op == ALLFOLD_BOR || op == ALLFOLD_LOR) {
            EACH_LANE(T(x | y))
        } else {
            EACH_LANE(T(x ^ y))
        }
    }

    static DEVICE Wide divide(Wide sum, int ranks) {
        return T(sum / decltype(+sum)(ranks));
    }

    static DEVICE Wide scale(Wide value, double) {
        return value;
    }

    static DEVICE Stored narrow(Wide value) {
        return value;
    }
};

#define INTEGER_KIND(id, name, type, twin)                                                         \
    using id = Integer<type, std::conditional_t<sizeof(type) == 8, uint64_t, uint32_t>>;
EACH_INTEGER(INTEGER_KIND)

struct BOOL : Integer<uint8_t, uint32_t> {
    static DEVICE Wide widen(Stored value, int) {
        return value != 0;
    }

    template <int lanes> static DEVICE void combine(Wide *a, const Wide *b, int op) {
        if (op == ALLFOLD_BXOR || op == ALLFOLD_LXOR) {
            EACH_LANE(x ^ y)
        } else if (op == ALLFOLD_PROD || op == ALLFOLD_MIN || op == ALLFOLD_BAND ||
                   op == ALLFOLD_LAND) {
            EACH_LANE(x & y)
        } else {
            EACH_LANE(x | y)
        }
    }
};

/* ---- Floating point ---- */

template <class T> static DEVICE T bits_of(T integer) {
    return integer;
}

static DEVICE int32_t bits_of(float value) {
    return __float_as_int(value);
}

static DEVICE int64_t bits_of(double value) {
    return __double_as_longlong(value);
}

/* The order of numbers that are not NaN, with -0 below +0. */
template <class T> static DEVICE bool is_below(T x, T y) {
    return x < y || (x == y && bits_of(x) < bits_of(y));
}

template <class T> struct Real {
    using Wide = T;

    template <int lanes> static DEVICE void combine(Wide *a, const Wide *b, int op) {
        if (op == ALLFOLD_SUM || op == ALLFOLD_AVG) {
            EACH_LANE(x + y)
        } else if (op == ALLFOLD_PROD) {
            EACH_LANE(x * y)
        } else {
            EACH_LANE(x != x || (y == y && is_below(x, y) == (op == ALLFOLD_MIN)) ? x : y)
        }
    }

    static DEVICE Wide divide(Wide sum, int ranks) {
        return sum / T(ranks);
    }

    static DEVICE Wide scale(Wide value, double factor) {
        return value * T(factor);
    }
};

struct F64 : Real<double> {
    using Stored = uint64_t;

    static DEVICE Wide widen(Stored bits, int) {
        return __longlong_as_double(bits);
    }

    static DEVICE Stored narrow(Wide value) {
        return value != value ? 0x7ff8000000000000U : bits_of(value);
    }
};

struct F32 : Real<float> {
    using Stored = uint32_t;

    static DEVICE Wide widen(Stored bits, int) {
        return __uint_as_float(bits);
    }

    static DEVICE Stored narrow(Wide value) {
        return value != value ? 0x7fc00000U : bits_of(value);
    }
};

/* Drops the last `dropped` bits, rounding to nearest even. A carry moves into the exponent. */
static DEVICE uint32_t round_off(uint32_t bits, int dropped) {
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

struct BF16 : Real<float> {
    using Stored = uint16_t;

    static DEVICE Wide widen(Stored bits, int) {
        return __uint_as_float(uint32_t(bits) << 16);
    }

    static DEVICE Stored narrow(Wide value) {
        return value != value ? 0x7fc0 : round_off(bits_of(value), 16);
    }
};

struct F16 : Real<float> {
    using Stored = uint16_t;

    static DEVICE Wide widen(Stored bits, int) {
        return f16_widen(bits);
    }

    static DEVICE Stored narrow(Wide value) {
        return value != value ? 0x7e00 : f16_round(value);
    }
};

template <int fraction_bits, int bias, int largest, int nan_bits> struct F8 : Real<float> {
    using Stored = uint8_t;

    static DEVICE Stored narrow(Wide value) {
        const float least_normal = 1.0F / (1 << (bias - 1));
        const float magnitude = fminf(fabsf(value), largest);
        const uint32_t code =
            magnitude < least_normal
                ? __float2uint_rn(magnitude * (1 << (bias - 1 + fraction_bits)))
                : round_off(bits_of(magnitude) - ((127 - bias) << 23), 23 - fraction_bits);
        return value != value ? nan_bits : code | (bits_of(value) >> 24 & 0x80);
    }
};

struct F8E5M2 : F8<2, 15, 57344, 0x7e> {
    static DEVICE Wide widen(Stored bits, int op) {
        return F16::widen(bits << 8, op);
    }
};

struct F8E4M3 : F8<3, 7, 448, 0x7f> {
    /* Its fields fit those of an f16, whose bias is 8 more. */
    static DEVICE Wide widen(Stored bits, int op) {
        const uint32_t magnitude = bits & 0x7f;
        return F16::widen(magnitude == 0x7f ? 0x7e00 : (bits & 0x80) << 8 | magnitude << 7, op) *
               256;
    }
};

/* ---- Value-index pairs ---- */

/* `Bits` is the unsigned type that covers the value and the padding after it. */
template <class Value, class Bits> struct Pair {
    struct Stored {
        Bits value;
        Bits index; /* with its padding */
    };
    struct Wide {
        typename Value::Wide value;
        int32_t index;
    };

    static DEVICE Wide widen(Stored pair, int) {
        return {Value::widen(typename Value::Stored(pair.value), ALLFOLD_MIN), int32_t(pair.index)};
    }

    static DEVICE bool wins(Wide x, Wide y, int op) {
        const bool x_is_nan = x.value != x.value, y_is_nan = y.value != y.value;
        if (x_is_nan || y_is_nan)
            return x_is_nan && (!y_is_nan || x.index <= y.index);
        if (Value::narrow(x.value) == Value::narrow(y.value))
            return x.index <= y.index;
        return is_below(x.value, y.value) == (op == ALLFOLD_MINLOC);
    }

    template <int lanes> static DEVICE void combine(Wide *a, const Wide *b, int op) {
        EACH_LANE(wins(x, y, op) ? x : y)
    }

    static DEVICE Wide divide(Wide pair, int) {
        return pair;
    }

    static DEVICE Wide scale(Wide pair, double) {
        return pair;
    }

    static DEVICE Stored narrow(Wide pair) {
        const Bits mask = ~Bits(0) >> 8 * (sizeof(Bits) - sizeof(typename Value::Stored));
        return {Bits(Value::narrow(pair.value)) & mask, uint32_t(pair.index)};
    }
};

#define PAIR_KIND(id, name, value, bytes)                                                          \
    using id = Pair<value, std::conditional_t<(bytes) == 8, uint64_t, uint32_t>>;
EACH_PAIR(PAIR_KIND)

/* ---- All of them ---- */

/* It deserves more code, for more speed. */
template <class Kind> inline constexpr bool is_common = false;
template <> inline constexpr bool is_common<F16> = true;
template <> inline constexpr bool is_common<BF16> = true;
template <> inline constexpr bool is_common<F32> = true;
template <> inline constexpr bool is_common<F64> = true;

/* Calls `use` with an object of the data type's kind. */
template <class Use> static DEVICE void with_kind(int dtype, Use use) {
#define KIND(id, ...)                                                                              \
    case ALLFOLD_##id:                                                                             \
        return use(id());
    switch (dtype) {
        EACH_DTYPE(KIND)
    default:
        return;
    }
#undef KIND
}

#endif
