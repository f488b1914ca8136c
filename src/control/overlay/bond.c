/* A job's neighbours: the ranks with which it swaps news, and whose end it notices. */
#include <stdlib.h>

#include "base/util.h"
#include "control/connect/contact.h"
#include "control/overlay/overlay.h"
#include "control/vote/council_state.h"
#include "control/watch/health.h"
#include "control/watch/watch_state.h"

/* How long no rank has left before the ring is mended, since ranks mostly leave together. */
#define MEND_PATIENCE (300 * MILLISECOND)

/* How many ranks are tried for that at once, and how many connections it may hold: a rank that has
 * left only a part keeps its own. One that does not answer soon makes way for the next. */
enum { SCOUTS_AT_ONCE = 8, MOST_MENDS = 32 };
#define SCOUT_PATIENCE SECOND

/* How far news of a parent's failure may lag behind the leaving of a rank that has heard it. */
#define SPONSOR_PATIENCE (400 * MILLISECOND)

/* A wait that has not been renewed for this long is over. */
#define AWAIT_MEMORY (300 * MILLISECOND)

struct bond {
    int peer;
    contact *contact;
    bool linked;  /* the peer has the job, and sends its news here */
    bool enquiry; /* made only because a call waited for the peer */
    bool mends;   /* or only to mend the ring */
    bool scout;   /* and has had no answer: the peer may have left long ago, and its host too */
    int64_t since, awaited_at, awaited_since;
    bond *next;
};

static void greet(job *self, const bond *with, frame_type type) {
    uint32_t formed = job_is_formed(self);
    news_post(self, with->contact, type, &formed, sizeof formed);
}

static bond *find(const job *self, int peer) {
    bond *each = self->bonds;
    while (each && each->peer != peer)
        each = each->next;
    return each;
}

static bond *add(job *self, int peer) {
    contact *other = contact_get(self->overlay, self->origins[peer]);
    bond *made = other ? malloc(sizeof *made) : NULL;
    if (!made) {
        verdict_confess(self->watch, error_no_memory());
        return NULL;
    }
    *made = (bond){.peer = peer, .contact = other, .since = loop_now(), .next = self->bonds};
    return self->bonds = made;
}

static bond *befriend(job *self, int peer, bool enquiry) {
    bond *with = find(self, peer);
    if (with && with->scout) {
        with->scout = false;
        with->since = loop_now();
    }
    if (with || peer == self->rank || !(with = add(self, peer)))
        return with;
    with->enquiry = enquiry;
    /* A higher rank dials unasked, so a knock only serves to find that it has died. */
    bool patient = !enquiry && with->contact->peer > self->overlay->rank;
    contact_befriend(with->contact, patient ? 4 * LOOP_TICK : 0);
    greet(self, with, FRAME_JOIN);
    return with;
}

void bonds_open(job *self) {
    for (int distance = 1; distance < self->size; distance *= 2) {
        befriend(self, (self->rank + distance) % self->size, false);
        befriend(self, (self->rank + self->size - distance) % self->size, false);
    }
    news_send(self->overlay);
}

void bonds_free(job *self) {
    while (self->bonds) {
        bond *first = self->bonds;
        self->bonds = first->next;
        free(first);
    }
}

void bond_reach(job *self, int peer) {
    befriend(self, peer, true);
}

bool bond_is_silent(const job *self, int peer) {
    const bond *with = find(self, peer);
    return with && loop_now() - MAX(pulse_silent_since(with->contact), with->since) >=
                       silence_limit(self->overlay);
}

static bool is_awaited(const bond *with) {
    return with->awaited_at && loop_now() - with->awaited_at <= AWAIT_MEMORY;
}

bool bonds_find_awaited(const job *self, int32_t *origins, int room, int64_t *lasted) {
    int count = 0;
    for (const bond *with = self->bonds; with && count < room; with = with->next) {
        if (!is_awaited(with))
            continue;
        *lasted = MAX(count > 0 ? *lasted : 0, loop_now() - with->awaited_since);
        origins[count++] = self->origins[with->peer];
    }
    return count > 0;
}

bool job_await_locked(job *self, int peer) {
    bool left = departure_find(self->watch, peer) != NULL;
    bond *with = left || job_is_inherited(self) ? NULL : befriend(self, peer, true);
    if (with && !is_awaited(with))
        with->awaited_since = loop_now();
    if (with)
        with->awaited_at = loop_now();
    return left;
}

bool job_await(job *self, int peer) {
    loop_lock();
    bool left = job_await_locked(self, peer);
    loop_unlock();
    return left;
}

int bond_find_unlinked(const job *self) {
    for (const bond *with = self->bonds; with; with = with->next)
        if (!with->linked && !with->scout && !departure_find(self->watch, with->peer))
            return with->peer;
    return -1;
}

void bonds_send(const job *self, const void *news, size_t length) {
    for (const bond *with = self->bonds; with; with = with->next)
        if (with->contact->line && !departure_find(self->watch, with->peer))
            channel_send(with->contact->line, FRAME_NEWS, news, length);
}

static const bond *find_with(const job *self, const contact *other) {
    const bond *each = self->bonds;
    while (each && each->contact != other)
        each = each->next;
    return each;
}

bool bond_holds(const job *self, const contact *other) {
    const bond *with = find_with(self, other);
    return with && !with->scout && !departure_find(self->watch, with->peer);
}

