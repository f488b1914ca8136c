/* Does without a fabric, such as rdma, on a path where it fails after working, and takes it back.
 *
 * Sockets carry the path meanwhile. A trial of rdma can take seconds, so it runs on a connection of
 * its own, the understudy, which replaces the path's wire once it has been decided either way. */
#include "transport/stream/stream.h"

#define FIRST_REST SECOND
#define LONGEST_REST (64 * SECOND)

/* So many wires in a row, each of which lasts less than that, are a fabric that keeps failing. */
enum { MOST_FAULTS = 3 };
#define SHORT_LIFE (10 * SECOND)

bool fallback_has_stand_in(const stream *self) {
    const networks *all = &self->trunk->networks;
    return networks_is_fabric(all, networks_choose(all, self->origin)) &&
           networks_choose_next(all, self->origin);
}

void fallback_begin(stream *self, int path, const char *cause) {
    fallback_state *state = &self->strands[path].fallback;
    if (!state->ready_at || !fallback_has_stand_in(self) || (self->off_fabric >> path & 1))
        return;
    int64_t now = clock_now();
    if (!state->rest || now - state->ready_at > LONGEST_REST)
        state->rest = FIRST_REST;
    state->rests_until = now + state->rest;
    state->cause = cause;
    self->off_fabric |= 1U << path;
    self->episode.aside |= 1U << path;
}

void fallback_note_ready(stream *self, int path) {
    self->strands[path].fallback.ready_at = clock_now();
    self->off_fabric &= ~(1U << path);
}

void fallback_note_loss(stream *self, int path) {
    fallback_state *state = &self->strands[path].fallback;
    state->faults = clock_now() - state->ready_at < SHORT_LIFE ? state->faults + 1 : 0;
    if (state->faults >= MOST_FAULTS)
        fallback_begin(self, path, "its connections keep failing");
}

bool fallback_may_audition(const stream *self, int path) {
    const wire *old = self->strands[path].wire;
    return fallback_has_stand_in(self) && old && !wire_is_fabric(old) &&
           !(old->carrier->methods->is_silent &&
             old->carrier->methods->is_silent(self->strands[path].wire));
}

void fallback_dismiss(strand *way) {
    if (way->understudy)
        way->understudy->carrier->methods->close(way->understudy);
    way->understudy = NULL;
}

/* Closing the path's wire puts the understudy, or the socket that it has given up, in its place. */
static void audition(stream *self, int path) {
    strand *way = &self->strands[path];
    wire *tried = way->understudy;
    while (!tried->is_broken && !tried->is_ready && tried->carrier->methods->receive(tried))
        continue;
    if (!tried->is_broken && !tried->is_ready)
        return;
    way->fallback.rest = MIN(2 * way->fallback.rest, LONGEST_REST);
    way->fallback.rests_until = clock_now() + way->fallback.rest;
    if (tried->is_broken)
        fallback_dismiss(way);
    stream_drain(self);
    if (way->understudy || way->given_up >= 0)
        stream_break(self, 1U << path, NULL);
    trunk_tidy(self->trunk);
}

static void watch_path(stream *self, int path) {
    strand *way = &self->strands[path];
    const carrier_methods *methods = way->wire->carrier->methods;
    if (way->understudy) {
        audition(self, path);
    } else if (methods->is_stuck && methods->is_stuck(way->wire)) {
        fallback_begin(self, path, "nothing has come over the fabric for more than a second");
        wire_break(way->wire, NULL);
        trunk_tidy(self->trunk);
        stream_renew(self, 1U << path, false);
    } else if ((self->off_fabric >> path & 1) && !self->is_detoured && self->circuits &&
               clock_now() >= way->fallback.rests_until) {
        stream_renew(self, 1U << path & ~self->asked, false);
    }
}

void fallback_watch(stream *self) {
    EACH_PATH (path, fallback_has_stand_in(self) && !self->peer_left ? self->ready : 0)
        if (self->ready >> path & 1)
            watch_path(self, (int)path);
}
