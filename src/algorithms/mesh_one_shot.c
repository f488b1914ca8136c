/* Every collective in one exchange: data goes straight to each rank that needs it. Sources are
 * combined in rank order, which is canonical. */
#include "algorithms/mesh.h"
#include "algorithms/steps.h"

/* Every rank combines the inputs below `end`. A publication has all ranks for readers, so the rest
 * are only taken off their links. Nobody needs those from `senders` on. */
static void combine_published(const mesh *self, int end, int senders) {
    allfold_plan *plan = self->plan;
    int rank = self->rank, published = -1;
    if (self->size > 1 && rank < senders) {
        published = allfold_plan_step(plan, SEND_LANE, 0, 1, ALLFOLD_FORM_INPUT);
        allfold_step_read(plan, rank, ALLFOLD_BUFFER_INPUT, 0, ALLFOLD_FORM_INPUT);
        allfold_step_publish(plan, WORK_LANE, ALLFOLD_FORM_INPUT);
    }
    allfold_plan_step(plan, WORK_LANE, 0, 1, end > 0 ? ALLFOLD_FORM_FINAL : ALLFOLD_FORM_SIGNAL);
    if (published >= 0)
        allfold_step_after(plan, published);
    for (int peer = 0; peer < self->size; peer++) {
        if (peer == rank && peer < end)
            allfold_step_read(plan, rank, ALLFOLD_BUFFER_INPUT, 0, ALLFOLD_FORM_INPUT);
        else if (peer != rank && peer < senders)
            allfold_step_collect(plan, peer, peer < end ? ALLFOLD_FORM_INPUT : ALLFOLD_FORM_SIGNAL);
    }
    if (end > 0)
        allfold_step_write(plan, rank, ALLFOLD_BUFFER_OUTPUT, 0);
}

/* Copies the `chunk` of `owner` to this rank's output, in a call where all ranks do. */
static void spread(const mesh *self, int owner, int chunk) {
    allfold_plan *plan = self->plan;
    bool own = owner == self->rank;
    bool mapped = mesh_reaches(self, owner, (owner + 1) % self->size);
    allfold_plan_step(plan, own ? SEND_LANE : WORK_LANE, chunk, 1, ALLFOLD_FORM_INPUT);
    if (own || mapped)
        allfold_step_read(plan, owner, ALLFOLD_BUFFER_INPUT, chunk, ALLFOLD_FORM_INPUT);
    else
        allfold_step_collect(plan, owner, ALLFOLD_FORM_INPUT);
    if (own && !mapped)
        allfold_step_publish(plan, WORK_LANE, ALLFOLD_FORM_INPUT);
    allfold_step_write(plan, self->rank, ALLFOLD_BUFFER_OUTPUT, chunk);
}

static bool all_are_mapped(const mesh *self) {
    for (int owner = 0; owner < self->size; owner++)
        if (!mesh_reaches(self, owner, (owner + 1) % self->size))
            return false;
    return true;
}

/* Processors each fill their own output, which then stays in their cache. GPUs gain nothing by
 * that, so there a block is read once and written to all. */
static void gather_to_all(const mesh *self) {
    if (self->plan->request.fabric->on_gpus && all_are_mapped(self)) {
        allfold_plan_step(self->plan, WORK_LANE, self->rank, 1, ALLFOLD_FORM_INPUT);
        mesh_take(self, self->rank, self->rank);
        for (int distance = 0; distance < self->size; distance++)
            mesh_give(self, mesh_peer(self, distance), self->rank);
        return;
    }
    for (int distance = 0; distance < self->size; distance++)
        spread(self, mesh_peer(self, -distance), mesh_peer(self, -distance));
}

static void combine_here(const mesh *self, int chunk) {
    allfold_plan_step(self->plan, WORK_LANE, chunk, 1, ALLFOLD_FORM_FINAL);
    for (int peer = 0; peer < self->size; peer++)
        mesh_take(self, peer, chunk);
    mesh_give(self, self->rank, chunk);
}

