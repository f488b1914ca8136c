/* Bruck's and Träff's algorithms. In each round all ranks send the same distance round the circle
 * of rank numbers, which takes ceil(log2 n) rounds for any number of ranks. */
#include "algorithms/steps.h"
#include "algorithms/table.h"
#include "base/util.h"

enum { RECEIVE_LANE, SEND_LANE };

typedef struct circle {
    allfold_plan *plan;
    int rank, size, rounds;
    int ready; /* the last step that wrote what may be sent */
} circle;

static int ahead(const circle *self, int distance) {
    return modulo(self->rank + distance, self->size);
}

/* The size, halved `round` times and rounded up: so many blocks, from its own on, a rank holds. */
static int blocks_after(const circle *self, int round) {
    return ((self->size - 1) >> round) + 1;
}

static int send_ahead(const circle *self, chunk_set chunks, store from, int distance) {
    int made = steps_send(self->plan, SEND_LANE, chunks, from, ahead(self, distance), RECEIVE_LANE);
    steps_after(self->plan, self->ready);
    return made;
}

/* Each round hands the further half of the blocks to the rank whose nearer half they are. */
static void reduce_scatter(circle *self) {
    store held = IN_INPUT, sums = in_scratch(ALLFOLD_FORM_PARTIAL, 0);
    for (int round = 1; round <= self->rounds; round++) {
        int kept = blocks_after(self, round), moved = blocks_after(self, round - 1) - kept;
        store to = round == self->rounds ? IN_OUTPUT : sums;
        send_ahead(self, chunk_range(ahead(self, kept), moved), held, kept);
        /* A block that nothing is added to must join the others for the next message. */
        if (round == 1 && moved < kept)
            steps_copy(self->plan, RECEIVE_LANE, one_chunk(ahead(self, moved)), held, sums);
        self->ready =
            steps_begin(self->plan, RECEIVE_LANE, chunk_range(self->rank, moved), to.form);
        allfold_step_receive(self->plan, ahead(self, -kept), held.form);
        steps_read(self->plan, held, self->rank);
        steps_write(self->plan, to, self->rank);
        held = sums;
    }
}

/* The same rounds backwards, from this rank's block in the output. */
static void all_gather(circle *self) {
    for (int round = self->rounds; round >= 1; round--) {
        int kept = blocks_after(self, round), moved = blocks_after(self, round - 1) - kept;
        send_ahead(self, chunk_range(self->rank, moved), IN_OUTPUT, -kept);
        self->ready = steps_receive(self->plan, RECEIVE_LANE, chunk_range(ahead(self, kept), moved),
                                    ahead(self, kept), IN_OUTPUT);
    }
}

/* The blocks from `first` on whose number has the bit `distance`. */
static chunk_set blocks_with(const circle *self, int distance, int first) {
    return (chunk_set){.first = first, .run = distance, .stride = 2 * distance, .end = self->size};
}

/* A block goes one hop for each bit of its number. It arrives beside the block of the same number
 * that is leaving, since waiting for that would leave both links full. */
static void all_to_all(circle *self) {
    allfold_plan *plan = self->plan;
    store waiting = in_scratch(ALLFOLD_FORM_INPUT, 0),
          arrived = in_scratch(ALLFOLD_FORM_INPUT, self->size);
    self->ready = steps_copy(plan, RECEIVE_LANE, chunk_range(1, self->size - 1), IN_INPUT, waiting);
    for (int distance = 1; distance < self->size; distance *= 2) {
        chunk_set moving = blocks_with(self, distance, distance);
        int sent = send_ahead(self, moving, waiting, distance);
        bool all_home = 3 * distance >= self->size;
        steps_receive(plan, RECEIVE_LANE, moving, ahead(self, -distance),
                      all_home ? IN_OUTPUT : arrived);
        if (all_home)
            continue;
        self->ready = steps_copy(plan, RECEIVE_LANE, blocks_with(self, distance, 3 * distance),
                                 arrived, waiting);
        steps_after(plan, sent);
        steps_copy(plan, RECEIVE_LANE, chunk_range(distance, distance), arrived, IN_OUTPUT);
    }
}

static allfold_status circulant(allfold_plan *plan) {
    allfold_collective collective = allfold_plan_collective(plan);
    circle self = {plan, allfold_plan_rank(plan), allfold_plan_size(plan), 0, NO_STEP};
    while (blocks_after(&self, self.rounds) > 1)
        self.rounds++;
    if (self.size == 1) {
        steps_copy(plan, RECEIVE_LANE, one_chunk(0), IN_INPUT, IN_OUTPUT);
    } else if (collective == ALLFOLD_ALLREDUCE) {
        allfold_plan_set_chunks(plan, self.size);
        reduce_scatter(&self);
        all_gather(&self);
    } else if (collective == ALLFOLD_REDUCE_SCATTER) {
        reduce_scatter(&self);
    } else if (collective == ALLFOLD_ALLGATHER) {
        self.ready = steps_copy(plan, RECEIVE_LANE, one_chunk(self.rank), IN_INPUT, IN_OUTPUT);
        all_gather(&self);
    } else {
        all_to_all(&self);
        steps_copy(plan, SEND_LANE, one_chunk(0), IN_INPUT, IN_OUTPUT);
    }
    return ALLFOLD_OK;
}

const algorithm_row circulant_row = {
    .name = "circulant",
    .summary = "Bruck's and Traeff's shifts: few rounds at any number of ranks",
    .build = circulant,
    .collectives =
        SERVES(ALLREDUCE) | SERVES(REDUCE_SCATTER) | SERVES(ALLGATHER) | SERVES(ALLTOALL),
    .streams = ~0U,
    .is_modelled = true,
    .is_thrifty = true};
