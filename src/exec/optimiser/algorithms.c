/* Times algorithms against each other, on the kinds of call that carry most of a program's bytes.
 */
#include "exec/optimiser/state.h"
#include "select/offer.h"
#include "select/recipe.h"

/* Beyond these a playoff would hold the program up for seconds, and a network's rate alone decides.
 */
#define LONGEST_CALL (100 * MILLISECOND)
#define MOST_BYTES (32 * MIB)
enum { MOST_PLAYOFFS = 3 };

/* What suits a call with a root depends on the root. Users' operations never see made-up data.
 * While the service is away, its stand-ins would be timed under its name. */
static bool may_play(const optimiser *self, const call_kind *kind) {
    const collective_row *row = &collective_rows[kind->call.collective];
    if (offer_is_made(kind->call.named) && !self->has_service)
        return false;
    return kind->algorithm == ALGORITHM_AUTO && kind->op != SIGNATURE_USERS &&
           row->counts == COUNTS_EQUAL && !collective_is_one_way(row) && kind->pace > 0 &&
           kind->bytes <= MOST_BYTES && kind->pace / KIB * (kind->bytes / KIB) <= LONGEST_CALL;
}

static const call_kind *take_heaviest(optimiser *self) {
    const call_kind *kinds = self->trend.kinds, *found = NULL;
    for (int i = 0; i < self->trend.count; i++)
        if (!(self->played_kinds >> i & 1) && may_play(self, &kinds[i]) &&
            (!found || kinds[i].weight > found->weight))
            found = &kinds[i];
    if (!found || __builtin_popcount(self->played_kinds) == MOST_PLAYOFFS)
        return NULL;
    self->played_kinds |= 1U << (found - kinds);
    return found;
}

static allfold_status crown(optimiser *self, const entrant *best) {
    const call_kind *kind = self->played;
    const entrant *beaten = &self->playoff.of[0];
    text_add(
        optimiser_tell(self), "%s of about %zu x %s now takes %s, at %.2f ms where %s took %.2f",
        collective_name(kind->call.collective), kind->count, allfold_dtype_name(kind->call.dtype),
        recipe_tell(best->recipe).chars, (double)best->fastest * 1e-6,
        recipe_tell(beaten->recipe).chars, (double)beaten->fastest * 1e-6);
    lesson_add_winner(&self->lesson, &kind->call, best->recipe);
    return optimiser_apply(self);
}

static allfold_status after_times(optimiser *self);

/* That also starts all ranks together. */
static allfold_status share_times(optimiser *self) {
    self->words[0] = self->took;
    return optimiser_share(self, 1, after_times);
}

static allfold_status run_heat(optimiser *self) {
    const call_kind *kind = self->played;
    task work = optimiser_task(&self->call, kind->call.collective, kind->call.dtype,
                               (allfold_op)kind->op, kind->count);
    work.named = playoff_next(&self->playoff)->recipe;
    work.signature.algorithm = work.named.algorithm;
    work.send = self->buffers[0];
    work.recv = self->buffers[1];
    return optimiser_run(self, &work, share_times);
}

static allfold_status after_times(optimiser *self) {
    playoff_note(&self->playoff, self->words[0]);
    if (playoff_next(&self->playoff))
        return run_heat(self);
    const entrant *best = playoff_winner(&self->playoff);
    if (best)
        TRY(crown(self, best));
    return optimiser_time_algorithms(self);
}

allfold_status optimiser_time_algorithms(optimiser *self) {
    const selector *choices = lesson_selector(self->runner->choices, (recipe){0});
    while ((self->played = take_heaviest(self))) {
        TRY(playoff_open(&self->playoff, choices, &self->played->call));
        if (!playoff_next(&self->playoff))
            continue;
        TRY(optimiser_reserve(self, self->played->bytes));
        return run_heat(self);
    }
    return optimiser_end_survey(self);
}
