/* Which NICs join two ranks, and in which order a rank's addresses are worth trying. */
#ifndef ALLFOLD_CONTROL_CONNECT_RAILS_H
#define ALLFOLD_CONTROL_CONNECT_RAILS_H

#include "control/connect/locator.h"

typedef struct rail {
    uint8_t mine, theirs; /* places in the two ranks' lists of outlets */
    uint8_t grade;        /* of the slower end */
    bool is_routed;       /* its ends are on different subnets */
} rail;

typedef struct rail_list {
    rail of[MOST_OUTLETS];
    int count; /* from 0 to MOST_PATHS */
} rail_list;

/* Pairs off the NICs of two hosts, fastest first. The other end, for which `is_lower` is the
 * opposite, finds the mirror image. */
rail_list rails_pair(const outlet_list *mine, const outlet_list *theirs, bool is_lower);

/* One way to reach a rank. */
typedef struct candidate {
    address to;
    const outlet *from; /* NULL leaves the choice to the kernel */
    uint8_t outlet;     /* the first place of `to` in the rank's list */
    uint8_t rail;       /* that leads there; 0 if none does */
} candidate;

typedef struct candidate_list {
    candidate of[MOST_PATHS + MOST_OUTLETS];
    int count;
} candidate_list;

/* Every way, best first; or with `only` >= 0 that over one rail. */
candidate_list rails_list_candidates(const overlay *owner, int origin, int only);

/* For a rank that is known only by its row, before there is a table: the safe way first. */
candidate_list rails_list_for_row(const overlay *owner, const locator *row);

#endif
