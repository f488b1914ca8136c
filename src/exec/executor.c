/* The host executor: replays a route over the tiles of a call, as far as its links allow. */
#include "exec/executor.h"

#include <unistd.h>

#include "exec/move.h"
#include "memory/region.h"
#include "transport/shm/remains.h"

/* A Xeon's core reads its shared cache hardly faster than memory. So an output that overflows its
 * L2 is best written past both, even if the program reads it next. */
size_t executor_streaming_bytes(int ranks) {
    long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
    size_t usable = cache > 0 ? MIN((size_t)cache, 64 * MIB) : 32 * MIB;
    size_t share = usable / 2 / (size_t)ranks;
    long own = cpu_is_intel() ? sysconf(_SC_LEVEL2_CACHE_SIZE) : 0;
    return MAX(own >= (long)(2 * MIB) ? MIN(share, (size_t)own) : share, MIB);
}

static inline shape_key key_of(const task *work) {
    uint64_t words[3];
    memcpy(words, &work->signature, sizeof words);
    const recipe *named = &work->named;
    return (shape_key){work->count, words[2],
                       (uint64_t)work->op << 32 | (uint32_t)work->scaled << 24 |
                           (uint32_t)named->outer << 16 | (uint32_t)named->inner << 8 |
                           named->algorithm};
}

allfold_status executor_start(executor *self, const task *work) {
    shape_key key = key_of(work);
    self->call = work->signature;
    self->exposed = false;
    uint64_t hash = (key.count ^ key.call ^ key.call << 29 ^ key.local << 16) * 0x9e3779b97f4a7c15U;
    shape *of = self->shape = &self->shapes[hash >> (64 - SHAPE_BITS)];
    if (UNLIKELY(of->key.count != key.count || of->key.call != key.call ||
                 of->key.local != key.local))
        TRY(shape_learn(self, work, key));
    if (UNLIKELY(of->special))
        TRY(shape_prepare(self, work));
    self->buffers[self->links->rank] = (buffer_pair){{(char *)work->send, work->recv}};
    /* In place, the lines that are written have just been read, and are cached anyway. */
    self->streams = of->large && (work->send != work->recv || !of->row->reduces);
    self->offers_left = 0;
    self->has_cursors = false;
    return of->choice.offers ? offers_start(self) : ALLFOLD_OK;
}

static inline void beat(executor *self) {
    uint32_t beats = atomic_load_explicit(&self->beats, memory_order_relaxed);
    atomic_store_explicit(&self->beats, beats + 1, memory_order_relaxed);
}

/* Each lane runs to the end of its tile at most, so that a tile is finished while it is cached.
 * Returns whether all lanes have passed the last tile. */
static inline bool run_lanes(executor *self, bool *moved) {
    route *path = self->shape->route;
    size_t tiles = self->shape->layout.tiles;
    bool done = true;
    for (int lane = 0; lane < path->plan->lanes; lane++) {
        cursor *at = &self->lanes[lane];
        for (size_t tile = at->tile; tile < tiles && at->tile == tile;) {
            route_step *bound = &path->steps[cursor_step(self->lanes, path->plan, lane)];
            if (!cursor_is_free(self->lanes, bound->step) || !move_run(self, bound, at))
                break;
            cursor_advance(at, path->plan, bound->step, self->shape->layout.bundle);
            *moved = true;
        }
        done &= at->tile == tiles;
        self->awaited[lane] = atomic_load_explicit(&self->waiting_for, memory_order_relaxed);
    }
    return done;
}

/* A failure of another communicator may have moved the output away from the peers' writes. */
static run_state check_exposed(executor *self) {
    char *output = self->buffers[self->links->rank].of[ALLFOLD_BUFFER_OUTPUT];
    size_t bytes = shape_buffer_bytes(self, self->links->rank, ALLFOLD_BUFFER_OUTPUT);
    if (region_withdrawals() == self->withdrawals || bytes == 0 ||
        region_locate(output, bytes) != REGION_NOWHERE)
        return RUN_DONE;
    return executor_fail(
        self, error_set(ALLFOLD_ERR_ABORTED, "its buffer also served a communicator that failed"));
}

