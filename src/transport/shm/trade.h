/* Slots that two ranks hand to and fro with their messages.
 *
 * A line of a ring crosses between two caches twice for each message: the reader fetches it, and
 * the writer takes it back. So whoever has read a message in one of these slots keeps the slot, and
 * writes its own next message there, to lines that it holds already. A rank that has none left, as
 * where data flows one way, uses the ring of its link: nobody ever waits for one. */
#ifndef ALLFOLD_TRANSPORT_SHM_TRADE_H
#define ALLFOLD_TRANSPORT_SHM_TRADE_H

#include "base/util.h"

enum { TRADE_SLOTS = 8, TRADE_SLOT_BYTES = 512 * 1024 };

/* One rank's private view. All its links to and from the peer share it. */
typedef struct trade {
    void *memory;
    char *slots;
    int count;
    uint8_t held[TRADE_SLOTS];       /* the one that was read last comes last */
    uint32_t populated[TRADE_SLOTS]; /* bytes */
} trade;

static inline size_t trade_bytes(void) {
    return (size_t)TRADE_SLOTS * TRADE_SLOT_BYTES + 4096;
}

/* Each of the two starts with half of the slots. Those of a rank's peers are staggered, so that a
 * step's sources fall into different cache sets. */
static inline trade trade_open(void *memory, int own, int peer) {
    size_t shift = (size_t)(own + peer) * 256 % 4096;
    trade made = {.memory = memory, .slots = (char *)memory + shift, .count = TRADE_SLOTS / 2};
    for (int i = 0; i < made.count; i++)
        made.held[i] = (uint8_t)(2 * i + (own < peer));
    return made;
}

static inline char *trade_address(const trade *self, uint32_t slot) {
    return self->slots + (size_t)slot * TRADE_SLOT_BYTES;
}

/* For a rank that holds one. */
static inline uint32_t trade_take(trade *self) {
    return self->held[--self->count];
}

static inline void trade_keep(trade *self, uint32_t slot) {
    self->held[self->count++] = (uint8_t)slot;
}

#endif
