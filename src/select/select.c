/* Chooses a call's algorithm and how to cut it, from inputs on which all ranks agree. */
#include "select/select.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "algorithms/hierarchical.h"
#include "select/audit.h"
#include "select/candidates.h"
#include "select/detours.h"
#include "select/lesson.h"
#include "select/measured.h"
#include "select/offer.h"
#include "select/steer.h"

/* The parts of a split are other jobs than their parent, which is no news to the user. So only a
 * process's first communicator with these rules warns, and only on its rank 0. */
static bool judge_tuning(const selector *self, const char *path) {
    static _Atomic uint64_t judged;
    const tuning *tuned = &self->rules->tuned;
    if (!tuned->hash)
        return false;
    bool first = atomic_exchange(&judged, tuned->hash) != tuned->hash;
    text difference = {0};
    if (tuning_fits(tuned, self->fabric, &difference))
        return true;
    if (self->log)
        log_write(self->log, first && self->log->rank <= 0 ? LOG_WARN : LOG_DEBUG,
                  "the rules of ALLFOLD_TUNING_FILE %s are not used, since they were measured for "
                  "another machine or job (%s); run allfold tune for this one",
                  path, difference.chars);
    return false;
}

static bool names_users(const tuning *tuned) {
    for (const rule *item = tuned->of; item < tuned->of + tuned->count; item++)
        if (algorithm_is_users(MAX(item->wanted.in_host, item->wanted.between_hosts)))
            return true;
    return false;
}

/* Such a rule names its algorithm as ALLFOLD_ALGO would, and then the service is not offered. */
static void warn_of_users(const selector *self, const char *path) {
    const tuning *tuned = &self->rules->tuned;
    if (self->log && self->log->rank <= 0 && self->tuned && names_users(tuned) &&
        service_applies(self->fabric) && tuned->trees != self->fabric->service.trees)
        log_write(self->log, LOG_WARN,
                  "the rules for users' algorithms in ALLFOLD_TUNING_FILE %s keep calls from the "
                  "aggregation service, and were not measured against it; run allfold tune again",
                  path);
}

static allfold_status equip(selector *self) {
    self->memo = calloc(1, sizeof *self->memo);
    if (!self->memo)
        return error_no_memory();
    pthread_rwlock_init(&self->memo->lock, NULL);
    return terrain_survey(self->fabric, &self->terrain);
}

allfold_status selector_open(selector *self, const rules *parsed, const settings *values,
                             const fabric *joined, const logger *log) {
    *self = (selector){.rules = parsed,
                       .fabric = joined,
                       .log = log,
                       .size = joined->size,
                       .reproducible = values->of[SETTING_REPRODUCIBLE].number,
                       .optimises = values->of[SETTING_OPTIMISE].number};
    self->tuned = !joined->on_gpus && judge_tuning(self, values->of[SETTING_TUNING_FILE].text);
    warn_of_users(self, values->of[SETTING_TUNING_FILE].text);
    self->steered =
        parsed->count > 0 || parsed->policies > 0 || (self->tuned && names_users(&parsed->tuned));
    return equip(self);
}

/* Field by field, since the thread that issues calls may be writing `vetted`. */
allfold_status selector_copy(selector *self, const selector *model, const fabric *joined) {
    *self = (selector){.rules = model->rules,
                       .fabric = joined,
                       .log = model->log,
                       .size = joined->size,
                       .reproducible = model->reproducible,
                       .steered = model->steered,
                       .tuned = model->tuned,
                       .optimises = model->optimises};
    return equip(self);
}

void selector_close(selector *self) {
    if (self->memo) {
        audits_free(self);
        detours_free(self);
        lesson_free(self);
    }
    free(self->memo);
    free(self->vetted);
    *self = (selector){0};
}

/* ---- The choice ---- */

static allfold_status choose_mesh(const selector *self, const call_shape *call, recipe *chosen) {
    const recipe one = {.algorithm = ALGORITHM_MESH_ONE_SHOT};
    const recipe two = {.algorithm = ALGORITHM_MESH_TWO_SHOT};
    *chosen = one;
    if (!recipe_serves(two, call))
        return ALLFOLD_OK;
    if (measured_covers(self->fabric, call)) {
        chosen->algorithm = measured_mesh(self->fabric, call);
        return ALLFOLD_OK;
    }
    candidate first, second;
    TRY(candidate_weigh(self, one, call, &first));
    TRY(candidate_weigh(self, two, call, &second));
    *chosen = candidate_beats(&second, &first) ? two : one;
    return ALLFOLD_OK;
}

static int dropped_bits(size_t bytes) {
    return bytes < 32 ? 0 : 59 - __builtin_clzll(bytes);
}