void executor_dispute(executor *self, const signature *theirs, int peer) {
    signature recounted = *theirs;
    recounted.count = self->call.count;
    if (self->shape->row->counts == COUNTS_PRIVATE && signature_equal(&recounted, &self->call))
        self->misfit = (misfit){true, peer, self->links->rank, theirs->count, self->call.count};
    else
        self->disputed = true;
}

void executor_refuse_length(executor *self, const port *from, size_t count) {
    size_t bytes = from->link->peeked, each = self->shape->form_bytes[from->form];
    size_t sent = bytes < count * each ? bytes / each : divide_up(bytes, each);
    self->misfit = (misfit){true, from->link->peer, self->links->rank, sent, count};
}

static run_state report_misfit(executor *self) {
    const misfit *block = &self->misfit;
    const char *type = allfold_dtype_name((allfold_dtype)self->call.dtype);
    return executor_fail(
        self, error_set(ALLFOLD_ERR_MISMATCH,
                        "%s #%u: rank %d sends %zu x %s, and rank %d expects %zu x %s",
                        self->shape->row->name, watch_call_number(self->call.sequence), block->from,
                        block->sent, type, block->to, block->expected, type));
}

run_state executor_advance(executor *self) {
    bool moved = false, done = false;
    if (self->offers_left > 0) {
        run_state state = offers_exchange(self);
        if (state == RUN_FAILED)
            return state;
        moved = state != RUN_BLOCKED;
    }
    if (self->offers_left == 0) {
        if (!self->has_cursors)
            executor_start_cursors(self);
        done = run_lanes(self, &moved);
        if (UNLIKELY(self->misfit.found))
            return report_misfit(self);
    }
    allfold_status status = transports_progress(self->links, &moved);
    if (UNLIKELY(status != ALLFOLD_OK))
        return executor_fail(self, status);
    int blocker = -1;
    if (done && transports_are_settled(self->links, &blocker)) {
        transports_end_call(self->links);
        return self->exposed ? check_exposed(self) : RUN_DONE;
    }
    if (done)
        atomic_store_explicit(&self->waiting_for, blocker, memory_order_relaxed);
    if (!moved)
        return RUN_BLOCKED;
    beat(self);
    return RUN_MOVED;
}

/* A wait proves something only if it was seen after the rank had quit, hence the second pass. */
run_state executor_weigh_prospects(executor *self) {
    int suspect = -1;
    for (int lane = 0; lane <= PLAN_LANES; lane++) {
        int peer = lane < PLAN_LANES ? self->awaited[lane] : self->waiting_for;
        if (self->is_barred || (peer >= 0 && peer + 1 == self->quitter))
            return RUN_FAILED;
        if (suspect < 0 && peer >= 0 && shm_has_quit(&self->links->shm, peer))
            suspect = peer;
    }
    if (suspect < 0)
        return RUN_BLOCKED;
    self->quitter = suspect + 1;
    self->waiting_for = -1;
    for (int lane = 0; lane < PLAN_LANES; lane++)
        self->awaited[lane] = -1;
    return RUN_MOVED;
}

void executor_abandon(executor *self) {
    transports_end_call(self->links);
    shm_set_sleeping(&self->links->shm, false);
    if (!self->exposed || shm_withdraw_buffers(&self->links->shm, self->call.sequence))
        return;
    for (allfold_buffer buffer = 0; buffer <= ALLFOLD_BUFFER_OUTPUT; buffer++)
        remains_keep_buffer(&self->links->shm, self->buffers[self->links->rank].of[buffer],
                            shape_buffer_bytes(self, self->links->rank, buffer));
    char *output = self->buffers[self->links->rank].of[ALLFOLD_BUFFER_OUTPUT];
    size_t bytes = shape_buffer_bytes(self, self->links->rank, ALLFOLD_BUFFER_OUTPUT);
    if (bytes > 0 && !region_withdraw(output, bytes))
        log_write(self->log, LOG_ERROR,
                  "out of memory: a stopped rank may still write to the buffer at %p",
                  (void *)output);
}
