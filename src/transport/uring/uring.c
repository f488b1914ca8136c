/* Wires over TCP sockets whose reads and writes go through one io_uring. They speak as tcp does.
 *
 * A pass over the links only notes which wires want to read or write, and one system call then
 * serves them all. No operation waits in the kernel: one that did would belong to the thread that
 * submitted it, interrupt that thread's own system calls, and end with it. */
#include <stdlib.h>

#include "net/descriptor.h"
#include "transport/tcp/framing.h"
#include "transport/uring/ring.h"

typedef enum direction { OUTWARD, INWARD, DIRECTIONS } direction;

typedef struct uring_wire {
    framing framing;
    int stage_index; /* among the registered buffers, or -1 */
    bool wants[DIRECTIONS];
    bool is_listed;
    struct uring_wire *next;
    struct msghdr messages[DIRECTIONS];
    struct iovec out_parts[FRAMING_MOST_PARTS], in_parts[2];
} uring_wire;

typedef struct uring {
    carrier carrier;
    const logger *log;
    int64_t zero_copy;
    uring_wire *listed; /* those that want something */
    int fault;          /* an errno that has ended the ring's use */
    ring ring;
} uring;

static uring_wire *wire_of(wire *base) {
    return CONTAINER_OF(base, uring_wire, framing.wire);
}

static uring *owner_of(const wire *base) {
    return CONTAINER_OF(base->carrier, uring, carrier);
}

static wire *open_wire(carrier *base, const wire_order *order) {
    uring *owner = CONTAINER_OF(base, uring, carrier);
    uring_wire *self = aligned_alloc(CACHE_LINE, sizeof *self);
    if (!self) {
        descriptor_close(order->fd);
        return NULL;
    }
    memset(self, 0, sizeof *self);
    framing_open(&self->framing, base, order->fd, owner->zero_copy);
    self->stage_index = ring_register(&owner->ring, self->framing.stage, FRAMING_STAGE);
    return &self->framing.wire;
}

static void close_wire(wire *base) {
    uring_wire *self = wire_of(base), **link = &owner_of(base)->listed;
    while (*link && *link != self)
        link = &(*link)->next;
    if (*link)
        *link = self->next;
    ring_unregister(&owner_of(base)->ring, self->stage_index);
    framing_close(&self->framing);
    free(self);
}

static void want(uring_wire *self, direction way) {
    uring *owner = owner_of(&self->framing.wire);
    self->wants[way] = true;
    if (self->is_listed)
        return;
    self->is_listed = true;
    self->next = owner->listed;
    owner->listed = self;
}

static void send_slices(wire *base) {
    if (owner_of(base)->fault)
        framing_send(base);
    else
        want(wire_of(base), OUTWARD);
}

static bool receive(wire *base) {
    if (owner_of(base)->fault)
        return framing_receive(base);
    if (framing_receive_staged(base))
        return true;
    want(wire_of(base), INWARD);
    return false;
}

/* ---- One batch ---- */

static struct io_uring_sqe *take_entry(uring *owner, uring_wire *of, direction way) {
    struct io_uring_sqe *entry = io_uring_get_sqe(&owner->ring.queues);
    *entry = (struct io_uring_sqe){.user_data = (uintptr_t)of | way};
    return entry;
}

static bool prepare_write(uring *owner, uring_wire *self) {
    int flags = 0;
    size_t count = (size_t)framing_gather(&self->framing, self->out_parts, &flags);
    if (count == 0)
        return false;
    self->messages[OUTWARD] = (struct msghdr){.msg_iov = self->out_parts, .msg_iovlen = count};
    io_uring_prep_sendmsg(take_entry(owner, self, OUTWARD), self->framing.fd,
                          &self->messages[OUTWARD], (unsigned)flags | MSG_DONTWAIT);
    return true;
}

