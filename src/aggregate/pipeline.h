/* A group at work: it reads its lines, combines each row of fragments, and sends the results.
 * One thread drives it. It grants no credit for which it has no memory. */
#ifndef ALLFOLD_AGGREGATE_PIPELINE_H
#define ALLFOLD_AGGREGATE_PIPELINE_H

#include "aggregate/arbiter.h"

typedef struct pipeline pipeline;
typedef struct pipeline_line pipeline_line;

typedef struct pipeline_terms {
    uint32_t members;  /* that it combines */
    uint32_t per_line; /* members; a line for more than one is a lower aggregator's */
    bool has_parent;
    uint32_t ranks, payload;
    agg_grant grant;       /* the first */
    uint32_t parent_depth; /* of the parent's first grant */
    uint32_t slots;        /* rows for which it always has memory: at least those of that grant */
    uint32_t most_depth;   /* that it may ever grant */
    int poll_batch;
    int64_t beat_interval, check_interval, timeout;
} pipeline_terms;

/* Without the parent's. */
int pipeline_count_lines(const pipeline_terms *terms);

/* The memory that it takes in any case, and for each operation that may be outstanding. */
size_t pipeline_base_bytes(const pipeline_terms *terms);
size_t pipeline_row_bytes(const pipeline_terms *terms);

typedef enum pipeline_order {
    PIPELINE_WORK,
    PIPELINE_DRAIN,
    PIPELINE_END_DRAINED,
    PIPELINE_END_REPLACED
} pipeline_order;

/* What a pipeline shares with other threads. It outlives the pipeline. */
typedef struct pipeline_desk {
    arbiter *arbiter;
    claim *job;
    _Atomic pipeline_order order;
    _Atomic uint64_t received, sent, operations; /* the first two are bytes */
    /* These run on the pipeline's thread. The first changes its rows, and gives how many it now
     * has. */
    uint32_t (*lease)(struct pipeline_desk *self, uint32_t rows);
    /* Before its members hear of the end; after it has been freed. */
    void (*ended)(struct pipeline_desk *self, const agg_reason *why);
    void (*freed)(struct pipeline_desk *self);
} pipeline_desk;

allfold_status pipeline_create(const pipeline_terms *terms, pipeline_desk *desk, pipeline **made);
void pipeline_destroy(pipeline *self);

/* Takes a socket. The parent's comes after the members'. */
void pipeline_connect(pipeline *self, int index, int fd);

/* Registers the lines, each with its pipeline_line as the event's data. `now` is the thread's
 * clock. */
void pipeline_start(pipeline *self, int epoll, const int64_t *now);

/* These three return whether results are held back: pipeline_advance is then to be called soon. */
bool pipeline_serve(pipeline_line *line, uint32_t events);
bool pipeline_advance(pipeline *self);
#define PIPELINE_TICK (20 * MILLISECOND)
bool pipeline_tick(pipeline *self);

bool pipeline_is_finished(const pipeline *self);

#endif
