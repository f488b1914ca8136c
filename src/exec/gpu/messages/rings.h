/* What the kernel of messages shares with its host and its peers. Device code includes this.
 *
 * Each direction of a pair has channels, and each channel a ring of bytes in the receiver's memory.
 * A message is cut into one share for each of its channels. A share travels as the message's
 * wrapper and then its data, padded to whole packets. Counters never start anew. */
#ifndef ALLFOLD_EXEC_GPU_MESSAGES_RINGS_H
#define ALLFOLD_EXEC_GPU_MESSAGES_RINGS_H

#include "exec/gpu/seat.h"
#include "exec/gpu/site/patch.h"

enum { PAIR_CHANNELS = 16, LEAST_SHARE_BYTES = 32 << 10, FEW_STRANDS = 4, FEW_ITEMS = 6 };

#define channels_for(bytes, most)                                                                  \
    ((bytes) / LEAST_SHARE_BYTES >= (most) ? (most)                                                \
     : (bytes) < LEAST_SHARE_BYTES         ? 1U                                                    \
                                           : (uint32_t)((bytes) / LEAST_SHARE_BYTES))

/* One packet, which the receiver compares with its own. */
typedef struct wrapper {
    uint64_t count;
    uint32_t tag;
    uint32_t dtype;
} wrapper;

/* The start of the memory to which the peer writes; the rings follow. It starts as zeros. */
typedef struct ring_head {
    struct __attribute__((aligned(128))) {
        uint64_t written; /* bytes, to the ring here; it publishes them */
        uint64_t freed;   /* bytes, of the ring at the peer */
    } of[PAIR_CHANNELS];
    uint32_t finished __attribute__((aligned(2048))); /* room for errand.finished */
} ring_head;

typedef enum mark_state { MARK_IDLE, MARK_OPEN, MARK_MISMATCHED, MARK_DESERTED } mark_state;

/* Where one end of a channel stands. A kernel writes it when it leaves, and now and then. */
typedef struct bookmark {
    uint64_t position; /* bytes ever moved */
    uint64_t done;     /* of the share, with its wrapper */
    uint32_t entry;    /* of the turn's strand */
    uint32_t state;    /* the last two publish the rest */
    uint64_t timeout;
    wrapper mine, theirs;
} bookmark;

/* A rank's own pinned page about one peer. */
typedef struct pair_page {
    bookmark marks[2][PAIR_CHANNELS]; /* of sends, and of receives */
    uint64_t wanted;                  /* for the relay: the position that a receive has to reach */
    uint32_t has_left;                /* from the host: the peer will move nothing more */
    patch probe;
} pair_page;

/* A rank's pinned words, for whose bits its stream waits between two attempts at a turn. */
typedef struct doorbell {
    uint32_t is_done;  /* set before an attempt, and cleared by a block that has work left */
    uint32_t is_rung;  /* cleared before an attempt, and set by whoever has news */
    uint32_t finished; /* room for errand.finished */
} doorbell;

typedef struct item {
    uint64_t address;
    uint64_t bytes;
    uint64_t timeout;
    wrapper label;
} item;

/* A turn's messages in one direction of one pair. */
typedef struct strand {
    uint64_t mine, theirs; /* ring_heads */
    uint64_t page;
    uint64_t bell; /* the peer's, or 0 */
    uint32_t ring_bytes;
    uint32_t first, count; /* of the items */
    uint8_t channels;
    uint8_t receives;
    uint8_t is_relayed; /* a send ends only once the relay has passed it on */
} strand;

/* The kernel's argument. */
typedef struct errand {
    uint64_t seat;
    uint64_t bell;     /* if set, the kernel leaves when nothing can move */
    uint64_t finished; /* if set, a count of blocks that is 0, and the kernel ends turn `number` */
    uint64_t strands, items; /* 0 if they are the few below */
    uint32_t number;
    uint32_t resumes;
    uint32_t strand_count;
    uint32_t width; /* the most channels that a message uses */
    uint32_t
        copies; /* the items start with so many sends to the rank itself, then their receives */
    strand few_strands[FEW_STRANDS];
    item few_items[FEW_ITEMS];
} errand;

#endif
