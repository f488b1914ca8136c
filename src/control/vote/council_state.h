/* The inside of a job's vote, for the files of src/control. */
#ifndef ALLFOLD_CONTROL_VOTE_COUNCIL_STATE_H
#define ALLFOLD_CONTROL_VOTE_COUNCIL_STATE_H

#include "control/job_state.h"
#include "control/vote/ballot.h"

_Static_assert(sizeof(ballot) + SET_COUNT * MOST_VOTERS / 8 + 64 <= LONGEST_FRAME, "it is news");

/* A job has one from the first word of a vote. */
struct council {
    ballot *own;
    ballot *told;  /* `own`, when it was last sent */
    ballot *heard; /* room for a neighbour's */
    bool has_come; /* with `cast` */
    vote cast;
    bool is_awaited;     /* a thread is in job_vote */
    uint32_t round;      /* of `own`, when it was last looked at */
    int64_t round_since; /* here */
    bool lacks_quorum;   /* all ranks are accounted for in this round, and too few are alive */
    int64_t lacking_since;
    int returns;           /* the ranks that are both silent and alive in this round */
    int64_t patient_until; /* no silent rank is put out before */
    bool is_overruled;     /* `own` is final, and so is a ballot that leaves this rank out */
};

/* ---- council.c ---- */

/* NULL if memory has run out, or the job is too large. */
council *council_open(job *self);
void council_free(council *self);

/* Brings the ballot up to date, and posts it if it has changed. */
void council_step(job *self);

void council_hear(job *self, int from, const frame *got);

/* Any ballot of the job called `name`, which this rank may have left for a successor. */
void council_hear_predecessor(overlay *self, uint64_t name, const frame *got);

/* Puts this rank out of a successor that the others will never make. */
void council_dismiss(job *self);

void council_brief(job *self, const contact *to);

/* This rank leaves the job. False if a goodbye would mislead, since it goes on in the next. */
bool council_resign(job *self);

/* ---- canvass.c ---- */

/* Enters what this rank can see of the others: who has gone, who answers, and who is silent. */
void canvass_step(job *self);
void canvass_begin_round(job *self);

#endif
