/* Moves one link's messages of one run between the wharf and a transport. It never waits. */
#ifndef ALLFOLD_EXEC_GPU_PROXY_PUMP_H
#define ALLFOLD_EXEC_GPU_PROXY_PUMP_H

#include "exec/gpu/proxy/proxy.h"
#include "transport/transports.h"

/* What the pumps of a run share. */
typedef struct voyage {
    transports *links;
    uint64_t run;
    signature call;
    int channels;
    size_t slot_bytes;
} voyage;

typedef struct pump {
    proxy_link link;
    link_end *end;
    uint64_t total, moved; /* messages */
    uint64_t freed;        /* of the outgoing ones: the kernel has their slots back */
    uint32_t last_bytes;
    bool is_disputed; /* the peer has made another call under this number */
} pump;

allfold_status pump_open(pump *self, const voyage *of, const proxy_link *link);

/* Moves a message if it can, and then sets `*moved`. MISMATCH tells of one from another call. */
allfold_status pump_advance(pump *self, const voyage *of, bool *moved);

static inline bool pump_is_done(const pump *self) {
    return (self->link.outgoing ? self->freed : self->moved) == self->total;
}

#endif
