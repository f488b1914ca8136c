/* Links over TCP: one connection to a peer, made when a plan first needs it, carries all of them,
 * for a job and for all its parts.
 *
 * A message is kept until the peer has acknowledged it, and is sent again if the connection has to
 * be replaced. transports.h says what each function is for. */
#ifndef ALLFOLD_TRANSPORT_TCP_TCP_H
#define ALLFOLD_TRANSPORT_TCP_TCP_H

#include <poll.h>

#include "transport/hub.h"
#include "transport/link.h"

/* The connections. Destroying them first delivers what has been sent. */
allfold_status trunk_create(overlay *net, int size, const logger *log, trunk **made);
void trunk_destroy(trunk *self);

/* One communicator's links over them. They reach those that peers have made with this `name`. */
typedef struct tcp tcp;

allfold_status tcp_create(trunk *shared, job *membership, uint64_t name, int size,
                          const bell *ringer, tcp **made);
void tcp_destroy(tcp *self);

allfold_status tcp_link(tcp *self, int peer, int id, bool outgoing, link_end **found);

allfold_status tcp_progress(tcp *self, bool *moved);
bool tcp_is_settled(tcp *self, int *blocker);
bool tcp_has_sent(tcp *self, int peer);
void tcp_recall(tcp *self, const void *start, size_t bytes);
void tcp_end_call(tcp *self);
void tcp_end_messages(tcp *self, int peer);
int tcp_prepare_sleep(tcp *self, struct pollfd *descriptors, int64_t *longest);

#endif
