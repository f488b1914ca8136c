/* Swaps descriptors of memory between the ranks of a host, over proven Unix connections. */
#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/util.h"
#include "control/overlay/overlay.h"
#include "control/vote/witness.h"
#include "control/watch/watch_state.h"
#include "net/rights.h"
#include "net/socket.h"

typedef struct swap swap;

/* What each end sends, in this order. It has no descriptor for a heap that is not shared. */
enum { ITEM_RECORD, ITEM_HEAP, ITEMS };

/* One pair's exchange. The higher rank dials. */
typedef struct trade {
    swap *swap;
    int peer;
    dial attempt;
    int64_t retry_at;
    loop_source source; /* the proven connection, or -1 */
    int sent, received; /* items */
    job_share theirs;
} trade;

struct swap {
    job *job;
    const bool *chosen;
    job_share mine;
    int record;
    gate gate;
    trade *trades;
    int count;
};

static bool is_done(const trade *self) {
    return (self->sent == ITEMS && self->received == ITEMS) || self->theirs.cause != 0;
}

static void hang_up(trade *self) {
    loop_ignore(&self->source);
    descriptor_close(self->source.fd);
    self->source.fd = -1;
}

/* A trade that cannot be made is no failure of the job. If the peer has died, the overlay says so.
 */
static void note_error(trade *self, int cause) {
    if (cause == EAGAIN || cause == EINTR || cause == ETOOMANYREFS)
        return;
    hang_up(self);
    errno = cause;
    if (socket_is_exhausted(cause))
        verdict_confess(self->swap->job->watch, socket_error("share memory with a neighbour"));
    descriptor_close(self->theirs.fd);
    self->theirs = (job_share){.fd = -1, .cause = cause};
    /* The peer waits until it hears this rank's answer, which no relay may bring meanwhile. */
    bond_reach(self->swap->job, self->peer);
}

static int send_item(const trade *self) {
    const swap *work = self->swap;
    if (self->sent == ITEM_RECORD)
        return rights_send(self->source.fd, work->record, 0);
    return rights_send(self->source.fd, work->chosen[self->peer] ? work->mine.fd : -1,
                       work->mine.offset);
}

static int receive_item(trade *self) {
    job_share got = {.fd = -1};
    int cause = rights_receive(self->source.fd, &got.fd, &got.offset);
    if (self->received == ITEM_HEAP && self->swap->chosen[self->peer]) {
        self->theirs = got;
        return cause;
    }
    if (self->received == ITEM_RECORD)
        witness_meet(self->swap->job->overlay, self->peer, got.fd);
    descriptor_close(got.fd);
    return cause;
}

/* ETOOMANYREFS passes, as peers take the descriptors that are in flight. */
static void exchange(loop_source *source) {
    trade *self = CONTAINER_OF(source, trade, source);
    int cause = 0;
    while (self->sent < ITEMS && (cause = send_item(self)) == 0)
        self->sent++;
    if (cause == 0 || cause == EAGAIN || cause == ETOOMANYREFS)
        while (self->received < ITEMS && (cause = receive_item(self)) == 0)
            self->received++;
    if (is_done(self))
        hang_up(self);
    else if (cause != 0)
        note_error(self, cause);
}

static void begin(trade *self, channel *line) {
    self->source.fd = channel_release(line);
    if (loop_listen(&self->source, false))
        exchange(&self->source);
    else
        note_error(self, errno);
}

static void dialled(dial *attempt, dial_outcome outcome, channel *line) {
    trade *self = CONTAINER_OF(attempt, trade, attempt);
    self->retry_at = loop_now() + LOOP_TICK;
    if (line)
        begin(self, line);
    else if (socket_is_exhausted(attempt->cause) || attempt->cause == EPERM ||
             attempt->cause == EACCES)
        note_error(self, attempt->cause);
    else if (outcome != DIAL_BROKEN && outcome != DIAL_DECLINED)
        note_error(self, ECONNREFUSED);
}

static bool is_idle(const trade *self) {
    return !self->attempt.line && self->source.fd < 0 && !self->sent && !self->received &&
           !is_done(self);
}

static trade *find_trade(gate *door, const frame *body) {
    swap *self = CONTAINER_OF(door, swap, gate);
    greeting given;
    if (!frame_unpack(body, &given, sizeof given) || given.purpose != PURPOSE_SHARES ||
        given.to != self->job->rank || given.from <= given.to)
        return NULL;
    for (trade *each = self->trades; each < self->trades + self->count; each++)
        if (each->peer == given.from && is_idle(each))
            return each;
    return NULL;
}

