/* A communicator's transports, which hand out links. */
#ifndef ALLFOLD_TRANSPORT_TRANSPORTS_H
#define ALLFOLD_TRANSPORT_TRANSPORTS_H

#include "transport/shm/shm.h"
#include "transport/tcp/tcp.h"

typedef struct transports {
    shm shm;
    tcp *tcp; /* NULL when every peer shares memory */
    hub *hub;
    bell bell;
    int rank;
    int size;
} transports;

/* Waits for all ranks to open theirs. Close them after a failure too. */
allfold_status transports_open(transports *self, job *membership, int rank, int size);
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
 * each of the others. */
allfold_status transports_link(transports *self, int peer, int id, bool outgoing, link_end **found);

/* Moves what links have queued, and wakes peers if `*moved` is set. Sets it if data has moved. */
static inline allfold_status transports_progress(transports *self, bool *moved) {
    if (*moved)
        shm_announce(&self->shm);
    return self->tcp ? tcp_progress(self->tcp, moved) : ALLFOLD_OK;
}

/* Whether all that a collective committed is on its way. If not, `*blocker` is a peer that holds it
 * up. */
static inline bool transports_are_settled(transports *self, int *blocker) {
    return !self->tcp || tcp_is_settled(self->tcp, blocker);
}

/* Must come before a write to a range that a link may have been lent. */
static inline void transports_recall(transports *self, const void *start, size_t bytes) {
    if (self->tcp)
        tcp_recall(self->tcp, start, bytes);
}

/* After this, no link reads or writes the buffers of the call. */
static inline void transports_end_call(transports *self) {
    if (self->tcp)
        tcp_end_call(self->tcp);
}

/* The same two for the links of sends and receives, which those above leave alone. */
static inline bool transports_has_sent(transports *self, int peer) {
    return transports_is_near(self, peer) || tcp_has_sent(self->tcp, peer);
}

static inline void transports_end_messages(transports *self, int peer) {
    if (!transports_is_near(self, peer))
        tcp_end_messages(self->tcp, peer);
}

/* The descriptor of the heap of a rank that shares memory with this one, or -1. */
static inline int transports_peer_heap(const transports *self, int peer) {
    return transports_is_near(self, peer) ? self->shm.peers[self->shm.indexes[peer]].segment.fd
                                          : -1;
}

/* Ends this rank's sleep on these links. Any thread may call it. */
void transports_wake(transports *self);

/* Lists what to poll until a blocked link may move, at most `size` descriptors, and may shorten
 * `*longest`. */
int transports_prepare_sleep(transports *self, struct pollfd *descriptors, int64_t *longest);
#endif
