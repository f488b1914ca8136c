/* A communicator's transports, which hand out links. */
#ifndef ALLFOLD_TRANSPORT_TRANSPORTS_H
#define ALLFOLD_TRANSPORT_TRANSPORTS_H

#include "transport/agg/client.h"
#include "transport/shm/shm.h"
#include "transport/stream/branch.h"

typedef struct transports {
    shm shm;
    branch *far;            /* NULL when every peer shares memory */
    agg_client *aggregator; /* NULL unless the service applies */
    hub *hub;
    bell bell;
    int rank;
    int size;
    const int *origins;
} transports;

/* Waits for all ranks to open theirs. Close them after a failure too. `*mark`, which is under
 * TRANSPORTS_MARKS, rides along, and becomes 0 unless all ranks have given the same. */
enum { TRANSPORTS_MARKS = 4096 };
allfold_status transports_open(transports *self, job *membership, int rank, int size,
                               unsigned *mark);
void transports_close(transports *self);

/* A job may have a second set, which another thread can drive. Each of its links has one reader,
 * whatever its id. All ranks open theirs, tell each other their words, and then join it. */
allfold_status transports_open_second(transports *self, job *membership, int rank, int size,
                                      uint64_t *word);
allfold_status transports_join_second(transports *self, const uint64_t *words);

static inline bool transports_is_near(const transports *self, int peer) {
    return self->shm.indexes[peer] >= 0;
}

/* A broadcast is written once for all near peers, on the link to this rank itself, and once for
 * each of the others. Peers from the size on are the service's: see plan/service.h. */
allfold_status transports_link(transports *self, int peer, int id, bool outgoing, link_end **found);

/* Moves what links have queued, and wakes peers if `*moved` is set. Sets it if data has moved. */
static inline allfold_status transports_progress(transports *self, bool *moved) {
    if (*moved)
        shm_announce(&self->shm);
    if (!self->far)
        return ALLFOLD_OK;
    if (self->aggregator)
        TRY(agg_progress(self->aggregator, moved));
    return branch_progress(self->far, moved);
}

/* Whether all that a collective committed is on its way. If not, `*blocker` is a peer that holds it
 * up. */
static inline bool transports_are_settled(transports *self, int *blocker) {
    return !self->far || branch_is_settled(self->far, blocker);
}

/* Must come before a write to a range that a link may have been lent. It returns false while a
 * device still reads the range: ask again after transports_progress. */
static inline bool transports_recall(transports *self, const void *start, size_t bytes) {
    return !self->far || branch_recall(self->far, start, bytes);
}

/* After this, no link reads or writes the buffers of the call. */
static inline void transports_end_call(transports *self) {
    if (self->far)
        branch_end_call(self->far);
}

/* The same two for the links of sends and receives, which those above leave alone. */
static inline bool transports_has_sent(transports *self, int peer) {
    return transports_is_near(self, peer) || branch_has_sent(self->far, peer);
}

static inline void transports_end_messages(transports *self, int peer) {
    if (!transports_is_near(self, peer))
        branch_end_messages(self->far, peer);
}

/* The descriptor of the heap of a rank that shares memory with this one, or -1. */
static inline int transports_peer_heap(const transports *self, int peer) {
    return transports_is_near(self, peer) ? self->shm.peers[self->shm.indexes[peer]].segment.fd
                                          : -1;
}

/* Ends this rank's sleep on these links. Any thread may call it. */
void transports_wake(transports *self);

/* Such as "shm" or "tcp". */
const char *transports_name(const transports *self, int peer);

/* Whether the peer's transport can fetch from its windows. */
bool transports_has_windows(const transports *self, int peer);

static inline int transports_most_polls(int size) {
    return 1 + (size - 1) * STREAM_MOST_POLLS + AGG_MOST_POLLS;
}

/* Lists what to poll until a blocked link may move, and may shorten `*longest`. */
int transports_prepare_sleep(transports *self, struct pollfd *descriptors, int64_t *longest);

/* Spares a woken thread from ringing its own bell with the first message that it reads. */
static inline void transports_end_sleep(transports *self) {
    if (self->far)
        branch_end_sleep(self->far);
}

#endif
