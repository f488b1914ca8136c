/* Finds a third rank that reaches a peer. */
#include "control/connect/detour.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/event.h"
#include "base/util.h"
#include "control/connect/approach.h"
#include "control/overlay/overlay.h"

/* One lost SYN is no reason for a detour, unless the way is under suspicion already. */
#define DIRECT_PATIENCE (1250 * MILLISECOND)

/* Between two ranks that are asked. It doubles after every few, up to 4 s. */
#define ASK_INTERVAL (250 * MILLISECOND)
enum { ASKS_A_DOUBLING = 4, MOST_DOUBLINGS = 4 };

#define ANSWER_PATIENCE (4 * SECOND)

/* Asking one rank: first the leg to it, and then a wait for the target's challenge. */
typedef struct petition {
    connection leg;
    loop_source source;
    connection *owner;
    int64_t since; /* 0 while it is free */
} petition;

enum { PETITIONS = 4 };

struct search {
    petition of[PETITIONS];
};

static void withdraw(petition *self) {
    if (!self->since)
        return;
    approach_cancel(&self->leg);
    if (self->source.fd >= 0)
        loop_ignore(&self->source);
    descriptor_close(self->source.fd);
    self->since = 0;
}

void detour_cancel(connection *way) {
    for (int i = 0; way->search && i < PETITIONS; i++)
        withdraw(&way->search->of[i]);
    free(way->search);
    way->search = NULL;
}

static void hear(loop_source *source) {
    petition *self = CONTAINER_OF(source, petition, source);
    connection *way = self->owner;
    uint8_t first = 0;
    ssize_t count = recv(source->fd, &first, 1, MSG_PEEK);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count > 0 && first <= FATE_REFUSES)
        contact_seal(way->contact, (fate)first);
    if (count <= 0 || way->contact->fate || approach_is_connected(way)) {
        withdraw(self);
        return;
    }
    int fd = source->fd, via = self->leg.contact->peer;
    loop_ignore(source);
    source->fd = -1;
    detour_cancel(way);
    approach_cancel(way);
    approach_start_through(way, via, fd);
}

static void end_leg(connection *leg, dial_outcome outcome, channel *line) {
    petition *self = CONTAINER_OF(leg, petition, leg);
    (void)outcome;
    if (line)
        self->source.fd = channel_release(line);
    if (!line || !loop_listen(&self->source, false))
        withdraw(self);
}

/* A rank on either end's host has that end's ways. */
static bool is_elsewhere(const contact *target, int origin) {
    const overlay *owner = target->overlay;
    return !locator_is_near(owner, origin) &&
           locator_of(owner, origin)->stack != locator_of(owner, target->peer)->stack;
}

static bool is_heard(const contact *other) {
    return other->line && !other->fate &&
           loop_now() - other->heard_at <= contact_patience(other->overlay);
}

static bool may_ferry(const connection *way, const contact *other) {
    for (const petition *each = way->search->of; each < way->search->of + PETITIONS; each++)
        if (each->since && each->leg.contact == other)
            return false;
    return is_heard(other) && other->control.via < 0 && !other->is_spare &&
           is_elsewhere(way->contact, other->peer);
}

/* Each pair starts at another one, so that those of two hosts spread over the rest. */
static uint64_t count_turns(const connection *way) {
    const contact *target = way->contact;
    return (hash_mix((uint64_t)target->overlay->rank << 32 | (uint32_t)target->peer) >> 1) +
           way->asks;
}

static contact *choose_ferry(const connection *way) {
    contact *all = way->contact->overlay->contacts;
    uint64_t count = 0;
    for (const contact *each = all; each; each = each->next)
        count += may_ferry(way, each);
    uint64_t skipped = count ? count_turns(way) % count : 0;
    for (contact *each = all; each; each = each->next)
        if (may_ferry(way, each) && skipped-- == 0)
            return each;
    return NULL;
}

/* All of a rank's neighbours may be on the two hosts. One more is enough: in a partition each new
 * one would seek further ones. */
