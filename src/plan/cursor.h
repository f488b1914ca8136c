/* How far each lane has come in a plan, and when it may go on. Executors and the verifier share
 * these rules. */
#ifndef ALLFOLD_PLAN_CURSOR_H
#define ALLFOLD_PLAN_CURSOR_H

#include <stddef.h>

#include "plan/plan.h"

/* How many tiles of a plan with scratch are in flight at most. Each has its own. */
enum { TILE_WINDOW = 8 };

typedef struct cursor {
    size_t tile;
    int position;    /* in the lane */
    int chunk;       /* counted from the step's first */
    unsigned window; /* in tiles; 0 for none */
} cursor;

/* A lane without steps has passed every tile. */
static inline void cursors_start(cursor *lanes, const allfold_plan *plan, size_t tiles) {
    int window = plan->window == 0 && plan->scratch_chunks > 0 ? TILE_WINDOW : plan->window;
    for (int lane = 0; lane < PLAN_LANES; lane++)
        lanes[lane] =
            (cursor){.tile = plan->lane_length[lane] ? 0 : tiles, .window = (unsigned)window};
}

static inline int cursor_step(const cursor *lanes, const allfold_plan *plan, int lane) {
    return plan->lane_first[lane] + lanes[lane].position;
}

/* Whether the other lanes let `next`, the step at its lane's cursor, run. */
static inline bool cursor_is_free(const cursor *lanes, const step *next) {
    size_t tile = lanes[next->lane].tile;
    size_t window = lanes[next->lane].window;
    bool ahead = window > 0 && tile >= window;
    if (!next->waits && !ahead)
        return true;
    for (int lane = 0; lane < PLAN_LANES; lane++) {
        const cursor *other = &lanes[lane];
        if (ahead && other->tile + window <= tile)
            return false;
        if (next->after[lane] > 0 && other->tile <= tile &&
            (other->tile < tile || other->position < next->after[lane]))
            return false;
    }
    return true;
}

/* A move runs a step on up to `bundle` of its chunks, which share one message on each link. */
static inline int cursor_move_chunks(const cursor *at, const step *next, int bundle) {
    return next->chunks - at->chunk < bundle ? next->chunks - at->chunk : bundle;
}

static inline void cursor_advance(cursor *at, const allfold_plan *plan, const step *done,
                                  int bundle) {
    at->chunk += cursor_move_chunks(at, done, bundle);
    if (at->chunk < done->chunks)
        return;
    at->chunk = 0;
    if (++at->position < plan->lane_length[done->lane])
        return;
    at->position = 0;
    at->tile++;
}

#endif
