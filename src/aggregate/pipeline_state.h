/* The inside of a pipeline.
 *
 * Rows are counted from 0, and lie in rings of `room` places. A line may not be more than
 * `leased` ahead of the results that were written to it. So each line holds at most that many
 * fragments, and at most that many rows lie between being combined and being written to all. */
#ifndef ALLFOLD_AGGREGATE_PIPELINE_STATE_H
#define ALLFOLD_AGGREGATE_PIPELINE_STATE_H

#include "aggregate/pipeline.h"
#include "aggregate/pool.h"
#include "transport/agg/combine.h"

/* So many bodies may be read before their headers have been looked at. */
enum { PIPELINE_MOST_GUESSES = 15 };

/* A line's part in a row: the fragment as it came, and then the header that goes out. */
typedef struct pipeline_slot {
    agg_header header;
    void *block;
} pipeline_slot;

typedef struct pipeline_row {
    void *block; /* what was combined, or what the parent has made of it */
    size_t work;
    int unsent; /* lines */
} pipeline_row;

/* A packet that belongs to no row. */
typedef struct pipeline_notice {
    agg_header header;
    union {
        agg_grant grant;
        agg_reason reason;
    };
} pipeline_notice;

struct pipeline_line {
    pipeline *pipeline;
    int fd; /* -1 once it is closed */
    bool is_lower, is_parent;
    pipeline_slot *slots;
    /* Coming in. */
    pipeline_notice in;
    size_t filled; /* of the packet, with its header */
    void *body;
    uint64_t heard, least_number, mark;
    int64_t heard_at;
    uint32_t streak, streak_bytes; /* rises while packets are of that length */

    bool is_flowing; /* its socket seems to hold more of a large fragment */
    /* Going out. */
    pipeline_notice out; /* none if its kind is 0 */
    size_t written;      /* of the first packet */
    uint64_t told, told_mark;
    int64_t told_at;
    bool owes_beat, owes_grant, owes_draining, owes_yield;
    bool is_blocked, is_shut;
};

struct pipeline {
    pipeline_terms terms;
    pipeline_desk *desk;
    int epoll;
    const int64_t *now;
    int members, count, open; /* lines: without the parent's, with it, and not yet closed */
    pipeline_line *lines, *parent;
    pipeline_slot *slots;
    pipeline_row *rows;
    uint32_t room, guesses;
    pool narrow, wide; /* blocks for a payload, and for the partial values of one */
    combiner combiner;
    uint64_t combined, published, released; /* rows; a result is published, and then let out */
    int missing;                            /* lines that the next row waits for */
    uint64_t least_mark, down_mark;
    int at_least_mark; /* lines */
    uint64_t flushed;  /* rows that had been combined when the lines were last written to */
    bool has_news;     /* for the lines */
    agg_grant advised, parent_grant;
    uint32_t leased, deepest; /* rows: that it has memory for; the most that it has granted */
    int64_t streamed_at, asked_at;
    claim_calls calls;
    double pace; /* rows a second, at its recent best */
    uint64_t paced;
    int64_t paced_at, round_trip, busy_at, ended_at;
    bool is_draining, is_disputed, has_ended;
    agg_reason reason;
};

static inline pipeline_slot *pipeline_slot_of(const pipeline_line *line, uint64_t row) {
    return &line->slots[(uint32_t)(row % line->pipeline->room)];
}

static inline pipeline_row *pipeline_row_of(const pipeline *self, uint64_t row) {
    return &self->rows[row % self->room];
}

static inline void pipeline_count(_Atomic uint64_t *counter, uint64_t more) {
    uint64_t before = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, before + more, memory_order_relaxed);
}

/* ---- pipeline.c ---- */

/* Only the first end counts. */
void pipeline_end(pipeline *self, agg_cause cause, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));
void pipeline_announce_drain(pipeline *self);
void pipeline_close_line(pipeline_line *line);
bool pipeline_is_empty(const pipeline *self);

/* ---- pipeline_grant.c ---- */

/* For a streamed fragment, with which its line has so many outstanding. */
bool pipeline_lease_for(pipeline *self, uint64_t rows);
void pipeline_advise(pipeline *self);
void pipeline_review_grant(pipeline *self);

/* ---- pipeline_rows.c ---- */

/* Takes the block, and sets it to NULL. */
void pipeline_give(pipeline *self, void **block);
void pipeline_note_mark(pipeline_line *line, uint64_t mark);
/* As pipeline_advance, but it may leave results to be written with those that are about to follow.
 */
bool pipeline_advance_lazily(pipeline *self);
void pipeline_publish(pipeline *self, const agg_header *result);

/* ---- pipeline_read.c ---- */

/* For one turn, or all that the line's credits allow. Returns false once nothing more can come. */
bool pipeline_read(pipeline_line *line, bool takes_all);

/* ---- pipeline_write.c ---- */

void pipeline_write(pipeline_line *line);

#endif