static void meet_a_third_host(const connection *way) {
    overlay *owner = way->contact->overlay;
    for (const contact *each = owner->contacts; each; each = each->next)
        if ((each->line || each->control.wanted) && !each->fate && !each->is_spare &&
            is_elsewhere(way->contact, each->peer))
            return;
    for (const job *each = owner->jobs; each; each = each->next) {
        for (int step = 0; step < each->size; step++) {
            int origin = each->origins[(count_turns(way) + step) % each->size];
            contact *other = is_elsewhere(way->contact, origin) ? contact_get(owner, origin) : NULL;
            if (other && !other->fate) {
                contact_befriend(other, 0);
                return;
            }
        }
    }
}

static void ask(connection *way, petition *self) {
    contact *chosen = choose_ferry(way);
    way->ask_at = loop_now() + (ASK_INTERVAL << MIN(way->asks / ASKS_A_DOUBLING, MOST_DOUBLINGS));
    if (!chosen) {
        meet_a_third_host(way);
        return;
    }
    way->asks++;
    *self = (petition){.leg = contact_leg(chosen, PURPOSE_FERRY, way->contact->peer, end_leg),
                       .source = {-1, hear},
                       .owner = way,
                       .since = loop_now()};
    contact_dial(&self->leg);
}

/* A further path has the first to fall back on. A host that refuses has been reached. */
static bool is_sought(const connection *way) {
    const contact *target = way->contact;
    return way->wanted && way->path == 0 && !target->fate && !way->refused_since &&
           !locator_is_near(target->overlay, target->peer);
}

static bool is_due(const connection *way) {
    bool is_hurried = way->is_suspect || way->contact->is_detoured;
    return loop_now() - way->unreached_since >= (is_hurried ? LOOP_TICK : DIRECT_PATIENCE) &&
           loop_now() >= way->ask_at && !approach_has_untried(way);
}

void detour_tick(connection *way) {
    if (approach_is_connected(way))
        way->unreached_since = loop_now();
    if (!is_sought(way) || way->unreached_since >= loop_now()) {
        detour_cancel(way);
        return;
    }
    if (!way->search && (!is_due(way) || !(way->search = calloc(1, sizeof *way->search))))
        return;
    for (petition *each = way->search->of; each < way->search->of + PETITIONS; each++) {
        if (each->since && loop_now() - each->since > ANSWER_PATIENCE)
            withdraw(each);
        if (each->since && each->leg.approach)
            approach_tick(each->leg.approach);
        if (!each->since && is_due(way))
            ask(way, each);
    }
}

/* A stopped ferry's host still acknowledges all that it is sent. */
bool detour_has_failed(const connection *way) {
    const contact *by = way->via < 0 ? NULL : way->contact->overlay->endpoints[way->via].contact;
    return by && (by->fate || loop_now() - by->heard_at > contact_patience(by->overlay));
}

void detour_tell(contact *self) {
    const overlay *owner = self->overlay;
    int via = MAX(self->control.via, self->paths[0] ? self->paths[0]->via : -1);
    if (self->is_detoured == (via >= 0))
        return;
    self->is_detoured = via >= 0;
    text news = {0};
    text_add(&news, "%s ", overlay_rank_name(owner, self->peer).chars);
    if (self->is_detoured)
        text_add(&news, "cannot be reached directly; the traffic goes through %s",
                 overlay_rank_name(owner, via).chars);
    else
        text_add(&news, "is reached directly again");
    bool is_relapse = self->paths[0] && self->paths[0]->via >= 0 && self->paths[0]->departures > 1;
    log_write(&owner->log, self->is_detoured && !is_relapse ? LOG_WARN : LOG_INFO, "%s",
              news.chars);
    event_report(owner,
                 self->is_detoured ? ALLFOLD_EVENT_LINK_SET_ASIDE : ALLFOLD_EVENT_LINK_RESTORED,
                 self->peer, "%s", news.chars);
}
