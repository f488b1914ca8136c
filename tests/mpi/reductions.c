/* Calls that reduce. */
#include "program.h"

enum { COUNT = 37, WIDEST = 32, BYTES = COUNT * MOST_RANKS * WIDEST };

typedef enum kind { ALLREDUCE, REDUCE, SCAN, EXSCAN, SCATTER_BLOCK, SCATTER, KINDS } kind;
typedef enum number { INTEGER, REAL, COMPLEX, TRUTH } number;

typedef struct type_row {
    MPI_Datatype type;
    number number;
    int value_bytes; /* of one real number, or of the value of a pair */
    int ops;         /* a bit for each of the list below */
} type_row;

enum {
    ADDING = 0x3,
    ORDERED = 0xf,
    LOGICAL = 0x70,
    BITWISE = 0x380,
    LOCATING = 0xc00,
    ALL = 0x3ff
};

static void put(char *at, number sort, int bytes, int value) {
    if (sort == INTEGER || sort == TRUTH) {
        memcpy(at, &(int64_t){sort == TRUTH ? value > 0 : value}, bytes);
    } else if (bytes == sizeof(float)) {
        *(float *)at = (float)value;
    } else if (bytes == sizeof(double)) {
        *(double *)at = value;
    } else {
        *(long double *)at = value;
    }
}

/* Small whole numbers, so that every order of combination is exact. Padding is the rank's own. */
static char *make_input(const type_row *row, int of_rank, int count, bool is_positive) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(row->type, &lower, &extent);
    char *data = make_bytes(BYTES, of_rank + 1);
    unsigned char *dice = make_bytes(2 * (size_t)count, of_rank + 99);
    for (int i = 0; i < count; i++) {
        char *at = data + i * extent;
        put(at, row->number, row->value_bytes, dice[2 * i] % 5 - (is_positive ? 0 : 2));
        if (row->number == COMPLEX)
            put(at + row->value_bytes, REAL, row->value_bytes, dice[2 * i + 1] % 5 - 2);
        if (row->ops == LOCATING)
            put(at + extent / 2, INTEGER, sizeof(int), dice[2 * i + 1]);
    }
    free(dice);
    return data;
}

static bool are_equal(const char *a, const char *b, number sort, int bytes) {
    if (sort == INTEGER || sort == TRUTH)
        return memcmp(a, b, bytes) == 0;
    return bytes == sizeof(float)    ? *(const float *)a == *(const float *)b
           : bytes == sizeof(double) ? *(const double *)a == *(const double *)b
                                     : *(const long double *)a == *(const long double *)b;
}

static void check_values(const type_row *row, const char *got, const char *expected, int count) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(row->type, &lower, &extent);
    for (MPI_Aint at = 0; at < count * extent; at += extent) {
        MPI_Aint second = at + extent / 2;
        CHECK(are_equal(got + at, expected + at, row->number, row->value_bytes));
        if (row->number == COMPLEX)
            CHECK(are_equal(got + second, expected + second, REAL, row->value_bytes));
        if (row->ops == LOCATING)
            CHECK(are_equal(got + second, expected + second, INTEGER, sizeof(int)));
    }
}

/* Against the library's arithmetic, which needs no messages. Debian's MPICH 4.0 compares unsigned
 * numbers as signed ones, so those stay small. */
static void check_operation(const type_row *row, MPI_Op op, bool is_positive) {
    char *input = make_input(row, rank, COUNT, is_positive), *got = make_bytes(BYTES, 0);
    char *expected = make_input(row, 0, COUNT, is_positive);
    for (int peer = 1; peer < size; peer++) {
        char *theirs = make_input(row, peer, COUNT, is_positive);
        PMPI_Reduce_local(theirs, expected, COUNT, row->type, op);
        free(theirs);
    }
    MPI_Allreduce(input, got, COUNT, row->type, op, MPI_COMM_WORLD);
    check_values(row, got, expected, COUNT);
    free(expected);
    free(got);
    free(input);
}

