/* Neighbours whose heartbeats stay away. */
#include "base/util.h"
#include "control/connect/contact.h"
#include "control/overlay/overlay.h"
#include "control/watch/health.h"
#include "control/watch/watch_state.h"

/* Below this, the tick and the scheduler alone would make a rank look silent. */
#define SHORTEST_SILENCE (300 * MILLISECOND)

/* A partition silences ranks by the thousand. Of those that others have noticed, so many are logged
 * and passed on in the time that a silence may last. */
enum { MOST_RUMOURS = 8 };

/* A warning. It is news of the overlay, so that it is given once however many jobs have the rank.
 */
typedef struct silence {
    int32_t origin;
    uint32_t number; /* of that rank's silences, so that each is told once */
    int64_t length;
} silence;

int64_t silence_limit(const overlay *self) {
    return MAX(self->values->of[SETTING_HEARTBEAT_TIMEOUT].number, SHORTEST_SILENCE);
}

static text explain(const overlay *self, int origin) {
    text why = {0};
    condition known = self->endpoints[origin].vitals.condition;
    text_add(&why, known == CONDITION_STOPPED   ? "it is stopped"
                   : known == CONDITION_CUT_OFF ? "it is cut off"
                                                : "it is stopped, or cut off");
    overlay_explain(self, origin, &why);
    return why;
}

static void spread(overlay *self, const silence *told) {
    endpoint *silent = &self->endpoints[told->origin];
    silent->silences = told->number;
    if (silent->contact)
        silent->contact->warned = true;
    log_write(&self->log, LOG_WARN, "%s has been silent for %.1f s: %s",
              overlay_rank_name(self, told->origin).chars, clock_seconds(told->length),
              explain(self, told->origin).chars);
    news_spread(self, FRAME_SILENCE, told, sizeof *told);
}

void silence_hear(overlay *self, const frame *got) {
    silence told;
    if (!frame_unpack(got, &told, sizeof told) || told.origin < 0 || told.origin >= self->size ||
        !serial_before(self->endpoints[told.origin].silences, told.number))
        return;
    if (self->rumours == 0 || loop_now() - self->rumoured_at >= silence_limit(self)) {
        self->rumoured_at = loop_now();
        self->rumours = 0;
    }
    if (self->rumours == MOST_RUMOURS) {
        self->endpoints[told.origin].silences = told.number;
        return;
    }
    self->rumours++;
    spread(self, &told);
}

void silence_check(job *self, int peer, int64_t heard_at) {
    int origin = self->origins[peer];
    const endpoint *other = &self->overlay->endpoints[origin];
    int64_t limit = silence_limit(self->overlay);
    silence seen = {origin, other->silences + 1,
                    loop_now() - MAX(heard_at, pulse_silent_since(other->contact))};
    if (!other->contact->warned &&
        seen.length >= MAX(protocol_warning_time(limit), SHORTEST_SILENCE / 2))
        spread(self->overlay, &seen);
    self->has_met_silence |= seen.length >= limit;
    if (seen.length >= limit)
        verdict_reach(self->watch, ALLFOLD_ERR_TIMEOUT,
                      "%s was silent for %g s (ALLFOLD_HEARTBEAT_TIMEOUT): %s",
                      job_rank_name(self, peer).chars, clock_seconds(limit),
                      explain(self->overlay, origin).chars);
}
