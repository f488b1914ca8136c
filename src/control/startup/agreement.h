/* Compares what ranks must agree on at start-up, and words a difference. */
#ifndef ALLFOLD_CONTROL_STARTUP_AGREEMENT_H
#define ALLFOLD_CONTROL_STARTUP_AGREEMENT_H

#include "control/protocol.h"

/* A hello that says who `me` is, and what it was set to. For `rules` see job_join. */
application agreement_describe(const settings *values, const member *me, uint64_t rules);

/* Whether the hello is whole, for its version. Its rank and size are yet to be checked. */
bool agreement_read(const frame *body, application *who);

bool agreement_holds(const application *a, const application *b);

/* MISMATCH, naming the minority or two claims to one rank; OK if there is neither. */
allfold_status agreement_check(const application *all, int count);

/* The same for one that wants to join the job of `keeper`. Sizes do not count. */
allfold_status agreement_check_newcomer(const application *who, const application *keeper);

#endif
