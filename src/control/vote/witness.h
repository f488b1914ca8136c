/* What the ranks of a host can testify of each other: that one has exited, and how it had voted.
 * Ranks go by their origins, and all of this runs under the control lock. */
#ifndef ALLFOLD_CONTROL_VOTE_WITNESS_H
#define ALLFOLD_CONTROL_VOTE_WITNESS_H

#include "control/job.h"

/* Makes this rank's record, and gives a descriptor of it for the caller to pass on and close. With
 * -1 there is none, and so this rank is never excused. */
int witness_open(overlay *self);

/* Maps the record behind a descriptor that `origin` has passed, if it is one. `fd` may be -1. */
void witness_meet(overlay *self, int origin, int fd);

/* This needs no lock. */
void witness_close(overlay *self);

/* Records for good that this rank votes against `origin`. It comes before the vote is sent. */
void witness_record(overlay *self, int origin);

/* Whether the process of a rank of this host is known to have ended, and its record can be read. */
bool witness_saw_exit(overlay *self, int origin);

/* Whether such a rank ever voted against `other`. */
bool witness_has_shunned(const overlay *self, int origin, int other);

#endif
