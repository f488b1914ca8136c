/* The links of one rank's plan, and where each lies in its inbox or on its wharf. */
#include "exec/gpu/collective/wiring.h"

#include <stdlib.h>

#include "algorithms/registry.h"

int operand_next_peer(const allfold_plan *plan, const operand *item, int from) {
    const plan_request *request = &plan->request;
    const int *groups = request->fabric->memory_groups;
    if (item->kind != OPERAND_BROADCAST || !item->written)
        return from <= item->rank ? item->rank : -1;
    for (int peer = from; peer < request->size; peer++)
        if (peer != request->rank && (!item->near || groups[peer] == groups[request->rank]))
            return peer;
    return -1;
}

static int compare_wires(const void *a, const void *b) {
    const far_link *x = &((const wire *)a)->link, *y = &((const wire *)b)->link;
    if (x->peer != y->peer)
        return x->peer - y->peer;
    return x->id != y->id ? x->id - y->id : x->outgoing - y->outgoing;
}

wire *wiring_find(const wiring *self, int peer, int id, bool outgoing) {
    const wire wanted = {.link = {peer, id, outgoing, 0}};
    return bsearch(&wanted, self->wires, (size_t)self->count, sizeof(wire), compare_wires);
}

/* A lane that only waits for signals, and that no other waits for, merely keeps the rank from
 * ending before its peers. Returns a bit for each of the others. */
static unsigned find_working_lanes(const allfold_plan *plan) {
    unsigned lanes = 0;
    for (const step *each = plan->steps; each < plan->steps + plan->step_count; each++) {
        for (int lane = 0; lane < PLAN_LANES; lane++)
            lanes |= (unsigned)(each->after[lane] > 0) << lane;
        for (int i = 0; i < each->operand_count; i++)
            lanes |= (unsigned)plan_operands(plan, each)[i].written << each->lane;
    }
    return lanes;
}

/* One entry for each use of a link. With `wires` NULL it only counts them. */
static int list_uses(const allfold_plan *plan, wire *wires) {
    const unsigned working = find_working_lanes(plan);
    int count = 0;
    for (const step *each = plan->steps; each < plan->steps + plan->step_count; each++) {
        const operand *items = plan_operands(plan, each);
        for (const operand *item = items; item < items + each->operand_count; item++) {
            int peer = item->kind == OPERAND_BUFFER ? -1 : operand_next_peer(plan, item, 0);
            for (; peer >= 0; peer = operand_next_peer(plan, item, peer + 1), count++)
                if (wires)
                    wires[count] = (wire){.link = {peer, operand_link_id(item), item->written,
                                                   (uint32_t)each->chunks},
                                          .has_data = item->form != ALLFOLD_FORM_SIGNAL,
                                          .is_needed = working >> each->lane & 1};
        }
    }
    return count;
}

static void merge_uses(wiring *self, int uses) {
    qsort(self->wires, (size_t)uses, sizeof(wire), compare_wires);
    for (const wire *use = self->wires; use < self->wires + uses; use++) {
        wire *last = self->count > 0 ? &self->wires[self->count - 1] : NULL;
        if (last && compare_wires(last, use) == 0) {
            last->link.per_tile += use->link.per_tile;
            last->has_data |= use->has_data;
        } else {
            self->wires[self->count++] = *use;
        }
    }
}

static void give_places(wiring *self) {
    const allfold_plan *plan = self->plan;
    const int *groups = plan->request.fabric->memory_groups;
    demand *needs = &self->needs;
    for (wire *each = self->wires; each < self->wires + self->count; each++) {
        each->is_far = groups[each->link.peer] != groups[plan->request.rank];
        each->cell = (uint32_t)(each->is_far ? needs->far_links++ : needs->cells++);
        if (each->is_far || each->link.outgoing)
            continue;
        each->unit = (uint32_t)needs->units;
        each->flagged = (uint32_t)needs->messages;
        needs->units += each->has_data;
        needs->messages += each->link.per_tile;
    }
    self->first_scratch = (uint32_t)needs->units;
    needs->units += (size_t)plan->scratch_chunks;
}

static void measure(wiring *self, int uses) {
    const allfold_plan *plan = self->plan;
    demand *needs = &self->needs;
    size_t ports = (size_t)uses;
    for (int i = 0; i < plan->step_count; i++)
        needs->moves += (size_t)plan->steps[i].chunks;
    for (int i = 0; i < plan->operand_count; i++) {
        ports += plan->operands[i].kind == OPERAND_BUFFER;
        needs->has_partials |= plan->operands[i].form == ALLFOLD_FORM_PARTIAL;
    }
    needs->program_bytes =
        round_up(sizeof(program) + (size_t)plan->step_count * sizeof(program_step) +
                     ports * sizeof(program_port) +
                     MIN(needs->moves, MOST_SCHEDULED_MOVES) * sizeof(program_move) +
                     (size_t)plan->list_length * sizeof(int),
                 PACKET_BYTES);
}

allfold_status wiring_open(wiring *self, const plan_request *request, int rank) {
    plan_request own = *request;
    own.rank = rank;
    TRY(plan_build(algorithm_builder(own.recipe.algorithm, own.collective), &own, &self->plan));
    self->wires = calloc((size_t)list_uses(self->plan, NULL) + 1, sizeof(wire));
    if (!self->wires)
        return error_no_memory();
    const int uses = list_uses(self->plan, self->wires);
    merge_uses(self, uses);
    give_places(self);
    measure(self, uses);
    return ALLFOLD_OK;
}

void wiring_close(wiring *self) {
    plan_destroy(self->plan);
    free(self->wires);
    free(self->moves);
    *self = (wiring){0};
}
