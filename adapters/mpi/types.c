/* The table of predefined types, and the operations that allfold serves on each. */
#include "types.h"

#include <complex.h>
#include <string.h>

typedef enum operation {
    SUM,
    MAX,
    MIN,
    PROD,
    LAND,
    LOR,
    LXOR,
    BAND,
    BOR,
    BXOR,
    MINLOC,
    MAXLOC
} operation;

/* Sets of operations, as the standard groups them. */
enum {
    ARITHMETIC = 1 << SUM | 1 << MAX | 1 << MIN | 1 << PROD,
    LOGICAL = 1 << LAND | 1 << LOR | 1 << LXOR,
    BITWISE = 1 << BAND | 1 << BOR | 1 << BXOR,
    LOCATING = 1 << MINLOC | 1 << MAXLOC
};

typedef enum family {
    OPAQUE,
    SIGNED,
    UNSIGNED,
    FORTRAN_INTEGER,
    REAL,
    COMPLEX,
    TRUTH,
    BYTE,
    INTEGER_PAIR,
    REAL_PAIR,
    LONG_REAL,
    LONG_COMPLEX
} family;

known_type types_known[1 << TYPE_BITS];
MPI_Op types_operations[OPERATIONS];

/* ---- What allfold has no kernel for ---- */

/* allfold aligns a user's operands to 8 bytes at most. */
typedef long double long_real __attribute__((aligned(8)));
typedef long double complex long_complex __attribute__((aligned(8)));

typedef struct float_pair {
    float value;
    int index;
} float_pair;

typedef struct double_pair {
    double value;
    int index;
} double_pair;

#define DEFINE_FUNCTION(name, type, result)                                                        \
    static void name(const void *left, const void *right, void *out, size_t count,                 \
                     allfold_dtype dtype, void *context) {                                         \
        (void)context;                                                                             \
        for (size_t i = 0, end = count * allfold_dtype_size(dtype) / sizeof(type); i < end; i++) { \
            type a = ((const type *)left)[i], b = ((const type *)right)[i];                        \
            ((type *)out)[i] = (result);                                                           \
        }                                                                                          \
    }

/* allfold's own minloc puts -0 below +0, where MPI takes the lower index. */
#define LOCATE(b_wins) ((b_wins) || (b.value == a.value && b.index < a.index) ? b : a)

DEFINE_FUNCTION(float_minloc, float_pair, LOCATE(b.value < a.value))
DEFINE_FUNCTION(float_maxloc, float_pair, LOCATE(b.value > a.value))
DEFINE_FUNCTION(double_minloc, double_pair, LOCATE(b.value < a.value))
DEFINE_FUNCTION(double_maxloc, double_pair, LOCATE(b.value > a.value))
DEFINE_FUNCTION(float_complex_prod, float complex, (a * b))
DEFINE_FUNCTION(double_complex_prod, double complex, (a * b))
DEFINE_FUNCTION(long_complex_prod, long_complex, (a * b))
DEFINE_FUNCTION(long_complex_sum, long_complex, a + b)
DEFINE_FUNCTION(long_sum, long_real, a + b)
DEFINE_FUNCTION(long_prod, long_real, (a * b))
DEFINE_FUNCTION(long_min, long_real, b < a ? b : a)
DEFINE_FUNCTION(long_max, long_real, b > a ? b : a)

typedef struct extra {
    const char *name;
    allfold_op_function function;
    family family;
    operation operation;
    size_t extent;
    allfold_op made;
} extra;

