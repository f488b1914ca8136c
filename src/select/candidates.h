/* The recipes that serve a call, and the cheapest of them. */
#ifndef ALLFOLD_SELECT_CANDIDATES_H
#define ALLFOLD_SELECT_CANDIDATES_H

#include "select/cost.h"
#include "select/recipe.h"

enum { MOST_CANDIDATES = 48 };

typedef struct candidate {
    recipe recipe;
    double seconds; /* by the cost model */
    bound bound;
    excess excess;
    link_grade grade; /* of the worst link that it uses */
    char name[2 * NAME_BYTES];
} candidate;

typedef struct contest {
    int count; /* at least one */
    candidate of[MOST_CANDIDATES];
} contest;

allfold_status candidate_weigh(const selector *self, recipe of, const call_shape *call,
                               candidate *made);

/* Whether `later` is to be preferred to one that comes before it in a list. */
bool candidate_beats(const candidate *later, const candidate *earlier);

/* Every modelled algorithm that serves the call, simplest first, and then the best hierarchies. */
allfold_status contest_hold(const selector *self, const call_shape *call, contest *held);

/* The best candidate but for `except`, which may be NULL. NULL if there is none. */
const candidate *contest_best(const contest *self, const candidate *except);

/* For the command: the candidates on a fabric, and what is chosen there without any rule. There
 * are none only if memory runs out. */
int allfold_private_candidates(const fabric *joined, const call_shape *call,
                               candidate out[MOST_CANDIDATES]);
choice allfold_private_choose(const fabric *joined, const call_shape *call);

#endif
