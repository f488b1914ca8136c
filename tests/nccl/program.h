/* What the NCCL programs here share: a rank's buffers, seeded inputs and checked results. */
#ifndef ALLFOLD_TESTS_NCCL_PROGRAM_H
#define ALLFOLD_TESTS_NCCL_PROGRAM_H

#include <nccl.h>

#include "base/clock.h"
#include "gpu/device.h"

#define CHECK_RESULT(call, expected)                                                               \
    do {                                                                                           \
        ncclResult_t result_ = (call);                                                             \
        CHECK_THAT(result_ == (expected), "%s gave %d; the last error is: %s", #call, result_,     \
                   ncclGetLastError(NULL));                                                        \
    } while (0)
#define CHECK_NCCL(call) CHECK_RESULT(call, ncclSuccess)
#define CHECK_REFUSED(call, expected, part)                                                        \
    do {                                                                                           \
        CHECK_RESULT(call, expected);                                                              \
        CHECK_CONTAINS(ncclGetLastError(NULL), part);                                              \
    } while (0)

enum { MOST_RANKS = 3, BUFFER_BYTES = 1 << 20 };

typedef struct actor {
    ncclComm_t comm;
    cudaStream_t stream;
    int rank, size;
    char *in, *out, *scalar;
} actor;

/* Sets what every test needs: loopback alone, canonical bits and a deadline. */
void program_begin(void);

/* A stream and buffers on the current GPU. They are never freed, which would wait for all ranks. */
actor actor_new(void);

/* The same actor as a rank of `comm`. */
actor actor_on(actor self, ncclComm_t comm);

void actor_finish(const actor *self);

/* The elements from `first` on of the endless input of a rank. */
typedef struct span {
    ncclDataType_t type;
    size_t first, count;
} span;

size_t type_bytes(ncclDataType_t type);
void put_input(void *to, span part, int rank);
void expect_input(const void *got, span part, int rank);

/* Each rank's scalar is its element number `scalar_at`, if that is above 0. */
void expect_reduced(const void *got, span part, ncclRedOp_t op, int size, size_t scalar_at);

/* A checked all-reduce of ranks that one thread drives. */
void check_allreduce(const actor *actors, int count);

/* Polls until the state is no longer ncclInProgress, or else no longer ncclSuccess. */
ncclResult_t await_ready(ncclComm_t comm);
ncclResult_t await_failure(ncclComm_t comm);

/* Processes that have opened the GPU and made a communicator. */
void run_processes(int size, void (*body)(actor self));

/* ---- Scenes for each rank of such a job ---- */

void play_collectives(actor self);
void play_messages(actor self);
void play_premultiplied_sums(actor self);
void play_streams_of_a_group(actor self);
void play_graphs(actor self);
void play_memory(actor self);
void play_bad_arguments(actor self);

#endif
