/* Puts reviews and surveys ahead of a program's calls, and times those calls. */
#include <stdio.h>
#include <stdlib.h>

#include "base/event.h"
#include "exec/optimiser/state.h"
#include "select/offer.h"

/* A smaller call says more about a network's delay than about its rates. */
#define LEAST_BYTES (64 * KIB)

/* ---- For the stages ---- */

/* As the executor goes by the signature, the call's own lives on only in the digest. Ranks that
 * differ in it see each other's messages, and compare their calls. */
task optimiser_task(const task *call, allfold_collective collective, allfold_dtype dtype,
                    allfold_op op, size_t count) {
    return (task){.signature = {.count = count,
                                .sequence = call->signature.sequence,
                                .digest = watch_chain(&call->signature),
                                .epoch = call->signature.epoch,
                                .collective = collective,
                                .memory = ALLFOLD_HOST,
                                .dtype = (uint8_t)dtype,
                                .op = (uint8_t)op},
                  .count = count,
                  .timeout = call->timeout,
                  .dtype = dtype,
                  .op = op,
                  .scale = 1};
}

task optimiser_exchange(const task *call, uint64_t *words, size_t count) {
    task made = optimiser_task(call, ALLFOLD_ALLREDUCE, ALLFOLD_U64, ALLFOLD_MAX, count);
    made.send = made.recv = words;
    return made;
}

allfold_status optimiser_run(optimiser *self, const task *work, stage next) {
    self->next = next;
    TRY(executor_start(self->runner, work));
    self->started = clock_now();
    return ALLFOLD_OK;
}

allfold_status optimiser_share(optimiser *self, size_t words, stage next) {
    task work = optimiser_exchange(&self->call, self->words, words);
    return optimiser_run(self, &work, next);
}

allfold_status optimiser_reserve(optimiser *self, size_t bytes) {
    for (size_t i = 0; i < COUNT_OF(self->buffers); i++) {
        free(self->buffers[i]);
        self->buffers[i] = bytes > 0 ? calloc(1, bytes) : NULL;
    }
    return bytes == 0 || (self->buffers[0] && self->buffers[1]) ? ALLFOLD_OK : error_no_memory();
}

allfold_status optimiser_apply(optimiser *self) {
    TRY(lesson_teach(self->runner->choices, &self->lesson));
    executor_forget(self->runner);
    return ALLFOLD_OK;
}

text *optimiser_tell(optimiser *self) {
    text_add(&self->changes, "%s", self->changes.length > 0 ? "; " : "");
    return &self->changes;
}

/* ---- The program's call ---- */

/* Where counts vary, the signature has their sum. */
static size_t measure(const optimiser *self, const task *work) {
    const collective_row *row = &collective_rows[work->signature.collective];
    bool has_blocks = collective_has_blocks(row) && row->counts == COUNTS_EQUAL;
    return work->signature.count * allfold_dtype_size(work->dtype) *
           (has_blocks ? (size_t)self->runner->links->size : 1);
}

static allfold_status run_call(optimiser *self) {
    const task *work = &self->call;
    call_kind seen = {.count = work->count,
                      .bytes = measure(self, work),
                      .op = work->scaled ? SIGNATURE_USERS : work->signature.op,
                      .algorithm = work->signature.algorithm};
    self->counted = NULL;
    if (seen.bytes >= LEAST_BYTES) {
        reducer found;
        TRY(task_find_reducer(work, &collective_rows[work->signature.collective], &found));
        seen.call = task_shape(work, &found, self->runner->choices->reproducible);
        self->counted = trend_count(&self->trend, &seen);
    }
    return optimiser_run(self, work, NULL);
}

/* ---- Reviews and surveys ---- */

static allfold_status after_survey(optimiser *self) {
    trend_note_survey(&self->trend, self->words[0], self->changes.length > 0);
    return run_call(self);
}

static void announce(const optimiser *self) {
    const executor *runner = self->runner;
    bool is_about_links = self->played_kinds == 0;
    event_report(self->job, ALLFOLD_EVENT_OPTIMISED, -1, "%s", self->changes.chars);
    if (runner->links->rank == 0)
        log_write(runner->log, is_about_links ? LOG_WARN : LOG_INFO, "optimiser, at call #%u: %s",
                  watch_call_number(self->call.signature.sequence), self->changes.chars);
}

allfold_status optimiser_end_survey(optimiser *self) {
    TRY(optimiser_reserve(self, 0));
    if (self->changes.length > 0)
        announce(self);
    self->words[0] = (uint64_t)(clock_now() - self->survey_started);
    return optimiser_share(self, 1, after_survey);
}

static allfold_status after_review(optimiser *self) {
    if (!trend_hear(&self->trend, self->words) && !self->is_asked)
        return run_call(self);
    self->is_asked = false;
    self->survey_started = clock_now();
    self->changes = (text){0};
    self->played_kinds = 0;
    return optimiser_probe_links(self);
}

allfold_status optimiser_start(optimiser *self, const task *work) {
    self->call = *work;
    bool is_due = self->runner->choices->optimises && trend_wants_review(&self->trend) &&
                  measure(self, work) >= LEAST_BYTES;
    if (!is_due && !self->is_asked)
        return run_call(self);
    if (!self->is_asked)
        self->has_service = offer_is_made(work->named);
    trend_tell(&self->trend, self->words);
    return optimiser_share(self, TREND_WORDS, after_review);
}

run_state optimiser_go_on(optimiser *self) {
    self->took = (uint64_t)(clock_now() - self->started);
    if (self->next) {
        allfold_status status = self->next(self);
        return status == ALLFOLD_OK ? RUN_MOVED : executor_fail(self->runner, status);
    }
    if (self->counted)
        trend_time(&self->trend, self->counted, self->took);
    return RUN_DONE;
}

void optimiser_ask(optimiser *self, bool has_service) {
    self->is_asked = true;
    self->has_service = has_service;
}

void optimiser_report(const optimiser *self, allfold_optimise_report *report) {
    report->changed = self->changes.length > 0;
    report->slow_links = self->lesson.slow.count;
    snprintf(report->changes, sizeof report->changes, "%.*s", (int)sizeof report->changes - 1,
             self->changes.chars);
}

/* ---- Its life ---- */

allfold_status optimiser_create(executor *runner, const job *membership, optimiser **made) {
    const fabric *stated = runner->choices->fabric;
    optimiser *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    self->runner = runner;
    self->job = membership;
    self->words =
        calloc(TREND_WORDS + (size_t)stated->group_counts[ALLFOLD_LEVEL_HOST], sizeof *self->words);
    slow_read(stated, &self->lesson.slow);
    allfold_status status = !self->words                  ? error_no_memory()
                            : self->lesson.slow.count > 0 ? optimiser_apply(self)
                                                          : ALLFOLD_OK;
    if (status == ALLFOLD_OK)
        *made = self;
    else
        optimiser_destroy(self);
    return status;
}

void optimiser_destroy(optimiser *self) {
    if (!self)
        return;
    optimiser_reserve(self, 0);
    soundings_close(&self->links);
    free(self->words);
    free(self);
}
