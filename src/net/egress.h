/* Makes a connection leave by a chosen NIC. Linux routes by destination, so of several NICs on one
 * subnet, or with one default route each, it would always take the first. */
#ifndef ALLFOLD_NET_EGRESS_H
#define ALLFOLD_NET_EGRESS_H

#include "net/interface.h"

/* As socket_dial, from that address and by its NIC. ENETUNREACH says that it has no route there. */
int egress_dial(const outlet *from, const address *to);

/* Has an accepted connection answer by the NIC of its address, where that is possible and safe. */
void egress_accepted(int fd, const outlet_list *own);

#endif