static bool judge(gate *door, const frame *body) {
    return find_trade(door, body) != NULL;
}

static void admit(gate *door, const frame *body, channel *line) {
    trade *found = find_trade(door, body);
    if (found)
        begin(found, line);
    else
        channel_close(line);
}

static void advance(trade *self) {
    job *owner = self->swap->job;
    if (self->source.fd >= 0 && self->sent < ITEMS)
        exchange(&self->source);
    if (is_idle(self) && departure_find(owner->watch, self->peer)) {
        verdict_reach(owner->watch, ALLFOLD_ERR_PEER_LOST, "%s left during start-up",
                      job_rank_name(owner, self->peer).chars);
    } else if (is_idle(self) && roll_has_answer(owner, ROLL_PROBES, self->peer)) {
        note_error(self, ECONNREFUSED); /* it has given up on this rank */
    } else if (is_idle(self) && self->peer < owner->rank && loop_now() >= self->retry_at) {
        greeting sent = {.from = owner->rank, .to = self->peer, .purpose = PURPOSE_SHARES};
        int fd = socket_dial_local(owner->overlay->endpoints[self->peer].locator.local_name);
        dial_start(&self->attempt, fd, &sent, sizeof sent);
    }
}

/* Returns a rank that is still awaited, or -1. */
static int advance_all(swap *self) {
    int awaited = -1;
    allfold_status status = gate_tick(&self->gate);
    if (status != ALLFOLD_OK)
        verdict_confess(self->job->watch, status);
    for (trade *each = self->trades; each < self->trades + self->count; each++) {
        if (!is_done(each))
            advance(each);
        if (!is_done(each) && awaited < 0)
            awaited = each->peer;
    }
    return awaited;
}

static allfold_status run(swap *self) {
    job *owner = self->job;
    int64_t start = loop_now(), timeout = owner->overlay->values->of[SETTING_TIMEOUT].number;
    bool warned = false;
    TRY(gate_open(&self->gate, owner->overlay->local_listener));
    for (int peer; (peer = advance_all(self)) >= 0; verdict_wait(owner->watch)) {
        TRY(verdict_ends_start_up(owner->watch));
        if (!warned && loop_now() - start >= protocol_warning_time(timeout)) {
            warned = true;
            log_write(&owner->overlay->log, LOG_WARN,
                      "start-up is waiting for %s to share its memory",
                      job_rank_name(owner, peer).chars);
        }
        if (loop_now() - start >= timeout)
            verdict_reach(owner->watch, ALLFOLD_ERR_TIMEOUT,
                          "start-up timed out after %g s (ALLFOLD_TIMEOUT): %s never shared its "
                          "memory",
                          clock_seconds(timeout), job_rank_name(owner, peer).chars);
    }
    return ALLFOLD_OK;
}

static bool is_near(const job *owner, int peer) {
    return peer != owner->rank && owner->members[peer].host == owner->members[owner->rank].host;
}

static allfold_status prepare(swap *self) {
    job *owner = self->job;
    size_t count = 0;
    for (int peer = 0; peer < owner->size; peer++)
        count += is_near(owner, peer);
    if (count > 0 && !(self->trades = calloc(count, sizeof *self->trades)))
        return error_no_memory();
    for (int peer = 0; peer < owner->size && (size_t)self->count < count; peer++)
        if (is_near(owner, peer))
            self->trades[self->count++] =
                (trade){.swap = self,
                        .peer = peer,
                        .attempt = {.key = &owner->overlay->key, .done = dialled},
                        .source = {-1, exchange},
                        .theirs = {.fd = -1}};
    return ALLFOLD_OK;
}

allfold_status job_swap_shares(job *self, const bool *chosen, job_share mine, job_share *theirs) {
    swap work = {.job = self, .chosen = chosen, .mine = mine};
    work.gate = (gate){.key = &self->overlay->key, .judge = judge, .admit = admit};
    TRY(prepare(&work));
    if (!work.trades)
        return ALLFOLD_OK;
    loop_lock();
    work.record = witness_open(self->overlay);
    allfold_status status = run(&work);
    if (status == ALLFOLD_OK && self->watch->failure.status == ALLFOLD_ERR_SYSTEM)
        status = watch_status(self->watch);
    gate_close(&work.gate);
    descriptor_close(work.record);
    for (trade *each = work.trades; each < work.trades + work.count; each++) {
        dial_cancel(&each->attempt);
        hang_up(each);
        if (status == ALLFOLD_OK)
            theirs[each->peer] = each->theirs;
        else
            descriptor_close(each->theirs.fd);
    }
    loop_unlock();
    free(work.trades);
    return status;
}
