/* One rank's steps. A plan holds no pointers to data and no byte counts. */
#ifndef ALLFOLD_PLAN_PLAN_H
#define ALLFOLD_PLAN_PLAN_H

#include <stdbool.h>

#include "allfold_algorithm.h"
#include "base/status.h"
#include "plan/collective.h"
#include "plan/form.h"
#include "topology/fabric.h"

enum { PLAN_LANES = ALLFOLD_PLAN_LANES, PLAN_MOST_CHUNKS = 1 << 30 };

typedef enum operand_kind { OPERAND_BUFFER, OPERAND_LINK, OPERAND_BROADCAST } operand_kind;

typedef struct operand {
    operand_kind kind;
    allfold_form form;
    bool written;
    bool near; /* of a broadcast: only the ranks that share memory with its writer read it */
    int rank;  /* the buffer's owner, or the link's other end; this rank, for a publication */
    int lane;  /* of a link: the receiving one */
    allfold_buffer buffer;
    int chunk;
} operand;

typedef struct step {
    int lane;
    int position; /* in its lane */
    int first;    /* chunk */
    int chunks;
    int list; /* where the plan lists its chunks, or -1 if they follow one another */
    allfold_form result;
    bool copies;           /* its one source has the result's form */
    bool waits;            /* for another lane */
    int after[PLAN_LANES]; /* how many steps of each lane must have run on the tile */
    int first_operand;
    int operand_count;
} step;

/* A built-in or registered algorithm: see algorithms/table.h. */
typedef uint8_t algorithm_id;

/* An algorithm, and for a hierarchy those within and between its groups; 0 leaves one open. */
typedef struct recipe {
    algorithm_id algorithm, inner, outer;
} recipe;

typedef struct plan_request {
    allfold_collective collective; /* as it was called */
    int rank;
    int size;
    int root;
    bool ordered; /* the canonical order is needed */
    bool narrow;  /* partial values are rounded where they go from host to host */
    recipe recipe;
    const fabric *fabric; /* of `size` ranks */
    const bool *shared;   /* for each rank: its memory group maps its buffers; NULL for none */
} plan_request;

struct allfold_plan {
    plan_request request; /* its pointers are valid only while the algorithm runs */
    const collective_row *row;
    int blocks; /* the number of ranks in a call on blocks, and otherwise 1 */
    int chunks; /* of all blocks */
    int scratch_chunks;
    int window; /* how many tiles are in flight at most, if fewer than TILE_WINDOW; otherwise 0 */
    allfold_form partial; /* what its partial values are built as */
    bool networked;
    bool aggregated; /* some rank has links to the service: see service.h */
    int lanes;       /* none from this on has steps */
    int *lists;
    int list_length;
    step *steps; /* once built, sorted by lane */
    int step_count;
    operand *operands;
    int operand_count;
    int lane_first[PLAN_LANES];
    int lane_length[PLAN_LANES];
    uint32_t *linked; /* while it is built: for each rank, the links that the newest step uses */
    allfold_status status; /* of the first wrong call to the builder */
};

/* Where no two ranks share a host, every partial value is bound for another. */
static inline bool plan_rounds_all(const plan_request *request) {
    return request->narrow && request->size > 1 &&
           request->fabric->group_counts[ALLFOLD_LEVEL_HOST] == request->size;
}

allfold_status plan_build(allfold_algorithm algorithm, const plan_request *request,
                          allfold_plan **built);
void plan_destroy(allfold_plan *plan);

static inline const operand *plan_operands(const allfold_plan *plan, const step *of) {
    return &plan->operands[of->first_operand];
}

/* The step's chunk number `index`. */
static inline int step_chunk(const allfold_plan *plan, const step *of, int index) {
    if (of->list >= 0)
        return plan->lists[of->list + index];
    return index < plan->chunks - of->first ? of->first + index : of->first - plan->chunks + index;
}

/* Where an operand in scratch has the step's `chunk`. */
static inline int operand_scratch_chunk(const operand *item, const step *of, int chunk) {
    return item->chunk + (chunk - of->first);
}

/* Whether the input or the output of `rank` has `chunk`. */
static inline bool plan_holds(const allfold_plan *plan, int rank, allfold_buffer buffer,
                              int chunk) {
    return collective_has_buffer(plan->row, buffer, rank, plan->request.root) &&
           (plan->row->holds[buffer] != HOLDS_OWN_BLOCK || chunk % plan->blocks == rank);
}

#endif
