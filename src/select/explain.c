/* Puts the reason for a choice into one sentence. */
#include <stdio.h>

#include "select/candidates.h"
#include "select/lesson.h"
#include "select/measured.h"
#include "select/offer.h"
#include "select/steer.h"

static void add_time(text *out, double seconds) {
    long long tenths = (long long)(seconds * (seconds < 1e-3 ? 1e7 : 1e4) + 0.5);
    text_add(out, "%lld.%lld %s", tenths / 10, tenths % 10, seconds < 1e-3 ? "us" : "ms");
}

static void tell_measured(const selector *self, const call_shape *call, recipe of, text *out) {
    if (self->size == 1) {
        text_add(out, "there is one rank, so nothing is sent");
        return;
    }
    text_add(out, self->fabric->networked ? "there are only %d ranks" : "all %d ranks share memory",
             self->size);
    if (of.algorithm == measured_exception(self->fabric, call)) {
        text_add(out, ", and among about as many this measured quickest for %zu bytes",
                 call->bytes);
        return;
    }
    text_add(out, ", so a mesh joins them directly");
    if (of.algorithm == ALGORITHM_MESH_TWO_SHOT)
        text_add(out, ", and for %zu bytes it pays that each rank works on only a share",
                 call->bytes);
    else
        text_add(out, ", and one exchange is quickest for this call");
}

static allfold_status tell_contest(const selector *self, const call_shape *call, text *out) {
    static const char *const bounds[] = {[BOUND_ROUNDS] = "the latency of its rounds",
                                         [BOUND_MESSAGES] = "the number of its messages",
                                         [BOUND_COPYING] = "copying and reducing",
                                         [BOUND_NETWORK] = "its bytes on the network"};
    contest held;
    call_shape rounded = select_round(call);
    TRY(contest_hold(self, &rounded, &held));
    const candidate *best = contest_best(&held, NULL), *second = contest_best(&held, best);
    int hosts = self->fabric->group_counts[ALLFOLD_LEVEL_HOST], weaker = 0, lavish = 0;
    for (const candidate *each = held.of; each < held.of + held.count; each++) {
        weaker += each->grade > best->grade;
        lavish += each->grade == best->grade && each->excess > best->excess &&
                  each->seconds < best->seconds;
    }
    text_add(out, "for %d ranks on %d host%s the cost model expects ", self->size, hosts,
             hosts == 1 ? "" : "s");
    add_time(out, best->seconds);
    text_add(out, " of %s, mostly for %s", recipe_tell(best->recipe).chars, bounds[best->bound]);
    if (second && second->grade == best->grade && second->excess == best->excess) {
        text_add(out, ", and ");
        add_time(out, second->seconds);
        text_add(out, " of the next, %s", recipe_tell(second->recipe).chars);
        if (second->seconds <= best->seconds)
            text_add(out, ", which is less simple");
    }
    if (call_is_ordered(call))
        text_add(out, "; only those that keep the canonical order were weighed");
    if (lavish > 0)
        text_add(out, "; %d quicker would take too many connections, roundings, bytes or flows",
                 lavish);
    if (weaker > 0)
        text_add(out, "; %d of %d candidates would use a slow or missing link", weaker, held.count);
    if (best->grade != LINKS_GOOD)
        text_add(out, "; none is known to avoid every slow or missing link");
    return ALLFOLD_OK;
}

static allfold_status tell_reason(const selector *self, const call_shape *call, const char *source,
                                  recipe chosen, text *out) {
    recipe named = call->named;
    if (named.algorithm == ALGORITHM_AUTO) {
        named = steer_by_tuning(self, call);
        source = tuning_source;
    }
    if (named.algorithm != ALGORITHM_AUTO) {
        text_add(out, "%s names %s", source, recipe_tell(named).chars);
        if (named.algorithm == ALGORITHM_MESH)
            text_add(out, ", which for this call is %s", recipe_tell(chosen).chars);
        if (recipe_is_users(named))
            text_add(out, ", which has been verified for this communicator");
        return ALLFOLD_OK;
    }
    if (lesson_find_winner(self->lesson, call).algorithm != ALGORITHM_AUTO) {
        text_add(out, "the optimiser measured %s fastest for such calls",
                 recipe_tell(chosen).chars);
        return ALLFOLD_OK;
    }
    if (!measured_covers(self->fabric, call))
        return tell_contest(self, call, out);
    tell_measured(self, call, chosen, out);
    return ALLFOLD_OK;
}

