/* The links of one rank's plan, and where each lies in its inbox or on its wharf. */
#ifndef ALLFOLD_EXEC_GPU_COLLECTIVE_WIRING_H
#define ALLFOLD_EXEC_GPU_COLLECTIVE_WIRING_H

#include "exec/gpu/collective/collective.h"

enum { MOST_SCHEDULED_MOVES = 256 };

typedef struct wire {
    far_link link;
    bool is_far;
    bool has_data;
    bool is_needed;   /* incoming: some step that does more than wait depends on it */
    uint32_t cell;    /* among the near links, or among the far ones */
    uint32_t unit;    /* of a near incoming one with data */
    uint32_t flagged; /* of a near incoming one: the messages of those before it */
    /* Of an outgoing one, while it is bound: the receiver's step for its next message. */
    int next_step;
    uint32_t bound;       /* messages */
    uint32_t sent, taken; /* of an incoming one, while the moves are scheduled */
} wire;

typedef struct wiring {
    allfold_plan *plan;
    wire *wires; /* sorted */
    int count;
    uint32_t first_scratch; /* unit */
    demand needs;
    program_move *moves; /* NULL until they are scheduled */
} wiring;

/* Builds the plan of `rank`. Close it after a failure too; it starts as zeros. */
allfold_status wiring_open(wiring *self, const plan_request *request, int rank);
void wiring_close(wiring *self);

wire *wiring_find(const wiring *self, int peer, int id, bool outgoing);

static inline int operand_link_id(const operand *item) {
    return item->lane + (item->kind == OPERAND_BROADCAST ? PLAN_LANES : 0);
}

/* The other ends of a link operand, one by one: the first that is `from` or above, or -1. */
int operand_next_peer(const allfold_plan *plan, const operand *item, int from);

/* schedule.c: orders the moves of one tile, for all `size` ranks of the communicator. */
allfold_status schedule_moves(wiring *ranks, int size);

/* program.c: binds the crew's plans. `near` has the wiring of each near rank. */
allfold_status program_compile(collectives *self, wiring *near, score *made);

#endif
