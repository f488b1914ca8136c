/* Runs a collective between the largest groups of ranks, with phases in the smaller ones before and
 * after it. Each phase is a plain algorithm, among those ranks that hold a rail in the children of
 * a group. */
#include "algorithms/hierarchical.h"

#include <stdlib.h>

#include "algorithms/hierarchical_groups.h"
#include "algorithms/registry.h"
#include "base/util.h"
#include "plan/compose.h"

typedef enum stage { STAGE_UP, STAGE_TOP, STAGE_DOWN } stage;

/* Algorithms use their lowest lanes, so phases rarely share one. The first lane of a tile must not
 * wait for its last, or tiles would not overlap. Between hosts, and on one host. */
static const uint8_t lanes[][2][PLAN_LANES] = {
    [STAGE_UP] = {{2, 3, 4, 5, 6, 7, 1, 0}, {0, 1, 2, 3, 4, 5, 6, 7}},
    [STAGE_TOP] = {{3, 4, 5, 2, 6, 1, 7, 0}, {3, 4, 5, 2, 6, 1, 7, 0}},
    [STAGE_DOWN] = {{5, 6, 7, 4, 3, 2, 1, 0}, {6, 7, 5, 4, 3, 2, 1, 0}},
};

static const place input = {ALLFOLD_BUFFER_INPUT, ALLFOLD_FORM_INPUT, 0};
static const place output = {ALLFOLD_BUFFER_OUTPUT, ALLFOLD_FORM_FINAL, 0};

typedef struct hierarchy {
    allfold_plan *plan;
    bool ordered;
    allfold_collective collectives[STAGE_DOWN + 1];
    group_tree tree;
    composer composer;
    place carried; /* on the way up */
    place rounded; /* the same, from where it leaves its host */
    place kept;    /* on the way down */
    int *rails;    /* of each chunk */
    int *members, *chunks, *homes;
} hierarchy;

static algorithm_id choose(const hierarchy *self, stage now, bool on_one_host) {
    return hierarchical_choose(self->plan->request.recipe, on_one_host, self->collectives[now],
                               self->ordered);
}

/* ---- One phase ---- */

static bool rounds_in(const hierarchy *self, const rank_group *group) {
    return self->plan->request.narrow && !group_is_on_one_host(&self->tree, group);
}

/* Where the phase of `group` finds what its children have made. */
static place carried_to(const hierarchy *self, const rank_group *group) {
    return rounds_in(self, group) ? self->rounded : self->carried;
}

/* Recursive doubling has no way up, so it comes down after a ring between the same ranks. It sends
 * from one lane to another, and must keep off the ring's lanes, as a host's phases do. */
static const uint8_t *choose_lanes(stage now, bool on_one_host, algorithm_id id) {
    return lanes[now][on_one_host || (now == STAGE_DOWN && id == ALGORITHM_RECURSIVE_DOUBLING)];
}

static phase describe(const hierarchy *self, const rank_group *group, stage now, int rail) {
    const group_tree *tree = &self->tree;
    bool lowest = group_is_lowest(group), on_one_host = group_is_on_one_host(tree, group);
    algorithm_id id = choose(self, now, on_one_host);
    bool first = now == STAGE_UP ? lowest : self->collectives[STAGE_UP] == NO_PHASE;
    bool last = now == STAGE_DOWN ? lowest : self->collectives[STAGE_DOWN] == NO_PHASE;
    for (int i = 0; i < group->count; i++)
        self->members[i] = group_holder(tree, &group->children[i], rail);
    return (phase){
        .algorithm = algorithm_builder(id, self->collectives[now]),
        .collective = self->collectives[now],
        .members = self->members,
        .size = group->count,
        .root = group_has(tree, group, tree->root) ? group_child_with(tree, group, tree->root) : 0,
        .chunks = self->chunks,
        .homes = self->homes,
        .input = now == STAGE_DOWN ? self->kept
                 : first           ? input
                                   : carried_to(self, group),
        .output = now == STAGE_UP ? carried_to(self, group->parent)
                  : last          ? output
                                  : self->kept,
        .rounds = rounds_in(self, group),
        .lanes = choose_lanes(now, on_one_host, id),
        .streams = hierarchical_streams(id, self->collectives[now]),
        /* Scratch cannot be mapped. Of its peers, this mesh uses only the caller's buffers. */
        .maps = lowest && tree->shares && id == ALGORITHM_MESH_ONE_SHOT};
}

