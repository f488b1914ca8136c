/* Where a rank listens: its row of the table, and what this rank makes of another's. */
#ifndef ALLFOLD_CONTROL_CONNECT_LOCATOR_H
#define ALLFOLD_CONTROL_CONNECT_LOCATOR_H

#include "control/job.h"
#include "control/startup/venue.h"

/* It travels as it lies, has no padding, and is checked where it is used. */
typedef struct locator {
    uint64_t local_name; /* of the Unix listener */
    uint64_t stack;      /* see interface_stack */
    uint16_t port;
    /* Outlets, each without the bytes that it shares with the one before. The first is the safe
     * one: the way to the rendezvous, or the best that ALLFOLD_IFNAME leaves. */
    uint8_t outlets[126];
} locator;

/* What this rank knows of its own place in the network. */
typedef struct bearings {
    outlet_list own;
    bool is_filtered; /* by ALLFOLD_IFNAME */
    address reached;  /* the host of the rendezvous, unless loopback addresses are to stay */
} bearings;

/* Opens the overlay's two listeners, takes its bearings, and describes it in `row`. `own` and
 * `reached` are the two ends of the connection to the rendezvous, each as it sees itself. */
allfold_status locator_publish(overlay *owner, const venue *place, const address *own,
                               const address *reached, locator *row);

/* Whether that rank has the same network stack as this one. */
bool locator_is_near(const overlay *owner, int origin);

/* Packs as many as fit, and returns them with the row's port. */
void locator_pack(locator *row, const outlet_list *list);
outlet_list locator_unpack(const locator *row);

const locator *locator_of(const overlay *owner, int origin);

/* A rank's outlets, as they are dialled from here. */
outlet_list locator_view(const overlay *owner, int origin);
outlet_list locator_view_row(const overlay *owner, const locator *row);

#endif
