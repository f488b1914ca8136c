/* One call of any collective, whose buffers every rank can fill and check alone. */
#ifndef ALLFOLD_TESTS_MATRIX_SCENE_H
#define ALLFOLD_TESTS_MATRIX_SCENE_H

#include <stdbool.h>

#include "allfold.h"
#include "base/text.h"

enum { MOST_SCENE_RANKS = 32 };
enum { SEND, RECV };

/* It is the same on every rank. Sets of ranks are bit masks. */
typedef struct scene {
    allfold_collective collective;
    allfold_dtype dtype;
    allfold_op op;
    int root;
    size_t count; /* in groups of the operation; the most where counts vary */
    const char *algorithm;
    double scale;       /* 0: none */
    bool rough;         /* values whose combination depends on its order */
    uint64_t seed;      /* of the values and the variable counts */
    uint32_t in_place;  /* these ranks call in place, */
    uint32_t shared[2]; /* these take their send or recv from allfold_alloc, */
    uint32_t shuffled;  /* these have blocks out of order with gaps, and the others NULL offsets, */
    uint32_t blank;     /* these pass NULL for what the call ignores, */
    uint32_t askew;     /* these have buffers at odd addresses, */
    uint32_t requested; /* and these make a request */
    uint64_t salt;      /* gives other values, and leaves the counts alone */
} scene;

typedef struct stage_side {
    struct {
        char *start;
        size_t bytes;
    } pools[3];            /* from malloc, from allfold_alloc, and for `wanted` */
    char *memory, *wanted; /* with guards; as it is, and as the call must leave it */
    size_t bytes;
    char *buffer; /* what the call is given */
    char *twin;   /* a copy of `memory` on a device, in which the call is given its place instead */
    size_t counts[MOST_SCENE_RANKS], offsets[MOST_SCENE_RANKS];
    int blocks;
    bool ignored;
} stage_side;

/* A rank's memory for one scene at a time. It starts as zeros. */
typedef struct stage {
    allfold_comm *comm;
    int rank, size;
    scene scene;
    stage_side sides[2];
    allfold_request *request;
    const allfold_call *on_device; /* the options with which a call on twins starts */
    text remark;                   /* for a failure */
} stage;

/* Draws the seed, the root and the sets of ranks. A set is empty, full or mixed. */
void scene_vary(scene *self, int size, uint64_t *state);

/* Fills the buffers, and works out what they must hold afterwards. */
void stage_set(stage *self, allfold_comm *comm, const scene *wanted);
allfold_status stage_call(stage *self);

/* Waits for a request. Fails the test, naming the scene, unless `status` and every byte are right.
 */
void stage_check(stage *self, allfold_status status);

/* The three in turn. */
void stage_play(stage *self, allfold_comm *comm, const scene *wanted);
void stage_free(stage *self);

#endif
