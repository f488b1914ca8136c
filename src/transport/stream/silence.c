/* Does without a wire whose rail has fallen silent.
 *
 * A new connection proves only that small packets pass. So the path then rests, and longer each
 * time: it gets no parcels while there is another, and is given more time while there is none. */
#include "transport/stream/stream.h"

/* A verdict takes about 1.4 s, so a rail that stays bad ends up costing a fiftieth. */
#define FIRST_REST (4 * SECOND)
#define LONGEST_REST (64 * SECOND)

static void end_rests(stream *self, int64_t now) {
    EACH_PATH (path, self->resting)
        if (now >= self->strands[path].rests_until)
            self->resting &= ~(1U << path);
    stream_choose_usable(self);
}

static void begin_rest(stream *self, unsigned path, int64_t now) {
    strand *way = &self->strands[path];
    bool is_relapse = way->rest > 0 && now - way->rests_until < LONGEST_REST;
    way->rest = is_relapse ? MIN(2 * way->rest, LONGEST_REST) : FIRST_REST;
    way->rests_until = now + way->rest;
    self->resting |= 1U << path;
}

/* A new wire of rdma that fails its trial is an error where there are no sockets. */
static path_set find_silent(const stream *self) {
    path_set silent = 0;
    EACH_PATH (path, self->ready & ~self->resting ? self->ready : 0) {
        wire *way = self->strands[path].wire;
        if ((!wire_is_fabric(self->strands[path].wire) || fallback_has_stand_in(self)) &&
            way->carrier->methods->is_silent && way->carrier->methods->is_silent(way))
            silent |= 1U << path;
    }
    return silent;
}

/* What has arrived is read first: the peer hears nothing more by that rail, so it may never send
 * that again. */
static void leave_rails(stream *self, path_set silent) {
    stripe_spread(self);
    stream_drain(self);
    for (int count = __builtin_popcount(silent); count > 0; count--)
        tally_event(TALLY_SILENT);
    episode_silence(self, silent);
    stream_break(self, silent, NULL);
    trunk_tidy(self->trunk);
}

/* With one rail, a connection tries on until there is another: through a third rank, or by the
 * same way, which is sooner than TCP would notice that it has been mended. */
void silence_watch(stream *self) {
    int64_t now = clock_now();
    end_rests(self, now);
    path_set silent = self->peer_left ? 0 : find_silent(self);
    if (!silent)
        return;
    bool has_rails = overlay_count_rails(self->trunk->overlay, self->origin) > 1;
    if (!has_rails)
        silent &= ~self->asked;
    EACH_PATH (path, silent) {
        begin_rest(self, path, now);
        if (wire_is_fabric(self->strands[path].wire))
            fallback_begin(self, (int)path, "its rail has fallen silent");
    }
    stream_choose_usable(self);
    if (has_rails)
        leave_rails(self, silent);
    stream_renew(self, silent, true);
}
