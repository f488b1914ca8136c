/* A queue in shared memory with one writer and any number of readers.
 *
 * Every word has one writer. A message is announced in a cell, and its data follows in the same
 * cache line, or lies in a small area, in a slot that changes hands with it (see trade.h), or in
 * one that is cut from a ring. */
#ifndef ALLFOLD_TRANSPORT_SHM_BOX_H
#define ALLFOLD_TRANSPORT_SHM_BOX_H

#include <stdatomic.h>

#include "base/util.h"
#include "plan/signature.h"
#include "transport/shm/trade.h"

enum {
    BOX_CELLS = 16, /* so many that the writer seldom has to look at the readers' counters */
    BOX_INLINE_BYTES = 32,
    BOX_SMALL_BYTES = 4096,
    BOX_SLOT_BYTES = 512 * 1024,
    BOX_PADDING = 2 * CACHE_LINE, /* processors fetch lines in pairs */
};

/* An offset from here on is this plus the number of a slot of the trade. */
#define BOX_TRADED (UINT32_C(1) << 31)

typedef struct box_cell {
    _Alignas(BOX_PADDING) _Atomic uint32_t stamp; /* the message's number plus one */
    uint32_t offset;                              /* of the data, from the start of the box */
    signature signature;
    char tiny[BOX_INLINE_BYTES];
} box_cell;

typedef struct box_counter {
    _Alignas(BOX_PADDING) _Atomic uint32_t released;
} box_counter;

/* The ring follows the counters. */
typedef struct box {
    box_cell cells[BOX_CELLS];
    /* Used in turn. There are as many as cells, so a free cell means a free area. */
    char areas[BOX_CELLS][BOX_SMALL_BYTES];
    box_counter counters[];
} box;

typedef struct box_range {
    uint32_t first, end;
} box_range;

/* The private state of the writer or of one reader. */
typedef struct box_end {
    box *shared;
    trade *trade;   /* NULL if there are several readers */
    uint32_t next;  /* the number of the next message */
    int counter;    /* a reader's own; for the writer, the one that nobody uses, or -1 */
    uint32_t shift; /* of the box, within the memory that it was opened on */
    /* The rest is the writer's. */
    int counters;
    int slowest;       /* the counter that was furthest behind */
    uint32_t released; /* by every reader, when last looked at */
    uint32_t reserved; /* the offset of the next message's data */
    uint32_t taken;    /* that offset, if it is of the trade and yet to be committed; otherwise 0 */
    uint32_t next_area;
    uint32_t ring;              /* its offset */
    uint32_t lap;               /* how much of it is used, unless messages are large */
    uint32_t populated;         /* how much of it has pages */
    box_range last;             /* the latest slot, within the ring */
    box_range slots[BOX_CELLS]; /* of the latest messages; empty for those that had none */
    int32_t until_probe;        /* bytes */
    int votes;                  /* for bypassing the cache, from 0 to 3 */
} box_end;

size_t box_bytes(int counters);

/* How much of that gets pages, among `ranks` ranks and with messages of at most `bytes`. */
size_t box_resident_bytes(int ranks, size_t bytes);

/* What such messages add to that for each peer, in the rank's half of their trade. */
size_t box_traded_bytes(size_t bytes);

/* `writer` is one of the host's `ranks` ranks. */
box_end box_open(void *memory, int counters, int counter, int writer, int ranks);

/* Whether the slot that has been reserved is best written past the cache. */
static inline bool box_is_streamed(const box_end *self) {
    return self->votes >= 2 && !self->taken;
}

/* Whether at most `most` messages are unreleased, after a look at the counters. */
bool box_refresh(box_end *self, uint32_t most);

/* The writer's: from the start of the box, a range that has all the slots that are yet to be
 * released. It lies in the ring, and may be empty. */
box_range box_find_unread(box_end *self);

/* The same for the trade: a bit for each such slot. */
unsigned box_find_unread_trades(box_end *self);

/* The halves of the next two for a message that does not fit its cell. */
void *box_reserve_apart(box_end *self, size_t bytes);
void box_turn(box_end *self, size_t bytes);

/* Where the next message's data goes, or NULL while there is no room. It may be asked again. */
static inline void *box_reserve(box_end *self, size_t bytes) {
    if (UNLIKELY(self->next - self->released >= BOX_CELLS) && !box_refresh(self, BOX_CELLS - 1))
        return NULL;
    self->slots[self->next % BOX_CELLS] = (box_range){0, 0};
    if (bytes > BOX_INLINE_BYTES)
        return box_reserve_apart(self, bytes);
    char *data = self->shared->cells[self->next % BOX_CELLS].tiny;
    self->reserved = (uint32_t)(data - (char *)self->shared);
    return data;
}

static inline void box_commit(box_end *self, const signature *call, size_t bytes) {
    box_cell *next = &self->shared->cells[self->next++ % BOX_CELLS];
    next->offset = self->reserved;
    next->signature = *call;
    /* Pairs with the load in box_peek. */
    atomic_store_explicit(&next->stamp, self->next, memory_order_release);
    if (bytes > BOX_INLINE_BYTES)
        box_turn(self, bytes);
}

static inline const box_cell *box_next_cell(const box_end *self) {
    return &self->shared->cells[self->next % BOX_CELLS];
}

/* For a reader's next cell. */
static inline bool box_has_filled(const box_end *self, const box_cell *next) {
    return atomic_load_explicit(&next->stamp, memory_order_acquire) == self->next + 1;
}

/* Of a cell that has been filled. */
static inline const void *box_find_data(const box_end *self, const box_cell *next) {
    return LIKELY(next->offset < BOX_TRADED)
               ? (const char *)self->shared + next->offset
               : trade_address(self->trade, next->offset - BOX_TRADED);
}

/* The oldest message's signature, or NULL if there is none. */
static inline const signature *box_peek(const box_end *self, const void **data) {
    const box_cell *next = box_next_cell(self);
    if (!box_has_filled(self, next))
        return NULL;
    *data = box_find_data(self, next);
    return &next->signature;
}

/* For a message that is known to lie in its cell. */
static inline void box_release_tiny(box_end *self) {
    /* Pairs with the load in box_refresh. */
    atomic_store_explicit(&self->shared->counters[self->counter].released, ++self->next,
                          memory_order_release);
}

static inline void box_release(box_end *self) {
    uint32_t offset = box_next_cell(self)->offset;
    if (UNLIKELY(offset >= BOX_TRADED))
        trade_keep(self->trade, offset - BOX_TRADED);
    box_release_tiny(self);
}

#endif
