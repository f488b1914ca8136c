/* What this rank tells `allfold status`, of itself and of ranks that cannot answer. It only reads
 * what the last tick has noted: a look of its own would change what the watch sees. */
#include "base/process.h"
#include "base/util.h"
#include "control/connect/contact.h"
#include "control/overlay/overlay.h"
#include "control/status/inquiry.h"
#include "control/watch/watch_state.h"

/* Of a rank's communicators, and of the processes that it looks up, under the control lock. */
enum { MOST_TOLD = 64, MOST_LOOKED_UP = 256 };

_Static_assert(MAX_RANKS - 1 <= UINT16_MAX, "followers fit");

void allfold_private_call_tell(text *out, const signature *call) {
    mismatch_add_call(out, call);
}

void snapshot_note(watch *self) {
    glimpse *seen = &self->glimpse, before = *seen;
    signature call;
    if (watch_recall(self, self->history.next - 1, &call)) {
        seen->last = call;
        seen->has_last = true;
    }
    seen->has_pending = self->pending && watch_recall(self, self->oldest.sequence, &seen->pending);
    seen->is_stalled = self->stall.active && self->stall.since != loop_now();
    bool is_same = seen->has_pending ? seen->pending.sequence == before.pending.sequence
                                     : seen->last.sequence == before.last.sequence;
    if (!seen->since || !is_same || seen->has_pending != before.has_pending)
        seen->since = loop_now();
}

static snapshot place(const job *self, int rank) {
    snapshot made = {.job = self->name,
                     .origin = self->origins[rank],
                     .rank = rank,
                     .size = self->size,
                     .is_derived = self->derived};
    for (int i = 0; i < MOST_AWAITED; i++)
        made.awaited[i] = -1;
    for (int i = 0; i < FOLLOWERS; i++)
        made.followers[i] = (uint16_t)self->origins[(rank + 1 + i) % self->size];
    return made;
}

static snapshot describe(const job *self) {
    const watch *calls = self->watch;
    const glimpse *seen = &calls->glimpse;
    snapshot made = place(self, self->rank);
    made.last = seen->last;
    made.pending = seen->pending;
    made.has_last = seen->has_last;
    made.has_pending = seen->has_pending;
    made.lasted = seen->since ? loop_now() - seen->since : 0;
    if (watch_failed(calls)) {
        made.stance = STANCE_FAILED;
        made.lasted = loop_now() - calls->failed_at;
    } else if (self->leaving) {
        made.stance = STANCE_LEFT;
    } else if (seen->has_pending && seen->is_stalled) {
        made.stance = STANCE_WAITING;
        if (calls->stall.sample.waiting_for >= 0)
            made.awaited[0] = self->origins[calls->stall.sample.waiting_for];
    } else if (seen->has_pending) {
        made.stance = calls->stall.active ? STANCE_RUNNING : STANCE_QUEUED;
    } else if (bonds_find_awaited(self, made.awaited, MOST_AWAITED, &made.lasted)) {
        made.stance = STANCE_MESSAGING;
    }
    return made;
}

static void tell_job(const job *self, const snapshot *own, const inquiry *asked) {
    const watch *calls = self->watch;
    struct {
        snapshot head;
        char error[ERROR_BYTES];
    } told = {.head = *own};
    size_t length = own->stance == STANCE_FAILED ? strlen(calls->failure.text) : 0;
    if (length > 0)
        memcpy(told.error, calls->failure.text, length);
    inquiry_reply(self->overlay, asked, FRAME_SNAPSHOT, &told, sizeof *own + length);
    /* Each rank speaks for those right after it that have left. */
    for (int distance = 1; distance < self->size; distance++) {
        const goodbye *said = departure_find(calls, (self->rank + distance) % self->size);
        if (!said)
            break;
        snapshot gone = place(self, said->rank);
        gone.stance = STANCE_LEFT;
        gone.has_last = said->known > 0;
        gone.last = said->recent[0];
        inquiry_reply(self->overlay, asked, FRAME_SNAPSHOT, &gone, sizeof gone);
    }
}

static void tell_presence(overlay *self, const inquiry *asked, presence told) {
    inquiry_reply(self, asked, FRAME_PRESENCE, &told, sizeof told);
}

/* Each rank looks at the next ones of its host, up to the first that can do so itself. */
static void tell_of_host(overlay *self, const inquiry *asked) {
    for (int distance = 1, looks = 0; distance < self->size && looks < MOST_LOOKED_UP; distance++) {
        int origin = (self->rank + distance) % self->size;
        if (self->members[origin].host != self->members[self->rank].host)
            continue;
        process_facts found = process_look_up(self->members[origin].pid);
        looks++;
        if (found.is_stopped)
            tell_presence(self, asked, (presence){.origin = origin, .kind = PRESENCE_STOPPED});
        else if (found.is_alive)
            return;
    }
}

void snapshot_tell_of_contacts(overlay *self, const inquiry *asked) {
    for (const contact *other = self->contacts; other; other = other->next) {
        presence_kind kind = other->fate == FATE_DIED ? PRESENCE_DEAD : PRESENCE_LEFT;
        if (other->fate == FATE_DIED || other->fate == FATE_PARTED)
            tell_presence(self, asked, (presence){.origin = other->peer, .kind = kind});
    }
}

/* If there are too many, idle parts make way, and after them failed ones. */
static int urgency(const snapshot *own) {
    if (!own->is_derived)
        return 0;
    return own->stance == STANCE_OUTSIDE ? 3 : own->stance == STANCE_FAILED ? 2 : 1;
}

void snapshot_tell(overlay *self, const inquiry *asked) {
    uint32_t count = 0;
    for (int turn = 0; turn <= 3; turn++) {
        for (const job *each = self->jobs; each; each = each->next) {
            snapshot own = describe(each);
            if (urgency(&own) == turn && count++ < MOST_TOLD)
                tell_job(each, &own, asked);
        }
    }
    tell_of_host(self, asked);
    snapshot_tell_of_contacts(self, asked);
    tell_presence(self, asked,
                  (presence){self->rank, PRESENCE_ANSWERED, count - MIN(count, MOST_TOLD)});
}
