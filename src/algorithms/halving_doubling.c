/* Rabenseifner's reductions and van de Geijn's broadcast: ranks halve the message until each has
 * its share, and then double their shares until the message is whole. */
#include "algorithms/butterfly.h"
#include "algorithms/table.h"

static void reduce_scatter(butterfly *self) {
    chunk_set own = one_chunk(self->rank);
    int extra = self->rank + self->core;
    store result = self->rank < self->extras ? butterfly_finals(self) : IN_OUTPUT;
    butterfly_reduce(self, result);
    if (self->rank < self->extras) {
        butterfly_send(self, one_chunk(extra), result, extra);
        steps_copy(self->plan, BUTTERFLY_RECEIVE_LANE, own, result, IN_OUTPUT);
    }
    if (self->rank >= self->core)
        butterfly_receive(self, own, self->rank - self->core, IN_OUTPUT);
}

/* Gathers the shares up a binomial tree, whose top is rank `top` of the core in all but name. */
static void gather_shares(butterfly *self, store held, int top, int root) {
    int role = self->rank == root ? top : self->rank;
    for (int span = self->core / 2; span > 0; span /= 2) {
        int peer = role ^ span;
        if ((role ^ top) & span) {
            butterfly_send(self, butterfly_share(self, role, 2 * span), held,
                           peer == top ? root : peer);
            return;
        }
        butterfly_receive(self, butterfly_share(self, peer, 2 * span), peer, held);
    }
}

/* A root that is an extra takes over from its stand-in once the shares are reduced. */
static void reduce(butterfly *self) {
    int root = allfold_plan_root(self->plan), top = root % self->core;
    store held = self->rank == root ? IN_OUTPUT : butterfly_finals(self);
    butterfly_reduce(self, held);
    if (root != top && self->rank == root)
        butterfly_receive(self, one_chunk(top), top, held);
    if (root != top && self->rank == top)
        butterfly_send(self, one_chunk(top), held, root);
    else if (self->rank < self->core || self->rank == root)
        gather_shares(self, held, top, root);
}

static void scatter_shares(butterfly *self) {
    if (self->rank == 0)
        self->ready = steps_copy(self->plan, BUTTERFLY_RECEIVE_LANE, butterfly_share(self, 0, 1),
                                 IN_INPUT, IN_OUTPUT);
    for (int span = 1; span < self->core; span *= 2) {
        int peer = self->rank ^ span;
        if (self->rank < span)
            butterfly_send(self, butterfly_share(self, peer, 2 * span), IN_OUTPUT, peer);
        else if (peer < span)
            butterfly_receive(self, butterfly_share(self, self->rank, 2 * span), peer, IN_OUTPUT);
    }
}

static allfold_status halving_doubling(allfold_plan *plan) {
    butterfly self = butterfly_open(plan, true);
    switch (allfold_plan_collective(plan)) {
    case ALLFOLD_ALLREDUCE:
        butterfly_reduce(&self, IN_OUTPUT);
        butterfly_spread(&self, false);
        butterfly_hand_back(&self);
        break;
    case ALLFOLD_BROADCAST:
        scatter_shares(&self);
        butterfly_spread(&self, true);
        butterfly_hand_back(&self);
        break;
    case ALLFOLD_REDUCE:
        reduce(&self);
        break;
    case ALLFOLD_REDUCE_SCATTER:
        reduce_scatter(&self);
        break;
    default:
        butterfly_all_gather(&self);
    }
    return ALLFOLD_OK;
}

#define REDUCTIONS (SERVES(ALLREDUCE) | SERVES(REDUCE) | SERVES(REDUCE_SCATTER))

const algorithm_row halving_doubling_row = {
    .name = "halving_doubling",
    .summary = "recursive halving and doubling: little traffic, in few rounds",
    .build = halving_doubling,
    .collectives = REDUCTIONS | SERVES(BROADCAST) | SERVES(ALLGATHER),
    .canonical = REDUCTIONS,
    .streams = ~0U,
    .is_modelled = true};
