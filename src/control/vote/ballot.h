/* What one rank knows of a vote. Ballots merge in any order, and know nothing of time or sockets.
 */
#ifndef ALLFOLD_CONTROL_VOTE_BALLOT_H
#define ALLFOLD_CONTROL_VOTE_BALLOT_H

#include "control/vote/council.h"
#include "net/frame.h"

/* See docs/internals.md. The last two belong to the round. */
typedef enum ballot_set {
    SET_OUT,
    SET_EXCUSED,
    SET_VOTED,
    SET_ALIVE,
    SET_SILENT,
    SET_COUNT
} ballot_set;

/* It travels as it lies. */
typedef struct ballot {
    uint64_t least;  /* of the stages of those that have voted, or UINT64_MAX */
    uint64_t most;   /* of any rank's */
    uint32_t wishes; /* of those that have voted */
    uint32_t round;
    int32_t caller;       /* of the ranks that ever voted, one that made the fewest calls; or -1 */
    uint32_t caller_next; /* the first call that it did not make */
    uint32_t size;
    uint32_t is_final;
    uint32_t words[]; /* of the sets, one after another */
} ballot;

size_t ballot_bytes(int size);

/* These two fill ballot_bytes. The second is false unless the frame is a ballot of that size. */
void ballot_clear(ballot *self, int size);
bool ballot_read(ballot *self, int size, const frame *got);

bool ballot_has(const ballot *self, ballot_set set, int rank);
int ballot_count_in(const ballot *self);

/* Adding a rank to SET_OUT voids all votes. */
void ballot_add(ballot *self, ballot_set set, int rank);
void ballot_vote(ballot *self, int rank, vote cast, uint32_t next_call);
void ballot_begin_round(ballot *self, uint32_t round);

/* Takes in what rank `from` has sent to rank `own`. */
void ballot_merge(ballot *self, int own, const ballot *theirs, int from);

/* Whether the ranks that are in `set` and not out may go on. */
bool ballot_is_quorum(const ballot *self, ballot_set set);

/* Whether every rank that is not out is in one of two sets. */
bool ballot_covers(const ballot *self, ballot_set one, ballot_set other);

#endif
