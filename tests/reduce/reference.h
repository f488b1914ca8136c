/* The defined result, one element at a time. It shares no code and no method with the kernels. */
#ifndef ALLFOLD_TESTS_REDUCE_REFERENCE_H
#define ALLFOLD_TESTS_REDUCE_REFERENCE_H

#include "reduce/reduce.h"

typedef enum type_kind { SIGNED, UNSIGNED, REAL, TRUTH } type_kind;

typedef struct type_facts {
    type_kind kind;
    int value_bytes;
    int element_bytes;
    int partial_bytes;
    int index_offset;  /* 0 unless it is a pair */
    int fraction_bits; /* of a real */
} type_facts;

extern const type_facts reference_types[];

bool reference_takes(allfold_dtype dtype, allfold_op op);

/* The value of a code of f16, bf16 or fp8. */
float reference_widen(allfold_dtype dtype, unsigned code);

/* Writes to `result` what every destination of `args` must get. A context brings a scale. */
void reference_reduce(allfold_dtype dtype, allfold_op op, const reduce_args *args, char *result);

#endif
