/* Decides whether the aggregation service pays for a call, and how the call is cut for it. */
#include "select/offer.h"

#include "algorithms/aggregate.h"
#include "base/util.h"
#include "select/candidates.h"
#include "select/lesson.h"
#include "select/steer.h"

/* Each block is a fragment of its own, for which every member sends and gets a header. */
#define LEAST_BLOCK_BYTES (4 * KIB)

/* A result starts down only once its fragment is whole, so a stream of one would use a host's link
 * one way at a time. */
#define LEAST_FRAGMENT_BYTES (8 * KIB)
enum { FRAGMENTS_WANTED = 8 };

static size_t count_blocks(const fabric *joined, allfold_collective collective) {
    return collective_has_blocks(&collective_rows[collective]) ? (size_t)joined->size : 1;
}

bool offer_streams(const fabric *joined, allfold_collective collective, size_t bytes) {
    size_t blocks = count_blocks(joined, collective);
    return blocks > (size_t)joined->service.operations ||
           bytes >= divide_up(joined->service.threshold, blocks);
}

bool offer_pays(const selector *self, const call_shape *call) {
    return count_blocks(self->fabric, call->collective) <= (size_t)self->fabric->service.depth ||
           call->bytes >= LEAST_BLOCK_BYTES;
}

/* The limits on flows and bytes are for own algorithms to settle among themselves. */
static allfold_status weigh(const selector *self, const call_shape *call, offer_ruling *made) {
    call_shape plain = offer_decline(call, (recipe){0});
    choice usual = select_choose(self, &plain);
    TRY(usual.status);
    candidate own, service;
    TRY(candidate_weigh(self, usual.recipe, &plain, &own));
    TRY(candidate_weigh(self, offer_accept(self, call).recipe, &plain, &service));
    own.excess = service.excess;
    *made = (offer_ruling){.accepts = !candidate_beats(&own, &service),
                           .ground = GROUND_RATES,
                           .seconds = service.seconds,
                           .own_seconds = own.seconds};
    return ALLFOLD_OK;
}

allfold_status offer_judge(const selector *self, const call_shape *call, offer_ruling *made) {
    tuned_advice advice = steer_advise(self, call);
    recipe measured = lesson_find_winner(self->lesson, call);
    if (offer_insists(call->named))
        *made = (offer_ruling){.accepts = true, .ground = GROUND_NAME};
    else if (advice != ADVISES_NOTHING)
        *made = (offer_ruling){.accepts = advice == ADVISES_SERVICE, .ground = GROUND_TUNING};
    else if (measured.algorithm == ALGORITHM_AGGREGATE)
        *made = (offer_ruling){.accepts = true, .ground = GROUND_OPTIMISER};
    else if (measured.algorithm != ALGORITHM_AUTO)
        *made = (offer_ruling){.ground = GROUND_OPTIMISER, .own = measured};
    else if (!offer_pays(self, call))
        *made = (offer_ruling){.ground = GROUND_BLOCKS};
    else if (self->fabric->service.is_rated)
        return weigh(self, call, made);
    else
        *made = (offer_ruling){.accepts = true, .ground = GROUND_NONE};
    return ALLFOLD_OK;
}

choice offer_accept(const selector *self, const call_shape *call) {
    const fabric *joined = self->fabric;
    bool streams = offer_streams(joined, call->collective, call->bytes);
    choice made = {.recipe = streams ? AGGREGATE_STREAMED : AGGREGATE_SMALL,
                   .tile_bytes = joined->service.payload};
    made.mapped = made.recipe;
    made.narrow = call_is_narrow(call, made.recipe);
    bool combines_first = joined->group_counts[ALLFOLD_LEVEL_HOST] < joined->size;
    if (call->widens && !made.narrow && combines_first)
        made.tile_bytes /= sizeof(float) / allfold_dtype_size(call->dtype);
    size_t share = call->bytes / (size_t)(FRAGMENTS_WANTED * MAX(self->terrain.teams, 1));
    if (streams && share < made.tile_bytes) {
        share *= count_blocks(joined, call->collective);
        made.tile_bytes = MIN(made.tile_bytes, MAX(share, LEAST_FRAGMENT_BYTES));
    }
    return made;
}
