/* Where a rank waits, from its admission at the rendezvous until the table comes.
 *
 * Ranks get seats in the order of their coming. The first stay connected to the rendezvous. Each
 * later one moves behind two earlier ones, its relays, so that one that is stopped cuts nobody off.
 * Questions and deaths go up to the rendezvous, which alone decides, and its word comes down. */
#ifndef ALLFOLD_CONTROL_STARTUP_LOBBY_H
#define ALLFOLD_CONTROL_STARTUP_LOBBY_H

#include "control/job_state.h"

/* How long the rendezvous may take to answer, where there is something else to try or to say. */
#define ANSWER_PATIENCE SECOND

/* So many ranks wait at the rendezvous, and at most so many behind any rank. */
enum { FRONT_SEATS = 16, HALF_ROW = FRONT_SEATS / RELAYS };

/* A seat's two relays are half a row apart, and so likely on different hosts. */
static inline int lobby_relay_of(int seat, int which) {
    return (seat - FRONT_SEATS) / HALF_ROW ^ which * HALF_ROW;
}

static inline bool lobby_is_relay(int seat, int size) {
    return FRONT_SEATS + (seat & ~HALF_ROW) * HALF_ROW < size;
}

/* What a rank brings from its search for the rendezvous. Times are on the loop's clock. */
typedef struct wait_times {
    int64_t timeout, deadline;
    int64_t warn_at; /* NEVER once the warning has been given */
} wait_times;

typedef struct lobby lobby;

/* Takes a line that the rendezvous has just admitted. NULL if memory has run out. */
lobby *lobby_enter(overlay *owner, const venue *place, wait_times *times, channel *line);

/* Waits for the table or a failure. It gives up the lock meanwhile. */
allfold_status lobby_await(lobby *self);
void lobby_leave(lobby *self);

/* Gives the one warning of a long wait. */
void lobby_warn(const overlay *owner, wait_times *times, const char *reason);

/* loop_attend, with an error that names this rank. */
allfold_status lobby_attend(const overlay *owner);

static inline const char *lobby_host_name(const venue *place) {
    if (place->opener != OPENER_RANK_0)
        return "the first rank of the first node";
    return place->from_id ? "the process that made the unique id" : "rank 0";
}

#endif
