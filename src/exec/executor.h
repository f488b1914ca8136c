/* The host executor: runs one task at a time, and returns whenever it would have to wait. */
#ifndef ALLFOLD_EXEC_EXECUTOR_H
#define ALLFOLD_EXEC_EXECUTOR_H

#include "exec/engine.h"
#include "exec/route.h"
#include "plan/cursor.h"
#include "plan/layout.h"

typedef enum run_state {
    RUN_BLOCKED,
    RUN_MOVED,
    RUN_DONE,
    RUN_FAILED /* with `status` and the calling thread's last error */
} run_state;

/* Which of the near ranks' buffers are mapped. */
typedef enum sharing { SHARING_NONE, SHARING_ALL, SHARING_SOME } sharing;

/* From here on a call is timed, for two looks at the clock are less than a hundredth of it. */
#define EXECUTOR_LARGE_BYTES (256 * KIB)

enum { SHAPE_BITS = 7, OFFER_BITS = 8 };

/* All that tells one shape of call from another. */
typedef struct shape_key {
    uint64_t count;
    uint64_t call;  /* the last word of the signature, which is never 0 */
    uint64_t local; /* what has only a digest there */
} shape_key;

typedef struct executor executor;

/* Runs a task that has just started without the bookkeeping of lanes, spinning at most `*spins`
 * times. Returns false if executor_advance has to finish it. */
typedef bool (*sprinter)(executor *self, int *spins);

/* What follows from a task's shape. Programs repeat their shapes, so these are cached. */
typedef struct shape {
    shape_key key;
    route *route;
    sprinter sprint; /* NULL unless it is one tile of a straight route */
    bool special;    /* its tasks bring more than their buffers: see shape_prepare */
    bool large;      /* its output is to bypass the cache */
    bool ordered;
    choice choice;
    reducer reducer;
    size_t form_bytes[FORM_ROUNDED + 1];
    size_t count; /* of the message, or of the longest block */
    size_t bytes; /* the same */
    const collective_row *row;
    allfold_collective collective;
    int root;
    sharing sharing; /* that the route was made for */
    layout layout;
} shape;

/* A block that its two ends take to be of different lengths. */
typedef struct misfit {
    bool found;
    int from, to;
    size_t sent, expected;
} misfit;

/* How calls of one kind have fared with offers. It changes alike on all ranks of a host. */
typedef struct offer_record {
    uint8_t fruitless; /* exchanges in a row in which no rank had buffers to offer */
    uint8_t pause;     /* calls that go without one */
} offer_record;

struct executor {
    signature call;
    shape *shape;
    cursor lanes[PLAN_LANES];
    int offers_left; /* to send and to take in, before the steps */
    bool has_cursors;
    bool streams;
    bool exposed;   /* peers may write to the output */
    bool is_barred; /* from the buffers of a peer that has given up the call */
    bool disputed;
    misfit misfit;
    reduce_context context;
    /* Where counts vary: for the input and the output, each slot's elements. */
    extent *blocks[2];
    allfold_status status;
    unsigned withdrawals;
    int awaited[PLAN_LANES]; /* `waiting_for` after each lane's last turn, which may be stale */
    int quitter;             /* one more than a rank that had quit when those were last cleared */

    /* The control thread samples these. */
    _Atomic uint32_t beats;
    atomic_int waiting_for;

    transports *links;
    const selector *choices;
    const logger *log;
    reduce_kernel copy;
    size_t streaming_bytes;
    char *scratch;
    size_t scratch_bytes;
    /* For each rank: */
    buffer_pair *buffers;
    bool *shared;
    bool *shared_before; /* what the routes of SHARING_SOME were built for */
    route *routes;       /* newest first */
    int route_count;
    offer_record records[1 << OFFER_BITS];
    shape shapes[1 << SHAPE_BITS];
};

/* Close it after a failure too. */
allfold_status executor_open(executor *self, transports *links, const selector *choices,
                             const logger *log);
void executor_close(executor *self);

/* Drops all plans and choices, between two tasks. */
void executor_forget(executor *self);

/* From this size on, the outputs of a host's `ranks` ranks overflow the cache, and bypass it. */
size_t executor_streaming_bytes(int ranks);

allfold_status executor_start(executor *self, const task *work);
run_state executor_advance(executor *self);

/* For a blocked task of a failed communicator. RUN_FAILED, with no status: it can never finish.
 * RUN_MOVED: the next pass may show that. It tells nothing of stopped ranks, nor of far ones, whose
 * messages may be on their way. */
run_state executor_weigh_prospects(executor *self);

/* Ends a failed task. Afterwards nobody writes to its buffers. */
void executor_abandon(executor *self);

/* ---- Among the executor's files ---- */

allfold_status shape_learn(executor *self, const task *work, shape_key key);
allfold_status shape_prepare(executor *self, const task *work);
allfold_status shape_route(executor *self, sharing kind);

/* For a shape that has its route and layout. */
sprinter sprint_choose(const shape *of);

/* The bytes of the input or the output of `rank`, where counts are equal. */
size_t shape_buffer_bytes(const executor *self, int rank, allfold_buffer buffer);

/* Runs the step's next move, unless a link holds it up. */
bool move_run(executor *self, route_step *bound, const cursor *at);

/* For a message that does not have the call's signature. */
void executor_dispute(executor *self, const signature *theirs, int peer);

/* For one that has, but is not `count` elements long. */
void executor_refuse_length(executor *self, const port *from, size_t count);

/* For a shape with offers: sets `offers_left`, or else the route. */
allfold_status offers_start(executor *self);

/* RUN_DONE once the route has been chosen. */
run_state offers_exchange(executor *self);

/* The link's oldest message, if it has one that belongs to the call. */
static inline bool executor_peek(executor *self, link_end *from, const void **data) {
    const signature *theirs = link_peek(from, data);
    if (LIKELY(theirs && signature_equal(theirs, &self->call)))
        return true;
    if (UNLIKELY(theirs))
        executor_dispute(self, theirs, from->peer);
    atomic_store_explicit(&self->waiting_for, from->peer, memory_order_relaxed);
    return false;
}

static inline void *executor_reserve(executor *self, link_end *to, size_t bytes) {
    void *room = link_reserve(to, bytes);
    if (UNLIKELY(!room))
        atomic_store_explicit(&self->waiting_for, link_blocker(to), memory_order_relaxed);
    return room;
}

static inline void executor_start_cursors(executor *self) {
    cursors_start(self->lanes, self->shape->route->plan, self->shape->layout.tiles);
    self->has_cursors = true;
}

static inline run_state executor_fail(executor *self, allfold_status status) {
    self->status = status;
    return RUN_FAILED;
}

#endif
