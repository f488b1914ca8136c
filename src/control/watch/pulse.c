/* Finds out why a neighbour is silent: it is dead, stopped, cut off, or waits for a core. */
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/process.h"
#include "base/util.h"
#include "control/connect/contact.h"
#include "control/overlay/overlay.h"
#include "control/watch/health.h"

/* A silence is examined once it has lasted a third of its limit, but within these bounds. */
#define LEAST_PATIENCE (200 * MILLISECOND)
#define MOST_PATIENCE (3 * SECOND)

/* A tick that comes so late shows that this process was itself starved, or stopped. */
#define LATE (3 * LOOP_TICK)

static vitals *vitals_of(const contact *other) {
    return &other->overlay->endpoints[other->peer].vitals;
}

int64_t pulse_silent_since(const contact *other) {
    return other->heard_at ? MAX(other->heard_at, vitals_of(other)->excused_at) : 0;
}

bool pulse_vouches(const contact *other, int64_t since) {
    return vitals_of(other)->seen == CONDITION_STARVED && vitals_of(other)->excused_at > since;
}

/* ---- Whether /proc shows a neighbour. Containers of one machine use the same process ids. ---- */

static bool shares_machine(const contact *other) {
    const member *members = other->overlay->members;
    return members[other->peer].machine == members[other->overlay->rank].machine;
}

static void introduce(contact *other) {
    vitals *of = vitals_of(other);
    if (!other->line || of->introduced == other->control.generation || !shares_machine(other))
        return;
    of->introduced = other->control.generation;
    uint64_t space = process_pid_space();
    news_tell(other->overlay, other, FRAME_PID_SPACE, &space, sizeof space);
}

void pulse_hear(contact *from, const frame *got) {
    uint64_t space = 0;
    vitals_of(from)->is_visible = frame_unpack(got, &space, sizeof space) && space != 0 &&
                                  shares_machine(from) && space == process_pid_space();
}

/* ---- Examining ---- */

/* A host acknowledges this rank's beats whatever its processes do. CONDITION_WELL: too early to
 * say.
 */
static condition ask_connection(const contact *other, int64_t silence) {
    struct tcp_info state = {0};
    socklen_t length = sizeof state;
    /* On a detour it is the third rank's host that answers, and the direct way has failed. */
    if (!other->line || other->control.via >= 0)
        return CONDITION_CUT_OFF;
    getsockopt(channel_fd(other->line), IPPROTO_TCP, TCP_INFO, &state, &length);
    if (state.tcpi_last_ack_recv * MILLISECOND < silence / 2 && state.tcpi_retransmits == 0)
        return CONDITION_STOPPED;
    bool is_retrying = state.tcpi_retransmits > 0 || state.tcpi_probes > 1;
    return is_retrying && state.tcpi_last_ack_recv * MILLISECOND >= silence / 2 ? CONDITION_CUT_OFF
                                                                                : CONDITION_WELL;
}

/* Any thread counts, since the one that beats may wait for a lock that a starved one holds. */
static condition examine(const contact *other, int64_t silence) {
    const member *members = other->overlay->members, *theirs = &members[other->peer];
    if (!vitals_of(other)->is_visible)
        return ask_connection(other, silence);
    if (process_look_up(theirs->pid).is_stopped)
        return CONDITION_STOPPED;
    /* No network lies between ranks of one host. */
    condition found = theirs->host == members[other->overlay->rank].host
                          ? CONDITION_STOPPED
                          : ask_connection(other, silence);
    if (found == CONDITION_CUT_OFF || !process_wants_a_core(theirs->pid))
        return found;
    /* Until the connection tells, it may also be a rank that computes behind a cut. */
    if (found == CONDITION_WELL)
        vitals_of(other)->excused_at = loop_now();
    return found == CONDITION_STOPPED ? CONDITION_STARVED : found;
}

static bool is_silence(condition found) {
    return found == CONDITION_CUT_OFF || found == CONDITION_STOPPED || found == CONDITION_STARVED;
}

/* A rank speaks only when what it sees itself changes, so ranks that differ do not take turns. But
 * the word for a starved rank is renewed, since those that cannot see it rely on that. */
static void conclude(contact *other, condition found) {
    vitals *of = vitals_of(other);
    bool is_change = found != of->seen && found != of->condition;
    of->seen = (uint8_t)found;
    if (found == CONDITION_WELL ? is_change && is_silence(of->condition)
                                : is_change || found == CONDITION_STARVED)
        health_declare(other->overlay, other->peer, found, NULL);
}

static bool is_neighbour(const contact *other) {
    for (const job *each = other->overlay->jobs; each; each = each->next)
        if (bond_holds(each, other))
            return true;
    return false;
}

static void attend(contact *other, int64_t patience) {
    vitals *of = vitals_of(other);
    if (of->seen != CONDITION_WELL && other->heard_at != of->last_heard)
        conclude(other, CONDITION_WELL);
    of->last_heard = other->heard_at;
    /* Whoever can see the process speaks for it before the others look. */
    int64_t due = of->is_visible ? patience - LOOP_TICK : patience;
    if (!other->heard_at || loop_now() - pulse_silent_since(other) < due || !is_neighbour(other))
        return;
    condition found = examine(other, loop_now() - other->heard_at);
    if (found != CONDITION_WELL)
        conclude(other, found);
}

void pulse_tick(overlay *self) {
    int64_t step = self->health.ticked_at ? loop_now() - self->health.ticked_at : 0;
    int64_t patience = MIN(MAX(silence_limit(self) / 3, LEAST_PATIENCE), MOST_PATIENCE);
    self->health.ticked_at = loop_now();
    for (contact *other = self->contacts; other && !self->leaving; other = other->next) {
        vitals *of = vitals_of(other);
        if (other->fate == FATE_DIED && of->condition != CONDITION_DEAD && is_neighbour(other))
            health_declare(self, other->peer, CONDITION_DEAD, NULL);
        if (other->fate)
            continue;
        /* What held up this process may have held up the other too. */
        if (step >= LATE && other->heard_at)
            of->excused_at = MIN(pulse_silent_since(other) + step - LOOP_TICK, loop_now());
        introduce(other);
        attend(other, patience);
    }
}
