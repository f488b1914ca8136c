/* What every file of the MPI layer includes first. The layer builds with a plain mpicc command. */
#ifndef ALLFOLD_MPI_BASE_H
#define ALLFOLD_MPI_BASE_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <allfold.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define HIDDEN __attribute__((visibility("hidden")))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { COLLECTIVES = ALLFOLD_SCATTERV + 1 };

/* Handles are pointers in Open MPI and integers in MPICH. Gives a number below 2^bits. */
#define HASH_HANDLE(handle, bits)                                                                  \
    ((uint64_t)(uintptr_t)(handle)*0x9e3779b97f4a7c15U >> (64 - (bits)))

#endif
