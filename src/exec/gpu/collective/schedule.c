/* Puts the moves of one tile in a single order for each rank, for the kernel that has no cursors.
 *
 * All plans are run against each other in waves, over links that never fill. A move runs in the
 * first wave after those of its messages, so a rank sends all that it can before it waits, and no
 * two ranks can wait for each other. */
#include <stdlib.h>

#include "exec/gpu/collective/wiring.h"
#include "plan/cursor.h"

typedef struct walker {
    cursor lanes[PLAN_LANES];
    size_t done;      /* moves */
    size_t delivered; /* those whose messages have been counted */
} walker;

static bool take_messages(const wiring *own, const step *next) {
    const operand *items = plan_operands(own->plan, next), *end = items + next->operand_count;
    for (int takes = 0; takes < 2; takes++) {
        for (const operand *item = items; item < end; item++) {
            if (item->kind == OPERAND_BUFFER || item->written)
                continue;
            wire *from = wiring_find(own, item->rank, operand_link_id(item), false);
            if (from->taken == from->sent)
                return false;
            from->taken += (uint32_t)takes;
        }
    }
    return true;
}

static bool run_move(wiring *own, walker *self, int lane) {
    const allfold_plan *plan = own->plan;
    cursor *at = &self->lanes[lane];
    if (at->tile > 0)
        return false;
    const int number = cursor_step(self->lanes, plan, lane);
    const step *next = &plan->steps[number];
    if (!cursor_is_free(self->lanes, next) || !take_messages(own, next))
        return false;
    const int chunk = step_chunk(plan, next, at->chunk);
    own->moves[self->done++] =
        (program_move){(uint16_t)number, (uint16_t)at->chunk, (uint32_t)chunk,
                       (uint32_t)(chunk / plan->blocks), (uint32_t)(chunk % plan->blocks)};
    cursor_advance(at, plan, next, 1);
    return true;
}

static void run_wave(wiring *own, walker *self) {
    for (size_t before = SIZE_MAX; before != self->done;) {
        before = self->done;
        for (int lane = 0; lane < own->plan->lanes; lane++)
            while (run_move(own, self, lane))
                continue;
    }
}

static void deliver(wiring *ranks, int rank, const step *done) {
    const allfold_plan *plan = ranks[rank].plan;
    const operand *items = plan_operands(plan, done);
    for (const operand *item = items; item < items + done->operand_count; item++) {
        int peer =
            item->kind != OPERAND_BUFFER && item->written ? operand_next_peer(plan, item, 0) : -1;
        for (; peer >= 0; peer = operand_next_peer(plan, item, peer + 1)) {
            wire *to = wiring_find(&ranks[peer], rank, operand_link_id(item), false);
            if (to)
                to->sent++;
        }
    }
}

allfold_status schedule_moves(wiring *ranks, int size) {
    walker walkers[NEAR_MOST_RANKS] = {0};
    for (int rank = 0; rank < size; rank++) {
        ranks[rank].moves = calloc(ranks[rank].needs.moves + 1, sizeof(program_move));
        if (!ranks[rank].moves)
            return error_no_memory();
        cursors_start(walkers[rank].lanes, ranks[rank].plan, 1);
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < size; rank++)
            run_wave(&ranks[rank], &walkers[rank]);
        for (int rank = 0; rank < size; rank++) {
            for (walker *self = &walkers[rank]; self->delivered < self->done; moved = true)
                deliver(ranks, rank,
                        &ranks[rank].plan->steps[ranks[rank].moves[self->delivered++].step]);
        }
    }
    for (int rank = 0; rank < size; rank++)
        if (walkers[rank].done < ranks[rank].needs.moves)
            return error_set(ALLFOLD_ERR_ARGUMENT, "the plan of rank %d would wait for ever", rank);
    return ALLFOLD_OK;
}
