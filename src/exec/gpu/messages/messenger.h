/* What the files of this folder share: one rank's pairs. */
#ifndef ALLFOLD_EXEC_GPU_MESSAGES_MESSENGER_H
#define ALLFOLD_EXEC_GPU_MESSAGES_MESSENGER_H

#include "base/text.h"
#include "exec/gpu/messages/messages.h"
#include "exec/gpu/messages/rings.h"
#include "exec/gpu/site/pinned.h"
#include "exec/gpu/state.h"
#include "exec/gpu/turn.h"
#include "exec/gpu/way.h"
#include "transport/cuda/block.h"

/* Of the library's own host messages. Users' tags lack the top bit. */
#define TAG_GREETING (UINT32_C(1) << 31)
#define TAG_RELAYED (TAG_GREETING | 1)

#define MOST_DEVICE_BYTES (14 * MIB)

/* A ring_head and its rings, in one kind of memory. */
typedef struct ring_area {
    device_block *block;
    pinned *pages;
    cuda_address address;
} ring_area;

/* One direction of a relayed pair. A piece travels as its length and then its bytes. */
typedef struct haul {
    message head, body;
    uint64_t bytes;
    uint64_t position;
    bool has_head, has_body; /* they have been posted */
} haul;

typedef struct pair {
    int peer;
    gpu_way way; /* where its rings lie */
    bool is_ready;
    bool takes_turns; /* with this rank on one GPU, as another process does */
    size_t area_bytes;
    ring_area mine, theirs;
    pinned *page;
    pinned *bell; /* the peer's, if it takes turns and is not relayed */
    haul out, in;

    /* The vigil's. */
    uint64_t moved;
    int64_t quiet_for;
    bool was_open;
    bool has_warned;

    struct pair *next;
} pair;

typedef struct relay relay;

typedef struct messenger {
    gpu_part part;
    gpu *owner;
    pair **pairs;        /* by rank */
    pair *_Atomic ready; /* a list of those that have rings; other threads read it */
    pinned *bell;
    cuda_address finished; /* see errand */
    cuda_event junction;   /* of streams */
    size_t device_bytes;
    unsigned most_blocks;
    bool has_stream_waits;
    bool has_warned; /* of a fallback */
    relay *relay;

    /* The vigil's. */
    watch_observer observer;
    int64_t sampled_at;
    failure verdict;
} messenger;

static inline pair_page *pair_get_page(const pair *self) {
    return self->page->range.base;
}

static inline uint32_t pair_count_channels(const pair *self) {
    return self->way == WAY_RELAYED ? 1 : PAIR_CHANNELS;
}

static inline size_t pair_ring_bytes(const pair *self) {
    return (self->area_bytes - sizeof(ring_head)) / pair_count_channels(self);
}

static inline void messenger_ring(const messenger *self) {
    word_write(&((doorbell *)self->bell->range.base)->is_rung, 1);
}

static inline wrapper wrapper_of(const message *work) {
    return (wrapper){work->label.count, work->label.digest, work->label.dtype};
}

/* ---- messenger.c ---- */

/* Opens the gpu, and makes `owner->messenger` unless it is there. */
allfold_status messenger_open(gpu *owner);

/* Zeroed, pinned memory. The context has been entered. `*made` may be set after a failure. */
allfold_status messenger_pin(const messenger *self, size_t bytes, pinned **made);

/* Gives up a pair's rings. */
void pair_clear(messenger *self, pair *with);

/* ---- vigil.c ---- */

/* Starts to keep the deadlines of the rank's messages, and to release them after a failure. */
void vigil_start(messenger *self);

/* Makes every kernel and stream of messages leave, now and later. */
void vigil_release(const messenger *self);

text vigil_tell_mismatch(const gpu *owner, int peer, const wrapper *wanted, const wrapper *sent);

/* ---- relay.c ---- */

/* Starts the thread, unless it runs. */
allfold_status relay_start(messenger *self);

/* The turn has relayed messages. */
allfold_status relay_expect(messenger *self, const turn *now);

/* In this order. NULL is ignored. */
void relay_stop(relay *self);
void relay_destroy(relay *self);

#endif
