/* Bulletins on the health of ranks: they flood the overlay, and become events on every rank. */
#include "control/watch/health.h"

#include "base/event.h"
#include "base/util.h"
#include "control/overlay/overlay.h"
#include "control/watch/mismatch.h"

/* A partition silences ranks by the thousand. So many bulletins of others are passed on a second.
 */
enum { MOST_RELAYED = 64 };

static const struct {
    allfold_event_kind kind;
    const char *words;
} conditions[CONDITION_COUNT] = {
    [CONDITION_WELL] = {ALLFOLD_EVENT_RANK_BACK, "is back"},
    [CONDITION_SLOW] = {ALLFOLD_EVENT_RANK_SLOW, "lives, and keeps others waiting in "},
    [CONDITION_CUT_OFF] = {ALLFOLD_EVENT_RANK_CUT_OFF,
                           "is cut off: neither it nor its host answers"},
    [CONDITION_STOPPED] = {ALLFOLD_EVENT_RANK_STOPPED,
                           "is stopped: its host answers, but its process does not"},
    [CONDITION_STARVED] = {ALLFOLD_EVENT_RANK_SLOW,
                           "is silent because its machine is busy: it waits for a core"},
    [CONDITION_DEAD] = {ALLFOLD_EVENT_RANK_DIED, "died: it was killed or crashed"},
};

static void announce(const overlay *self, const bulletin *told) {
    text out = {0};
    text_add(&out, "%s %s", overlay_rank_name(self, told->origin).chars,
             conditions[told->condition].words);
    if (told->condition == CONDITION_SLOW)
        mismatch_add_title(&out, &told->call);
    if (told->condition == CONDITION_CUT_OFF)
        text_add(&out, " %s", overlay_rank_name(self, told->teller).chars);
    log_write(&self->log, LOG_DEBUG, "%s", out.chars);
    event_report(self, conditions[told->condition].kind, told->origin, "%s", out.chars);
}

static void adopt(overlay *self, const bulletin *told) {
    vitals *of = &self->endpoints[told->origin].vitals;
    bool is_change = of->condition != told->condition;
    of->number = told->number;
    of->condition = (uint8_t)told->condition;
    /* A rank that cannot be reached from here is of no use, however alive it is. */
    if (told->condition == CONDITION_STARVED && of->seen != CONDITION_CUT_OFF)
        of->excused_at = loop_now();
    if (is_change)
        announce(self, told);
}

void health_declare(overlay *self, int origin, condition found, const signature *call) {
    const vitals *of = &self->endpoints[origin].vitals;
    if (of->condition == CONDITION_DEAD)
        return;
    bulletin told = {origin, self->rank, of->number + 1, found, call ? *call : (signature){0}};
    adopt(self, &told);
    news_spread(self, FRAME_HEALTH, &told, sizeof told);
}

static bool is_news(const vitals *of, const bulletin *told) {
    if (of->condition == CONDITION_DEAD)
        return false;
    return told->condition == CONDITION_DEAD || serial_before(of->number, told->number) ||
           (of->number == told->number && of->condition < told->condition);
}

static bool may_relay(overlay *self) {
    if (loop_now() - self->health.relayed_at >= SECOND) {
        self->health.relayed_at = loop_now();
        self->health.relayed = 0;
    }
    return self->health.relayed++ < MOST_RELAYED;
}

/* The end of a condition always goes where its start may have gone. */
void health_hear(overlay *self, const frame *got) {
    bulletin told;
    if (!frame_unpack(got, &told, sizeof told) || told.origin < 0 || told.origin >= self->size ||
        told.teller < 0 || told.teller >= self->size || told.condition >= CONDITION_COUNT)
        return;
    const vitals *of = &self->endpoints[told.origin].vitals;
    if (!is_news(of, &told) || (told.origin == self->rank && told.condition == CONDITION_DEAD))
        return;
    bool is_end = told.condition == CONDITION_WELL && of->condition != CONDITION_WELL;
    adopt(self, &told);
    if (is_end || may_relay(self))
        news_spread(self, FRAME_HEALTH, &told, sizeof told);
}
