/* Puts the offer of the aggregation service in a task. */
#include "comm/aggregation.h"

#include "algorithms/aggregate.h"
#include "select/offer.h"

/* So that ranks which differed in this would take none of each other's messages. */
#define OFFER_DIGEST 0x61676772U

static bool covers(const allfold_comm *comm, agg_offer offer, allfold_collective collective,
                   size_t bytes) {
    return offer != AGG_OFFERS_NOTHING && aggregate_serves(collective) &&
           (offer == AGG_OFFERS_ALL || !offer_streams(comm->fabric, collective, bytes));
}

bool aggregation_is_offered(allfold_comm *comm, allfold_collective collective, size_t bytes) {
    return comm->aggregator && covers(comm, agg_glance(comm->aggregator), collective, bytes);
}

/* The service knows neither scales nor users' operations. */
static bool is_eligible(const task *work) {
    return work->named.algorithm == ALGORITHM_AUTO && !work->scaled &&
           work->op < ALLFOLD_FIRST_USER_OP;
}

static void tell_of_graphs(const allfold_comm *comm) {
    static atomic_bool has_told;
    if (comm->rank == 0 && !has_told && !atomic_exchange(&has_told, true))
        log_write(&comm->basis->log, LOG_WARN,
                  "calls that are captured in CUDA graphs go without the aggregation service");
}

void aggregation_offer(allfold_comm *comm, task *work, bool is_captured) {
    signature *call = &work->signature;
    bool insists = call->algorithm == ALGORITHM_AGGREGATE;
    if (offer_is_made(work->named))
        call->digest ^= OFFER_DIGEST;
    if (insists || offer_is_made(work->named))
        work->named = (recipe){0};
    if (!comm->aggregator)
        return;
    agg_offer offer = agg_ask(comm->aggregator, call->sequence, work->timeout);
    if (!is_eligible(work) ||
        !covers(comm, offer, call->collective, work->count * allfold_dtype_size(work->dtype)))
        return;
    if (is_captured) {
        tell_of_graphs(comm);
        return;
    }
    work->named = offer_make(insists);
    call->digest ^= OFFER_DIGEST;
}