static void pass(const mesh *self, int from, int to, int chunk, int after) {
    allfold_plan_step(self->plan, WORK_LANE, chunk, 1, ALLFOLD_FORM_INPUT);
    if (after >= 0)
        allfold_step_after(self->plan, after);
    mesh_take(self, from, chunk);
    mesh_give(self, to, chunk);
}

/* In place, a block arrives where another has to leave first. */
static void all_to_all(const mesh *self) {
    int sent = -1;
    for (int distance = 1; distance < self->size; distance++)
        sent = mesh_supply(self, mesh_peer(self, distance), distance);
    for (int distance = 0; distance < self->size; distance++)
        pass(self, mesh_peer(self, -distance), self->rank, distance, distance > 0 ? sent : -1);
}

static allfold_status mesh_one_shot(allfold_plan *plan) {
    mesh self = mesh_start(plan);
    int rank = self.rank, size = self.size, root = self.root;
    switch (allfold_plan_collective(plan)) {
    case ALLFOLD_SCAN:
        combine_published(&self, rank + 1, size - 1);
        return ALLFOLD_OK;
    case ALLFOLD_EXSCAN:
        combine_published(&self, rank, size - 1);
        return ALLFOLD_OK;
    case ALLFOLD_BROADCAST:
        spread(&self, root, 0);
        break;
    case ALLFOLD_ALLGATHER:
        gather_to_all(&self);
        break;
    case ALLFOLD_REDUCE:
        mesh_supply(&self, root, 0);
        if (rank == root)
            combine_here(&self, 0);
        break;
    case ALLFOLD_REDUCE_SCATTER:
        mesh_supply_all(&self);
        combine_here(&self, rank);
        break;
    case ALLFOLD_SCATTER:
        if (rank == root)
            mesh_supply_all(&self);
        pass(&self, root, rank, rank, -1);
        break;
    case ALLFOLD_GATHER:
        pass(&self, rank, root, rank, -1);
        if (rank == root)
            mesh_land_all(&self);
        break;
    case ALLFOLD_ALLTOALL:
        all_to_all(&self);
        break;
    default:
        combine_published(&self, size, size);
        return ALLFOLD_OK;
    }
    mesh_finish(&self);
    return ALLFOLD_OK;
}

#define DIRECT                                                                                     \
    (COLLECTIVE_BIT(ALLFOLD_ALLTOALL) | COLLECTIVE_BIT(ALLFOLD_GATHER) |                           \
     COLLECTIVE_BIT(ALLFOLD_SCATTER))
#define COPIED (DIRECT | COLLECTIVE_BIT(ALLFOLD_BROADCAST) | COLLECTIVE_BIT(ALLFOLD_ALLGATHER))
#define COMBINED_ONCE (COLLECTIVE_BIT(ALLFOLD_REDUCE) | COLLECTIVE_BIT(ALLFOLD_REDUCE_SCATTER))
#define COMBINED_BY_ALL                                                                            \
    (COLLECTIVE_BIT(ALLFOLD_ALLREDUCE) | COLLECTIVE_BIT(ALLFOLD_SCAN) |                            \
     COLLECTIVE_BIT(ALLFOLD_EXSCAN))

const algorithm_row mesh_one_shot_row = {.name = "mesh_one_shot",
                                         .summary = "data goes straight to each rank that needs it",
                                         .build = mesh_one_shot,
                                         .collectives = COPIED | COMBINED_ONCE | COMBINED_BY_ALL,
                                         .canonical = COMBINED_ONCE | COMBINED_BY_ALL,
                                         .direct = DIRECT,
                                         .maps = COPIED | COMBINED_ONCE,
                                         .streams = SERVES_ROOTED,
                                         .funnels = true,
                                         .cuts_freely = true,
                                         .is_modelled = true};