static void tell_rates(const selector *self, const offer_ruling *found, text *out) {
    text_add(out, "by the stated rates%s the cost model expects ",
             self->fabric->service.bandwidth > 0 ? "" : ", however fast the service is,");
    add_time(out, found->seconds);
    text_add(out, " with it and ");
    add_time(out, found->own_seconds);
    text_add(out, " without");
}

static void tell_ground(const selector *self, const offer_ruling *found, const char *source,
                        text *out) {
    switch (found->ground) {
    case GROUND_NAME:
        text_add(out, "%s names aggregate", source);
        break;
    case GROUND_TUNING:
        text_add(out, "%s %s", tuning_source,
                 found->accepts ? "names aggregate" : "has it as slower");
        break;
    case GROUND_OPTIMISER:
        text_add(out, "the optimiser measured %s fastest for such calls",
                 found->accepts ? "it" : recipe_tell(found->own).chars);
        break;
    case GROUND_BLOCKS:
        text_add(out, "so many short blocks would each be a fragment");
        break;
    case GROUND_RATES:
        tell_rates(self, found, out);
        break;
    case GROUND_NONE:
        text_add(out, "ALLFOLD_AGG names it, and no stated or measured rate says that it loses%s",
                 self->fabric->service.bandwidth > 0 ? " (agg= counts only beside net=)" : "");
        break;
    }
}

static allfold_status tell_offer(const selector *self, const call_shape *call, const char *source,
                                 recipe chosen, text *out) {
    offer_ruling found;
    TRY(offer_judge(self, call, &found));
    text_add(out, "the aggregation service is %sused, since ", found.accepts ? "" : "not ");
    tell_ground(self, &found, source, out);
    if (found.accepts || found.ground == GROUND_OPTIMISER)
        return ALLFOLD_OK;
    text_add(out, "; ");
    call_shape plain = offer_decline(call, found.own);
    return tell_reason(self, &plain, source, chosen, out);
}

/* As a communicator does it for a call. */
static recipe add_offer(recipe named, bool is_offered) {
    bool insists = named.algorithm == ALGORITHM_AGGREGATE;
    if (!insists && named.algorithm != ALGORITHM_AUTO)
        return named;
    return is_offered ? offer_make(insists) : (recipe){0};
}

allfold_status select_explain(selector *self, const char *typed, call_shape *call, choice *made,
                              allfold_choice *told) {
    steering found;
    candidate weighed;
    text reason = {0};
    TRY(steer(self, typed && *typed ? typed : NULL, call, &found));
    call->named = add_offer(found.named, offer_is_made(call->named));
    const selector *now = lesson_selector(self, call->named);
    *made = select_choose(now, call);
    TRY(made->status);
    TRY(candidate_weigh(now, made->recipe, call, &weighed));
    TRY((offer_is_made(call->named) ? tell_offer : tell_reason)(now, call, found.source,
                                                                made->recipe, &reason));
    if (self->size > 1 && made->offers && made->mapped.algorithm != made->recipe.algorithm)
        text_add(&reason, "; it is %s once all ranks pass buffers of allfold_alloc",
                 recipe_tell(made->mapped).chars);
    snprintf(told->algorithm, sizeof told->algorithm, "%s", recipe_tell(made->recipe).chars);
    snprintf(told->reason, sizeof told->reason, "%.*s", (int)sizeof told->reason - 1, reason.chars);
    told->seconds = weighed.seconds;
    return ALLFOLD_OK;
}
