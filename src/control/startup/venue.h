/* Where the ranks of a job meet, and with which key: from the settings or from a unique id. */
#ifndef ALLFOLD_CONTROL_STARTUP_VENUE_H
#define ALLFOLD_CONTROL_STARTUP_VENUE_H

#include "base/settings.h"
#include "net/auth.h"
#include "net/interface.h"

/* Who opens the rendezvous. A launcher may name a host without saying that rank 0 is there. */
typedef enum venue_opener { OPENER_RANK_0, OPENER_THIS_RANK, OPENER_OTHER_RANK } venue_opener;

typedef struct venue {
    venue_opener opener;
    auth_digest key;
    bool from_id;       /* the rendezvous is there already, and rank 0 does not open it */
    bool has_secret;    /* without one, only loopback is served */
    bool loopback_only; /* no other host can take part */
    char host[256];     /* a name that is still to be resolved, or empty */
    uint16_t port;
    int spare_ports; /* so many after `port` serve if it is taken, as one that we chose may be */
    uint64_t label;  /* tells this job from another at such a port; see handshake.h */
    address_list addresses; /* to try in turn */
    outlet_list outlets;    /* this host's that other ranks may use */
    bool is_filtered;       /* by ALLFOLD_IFNAME */
    uint64_t stack;         /* see interface_stack */
    char name[300];         /* for messages */
} venue;

/* Both may block on a name server: call them without the control lock. */
allfold_status venue_find(const settings *values, const allfold_unique_id *id, venue *found);
/* Looks the name up again. Finding nothing is no error: a name may appear later than its host. */
allfold_status venue_refresh(venue *self);

/* Opens rank 0's listener, and leaves the address at which rank 0 itself reaches it as the only
 * one. Returns -1 and sets errno on failure. */
int venue_listen(venue *self);

/* Where to look for rank 0 in a round of attempts: mostly at the first port. */
static inline address venue_target(const venue *self, int index, int round) {
    address target = self->addresses.of[index];
    if (self->spare_ports > 0 && round % 4 == 3)
        target.port += 1 + round / 4 % self->spare_ports;
    return target;
}

#endif
