/* The device memory that may be lent to other processes, and its loans.
 *
 * A share is an allocation of cudaMalloc, or the adjoining VMM mappings that one call's buffer lies
 * in. Every call on a share uses all its pieces, so once one is no longer registered, or has been
 * replaced, those calls have ended: the share is retired, and its loans are recalled. */
#ifndef ALLFOLD_MEMORY_SHARE_H
#define ALLFOLD_MEMORY_SHARE_H

#include "cuda/context.h"

enum { SHARE_MOST_PIECES = 1024 };

typedef struct share_piece {
    uint64_t id; /* the driver's */
    cuda_address start;
    size_t bytes;
} share_piece;

/* A greater one prevails. */
typedef enum recall_outcome { RECALL_DONE, RECALL_LATER, RECALL_SOON } recall_outcome;

typedef struct share_loan {
    /* Asks for the mappings to be closed, without waiting. Only if it `is_urgent` are borrowers
     * interrupted for that. Once it is done, the loan has left the share. */
    recall_outcome (*recall)(struct share_loan *self, bool is_urgent);
    struct share_loan *next;
} share_loan;

typedef struct share {
    uint32_t way;  /* ALLOW_CUDA_IPC or ALLOW_CUDA_VMM */
    bool is_owned; /* a buffer of allfold_alloc, which needs no registration */
    bool is_retired;
    share_loan *loans;
    struct share *next;
    size_t count;
    share_piece pieces[];
} share;

/* One lock is over all shares and loans. Nobody waits or calls the driver under it. */
void shares_lock(void);
void shares_unlock(void);

/* The share for `bytes` from `start`, which lie in `found`, or NULL if they may not be lent. It may
 * drop the lock for a while, to ask the driver in `context`. */
share *share_find(const context_ref *context, const allocation *found, cuda_address start,
                  size_t bytes);

/* Whether it is device memory that is registered or allfold_alloc's. It takes the lock. */
bool share_is_likely(const allocation *found, cuda_address at);

/* Recalls the loans of retired shares, and forgets the shares that have none. Under the lock. */
recall_outcome shares_sweep(void);

/* Calls `step` under the lock, which it takes, until that no longer says RECALL_SOON. Only the
 * first call is urgent. */
recall_outcome shares_await(recall_outcome (*step)(void *subject, bool is_urgent), void *subject);

/* For allfold_alloc; these take the lock. The first returns NULL if memory has run out. The second
 * is for when the calls on the buffer have ended; if no process maps it any more, it frees the
 * share and returns true. */
share *share_own(uint32_t way, share_piece whole);
bool share_try_disown(share *self, bool is_urgent);

#endif
