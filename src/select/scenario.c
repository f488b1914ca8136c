/* Proves and simulates algorithms by their rows in the registry. */
#include "select/scenario.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "algorithms/aggregate.h"
#include "reduce/reduce.h"
#include "select/offer.h"

allfold_status allfold_private_recipe_find(const char *name, recipe *found, recipe_name *told) {
    const char *slash = strchr(name, '/');
    recipe of = {.algorithm = ALGORITHM_HIERARCHICAL};
    char inner[2 * NAME_BYTES];
    snprintf(inner, sizeof inner, "%.*s", slash ? (int)(slash - name) : 0, name);
    TRY(slash ? algorithm_find(inner, &of.inner) : algorithm_find(name, &of.algorithm));
    if (slash)
        TRY(algorithm_find(slash + 1, &of.outer));
    TRY(wish_check_pair(of.inner, of.outer));
    if (of.outer == ALGORITHM_AGGREGATE)
        of = (recipe){.algorithm = ALGORITHM_AGGREGATE};
    *found = of;
    *told = recipe_tell(of);
    return ALLFOLD_OK;
}

static call_shape plain_call(allfold_collective collective, bool ordered) {
    return (call_shape){.collective = collective, .dtype = ALLFOLD_F32, .ordered = ordered};
}

bool allfold_private_recipe_offers(recipe of, allfold_collective collective) {
    call_shape call = plain_call(collective, false);
    return algorithm_builder(of.algorithm, collective) && recipe_serves(of, &call);
}

/* ---- Proofs ---- */

static allfold_status prove_once(const verify_request *request, int size, findings *found) {
    return request->fabric ? verify_plans(request, found) : verify_anywhere(request, size, found);
}

static allfold_status prove_recipe(recipe of, allfold_collective collective, const fabric *joined,
                                   int size, findings *found) {
    const collective_row *row = &collective_rows[collective];
    bool users = recipe_is_users(of);
    bool maps = users || algorithm_get(of.algorithm)->maps & COLLECTIVE_BIT(row->pattern);
    verify_request request = {.algorithm = algorithm_builder(of.algorithm, collective),
                              .collective = collective,
                              .fabric = joined,
                              .root = VERIFY_ROOTS,
                              .recipe = of,
                              .imagines_service = of.algorithm == ALGORITHM_AGGREGATE,
                              .mappings = maps ? MAPPED_ANY : MAPPED_NONE,
                              .memory = &(verify_memory){0}};
    TRY(prove_once(&request, size, found));
    call_shape call = plain_call(collective, true), rounding = plain_call(collective, false);
    rounding.may_round = row->reduces && collective != ALLFOLD_BARRIER;
    rounding.bytes = NARROW_FROM_BYTES;
    if (call_is_narrow(&rounding, of)) {
        findings rounded;
        request.narrow = true;
        TRY(prove_once(&request, size, &rounded));
        request.narrow = false;
        found->races_checked &= rounded.races_checked;
    }
    found->canonical = false;
    if (!call_is_ordered(&call) || !recipe_serves(of, &call))
        return ALLFOLD_OK;
    findings ordered;
    request.ordered = true;
    allfold_status status = prove_once(&request, size, &ordered);
    if (status != ALLFOLD_OK)
        return status == ALLFOLD_ERR_UNSUPPORTED ? ALLFOLD_OK : status;
    if (!users && !ordered.canonical)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "%s at %d ranks: it claims the canonical order, and does not keep it",
                         row->name, size);
    found->canonical = ordered.canonical;
    found->races_checked &= ordered.races_checked;
    return ALLFOLD_OK;
}

allfold_status allfold_private_prove(recipe of, allfold_collective collective, const fabric *joined,
                                     int size, findings *found) {
    if (of.algorithm != ALGORITHM_AGGREGATE)
        return prove_recipe(of, collective, joined, size, found);
    findings small;
    TRY(prove_recipe(AGGREGATE_SMALL, collective, joined, size, &small));
    TRY(prove_recipe(AGGREGATE_STREAMED, collective, joined, size, found));
    found->canonical &= small.canonical;
    found->races_checked &= small.races_checked;
    return ALLFOLD_OK;
}

/* ---- Predictions ---- */

/* A walk of all ranks also shows how they drift apart, but for more than these it takes minutes. */
enum { MOST_UNFOLDED_RANKS = 1024 };

static sim_call measure_elements(const scenario *self) {
    size_t bytes = allfold_dtype_size(self->dtype);
    reducer found;
    bool sums = collective_rows[self->collective].reduces &&
                reduce_find(self->dtype, ALLFOLD_SUM, &found) == ALLFOLD_OK;
    return (sim_call){.element_bytes = bytes,
                      .partial_bytes = sums ? found.partial_bytes : bytes,
                      .repeated = self->repeated,
                      .assess = self->assess};
}

static bool has_service(const scenario *self) {
    return service_applies(self->fabric) && aggregate_serves(self->collective);
}

