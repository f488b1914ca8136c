/* Reads the kernel's bookmarks from the control thread, finds what is wrong, and words it. No other
 * host thread need be there, as none is when a graph is replayed. */
#include <inttypes.h>

#include "exec/gpu/messages/messenger.h"

/* Of a longer gap, the process was stopped. */
#define LONGEST_GAP (250 * MILLISECOND)
#define STALL_TIME (100 * MILLISECOND)

static void add_size(text *out, const wrapper *label) {
    const char *type = allfold_dtype_name(label->dtype);
    text_add(out, "%" PRIu64 " x %s with tag %u", label->count, type ? type : "?", label->tag);
}

/* Such as "recv of 8 x f32 with tag 3 from rank 1 (node-b, pid 4711)". */
static text title_of(const gpu *owner, int peer, bool receives, const wrapper *label) {
    text out = {0};
    text_add(&out, "%s of ", receives ? "recv" : "send");
    add_size(&out, label);
    text_add(&out, " %s %s", receives ? "from" : "to", job_rank_name(owner->comm.job, peer).chars);
    return out;
}

text vigil_tell_mismatch(const gpu *owner, int peer, const wrapper *wanted, const wrapper *sent) {
    text out = title_of(owner, peer, true, wanted);
    text_add(&out, ", which sent ");
    add_size(&out, sent);
    if (wanted->tag != sent->tag)
        text_add(&out, "; on CUDA memory, messages match in the order of their calls");
    return out;
}

static wrapper read_wrapper(const wrapper *shared) {
    return (wrapper){word_read(&shared->count), word_read(&shared->tag), word_read(&shared->dtype)};
}

/* The open share of a pair that matters most. */
typedef struct suspect {
    bookmark mark;
    bool receives;
} suspect;

static bool matters_more(const bookmark *a, const bookmark *b) {
    return a->state != b->state ? a->state > b->state : a->timeout < b->timeout;
}

/* Returns how far the pair has ever moved. */
static uint64_t read_marks(const pair *with, suspect *found) {
    uint64_t moved = 0;
    for (int receives = 1; receives >= 0; receives--)
        for (int channel = 0; channel < PAIR_CHANNELS; channel++) {
            const bookmark *kept = &pair_get_page(with)->marks[receives][channel];
            bookmark mark = {.state = word_read(&kept->state)};
            mark.timeout = word_read(&kept->timeout);
            moved += word_read(&kept->position);
            if (mark.state == MARK_IDLE || !matters_more(&mark, &found->mark))
                continue;
            mark.done = word_read(&kept->done);
            mark.mine = read_wrapper(&kept->mine);
            mark.theirs = read_wrapper(&kept->theirs);
            *found = (suspect){mark, receives};
        }
    return moved;
}

static text explain(const pair *with, const suspect *stalled) {
    text out = {0};
    if (!stalled->receives)
        text_add(&out, "rank %d has not received it", with->peer);
    else if (stalled->mark.done > 0)
        text_add(&out, "rank %d has stopped in the middle of it", with->peer);
    else
        text_add(&out, "no such send has come on CUDA memory");
    return out;
}

static allfold_status judge(const messenger *self, pair *with, const suspect *stalled) {
    const gpu *owner = self->owner;
    const bookmark *mark = &stalled->mark;
    if (mark->state == MARK_MISMATCHED)
        return error_set(ALLFOLD_ERR_MISMATCH, "%s",
                         vigil_tell_mismatch(owner, with->peer, &mark->mine, &mark->theirs).chars);
    text title = title_of(owner, with->peer, stalled->receives, &mark->mine);
    if (mark->state == MARK_DESERTED)
        return error_set(ALLFOLD_ERR_PEER_LOST, "%s, which has left", title.chars);
    int64_t timeout = (int64_t)mark->timeout;
    if (!with->has_warned && with->quiet_for >= protocol_warning_time(timeout)) {
        with->has_warned = true;
        log_write(owner->comm.log, LOG_WARN, "%s has made no progress for %.1f s: %s", title.chars,
                  clock_seconds(with->quiet_for), explain(with, stalled).chars);
    }
    if (with->quiet_for < timeout)
        return ALLFOLD_OK;
    return error_set(ALLFOLD_ERR_TIMEOUT, "%s timed out after %g s without progress: %s",
                     title.chars, clock_seconds(timeout), explain(with, stalled).chars);
}

/* Messages to one peer wait behind each other, so any traffic with it is progress for them all.
 * Only the kernel can tell whether a peer that has left did enough; the mail tells for the relay.
 */
static allfold_status visit(const messenger *self, pair *with, int64_t elapsed) {
    suspect stalled = {.mark.state = MARK_IDLE};
    uint64_t moved = read_marks(with, &stalled);
    bool is_open = stalled.mark.state != MARK_IDLE;
    bool is_quiet = is_open && with->was_open && moved == with->moved;
    with->moved = moved;
    with->was_open = is_open;
    with->quiet_for = is_quiet ? with->quiet_for + elapsed : 0;
    with->has_warned &= is_quiet;
    if (with->quiet_for >= STALL_TIME && with->way != WAY_RELAYED &&
        job_await_locked(self->owner->comm.job, with->peer)) {
        word_write(&pair_get_page(with)->has_left, 1);
        messenger_ring(self);
    }
    return is_open ? judge(self, with, &stalled) : ALLFOLD_OK;
}

/* An attempt that clears the bell after this sees the failure, and leaves nothing to wait for. */
void vigil_release(const messenger *self) {
    word_write(&self->owner->seat->failed, 1);
    messenger_ring(self);
}

static void sound_alarm(watch_observer *observer) {
    vigil_release(CONTAINER_OF(observer, messenger, observer));
}

/* Messages have no sequence numbers, so to the watch no call is ever pending. */
static bool sample(watch_observer *observer, watch_sample *out) {
    messenger *self = CONTAINER_OF(observer, messenger, observer);
    const gpu_context *comm = &self->owner->comm;
    if (watch_failed(comm->watch)) {
        vigil_release(self);
        return false;
    }
    int64_t now = clock_now(), elapsed = MIN(now - self->sampled_at, LONGEST_GAP);
    self->sampled_at = now;
    for (pair *each = self->ready; each && !out->verdict; each = each->next) {
        allfold_status status = visit(self, each, elapsed);
        if (status != ALLFOLD_OK) {
            error_format("%s: %s", job_rank_name(comm->job, comm->rank).chars,
                         allfold_last_error());
            failure_keep(&self->verdict, status);
            out->verdict = &self->verdict;
        }
    }
    return false;
}

void vigil_start(messenger *self) {
    self->observer = (watch_observer){.sample = sample, .alarm = sound_alarm};
    watch_attach(self->owner->comm.watch, &self->observer);
}
