/* The transport rdma as the stream sees it. */
#include <glob.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "base/text.h"
#include "net/descriptor.h"
#include "transport/rdma/cable.h"

/* Where nothing can be waited for, naps grow with the time in which nothing has moved. */
#define SHORTEST_NAP (50 * MICROSECOND)
#define LONGEST_NAP (2 * MILLISECOND)

typedef struct rdma {
    carrier carrier;
    carrier_methods methods;
    int origin;
    nic_list nics;
    failure trouble; /* why there are none */
    cable *to_rouse;
} rdma;

static cable *cable_of(wire *self) {
    return CONTAINER_OF(self, cable, wire);
}

static rdma *owner_of(const cable *self) {
    return CONTAINER_OF(self->wire.carrier, rdma, carrier);
}

static allfold_status equip(rdma *self, cable *made, const wire_order *order) {
    TRY(failure_raise(&self->trouble));
    if (order->refusal)
        return error_set(ALLFOLD_ERR_SYSTEM, "%s", order->refusal);
    nic *through = nics_choose(&self->nics, order);
    if (!through)
        return error_set(ALLFOLD_ERR_UNSUPPORTED,
                         "the provider lacks the interface that reaches the peer");
    nics_make_room(&self->nics);
    return cable_equip(made, through);
}

static void close_cable(wire *closing) {
    cable *self = cable_of(closing);
    cable **link = &owner_of(self)->to_rouse;
    while (*link && *link != self)
        link = &(*link)->next_to_rouse;
    if (*link)
        *link = self->next_to_rouse;
    for (int i = 0; i < CELLS; i++)
        wire_drop(closing, &self->dispatches[i].ended);
    for (int i = 0; i < TRANSFERS; i++) {
        wire_drop(closing, &self->out[i].slice);
        wire_drop(closing, &self->in[i].slice);
    }
    cable_drop_fetches(self);
    int fd = self->fd;
    jack_detach(self);
    descriptor_close(fd);
}