/* If this rank is leaving, the line ends before an answer could come. */
void bond_greet(job *self, const contact *other) {
    const bond *with = find_with(self, other);
    if (!with)
        return;
    greet(self, with, FRAME_JOIN);
    if (self->leaving) {
        roll_brief(self, other);
        council_brief(self, other);
        watch_brief(self->watch, other);
    }
}

void bond_hear(job *self, int from, const frame *got) {
    uint32_t formed = 0;
    bond *with = find(self, from);
    if (!frame_unpack(got, &formed, sizeof formed) || (!with && !(with = add(self, from))))
        return;
    with->linked = true;
    with->scout = false;
    if (got->type == FRAME_JOIN)
        greet(self, with, FRAME_JOINED);
    if (!formed)
        roll_brief(self, with->contact);
    memory_poll_brief(self, with->contact);
    accord_brief(self, with->contact);
    council_brief(self, with->contact);
    watch_brief(self->watch, with->contact);
}

/* A goodbye can be lost in the holes that other ranks have left. So a rank that may have said one
 * is lost only if a call has been looked at since, and still waits for it. */
static bool is_missed(const job *self, const bond *with) {
    const watch *calls = self->watch;
    int64_t seen_at = with->awaited_at;
    if (calls->stall.active && calls->stall.sample.waiting_for == with->peer)
        seen_at = MAX(seen_at, calls->looked_at);
    return seen_at - MAX(with->since, with->contact->ended_at) > 2 * LOOP_TICK;
}

/* A rank whose split failed in the parent never makes the part, and may leave without a word in it.
 * The cause is then the parent's failure. Returns true if that stands, or may yet be heard. */
static bool defer_to_sponsor(job *self, const contact *gone) {
    if (!self->sponsor || job_is_formed(self))
        return false;
    if (!watch_failed(self->sponsor))
        return gone->fate == FATE_PARTED && loop_now() - gone->ended_at < SPONSOR_PATIENCE;
    verdict_adopt(self->watch, &self->sponsor->failure);
    return true;
}

static void mourn(job *self, const bond *with) {
    const contact *other = with->contact;
    bool unsure = (with->enquiry && !with->linked) || other->fate == FATE_PARTED;
    if (unsure && job_is_formed(self) && !is_missed(self, with))
        return;
    rank_name name = job_rank_name(self, with->peer);
    /* So that every rank hears of the death before the failure. */
    if (other->fate == FATE_DIED)
        health_declare(self->overlay, other->peer, CONDITION_DEAD, NULL);
    if (defer_to_sponsor(self, other))
        return;
    if (other->fate == FATE_DIED)
        verdict_reach(self->watch, ALLFOLD_ERR_PEER_LOST,
                      "%s died: it was killed or crashed, without leaving the job", name.chars);
    else if (other->fate == FATE_PARTED)
        verdict_reach(self->watch, ALLFOLD_ERR_PEER_LOST, "%s has left the job", name.chars);
    else
        verdict_reach(self->watch, ALLFOLD_ERR_PEER_LOST, "%s died, or a firewall hides it: %s",
                      name.chars, contact_explain(other).chars);
}

static bool is_gone(const job *self, int peer) {
    const contact *other = self->overlay->endpoints[self->origins[peer]].contact;
    return departure_find(self->watch, peer) || (other && other->fate);
}

static int count_mends(const job *self) {
    int count = 0;
    for (const bond *with = self->bonds; with; with = with->next)
        count += with->mends && !with->contact->fate;
    return count;
}

static bond *send_scout(job *self, int peer) {
    bond *with = count_mends(self) < MOST_MENDS ? befriend(self, peer, true) : NULL;
    if (with)
        with->mends = with->scout = true;
    return with;
}

/* Links this rank to the next one that is still there, so that news reaches all who remain. The
 * first scout mostly finds it, and so goes alone. */
static void mend(job *self) {
    int tries = MIN(self->scouted + 1, SCOUTS_AT_ONCE);
    for (int distance = self->gap + 1; distance < self->size && tries > 0; distance++) {
        int peer = (self->rank + distance) % self->size;
        if (is_gone(self, peer)) {
            self->gap += distance == self->gap + 1;
            continue;
        }
        const bond *with = find(self, peer);
        if (!with && (with = send_scout(self, peer)))
            self->scouted++;
        if (with && with->linked)
            self->scouted = 0;
        if (!with || with->linked)
            return;
        tries -= loop_now() - with->since < SCOUT_PATIENCE;
    }
}

void bonds_tick(job *self) {
    const watch *calls = self->watch;
    if (calls->first && job_is_formed(self) && !self->leaving && !watch_failed(calls) &&
        loop_now() - calls->departed_at >= MEND_PATIENCE)
        mend(self);
    for (const bond *with = self->bonds; with && !watch_failed(self->watch); with = with->next) {
        if (with->scout || departure_find(self->watch, with->peer))
            continue;
        if (with->contact->fate)
            mourn(self, with);
        else
            silence_check(self, with->peer, MAX(with->contact->heard_at, with->since));
    }
}

void bonds_mourn(overlay *self) {
    for (const contact *other = self->contacts; other; other = other->next) {
        if (other->fate != FATE_DIED || other->ended_at != loop_now())
            continue;
        for (job *each = self->jobs; each; each = each->next)
            if (bond_holds(each, other))
                mourn(each, find_with(each, other));
    }
}
