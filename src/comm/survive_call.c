/* Runs one call until the ranks that are left have the same outcome.
 *
 * A call that follows k others moves its data (stage 2k) and then passes a barrier (stage 2k + 1).
 * So a rank that returns knows that all have their output, and that none will run it again. */
#include "base/waiter.h"
#include "base/waypoint.h"
#include "comm/aggregation.h"
#include "comm/survive_state.h"
#include "exec/gpu/state.h"
#include "select/recipe.h"

#define STREAM_NAP (50 * MICROSECOND)

enum { MOST_SILENCES = 8 };

static size_t count_bytes(const task *work) {
    return work->count * allfold_dtype_size(work->dtype);
}

/* An earlier request, or a turn on another stream, may be writing the buffers of `work`. */
static void await_earlier_calls(survival *self, const task *work) {
    if (work->on_gpu)
        gpu_sync(self->handle->gpu);
    else
        engine_drain(self->handle->engine, 0);
}

/* ---- The input of a call in place ---- */

static allfold_status make_room(kept_input *kept, size_t bytes, allfold_memory kind) {
    if (bytes <= kept->bytes)
        return ALLFOLD_OK;
    allfold_free(kept->memory);
    *kept = (kept_input){0};
    allfold_status status = allfold_alloc(bytes, kind, &kept->memory);
    if (status != ALLFOLD_OK)
        return error_set(status, "cannot keep the %zu bytes of a call in place: %s", bytes,
                         allfold_last_error());
    kept->bytes = bytes;
    return ALLFOLD_OK;
}

static allfold_status copy_on_stream(kept_input *kept, const order *call) {
    size_t bytes = count_bytes(call->work);
    TRY(make_room(kept, bytes, ALLFOLD_CUDA));
    return cuda_check(cuda.stream_copy((uintptr_t)kept->memory, (uintptr_t)call->work->send, bytes,
                                       call->checked->stream.handle),
                      "copy the input of a call in place");
}

/* Finds where the input will still be after an attempt that has failed. */
static allfold_status keep_input(survival *self, const order *call, const void **input) {
    const task *work = call->work;
    kept_input *kept = &self->kept[work->on_gpu];
    *input = work->send;
    if (!work->send || work->send != work->recv || work->signature.collective == ALLFOLD_BROADCAST)
        return ALLFOLD_OK;
    await_earlier_calls(self, work);
    if (work->on_gpu) {
        gpu_visit visit;
        TRY(gpu_enter(self->handle->gpu, &visit));
        allfold_status status = copy_on_stream(kept, call);
        gpu_leave(&visit);
        TRY(status);
    } else {
        TRY(make_room(kept, count_bytes(work), ALLFOLD_HOST));
        memcpy(kept->memory, work->send, count_bytes(work));
    }
    *input = kept->memory;
    return ALLFOLD_OK;
}

/* ---- One attempt ---- */

static allfold_status move_data(allfold_comm *body, const task *work, const gpu_call *checked) {
    if (!work->on_gpu)
        return engine_run(body->engine, work);
    uint32_t number = 0;
    allfold_status status = gpu_enqueue(body->gpu, work, checked, &number);
    if (status == ALLFOLD_OK)
        return gpu_wait(body->gpu, number);
    failure cause;
    failure_keep(&cause, status);
    gpu_sync(body->gpu); /* a part of the turn may have been queued */
    return failure_raise(&cause);
}

/* It has the call's number, which thus stays the program's, and stands for all of the call. */
static allfold_status close_call(allfold_comm *body, const task *work) {
    task barrier = {.signature = {.sequence = work->signature.sequence,
                                  .digest = watch_chain(&work->signature),
                                  .collective = ALLFOLD_BARRIER,
                                  .memory = ALLFOLD_HOST,
                                  .dtype = ALLFOLD_U8},
                    .timeout = work->timeout,
                    .dtype = ALLFOLD_U8,
                    .scale = 1};
    return engine_run(body->engine, &barrier);
}

static allfold_status check_on_gpu(survival *self, task *work, const gpu_call **checked) {
    gpu *successor = self->body->gpu;
    gpu_visit visit;
    TRY(gpu_enter(self->handle->gpu, &visit));
    allfold_status status = gpu_check(successor, work, (*checked)->stream.handle, true);
    gpu_leave(&visit);
    TRY(status);
    work->signature.memory = (uint8_t)gpu_sign_memory(successor, work->signature.collective);
    *checked = gpu_checked(successor);
    return ALLFOLD_OK;
}

/* The calls that a successor has not served count as refused in it, so a rank that makes one of
 * them there is found out. */
static void record_in(allfold_comm *successor, signature *call) {
    for (uint32_t next = watch_next_sequence(successor->history); next != call->sequence; next++)
        watch_record(successor->history, &(signature){.sequence = next, .refused = true});
    watch_record(successor->history, call);
}

/* The handle has vetted what was named, for its own ranks and hosts. */
static void forget_unfit_recipe(task *work) {
    if (recipe_is_users(work->named) || work->named.algorithm == ALGORITHM_HIERARCHICAL)
        work->named = (recipe){0};
}

