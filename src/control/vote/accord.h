/* Ranks agree, while they go on making calls, on a word and on the first call for which it holds.
 *
 * Any rank may start a round. Each then gives a word, and the number of its next call, which it
 * holds back until the round ends. The outcome is the and of all words and the latest of those
 * numbers. Control threads alone take part, so a round waits for no rank's program. */
#ifndef ALLFOLD_CONTROL_VOTE_ACCORD_H
#define ALLFOLD_CONTROL_VOTE_ACCORD_H

#include "control/job.h"

typedef struct accord_term {
    uint32_t round; /* from 1 */
    uint32_t word;
    uint32_t first_call;
    uint32_t has_call; /* 0 if no rank had made any: the word holds for all calls */
} accord_term;

/* Both run under the control lock, in turns. */
typedef struct accord_party {
    uint32_t (*vote)(struct accord_party *self);
    void (*decided)(struct accord_party *self, const accord_term *term);
} accord_party;

/* ---- Under the control lock ---- */

/* A job has at most one party. It votes in no round before its first accord_propose, nor after NULL
 * has taken its place. */
void accord_seat(job *self, accord_party *party);
accord_party *accord_get_party(const job *self);

/* Starts a round, or has one follow that which is under way. */
void accord_propose(job *self);

/* Gives up the lock until a round has ended, or the communicator has failed. */
allfold_status accord_await_first(job *self, int64_t timeout);

/* ---- Without it ---- */

/* Comes before a call is issued. Afterwards the party has been told of every term that holds for
 * the call, unless the communicator has failed. It waits only while a round is under way. */
void accord_pass(job *self, uint32_t sequence, int64_t timeout);

#endif
