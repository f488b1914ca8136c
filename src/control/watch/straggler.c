/* A rank finds that it is a straggler: it holds up a call of its neighbours, and waits for nobody
 * itself. The rank that a call waits for is seldom one, since it mostly waits for another in turn.
 */
#include "base/util.h"
#include "control/overlay/overlay.h"
#include "control/watch/health.h"
#include "control/watch/watch_state.h"

/* The neighbour has stalled for a while before it says so. */
#define PATIENCE (SECOND - STALL)

static bool holds_up(const watch *self, uint32_t sequence) {
    if (watch_failed(self) || self->job->leaving)
        return false;
    if (!self->pending)
        return !serial_before(sequence, self->history.next);
    return serial_before(self->oldest.sequence, sequence) ||
           (self->oldest.sequence == sequence && !self->oldest.started);
}

void straggler_hear(watch *self, const signature *stalled) {
    if (self->held_since || !holds_up(self, stalled->sequence))
        return;
    self->held = *stalled;
    self->held_since = loop_now();
}

static bool waits(const watch *self) {
    signature call;
    int32_t origin = 0;
    int64_t lasted = 0;
    for (const job *each = self->job->overlay->jobs; each; each = each->next)
        if (bonds_find_awaited(each, &origin, 1, &lasted))
            return true;
    return (self->stall.active && loop_now() - self->stall.since >= STALL) ||
           watch_find_elsewhere(self, &call);
}

static bool is_straggling(watch *self) {
    if (!self->held_since)
        return false;
    if (!holds_up(self, self->held.sequence))
        self->held_since = 0;
    else if (waits(self))
        self->held_since = loop_now();
    return self->held_since && loop_now() - self->held_since >= PATIENCE;
}

void straggler_tick(overlay *self) {
    const signature *held = NULL;
    for (job *each = self->jobs; each; each = each->next)
        if (is_straggling(each->watch))
            held = &each->watch->held;
    condition known = self->endpoints[self->rank].vitals.condition;
    if (known == (held ? CONDITION_WELL : CONDITION_SLOW) && !self->leaving)
        health_declare(self, self->rank, held ? CONDITION_SLOW : CONDITION_WELL, held);
}
