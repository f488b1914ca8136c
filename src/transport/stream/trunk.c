/* The streams of a job and its parts, and the control thread's share in them. */
#include <stdlib.h>

#include "base/thread.h"
#include "net/descriptor.h"
#include "transport/stream/stream.h"

/* Of the control thread. A signal handler that calls exit may hold the lock, and wait for it. */
#define LOCK_PATIENCE (20 * MILLISECOND)

void trunk_fail(trunk *self, allfold_status status) {
    if (self->failure.status == ALLFOLD_OK)
        failure_keep(&self->failure, status);
    for (branch *each = self->users; each; each = each->next)
        branch_rouse(each);
}

stream *trunk_stream(trunk *self, int origin) {
    if (self->streams[origin])
        return self->streams[origin];
    stream *made = malloc(sizeof *made);
    if (!made) {
        trunk_fail(self, error_no_memory());
        return NULL;
    }
    *made = (stream){.trunk = self, .origin = origin, .desired = 1};
    for (int path = 0; path < MOST_PATHS; path++)
        made->strands[path].given_up = -1;
    self->open[self->open_count++] = self->streams[origin] = made;
    return made;
}

parcel *trunk_parcel(trunk *self, size_t bytes) {
    parcel *taken = parcel_take(&self->pool, bytes);
    if (!taken)
        trunk_fail(self, error_no_memory());
    return taken;
}

const char *trunk_transport(trunk *self, int origin) {
    pthread_mutex_lock(&self->lock);
    const char *name = self->streams[origin] ? self->streams[origin]->transport : NULL;
    pthread_mutex_unlock(&self->lock);
    return name ? name : networks_choose(&self->networks, origin)->methods->name;
}

static void adopt(trunk *self, const newcomer *given) {
    stream *found = self->has_exited ? NULL : trunk_stream(self, given->origin);
    if (found) {
        strand_connect(found, given);
        trunk_pump(self);
    } else {
        descriptor_close(given->fd);
    }
}

/* Takes the lock, and then adopts the connections that have waited for it. */
static bool enter(trunk *self, int64_t patience) {
    if (!thread_lock_within(&self->lock, patience))
        return false;
    for (int i = 0; i < self->newcomer_count; i++)
        adopt(self, &self->newcomers[i]);
    self->newcomer_count = 0;
    return true;
}

/* The overlay counts the connection as made, and would not make another if asked. */
static void put_off(trunk *self, const newcomer *given) {
    newcomer *more = reallocarray(self->newcomers, (size_t)self->newcomer_count + 1, sizeof *more);
    if (!more) {
        descriptor_close(given->fd);
        return;
    }
    self->newcomers = more;
    more[self->newcomer_count++] = *given;
}

static void connected(acceptor *taker, int origin, int path, int fd, uint32_t generation,
                      bool is_detour) {
    trunk *self = CONTAINER_OF(taker, trunk, acceptor);
    newcomer given = {origin, path, fd, generation, is_detour};
    if (!enter(self, self->newcomer_count > 0 ? 0 : LOCK_PATIENCE)) {
        put_off(self, &given);
        return;
    }
    adopt(self, &given);
    pthread_mutex_unlock(&self->lock);
}

/* A rank that computes still takes what credits allow, so that a peer that only sends can go on or
 * leave, and still sends again what a cut connection lost. */
static void tend(stream *self) {
    stream_close_retired(self, false);
    silence_watch(self);
    fallback_watch(self);
    episode_watch(self);
    bool is_idle = !self->attended;
    if (is_idle)
        stream_drain(self);
    /* Behind a third rank, a peer that leaves has only acknowledgements to go by. */
    if (is_idle || self->is_detoured)
        stream_own_up(self);
    self->attended = false;
    stream_flush(self);
}

static void tick(acceptor *taker) {
    trunk *self = CONTAINER_OF(taker, trunk, acceptor);
    if (!enter(self, self->newcomer_count > 0 ? LOCK_PATIENCE : 0))
        return;
    for (int i = 0; i < self->open_count && !self->has_exited; i++)
        tend(self->open[i]);
    if (!self->has_exited) {
        trunk_pump(self);
        pace_watch(self);
    }
    pthread_mutex_unlock(&self->lock);
}

/* Its wires have been closed. */
static void free_stream(stream *self) {
    parcel_give_all(&self->trunk->pool, self->kept.first);
    parcel_give_all(&self->trunk->pool, self->incoming);
    free(self);
}

/* One to a rank that may come back keeps its numbers, and so what has not been acknowledged. */
static bool let_go(trunk *self, stream *line, bool has_ended) {
    if (line->circuits || self->is_lingering)
        return false;
    stream_hang_up(line);
    line->peer_left = true;
    if (!has_ended || line->retired)
        return !has_ended;
    stream **place = self->open;
    while (*place != line)
        place++;
    *place = self->open[--self->open_count];
    self->streams[line->origin] = NULL;
    free_stream(line);
    return true;
}

static bool forget(acceptor *taker, int origin, bool has_ended) {
    trunk *self = CONTAINER_OF(taker, trunk, acceptor);
    if (!enter(self, LOCK_PATIENCE))
        return false;
    stream *line = self->has_exited ? NULL : self->streams[origin];
    bool is_done = !line || let_go(self, line, has_ended);
    pthread_mutex_unlock(&self->lock);
    return is_done;
}

static void free_trunk(trunk *self) {
    networks_close(&self->networks);
    parcel_pool_free(&self->pool);
    for (int i = 0; i < self->newcomer_count; i++)
        descriptor_close(self->newcomers[i].fd);
    free(self->newcomers);
    free(self->streams);
    free(self);
}

allfold_status trunk_create(overlay *net, const carrier_brief *brief, trunk **made) {
    trunk *self = malloc(sizeof *self);
    stream **tables = calloc(2 * (size_t)brief->size, sizeof(stream *));
    if (!self || !tables) {
        free(tables);
        free(self);
        return error_no_memory();
    }
    *self = (trunk){.lock = PTHREAD_MUTEX_INITIALIZER,
                    .acceptor = {connected, tick, forget},
                    .overlay = net,
                    .log = brief->log,
                    .streams = tables,
                    .open = tables + brief->size};
    allfold_status status = networks_open(&self->networks, brief);
    if (status != ALLFOLD_OK) {
        free_trunk(self);
        return status;
    }
    tally_open(&self->tally);
    linger_enrol(self);
    overlay_accept(net, &self->acceptor);
    *made = self;
    return ALLFOLD_OK;
}

void trunk_destroy(trunk *self) {
    linger_leave(self);
    overlay_accept(self->overlay, NULL);
    for (int i = 0; i < self->open_count; i++)
        stream_hang_up(self->open[i]);
    for (int i = 0; i < self->open_count; i++) {
        stream_close_retired(self->open[i], true);
        free_stream(self->open[i]);
    }
    tally_close(&self->tally);
    free_trunk(self);
}
