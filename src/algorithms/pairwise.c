/* Every block goes straight to its rank, or through one other where the link is poor. In round k,
 * ranks whose numbers add up to k modulo the size swap their blocks. A rank's own send comes first
 * in each round and finds its link empty, so neither relays nor a swap in place can deadlock. */
#include "algorithms/steps.h"
#include "algorithms/table.h"
#include "base/util.h"

enum { RECEIVE_LANE, SEND_LANE };

/* To learn what it relays, a rank must ask about every pair. */
enum { MOST_RELAYING_RANKS = 256 };

typedef struct exchange {
    allfold_plan *plan;
    allfold_collective pattern;
    int rank, size;
    bool relays;
    store from;
    int ready; /* the step that writes `from` */
} exchange;

static bool is_wanted(const exchange *self, int from, int to) {
    if (self->pattern == ALLFOLD_GATHER)
        return from != to && to == allfold_plan_root(self->plan);
    if (self->pattern == ALLFOLD_SCATTER)
        return from != to && from == allfold_plan_root(self->plan);
    return from != to;
}

static chunk_set block_between(const exchange *self, int from, int to) {
    if (self->pattern == ALLFOLD_ALLTOALL)
        return one_chunk(modulo(to - from, self->size));
    bool gathers = self->pattern == ALLFOLD_ALLGATHER || self->pattern == ALLFOLD_GATHER;
    return one_chunk(gathers ? from : to);
}

static int relay_between(const exchange *self, int from, int to) {
    return self->relays ? allfold_plan_via(self->plan, from, to) : -1;
}

/* Inputs wait in scratch, one place for each rank, to be combined in the canonical order. */
static store store_for(const exchange *self, int peer) {
    if (self->pattern != ALLFOLD_REDUCE_SCATTER)
        return IN_OUTPUT;
    return peer == self->rank ? IN_INPUT : in_scratch(ALLFOLD_FORM_INPUT, peer - self->rank);
}

static void swap_with(const exchange *self, int peer) {
    int rank = self->rank, relay = relay_between(self, rank, peer), sent = NO_STEP;
    if (is_wanted(self, rank, peer)) {
        sent = steps_send(self->plan, SEND_LANE, block_between(self, rank, peer), self->from,
                          relay < 0 ? peer : relay, relay < 0 ? RECEIVE_LANE : SEND_LANE);
        steps_after(self->plan, self->ready);
    }
    if (!is_wanted(self, peer, rank))
        return;
    steps_receive(self->plan, RECEIVE_LANE, block_between(self, peer, rank),
                  relay < 0 ? peer : relay, store_for(self, peer));
    /* In place, the block that arrives takes the place of the one that leaves. */
    if (self->pattern == ALLFOLD_ALLTOALL)
        steps_after(self->plan, sent);
}

static void relay_round(const exchange *self, int round) {
    for (int from = 0; from < self->size; from++) {
        int to = modulo(round - from, self->size);
        if (!is_wanted(self, from, to) || relay_between(self, from, to) != self->rank)
            continue;
        steps_begin(self->plan, SEND_LANE, block_between(self, from, to), self->from.form);
        allfold_step_receive(self->plan, from, self->from.form);
        allfold_step_send(self->plan, to, RECEIVE_LANE, self->from.form);
    }
}

static void swap_all(exchange *self, allfold_collective pattern) {
    self->pattern = pattern;
    for (int round = 0; round < self->size; round++) {
        swap_with(self, modulo(round - self->rank, self->size));
        if (self->relays)
            relay_round(self, round);
    }
}

static void reduce_scatter(exchange *self) {
    swap_all(self, ALLFOLD_REDUCE_SCATTER);
    self->ready = steps_begin(self->plan, RECEIVE_LANE, one_chunk(self->rank), ALLFOLD_FORM_FINAL);
    for (int peer = 0; peer < self->size; peer++)
        steps_read(self->plan, store_for(self, peer), self->rank);
    steps_write(self->plan, IN_OUTPUT, self->rank);
    self->from = IN_OUTPUT;
}

static allfold_status pairwise(allfold_plan *plan) {
    allfold_collective collective = allfold_plan_collective(plan);
    int rank = allfold_plan_rank(plan), size = allfold_plan_size(plan);
    exchange self = {.plan = plan,
                     .rank = rank,
                     .size = size,
                     .relays = !allfold_plan_is_direct(plan) && size <= MOST_RELAYING_RANKS,
                     .from = IN_INPUT,
                     .ready = NO_STEP};
    if (collective == ALLFOLD_ALLREDUCE) {
        allfold_plan_set_chunks(plan, size);
        reduce_scatter(&self);
        swap_all(&self, ALLFOLD_ALLGATHER);
    } else if (collective == ALLFOLD_REDUCE_SCATTER) {
        reduce_scatter(&self);
    } else {
        swap_all(&self, collective);
        bool rooted = collective == ALLFOLD_GATHER || collective == ALLFOLD_SCATTER;
        if (!rooted || rank == allfold_plan_root(plan))
            steps_copy(plan, SEND_LANE, block_between(&self, rank, rank), IN_INPUT, IN_OUTPUT);
    }
    return ALLFOLD_OK;
}

#define REDUCTIONS (SERVES(ALLREDUCE) | SERVES(REDUCE_SCATTER))
#define DIRECT (SERVES(ALLTOALL) | SERVES(GATHER) | SERVES(SCATTER))

const algorithm_row pairwise_row = {
    .name = "pairwise",
    .summary = "ranks swap blocks two by two, and relay them round poor links",
    .build = pairwise,
    .collectives = REDUCTIONS | DIRECT | SERVES(ALLGATHER),
    .canonical = REDUCTIONS,
    .direct = DIRECT,
    .is_modelled = true,
    .is_thrifty = true};
