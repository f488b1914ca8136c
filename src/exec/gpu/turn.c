/* Keeps a rank's turns in order across streams, and what they use alive. */
#include <stdlib.h>

#include "exec/gpu/state.h"
#include "transport/cuda/borrower.h"

/* ---- Keepsakes ---- */

void turn_keep(gpu *self, const turn *now, keepsake *kept) {
    diary *turns = &self->turns;
    if (now->is_captured) {
        capture_keep(now->capture, kept);
        return;
    }
    kept->number = now->number;
    kept->next = NULL;
    *(turns->first_kept ? &turns->last_kept->next : &turns->first_kept) = kept;
    turns->last_kept = kept;
}

void turn_reap(gpu *self, uint32_t ended) {
    diary *turns = &self->turns;
    while (turns->first_kept && !serial_before(ended, turns->first_kept->number)) {
        keepsake *kept = turns->first_kept;
        turns->first_kept = kept->next;
        kept->release(kept);
    }
}

typedef struct note_range {
    keepsake kept;
    bool *taken;
    uint32_t count;
} note_range;

static void free_notes(keepsake *kept) {
    note_range *range = CONTAINER_OF(kept, note_range, kept);
    memset(range->taken, false, range->count);
    free(range);
}

static bool find_notes(diary *turns, uint32_t count, uint32_t *first) {
    for (uint32_t looked = 0, run = 0; looked < SEAT_NOTES + count; looked++) {
        uint32_t note = (turns->next_note + looked) % SEAT_NOTES;
        run = turns->is_note_taken[note] ? 0 : note == 0 ? 1 : run + 1;
        if (run == count) {
            *first = note + 1 - count;
            turns->next_note = note + 1;
            return true;
        }
    }
    return false;
}

allfold_status turn_take_notes(gpu *self, const turn *now, size_t bytes, uint32_t *first) {
    diary *turns = &self->turns;
    const uint32_t count = (uint32_t)divide_up(bytes, NOTE_BYTES);
    while (!find_notes(turns, count, first)) {
        keepsake *oldest = turns->first_kept;
        if (!oldest || (!now->is_captured && oldest->number == now->number))
            return error_set(ALLFOLD_ERR_NO_MEMORY,
                             "CUDA graphs hold more of the communicator's calls than fit its %d "
                             "notes; destroy some graphs",
                             SEAT_NOTES);
        gpu_await(self, oldest->number);
        turn_reap(self, oldest->number);
    }
    note_range *range = malloc(sizeof *range);
    if (!range)
        return error_no_memory();
    *range = (note_range){{.release = free_notes}, &turns->is_note_taken[*first], count};
    memset(range->taken, true, count);
    turn_keep(self, now, &range->kept);
    return ALLFOLD_OK;
}

