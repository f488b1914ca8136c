/* The bureau: shared memory at which ranks lend device buffers to one borrower.
 *
 *     lender            borrower                  lender             borrower
 *     FREE -> OFFERED   -> MAPPED or REFUSED      any -> RECALLED    -> FREE
 *
 * A lender changes an entry, raises a flag of the bureau, and may ring for the porter: the one
 * thread that serves all bureaus of the borrower's process. */
#ifndef ALLFOLD_TRANSPORT_CUDA_BUREAU_H
#define ALLFOLD_TRANSPORT_CUDA_BUREAU_H

#include <pthread.h>
#include <stdatomic.h>

#include "transport/cuda/deed.h"

/* Loans that one lender may have out at once. Only pages that are used take memory. */
enum { BOOK_LOANS = 8192 };

typedef enum loan_state {
    LOAN_FREE,
    LOAN_OFFERED,
    LOAN_MAPPED,
    LOAN_REFUSED,
    LOAN_RECALLED
} loan_state;

/* A change of `state` publishes the other fields. */
typedef struct book_entry {
    _Atomic uint32_t state;
    deed deed;      /* the lender's */
    holding mapped; /* the borrower's */
} book_entry;

typedef struct loan_book {
    _Atomic uint32_t used; /* entries past this many have always been free */
    book_entry entries[BOOK_LOANS];
} loan_book;

/* The porter's page. It lasts as long as its process. */
typedef struct lodge {
    /* Robust, and held by the porter while any bureau is open. So a lender sees the borrower's
     * death even when their communicator is long gone. */
    pthread_mutex_t presence;
    _Atomic uint32_t bell;
    _Atomic uint32_t answered; /* the bell as it was before the porter last visited every bureau */
} lodge;

/* It starts as zeros, and reads as zeros again once the borrower has given it up. */
typedef struct bureau {
    uint64_t lodge;           /* in the borrower's heap */
    _Atomic uint32_t is_open; /* or else nothing is mapped, and never will be */
    _Atomic uint32_t has_offers, has_recalls;
    _Atomic uint32_t is_urged; /* recalled loans are wanted back as soon as may be */
    loan_book books[];         /* for each rank but the borrower */
} bureau;

static inline size_t bureau_bytes(int books) {
    return sizeof(bureau) + (size_t)books * sizeof(loan_book);
}

static inline int bureau_book_of(int lender, int owner) {
    return lender - (lender > owner);
}

void lodge_prepare(lodge *self);

/* Returns the value that `answered` will reach. */
uint32_t lodge_ring(lodge *self);

/* Sleeps while the bell is at `heard`, for `longest` at most. It may return early. */
void lodge_await_ring(lodge *self, uint32_t heard, int64_t longest);

bool lodge_is_staffed(lodge *self);

#endif
