/* The transports between hosts, and which of them a pair of ranks uses. */
#ifndef ALLFOLD_TRANSPORT_NETWORKS_H
#define ALLFOLD_TRANSPORT_NETWORKS_H

#include "transport/stream/wire.h"

/* Those that a rank has opened. All kinds of socket speak alike, so each end picks its own. */
typedef struct networks {
    carrier_brief brief;
    carrier *sockets;      /* this and each fabric is NULL where no peer may use it */
    uint32_t open_fabrics; /* ALLOW_ bits */
    carrier *fabrics[TRANSPORT_COUNT];
} networks;

/* The ALLOW_ bits that this rank tells the others. */
uint32_t networks_claim(const settings *values);

/* Whether the two have a network in common. */
bool networks_join(const member *a, const member *b);

/* Why `lacking`, which has none in common with some rank, has none. */
const char *networks_explain(const member *lacking);

allfold_status networks_open(networks *self, const carrier_brief *brief);
void networks_close(networks *self);

/* What a new connection to the peer starts as. */
carrier *networks_choose(const networks *self, int origin);

/* What it goes on with if that gives up, or NULL. */
carrier *networks_choose_next(const networks *self, int origin);

/* The fabric that offers windows, or NULL. */
carrier *networks_find_windows(const networks *self);

static inline bool networks_is_fabric(const networks *self, const carrier *which) {
    return which != self->sockets;
}

static inline bool networks_pump_one(carrier *which) {
    return which && which->methods->pump && which->methods->pump(which);
}

/* Has the carriers do what their wires have put off. Returns whether anything moved. */
static inline bool networks_pump(const networks *self) {
    bool moved = false;
    for (uint32_t left = self->open_fabrics; left; left &= left - 1)
        moved |= networks_pump_one(self->fabrics[__builtin_ctz(left)]);
    return networks_pump_one(self->sockets) || moved;
}

#endif
