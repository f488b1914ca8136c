/* Reads a line's packets, none of which is trusted. Large bodies land where they are combined. */
#include <errno.h>

#include <sys/socket.h>

#include "aggregate/pipeline_state.h"

/* Small packets come several to a read, and are copied out. */
enum { SPILL_BYTES = 8192 };

static const char *fault_of_fragment(const pipeline_line *line, const agg_header *got) {
    const pipeline_terms *terms = &line->pipeline->terms;
    if (got->bytes > terms->payload * (line->is_lower ? COMBINER_MOST_GROWTH : 1))
        return "a fragment that is longer than ALLFOLD_AGG_PAYLOAD";
    if (line->heard - line->told >=
        (got->streams ? line->pipeline->deepest : terms->grant.operations))
        return "more fragments than it has credits";
    return got->number < line->least_number || got->number == UINT64_MAX ? "a fragment out of order"
                                                                         : NULL;
}

static const char *fault_of_result(const pipeline_line *line, const agg_header *got) {
    bool is_due = line->heard < line->told && got->bytes <= line->pipeline->terms.payload &&
                  got->number == pipeline_slot_of(line, line->heard)->header.number;
    return is_due ? NULL : "a result that is not due";
}

/* Aggregators tell each other of a drain or an end in both directions. */
static bool is_notice(const pipeline_line *line, const agg_header *got) {
    bool is_aggregator = line->is_lower || line->is_parent;
    switch (got->kind) {
    case AGG_BEAT:
        return got->bytes == 0;
    case AGG_BYE:
    case AGG_YIELD:
        return got->bytes == 0 && !line->is_parent;
    case AGG_GRANT:
        return got->bytes == sizeof(agg_grant) && line->is_parent;
    case AGG_DRAINING:
        return got->bytes == 0 && is_aggregator;
    case AGG_ENDED:
        return got->bytes == sizeof(agg_reason) && is_aggregator;
    default:
        return false;
    }
}

static bool is_of_row(const pipeline_line *line) {
    return line->in.header.kind == (line->is_parent ? AGG_RESULT : AGG_FRAGMENT);
}

static pool *pool_of(const pipeline_line *line) {
    return line->is_lower ? &line->pipeline->wide : &line->pipeline->narrow;
}

static void start_body(pipeline_line *line) {
    pipeline *self = line->pipeline;
    const agg_header *got = &line->in.header;
    const char *fault;
    if (is_of_row(line))
        fault = line->is_parent ? fault_of_result(line, got) : fault_of_fragment(line, got);
    else
        fault = is_notice(line, got) ? NULL : "a packet that makes no sense";
    if (fault)
        pipeline_end(self, AGG_CAUSE_OTHER, "%s has sent %s",
                     line->is_parent ? "a higher aggregator" : "a member", fault);
    else if (got->kind == AGG_FRAGMENT && got->streams &&
             !pipeline_lease_for(self, line->heard - line->told + 1))
        pipeline_end(self, AGG_CAUSE_QUOTA,
                     "others have taken its memory while the group was idle");
    else if (got->bytes > 0 && is_of_row(line))
        line->body = pool_take(pool_of(line));
    else if (got->bytes > 0)
        line->body = &line->in.reason;
}

static void take_row_part(pipeline_line *line) {
    pipeline *self = line->pipeline;
    if (line->is_parent) {
        pipeline_row_of(self, line->heard)->block = line->body;
        pipeline_publish(self, &line->in.header);
    } else {
        *pipeline_slot_of(line, line->heard) = (pipeline_slot){line->in.header, line->body};
        line->least_number = line->in.header.number + 1;
        self->missing -= line->heard == self->combined;
    }
    line->heard++;
    self->busy_at = *self->now;
}

static void take_end(pipeline *self, agg_cause cause, uint64_t mark, const char *why) {
    if (cause == AGG_CAUSE_LEFT)
        self->least_mark = self->down_mark = mark;
    pipeline_end(self, cause, "%.*s", AGG_TEXT_BYTES - 1, why);
}

static void take_grant(pipeline *self, const agg_grant *grant) {
    self->parent_grant = (agg_grant){0, MAX(grant->depth, 1), grant->may_stream != 0};
    pipeline_advise(self);
}

static void take_yield(pipeline *self) {
    if (self->parent)
        self->parent->owes_yield = self->has_news = true;
    else
        arbiter_yield(self->desk->arbiter, self->desk->job);
}

static void take_packet(pipeline_line *line) {
    pipeline *self = line->pipeline;
    const pipeline_notice *got = &line->in;
    pipeline_note_mark(line, got->header.mark);
    if (is_of_row(line))
        take_row_part(line);
    else if (got->header.kind == AGG_BYE)
        take_end(self, AGG_CAUSE_LEFT, got->header.mark, "a member has left");
    else if (got->header.kind == AGG_ENDED)
        take_end(self, MIN(got->reason.cause, AGG_CAUSE_OTHER), got->header.mark, got->reason.text);
    else if (got->header.kind == AGG_DRAINING)
        pipeline_announce_drain(self);
    else if (got->header.kind == AGG_GRANT)
        take_grant(self, &got->grant);
    else if (got->header.kind == AGG_YIELD)
        take_yield(self);
    line->streak = got->header.bytes == line->streak_bytes ? MIN(line->streak + 1, self->guesses)
                                                           : line->streak / 2;
    line->streak_bytes = got->header.bytes;
    line->body = NULL;
    line->filled = 0;
}