void turn_spoil(gpu *self) {
    /* A follower's stream may still be on its way out of a turn that its leader has done. */
    uint32_t served = word_read(&self->seat->served), ended = word_read(&self->seat->ended);
    uint64_t none = 0, mark = SPOILED | (served == ended + 1 ? served : ended);
    __atomic_compare_exchange_n(&self->seat->spoiled_by_host, &none, mark, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
}

/* ---- Order ---- */

static allfold_status move_to_own_stream(gpu *self, cuda_stream from) {
    TRY(cuda_check(cuda.event_record(self->turns.handover, from, 0), "record an event"));
    return cuda_check(cuda.stream_wait_event(self->own_stream, self->turns.handover, 0),
                      "wait for an event");
}

/* Handles are reused, and one stands for each thread's own stream, so streams are told apart by
 * their ids. The driver refuses those during a capture, where handles will do. */
static allfold_status identify(const turn *now, uint64_t *id) {
    static _Thread_local char own_thread;
    const uintptr_t handle = (uintptr_t)now->ops.stream;
    *id = handle == CUDA_STREAM_PER_THREAD ? (uintptr_t)&own_thread : handle;
    return cuda_check(now->is_captured ? CUDA_OK : cuda.stream_id(now->ops.stream, id),
                      "identify the stream");
}

static allfold_status follow(gpu *self, const gpu_stream *stream, const task *call, turn *now) {
    diary *turns = &self->turns;
    uint64_t id = 0;
    TRY(identify(now, &id));
    now->is_latched =
        !now->is_captured && twins_latch(self, id != turns->stream_id || stream->blocks);
    if (stream->blocks)
        TRY(move_to_own_stream(self, stream->handle));
    /* Ranks may capture their graphs on one stream, one after the other. */
    if (self->has_twin && call)
        TRY(twins_check(self, id + (stream->capture << 40), call->signature.sequence));
    if (now->is_captured)
        return capture_begin(self, now->ops.stream, id, stream->capture, &now->capture);
    if (turns->captures)
        TRY(cuda_check(cuda.stream_wait_event(now->ops.stream, turns->order, 0),
                       "wait for an event"));
    if (id != turns->stream_id && word_read(&self->seat->ended) != turns->newest)
        batch_wait_count(&now->ops, seat_address_of(self, ended), turns->newest);
    turns->stream_id = id;
    now->number = turns->newest + 1;
    turns->calls[now->number % DIARY_TURNS] =
        call ? UINT64_C(1) << 32 | call->signature.sequence : 0;
    turns->newest = now->number;
    quiet_end();
    return ALLFOLD_OK;
}

static void leave(const gpu *self, const turn *now) {
    if (now->is_latched)
        twins_unlatch(self);
    gpu_leave(&(gpu_visit){now->capture_mode});
}

allfold_status turn_begin(gpu *self, const gpu_stream *stream, const task *call, turn *begun) {
    TRY(gpu_open(self));
    gpu_await(self, self->turns.newest + 2 - DIARY_TURNS);
    TRY(watch_status(self->comm.watch));
    turn_reap(self, word_read(&self->seat->ended));
    capture_reap(self);
    begun->is_captured = stream->capture != 0;
    begun->number = 0;
    begun->is_latched = false;
    batch_begin(&begun->ops, stream->blocks ? self->own_stream : stream->handle);
    gpu_visit visit;
    allfold_status status = gpu_enter(self, &visit);
    if (status != ALLFOLD_OK)
        return watch_fail(self->comm.watch, status);
    begun->capture_mode = visit.capture_mode;
    if (!begun->is_captured)
        borrowers_heed();
    status = follow(self, stream, call, begun);
    if (status == ALLFOLD_OK)
        return status;
    leave(self, begun);
    return watch_fail(self->comm.watch, status);
}

static allfold_status lead_next(gpu *self, turn *now) {
    TRY(batch_flush(&now->ops));
    if (now->is_captured)
        return capture_end(self, now->ops.stream, now->capture);
    if (!self->turns.captures)
        return ALLFOLD_OK;
    return cuda_check(cuda.event_record(self->turns.order, now->ops.stream, 0), "record an event");
}

/* If not even that can be queued, the stream is beyond help. */
static void end_undone(gpu *self, turn *now) {
    turn_spoil(self);
    if (now->ops.result != CUDA_OK)
        batch_begin(&now->ops, now->ops.stream);
    batch_wait_count(&now->ops, seat_address_of(self, ended), now->number - 1);
    batch_write(&now->ops, seat_address_of(self, ended), now->number);
    if (batch_flush(&now->ops) != ALLFOLD_OK)
        self->is_broken = true;
}

allfold_status turn_end(gpu *self, turn *now, allfold_status status) {
    if (status == ALLFOLD_OK)
        status = lead_next(self, now);
    if (status != ALLFOLD_OK) {
        watch_fail(self->comm.watch, status);
        if (!now->is_captured)
            end_undone(self, now);
        status = watch_status(self->comm.watch);
    }
    atomic_store_explicit(&self->turns.queued, self->turns.newest, memory_order_relaxed);
    leave(self, now);
    return status;
}
