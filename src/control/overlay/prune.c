/* Lets go of ranks that no job has any more, and that have ended or stay silent. */
#include "base/util.h"
#include "control/connect/contact.h"
#include "control/overlay/overlay.h"

#define PRUNE_INTERVAL (200 * MILLISECOND)

static void mark_spare(overlay *self) {
    const job *whole = self->jobs;
    while (whole && whole->size < self->size)
        whole = whole->next;
    for (contact *other = self->contacts; other; other = other->next)
        other->is_spare = !whole;
    for (const job *each = whole ? NULL : self->jobs; each; each = each->next) {
        for (int rank = 0; rank < each->size; rank++) {
            contact *other = self->endpoints[each->origins[rank]].contact;
            if (other)
                other->is_spare = false;
        }
    }
}

static bool stays_silent(const contact *other) {
    int64_t since = other->line ? other->heard_at : MAX(other->heard_at, other->control.wanted_at);
    return loop_now() - since >= silence_limit(other->overlay);
}

/* Only a control connection tells whether a rank is still there. */
static void look_at(contact *other) {
    acceptor *taker = other->overlay->acceptor;
    if (!other->fate && !other->line && !other->control.wanted)
        contact_befriend(other, 0);
    else if ((other->fate || stays_silent(other)) &&
             (!taker || taker->forget(taker, other->peer, other->fate != FATE_NONE)))
        contact_retire(other);
}

void prune_tick(overlay *self) {
    if (loop_now() - self->swept_at < PRUNE_INTERVAL || self->leaving)
        return;
    self->swept_at = loop_now();
    mark_spare(self);
    for (contact *other = self->contacts; other; other = other->next)
        if (other->is_spare && !other->is_retired)
            look_at(other);
}
