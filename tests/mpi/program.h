/* An ordinary MPI program, whose arguments name the scenes to play. It knows nothing of allfold,
 * and takes what is right from the MPI library itself, through PMPI_. */
#ifndef ALLFOLD_TESTS_MPI_PROGRAM_H
#define ALLFOLD_TESTS_MPI_PROGRAM_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 8 };

extern int rank, size;

/* What the program is doing, which a failure then tells. */
extern char note[128];

_Noreturn void fail(const char *file, int line, const char *condition);
void scene_register(const char *name, void (*play)(void));

/* Bytes that follow from the seed. Free them. */
void *make_bytes(size_t bytes, uint64_t seed);

/* An all-reduce on `comm`, against the sum that its size implies. */
void check_sum(MPI_Comm comm, int salt);

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define COUNT_OF(array) (int)(sizeof(array) / sizeof((array)[0]))

/* The layer's function, or the library's own. */
#define EITHER(is_own, name) ((is_own) ? PMPI_##name : MPI_##name)

#define SCENE(name)                                                                                \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void) {                               \
        scene_register(#name, name);                                                               \
    }                                                                                              \
    static void name(void)

#endif
