/* A connection through a third rank, for two that do not reach each other.
 *
 *     asker -> ferry    handshake: PURPOSE_FERRY, with the target as `third`
 *     ferry -> target   handshake: PURPOSE_ONWARD, after which the target's gate starts anew
 *     asker -> target   the usual handshake, with the ferry as `third`; the ferry only copies bytes
 *
 * A ferry that has seen the target end sends one byte, its `fate`, in place of the challenge.
 * Nothing else that happens on a detour says anything about the target. */
#ifndef ALLFOLD_CONTROL_CONNECT_DETOUR_H
#define ALLFOLD_CONTROL_CONNECT_DETOUR_H

#include "control/connect/contact.h"

/* ---- detour.c: the two ends ---- */

/* Seeks a ferry while the connection is wanted and no direct way answers. */
void detour_tick(connection *way);
void detour_cancel(connection *way);

/* Whether the connection goes through a rank that is no longer heard. */
bool detour_has_failed(const connection *way);

/* Tells of a contact that has just taken a detour, or left its last. */
void detour_tell(contact *self);

/* ---- ferry.c: the third rank ---- */

enum { MOST_FERRIES = 64 };

bool ferry_judge(overlay *owner, const greeting *given);
void ferry_admit(overlay *owner, const greeting *given, channel *line);
void ferries_tick(overlay *owner);

/* Whether a rank that leaves now would cut off two that still exchange something. */
bool ferries_are_busy(const overlay *owner);
void ferries_close(overlay *owner);

#endif
