/* Wires over plain TCP sockets. */
#include <stdlib.h>

#include "net/descriptor.h"
#include "transport/tcp/framing.h"

typedef struct tcp {
    carrier carrier;
    int64_t zero_copy;
} tcp;

static wire *open_wire(carrier *owner, const wire_order *order) {
    framing *self = aligned_alloc(CACHE_LINE, sizeof *self);
    if (!self) {
        descriptor_close(order->fd);
        return NULL;
    }
    framing_open(self, owner, order->fd, CONTAINER_OF(owner, tcp, carrier)->zero_copy);
    return &self->wire;
}

static void close_wire(wire *base) {
    framing *self = CONTAINER_OF(base, framing, wire);
    framing_close(self);
    free(self);
}

static void destroy(carrier *self) {
    free(self);
}

static const carrier_methods methods = {.name = "tcp",
                                        .open = open_wire,
                                        .close = close_wire,
                                        .let_go = framing_let_go,
                                        .send = framing_send,
                                        .receive = framing_receive,
                                        .receive_staged = framing_receive_staged,
                                        .is_sending = framing_is_sending,
                                        .in_flight = framing_in_flight,
                                        .is_silent = framing_is_silent,
                                        .prepare_sleep = framing_prepare_sleep,
                                        .destroy = destroy};

static allfold_status open_carrier(const carrier_brief *brief, carrier **opened) {
    tcp *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    *self = (tcp){{&methods}, brief->values->of[SETTING_ZERO_COPY].number};
    *opened = &self->carrier;
    return ALLFOLD_OK;
}

const network tcp_network = {.open = open_carrier};
