/* A stream's wires: asking for them, and replacing those that break. */
#include "net/descriptor.h"
#include "transport/stream/stream.h"

/* A link may have been served since it was blocked; one that still is says so again. */
static void rouse_circuits(stream *self) {
    for (circuit *each = self->circuits; each; each = each->next) {
        each->wanted[TRAFFIC_CALLS] = each->wanted[TRAFFIC_MESSAGES] = false;
        branch_rouse(each->owner);
    }
}

static bool is_understudy(const wire *self) {
    return self->stream->strands[self->path].understudy == self;
}

void wire_get_ready(wire *self) {
    stream *line = self->stream;
    strand *way = &line->strands[self->path];
    self->is_ready = true;
    if (is_understudy(self))
        return;
    if (wire_is_fabric(self))
        fallback_note_ready(line, self->path);
    line->ready |= 1U << self->path;
    stream_choose_usable(line);
    line->transport = self->carrier->methods->name;
    way->placed_at = clock_now();
    gauge_start(&way->gauge, way->placed_at);
    rouse_circuits(line);
}

/* NULL without memory, which fails the trunk. */
static wire *make_wire(stream *self, carrier *chosen, const wire_order *order) {
    wire *made = chosen->methods->open(chosen, order);
    if (!made) {
        trunk_fail(self->trunk, error_no_memory());
        return NULL;
    }
    made->stream = self;
    made->path = order->path;
    return made;
}

static void install(stream *self, wire *made) {
    int path = made->path;
    self->strands[path].wire = made;
    self->wired |= 1U << path;
    self->desired |= 1U << path;
    for (circuit *each = self->circuits; each; each = each->next)
        each->cut_off_at = 0;
    if (made->is_ready)
        wire_get_ready(made);
    else
        rouse_circuits(self);
}

static void open_wire(stream *self, int path, int fd, carrier *chosen) {
    const char *refusal = self->off_fabric >> path & 1 ? self->strands[path].fallback.cause : NULL;
    wire *made = make_wire(self, chosen, &(wire_order){fd, self->origin, path, refusal});
    if (made)
        install(self, made);
}

/* Packets that wait in the queue of a NIC may still reach the peer, so the slices in them stay
 * pinned. Nobody waits for that here: they go out by another wire meanwhile. */
static void retire_wire(stream *self, wire *ended) {
    const carrier_methods *methods = ended->carrier->methods;
    if (!methods->let_go || methods->let_go(ended)) {
        methods->close(ended);
        return;
    }
    ended->next = self->retired;
    self->retired = ended;
}

void stream_close_retired(stream *self, bool all) {
    wire *rest = self->retired;
    self->retired = NULL;
    for (wire *first; (first = rest);) {
        rest = first->next;
        if (all)
            first->carrier->methods->close(first);
        else
            retire_wire(self, first);
    }
}

/* Whatever it had goes out again, reports too, and the peer drops what it has. */
static void close_wire(stream *self, int path) {
    strand *way = &self->strands[path];
    bool was_ready = way->wire->is_ready;
    if (was_ready && wire_is_fabric(way->wire))
        fallback_note_loss(self, path);
    retire_wire(self, way->wire);
    way->wire = NULL;
    path_set others = ~(1U << path);
    self->wired &= others;
    self->ready &= others;
    stream_choose_usable(self);
    self->broken &= others;
    stripe_withdraw(self, path);
    for (circuit *each = self->circuits; each && was_ready; each = each->next)
        circuit_set_due(each, true);
    self->told -= was_ready && self->told == self->received;
    stream_own_up(self);
    rouse_circuits(self);
    int fd = way->given_up;
    wire *next = way->understudy;
    way->given_up = -1;
    way->understudy = NULL;
    if (fd < 0 && !next)
        return;
    self->notes_due |= (path_set)was_ready << path;
    self->is_detoured &= path != 0;
    if (next)
        install(self, next);
    else
        open_wire(self, path, fd, networks_choose_next(&self->trunk->networks, self->origin));
}

/* Closing one may break another. */
void trunk_close_broken(trunk *self) {
    while (self->has_broken) {
        self->has_broken = false;
        for (int i = 0; i < self->open_count; i++)
            while (self->open[i]->broken)
                close_wire(self->open[i], __builtin_ctz(self->open[i]->broken));
    }
}