SCENE(operations) {
    const MPI_Op ops[] = {MPI_SUM,  MPI_PROD, MPI_MIN, MPI_MAX,  MPI_LAND,   MPI_LOR,
                          MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MINLOC, MPI_MAXLOC};
    /* clang-format off */
    const type_row rows[] = {
        {MPI_UNSIGNED_CHAR, INTEGER, 1, ALL}, {MPI_UNSIGNED_SHORT, INTEGER, 2, ALL},
        {MPI_UNSIGNED, INTEGER, 4, ALL}, {MPI_UNSIGNED_LONG, INTEGER, 8, ALL},
        {MPI_UNSIGNED_LONG_LONG, INTEGER, 8, ALL}, {MPI_UINT8_T, INTEGER, 1, ALL},
        {MPI_UINT16_T, INTEGER, 2, ALL}, {MPI_UINT32_T, INTEGER, 4, ALL},
        {MPI_UINT64_T, INTEGER, 8, ALL}, {MPI_OFFSET, INTEGER, 8, ORDERED | BITWISE},
        {MPI_SIGNED_CHAR, INTEGER, 1, ALL}, {MPI_SHORT, INTEGER, 2, ALL}, {MPI_INT, INTEGER, 4, ALL},
        {MPI_LONG, INTEGER, 8, ALL}, {MPI_LONG_LONG, INTEGER, 8, ALL}, {MPI_INT8_T, INTEGER, 1, ALL},
        {MPI_INT16_T, INTEGER, 2, ALL}, {MPI_INT32_T, INTEGER, 4, ALL},
        {MPI_INT64_T, INTEGER, 8, ALL}, {MPI_AINT, INTEGER, 8, ORDERED | BITWISE},
        {MPI_COUNT, INTEGER, 8, ORDERED | BITWISE}, {MPI_INTEGER, INTEGER, 4, ORDERED | BITWISE},
        {MPI_BYTE, INTEGER, 1, BITWISE}, {MPI_C_BOOL, TRUTH, 1, LOGICAL},
        {MPI_CXX_BOOL, TRUTH, 1, LOGICAL}, {MPI_FLOAT, REAL, 4, ORDERED},
        {MPI_DOUBLE, REAL, 8, ORDERED}, {MPI_LONG_DOUBLE, REAL, 16, ORDERED},
        {MPI_REAL, REAL, 4, ORDERED}, {MPI_DOUBLE_PRECISION, REAL, 8, ORDERED},
        {MPI_C_FLOAT_COMPLEX, COMPLEX, 4, ADDING}, {MPI_C_DOUBLE_COMPLEX, COMPLEX, 8, ADDING},
        {MPI_C_LONG_DOUBLE_COMPLEX, COMPLEX, 16, ADDING}, {MPI_DOUBLE_COMPLEX, COMPLEX, 8, ADDING},
        {MPI_SHORT_INT, INTEGER, 2, LOCATING}, {MPI_2INT, INTEGER, 4, LOCATING},
        {MPI_LONG_INT, INTEGER, 8, LOCATING}, {MPI_FLOAT_INT, REAL, 4, LOCATING},
        {MPI_DOUBLE_INT, REAL, 8, LOCATING}};
    /* clang-format on */
    enum { UNSIGNED_ROWS = 10 };
    for (int row = 0; row < COUNT_OF(rows); row++) {
        for (int op = 0; op < COUNT_OF(ops); op++) {
            snprintf(note, sizeof note, "type %d, operation %d", row, op);
            if (rows[row].ops >> op & 1)
                check_operation(&rows[row], ops[op], row < UNSIGNED_ROWS);
        }
    }
    unsigned largest = rank == 1 ? 0x80000000U : 5;
    MPI_Allreduce(MPI_IN_PLACE, &largest, 1, MPI_UNSIGNED, MPI_MAX, MPI_COMM_WORLD);
    CHECK(largest == 0x80000000U);
}

SCENE(pairs) {
    struct {
        double value;
        int index, neighbour;
    } pairs[2] = {{rank == 0 ? 0.0 : -0.0, rank, 70 + rank}, {-rank, rank, 80 + rank}};
    MPI_Allreduce(MPI_IN_PLACE, pairs, 2, MPI_DOUBLE_INT, MPI_MINLOC, MPI_COMM_WORLD);
    CHECK(pairs[0].value == 0 && pairs[0].index == 0 && pairs[0].neighbour == 70 + rank);
    CHECK(pairs[1].value == 1 - size && pairs[1].index == size - 1 &&
          pairs[1].neighbour == 80 + rank);
}

/* Returns how many elements of `output` are defined. */
static int reduce(bool is_own, kind which, const void *input, void *output, MPI_Datatype type,
                  MPI_Op op) {
    MPI_Comm comm = MPI_COMM_WORLD;
    int counts[MOST_RANKS];
    for (int peer = 0; peer < size; peer++)
        counts[peer] = peer == 2 ? 0 : 5 + 20 * (peer % 2);
    if (which == ALLREDUCE)
        EITHER(is_own, Allreduce)(input, output, COUNT, type, op, comm);
    else if (which == REDUCE && rank == 1)
        EITHER(is_own, Reduce)(input, output, COUNT, type, op, 1, comm);
    else if (which == REDUCE)
        EITHER(is_own, Reduce)
    (input == MPI_IN_PLACE ? output : input, NULL, COUNT, type, op, 1, comm);
    else if (which == SCAN) EITHER(is_own, Scan)(input, output, COUNT, type, op, comm);
    else if (which == EXSCAN) EITHER(is_own, Exscan)(input, output, COUNT, type, op, comm);
    else if (which == SCATTER_BLOCK)
        EITHER(is_own, Reduce_scatter_block)(input, output, COUNT, type, op, comm);
    else EITHER(is_own, Reduce_scatter)(input, output, counts, type, op, comm);
    return which == SCATTER ? counts[rank] : COUNT;
}

/* The library is given separate buffers: its own calls in place have had faults. */
static void compare(const type_row *row, MPI_Op op, kind which, bool in_place) {
    char *input = make_input(row, rank, COUNT * size, false);
    char *got = make_input(row, in_place ? rank : 50, COUNT * size, false);
    char *expected = make_input(row, in_place ? rank : 50, COUNT * size, false);
    snprintf(note, sizeof note, "call %d, in place %d, values of %d bytes", which, in_place,
             row->value_bytes);
    int count = reduce(false, which, in_place ? MPI_IN_PLACE : input, got, row->type, op);
    reduce(true, which, input, expected, row->type, op);
    check_values(row, got, expected, count);
    free(expected);
    free(got);
    free(input);
}

SCENE(reductions) {
    for (kind which = 0; which < KINDS; which++) {
        for (int in_place = 0; in_place < 2; in_place++) {
            compare(&(type_row){MPI_INT, INTEGER, 4, ALL}, MPI_SUM, which, in_place);
            compare(&(type_row){MPI_C_DOUBLE_COMPLEX, COMPLEX, 8, ADDING}, MPI_PROD, which,
                    in_place);
            compare(&(type_row){MPI_DOUBLE_INT, REAL, 8, LOCATING}, MPI_MAXLOC, which, in_place);
        }
    }
    MPI_Allreduce(NULL, NULL, 0, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}
