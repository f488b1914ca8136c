/* What all ranks know of each other's GPUs, and of the paths that have failed. It is the same on
 * every rank, so all draw the same atlas. */
#ifndef ALLFOLD_EXEC_GPU_SITE_SURVEY_H
#define ALLFOLD_EXEC_GPU_SITE_SURVEY_H

#include "base/text.h"
#include "exec/gpu/site/meeting.h"
#include "exec/gpu/way.h"
#include "topology/atlas.h"

/* For each way from WAY_VMM on, a bit for the place of each peer with which it has failed. */
typedef struct faults {
    uint64_t by[WAY_PINNED + 1];
} faults;

static inline uint64_t faults_by_any(const faults *self) {
    return self->by[WAY_VMM] | self->by[WAY_IPC] | self->by[WAY_PINNED];
}

typedef struct complaint {
    int peer;
    gpu_way used;
    char cause[240];
} complaint;

typedef struct survey {
    const meeting *talk;
    const gpu_context *comm;
    gpu_card *cards;
    gpu_reach *reaches;
    int *places;     /* of each rank among those that share host memory with it */
    faults *known;   /* of each rank */
    uint64_t nonce;  /* new with each atlas */
    faults fresh;    /* this rank's, since the last vote */
    complaint first; /* of those */

    /* Of the ranks of this rank's host, since the last survey_draw, as ALLOW_CUDA_ bits: */
    uint32_t way;        /* how their processes map each other's inboxes and staging, or 0 */
    uint32_t sound_ways; /* those that have done no worse */

    int speaker, blamed; /* the ends of the first fault; the former tells of all, or is -1 */
    text causes;         /* of the first fault in each way */
    unsigned told;       /* those ways, as bits */
} survey;

/* Close it after a failure too; it starts as zeros. */
allfold_status survey_open(survey *self, const meeting *talk);
void survey_close(survey *self);

/* The best paths that are not known to fail. */
allfold_status survey_draw(survey *self, atlas *made);

/* This rank could not reach `peer`'s memory, or be reached, for the reason in the last error. It
 * returns `status` if that had been known and the atlas has no other path, and otherwise OK. */
allfold_status survey_blame(survey *self, int peer, bool in_device_memory, allfold_status status);

/* Waits for all ranks. If any has found a fault, all learn of it, and must draw the atlas again. */
allfold_status survey_vote(survey *self, bool *has_faults);

/* Logs the outcome. */
void survey_tell(const survey *self, const atlas *drawn);

static inline bool survey_in_one_process(const survey *self, int a, int b) {
    return self->cards[a].process == self->cards[b].process;
}

#endif
