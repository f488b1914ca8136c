/* News of which every rank has one record, such as its goodbye. Ranks mostly say the same, so each
 * different record travels once, with the set of all who said it. */
#ifndef ALLFOLD_CONTROL_OVERLAY_NEWS_SET_H
#define ALLFOLD_CONTROL_OVERLAY_NEWS_SET_H

#include "base/util.h"
#include "control/job_state.h"

/* One kind of record, of which the first field is the rank, an int32_t. */
typedef struct news_set {
    frame_type type;
    size_t bytes;
    size_t own_bytes; /* so many at its start may differ: those of one rank stand for all */
} news_set;

enum { LONGEST_RECORD = 256 };

/* A set of ranks has a bit for each. */
static inline size_t news_set_set_bytes(int size) {
    return divide_up((size_t)size, 32) * sizeof(uint32_t);
}

static inline void news_set_mark(uint32_t *set, int rank) {
    set[rank / 32] |= 1U << rank % 32;
}

/* Posts the records of the ranks in `set`, as news_post does. `records` are in the order of ranks.
 */
void news_set_post(job *self, const contact *to, const news_set *kind, const void *records,
                   const uint32_t *set);

/* The ranks that said one record. */
typedef struct voices {
    frame rest;
    uint32_t size, first, ranks;
} voices;

/* Fills in `record`. False if the frame is none of this kind, from a job of `size` ranks. */
bool news_set_read(const news_set *kind, const frame *got, int size, void *record, voices *who);

/* The next rank, or -1. One may come twice. */
int news_set_next(voices *who);

#endif
