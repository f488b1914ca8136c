/* What is known of each rank's health: see docs/faults.md. It ends in events, and in excuses
 * for silence, and never in a failure. Ranks go by their origins. */
#ifndef ALLFOLD_CONTROL_WATCH_WATCH_HEALTH_H
#define ALLFOLD_CONTROL_WATCH_WATCH_HEALTH_H

#include "control/job_state.h"

/* Of two that are declared at once, the later in this list stands. */
typedef enum condition {
    CONDITION_WELL,
    CONDITION_SLOW, /* it holds up a call, and has said so itself */
    CONDITION_CUT_OFF,
    CONDITION_STOPPED,
    CONDITION_STARVED, /* it is silent, and a rank of its machine sees it wait for a core */
    CONDITION_DEAD,
    CONDITION_COUNT
} condition;

/* FRAME_HEALTH. */
typedef struct bulletin {
    int32_t origin, teller;
    uint32_t number; /* of the bulletins about that rank */
    uint32_t condition;
    signature call; /* that a slow rank holds up */
} bulletin;

/* ---- health.c ---- */

/* Tells every rank. `call` may be NULL. Nothing follows CONDITION_DEAD. */
void health_declare(overlay *self, int origin, condition found, const signature *call);
void health_hear(overlay *self, const frame *got);

/* Reports the event of the failure that stands, if any. It is in verdict.c. */
void watch_report_failure(const watch *self);

/* ---- pulse.c ---- */

/* Examines the contacts that are silent. It comes before the jobs judge their silence. */
void pulse_tick(overlay *self);

/* Takes FRAME_PID_SPACE. */
void pulse_hear(contact *from, const frame *got);

/* Since when a contact's silence counts against it. 0 if it has never been heard. */
int64_t pulse_silent_since(const contact *other);

/* Whether this rank has seen, later than `since`, that a silent one only waits for a core. */
bool pulse_vouches(const contact *other, int64_t since);

/* ---- straggler.c ---- */

/* A neighbour has stalled in that call. */
void straggler_hear(watch *self, const signature *stalled);
void straggler_tick(overlay *self);

#endif
