/* The ranks that share memory with this one: their links, buffers and common flags.
 *
 * Each rank has a sparse segment with the boxes that it writes. The lower of two ranks also has
 * their trade, and the lowest of all the flags. A box is mapped when a plan first uses it. */
#ifndef ALLFOLD_TRANSPORT_SHM_SHM_H
#define ALLFOLD_TRANSPORT_SHM_SHM_H

#include "control/job.h"
#include "memory/heap.h"
#include "memory/mapping.h"
#include "transport/hub.h"
#include "transport/link.h"

/* One more broadcast link, on which ranks tell each other their buffers. */
enum { SHM_OFFER_LINK = LINK_IDS, SHM_LINK_IDS };

typedef struct shm_desk {
    /* While the rank is in a step on others' buffers: the ticket of its call, or of all sends. */
    _Alignas(BOX_PADDING) _Atomic uint64_t touching;
    _Alignas(BOX_PADDING) atomic_bool sleeping;
    atomic_int bell;        /* the number of the one that it sleeps on */
    atomic_bool has_joined; /* false again once the desks have been freed */
    atomic_bool has_quit;
    atomic_bool left;
} shm_desk;

typedef struct shm_common {
    _Alignas(BOX_PADDING) atomic_bool failed; /* a rank of the group knows of a failure */
    atomic_bool sends_withdrawn;              /* a rank has given up its sends, and their buffers */
    atomic_int sleepers;
    _Atomic uint64_t withdrawn; /* the ticket of the earliest call that a rank has so given up */
    shm_desk desks[];
} shm_common;

typedef struct shm_peer {
    job_share segment;
    link_end *to[SHM_LINK_IDS]; /* this rank's own entry has the broadcast links that it writes */
    link_end *from[SHM_LINK_IDS];
    trade trade; /* mapped with the first link that has one of the two as its only reader */
    mapping_cache buffers;
    bool lingers; /* it may wake in the middle of a call that this rank has given up */
} shm_peer;

typedef struct shm {
    shm_common *common;
    bool is_apart;       /* `common` is private */
    int count;           /* of the group, this rank included */
    int index;           /* of this rank in it */
    int *ranks;          /* of each index */
    int *indexes;        /* of each rank, or -1 */
    int first_broadcast; /* links with lower ids have one reader */
    shm_peer *peers;
    hub *hub;
    job *job;
    const int *origins; /* of each rank */
} shm;

/* Reserves this rank's segment, and sets its offset. Close the group after a failure too. */
allfold_status shm_open_group(shm *self, hub *shared, job *membership, int rank, int size,
                              int first_broadcast);

/* Once every peer's offset has been set. A group of one has its flags in private memory. */
allfold_status shm_join_group(shm *self);

/* In its place, for a communicator that has failed and so opens no link. */
allfold_status shm_stay_apart(shm *self);
void shm_close_group(shm *self);

/* For a broadcast link that this rank writes, `peer` is this rank. */
allfold_status shm_link(shm *self, int peer, int id, bool outgoing, link_end **found);

/* The address of a range of a peer's heap, good until the next call starts. */
allfold_status shm_map(shm *self, int peer, uint64_t offset, size_t bytes, char **address);

/* ---- Sleeping ---- */

static inline int shm_origin(const shm *self, int index) {
    return self->origins[self->ranks[index]];
}

/* Returns whether that is a change. Whoever wakes a rank clears its flag. */
bool shm_set_sleeping(shm *self, bool sleeping);
void shm_wake_sleepers(shm *self);

/* Follows progress. There is no fence: a rank's first sleep is short, which covers the race. */
static inline void shm_announce(shm *self) {
    if (UNLIKELY(atomic_load_explicit(&self->common->sleepers, memory_order_relaxed) != 0))
        shm_wake_sleepers(self);
}

/* ---- After a failure ---- */

/* Tells the group that this rank will do no more for any collective. */
void shm_quit(shm *self);

/* Whether that is known of a rank, which may also have left or died. All that it has done for one
 * is visible then. */
bool shm_has_quit(const shm *self, int rank);

/* ---- Steps on other ranks' buffers, in the call that has `sequence` ---- */

/* Returns false if they may not be touched any more. Call shm_leave_buffers either way. */
bool shm_enter_buffers(shm *self, uint32_t sequence);

/* Returns false if what the step read may have changed under it. */
bool shm_leave_buffers(shm *self, uint32_t sequence);

/* Stops peers from starting such steps, unless they are still in an earlier call, and waits a
 * little for those that are in one. Returns false if one lingers, and so may still write. */
bool shm_withdraw_buffers(shm *self, uint32_t sequence);

/* The same three for reading the buffers of sends, which are given up apart from any call. */
bool shm_enter_sends(shm *self);
bool shm_leave_sends(shm *self);
bool shm_withdraw_sends(shm *self);

#endif