/* Where the next bytes belong: the rest of the header, or of the body. */
static struct iovec find_gap(pipeline_line *line) {
    if (!line->body)
        return (struct iovec){(char *)&line->in.header + line->filled,
                              sizeof(agg_header) - line->filled};
    size_t done = line->filled - sizeof(agg_header);
    return (struct iovec){(char *)line->body + done, line->in.header.bytes - done};
}

static void note_filled(pipeline_line *line, size_t bytes) {
    line->filled += bytes;
    if (!line->body && line->filled == sizeof(agg_header))
        start_body(line);
    if (!line->pipeline->has_ended && line->filled == sizeof(agg_header) + line->in.header.bytes)
        take_packet(line);
}

static void take_spill(pipeline_line *line, const char *spill, size_t bytes) {
    while (bytes > 0 && !line->pipeline->has_ended) {
        struct iovec gap = find_gap(line);
        size_t part = MIN(bytes, gap.iov_len);
        memcpy(gap.iov_base, spill, part);
        note_filled(line, part);
        spill += part;
        bytes -= part;
    }
}

/* Where a read goes. A system call for each fragment would cost more than combining it, so during
 * a row of equal ones it is guessed where the next headers and bodies lie. */
typedef struct landing {
    struct iovec
        parts[2 + 2 * PIPELINE_MOST_GUESSES]; /* bodies and what lies between them, in turn */
    size_t count, bytes;
    char spill[SPILL_BYTES];
} landing;

static void add_part(landing *plan, void *start, size_t bytes) {
    plan->parts[plan->count++] = (struct iovec){start, bytes};
    plan->bytes += bytes;
}

/* After the end all is thrown away: closing a socket with unread bytes would reset it, and destroy
 * results that are on their way. */
static void plan_landing(pipeline_line *line, landing *plan) {
    const size_t head = sizeof(agg_header), bytes = line->in.header.bytes;
    bool is_in_body = line->body && !line->pipeline->has_ended,
         is_large = is_in_body && bytes > SPILL_BYTES;
    struct iovec gap = is_in_body ? find_gap(line) : (struct iovec){NULL, 0};
    plan->count = plan->bytes = 0;
    add_part(plan, gap.iov_base, gap.iov_len);
    add_part(plan, plan->spill, is_large ? head : sizeof plan->spill);
    for (size_t i = 1; is_large && bytes == line->streak_bytes && i <= line->streak; i++) {
        add_part(plan, pool_take(pool_of(line)), bytes);
        add_part(plan, plan->spill + i * head, head);
    }
}

/* A right guess makes the block the body. After a wrong one its bytes are copied to their places.
 */
static void take_guess(pipeline_line *line, struct iovec block, size_t landed) {
    bool is_right = !line->pipeline->has_ended && line->filled == sizeof(agg_header) &&
                    line->in.header.bytes == block.iov_len;
    if (is_right) {
        pool_give(pool_of(line), line->body);
        line->body = block.iov_base;
        note_filled(line, landed);
    } else {
        take_spill(line, block.iov_base, landed);
        pool_give(pool_of(line), block.iov_base);
    }
}

static void take_landing(pipeline_line *line, const landing *plan, size_t got) {
    size_t used = 0;
    for (size_t left = got; used < plan->count && left > 0; used++) {
        size_t landed = MIN(left, plan->parts[used].iov_len);
        if (used % 2 == 1)
            take_spill(line, plan->parts[used].iov_base, landed);
        else if (used > 0)
            take_guess(line, plan->parts[used], landed);
        else if (landed > 0)
            note_filled(line, landed);
        left -= landed;
    }
    /* The last first, so that the pool keeps its order. */
    for (size_t i = plan->count - 2; i >= MAX(used, 2); i -= 2)
        pool_give(pool_of(line), plan->parts[i].iov_base);
}

/* Returns 0 or an errno, and sets whether more may be there. */
static int read_once(pipeline_line *line, bool *is_full) {
    landing plan;
    plan_landing(line, &plan);
    struct msghdr message = {.msg_iov = plan.parts, .msg_iovlen = plan.count};
    ssize_t got = plan.parts->iov_len ? recvmsg(line->fd, &message, 0)
                                      : recv(line->fd, plan.spill, sizeof plan.spill, 0);
    int cause = got > 0 ? 0 : got == 0 ? ECONNRESET : errno;
    take_landing(line, &plan, (size_t)MAX(got, 0));
    *is_full = got == (ssize_t)plan.bytes;
    line->is_flowing = *is_full && line->body && line->in.header.bytes > SPILL_BYTES;
    if (got > 0) {
        line->heard_at = *line->pipeline->now;
        pipeline_count(&line->pipeline->desk->received, (uint64_t)got);
    }
    return cause;
}

bool pipeline_read(pipeline_line *line, bool takes_all) {
    const pipeline *self = line->pipeline;
    uint64_t before = line->heard;
    bool is_full = true;
    for (int reads = takes_all ? 2 * (int)self->room : self->terms.poll_batch; is_full && reads > 0;
         reads--) {
        int cause = read_once(line, &is_full);
        if (cause != 0)
            return cause == EAGAIN || cause == EINTR;
        if (!takes_all && line->is_flowing && line->heard - before > self->guesses)
            break;
    }
    return true;
}
