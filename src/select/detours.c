/* Finds whether a recipe would use a link that the fabric calls slow or missing. */
#include "select/detours.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "plan/service.h"

typedef struct grading {
    plan_key key;
    weakest found;
    struct grading *next;
} grading;

/* NULL unless the algorithm keeps to links that the fabric has picked. A scan goes by rank. */
static const weakest *known_links(const terrain *land, recipe of, const call_shape *call) {
    const weakest *const picked[] = {[ON_FIRST_RING] = &land->first_ring,
                                     [ON_ALL_RINGS] = &land->all_rings,
                                     [ON_BEST_TREE] = &land->tree};
    bool scans = call->collective == ALLFOLD_SCAN || call->collective == ALLFOLD_EXSCAN;
    return scans ? NULL : picked[algorithm_get(of.algorithm)->links];
}

/* It stops at a link that is as bad as any. */
static allfold_status read_plans(const selector *self, const plan_key *key, weakest *found) {
    const fabric *joined = self->fabric;
    plan_request request = plan_key_request(key, joined);
    for (; request.rank < request.size && found->grade < self->terrain.all.grade; request.rank++) {
        allfold_plan *plan = NULL;
        TRY(plan_build(algorithm_builder(key->recipe.algorithm, key->collective), &request, &plan));
        for (int i = 0; i < plan->operand_count; i++)
            if (!operand_is_service(plan, &plan->operands[i]))
                weakest_add(found, joined, request.rank, plan->operands[i].rank);
        plan_destroy(plan);
    }
    return ALLFOLD_OK;
}

static allfold_status look_up(const selector *self, const plan_key *key, weakest *found) {
    grading *_Atomic *list = &self->memo->gradings;
    grading *item = *list;
    while (item && !plan_key_equal(&item->key, key))
        item = item->next;
    if (item) {
        *found = item->found;
        return ALLFOLD_OK;
    }
    TRY(read_plans(self, key, found));
    if (!(item = malloc(sizeof *item)))
        return ALLFOLD_OK;
    *item = (grading){*key, *found, NULL};
    while (!atomic_compare_exchange_weak(list, &item->next, item))
        continue;
    return ALLFOLD_OK;
}

allfold_status detours_grade(const selector *self, recipe of, const call_shape *call,
                             weakest *found) {
    *found = (weakest){0};
    bool keeps_to_hosts = of.algorithm == ALGORITHM_AGGREGATE;
    if ((keeps_to_hosts ? self->fabric->shapes[ALLFOLD_LEVEL_HOST] : self->fabric->shape) ==
        SHAPE_MESH)
        return ALLFOLD_OK;
    const weakest *known = known_links(&self->terrain, of, call);
    if (known && known->grade == LINKS_GOOD)
        return ALLFOLD_OK;
    if (self->size > TERRAIN_READ_RANKS) {
        *found = known ? *known : (weakest){LINKS_MISSING, 0};
        return ALLFOLD_OK;
    }
    plan_key key = plan_key_of(of, call);
    return look_up(self, &key, found);
}

void detours_free(selector *self) {
    for (grading *item = self->memo->gradings, *next; item; item = next) {
        next = item->next;
        free(item);
    }
}
