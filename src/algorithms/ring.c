/* Rings. A rank talks to two neighbours only, and each part of the message goes its own way round.
 * Each chunk starts at another rank, so the order is not canonical. */
#include "algorithms/ring.h"

#include "algorithms/table.h"
#include "algorithms/tree_walk.h"
#include "base/util.h"

/* Of all rings together. Each is four steps of an all-reduce, and a plan must be quick to build. */
enum { MOST_RING_POSITIONS = 16384 };

/* The same for one ring that is gone round by several parts. A hierarchy multiplies them. */
enum { MOST_REPEATED_POSITIONS = 2048 };

/* One direction of one ring, and the part that takes it. */
typedef struct way {
    allfold_plan *plan;
    int part, size;
    int course;   /* see rank_ahead */
    int position; /* of this rank */
    int next, previous;
} way;

/* Each ring has two courses: the even one goes forwards, and the odd one backwards. */
static int rank_ahead(const allfold_plan *plan, int course, int position, int hops) {
    return allfold_plan_ring_rank(plan, course / 2, position + (course % 2 ? -hops : hops));
}

static int chunk_ahead(const way *self, int hops) {
    return self->part * self->size + rank_ahead(self->plan, self->course, self->position, hops);
}

/* Returns the last step, which finishes this rank's own chunk. */
static int reduce_scatter(const way *self, int lane) {
    allfold_plan *plan = self->plan;
    for (int inputs = 1;; inputs++) {
        int chunk = chunk_ahead(self, -inputs);
        bool own = inputs == self->size;
        allfold_form result = own ? ALLFOLD_FORM_FINAL : form_of_inputs(inputs);
        int made = steps_begin(plan, lane, one_chunk(chunk), result);
        if (inputs > 1)
            allfold_step_receive(plan, self->previous, form_of_inputs(inputs - 1));
        steps_read(plan, IN_INPUT, chunk);
        if (own) {
            steps_write(plan, IN_OUTPUT, chunk);
            return made;
        }
        allfold_step_send(plan, self->next, lane, result);
    }
}

/* The newest step has this rank's own chunk. */
static void all_gather(const way *self, int lane) {
    for (int hops = 1; hops < self->size; hops++) {
        allfold_step_send(self->plan, self->next, lane, ALLFOLD_FORM_FINAL);
        steps_receive(self->plan, lane, one_chunk(chunk_ahead(self, -hops)), self->previous,
                      IN_OUTPUT);
    }
}

/* With a lane for each phase, one tile is reduced while the one before is handed out. */
static void all_reduce(const way *self, int lanes) {
    int first_lane = self->part * lanes, second_lane = first_lane + lanes - 1;
    int reduced = reduce_scatter(self, first_lane);
    if (second_lane != first_lane && self->size > 1) {
        steps_begin(self->plan, second_lane, one_chunk(chunk_ahead(self, 0)), ALLFOLD_FORM_FINAL);
        steps_after(self->plan, reduced);
        steps_read(self->plan, IN_OUTPUT, chunk_ahead(self, 0));
    }
    all_gather(self, second_lane);
}

/* Moves the block of the rank that is `hops` ahead, from the input or to the output if this rank is
 * that end of its journey. */
static void pass_block(const way *self, int hops, bool starts, bool ends) {
    int chunk = chunk_ahead(self, hops);
    steps_begin(self->plan, self->part, one_chunk(chunk), ALLFOLD_FORM_INPUT);
    if (starts)
        steps_read(self->plan, IN_INPUT, chunk);
    else
        allfold_step_receive(self->plan, self->previous, ALLFOLD_FORM_INPUT);
    if (ends)
        steps_write(self->plan, IN_OUTPUT, chunk);
    else
        allfold_step_send(self->plan, self->next, self->part, ALLFOLD_FORM_INPUT);
}

static int hops_from_root(const way *self) {
    int root =
        allfold_plan_ring_position(self->plan, self->course / 2, allfold_plan_root(self->plan));
    return modulo(self->course % 2 ? root - self->position : self->position - root, self->size);
}

static void gather(const way *self) {
    int from_root = hops_from_root(self), blocks = from_root ? from_root : self->size;
    for (int behind = 0; behind < blocks; behind++)
        pass_block(self, -behind, behind == 0, from_root == 0);
}

static void scatter(const way *self) {
    int from_root = hops_from_root(self);
    for (int ahead = self->size - 1 - from_root; ahead >= 0; ahead--)
        pass_block(self, ahead, from_root == 0, ahead == 0);
}

