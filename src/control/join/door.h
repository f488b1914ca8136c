/* Where newcomers wait to join a running job: see docs/healing.md. One member keeps the door, and
 * its control thread serves it between calls. Call these functions without the control lock. */
#ifndef ALLFOLD_CONTROL_JOIN_DOOR_H
#define ALLFOLD_CONTROL_JOIN_DOOR_H

#include "control/protocol.h"
#include "control/startup/unique_id.h"
#include "control/startup/venue.h"
#include "control/vote/council.h"

/* ---- What both ends share ---- */

/* Tells a wrong secret from a job that is still starting at the address: see handshake.h. */
#define DOOR_LABEL UINT64_C(0x726f6f646c6661)

/* The rank in a newcomer's application. No rendezvous takes it. */
enum { NEWCOMER = -1 };

/* A newcomer's place in the larger job, and where that meets. */
typedef struct summons {
    allfold_unique_id id;
    int32_t rank, size;
} summons;

/* The same on the wire, under the door's key. */
typedef struct veiled_summons {
    veiled_id id;
    int32_t rank, size;
} veiled_summons;

/* The word that the members have moved to that job. */
typedef struct admittance {
    uint64_t epoch, last_call;
    int32_t old_size, members;
    uint64_t kept[MOST_VOTERS / 64]; /* a bit for the old number of each member */
} admittance;

static inline bool admittance_keeps(const admittance *self, int old_rank) {
    return self->kept[old_rank / 64] >> old_rank % 64 & 1;
}

/* The door that `id` names, or if that is NULL, the settings. It may block on a name server. */
allfold_status door_locate(const settings *values, const allfold_unique_id *id, venue *place);

/* ---- The keeper's end ---- */

typedef struct door door;

/* The key under which the ranks of `members` tell each other the ids of doors and larger jobs. */
const auth_digest *door_members_key(job *members);

/* Whether a door at that place would be on this host. */
bool door_is_near(const venue *place);

/* Opens one at `place`, or with NULL at any port. Newcomers must agree with `keeper`. */
allfold_status door_open(const settings *values, venue *place, const application *keeper,
                         door **opened);

/* NULL is ignored. */
void door_close(door *self);

/* All zeros for a door that was given a place. */
const allfold_unique_id *door_id(const door *self);

/* Lets up to `room` newcomers in, and waits at most `patience` for `least`. `*count` is how many
 * are there, up to `room`. Only the thread's waiter makes it fail. */
allfold_status door_await(door *self, int least, int room, int64_t patience, int *count);

/* Why a newcomer was last turned away, or an empty text. */
text door_recall(const door *self);

/* Reserves up to `*count` newcomers, says how many, and opens the rendezvous of a larger job. */
allfold_status door_reserve(door *self, const settings *values, int *count, allfold_unique_id *id);

/* Sends them there, as the ranks after those of the members. */
allfold_status door_summon(door *self, const allfold_unique_id *id, int members);

/* Fails if one of them has gone, or has been silent for too long. */
allfold_status door_check(const door *self);

/* Lets the reserved ones go: with the word that they are in, or with NULL to come again. */
void door_release(door *self, const admittance *word);

#endif
