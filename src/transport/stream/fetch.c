/* Fetches between windows, which outlast a wire that is replaced by one of its own kind. */
#include <string.h>

#include "transport/stream/stream.h"

enum { MOST_LOSSES = 3 };

/* Longer than a wire takes to be made, or to give up. */
#define WIRE_PATIENCE (10 * SECOND)

bool trunk_has_windows(trunk *self, int origin) {
    const carrier *by = networks_find_windows(&self->networks);
    return by && strcmp(trunk_transport(self, origin), by->methods->name) == 0;
}

allfold_status branch_open_window(branch *self, window *opened) {
    carrier *by = networks_find_windows(&self->trunk->networks);
    if (!by)
        return error_set(ALLFOLD_ERR_UNSUPPORTED, "rdma is not in use");
    pthread_mutex_lock(&self->trunk->lock);
    allfold_status status = by->methods->open_window(by, opened);
    pthread_mutex_unlock(&self->trunk->lock);
    return status;
}

void branch_close_window(branch *self, window *closed) {
    if (closed->pass.paths == 0)
        return;
    carrier *by = networks_find_windows(&self->trunk->networks);
    pthread_mutex_lock(&self->trunk->lock);
    by->methods->close_window(by, closed);
    pthread_mutex_unlock(&self->trunk->lock);
}

void wire_end_fetch(fetch *ended, bool is_done) {
    ended->waits_since = 0;
    ended->losses += !is_done;
    ended->state = is_done                       ? FETCH_DONE
                   : ended->losses < MOST_LOSSES ? FETCH_WAITING
                                                 : FETCH_FAILED;
    circuit_stir(ended->circuit);
}

static void begin(fetch *self) {
    stream *line = self->circuit->stream;
    wire *way = line->strands[self->path].wire;
    line->desired |= 1U << self->path;
    bool is_ready = way && way->is_ready;
    if (!is_ready && self->waits_since == 0)
        self->waits_since = clock_now();
    if ((way && !way->carrier->methods->fetch) ||
        (!is_ready && clock_now() - self->waits_since > WIRE_PATIENCE))
        self->state = FETCH_FAILED;
    else if (is_ready && way->carrier->methods->fetch(way, self))
        self->state = FETCH_UNDER_WAY;
}

fetch_state branch_fetch(branch *self, int peer, fetch *wanted) {
    pthread_mutex_lock(&self->trunk->lock);
    circuit *with = wanted->circuit = circuit_to(self, peer);
    if (!with)
        wanted->state = FETCH_FAILED;
    while (wanted->state < FETCH_DONE) {
        if (wanted->state == FETCH_WAITING)
            begin(wanted);
        if (!stream_read(with->stream))
            break;
    }
    fetch_state state = wanted->state;
    if (state < FETCH_DONE)
        with->wanted[TRAFFIC_CALLS] = true;
    if (with && self->trunk->sleepers > self->asleep)
        stream_unstage(with->stream);
    pthread_mutex_unlock(&self->trunk->lock);
    return state;
}

void branch_drop_fetch(branch *self, fetch *dropped) {
    pthread_mutex_lock(&self->trunk->lock);
    if (dropped->state == FETCH_UNDER_WAY)
        stream_break(dropped->circuit->stream, 1U << dropped->path,
                     "a call that it served has failed");
    trunk_tidy(self->trunk);
    pthread_mutex_unlock(&self->trunk->lock);
}
