/* Settles where a job meets and with which key, taking from its launcher what the settings lack. */
#ifndef ALLFOLD_CONTROL_LAUNCH_MEETING_H
#define ALLFOLD_CONTROL_LAUNCH_MEETING_H

#include "control/startup/venue.h"

typedef struct meeting {
    venue place;
    const char *source; /* what gave the address, or NULL for the settings or a unique id */
    bool secret_is_own; /* it is from the user's home */
    bool has_ticket;
} meeting;

/* `values` have been located. `id` may be NULL. It may wait: call it without the control lock. */
allfold_status meeting_find(const settings *values, const allfold_unique_id *id, meeting *found);

/* Takes the outcome, and returns it. To an error it adds what to set. Without the control lock. */
allfold_status meeting_end(const meeting *self, allfold_status status);

/* The first of the ports at which a job with no ALLFOLD_ADDR meets. */
uint16_t meeting_first_port(const settings *values, uint64_t seed);

#endif
