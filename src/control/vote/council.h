/* The vote by which a job's ranks agree on who goes on: see docs/internals.md. A job has one. */
#ifndef ALLFOLD_CONTROL_VOTE_COUNCIL_H
#define ALLFOLD_CONTROL_VOTE_COUNCIL_H

#include <stdatomic.h>

#include "control/job.h"

enum { MOST_VOTERS = 8192 };

/* What a rank brings to the vote. Only its first counts. */
typedef struct vote {
    /* Twice the calls that it has completed in this job, and one more if it has all its output of
     * the next and only waits to hear that the others have theirs. */
    uint64_t stage;
    uint32_t wishes; /* WISH_ bits */
} vote;

enum {
    WISH_RENUMBER = 1,
    WISH_STAY = 2,        /* the rank has no larger job to move to: see comm/growth.h */
    WISH_IN_CALL = 4,     /* a call in survive mode has cast the vote */
    WISH_RETRY = 8,       /* the rank has found another silent, which may be back by now */
    WISH_AFTER_LOSS = 16, /* the program heals for a loss that others may be surviving */
};

typedef struct ruling {
    bool is_final; /* or else the wait ended early, and only `most` counts */
    vote all;      /* the least stage of the survivors, and all their wishes */
    uint64_t most; /* a stage that some rank has reached */
} ruling;

/* Votes, and waits for the ruling. With an odd stage it also ends once some rank has passed that.
 * No call of this rank is pending, and it makes no more in this job. It may be called again, after
 * an error too. The wait ends in ABORTED when `*aborted` is up. */
allfold_status job_vote(job *self, vote mine, const atomic_bool *aborted, ruling *out);

/* Where a rank that may be slow to vote keeps its stage, so that the control thread can tell it. */
_Atomic uint64_t *job_stage(job *self);

/* For calls that are recorded before an executor has them, or outlast its work. While there are
 * such, `*unended` is 2^32 plus the oldest's sequence number, and else 0. A goodbye stops there. */
void job_follow_calls(job *self, const _Atomic uint64_t *unended);

/* Whether the ruling is final, and this rank goes on. No survivor has a call in this job then. */
bool job_is_superseded(job *self);

/* Whether this rank has heard that the others go on without it. */
bool job_is_outcast(job *self);

/* After a ruling by which this rank goes on: how many go on, and in `ranks`, unless that is NULL,
 * which. */
int job_survivors(const job *self, int *ranks);

/* Whether one of them is `rank`. */
bool job_keeps(const job *self, int rank);

/* And their job, as from job_derive. Its roll call also ends when `*aborted` is up. */
allfold_status job_succeed(job *self, const atomic_bool *aborted, job **successor);

/* Such a job stands even if its roll call fails: the ranks have agreed on it. */
bool job_is_successor(const job *self);

/* For a rank that leaves: tells any who wait for it in a successor that it has not made. */
void job_forgo_successor(job *self);

#endif
