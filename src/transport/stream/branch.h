/* Links between hosts. One stream to a peer, made when a plan first needs it, carries all of them,
 * for a job and for all its parts.
 *
 * A message is kept until the peer has acknowledged it, and is sent again if a connection has to be
 * replaced. transports.h says what each function is for. */
#ifndef ALLFOLD_TRANSPORT_STREAM_BRANCH_H
#define ALLFOLD_TRANSPORT_STREAM_BRANCH_H

#include "transport/hub.h"
#include "transport/stream/wire.h"

enum { STREAM_MOST_POLLS = MOST_PATHS * WIRE_MOST_POLLS };

/* The streams. Destroying them first delivers what has been sent. */
allfold_status trunk_create(overlay *net, const carrier_brief *brief, trunk **made);
void trunk_destroy(trunk *self);

/* Such as "tcp": what carries the stream to a rank, or would. */
const char *trunk_transport(trunk *self, int origin);

/* Whether that is the carrier with which windows are opened. */
bool trunk_has_windows(trunk *self, int origin);

/* One communicator's links over them. They reach those that peers have made with this `name`. */
typedef struct branch branch;

allfold_status branch_create(trunk *shared, job *membership, uint64_t name, int size,
                             const bell *ringer, branch **made);
void branch_destroy(branch *self);

allfold_status branch_link(branch *self, int peer, int id, bool outgoing, link_end **found);

allfold_status branch_progress(branch *self, bool *moved);
bool branch_is_settled(branch *self, int *blocker);
bool branch_has_sent(branch *self, int peer);
bool branch_recall(branch *self, const void *start, size_t bytes);
void branch_end_call(branch *self);
void branch_end_messages(branch *self, int peer);
int branch_prepare_sleep(branch *self, struct pollfd *descriptors, int64_t *longest);
void branch_end_sleep(branch *self);

/* Tells a peer whose data is slow from one that has sent nothing more: whether all has arrived that
 * `peer` had sent at the first of these calls. Only what a cut has made it send again may still
 * follow. `*ticket` starts as 0, and a link to the peer has been opened. */
bool branch_has_echoed(branch *self, int peer, uint64_t *ticket);

/* Registers a window with the rank's NICs, which may call the CUDA driver. It is closed before its
 * branch, with no fetch under way; one that is not open is ignored. */
allfold_status branch_open_window(branch *self, window *opened);
void branch_close_window(branch *self, window *closed);

/* Starts or continues a fetch, which stays where it is until it has ended or has been dropped. */
fetch_state branch_fetch(branch *self, int peer, fetch *wanted);
void branch_drop_fetch(branch *self, fetch *dropped);

#endif