/* The member that starts or ends with the chunk in a phase on blocks, or -1 if none does. */
static int home_of(const hierarchy *self, const rank_group *group, stage now, int chunk) {
    const group_tree *tree = &self->tree;
    if (!collective_has_blocks(&collective_rows[self->collectives[now]]))
        return 0;
    if (tree->shares && now != STAGE_TOP)
        return group_deal(group, self->rails[chunk]);
    int block = chunk % self->plan->blocks;
    return group_has(tree, group, block) ? group_child_with(tree, group, block) : -1;
}

static allfold_status add_phase(hierarchy *self, const rank_group *group, stage now, int rail) {
    phase next = describe(self, group, now, rail);
    for (int chunk = 0; chunk < self->plan->chunks; chunk++) {
        int home =
            self->rails[chunk] % group->stride == rail ? home_of(self, group, now, chunk) : -1;
        self->chunks[next.count] = chunk;
        self->homes[next.count] = home;
        next.count += home >= 0;
    }
    return compose_add(&self->composer, &next);
}

/* ---- All phases ---- */

static const rank_group *own_child(const hierarchy *self, const rank_group *group) {
    return &group->children[group_child_with(&self->tree, group, self->plan->request.rank)];
}

static allfold_status add_stage(hierarchy *self, const rank_group *group, stage now) {
    const group_tree *tree = &self->tree;
    allfold_collective collective = self->collectives[now];
    /* Shares are scattered only from the root, and gathered only to it. */
    bool elsewhere = tree->shares && collective_is_rooted(&collective_rows[collective]) &&
                     !group_has(tree, group, tree->root);
    if (collective == NO_PHASE || elsewhere)
        return ALLFOLD_OK;
    const rank_group *child = own_child(self, group);
    for (int rail = 0; rail < group->stride; rail++)
        if (group_holder(tree, child, rail) == self->plan->request.rank)
            TRY(add_phase(self, group, now, rail));
    return ALLFOLD_OK;
}

/* The phases of this rank's groups from `group` downward. */
static allfold_status add_below(hierarchy *self, const rank_group *group, stage now) {
    if (group->count == 0)
        return ALLFOLD_OK;
    if (now == STAGE_DOWN)
        TRY(add_stage(self, group, now));
    TRY(add_below(self, own_child(self, group), now));
    return now == STAGE_UP ? add_stage(self, group, now) : ALLFOLD_OK;
}

/* A rail of a message has as many chunks as the algorithm at the top wants. */
static allfold_status cut(hierarchy *self) {
    allfold_plan *plan = self->plan;
    const rank_group *all = self->tree.groups;
    phase top = describe(self, all, STAGE_TOP, 0);
    int parts = 1;
    TRY(compose_count_parts(plan, &top, &parts));
    int64_t chunks = plan->blocks > 1 ? parts : (int64_t)parts * all->stride;
    allfold_plan_set_chunks(plan, (int)MIN(chunks, PLAN_MOST_CHUNKS + 1));
    TRY(plan->status);
    self->rails = calloc(3 * (size_t)plan->chunks, sizeof(int));
    if (!self->rails)
        return error_no_memory();
    self->chunks = self->rails + plan->chunks;
    self->homes = self->chunks + plan->chunks;
    for (int chunk = 0; chunk < plan->chunks; chunk++)
        self->rails[chunk] =
            plan->blocks > 1 ? group_own_rail(&self->tree, chunk % plan->blocks) : chunk / parts;
    return ALLFOLD_OK;
}