static allfold_status attempt(survival *self, const order *call, task *work, uint64_t *stage) {
    allfold_comm *body = self->body;
    const gpu_call *checked = call->checked;
    TRY(watch_status(body->watch));
    if (body != self->handle) {
        work->named = call->work->named;
        forget_unfit_recipe(work);
        allfold_status status = work->on_gpu ? check_on_gpu(self, work, &checked) : ALLFOLD_OK;
        if (status != ALLFOLD_OK)
            return watch_fail(body->watch, status);
        work->signature.digest = call->own_digest;
        aggregation_offer(body, work, false);
        record_in(body, &work->signature);
    }
    waypoint("survive.begun");
    bool is_barrier = work->signature.collective == ALLFOLD_BARRIER;
    if (!is_barrier)
        TRY(move_data(body, work, checked));
    ++*stage;
    waypoint("survive.has_output");
    TRY(is_barrier ? engine_run(body->engine, work) : close_call(body, work));
    waypoint("survive.closed");
    return ALLFOLD_OK;
}

/* ---- Attempts ---- */

static allfold_status find_root(const survival *self, const task *given, task *work) {
    int root = given->signature.root;
    if (!self->ranks || !collective_is_rooted(&collective_rows[given->signature.collective]))
        return ALLFOLD_OK;
    for (int rank = MIN(root, self->body->size - 1); rank >= 0; rank--) {
        if (self->ranks[rank] == root) {
            work->signature.root = (uint16_t)rank;
            return ALLFOLD_OK;
        }
    }
    return error_set(ALLFOLD_ERR_PEER_LOST, "%s #%u: the root, %s, has been lost",
                     collective_name(given->signature.collective),
                     watch_call_number(given->signature.sequence),
                     job_rank_name(self->handle->job, root).chars);
}

/* The only output of a reduce is its root's. */
static bool is_safe(const survival *self, const task *work, uint64_t stage, const ruling *ruled) {
    if (stage % 2 == 0 || ruled->most > stage)
        return stage % 2 == 1;
    return ruled->all.stage >= stage && (work->signature.collective != ALLFOLD_REDUCE ||
                                         job_keeps(self->body->job, work->signature.root));
}

/* Further attempts have fewer ranks, but for a few after a silence that has ended. So there is a
 * last. */
static bool may_try_again(survival *self, const ruling *ruled) {
    if (ruled->all.wishes & WISH_RENUMBER)
        return false;
    return job_survivors(self->body->job, NULL) < self->body->size ||
           ((ruled->all.wishes & WISH_RETRY) && self->silences++ < MOST_SILENCES);
}

/* A call that is safe leaves the successor to the next one: ranks that have returned from it may
 * not come for long. */
static allfold_status recover(survival *self, const task *work, uint64_t stage,
                              allfold_status status, bool *is_done) {
    if (!survive_is_loss(status))
        return status;
    failure cause;
    ruling ruled;
    failure_keep(&cause, status);
    await_earlier_calls(self, work); /* a successor would overtake them */
    waypoint("survive.failed");
    TRY(survive_vote(self, work, stage, &cause, &ruled));
    waypoint("survive.ruled");
    *is_done = is_safe(self, work, stage, &ruled);
    if (*is_done)
        return ALLFOLD_OK;
    if (!may_try_again(self, &ruled))
        return failure_raise(&cause);
    return survive_succeed(self, work, &ruled);
}

/* A barrier on a stream is the host's, once the stream has reached it. */
static allfold_status await_stream(survival *self, cuda_stream stream) {
    for (;; clock_sleep(STREAM_NAP)) {
        gpu_visit visit;
        TRY(gpu_enter(self->handle->gpu, &visit));
        cuda_result result = cuda.stream_query(stream);
        gpu_leave(&visit);
        if (result != CUDA_NOT_READY)
            return cuda_check(result, "wait for the stream");
        if (self->handle->aborted)
            return error_set(ALLFOLD_ERR_ABORTED, "allfold_comm_abort was called");
        TRY(waiter_call());
    }
}

static allfold_status prepare(survival *self, const order *call, const void **input) {
    if (call->work->signature.collective != ALLFOLD_BARRIER || !call->work->on_gpu)
        return keep_input(self, call, input);
    gpu_sync(self->handle->gpu);
    return await_stream(self, call->checked->stream.handle);
}

static allfold_status persist(survival *self, const order *call) {
    const void *input = NULL;
    if (self->standing.status != ALLFOLD_OK)
        return failure_raise(&self->standing);
    allfold_status status = prepare(self, call, &input);
    if (status != ALLFOLD_OK) {
        survive_give_up(self, status);
        watch_fail(self->body->watch, status);
        return failure_raise(&self->standing);
    }
    self->silences = 0;
    task work = *call->work;
    work.on_gpu &= work.signature.collective != ALLFOLD_BARRIER;
    for (bool is_done = false; !is_done; work.send = input) {
        uint64_t stage = 2 * self->before;
        TRY(find_root(self, call->work, &work));
        status = attempt(self, call, &work, &stage);
        is_done = status == ALLFOLD_OK;
        if (!is_done)
            status = recover(self, &work, stage, status, &is_done);
        if (status != ALLFOLD_OK)
            return survive_give_up(self, status);
    }
    return ALLFOLD_OK;
}

allfold_status survive_run(survival *self, const order *call) {
    const task *work = call->work;
    if (!survive_covers(work))
        return move_data(self->handle, work, call->checked);
    self->before += watch_call_number(work->signature.sequence) - 1 - (uint32_t)self->before;
    allfold_status status = persist(self, call);
    if (status == ALLFOLD_OK) {
        self->completed = self->before + 1;
        atomic_store_explicit(job_stage(self->body->job), 2 * self->completed,
                              memory_order_relaxed);
        survive_note_contributors(self);
    } else if (self->first_failed == 0) {
        self->first_failed = self->before + 1;
    }
    return status;
}
