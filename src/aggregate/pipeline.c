/* The life of a pipeline: its making, its timers and its end. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "aggregate/pipeline_state.h"
#include "control/protocol.h"
#include "net/descriptor.h"
#include "net/socket.h"

/* A rank may be stopped or starved for a while; an aggregator has no such excuse. */
enum { MEMBERS_TIMEOUTS = 10, IDLE_CHECKS = 3 };

#define LONGEST_LINGER (5 * SECOND)

/* What is read from all lines in one round. Half of it is a tenth slower, and more gains nothing.
 */
#define ROUND_BYTES (4 * MIB)

int pipeline_count_lines(const pipeline_terms *terms) {
    return (int)divide_up(terms->members, terms->per_line);
}

static int count_lower(const pipeline_terms *terms) {
    if (terms->per_line == 1)
        return 0;
    return pipeline_count_lines(terms) - (terms->members % terms->per_line == 1);
}

/* For each row: a block for each line, and one for what is made of them. */
static size_t count_narrow(const pipeline_terms *terms) {
    return (size_t)pipeline_count_lines(terms) - (size_t)count_lower(terms) + 1;
}

static size_t count_wide(const pipeline_terms *terms) {
    return (size_t)count_lower(terms) + terms->has_parent;
}

static size_t count_guesses(const pipeline_terms *terms) {
    size_t fragments = ROUND_BYTES / terms->payload / (size_t)pipeline_count_lines(terms);
    fragments = MIN(MIN(fragments, terms->most_depth / 4), (size_t)terms->poll_batch);
    return MIN(MAX(fragments, 1) - 1, PIPELINE_MOST_GUESSES);
}

static size_t wide_payload(const pipeline_terms *terms) {
    return count_wide(terms) > 0 ? (size_t)COMBINER_MOST_GROWTH * terms->payload : 0;
}

size_t pipeline_row_bytes(const pipeline_terms *terms) {
    return count_narrow(terms) * pool_stride(terms->payload) +
           count_wide(terms) * pool_stride(wide_payload(terms));
}

size_t pipeline_base_bytes(const pipeline_terms *terms) {
    size_t lines = (size_t)pipeline_count_lines(terms) + terms->has_parent;
    size_t room = MAX(terms->slots, terms->most_depth);
    return sizeof(pipeline) + lines * sizeof(pipeline_line) +
           room * (lines * sizeof(pipeline_slot) + sizeof(pipeline_row)) +
           count_guesses(terms) * (pool_stride(terms->payload) + pool_stride(wide_payload(terms)));
}

static allfold_status set_aside(pipeline *self) {
    const pipeline_terms *terms = &self->terms;
    self->lines = calloc((size_t)self->count, sizeof *self->lines);
    self->slots = calloc((size_t)self->count * self->room, sizeof *self->slots);
    self->rows = calloc(self->room, sizeof *self->rows);
    if (!self->lines || !self->slots || !self->rows)
        return error_no_memory();
    TRY(combiner_open(&self->combiner, self->members));
    TRY(pool_open(&self->narrow, terms->payload, self->room * count_narrow(terms) + self->guesses));
    return pool_open(&self->wide, wide_payload(terms),
                     self->room * count_wide(terms) + self->guesses);
}

allfold_status pipeline_create(const pipeline_terms *terms, pipeline_desk *desk, pipeline **made) {
    pipeline *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    self->terms = *terms;
    self->desk = desk;
    self->members = self->missing = self->at_least_mark = pipeline_count_lines(terms);
    self->count = self->members + terms->has_parent;
    self->room = MAX(terms->slots, terms->most_depth);
    self->guesses = (uint32_t)count_guesses(terms);
    self->leased = terms->slots;
    self->deepest = terms->grant.depth;
    self->advised = self->parent_grant = terms->grant;
    self->parent_grant.depth = MAX(terms->parent_depth, terms->grant.depth);
    self->streamed_at = self->asked_at = -NEVER;
    allfold_status status = set_aside(self);
    if (status != ALLFOLD_OK) {
        pipeline_destroy(self);
        return status;
    }
    for (int i = 0; i < self->count; i++)
        self->lines[i] = (pipeline_line){.pipeline = self,
                                         .fd = -1,
                                         .is_lower = i < count_lower(terms),
                                         .is_parent = i == self->members,
                                         .slots = self->slots + (size_t)i * self->room};
    self->parent = terms->has_parent ? &self->lines[self->members] : NULL;
    *made = self;
    return ALLFOLD_OK;
}

void pipeline_close_line(pipeline_line *line) {
    if (line->fd < 0)
        return;
    descriptor_close(line->fd);
    line->fd = -1;
    line->is_shut = true;
    line->pipeline->open--;
}

static void close_lines(pipeline *self) {
    for (int i = 0; self->open > 0; i++)
        pipeline_close_line(&self->lines[i]);
}