#define EXTRA(name, family, operation, type)                                                       \
    { "mpi_" #name, name, family, operation, sizeof(type), 0 }

static extra extras[] = {EXTRA(float_minloc, REAL_PAIR, MINLOC, float_pair),
                         EXTRA(float_maxloc, REAL_PAIR, MAXLOC, float_pair),
                         EXTRA(double_minloc, REAL_PAIR, MINLOC, double_pair),
                         EXTRA(double_maxloc, REAL_PAIR, MAXLOC, double_pair),
                         EXTRA(float_complex_prod, COMPLEX, PROD, float complex),
                         EXTRA(double_complex_prod, COMPLEX, PROD, double complex),
                         EXTRA(long_complex_prod, LONG_COMPLEX, PROD, long_complex),
                         EXTRA(long_complex_sum, LONG_COMPLEX, SUM, long_complex),
                         EXTRA(long_sum, LONG_REAL, SUM, long_real),
                         EXTRA(long_prod, LONG_REAL, PROD, long_real),
                         EXTRA(long_min, LONG_REAL, MIN, long_real),
                         EXTRA(long_max, LONG_REAL, MAX, long_real)};

/* They keep the order of ranks, so that NaNs and zeros come out the same on all. */
static allfold_status add_extras(known_type *row, family kind) {
    for (extra *each = extras; each < extras + COUNT_OF(extras); each++) {
        if (each->family != kind || each->extent != (size_t)row->layout.extent)
            continue;
        allfold_op_definition definition = ALLFOLD_OP_DEFINITION_INIT;
        definition.name = each->name;
        definition.function = each->function;
        definition.group = (int)row->units;
        allfold_status status =
            each->made ? ALLFOLD_OK : allfold_op_create(&definition, &each->made);
        if (status != ALLFOLD_OK)
            return status;
        row->ops[each->operation] = (int)each->made;
    }
    return ALLFOLD_OK;
}

/* ---- The table ---- */

static allfold_dtype integer_of(size_t size, bool is_signed) {
    allfold_dtype as_signed = size == 1   ? ALLFOLD_I8
                              : size == 2 ? ALLFOLD_I16
                              : size == 4 ? ALLFOLD_I32
                                          : ALLFOLD_I64;
    return is_signed ? as_signed : as_signed + (ALLFOLD_U8 - ALLFOLD_I8);
}

/* Returns the operations that allfold's kernels serve. Sizes are the library's to choose. */
static int choose_dtype(family kind, size_t size, allfold_dtype *dtype) {
    switch (kind) {
    case SIGNED:
    case UNSIGNED:
    case FORTRAN_INTEGER:
        *dtype = integer_of(size, kind != UNSIGNED);
        return size > 8 ? 0 : ARITHMETIC | BITWISE | (kind == FORTRAN_INTEGER ? 0 : LOGICAL);
    case REAL:
        *dtype = size == 4 ? ALLFOLD_F32 : ALLFOLD_F64;
        return size == 4 || size == 8 ? ARITHMETIC : 0;
    case COMPLEX:
        *dtype = size == 8 ? ALLFOLD_F32 : ALLFOLD_F64;
        return size == 8 || size == 16 ? 1 << SUM : 0;
    case TRUTH:
        *dtype = integer_of(size, false);
        return LOGICAL;
    case INTEGER_PAIR:
        *dtype = size == 6 ? ALLFOLD_I16_INDEX : size == 8 ? ALLFOLD_I32_INDEX : ALLFOLD_I64_INDEX;
        return size <= 12 ? LOCATING : 0;
    case REAL_PAIR:
        *dtype = size == 8 ? ALLFOLD_F32_INDEX : ALLFOLD_F64_INDEX;
        return 0;
    case LONG_REAL:
    case LONG_COMPLEX:
        *dtype = ALLFOLD_U64;
        return 0;
    default:
        *dtype = ALLFOLD_U8;
        return kind == BYTE ? BITWISE : 0;
    }
}

static allfold_status add(MPI_Datatype type, family kind) {
    static const allfold_op kernels[OPERATIONS] = {
        ALLFOLD_SUM,  ALLFOLD_MAX,  ALLFOLD_MIN, ALLFOLD_PROD, ALLFOLD_LAND,   ALLFOLD_LOR,
        ALLFOLD_LXOR, ALLFOLD_BAND, ALLFOLD_BOR, ALLFOLD_BXOR, ALLFOLD_MINLOC, ALLFOLD_MAXLOC};
    int size = 0;
    MPI_Aint lower = 0, extent = 0;
    /* A library without Fortran has those types in name only. */
    if (type == MPI_DATATYPE_NULL || PMPI_Type_size(type, &size) != MPI_SUCCESS || size <= 0)
        return ALLFOLD_OK;
    PMPI_Type_get_extent(type, &lower, &extent);
    known_type *row = types_find(type);
    *row = (known_type){.handle = type, .is_taken = true, .layout = {size, extent, size == extent}};
    int served = choose_dtype(kind, size, &row->dtype);
    row->unit_bytes = allfold_dtype_size(row->dtype);
    row->units = extent / row->unit_bytes;
    for (int i = 0; i < OPERATIONS; i++)
        row->ops[i] = served >> i & 1 ? (int)kernels[i] : NO_OPERATION;
    return add_extras(row, kind);
}

allfold_status types_start(void) {
    const MPI_Op operations[OPERATIONS] = {MPI_SUM,  MPI_MAX,  MPI_MIN,    MPI_PROD,
                                           MPI_LAND, MPI_LOR,  MPI_LXOR,   MPI_BAND,
                                           MPI_BOR,  MPI_BXOR, MPI_MINLOC, MPI_MAXLOC};
    const struct {
        MPI_Datatype type;
        family kind;
    } rows[] = {
        /* clang-format off */
        {MPI_DOUBLE, REAL}, {MPI_FLOAT, REAL}, {MPI_INT, SIGNED}, {MPI_BYTE, BYTE},
        {MPI_SIGNED_CHAR, SIGNED}, {MPI_SHORT, SIGNED}, {MPI_LONG, SIGNED}, {MPI_LONG_LONG, SIGNED},
        {MPI_INT8_T, SIGNED}, {MPI_INT16_T, SIGNED}, {MPI_INT32_T, SIGNED}, {MPI_INT64_T, SIGNED},
        {MPI_UNSIGNED_CHAR, UNSIGNED}, {MPI_UNSIGNED_SHORT, UNSIGNED}, {MPI_UNSIGNED, UNSIGNED},
        {MPI_UNSIGNED_LONG, UNSIGNED}, {MPI_UNSIGNED_LONG_LONG, UNSIGNED}, {MPI_UINT8_T, UNSIGNED},
        {MPI_UINT16_T, UNSIGNED}, {MPI_UINT32_T, UNSIGNED}, {MPI_UINT64_T, UNSIGNED},
        {MPI_AINT, FORTRAN_INTEGER}, {MPI_OFFSET, FORTRAN_INTEGER}, {MPI_COUNT, FORTRAN_INTEGER},
        {MPI_C_BOOL, TRUTH}, {MPI_CXX_BOOL, TRUTH}, {MPI_LONG_DOUBLE, LONG_REAL},
        {MPI_C_FLOAT_COMPLEX, COMPLEX}, {MPI_C_DOUBLE_COMPLEX, COMPLEX},
        {MPI_CXX_FLOAT_COMPLEX, COMPLEX}, {MPI_CXX_DOUBLE_COMPLEX, COMPLEX},
        {MPI_C_LONG_DOUBLE_COMPLEX, LONG_COMPLEX}, {MPI_CXX_LONG_DOUBLE_COMPLEX, LONG_COMPLEX},
        {MPI_SHORT_INT, INTEGER_PAIR}, {MPI_2INT, INTEGER_PAIR}, {MPI_LONG_INT, INTEGER_PAIR},
        {MPI_FLOAT_INT, REAL_PAIR}, {MPI_DOUBLE_INT, REAL_PAIR},
        {MPI_CHAR, OPAQUE}, {MPI_WCHAR, OPAQUE}, {MPI_PACKED, OPAQUE},
        {MPI_INTEGER, FORTRAN_INTEGER}, {MPI_REAL, REAL}, {MPI_DOUBLE_PRECISION, REAL},
        {MPI_COMPLEX, COMPLEX}, {MPI_DOUBLE_COMPLEX, COMPLEX}, {MPI_2INTEGER, INTEGER_PAIR},
#if defined MPI_INTEGER4 && defined MPI_INTEGER8 && defined MPI_REAL4 && defined MPI_REAL8
        {MPI_INTEGER4, FORTRAN_INTEGER}, {MPI_INTEGER8, FORTRAN_INTEGER},
        {MPI_REAL4, REAL}, {MPI_REAL8, REAL},
#endif
        /* clang-format on */
    };
    memcpy(types_operations, operations, sizeof operations);
    allfold_status status = ALLFOLD_OK;
    for (size_t i = 0; i < COUNT_OF(rows) && status == ALLFOLD_OK; i++)
        status = add(rows[i].type, rows[i].kind);
    return status;
}

void types_finish(void) {
    for (size_t i = 0; i < COUNT_OF(extras); i++)
        if (extras[i].made)
            allfold_op_destroy(extras[i].made);
}
