/* Lets the stations of other processes map a rank's registered and allfold_alloc buffers.
 *
 * Ranks go by their places among the `count` near ranks. */
#ifndef ALLFOLD_TRANSPORT_CUDA_LENDING_H
#define ALLFOLD_TRANSPORT_CUDA_LENDING_H

#include "base/log.h"
#include "cuda/context.h"
#include "transport/cuda/ticket.h"

typedef struct lending lending;

/* The context has been entered. `ways` has the ALLOW_CUDA_ bits that may be used. A rank that
 * `borrows` gets a bureau, which lies at `*bureau_place` in its heap. */
allfold_status lending_create(const context_ref *context, int index, int count, uint32_t ways,
                              bool borrows, uint64_t *bureau_place, lending **made);

/* The rank that lends. What it points to lasts until lending_destroy; the log only as long as
 * lending_find is called. */
typedef struct lending_user {
    const logger *log;
    /* Its turns. A loan is not recalled before the one that was newest when it was last found has
     * ended. */
    const _Atomic uint32_t *newest;
    const uint32_t *ended;
} lending_user;

/* Optional, before the first lending_find. */
void lending_serve(lending *self, lending_user user);

/* From now on this rank lends to the station at `index`, which is of another process. All are
 * connected before the first lending_find. */
allfold_status lending_connect(lending *self, int index, int heap, uint64_t bureau_place,
                               bool is_leader);

/* Of a rank that borrows: an array of uint64_t that its kernels can read, with the address here of
 * each loan of the rank at `index`. */
cuda_address lending_directory(const lending *self, int index);

typedef struct loan_terms {
    uint64_t ticket;        /* 0 unless every connected station maps the range */
    cuda_address at_leader; /* 0 unless the leader does */
} loan_terms;

/* For `bytes` from `pointer`, which lies in `found`. A buffer's first call offers it, and waits
 * briefly for the answers. Later ones take some tens of nanoseconds. */
loan_terms lending_find(lending *self, const allocation *found, const void *pointer, size_t bytes);

/* For a captured call: the loan behind `terms` stays as it is until it is let go, even if its
 * buffer is deregistered or freed. `*hold` is what lending_let_go takes. Neither blocks. */
void lending_hold(lending *self, const void *pointer, loan_terms terms, uint32_t *hold);
void lending_let_go(lending *self, uint32_t hold);

/* Closes the mappings that lenders have recalled, and recalls what its own turns have kept. The
 * caller is inside quiet_enter. */
void lending_tidy(lending *self);

/* No kernel of this process uses the mappings any more. It leaves a chore. */
void lending_destroy(lending *self);

#endif
