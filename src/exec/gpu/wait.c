/* Waits for a rank's turns, and tells how they went. */
#include <sched.h>

#include "exec/gpu/state.h"

/* A wait yields for this long, which covers most calls, and then sleeps in short naps. */
#define YIELD_TIME (2 * MILLISECOND)
#define NAP (100 * MICROSECOND)
#define HEALTH_INTERVAL (20 * MILLISECOND)

static bool has_left(const gpu *self, uint32_t number) {
    return !serial_before(word_read(&self->seat->ended), number);
}

static bool has_ended(const gpu *self, uint32_t number) {
    return has_left(self, number) || self->is_broken;
}

/* A fault in any kernel of the program stops all its streams, and no word would ever say so. */
static allfold_status ask_context(const gpu *self) {
    gpu_visit visit;
    TRY(gpu_enter(self, &visit));
    cuda_result result = cuda.stream_query(self->idle_stream);
    gpu_leave(&visit);
    return cuda_check(result == CUDA_NOT_READY ? CUDA_OK : result,
                      "go on, since the CUDA context has failed");
}

void gpu_check_health(gpu *self, int64_t now) {
    if (now < self->health_due || !self->is_open)
        return;
    self->health_due = now + HEALTH_INTERVAL;
    allfold_status status = ask_context(self);
    if (status != ALLFOLD_OK) {
        watch_fail(self->comm.watch, status);
        self->is_broken = true;
    }
}

static void poll_once(gpu *self, int64_t now) {
    for (gpu_part *part = self->parts; part; part = part->next)
        if (part->poll)
            part->poll(part);
    gpu_check_health(self, now);
}

static void linger(gpu *self, int64_t start) {
    int64_t now = clock_now();
    poll_once(self, now);
    if (now - start > NAP)
        watch_call_waiter(self->comm.watch);
    if (now - start < YIELD_TIME)
        sched_yield();
    else
        clock_sleep(NAP);
}

void gpu_await(gpu *self, uint32_t number) {
    if (has_ended(self, number))
        return;
    for (int64_t start = clock_now(); !has_ended(self, number);)
        linger(self, start);
}

bool gpu_has_ended(gpu *self, uint32_t number) {
    if (!has_ended(self, number))
        poll_once(self, clock_now());
    return has_ended(self, number);
}

bool gpu_find_spoiled(gpu *self, uint32_t *last_good) {
    if (!self->is_open)
        return false;
    const uint64_t marks[] = {self->is_broken ? SPOILED | word_read(&self->seat->ended) : 0,
                              word_read(&self->seat->spoiled_by_kernel),
                              word_read(&self->seat->spoiled_by_host)};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        if (marks[i] && (!found || serial_before((uint32_t)marks[i], *last_good)))
            *last_good = (uint32_t)marks[i];
        found |= marks[i] != 0;
    }
    return found;
}

bool gpu_find_spoiled_call(gpu *self, uint32_t *sequence) {
    uint32_t number = 0;
    for (bool found = gpu_find_spoiled(self, &number);
         found && serial_before(number++, self->turns.newest);) {
        uint64_t call = self->turns.calls[number % DIARY_TURNS];
        *sequence = (uint32_t)call;
        if (call)
            return true;
    }
    return false;
}

allfold_status gpu_wait(gpu *self, uint32_t number) {
    uint32_t last_good = 0;
    gpu_await(self, number);
    if (!gpu_find_spoiled(self, &last_good) || !serial_before(last_good, number))
        return ALLFOLD_OK;
    if (watch_failed(self->comm.watch))
        return watch_status(self->comm.watch);
    return watch_fail(self->comm.watch,
                      error_set(ALLFOLD_ERR_SYSTEM, "a call on CUDA memory was left unfinished"));
}

allfold_status gpu_sync(gpu *self) {
    if (!self->is_open)
        return ALLFOLD_OK;
    for (int64_t start = clock_now(); !self->is_broken && capture_is_busy(self);)
        linger(self, start);
    TRY(gpu_wait(self, self->turns.newest));
    chores_run();
    return ALLFOLD_OK;
}