static void go_round(allfold_plan *plan, int course, int part, int parts) {
    way self = {.plan = plan, .part = part, .size = allfold_plan_size(plan), .course = course};
    self.position = allfold_plan_ring_position(plan, course / 2, allfold_plan_rank(plan));
    self.next = rank_ahead(plan, course, self.position, 1);
    self.previous = rank_ahead(plan, course, self.position, -1);
    switch (allfold_plan_collective(plan)) {
    case ALLFOLD_ALLREDUCE:
        all_reduce(&self, 2 * parts <= ALLFOLD_PLAN_LANES ? 2 : 1);
        break;
    case ALLFOLD_REDUCE_SCATTER:
        reduce_scatter(&self, part);
        break;
    case ALLFOLD_ALLGATHER:
        pass_block(&self, 0, true, true);
        all_gather(&self, part);
        break;
    case ALLFOLD_GATHER:
        gather(&self);
        break;
    default:
        scatter(&self);
    }
}

/* The ring, cut at the root so that data flows the part's way. */
static tree_edge cut_ring(const allfold_plan *plan, int part, int rank) {
    if (rank == allfold_plan_root(plan))
        return (tree_edge){NO_RANK, 0};
    int position = allfold_plan_ring_position(plan, part / 2, rank);
    int hops = allfold_plan_collective(plan) == ALLFOLD_REDUCE ? 1 : -1;
    return (tree_edge){rank_ahead(plan, part, position, hops), 0};
}

static allfold_status rings(allfold_plan *plan, int courses, int parts) {
    allfold_collective collective = allfold_plan_collective(plan);
    if (collective == ALLFOLD_BROADCAST || collective == ALLFOLD_REDUCE)
        return tree_walk(plan, cut_ring, parts);
    allfold_plan_set_chunks(
        plan, parts * (collective == ALLFOLD_ALLREDUCE ? allfold_plan_size(plan) : 1));
    for (int part = 0; part < parts; part++)
        go_round(plan, part % courses, part, parts);
    return ALLFOLD_OK;
}

int ring_parts(const fabric *joined, bool between_hosts, allfold_collective pattern, int size) {
    if (!between_hosts || joined->on_gpus || collective_is_rooted(&collective_rows[pattern]))
        return 1;
    return MIN(pattern == ALLFOLD_ALLREDUCE ? 2 : 4, MAX(MOST_REPEATED_POSITIONS / size, 1));
}

static allfold_status ring(allfold_plan *plan) {
    const fabric *joined = plan->request.fabric;
    return rings(plan, 1,
                 ring_parts(joined, joined->group_counts[ALLFOLD_LEVEL_HOST] > 1,
                            allfold_plan_collective(plan), joined->size));
}

static allfold_status ring_both(allfold_plan *plan) {
    return rings(plan, 2, 2);
}

static allfold_status multi_ring(allfold_plan *plan) {
    int affordable = MAX(MOST_RING_POSITIONS / allfold_plan_size(plan), 1);
    int courses = MIN(2 * MIN(allfold_plan_rings(plan), affordable), ALLFOLD_PLAN_LANES);
    return rings(plan, courses, courses);
}

#define RING_COLLECTIVES (TREE_MESSAGES | TREE_BLOCKS | SERVES(ALLGATHER) | SERVES(REDUCE_SCATTER))

#define RING_TRAITS                                                                                \
    .streams = SERVES_ROOTED, .is_modelled = true, .is_thrifty = true, .is_in_line = true

const algorithm_row ring_row = {.name = "ring",
                                .summary = "round the best ring: the least traffic, on two links",
                                .build = ring,
                                .collectives = RING_COLLECTIVES,
                                .links = ON_FIRST_RING,
                                RING_TRAITS};

const algorithm_row ring_both_row = {.name = "ring_both",
                                     .summary = "round the best ring, half in each direction",
                                     .build = ring_both,
                                     .collectives = RING_COLLECTIVES,
                                     .links = ON_FIRST_RING,
                                     RING_TRAITS};

const algorithm_row multi_ring_row = {.name = "multi_ring",
                                      .summary =
                                          "round all of the machine's rings, in both directions",
                                      .build = multi_ring,
                                      .collectives = RING_COLLECTIVES,
                                      .links = ON_ALL_RINGS,
                                      RING_TRAITS};
