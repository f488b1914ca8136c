/* Each rank works on one chunk of the message and hands out the result: the least traffic, and no
 * partial sums. Sources are combined in rank order, which is canonical. */
#include "algorithms/mesh.h"

/* Leaves the step open, for its destinations. */
static void combine(const mesh *self, int first, int end) {
    allfold_plan_step(self->plan, WORK_LANE, self->rank, 1, ALLFOLD_FORM_FINAL);
    for (int peer = first; peer < end; peer++)
        mesh_take(self, peer, self->rank);
}

/* The publication also tells mapped ranks that their part is done. */
static void hand_to_all(const mesh *self) {
    allfold_plan *plan = self->plan;
    allfold_form news = ALLFOLD_FORM_SIGNAL;
    for (int peer = 0; peer < self->size; peer++) {
        if (mesh_reaches(self, peer, self->rank))
            mesh_give(self, peer, self->rank);
        else
            news = ALLFOLD_FORM_FINAL;
    }
    if (self->size > 1)
        allfold_step_publish(plan, LAND_LANE, news);
    for (int distance = 1; distance < self->size; distance++) {
        int peer = mesh_peer(self, -distance);
        bool delivered = mesh_reaches(self, self->rank, peer);
        allfold_form form = delivered ? ALLFOLD_FORM_SIGNAL : ALLFOLD_FORM_FINAL;
        allfold_plan_step(plan, LAND_LANE, peer, 1, form);
        allfold_step_collect(plan, peer, form);
        if (!delivered)
            allfold_step_write(plan, self->rank, ALLFOLD_BUFFER_OUTPUT, peer);
    }
}

/* Scratch chunk r % 2 holds the combination of ranks 0 to r. A rank's input is taken before its
 * output is given, since the two may be one. */
static void scan(const mesh *self, bool inclusive) {
    allfold_plan *plan = self->plan;
    int rank = self->rank, inputs = self->size - !inclusive;
    if (rank < inputs)
        mesh_supply_all(self);
    for (int peer = 0; peer < self->size; peer++) {
        if (peer < inputs) {
            allfold_plan_step(plan, WORK_LANE, rank, 1, ALLFOLD_FORM_PARTIAL);
            if (peer > 0)
                allfold_step_read(plan, rank, ALLFOLD_BUFFER_SCRATCH, (peer - 1) % 2,
                                  ALLFOLD_FORM_PARTIAL);
            mesh_take(self, peer, rank);
            allfold_step_write(plan, rank, ALLFOLD_BUFFER_SCRATCH, peer % 2);
        }
        if (inclusive || peer > 0) {
            allfold_plan_step(plan, WORK_LANE, rank, 1, ALLFOLD_FORM_FINAL);
            allfold_step_read(plan, rank, ALLFOLD_BUFFER_SCRATCH, (peer - !inclusive) % 2,
                              ALLFOLD_FORM_PARTIAL);
            mesh_give(self, peer, rank);
        }
    }
    if (inclusive || rank > 0)
        mesh_land_all(self);
}

static allfold_status mesh_two_shot(allfold_plan *plan) {
    mesh self = mesh_start(plan);
    allfold_collective collective = allfold_plan_collective(plan);
    allfold_plan_set_chunks(plan, self.size);
    if (collective == ALLFOLD_ALLREDUCE || collective == ALLFOLD_BROADCAST) {
        bool all = collective == ALLFOLD_ALLREDUCE;
        self.maps = true;
        if (all || self.rank == self.root)
            mesh_supply_all(&self);
        combine(&self, all ? 0 : self.root, all ? self.size : self.root + 1);
        hand_to_all(&self);
        return ALLFOLD_OK;
    }
    if (collective == ALLFOLD_REDUCE) {
        mesh_supply_all(&self);
        combine(&self, 0, self.size);
        mesh_give(&self, self.root, self.rank);
        if (self.rank == self.root)
            mesh_land_all(&self);
    } else {
        scan(&self, collective == ALLFOLD_SCAN);
    }
    mesh_finish(&self);
    return ALLFOLD_OK;
}

#define COMBINED                                                                                   \
    (COLLECTIVE_BIT(ALLFOLD_ALLREDUCE) | COLLECTIVE_BIT(ALLFOLD_REDUCE) |                          \
     COLLECTIVE_BIT(ALLFOLD_SCAN) | COLLECTIVE_BIT(ALLFOLD_EXSCAN))
#define SERVED (COMBINED | COLLECTIVE_BIT(ALLFOLD_BROADCAST))

const algorithm_row mesh_two_shot_row = {
    .name = "mesh_two_shot",
    .summary = "each rank works on one chunk and hands out the result",
    .build = mesh_two_shot,
    .collectives = SERVED,
    .canonical = COMBINED,
    .maps = SERVED,
    .cuts_freely = true,
    .is_modelled = true,
    .is_thrifty = true};
