/* The life of an overlay: its turns in the loop, its heartbeats and its data connections. */
#include "control/overlay/overlay.h"

#include <stdlib.h>

#include "base/util.h"
#include "control/connect/detour.h"
#include "control/status/inquiry.h"
#include "control/vote/council_state.h"
#include "control/vote/witness.h"
#include "control/watch/health.h"
#include "control/watch/watch_state.h"

/* How long a rank that leaves goes on carrying the traffic of others. */
#define FERRY_PATIENCE (30 * SECOND)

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
    if (self->acceptor)
        self->acceptor->tick(self->acceptor);
    tick_contacts(self);
    pulse_tick(self);
    straggler_tick(self);
    ferries_tick(self);
    prune_tick(self);
    window_tick(self);
    for (job *each = self->jobs; each; each = each->next) {
        bonds_tick(each);
        memory_poll_tick(each);
        accord_tick(each);
        watch_tick(each->watch);
    }
}

static void end_turn(loop_client *client) {
    overlay *self = CONTAINER_OF(client, overlay, client);
    bonds_mourn(self);
    for (job *each = self->jobs; each; each = each->next)
        council_step(each);
    news_send(self);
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
    return !ferries_are_busy(self);
}

/* The others may still be in the call that this rank has ended. */
static void await_ferries(overlay *self) {
    if (!self->jobs || !ferries_are_busy(self))
        return;
    watch *last = self->jobs->watch;
    departure_announce(last);
    int64_t deadline = clock_now() + FERRY_PATIENCE;
    while (ferries_are_busy(self) && !watch_failed(last) && clock_now() < deadline)
        loop_wait();
}

uint64_t overlay_name(const overlay *self) {
    return self->name;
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
    witness_close(self);
    news_forget(self);
    free(self->endpoints);
    free(self->members);
    free(self);
}

allfold_status overlay_open_gate(overlay *self, gate *door) {
    TRY(contact_derive_key(self, self->rank, &self->gate_key));
    door->key = &self->gate_key;
    door->only = self->bearings.is_filtered ? &self->bearings.own : NULL;
    return gate_open(door, self->listener);
}

allfold_status overlay_open(overlay *self) {
    self->gate = (gate){.judge = contact_judge, .admit = contact_admit};
    TRY(overlay_open_gate(self, &self->gate));
    self->open = true;
    return ALLFOLD_OK;
}

void overlay_end_start_up(overlay *self) {
    descriptor_close(self->local_listener);
    self->local_listener = -1;
    window_open(self);
}

void overlay_close(overlay *self) {
    await_ferries(self);
    int64_t deadline = clock_now() + LOOP_PARTING;
    while (!part(&self->client) && clock_now() < deadline)
        loop_wait();
    gate_close(&self->gate);
    window_close(self);
    ferries_close(self);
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
    if (other && contact_is_missing(other))
        text_add(out, "; %s", contact_explain(other).chars);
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

static connection *find_path(overlay *self, int origin, int path) {
    contact *other = contact_get(self, origin);
    return other ? contact_path(other, path) : NULL;
}

void overlay_connect(overlay *self, int origin, int path, uint32_t generation) {
    if (overlay_is_inherited(self) || origin == self->rank)
        return;
    loop_lock();
    connection *way = find_path(self, origin, path);
    if (way)
        contact_want(way, generation);
    loop_unlock();
}

/* The path has had a connection, so nothing is allocated, and nothing fails. */
void overlay_renew(overlay *self, int origin, int path, uint32_t generation, bool is_silent) {
    connection *way = find_path(self, origin, path);
    if (way)
        contact_renew(way, generation, is_silent);
}

bool overlay_lacks_a_rail(const overlay *self, int origin) {
    const contact *other = self->endpoints[origin].contact;
    for (int path = 1; other && path < MOST_PATHS; path++)
        if (other->paths[path] && other->paths[path]->is_misplaced)
            return true;
    return false;
}

bool overlay_has_lost(overlay *self, int origin) {
    loop_lock();
    const contact *other = self->endpoints[origin].contact;
    bool lost =
        other &&
        (other->fate || other->is_retired ||
         (other->heard_at && loop_now() - pulse_silent_since(other) >= silence_limit(self)));
    loop_unlock();
    return lost;
}
