/* One attempt to connect to a rank, over all the ways that may lead there.
 *
 * Candidates are dialled in order, each a moment after the one before unless that has connected. Of
 * those that answer, one at a time shakes hands, so the peer never has two hellos to choose from.
 */
#ifndef ALLFOLD_CONTROL_CONNECT_APPROACH_H
#define ALLFOLD_CONTROL_CONNECT_APPROACH_H

#include "control/connect/contact.h"
#include "control/connect/rails.h"

/* Sets `way->approach` until it ends, which may be at once. It ends in contact_establish or in
 * contact_fail, with DIAL_DECLINED, with DIAL_REFUSED if the peer seems gone, or else DIAL_BROKEN.
 */
void approach_start(connection *way, const candidate_list *list);
void approach_tick(approach *self);

/* The same over a socket that a third rank has put through. It takes `fd`. */
void approach_start_through(connection *way, int via, int fd);

/* Of the connection's approach, if it has one: whether a host has taken a connection, and whether
 * some candidate is yet to be dialled. */
bool approach_is_connected(const connection *way);
bool approach_has_untried(const connection *way);

/* Ends the connection's approach silently, if it has one. */
void approach_cancel(connection *way);

#endif