static wire *open_cable(carrier *base, const wire_order *order) {
    rdma *self = CONTAINER_OF(base, rdma, carrier);
    cable *made = calloc(1, sizeof *made);
    if (!made) {
        descriptor_close(order->fd);
        return NULL;
    }
    made->wire.carrier = base;
    made->fd = order->fd;
    made->origin = order->origin;
    made->listens = self->origin < order->origin;
    made->checked_at = made->active_at = clock_now();
    setsockopt(made->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (equip(self, made, order) != ALLFOLD_OK)
        cable_fail(made, "%s", allfold_last_error());
    if (!trial_greet(made))
        shutdown(made->fd, SHUT_RDWR);
    return &made->wire;
}

/* What a peer wrote before it left is still taken: only then does a cable that has failed break. */
static bool receive_staged(wire *base) {
    cable *self = cable_of(base);
    if (!self->tidings.is_fresh || base->is_broken)
        return false;
    if (!base->is_ready) {
        bool advanced = trial_advance(self);
        self->tidings.is_fresh = base->is_ready;
        return advanced;
    }
    bool moved = cable_reap(self);
    moved |= cable_take_answers(self);
    moved |= cable_take_seals(self);
    moved = moved || cable_take_record(self);
    if (!base->is_broken)
        moved |= cable_send(self);
    if (!moved && cable_has_failed(self) && !base->is_broken) {
        goodbye_hear(self);
        wire_break(base, self->cause);
    }
    self->has_moved |= moved;
    self->tidings.is_fresh = moved || cable_has_failed(self);
    return moved;
}

static void note_waking(cable *self) {
    if (self->is_awaited && pthread_equal(self->sleeper, pthread_self()))
        self->is_awaited = false;
}

static bool receive(wire *base) {
    cable *self = cable_of(base);
    note_waking(self);
    self->tidings.is_fresh |= !base->is_ready || self->due.first;
    if (receive_staged(base))
        return true;
    if (!base->is_ready || base->is_broken || !self->jack)
        return false;
    while (jack_drain(self->jack) && !self->tidings.is_fresh)
        continue;
    if (!self->tidings.is_fresh)
        goodbye_check(self);
    return receive_staged(base);
}

static void send_slices(wire *base) {
    cable *self = cable_of(base);
    if (!base->is_ready)
        receive(base);
    if (!base->is_ready || base->is_broken)
        return;
    cable_send(self);
    /* A call that only sends ends with these completions, or needs them for room. */
    if (self->posted > 0 && self->jack && jack_drain(self->jack)) {
        self->has_moved |= cable_reap(self);
        cable_send(self);
    }
}

static bool is_sending(const wire *base) {
    const cable *self = CONTAINER_OF(base, cable, wire);
    return !base->is_ready || cable_has_failed(self) || self->due.first || self->unsent > 0 ||
           self->busy_out || self->busy_in || self->busy_errands || self->tidings.finished.first ||
           (self->posted > 0 && (self->needs_heralds || !nic_is_offloaded(self->nic)));
}

/* The goodbye is taken only when the provider has taken all that came before. */
static bool owes_answer(const wire *base) {
    return CONTAINER_OF(base, cable, wire)->due.first && wire_has_more(base);
}

static size_t in_flight(wire *base) {
    const cable *self = cable_of(base);
    size_t bytes = 0;
    for (uint16_t cell = self->retired; cell != self->filled;) {
        size_t written = self->dispatches[cell % CELLS].chore.local.iov_len - sizeof(record);
        bytes += sizeof(parcel_header) + written;
        cell += record_cells(written);
    }
    for (unsigned busy = self->busy_out; busy; busy &= busy - 1) {
        const transfer *each = &self->out[__builtin_ctz(busy)];
        bytes += each->slice.bytes - each->moved;
    }
    /* A software provider's write completes in a socket, which drops it if the process exits. */
    if (!nic_is_offloaded(self->nic) && self->credited != self->filled)
        bytes = MAX(bytes, CELL_BYTES);
    return bytes;
}

static int64_t nap_for(cable *self) {
    int64_t now = clock_now();
    if (self->has_moved)
        self->active_at = now;
    self->has_moved = false;
    return MIN(SHORTEST_NAP + (now - self->active_at) / 8, LONGEST_NAP);
}

/* No descriptor tells of a connection that is being made, or of room in a provider's queue. */
static int prepare_sleep(wire *base, bool sending, struct pollfd *descriptors, int64_t *longest) {
    (void)sending;
    cable *self = cable_of(base);
    jack *through = self->jack;
    descriptors[0] = (struct pollfd){self->fd, POLLIN, 0};
    if (!base->is_ready) {
        *longest = self->stage == TRIAL_GREETING ? *longest : MIN(*longest, nap_for(self));
        return 1;
    }
    self->checked_at = 0;
    self->is_awaited = true;
    self->sleeper = pthread_self();
    int armed = -FI_ENOSYS;
    if (self->tidings.is_fresh || !through)
        armed = -FI_EAGAIN;
    else if (through->wait_fd >= 0)
        armed = fi_trywait(self->nic->fabric, &(struct fid *){&through->queue->fid}, 1);
    if (armed == -FI_EAGAIN)
        *longest = 0;
    else if (armed != 0 || self->due.first)
        *longest = MIN(*longest, nap_for(self));
    if (armed != 0)
        return 1;
    descriptors[1] = (struct pollfd){through->wait_fd, POLLIN, 0};
    return 2;
}

void rdma_rouse(cable *self) {
    rdma *owner = owner_of(self);
    if (self->is_to_rouse)
        return;
    self->is_to_rouse = true;
    self->next_to_rouse = owner->to_rouse;
    owner->to_rouse = self;
}

static bool pump(carrier *base) {
    rdma *self = CONTAINER_OF(base, rdma, carrier);
    bool moved = false;
    for (cable *each; (each = self->to_rouse);) {
        self->to_rouse = each->next_to_rouse;
        each->is_to_rouse = false;
        while (each->is_awaited && receive_staged(&each->wire))
            moved = true;
    }
    for (int i = 0; i < self->nics.count; i++)
        for (int use = 0; use < PURPOSES; use++)
            if (self->nics.of[i].pins[use])
                pins_tidy(self->nics.of[i].pins[use]);
    return moved;
}

static int count_paths(carrier *base, int origin) {
    (void)origin;
    return CONTAINER_OF(base, rdma, carrier)->nics.count;
}

static allfold_status open_window(carrier *base, window *opened) {
    return nics_open_window(&CONTAINER_OF(base, rdma, carrier)->nics, opened);
}

static void close_window(carrier *base, window *closed) {
    nics_close_window(&CONTAINER_OF(base, rdma, carrier)->nics, closed);
}

static void destroy(carrier *base) {
    rdma *self = CONTAINER_OF(base, rdma, carrier);
    nics_free(&self->nics);
    free(self);
}

static void log_nics(const nic_list *nics, const carrier_brief *brief) {
    text names = {0};
    nics_tell(nics, &names);
    log_write(brief->log, LOG_INFO, "rdma uses %s", names.chars);
    if (nic_may_mislead(nics->of))
        log_write(brief->log, brief->origin == 0 ? LOG_WARN : LOG_INFO,
                  "rdma copies large buffers, since libfabric's own cache of registrations may be "
                  "on; start the program with FI_MR_CACHE_MAX_COUNT=0");
}

static allfold_status open_rdma(const carrier_brief *brief, carrier **opened) {
    rdma *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    failure_keep(&self->trouble, nics_discover(brief, &self->nics));
    bool has_own = self->nics.count > 0 && !self->nics.follows_sockets;
    self->methods = (carrier_methods){.name = "rdma",
                                      .open = open_cable,
                                      .close = close_cable,
                                      .send = send_slices,
                                      .receive = receive,
                                      .receive_staged = receive_staged,
                                      .is_sending = is_sending,
                                      .in_flight = in_flight,
                                      .is_silent = audit_is_silent,
                                      .is_stuck = audit_is_stuck,
                                      .owes_answer = owes_answer,
                                      .prepare_sleep = prepare_sleep,
                                      .pump = pump,
                                      .count_paths = has_own ? count_paths : NULL,
                                      .open_window = open_window,
                                      .close_window = close_window,
                                      .fetch = cable_fetch,
                                      .destroy = destroy};
    self->carrier.methods = &self->methods;
    self->origin = brief->origin;
    if (self->nics.count > 0)
        log_nics(&self->nics, brief);
    *opened = &self->carrier;
    return ALLFOLD_OK;
}

/* In a container sysfs shows the host's devices, whether or not they may be opened. */
static bool is_at_hand(const settings *values) {
    if (values->of[SETTING_RDMA_PROVIDER].text[0])
        return true;
    glob_t found;
    bool any = glob("/dev/{infiniband/uverbs,cxi}[0-9]*", GLOB_BRACE, NULL, &found) == 0;
    globfree(&found);
    return any;
}

/* It opens even without libfabric or a device. Its wires then tell their peers why, and give up. */
const network rdma_network = {is_at_hand, open_rdma};
