/* Keeps a connection until its last frame has been read: closing it sooner could reset it. */
#include "control/connect/sendoff.h"

#include <stdlib.h>

#include "base/util.h"
#include "control/connect/handshake.h"
#include "control/protocol.h"

typedef struct leftover {
    loop_client client;
    channel *line;
    int64_t since;
} leftover;

static void ignore(void *owner, const frame *got) {
    (void)owner, (void)got;
}

static void forget(void *owner, int cause) {
    leftover *self = owner;
    (void)cause;
    loop_remove(&self->client);
    free(self);
}

static bool is_flushed(loop_client *client) {
    return channel_is_flushed(CONTAINER_OF(client, leftover, client)->line);
}

static void tick(loop_client *client) {
    leftover *self = CONTAINER_OF(client, leftover, client);
    if (loop_now() - self->since <= HANDSHAKE_PATIENCE || !is_flushed(client))
        return;
    channel_close(self->line);
    forget(self, 0);
}

void sendoff(channel *line, const frame *last) {
    static const channel_events events = {ignore, forget};
    if (!line)
        return;
    channel_send(line, last->type, last->bytes, last->length);
    leftover *self = malloc(sizeof *self);
    if (self)
        *self = (leftover){{.tick = tick, .part = is_flushed}, line, loop_now()};
    if (self && loop_add(&self->client) == ALLFOLD_OK) {
        channel_hand_over(line, &events, self, LONGEST_FRAME);
        return;
    }
    channel_close(line);
    free(self);
}
