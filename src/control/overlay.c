/* The life of an overlay: its turns in the loop, its heartbeats and its data connections. */
#include "control/overlay.h"

#include <stdlib.h>

#include "base/util.h"
#include "control/contact.h"
#include "control/watch_state.h"

void overlay_confess(overlay *self, allfold_status status) {
    for (job *each = self->jobs; each; each = each->next)
        verdict_confess(each->watch, status);
}

static void tick_contacts(overlay *self) {
    bool beat = loop_now() - self->last_beat >= self->beat_interval;
    if (beat)
        self->last_beat = loop_now();
    for (contact *other = self->contacts; other; other = other->next) {
        contact_tick(other);
        if (beat && other->line && channel_is_flushed(other->line))
            channel_send(other->line, FRAME_BEAT, NULL, 0);
    }
}

static void tick(loop_client *client) {
    overlay *self = CONTAINER_OF(client, overlay, client);
    if (!self->open)
        return;
    allfold_status status = gate_tick(&self->gate);
    if (status != ALLFOLD_OK)
        overlay_confess(self, status);
    tick_contacts(self);
    if (self->acceptor)
        self->acceptor->tick(self->acceptor);
    for (job *each = self->jobs; each; each = each->next) {
        bonds_tick(each);
        muster_tick(each);
        watch_tick(each->watch);
    }
}

static void end_turn(loop_client *client) {
    news_send(CONTAINER_OF(client, overlay, client));
}

static bool is_owed_a_goodbye(const overlay *self, const contact *other) {
    for (const job *each = self->jobs; each && !other->fate; each = each->next)
        if (bond_holds(each, other))
            return true;
    return false;
}

/* A neighbour that hangs up shows that it has read all that was sent. */
static bool part(loop_client *client) {
    overlay *self = CONTAINER_OF(client, overlay, client);
    if (self->open && !self->leaving) {
        for (job *each = self->jobs; each; each = each->next)
            departure_announce(each->watch);
        self->leaving = true;
        for (contact *other = self->contacts; other; other = other->next)
            if (other->line)
                channel_send(other->line, FRAME_PART, NULL, 0);
    }
    for (const contact *other = self->contacts; other; other = other->next)
        if (other->line || is_owed_a_goodbye(self, other))
            return false;
    return true;
}

overlay *overlay_create(const settings *values, const member *own) {
    overlay *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (overlay){.client = {.tick = tick, .end_turn = end_turn, .part = part},
                      .generation = descriptor_generation,
                      .values = values,
                      .log = settings_logger(values),
                      .rank = (int)values->of[SETTING_RANK].number,
                      .size = (int)values->of[SETTING_SIZE].number,
                      .listener = -1,
                      .local_listener = -1};
    self->members = calloc(self->size, sizeof *self->members);
    self->endpoints = calloc(self->size, sizeof *self->endpoints);
    if (!self->members || !self->endpoints) {
        overlay_destroy(self);
        return NULL;
    }
    self->members[self->rank] = *own;
    return self;
}

void overlay_destroy(overlay *self) {
    news_forget(self);
    free(self->endpoints);
    free(self->members);
    free(self);
}

allfold_status overlay_open(overlay *self) {
    self->gate = (gate){.key = &self->key, .judge = contact_judge, .admit = contact_admit};
    TRY(gate_open(&self->gate, self->listener));
    self->open = true;
    return ALLFOLD_OK;
}

void overlay_close(overlay *self) {
    int64_t deadline = clock_now() + LOOP_PARTING;
    while (!part(&self->client) && clock_now() < deadline)
        loop_wait();
    gate_close(&self->gate);
    while (self->contacts) {
        contact *other = self->contacts;
        self->contacts = other->next;
        contact_free(other);
    }
    descriptor_close(self->local_listener);
    descriptor_close(self->listener);
    loop_remove(&self->client);
    loop_settle();
}

void overlay_explain(const overlay *self, int origin, text *out) {
    const contact *other = self->endpoints[origin].contact;
    if (!other || (!other->control.wanted && !other->data.wanted))
        return;
    int cause = (other->control.wanted ? &other->control : &other->data)->attempt.cause;
    char meaning[128];
    text_add(out, "; no connection to it, at %s, could be made",
             address_format(&self->endpoints[origin].listener).chars);
    if (cause != 0)
        text_add(out, " (%s)", strerror_r(cause, meaning, sizeof meaning));
}

void **overlay_shared(overlay *self) {
    return &self->shared;
}

void overlay_accept(overlay *self, acceptor *taker) {
    loop_lock();
    self->acceptor = taker;
    for (contact *other = self->contacts; other && !overlay_is_inherited(self); other = other->next)
        contact_deliver(other);
    loop_unlock();
}

void overlay_connect(overlay *self, int origin, uint32_t generation) {
    if (overlay_is_inherited(self) || origin == self->rank)
        return;
    loop_lock();
    contact *other = contact_get(self, origin);
    if (other)
        contact_want(&other->data, generation);
    loop_unlock();
}

bool overlay_has_lost(overlay *self, int origin) {
    loop_lock();
    const contact *other = self->endpoints[origin].contact;
    bool lost = other && (other->fate ||
                          (other->heard_at && loop_now() - other->heard_at >= silence_limit(self)));
    loop_unlock();
    return lost;
}
