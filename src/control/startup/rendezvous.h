/* The server at which the ranks of one job meet. It gives each a seat (lobby.h), sends out the
 * table of all or why there is none, and then frees itself. */
#ifndef ALLFOLD_CONTROL_STARTUP_RENDEZVOUS_H
#define ALLFOLD_CONTROL_STARTUP_RENDEZVOUS_H

#include "base/status.h"
#include "net/auth.h"

typedef struct rendezvous rendezvous;

/* Takes `listener`, on failure too. `*handle`, if given, points to the server until it has decided,
 * and is then set to NULL. */
allfold_status rendezvous_open(int listener, const auth_digest *key, rendezvous **handle);

/* See `label` in handshake.h. */
void rendezvous_label(rendezvous *self, uint64_t label);

/* A server may fail before it has admitted a rank of its own process, which then learns why: from
 * `*reason`, or by the key of a unique id. The second gives OK if it knows of nothing. */
void rendezvous_witness(rendezvous *self, failure *reason);
allfold_status rendezvous_recall(const auth_digest *key);

void rendezvous_fail(rendezvous *self, const failure *reason);

#endif
