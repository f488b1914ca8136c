/* For the command: proves and simulates algorithms by their rows in the registry. */
#ifndef ALLFOLD_SELECT_SCENARIO_H
#define ALLFOLD_SELECT_SCENARIO_H

#include "plan/sim.h"
#include "plan/verify.h"
#include "select/candidates.h"

/* Takes an algorithm's name, or two with a slash between them for a hierarchy. */
allfold_status allfold_private_recipe_find(const char *name, recipe *found, recipe_name *told);

/* Whether the recipe has plans for the collective, as far as its rows tell. */
bool allfold_private_recipe_offers(recipe of, allfold_collective collective);

/* Proves all that the recipe's row claims, with the statuses of verify_plans. Without a fabric, it
 * does so on those of verify_anywhere. */
allfold_status allfold_private_prove(recipe of, allfold_collective collective, const fabric *joined,
                                     int size, findings *found);

/* Calls that differ in size alone. */
typedef struct scenario {
    const fabric *fabric;
    const sim_machine *machine;
    allfold_collective collective;
    allfold_dtype dtype;
    int root;
    bool ordered;
    bool mapped;         /* all buffers are from allfold_alloc */
    bool repeated;       /* see sim_call */
    sim_assessor assess; /* the same */
    const size_t *counts;
    int size_count;
} scenario;

enum { MOST_LISTED = 64 };

/* The built-in candidates at any of the sizes, then users' algorithms. It returns how many. */
int allfold_private_scenario_list(const scenario *self, candidate out[MOST_LISTED]);

/* What the library takes for one of the sizes, if no rule says otherwise. */
recipe_name allfold_private_scenario_choose(const scenario *self, int size);

/* Gives a prediction for each size. It is UNSUPPORTED if the recipe does not serve the calls. */
allfold_status allfold_private_scenario_predict(const scenario *self, recipe of,
                                                prediction *predicted);

#endif
