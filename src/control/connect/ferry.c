/* Carries the bytes of a connection between two other ranks. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/util.h"
#include "control/connect/approach.h"
#include "control/connect/detour.h"
#include "net/socket.h"

enum { HOLD_BYTES = 64 * 1024, SIDES = 2 };

/* Two ranks that wait for each other exchange something five times as often. */
#define QUIET_TIME SECOND

/* For the second end to close, once the first has. */
#define CLOSE_PATIENCE (10 * SECOND)

/* One of the two sockets, and what has been read from it. */
typedef struct side {
    loop_source source;
    ferry *owner;
    size_t first, end;
    bool has_ended; /* nothing more comes from it */
    bool is_deaf;   /* nothing more goes to it */
    char hold[HOLD_BYTES];
} side;

struct ferry {
    connection onward;
    int64_t moved_at;
    ferry *next;
    side sides[SIDES]; /* the asker's first */
};

static void close_ferry(ferry *self) {
    overlay *owner = self->onward.contact->overlay;
    ferry **link = &owner->ferries;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    approach_cancel(&self->onward);
    for (side *each = self->sides; each < self->sides + SIDES; each++) {
        if (each->source.fd >= 0)
            loop_ignore(&each->source);
        descriptor_close(each->source.fd);
    }
    free(self);
}

static bool must_wait(ssize_t result) {
    return result < 0 && (errno == EAGAIN || errno == EINTR);
}

static void take_in(side *from) {
    ssize_t count = recv(from->source.fd, from->hold, sizeof from->hold, 0);
    from->has_ended = count <= 0 && !must_wait(count);
    from->first = 0;
    from->end = (size_t)MAX(count, 0);
}

/* A rank that leaves closes right after its last words, so an end is passed on behind them. */
static void carry(side *from, side *to) {
    if (from->first == from->end && !from->has_ended)
        take_in(from);
    if (from->first < from->end && !to->is_deaf) {
        ssize_t count =
            send(to->source.fd, from->hold + from->first, from->end - from->first, MSG_NOSIGNAL);
        to->is_deaf = count < 0 && !must_wait(count);
        from->first += (size_t)MAX(count, 0);
        if (count > 0)
            from->owner->moved_at = loop_now();
    }
    if (from->has_ended && !to->is_deaf) {
        shutdown(to->source.fd, SHUT_WR);
        to->is_deaf = true;
        from->owner->moved_at = loop_now();
    }
    if (to->is_deaf)
        from->first = from->end;
}

static bool await(side *self, const side *other) {
    return loop_listen_for(&self->source, self->first == self->end && !self->has_ended,
                           other->first < other->end);
}

static void serve(loop_source *source) {
    ferry *self = CONTAINER_OF(source, side, source)->owner;
    side *asker = &self->sides[0], *target = &self->sides[1];
    carry(asker, target);
    carry(target, asker);
    if ((asker->has_ended && target->has_ended) || !await(asker, target) || !await(target, asker))
        close_ferry(self);
}

/* A refusal at an address where the target has never been may be a firewall's. */
static void turn_back(ferry *self) {
    const contact *target = self->onward.contact;
    uint8_t end = (uint8_t)target->fate;
    if (end && (end != FATE_REFUSES || target->proven))
        send(self->sides[0].source.fd, &end, 1, MSG_NOSIGNAL);
    close_ferry(self);
}

static void end_leg(connection *leg, dial_outcome outcome, channel *line) {
    ferry *self = CONTAINER_OF(leg, ferry, onward);
    /* So that it can tell the next who asks whether the target has died. */
    if (outcome == DIAL_REFUSED)
        contact_befriend(leg->contact, 0);
    if (!line) {
        turn_back(self);
        return;
    }
    self->sides[1].source.fd = channel_release(line);
    serve(&self->sides[1].source);
}

bool ferry_judge(overlay *owner, const greeting *given) {
    int count = 0;
    for (const ferry *each = owner->ferries; each; each = each->next)
        count++;
    if (count >= MOST_FERRIES || owner->leaving || given->third < 0 ||
        given->third == owner->rank || given->third == given->from)
        return false;
    const contact *target = contact_get(owner, given->third);
    return target && (target->fate || !target->is_detoured);
}

void ferry_admit(overlay *owner, const greeting *given, channel *line) {
    contact *target = contact_get(owner, given->third);
    ferry *self = target ? calloc(1, sizeof *self) : NULL;
    if (!self) {
        channel_close(line);
        return;
    }
    self->onward = contact_leg(target, PURPOSE_ONWARD, given->from, end_leg);
    for (int i = 0; i < SIDES; i++) {
        self->sides[i].source = (loop_source){i == 0 ? channel_release(line) : -1, serve};
        self->sides[i].owner = self;
    }
    self->moved_at = loop_now();
    self->next = owner->ferries;
    owner->ferries = self;
    if (target->fate)
        turn_back(self);
    else
        contact_dial(&self->onward);
}

/* Each end sees only its own half of the way, and learns of a fault in the other by the close. */
static bool is_broken(const ferry *self) {
    for (const side *each = self->sides; each < self->sides + SIDES; each++)
        if (socket_is_silent(each->source.fd) ||
            (each->has_ended && loop_now() - self->moved_at > CLOSE_PATIENCE))
            return true;
    return false;
}

void ferries_tick(overlay *owner) {
    for (ferry *each = owner->ferries, *next; each; each = next) {
        next = each->next;
        if (each->onward.approach)
            approach_tick(each->onward.approach);
        else if (is_broken(each))
            close_ferry(each);
    }
}

bool ferries_are_busy(const overlay *owner) {
    for (const ferry *each = owner->ferries; each; each = each->next)
        if (!each->onward.approach && loop_now() - each->moved_at < QUIET_TIME)
            return true;
    return false;
}

void ferries_close(overlay *owner) {
    for (ferry *each = owner->ferries, *next; each; each = next) {
        next = each->next;
        close_ferry(each);
    }
}
