/* One attempt to connect to a rank, over all the ways that may lead there. */
#include "control/connect/approach.h"

#include <errno.h>
#include <stdlib.h>

#include "base/util.h"
#include "net/egress.h"
#include "net/socket.h"

/* How long a candidate holds back the next: until it connects, and then until it speaks. The kernel
 * connects, so a busy peer is still reached by the best way. */
#define STAGGER (50 * MILLISECOND)
#define CONNECTED_STAGGER (500 * MILLISECOND)

/* The kernel has sent its third SYN by then. */
#define CONNECT_PATIENCE (3500 * MILLISECOND)

/* How long other ways may take to connect once the peer seems dead. */
#define LAST_CHANCE (300 * MILLISECOND)

/* How long a connected one may keep a verdict, or another that has answered, waiting. */
#define SHORT_PATIENCE (2 * SECOND)

typedef struct probe {
    loop_source source; /* its descriptor is -1 before it starts, and once it has ended or shakes */
    approach *owner;
    candidate way;
    int64_t since;
    bool has_answered;
} probe;

struct approach {
    connection *connection;
    dial handshake;
    const probe *shaking;
    int64_t doomed_at; /* when an address that has been the peer's refused */
    bool is_safe_refused;
    bool is_in_doubt; /* some way neither refused nor lacked a route, so the peer may be there */
    bool has_greeted; /* a gate was there, and the handshake broke */
    int via;          /* the third rank, or -1 */
    int started, count;
    probe probes[];
};

static void close_probe(probe *self) {
    if (self->source.fd < 0)
        return;
    loop_ignore(&self->source);
    descriptor_close(self->source.fd);
    self->source.fd = -1;
}

void approach_cancel(connection *way) {
    approach *self = way->approach;
    if (!self)
        return;
    for (int i = 0; i < self->started; i++)
        close_probe(&self->probes[i]);
    dial_cancel(&self->handshake);
    free(self);
    way->approach = NULL;
}

static void report_failure(connection *way, dial_outcome outcome, int cause) {
    if (way->ended)
        way->ended(way, outcome, NULL);
    else
        contact_fail(way, outcome, cause);
}

static void succeed(connection *way, const greeting *sent, channel *line) {
    approach_cancel(way);
    if (way->ended)
        way->ended(way, DIAL_ACCEPTED, line);
    else
        contact_establish(way, sent, line);
}

static void fail(approach *self, dial_outcome outcome, int cause) {
    connection *way = self->connection;
    approach_cancel(way);
    report_failure(way, outcome, cause);
}

/* A refusal may come from another host with the same address. It counts if the peer has been there
 * before, or if it is the safe one and no way is left on which the peer could be. */
static void give_up(approach *self) {
    bool is_unknown = self->connection->contact->proven == 0;
    bool is_gone = self->doomed_at ? !self->has_greeted
                                   : is_unknown && self->is_safe_refused && !self->is_in_doubt;
    fail(self, is_gone ? DIAL_REFUSED : DIAL_BROKEN, 0);
}

/* Another service, or a gate with another key, is as good as nothing listening. */
static void note_end(approach *self, const probe *ended, int cause) {
    int place = ended->way.outlet;
    if (self->via >= 0)
        return;
    self->connection->causes[place] = (uint8_t)cause;
    if (cause != ECONNREFUSED && cause != EACCES && cause != EPROTO) {
        self->is_in_doubt |=
            cause != ENETUNREACH && cause != EAFNOSUPPORT && cause != EADDRNOTAVAIL;
        return;
    }
    self->is_safe_refused |= place == 0;
    if (!self->doomed_at && self->connection->contact->proven >> place & 1)
        self->doomed_at = loop_now();
}

static void end_probe(probe *self, int cause) {
    close_probe(self);
    /* From the kernel, that is a prohibition on the way, and no answer of the host. */
    note_end(self->owner, self, cause == EACCES ? EPERM : cause);
}

static void shake_hands(approach *self, probe *chosen) {
    greeting sent = contact_greeting(self->connection);
    int fd = chosen->source.fd;
    sent.on_rail = chosen->way.from ? chosen->way.rail + 1 : 0;
    sent.third = MAX(sent.third, self->via);
    chosen->source.fd = -1;
    self->shaking = chosen;
    dial_start(&self->handshake, fd, &sent, sizeof sent);
}

/* Returns the errno if descriptors have run out, and else 0. */
static int launch(approach *self) {
    probe *next = &self->probes[self->started++];
    const candidate *way = &next->way;
    next->since = loop_now();
    next->source.fd = way->from ? egress_dial(way->from, &way->to) : socket_dial(&way->to);
    if (next->source.fd < 0 || !loop_listen(&next->source, false)) {
        int cause = errno;
        end_probe(next, cause);
        return socket_is_exhausted(cause) ? cause : 0;
    }
    if (self->connection->causes[way->outlet] == 0)
        self->connection->causes[way->outlet] = ETIMEDOUT;
    return 0;
}

