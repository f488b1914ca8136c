/* How the ranks of a communicator are joined. It is made from agreed inputs, so it is the same on
 * every rank. */
#ifndef ALLFOLD_TOPOLOGY_FABRIC_H
#define ALLFOLD_TOPOLOGY_FABRIC_H

#include "allfold_algorithm.h"
#include "allfold_topology.h"
#include "topology/member.h"
#include "topology/service.h"

enum { FABRIC_LEVELS = ALLFOLD_LEVEL_SWITCH + 1, FABRIC_MOST_RINGS = 4 };

/* A fabric's arrays with an entry for each rank. */
enum { FABRIC_ROWS = FABRIC_LEVELS + 2 + 2 * FABRIC_MOST_RINGS };

/* A mesh: all pairs are joined about as well as ranks in their places can be. A ring: ranks, or
 * whole groups of them, are so joined only to their two neighbours on the first ring. */
typedef allfold_shape fabric_shape;
#define SHAPE_MESH ALLFOLD_SHAPE_MESH
#define SHAPE_RING ALLFOLD_SHAPE_RING
#define SHAPE_OTHER ALLFOLD_SHAPE_OTHER

typedef enum fabric_tier {
    TIER_SOCKET,  /* shared memory within a socket */
    TIER_HOST,    /* shared memory across sockets */
    TIER_NETWORK, /* a host's ranks share the rate */
    TIER_UPLINK,  /* a switch's ranks share the rate, and the latency adds to the network's */
    FABRIC_TIERS
} fabric_tier;

/* What one direction of the direct link between two ranks gives. */
typedef struct fabric_link {
    double latency;   /* seconds */
    double bandwidth; /* bytes a second; 0 where there is no link */
    bool networked;   /* the two share no memory, and their hosts' other ranks share the rate */
} fabric_link;

typedef struct fabric {
    int size;
    int *groups[FABRIC_LEVELS]; /* for each rank: the lowest of its socket, host and switch */
    int group_counts[FABRIC_LEVELS];
    int *memory_groups;                 /* for each rank: the lowest that shares memory with it */
    fabric_shape shapes[FABRIC_LEVELS]; /* of the links within a socket, a host and a switch */
    fabric_shape shape;                 /* of all ranks together */
    int ring_count;
    int *rings[FABRIC_MOST_RINGS];          /* the rank at each position; rank 0 comes first */
    int *ring_positions[FABRIC_MOST_RINGS]; /* of each rank */
    int *tree_parents;                      /* towards rank 0, whose own is -1 */
    int rails;        /* over which a host has the network's rate; 0 unless it is described */
    bool networked;   /* some pair of ranks shares no memory */
    bool crowded;     /* ranks outnumber cores, on some machine */
    bool on_gpus;     /* its links join the ranks' GPUs: see atlas.h */
    bool shares_gpus; /* some near ranks do, and then GPUs take the place of sockets */
    bool detours;     /* fabric_via names a rank for some pair */
    fabric_link tiers[FABRIC_TIERS]; /* what links give where none is stated */
    service_terms service;
    struct stated *stated;    /* NULL if none is */
    struct wiring *wiring;    /* for each rank; NULL unless near GPUs are joined unevenly */
    struct slow_notes *notes; /* see slow.h; they do not bear on the rest */
    char processor[80];       /* of rank 0, and whether others differ; empty if it is imagined */
} fabric;

/* Stands for the settings that all ranks must share to make the same fabric. It refuses bad ones.
 */
allfold_status fabric_check_settings(const settings *values, uint64_t *hash);

allfold_status fabric_create(const member *members, int size, const settings *values,
                             fabric **made);

/* Rank i of the result is `ranks[i]` of `whole`. The result does not refer to `whole`. */
allfold_status fabric_subset(const fabric *whole, const int *ranks, int count, fabric **made);

/* An imagined cluster: `places[level][rank]` is equal for ranks of one socket, host or switch. A
 * NULL row puts all ranks together. Ranks of a host share memory. */
allfold_status fabric_imagine(const int *const places[FABRIC_LEVELS], int size, fabric **made);

/* A cluster described in one line, as docs/topology.md tells: "hosts=4 ranks=32 net=25Gbit@5us".
 * Of two items with one name, the later holds. */
allfold_status allfold_private_fabric_describe(const char *description, fabric **made);

/* For the command. */
void allfold_private_fabric_destroy(fabric *self);

void fabric_destroy(fabric *self);

fabric_link fabric_link_between(const fabric *self, int from, int to);

/* A third rank through which the two are better joined than directly, or -1. It is symmetric. */
int fabric_via(const fabric *self, int from, int to);

/* Whether the link is missing, or much slower than ranks in these places otherwise have. */
bool fabric_is_weak(const fabric *self, int from, int to);

#endif