/* Between phases a rank has only chunks that it holds in its lowest group. Partial values stay in
 * scratch, where they are wide; others lie in the output if that has room for them. */
static void find_places(hierarchy *self) {
    const allfold_plan *plan = self->plan;
    const rank_group *group = self->tree.groups;
    int rank = plan->request.rank, lowest = 0, highest = plan->chunks - 1;
    while (!group_is_lowest(group))
        group = own_child(self, group);
    while (lowest < highest && group_holder(&self->tree, group, self->rails[lowest]) != rank)
        lowest++;
    while (lowest < highest && group_holder(&self->tree, group, self->rails[highest]) != rank)
        highest--;
    bool has_room = plan->row->holds[ALLFOLD_BUFFER_OUTPUT] != HOLDS_OWN_BLOCK &&
                    collective_has_buffer(plan->row, ALLFOLD_BUFFER_OUTPUT, rank, self->tree.root);
    /* Sums stay wide only on their way to another phase within the host. */
    if (plan->row->reduces && !rounds_in(self, group->parent))
        self->carried = compose_scratch(&self->composer, lowest, highest, ALLFOLD_FORM_PARTIAL);
    if (plan->request.narrow)
        self->rounded = compose_scratch(&self->composer, lowest, highest, FORM_ROUNDED);
    self->kept =
        has_room ? output : compose_scratch(&self->composer, lowest, highest, ALLFOLD_FORM_FINAL);
    if (!plan->row->reduces)
        self->carried = self->kept;
}

static allfold_status compose(hierarchy *self) {
    allfold_plan *plan = self->plan;
    TRY(group_tree_open(&self->tree, &plan->request, self->ordered,
                        hierarchical_shares(plan->request.recipe)));
    const rank_group *all = self->tree.groups;
    if (group_is_lowest(all)) {
        algorithm_id id = choose(self, STAGE_TOP, group_is_on_one_host(&self->tree, all));
        return algorithm_builder(id, plan->row->pattern)(plan);
    }
    self->members = calloc((size_t)plan->request.size, sizeof(int));
    if (!self->members)
        return error_no_memory();
    TRY(cut(self));
    TRY(compose_open(&self->composer, plan));
    find_places(self);
    TRY(add_below(self, own_child(self, all), STAGE_UP));
    TRY(add_stage(self, all, STAGE_TOP));
    return add_below(self, own_child(self, all), STAGE_DOWN);
}

static allfold_status hierarchical(allfold_plan *plan) {
    const plan_request *request = &plan->request;
    const char *objection =
        hierarchical_objection(request->recipe, request->collective, request->ordered);
    if (objection)
        return allfold_plan_refuse(plan, objection);
    hierarchy_phases around = hierarchical_phases(request->recipe, request->collective);
    hierarchy self = {.plan = plan,
                      .ordered = request->ordered && plan->row->reduces &&
                                 request->collective != ALLFOLD_BARRIER,
                      .collectives = {around.up, plan->row->pattern, around.down}};
    allfold_status status = compose(&self);
    compose_close(&self.composer);
    group_tree_close(&self.tree);
    free(self.rails);
    free(self.members);
    return status;
}

const algorithm_row hierarchical_row = {
    .name = "hierarchical",
    .summary = "one algorithm within sockets and hosts, and another between hosts and switches",
    .build = hierarchical,
    .collectives = HIERARCHY_COLLECTIVES,
    .canonical = COLLECTIVE_BIT(ALLFOLD_ALLREDUCE) | COLLECTIVE_BIT(ALLFOLD_REDUCE) |
                 COLLECTIVE_BIT(ALLFOLD_REDUCE_SCATTER),
    .maps = HIERARCHY_COLLECTIVES,
    .is_modelled = true};