void wire_break(wire *self, const char *cause) {
    stream *line = self->stream;
    if (!self->is_broken && !line->said_goodbye && !line->peer_left && cause)
        log_write(line->trunk->log, LOG_DEBUG, "connection %d to rank %d ended: %s", self->path,
                  line->origin, cause);
    self->is_broken = true;
    if (is_understudy(self))
        return;
    line->trunk->has_broken = true;
    line->broken |= 1U << self->path;
}

void stream_break(stream *self, path_set paths, const char *cause) {
    EACH_PATH (path, paths & self->wired)
        wire_break(self->strands[path].wire, cause);
}

void wire_give_up(wire *self, int fd, const char *cause) {
    stream *line = self->stream;
    trunk *owner = line->trunk;
    const char *name = self->carrier->methods->name;
    const carrier *next = networks_choose_next(&owner->networks, line->origin);
    wire_break(self, NULL);
    if (!next) {
        descriptor_close(fd);
        trunk_fail(owner, error_set(ALLFOLD_ERR_UNSUPPORTED,
                                    "%s does not reach rank %d, and ALLFOLD_TRANSPORTS leaves out "
                                    "tcp: %s",
                                    name, line->origin, cause));
        return;
    }
    line->strands[self->path].given_up = fd;
    text news = {0};
    text_add(&news, "%s is used in place of %s, which does not reach rank %d: %s",
             next->methods->name, name, line->origin, cause);
    fallback_begin(line, self->path, "it has failed a trial");
    if (line->off_fabric >> self->path & 1) {
        episode_set_aside(line, 1U << self->path, &news);
        return;
    }
    log_write(owner->log, owner->has_fallen_back ? LOG_DEBUG : LOG_WARN, "%s", news.chars);
    owner->has_fallen_back = true;
}

/* A detour is taken when no rail answers, so the other wires would only hold on to their shares. */
static void replace_wire(stream *self, const newcomer *given, carrier *chosen) {
    path_set old = given->is_detour ? self->wired : 1U << given->path;
    EACH_PATH (path, old)
        fallback_dismiss(&self->strands[path]);
    stream_break(self, old, NULL);
    trunk_tidy(self->trunk);
    if (given->path == 0)
        self->is_detoured = given->is_detour;
    /* The rest was for a rail, and this is another way. */
    if (given->is_detour) {
        self->episode.aside |= self->desired;
        self->resting &= ~1U;
    }
    open_wire(self, given->path, given->fd, chosen);
}

/* What the old wire has brought is read first, since the peer may have left after it. */
void strand_connect(stream *self, const newcomer *given) {
    const networks *all = &self->trunk->networks;
    int path = given->path;
    strand *way = &self->strands[path];
    carrier *sockets = networks_choose_next(all, self->origin);
    carrier *chosen = given->is_detour && sockets ? sockets : networks_choose(all, self->origin);
    if (!chosen) {
        descriptor_close(given->fd);
        return;
    }
    fallback_dismiss(way);
    if (way->wire && way->wire->is_ready)
        stream_drain(self);
    self->peer_left &= self->said_goodbye;
    self->asked &= ~(1U << path);
    self->is_detoured |= given->is_detour;
    if (way->generation > 0) {
        episode_resume(self, path);
        self->notes_due |= 1U << path;
    }
    way->generation = given->generation;
    if (!given->is_detour && fallback_may_audition(self, path))
        way->understudy =
            make_wire(self, chosen, &(wire_order){given->fd, self->origin, path, NULL});
    else
        replace_wire(self, given, chosen);
    stream_flush(self);
}

void stream_renew(stream *self, path_set paths, bool is_silent) {
    self->asked |= paths;
    EACH_PATH (path, paths)
        overlay_renew(self->trunk->overlay, self->origin, (int)path, self->strands[path].generation,
                      is_silent);
}

void stream_hang_up(stream *self) {
    EACH_PATH (path, self->wired)
        fallback_dismiss(&self->strands[path]);
    stream_break(self, self->wired, NULL);
    trunk_tidy(self->trunk);
    self->asked = 0;
}

void stream_ask(stream *self) {
    trunk *owner = self->trunk;
    for (path_set lacking; (lacking = self->desired & ~self->wired & ~self->asked);) {
        int path = __builtin_ctz(lacking);
        uint32_t generation = self->strands[path].generation;
        self->asked |= 1U << path;
        pthread_mutex_unlock(&owner->lock);
        overlay_connect(owner->overlay, self->origin, path, generation);
        pthread_mutex_lock(&owner->lock);
    }
}
