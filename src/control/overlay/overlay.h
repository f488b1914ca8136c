/* A rank's connections to other ranks, which its jobs share. Control connections go to the
 * neighbours of each job; data connections are made on request and given away. */
#ifndef ALLFOLD_CONTROL_OVERLAY_OVERLAY_H
#define ALLFOLD_CONTROL_OVERLAY_OVERLAY_H

#include "base/text.h"
#include "control/job_state.h"

/* ---- overlay.c ---- */

/* Without the lock. NULL if memory has run out. */
overlay *overlay_create(const settings *values, const member *own);
void overlay_destroy(overlay *self);

/* Serves the overlay's listener with a gate that has its callbacks. One is open at a time. */
allfold_status overlay_open_gate(overlay *self, gate *door);
allfold_status overlay_open(overlay *self);

/* All shares have been swapped, so their listener makes way for the window. */
void overlay_end_start_up(overlay *self);

/* Says goodbye in every job, and waits briefly until that has been heard. */
void overlay_close(overlay *self);

/* Fails every job with the last error. */
void overlay_confess(overlay *self, allfold_status status);

/* Adds why a rank cannot be reached, if a connection to it is wanted and missing. */
void overlay_explain(const overlay *self, int origin, text *out);

/* ---- silence.c ---- */

/* Warns of a neighbour that has been silent for long, and at last fails the job. */
void silence_check(job *self, int peer, int64_t heard_at);
void silence_hear(overlay *self, const frame *got);
int64_t silence_limit(const overlay *self);

/* ---- prune.c ---- */

void prune_tick(overlay *self);

/* ---- news.c ---- */

/* Posts news to one contact, or with NULL to the job's neighbours. Receivers ignore it the second
 * time. When every rank has some, a frame for each would swamp the job, so that of one turn of the
 * loop goes out together. */
void news_post(job *self, const contact *to, frame_type type, const void *payload, size_t length);

/* The same to every contact. */
void news_spread(overlay *self, frame_type type, const void *payload, size_t length);

/* News of the overlay, to one contact. */
void news_tell(overlay *self, const contact *to, frame_type type, const void *payload,
               size_t length);
void news_send(overlay *self);
void news_hear(contact *from, const frame *got);

/* Keeps the last words of a job that this rank leaves, for ranks that ask later. */
void news_bury(job *self);
void news_forget(overlay *self);

/* ---- memory_poll.c ---- */

void memory_poll_tick(job *self);
void memory_poll_hear(job *self, int from, const frame *got);

/* Tells one contact, or with NULL the job's neighbours, what this rank knows. */
void memory_poll_brief(job *self, const contact *to);

/* ---- accord.c ---- */

void accord_tick(job *self);
void accord_hear(job *self, int from, const frame *got);
void accord_brief(job *self, const contact *to);

/* ---- bond.c ---- */

/* Makes neighbours of the ranks at distances of 2^k. */
void bonds_open(job *self);
void bonds_tick(job *self);
void bonds_free(job *self);

/* Fails the jobs of the neighbours that were found dead in this turn, ahead of the tick. */
void bonds_mourn(overlay *self);

/* Makes `peer` a neighbour, if it is none. */
void bond_reach(job *self, int peer);

/* Whether `peer` is a neighbour that has been silent for too long. */
bool bond_is_silent(const job *self, int peer);

/* A neighbour that is not known to have the job, or -1. */
int bond_find_unlinked(const job *self);

/* Whether the contact is a neighbour that has not said goodbye. */
bool bond_holds(const job *self, const contact *other);

/* Tells a contact that has just connected of the job, if it is a neighbour there. */
void bond_greet(job *self, const contact *other);

/* Takes FRAME_JOIN or FRAME_JOINED. */
void bond_hear(job *self, int from, const frame *got);

/* The origins of up to `room` ranks that job_await has just been asked about, and for how long the
 * longest wait has gone on. False if there is none. */
bool bonds_find_awaited(const job *self, int32_t *origins, int room, int64_t *lasted);

void bonds_send(const job *self, const void *news, size_t length);

#endif
