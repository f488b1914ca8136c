/* The legs of the mesh algorithms. */
#include "algorithms/mesh.h"

/* A rank that sent further ahead of a late peer would use up the slots that they trade, and push
 * those of the tile at work out of its cache. Between two dies of an EPYC that costs 40%. */
enum { MESH_WINDOW = 2 };

mesh mesh_start(allfold_plan *plan) {
    mesh self = {plan, allfold_plan_rank(plan), allfold_plan_size(plan), allfold_plan_root(plan),
                 false};
    int owner = 0;
    while (owner < self.size && !allfold_plan_is_mapped(plan, owner, (owner + 1) % self.size))
        owner++;
    self.maps = owner < self.size && self.size > 1;
    for (int user = 0; self.maps && user < self.size; user++)
        self.maps = allfold_plan_is_mapped(plan, owner, user);
    const fabric *joined = plan->request.fabric;
    if (!self.maps && !joined->networked && !joined->crowded && !joined->on_gpus)
        plan->window = MESH_WINDOW;
    return self;
}

bool mesh_reaches(const mesh *self, int owner, int user) {
    return owner == user || (self->maps && allfold_plan_is_mapped(self->plan, owner, user));
}

int mesh_supply(const mesh *self, int worker, int chunk) {
    if (mesh_reaches(self, self->rank, worker))
        return -1;
    int number = allfold_plan_step(self->plan, SEND_LANE, chunk, 1, ALLFOLD_FORM_INPUT);
    allfold_step_read(self->plan, self->rank, ALLFOLD_BUFFER_INPUT, chunk, ALLFOLD_FORM_INPUT);
    allfold_step_send(self->plan, worker, WORK_LANE, ALLFOLD_FORM_INPUT);
    return number;
}

void mesh_supply_all(const mesh *self) {
    for (int distance = 1; distance < self->size; distance++)
        mesh_supply(self, mesh_peer(self, distance), mesh_peer(self, distance));
}

void mesh_take(const mesh *self, int supplier, int chunk) {
    if (mesh_reaches(self, supplier, self->rank))
        allfold_step_read(self->plan, supplier, ALLFOLD_BUFFER_INPUT, chunk, ALLFOLD_FORM_INPUT);
    else
        allfold_step_receive(self->plan, supplier, ALLFOLD_FORM_INPUT);
}

void mesh_give(const mesh *self, int owner, int chunk) {
    if (mesh_reaches(self, owner, self->rank))
        allfold_step_write(self->plan, owner, ALLFOLD_BUFFER_OUTPUT, chunk);
    else
        allfold_step_send(self->plan, owner, LAND_LANE, ALLFOLD_FORM_FINAL);
}

void mesh_land_all(const mesh *self) {
    for (int distance = 1; distance < self->size; distance++) {
        int worker = mesh_peer(self, -distance);
        if (mesh_reaches(self, self->rank, worker))
            continue;
        allfold_plan_step(self->plan, LAND_LANE, worker, 1, ALLFOLD_FORM_FINAL);
        allfold_step_receive(self->plan, worker, ALLFOLD_FORM_FINAL);
        allfold_step_write(self->plan, self->rank, ALLFOLD_BUFFER_OUTPUT, worker);
    }
}

void mesh_finish(const mesh *self) {
    if (!self->maps)
        return;
    allfold_plan_step(self->plan, WORK_LANE, 0, 1, ALLFOLD_FORM_SIGNAL);
    allfold_step_publish(self->plan, LAND_LANE, ALLFOLD_FORM_SIGNAL);
    allfold_plan_step(self->plan, LAND_LANE, 0, 1, ALLFOLD_FORM_SIGNAL);
    for (int distance = 1; distance < self->size; distance++)
        allfold_step_collect(self->plan, mesh_peer(self, -distance), ALLFOLD_FORM_SIGNAL);
}

const algorithm_row mesh_row = {.name = "mesh",
                                .summary = "one shot or two, by size",
                                .collectives = ~0U,
                                .canonical = ~0U,
                                .direct = ~0U,
                                .is_modelled = true};