static bool prepare_read(uring *owner, uring_wire *self) {
    size_t count = (size_t)framing_scatter(&self->framing, self->in_parts);
    struct io_uring_sqe *entry = take_entry(owner, self, INWARD);
    if (count == 1 && self->stage_index >= 0) {
        io_uring_prep_read_fixed(entry, self->framing.fd, self->in_parts[0].iov_base,
                                 (unsigned)self->in_parts[0].iov_len, 0, self->stage_index);
        entry->rw_flags = RWF_NOWAIT;
    } else {
        self->messages[INWARD] = (struct msghdr){.msg_iov = self->in_parts, .msg_iovlen = count};
        io_uring_prep_recvmsg(entry, self->framing.fd, &self->messages[INWARD], MSG_DONTWAIT);
    }
    return true;
}

static unsigned prepare_batch(uring *self) {
    unsigned count = 0;
    while (self->listed && count + DIRECTIONS <= RING_ENTRIES) {
        uring_wire *first = self->listed;
        self->listed = first->next;
        bool is_whole = !first->framing.wire.is_broken;
        count += is_whole && first->wants[OUTWARD] && prepare_write(self, first);
        count += is_whole && first->wants[INWARD] && prepare_read(self, first);
        first->is_listed = first->wants[OUTWARD] = first->wants[INWARD] = false;
    }
    return count;
}

static bool complete(const struct io_uring_cqe *done) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it comes back from the kernel as a number
    uring_wire *self = (uring_wire *)(uintptr_t)(done->user_data & ~UINT64_C(1));
    if ((done->user_data & 1) == OUTWARD) {
        if (framing_note_written(&self->framing, done->res))
            want(self, OUTWARD);
        return done->res > 0;
    }
    bool has_read = framing_note_read(&self->framing, done->res);
    while (!self->framing.wire.is_broken && framing_receive_staged(&self->framing.wire))
        continue;
    return has_read;
}

/* What was not submitted never will be, and the wires then make their own system calls. */
static bool pump(carrier *base) {
    uring *self = CONTAINER_OF(base, uring, carrier);
    bool moved = false;
    for (unsigned count; !self->fault && (count = prepare_batch(self)) > 0;) {
        self->fault = ring_run(&self->ring, count);
        if (self->fault)
            log_write(self->log, LOG_WARN,
                      "tcp is used in place of uring: cannot submit to io_uring: %s",
                      strerror(self->fault));
        unsigned head, seen = 0;
        const struct io_uring_cqe *done;
        io_uring_for_each_cqe (&self->ring.queues, head, done) {
            moved |= complete(done);
            seen++;
        }
        io_uring_cq_advance(&self->ring.queues, seen);
    }
    return moved;
}

/* ---- The carrier ---- */

static void destroy(carrier *base) {
    uring *self = CONTAINER_OF(base, uring, carrier);
    ring_close(&self->ring);
    free(self);
}

static const carrier_methods methods = {.name = "uring",
                                        .open = open_wire,
                                        .close = close_wire,
                                        .let_go = framing_let_go,
                                        .send = send_slices,
                                        .receive = receive,
                                        .receive_staged = framing_receive_staged,
                                        .is_sending = framing_is_sending,
                                        .in_flight = framing_in_flight,
                                        .is_silent = framing_is_silent,
                                        .prepare_sleep = framing_prepare_sleep,
                                        .pump = pump,
                                        .destroy = destroy};

/* It has not measured faster than tcp, so it runs only where that is left out. */
static bool is_at_hand(const settings *values) {
    return !(values->of[SETTING_TRANSPORTS].number & ALLOW_TCP);
}

static allfold_status open_carrier(const carrier_brief *brief, carrier **opened) {
    uring *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    *self = (uring){.carrier = {&methods},
                    .log = brief->log,
                    .zero_copy = brief->values->of[SETTING_ZERO_COPY].number};
    allfold_status status = ring_open(&self->ring);
    if (status == ALLFOLD_OK)
        *opened = &self->carrier;
    else
        free(self);
    return status;
}

const network uring_network = {is_at_hand, open_carrier};