void pipeline_destroy(pipeline *self) {
    close_lines(self);
    pool_close(&self->wide);
    pool_close(&self->narrow);
    combiner_close(&self->combiner);
    free(self->rows);
    free(self->slots);
    free(self->lines);
    free(self);
}

void pipeline_connect(pipeline *self, int index, int fd) {
    struct tcp_info state = {0};
    socklen_t length = sizeof state;
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &state, &length);
    self->round_trip = MAX(self->round_trip, state.tcpi_rtt * MICROSECOND);
    socket_allow_bursts(fd);
    self->lines[index].fd = fd;
    self->open++;
}

void pipeline_start(pipeline *self, int epoll, const int64_t *now) {
    self->epoll = epoll;
    self->now = now;
    self->busy_at = self->paced_at = *now;
    for (int i = 0; i < self->count; i++) {
        pipeline_line *line = &self->lines[i];
        struct epoll_event event = {.events = EPOLLIN, .data.ptr = line};
        line->heard_at = line->told_at = *now;
        if (epoll_ctl(epoll, EPOLL_CTL_ADD, line->fd, &event) != 0)
            pipeline_end(self, AGG_CAUSE_OTHER, "it cannot wait for a connection: %m");
    }
}

void pipeline_end(pipeline *self, agg_cause cause, const char *format, ...) {
    if (self->has_ended)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->reason.text, sizeof self->reason.text, format, arguments);
    va_end(arguments);
    protocol_clean(self->reason.text, sizeof self->reason.text);
    self->reason.cause = cause;
    self->has_ended = self->has_news = true;
    self->ended_at = *self->now;
    self->desk->ended(self->desk, &self->reason);
}

bool pipeline_is_finished(const pipeline *self) {
    return self->open == 0;
}

/* What the others have sent may still make results, or be the goodbye that explains the loss. */
static void lose(pipeline_line *line) {
    pipeline *self = line->pipeline;
    pipeline_close_line(line);
    for (int i = 0; i < self->count && !self->has_ended; i++)
        if (self->lines[i].fd >= 0)
            pipeline_read(&self->lines[i], true);
    pipeline_end(self, AGG_CAUSE_DROPPED, "%s has hung up",
                 line->is_parent  ? "a higher aggregator"
                 : line->is_lower ? "a lower aggregator"
                                  : "a member");
}

bool pipeline_serve(pipeline_line *line, uint32_t events) {
    pipeline *self = line->pipeline;
    if (line->fd >= 0 && (events & EPOLLOUT))
        pipeline_write(line);
    if (line->fd >= 0 && (events & ~EPOLLOUT) && !pipeline_read(line, false))
        lose(line);
    return pipeline_advance_lazily(self);
}

void pipeline_announce_drain(pipeline *self) {
    if (self->is_draining)
        return;
    self->is_draining = self->has_news = true;
    self->busy_at = *self->now;
    for (int i = 0; i < self->count; i++)
        self->lines[i].owes_draining = true;
}

bool pipeline_is_empty(const pipeline *self) {
    for (int i = 0; i < self->members; i++)
        if (self->lines[i].heard != self->lines[i].told || self->lines[i].body)
            return false;
    return true;
}

static bool is_idle(const pipeline *self) {
    return *self->now - self->busy_at > IDLE_CHECKS * self->terms.check_interval &&
           pipeline_is_empty(self);
}

static void obey(pipeline *self) {
    pipeline_order order = self->desk->order;
    if (order == PIPELINE_DRAIN)
        pipeline_announce_drain(self);
    if (order == PIPELINE_END_REPLACED)
        pipeline_end(self, AGG_CAUSE_DROPPED, "a member has joined anew");
    else if (order == PIPELINE_END_DRAINED || (order == PIPELINE_DRAIN && is_idle(self)))
        pipeline_end(self, AGG_CAUSE_DRAINED, "it is shutting down");
}

static void check_line(pipeline *self, pipeline_line *line) {
    bool is_member = !line->is_lower && !line->is_parent;
    int64_t silence = *self->now - line->heard_at;
    if (silence / (is_member ? MEMBERS_TIMEOUTS : 1) > self->terms.timeout)
        pipeline_end(self, AGG_CAUSE_DROPPED, "%s has been silent for %.1f s",
                     is_member ? "a member" : "another aggregator", clock_seconds(silence));
    /* Members must notice a silent root, so a lower aggregator only passes signs of life on. */
    bool may_beat = !self->parent || line->is_parent || self->parent->heard_at > line->told_at;
    if (may_beat && *self->now - line->told_at + PIPELINE_TICK >= self->terms.beat_interval)
        line->owes_beat = self->has_news = true;
}

bool pipeline_tick(pipeline *self) {
    if (!self->has_ended) {
        obey(self);
        pipeline_review_grant(self);
        for (int i = 0; i < self->count; i++)
            check_line(self, &self->lines[i]);
    } else if (*self->now - self->ended_at > MIN(self->terms.timeout, LONGEST_LINGER)) {
        close_lines(self);
    }
    return pipeline_advance(self);
}
