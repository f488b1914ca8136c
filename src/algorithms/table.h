/* The table of built-in algorithms. */
#ifndef ALLFOLD_ALGORITHMS_TABLE_H
#define ALLFOLD_ALGORITHMS_TABLE_H

#include "plan/plan.h"

enum {
#define ALGORITHM(id, name) ALGORITHM_##id,
#include "algorithms/table.def"
#undef ALGORITHM
    ALGORITHM_COUNT /* users' algorithms follow */
};

/* Which of the fabric's links an algorithm keeps to. */
typedef enum algorithm_links {
    ON_ANY_LINKS,
    ON_FIRST_RING,
    ON_ALL_RINGS,
    ON_BEST_TREE
} algorithm_links;

/* The sets are of COLLECTIVE_BIT of patterns. Tests hold them to the verifier's findings. */
typedef struct algorithm_row {
    const char *name;
    const char *summary;
    allfold_algorithm build; /* NULL for a name that leaves a choice */
    uint32_t collectives;    /* that it serves */
    uint32_t canonical;      /* of those that reduce: it keeps the canonical order when asked to */
    uint32_t direct;         /* it serves them also with counts that only a block's ends know */
    uint32_t maps;           /* it gains from mapped buffers, so ranks first exchange offers */

    /* The rest steers hierarchies, rounds and the choice of algorithm. Zeros are always safe. */
    uint32_t streams; /* data flows one way, or no send waits for a receive of the same round */
    bool funnels;     /* as a host's part of a hierarchy, it takes all data through one leader */
    bool is_modelled; /* select/rounds.c lists its rounds, so the library may choose it unasked */
    bool is_thrifty;  /* each of n ranks sends just 2 (n - 1) / n of an all-reduce's message */
    bool is_in_line;  /* a partial value passes through every rank in turn */
    bool branches;    /* it is a tree whose inner ranks have several children */
    bool cuts_freely; /* its bits are the same wherever a message is cut into rounds */
    algorithm_links links;
} algorithm_row;

extern const algorithm_row *const algorithm_rows[ALGORITHM_COUNT];

/* Whether the algorithm serves `collective`, as it is called. */
bool algorithm_serves(const algorithm_row *row, allfold_collective collective, bool ordered);

#define ALGORITHM(id, name) extern const algorithm_row name##_row;
#include "algorithms/table.def"
#undef ALGORITHM

#endif
