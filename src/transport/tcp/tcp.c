/* One communicator's use of the streams. */
#include <stdlib.h>

#include "transport/tcp/stream.h"

/* A rank that only waits would never learn that the other end has dropped the connection. */
#define NUDGE_INTERVAL (200 * MILLISECOND)

/* Time for the watch to tell, in better words, of a rank that left before the call. */
#define DEPARTURE_PATIENCE (500 * MILLISECOND)

static void lock(tcp *self) {
    pthread_mutex_lock(&self->trunk->lock);
}

static void unlock(tcp *self) {
    pthread_mutex_unlock(&self->trunk->lock);
}

allfold_status tcp_create(trunk *shared, job *membership, uint64_t name, int size,
                          const bell *ringer, tcp **made) {
    tcp *self = malloc(sizeof *self);
    circuit **tables = calloc(2 * (size_t)size, sizeof(circuit *));
    if (!self || !tables) {
        free(tables);
        free(self);
        return error_no_memory();
    }
    *self = (tcp){.trunk = shared,
                  .job = membership,
                  .name = name,
                  .bell = ringer,
                  .size = size,
                  .circuits = tables,
                  .open = tables + size};
    lock(self);
    self->next = shared->users;
    shared->users = self;
    unlock(self);
    *made = self;
    return ALLFOLD_OK;
}

void tcp_destroy(tcp *self) {
    lock(self);
    for (int i = 0; i < self->open_count; i++)
        circuit_close(self->open[i], watch_failed(job_watch(self->job)));
    tcp_set_asleep(self, false);
    tcp **link = &self->trunk->users;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    unlock(self);
    free(self->circuits);
    free(self);
}

allfold_status tcp_link(tcp *self, int peer, int id, bool outgoing, link_end **found) {
    lock(self);
    circuit *with = circuit_to(self, peer);
    unlock(self);
    if (!with)
        return error_no_memory();
    *found = outgoing ? &with->senders[id].end : &with->receivers[id].end;
    return ALLFOLD_OK;
}

static bool is_written(const circuit *self, traffic kind) {
    return self->stream->written >= self->needs[kind];
}

static bool needs_connection(const circuit *self, traffic kind) {
    return self->stream->fd < 0 && (self->wanted[kind] || !is_written(self, kind)) &&
           (kind == TRAFFIC_CALLS || !self->stream->peer_left);
}

/* The control thread takes the lock inside its own, so that is dropped here. */
static allfold_status reconnect(circuit *self) {
    tcp *owner = self->owner;
    overlay *net = owner->trunk->overlay;
    stream *line = self->stream;
    int64_t now = clock_now();
    bool first = self->requested == 0;
    if (first)
        self->requested = now;
    else if (now - self->requested < DEPARTURE_PATIENCE)
        return ALLFOLD_OK;
    uint32_t generation = line->generation;
    unlock(owner);
    if (first)
        overlay_connect(net, line->origin, generation);
    bool left = !first && job_await(owner->job, self->peer) && overlay_has_lost(net, line->origin);
    lock(owner);
    line->peer_left |= left;
    if (left && needs_connection(self, TRAFFIC_CALLS))
        return error_set(ALLFOLD_ERR_PEER_LOST, "rank %d has left, and its data never arrived",
                         self->peer);
    return ALLFOLD_OK;
}

static allfold_status advance(circuit *self) {
    stream *line = self->stream;
    stream_flush(line);
    /* Only reading tells a full connection from a broken one. */
    while (stream_has_backlog(line) && stream_read(line))
        continue;
    bool needed = needs_connection(self, TRAFFIC_CALLS) || needs_connection(self, TRAFFIC_MESSAGES);
    return needed ? reconnect(self) : ALLFOLD_OK;
}

allfold_status tcp_progress(tcp *self, bool *moved) {
    lock(self);
    tcp_set_asleep(self, false);
    allfold_status status = self->trunk->exhausted ? error_no_memory() : ALLFOLD_OK;
    for (int i = 0; status == ALLFOLD_OK && i < self->open_count; i++)
        status = advance(self->open[i]);
    *moved |= self->moved;
    self->moved = false;
    unlock(self);
    return status;
}

bool tcp_is_settled(tcp *self, int *blocker) {
    bool settled = true;
    lock(self);
    for (int i = 0; settled && i < self->open_count; i++) {
        settled = is_written(self->open[i], TRAFFIC_CALLS);
        if (!settled)
            *blocker = self->open[i]->peer;
    }
    unlock(self);
    return settled;
}

bool tcp_has_sent(tcp *self, int peer) {
    lock(self);
    const circuit *with = self->circuits[peer];
    bool sent = !with || is_written(with, TRAFFIC_MESSAGES) || with->stream->peer_left;
    unlock(self);
    return sent;
}

void tcp_recall_locked(tcp *self, const void *start, size_t bytes) {
    for (int i = 0; self->lent > 0 && i < self->open_count; i++)
        circuit_recall(self->open[i], TRAFFIC_KINDS, start, bytes);
}

void tcp_recall(tcp *self, const void *start, size_t bytes) {
    lock(self);
    tcp_recall_locked(self, start, bytes);
    unlock(self);
}

void tcp_end_call(tcp *self) {
    lock(self);
    for (int i = 0; i < self->open_count; i++)
        circuit_end(self->open[i], TRAFFIC_CALLS);
    unlock(self);
}

void tcp_end_messages(tcp *self, int peer) {
    lock(self);
    if (self->circuits[peer])
        circuit_end(self->circuits[peer], TRAFFIC_MESSAGES);
    unlock(self);
}

/* The events to poll for, or 0. */
static short prepare_circuit(circuit *self, int64_t now) {
    stream *line = self->stream;
    bool wanted = self->wanted[TRAFFIC_CALLS] || self->wanted[TRAFFIC_MESSAGES];
    self->wanted[TRAFFIC_CALLS] = self->wanted[TRAFFIC_MESSAGES] = false;
    stream_unstage(line);
    if (wanted && now - line->nudged > NUDGE_INTERVAL) {
        line->nudged = now;
        line->note_due = true;
        stream_flush(line);
    }
    if (line->fd < 0)
        return 0;
    return (short)(stream_has_backlog(line) ? POLLIN | POLLOUT : wanted ? POLLIN : 0);
}

int tcp_prepare_sleep(tcp *self, struct pollfd *descriptors, int64_t *longest) {
    int count = 0;
    int64_t now = clock_now();
    lock(self);
    for (int i = 0; i < self->open_count; i++) {
        short events = prepare_circuit(self->open[i], now);
        if (events)
            descriptors[count++] = (struct pollfd){self->open[i]->stream->fd, events, 0};
    }
    if (self->roused)
        *longest = 0;
    tcp_set_asleep(self, !self->roused);
    self->roused = false;
    unlock(self);
    return count;
}