static call_shape shape_of(const scenario *self, int size, recipe named) {
    if (named.algorithm == ALGORITHM_AUTO && has_service(self))
        named = offer_make(false);
    sim_call elements = measure_elements(self);
    bool known = collective_rows[self->collective].counts != COUNTS_PRIVATE;
    return (call_shape){.collective = self->collective,
                        .dtype = self->dtype,
                        .bytes = known ? self->counts[size] * elements.element_bytes : 0,
                        .widens = elements.partial_bytes > elements.element_bytes,
                        .may_round = collective_rows[self->collective].reduces &&
                                     reduce_may_round(self->dtype, ALLFOLD_SUM),
                        .ordered = self->ordered,
                        .named = named,
                        .root = self->root};
}

static bool is_same(recipe a, recipe b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

static int add_new(candidate out[MOST_LISTED], int count, recipe of) {
    if (of.algorithm == ALGORITHM_AGGREGATE)
        of = (recipe){.algorithm = ALGORITHM_AGGREGATE}; /* small or streamed by the size */
    for (int i = 0; i < count; i++)
        if (is_same(out[i].recipe, of))
            return count;
    if (count == MOST_LISTED)
        return count;
    out[count] = (candidate){.recipe = of};
    memcpy(out[count].name, recipe_tell(of).chars, sizeof out->name);
    return count + 1;
}

static bool has_plans(const scenario *self, algorithm_id id) {
    return algorithm_is_users(id)
               ? algorithm_builder(id, self->collective) != NULL
               : algorithm_serves(algorithm_get(id), self->collective, self->ordered);
}

int allfold_private_scenario_list(const scenario *self, candidate out[MOST_LISTED]) {
    int count = 0;
    for (int size = 0; size < self->size_count; size++) {
        candidate listed[MOST_CANDIDATES];
        call_shape call = shape_of(self, size, (recipe){0});
        for (int i = 0, end = allfold_private_candidates(self->fabric, &call, listed); i < end; i++)
            count = add_new(out, count, listed[i].recipe);
        count = add_new(out, count, allfold_private_choose(self->fabric, &call).recipe);
    }
    if (has_service(self))
        count = add_new(out, count, (recipe){.algorithm = ALGORITHM_AGGREGATE});
    for (int id = 0; algorithm_get(id); id++)
        if (!algorithm_get(id)->is_modelled && has_plans(self, (algorithm_id)id))
            count = add_new(out, count, (recipe){.algorithm = (algorithm_id)id});
    return count;
}

recipe_name allfold_private_scenario_choose(const scenario *self, int size) {
    call_shape call = shape_of(self, size, (recipe){0});
    return recipe_tell(allfold_private_choose(self->fabric, &call).recipe);
}

static allfold_status open_plans(const scenario *self, const choice *made, bool mapped,
                                 simulator **opened) {
    size_t size = (size_t)self->fabric->size;
    bool *shared = malloc(size * sizeof *shared);
    if (!shared)
        return error_no_memory();
    plan_request request = {.collective = self->collective,
                            .size = self->fabric->size,
                            .root = self->root,
                            .ordered = self->ordered,
                            .narrow = made->narrow,
                            .recipe = made->recipe,
                            .fabric = self->fabric,
                            .shared = memset(shared, mapped, size * sizeof *shared)};
    allfold_status status = sim_open(algorithm_builder(made->recipe.algorithm, self->collective),
                                     &request, size > MOST_UNFOLDED_RANKS, opened);
    free(shared);
    return status;
}

/* A name such as mesh may stand for other plans at another size, and so may mapped buffers. */
allfold_status allfold_private_scenario_predict(const scenario *self, recipe of,
                                                prediction *predicted) {
    call_shape any = shape_of(self, 0, of);
    const char *obstacle = recipe_obstacle(of, self->collective, call_is_ordered(&any));
    if (!obstacle && of.algorithm == ALGORITHM_AGGREGATE && !has_service(self))
        obstacle = "it needs a cluster of several hosts with a service, such as agg=100Gbit";
    if (obstacle)
        return error_set(ALLFOLD_ERR_UNSUPPORTED, "%s", obstacle);
    simulator *plans = NULL;
    choice built = {0};
    bool mapped = false;
    allfold_status status = ALLFOLD_OK;
    for (int size = 0; status == ALLFOLD_OK && size < self->size_count; size++) {
        call_shape shape = shape_of(self, size, of);
        choice made = allfold_private_choose(self->fabric, &shape);
        sim_call call = measure_elements(self);
        call.bytes = self->counts[size] * call.element_bytes;
        call.tile_bytes = made.tile_bytes;
        call.offers = made.offers || (self->mapped && recipe_is_users(of));
        if (!plans || !is_same(built.recipe, made.recipe) || built.narrow != made.narrow ||
            mapped != (self->mapped && call.offers)) {
            sim_close(plans);
            plans = NULL;
            built = made;
            mapped = self->mapped && call.offers;
            status = open_plans(self, &built, mapped, &plans);
        }
        if (status == ALLFOLD_OK)
            status = sim_predict(plans, self->machine, &call, &predicted[size]);
    }
    sim_close(plans);
    return status;
}
