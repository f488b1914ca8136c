/* The recipes that serve a call, and the cheapest of them. */
#include "select/candidates.h"

#include <string.h>

#include "base/util.h"
#include "reduce/fp_mode.h"
#include "select/detours.h"

/* The model is not exact, so what is less simple must promise a gain. */
#define SMALLEST_GAIN 1.03

enum { HIERARCHIES_AN_INNER = 3 };

/* Here and below, the caller's rounding mode must not part this rank from the others. */
static candidate price(const selector *self, recipe of, const call_shape *call, weakest links) {
    fp_mode mode = fp_mode_enter();
    estimate cost = cost_estimate(self, of, call, links.bandwidth);
    fp_mode_leave(mode);
    return (candidate){of, cost.seconds, cost.bound, cost.excess, links.grade, ""};
}

allfold_status candidate_weigh(const selector *self, recipe of, const call_shape *call,
                               candidate *made) {
    weakest links = {0};
    if (recipe_is_modelled(of))
        TRY(detours_grade(self, of, call, &links));
    *made = price(self, of, call, links);
    return ALLFOLD_OK;
}

bool candidate_beats(const candidate *later, const candidate *earlier) {
    if (later->grade != earlier->grade)
        return later->grade < earlier->grade;
    if (later->excess != earlier->excess)
        return later->excess < earlier->excess;
    fp_mode mode = fp_mode_enter();
    volatile bool gains = later->seconds * SMALLEST_GAIN < earlier->seconds;
    fp_mode_leave(mode);
    return gains;
}

const candidate *contest_best(const contest *self, const candidate *except) {
    const candidate *best = NULL;
    for (const candidate *item = self->of; item < self->of + self->count; item++)
        if (item != except && (!best || candidate_beats(item, best)))
            best = item;
    return best;
}

/* Between GPUs a long call is bound by its busiest link. The model does not find that link in these
 * trees, where it carries more than one of a ring does. */
static bool is_lopsided(const selector *self, algorithm_id id, const call_shape *call) {
    bool returns = id == ALGORITHM_CHAIN && call->collective == ALLFOLD_ALLREDUCE;
    return self->fabric->on_gpus && call->bytes > 256 * KIB &&
           (algorithm_get(id)->branches || returns);
}

static bool is_plain(const selector *self, algorithm_id id, const call_shape *call) {
    const algorithm_row *row = algorithm_get(id);
    return row->build && row->is_modelled && id != ALGORITHM_HIERARCHICAL &&
           !is_lopsided(self, id, call) && algorithm_serves(row, call->collective, call->ordered);
}

/* Grading reads the plans of all ranks, and can only make a candidate worse. So it is left until a
 * candidate leads. */
static allfold_status add_hierarchies(const selector *self, const call_shape *call,
                                      algorithm_id inner, contest *held) {
    contest outers;
    bool graded[ALGORITHM_COUNT] = {0}, even = self->fabric->shape == SHAPE_MESH;
    outers.count = 0;
    for (algorithm_id id = 0; !algorithm_is_users(id); id++) {
        recipe of = {ALGORITHM_HIERARCHICAL, inner, id};
        if (is_plain(self, id, call) && recipe_serves(of, call))
            outers.of[outers.count++] = price(self, of, call, (weakest){0});
    }
    for (int wanted = even ? HIERARCHIES_AN_INNER : 1; wanted > 0 && outers.count > 0;) {
        candidate *best = &outers.of[contest_best(&outers, NULL) - outers.of];
        if (!even && !graded[best->recipe.outer]) {
            graded[best->recipe.outer] = true;
            TRY(candidate_weigh(self, best->recipe, call, best));
            continue;
        }
        held->of[held->count++] = *best;
        wanted--;
        memmove(best, best + 1, (size_t)(outers.of + --outers.count - best) * sizeof *best);
    }
    return ALLFOLD_OK;
}

allfold_status contest_hold(const selector *self, const call_shape *call, contest *held) {
    /* With leaders and with shares; the rest are for hosts that are large, or no mesh. */
    static const algorithm_id inners[] = {ALGORITHM_MESH_ONE_SHOT, ALGORITHM_MESH, ALGORITHM_TREE,
                                          ALGORITHM_GRAPH_TREE, ALGORITHM_RING};
    const fabric *joined = self->fabric;
    int hosts = joined->group_counts[ALLFOLD_LEVEL_HOST];
    size_t kinds = joined->shapes[ALLFOLD_LEVEL_HOST] != SHAPE_MESH ? COUNT_OF(inners) : 3;
    int gpus = joined->shares_gpus ? joined->group_counts[ALLFOLD_LEVEL_SOCKET] : 1;
    bool layered = (hosts > 1 && hosts < self->size) || gpus > 1;
    held->count = 0;
    for (algorithm_id id = 0; !algorithm_is_users(id); id++)
        if (is_plain(self, id, call))
            TRY(candidate_weigh(self, (recipe){.algorithm = id}, call, &held->of[held->count++]));
    for (size_t i = 0; layered && i < kinds; i++)
        if (!is_lopsided(self, inners[i], call))
            TRY(add_hierarchies(self, call, inners[i], held));
    return ALLFOLD_OK;
}

static allfold_status imagine(const fabric *joined, selector *made) {
    static rules none;
    static settings defaults;
    return selector_open(made, &none, &defaults, joined, NULL);
}

int allfold_private_candidates(const fabric *joined, const call_shape *call,
                               candidate out[MOST_CANDIDATES]) {
    selector imagined;
    contest held;
    if (imagine(joined, &imagined) != ALLFOLD_OK ||
        contest_hold(&imagined, call, &held) != ALLFOLD_OK)
        held.count = 0;
    selector_close(&imagined);
    for (int i = 0; i < held.count; i++) {
        out[i] = held.of[i];
        memcpy(out[i].name, recipe_tell(out[i].recipe).chars, sizeof out[i].name);
    }
    return held.count;
}

choice allfold_private_choose(const fabric *joined, const call_shape *call) {
    selector imagined;
    choice made = {.status = imagine(joined, &imagined)};
    if (made.status == ALLFOLD_OK)
        made = select_choose(&imagined, call);
    selector_close(&imagined);
    return made;
}