static bool is_next_due(const approach *self) {
    if (self->started >= self->count || self->doomed_at)
        return self->started < self->count;
    if (self->handshake.line && loop_now() - self->handshake.since < CONNECTED_STAGGER)
        return false;
    for (int i = 0; i < self->started; i++) {
        const probe *each = &self->probes[i];
        int64_t age = loop_now() - each->since;
        if (each->source.fd >= 0 &&
            (age < STAGGER || (age < CONNECTED_STAGGER && socket_is_connected(each->source.fd))))
            return false;
    }
    return true;
}

static probe *find_open(approach *self, bool answered) {
    for (int i = 0; i < self->started; i++)
        if (self->probes[i].source.fd >= 0 && (self->probes[i].has_answered || !answered))
            return &self->probes[i];
    return NULL;
}

/* It may free the approach. */
static void proceed(approach *self) {
    probe *ready = find_open(self, true);
    if (ready && !self->handshake.line) {
        shake_hands(self, ready);
        return;
    }
    int starved = 0;
    while (!starved && is_next_due(self))
        starved = launch(self);
    if (starved)
        fail(self, DIAL_BROKEN, starved);
    else if (!self->handshake.line && !find_open(self, false))
        give_up(self);
}

static void hear(loop_source *source) {
    probe *self = CONTAINER_OF(source, probe, source);
    char first;
    ssize_t count = recv(source->fd, &first, 1, MSG_PEEK);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count > 0) {
        loop_ignore(source);
        self->has_answered = true;
    } else {
        end_probe(self, count == 0 ? ECONNRESET : errno);
    }
    proceed(self->owner);
}

static void shaken(dial *handshake, dial_outcome outcome, channel *line) {
    approach *self = CONTAINER_OF(handshake, approach, handshake);
    connection *way = self->connection;
    candidate by = self->shaking->way;
    greeting sent;
    memcpy(&sent, handshake->said.body, sizeof sent);
    if (handshake->greeted)
        way->spent = MAX(way->spent, sent.generation);
    if (outcome != DIAL_ACCEPTED && outcome != DIAL_DECLINED) {
        self->has_greeted |= outcome == DIAL_BROKEN && handshake->greeted;
        note_end(self, self->shaking, handshake->cause);
        proceed(self);
        return;
    }
    if (self->via < 0) {
        way->contact->proven |= 1U << by.outlet;
        way->causes[by.outlet] = 0;
    }
    if (line) {
        way->rail = by.rail;
        succeed(way, &sent, line);
    } else {
        fail(self, outcome, 0);
    }
}

static bool is_overdue(const approach *self, const probe *each) {
    int64_t age = loop_now() - each->since,
            doom = self->doomed_at ? loop_now() - self->doomed_at : 0;
    if (age < CONNECT_PATIENCE && doom < LAST_CHANCE)
        return false;
    return age > HANDSHAKE_PATIENCE || doom > SHORT_PATIENCE ||
           !socket_is_connected(each->source.fd);
}

void approach_tick(approach *self) {
    for (int i = 0; i < self->started; i++) {
        probe *each = &self->probes[i];
        if (each->source.fd >= 0 && !each->has_answered && is_overdue(self, each))
            end_probe(each, ETIMEDOUT);
    }
    bool is_hurried = self->doomed_at || find_open(self, true);
    if (self->handshake.line &&
        loop_now() - self->handshake.since > (is_hurried ? SHORT_PATIENCE : HANDSHAKE_PATIENCE))
        dial_expire(&self->handshake);
    else
        proceed(self);
}

bool approach_is_connected(const connection *way) {
    const approach *self = way->approach;
    for (int i = 0; self && i < self->started; i++)
        if (self->probes[i].source.fd >= 0 && socket_is_connected(self->probes[i].source.fd))
            return true;
    return self && self->handshake.line;
}

bool approach_has_untried(const connection *way) {
    return way->approach && way->approach->started < way->approach->count;
}

/* Without memory it has ended, and is NULL. */
static approach *create(connection *way, int count, int via) {
    approach *self = way->approach = calloc(1, sizeof *self + count * sizeof(probe));
    if (!self) {
        report_failure(way, DIAL_BROKEN, ENOMEM);
        return NULL;
    }
    self->connection = way;
    self->via = via;
    self->handshake = (dial){.key = &way->contact->key, .done = shaken};
    self->count = count;
    return self;
}

void approach_start_through(connection *way, int via, int fd) {
    approach *self = create(way, 1, via);
    if (!self) {
        descriptor_close(fd);
        return;
    }
    self->probes[self->started++] = (probe){.source = {fd, hear}, .owner = self};
    shake_hands(self, self->probes);
}

void approach_start(connection *way, const candidate_list *list) {
    approach *self = create(way, list->count, -1);
    if (!self)
        return;
    for (int i = 0; i < list->count; i++)
        self->probes[i] = (probe){.source = {-1, hear}, .owner = self, .way = list->of[i]};
    proceed(self);
}
