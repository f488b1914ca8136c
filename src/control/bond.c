/* A job's neighbours: the ranks with which it swaps news, and whose end it notices. */
#include <stdlib.h>

#include "base/util.h"
#include "control/contact.h"
#include "control/overlay.h"
#include "control/watch_state.h"

struct bond {
    int peer;
    contact *contact;
    bool linked;  /* the peer has the job, and sends its news here */
    bool enquiry; /* made only because a call waited for the peer */
    int64_t since, awaited_at;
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

bool job_await_locked(job *self, int peer) {
    bool left = departure_find(self->watch, peer) != NULL;
    bond *with = left || job_is_inherited(self) ? NULL : befriend(self, peer, true);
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
        if (!with->linked && !departure_find(self->watch, with->peer))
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
    return with && !departure_find(self->watch, with->peer);
}

/* If this rank is leaving, the line ends before an answer could come. */
void bond_greet(job *self, const contact *other) {
    const bond *with = find_with(self, other);
    if (!with)
        return;
    greet(self, with, FRAME_JOIN);
    if (self->leaving) {
        roll_brief(self, other);
        watch_brief(self->watch, other);
    }
}

void bond_hear(job *self, int from, const frame *got) {
    uint32_t formed = 0;
    bond *with = find(self, from);
    if (!frame_unpack(got, &formed, sizeof formed) || (!with && !(with = add(self, from))))
        return;
    with->linked = true;
    if (got->type == FRAME_JOIN)
        greet(self, with, FRAME_JOINED);
    if (!formed)
        roll_brief(self, with->contact);
    muster_brief(self, with->contact);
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

static void mourn(job *self, const bond *with) {
    const contact *other = with->contact;
    bool unsure = (with->enquiry && !with->linked) || other->fate == FATE_PARTED;
    if (unsure && job_is_formed(self) && !is_missed(self, with))
        return;
    rank_name name = job_rank_name(self, with->peer);
    if (other->fate == FATE_DIED)
        verdict_reach(self->watch, ALLFOLD_ERR_PEER_LOST,
                      "%s died: it was killed or crashed, without leaving the job", name.chars);
    else if (other->fate == FATE_PARTED)
        verdict_reach(self->watch, ALLFOLD_ERR_PEER_LOST, "%s has left the job", name.chars);
    else
        verdict_reach(self->watch, ALLFOLD_ERR_PEER_LOST,
                      "%s died, or a firewall hides it: connections to %s are refused", name.chars,
                      address_format(&self->overlay->endpoints[other->peer].listener).chars);
}

void bonds_tick(job *self) {
    for (const bond *with = self->bonds; with && !watch_failed(self->watch); with = with->next) {
        if (departure_find(self->watch, with->peer))
            continue;
        if (with->contact->fate)
            mourn(self, with);
        else
            silence_check(self, with->peer, MAX(with->contact->heard_at, with->since));
    }
}
