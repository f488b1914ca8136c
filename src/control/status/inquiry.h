/* How `allfold status` hears from every rank. The question floods the overlay from the rank that
 * was asked, and replies go back the way that it came. Unlike a census it concerns no call, reaches
 * one rank only, and decides nothing. */
#ifndef ALLFOLD_CONTROL_STATUS_INQUIRY_H
#define ALLFOLD_CONTROL_STATUS_INQUIRY_H

#include "control/job_state.h"
#include "control/status/snapshot.h"

typedef struct inquiry {
    int32_t origin;  /* of the rank that was asked */
    uint32_t number; /* of that rank's inquiries */
} inquiry;

/* ---- inquiry.c ---- */

/* Takes FRAME_INQUIRY or FRAME_REPLY. */
void inquiry_hear(contact *from, const frame *got);

/* Passes the question on, and answers it. */
void inquiry_serve(overlay *self, const inquiry *asked);
void inquiry_reply(overlay *self, const inquiry *asked, frame_type type, const void *payload,
                   size_t length);

/* ---- snapshot.c ---- */

/* After each look of a tick. */
void snapshot_note(watch *self);
void snapshot_tell(overlay *self, const inquiry *asked);

/* The part of that about neighbours that have died or left. */
void snapshot_tell_of_contacts(overlay *self, const inquiry *asked);

/* ---- window.c ---- */

/* A job that cannot have a window goes on without one. */
void window_open(overlay *owner);
void window_close(overlay *owner);
void window_tick(overlay *owner);

/* Sends a reply to the visitor whose inquiry that is, if it is still there. */
void window_show(overlay *owner, uint32_t number, const frame *reply);

#endif