call_shape select_round(const call_shape *call) {
    call_shape rounded = *call;
    rounded.bytes = call->bytes >> dropped_bits(call->bytes) << dropped_bits(call->bytes);
    return rounded;
}

/* All that a contest depends on, in 40 bits of which the lowest is set. */
static uint64_t key_of_contest(const selector *self, const call_shape *call) {
    int dropped = dropped_bits(call->bytes);
    uint64_t key = self->fabric->shape == SHAPE_MESH ? 0 : (uint64_t)call->root;
    key = key << 6 | (uint64_t)dropped;
    key = key << 5 | call->bytes >> dropped;
    key = key << 2 | (call->widens ? allfold_dtype_size(call->dtype) : 0);
    key = key << 1 | call->may_round;
    key = key << 4 | call->collective;
    return key << 2 | (uint64_t)call_is_ordered(call) << 1 | 1;
}

/* A contest takes some microseconds, and programs whose counts never repeat come here each time. */
allfold_status select_cheapest(const selector *self, const call_shape *call, recipe *chosen) {
    uint64_t key = key_of_contest(self, call);
    _Atomic uint64_t *slot = &self->memo->winners[hash_mix(key) >> (64 - MEMO_BITS)];
    uint64_t known = atomic_load_explicit(slot, memory_order_relaxed);
    if (known >> 24 == key) {
        *chosen = (recipe){(uint8_t)(known >> 16), (uint8_t)(known >> 8), (uint8_t)known};
        return ALLFOLD_OK;
    }
    contest held;
    call_shape rounded = select_round(call);
    TRY(contest_hold(self, &rounded, &held));
    *chosen = contest_best(&held, NULL)->recipe;
    known = ((key << 8 | chosen->algorithm) << 8 | chosen->inner) << 8 | chosen->outer;
    atomic_store_explicit(slot, known, memory_order_relaxed);
    return ALLFOLD_OK;
}

bool select_maps(const selector *self, recipe of, const call_shape *call) {
    if (recipe_is_users(of)) {
        const audit *reached = audit_find(self, of, call);
        return reached && reached->maps;
    }
    if (of.algorithm == ALGORITHM_HIERARCHICAL &&
        !(hierarchical_shares(of) &&
          (!of.inner || of.inner == ALGORITHM_MESH || algorithm_get(of.inner)->maps)))
        return false;
    return algorithm_get(of.algorithm)->maps &
           COLLECTIVE_BIT(collective_rows[call->collective].pattern);
}

/* Among the library's own algorithms, and users'. */
static choice choose_own(const selector *self, const call_shape *call) {
    choice made = {.recipe = call->named, .tile_bytes = measured_tile_bytes(self->fabric, call)};
    recipe *of = &made.recipe;
    if (of->algorithm == ALGORITHM_AUTO && self->tuned)
        *of = steer_by_tuning(self, call);
    if (of->algorithm == ALGORITHM_AUTO)
        *of = lesson_find_winner(self->lesson, call);
    bool is_mesh = of->algorithm == ALGORITHM_AUTO || of->algorithm == ALGORITHM_MESH;
    bool measured = measured_covers(self->fabric, call);
    if (of->algorithm == ALGORITHM_AUTO && measured)
        of->algorithm = measured_exception(self->fabric, call);
    if (of->algorithm == ALGORITHM_AUTO && !measured)
        made.status = select_cheapest(self, call, of);
    else if (of->algorithm == ALGORITHM_AUTO || of->algorithm == ALGORITHM_MESH)
        made.status = choose_mesh(self, call, of);
    made.mapped = *of;
    if (is_mesh && measured && !self->fabric->networked &&
        recipe_serves((recipe){.algorithm = ALGORITHM_MESH_TWO_SHOT}, call))
        made.mapped.algorithm = measured_mapped(self->fabric, call);
    made.narrow = call_is_narrow(call, *of) && self->fabric->group_counts[ALLFOLD_LEVEL_HOST] > 1;
    made.offers = measured_offers(call) && select_maps(self, made.mapped, call);
    return made;
}

choice select_choose(const selector *self, const call_shape *call) {
    if (call->named.algorithm == ALGORITHM_AGGREGATE)
        return offer_accept(self, call);
    if (!offer_is_made(call->named))
        return choose_own(self, call);
    offer_ruling found;
    allfold_status status = offer_judge(self, call, &found);
    if (status != ALLFOLD_OK)
        return (choice){.status = status};
    call_shape plain = offer_decline(call, found.own);
    return found.accepts ? offer_accept(self, call) : choose_own(self, &plain);
}
