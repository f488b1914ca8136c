/* What a recipe is called, and whether it serves a call. */
#ifndef ALLFOLD_SELECT_RECIPE_H
#define ALLFOLD_SELECT_RECIPE_H

#include "select/select.h"

enum { NARROW_FROM_BYTES = 2048 };

typedef struct recipe_name {
    char chars[2 * NAME_BYTES];
} recipe_name;

/* As allfold_call.algorithm takes it. */
recipe_name recipe_tell(recipe of);

static inline bool recipe_is_users(recipe of) {
    return algorithm_is_users(of.algorithm) || algorithm_is_users(of.inner) ||
           algorithm_is_users(of.outer);
}

/* Whether the cost model knows all of it. */
static inline bool recipe_is_modelled(recipe of) {
    return algorithm_get(of.algorithm)->is_modelled && algorithm_get(of.inner)->is_modelled &&
           algorithm_get(of.outer)->is_modelled;
}

/* Whether the order of combination matters to the call. */
static inline bool call_is_ordered(const call_shape *call) {
    return call->ordered && call->collective != ALLFOLD_BARRIER &&
           collective_rows[call->collective].reduces;
}

/* Whether partial values are rounded between hosts. In a small call their bytes cost nothing. A
 * user's algorithm has been proved to give all ranks the same bits only while they stay wide. */
static inline bool call_is_narrow(const call_shape *call, recipe of) {
    allfold_collective pattern = collective_rows[call->collective].pattern;
    return call->may_round && !call->ordered && call->bytes >= NARROW_FROM_BYTES &&
           pattern != ALLFOLD_SCAN && pattern != ALLFOLD_EXSCAN && !recipe_is_users(of);
}

/* All that a communicator's plans depend on, but for mapped buffers and rounding. */
typedef struct plan_key {
    recipe recipe;
    bool ordered;
    allfold_collective collective;
    int root;
} plan_key;

/* An algorithm may be told to keep the order of a barrier too, though it is not held to it. */
static inline plan_key plan_key_of(recipe of, const call_shape *call) {
    bool ordered = call->ordered && collective_rows[call->collective].reduces;
    return (plan_key){of, ordered, call->collective, call->root};
}

bool plan_key_equal(const plan_key *a, const plan_key *b);

/* That of rank 0. */
plan_request plan_key_request(const plan_key *key, const fabric *joined);

/* Why the recipe does not serve the collective, or NULL. A user's algorithm is only looked up. */
const char *recipe_obstacle(recipe of, allfold_collective collective, bool ordered);

static inline bool recipe_serves(recipe of, const call_shape *call) {
    return !recipe_obstacle(of, call->collective, call_is_ordered(call));
}

/* UNSUPPORTED, with the obstacle and the alternatives. `source` has named the recipe. */
allfold_status recipe_refuse(recipe of, const char *source, const char *obstacle,
                             const call_shape *call);

extern const char not_canonical[];

#endif
