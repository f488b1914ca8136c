/* The handshake, on the end that listens. Strangers are dropped, and delay nobody. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "control/connect/handshake.h"
#include "control/protocol.h"
#include "net/descriptor.h"
#include "net/socket.h"

/* A rank that is pushed out dials again. */
enum { MOST_VISITORS = 128 };

/* A crowd is taken for ranks after so many proofs in a row, and until none has come for a while. */
enum { CONVINCING_STREAK = 4 };
#define CROWD_PATIENCE (250 * MILLISECOND)

struct visitor {
    gate *gate;
    channel *line;
    int64_t since;
    uint8_t nonce[NONCE_BYTES];
    address host;
    int crowd; /* the visitors from that host */
    visitor *next;
};

void gate_resume(gate *self) {
    if (self->open && self->resting)
        self->resting = !loop_listen(&self->source, false);
}

static void count_in(gate *self, visitor *guest, int change) {
    for (visitor *each = self->visitors; each; each = each->next)
        if (each != guest && address_equal(&each->host, &guest->host))
            guest->crowd = each->crowd += change;
}

/* Returns its channel. */
static channel *forget(gate *self, visitor *guest) {
    channel *line = guest->line;
    visitor **link = &self->visitors;
    while (*link != guest)
        link = &(*link)->next;
    *link = guest->next;
    count_in(self, guest, -1);
    self->visitor_count--;
    free(guest);
    gate_resume(self);
    return line;
}

static void drop(gate *self, visitor *guest) {
    self->streak = 0;
    channel_close(forget(self, guest));
}

/* The oldest from the host that has most, so that a flood pushes out only its own. Below a fair
 * share age alone decides, or strangers with an address each would outlast the ranks of a host. */
static void make_room(gate *self) {
    visitor *chosen = self->visitors;
    int fair_share = self->visitor_count / 8;
    for (visitor *each = chosen; each; each = each->next)
        if (each->crowd > MAX(chosen->crowd, fair_share))
            chosen = each;
    drop(self, chosen);
}

static void closed(void *owner, int cause) {
    visitor *guest = owner;
    (void)cause;
    forget(guest->gate, guest);
}

/* Whether the hello is accepted. */
static bool answer(gate *self, channel *line, transcript *said, const auth_digest *given) {
    auth_digest proof;
    if (!transcript_sign(said, FRAME_HELLO, self->key, &proof))
        return false;
    if (!auth_equal(&proof, given)) {
        self->denied += self->denied < INT32_MAX;
        channel_send(line, FRAME_DENY, &self->label, self->label ? sizeof self->label : 0);
        return false;
    }
    self->streak += self->streak < CONVINCING_STREAK;
    self->proved_at = loop_now();
    frame body = {FRAME_HELLO, said->length, said->body};
    self->judged = channel_fd(line);
    frame_type type = self->judge(self, &body) ? FRAME_ACCEPT : FRAME_DECLINE;
    if (!transcript_sign(said, type, self->key, &proof))
        return false;
    channel_send(line, type, &proof, sizeof proof);
    return type == FRAME_ACCEPT && channel_is_flushed(line);
}

static void heard(void *owner, const frame *got) {
    visitor *guest = owner;
    gate *self = guest->gate;
    transcript said = {0};
    memcpy(said.gate_nonce, guest->nonce, NONCE_BYTES);
    channel *line = forget(self, guest);
    if (got->type != FRAME_HELLO || got->length < offsetof(hello, body)) {
        channel_close(line);
        return;
    }
    hello given;
    memcpy(&given, got->bytes, got->length); /* the channel's limit is its size */
    said.length = got->length - offsetof(hello, body);
    memcpy(said.dial_nonce, given.nonce, NONCE_BYTES);
    memcpy(said.body, given.body, said.length);
    if (answer(self, line, &said, &given.proof))
        self->admit(self, &(frame){FRAME_HELLO, said.length, said.body}, line);
    else
        channel_close(line);
}

static bool is_full(const gate *self) {
    return self->visitor_count + self->held >= (self->room ? self->room : MOST_VISITORS);
}

/* Pushing out ranks faster than they can answer would only make them all dial again. */
static bool has_to_rest(const gate *self) {
    bool trusted =
        self->streak == CONVINCING_STREAK && loop_now() - self->proved_at < CROWD_PATIENCE;
    return is_full(self) && (trusted || !self->visitors);
}

void gate_challenge(gate *self, int fd) {
    static const channel_events events = {heard, closed};
    visitor *guest = calloc(1, sizeof *guest);
    if (guest && auth_random(guest->nonce, NONCE_BYTES) == ALLFOLD_OK)
        guest->line = channel_open(fd, &events, guest, sizeof(hello));
    else
        descriptor_close(fd);
    if (!guest || !guest->line) {
        free(guest);
        return;
    }
    guest->gate = self;
    guest->since = loop_now();
    guest->host = socket_peer(fd);
    guest->host.port = 0;
    guest->crowd = 1;
    count_in(self, guest, 1);
    visitor **end = &self->visitors;
    while (*end)
        end = &(*end)->next;
    *end = guest;
    channel_send(guest->line, FRAME_CHALLENGE, guest->nonce, NONCE_BYTES);
    bool was_full = is_full(self);
    self->visitor_count++;
    if (was_full)
        make_room(self);
}

/* The listener stays readable, so it is set aside until the next tick. */
static void starve(gate *self, int cause) {
    self->starved_by = cause;
    if (!self->starved_since)
        self->starved_since = loop_now();
    loop_ignore(&self->source);
}

static bool is_served(const gate *self, int fd) {
    if (!self->only)
        return true;
    address dialled = socket_address(fd);
    return outlet_find(self->only, &dialled) != NULL;
}

/* One a turn, so that hellos are read between the connections of a flood. */
static void accept_one(loop_source *source) {
    gate *self = CONTAINER_OF(source, gate, source);
    if (has_to_rest(self)) {
        self->resting = true;
        loop_ignore(source);
        return;
    }
    int fd = socket_accept(source->fd);
    if (fd >= 0) {
        self->starved_since = 0;
        if (is_served(self, fd))
            gate_challenge(self, fd);
        else
            descriptor_close(fd);
    } else if (socket_is_exhausted(errno) && self->visitors) {
        make_room(self);
    } else if (socket_is_exhausted(errno) || errno == ENOMEM || errno == ENOBUFS) {
        starve(self, errno);
    }
}

allfold_status gate_open(gate *self, int listener) {
    self->source = (loop_source){listener, accept_one};
    if (!loop_listen(&self->source, false))
        return socket_error("wait for connections");
    self->open = true;
    return ALLFOLD_OK;
}

void gate_close(gate *self) {
    if (!self->open)
        return;
    while (self->visitors)
        drop(self, self->visitors);
    loop_ignore(&self->source);
    self->open = false;
}

allfold_status gate_tick(gate *self) {
    while (self->visitors && loop_now() - self->visitors->since > HANDSHAKE_PATIENCE)
        drop(self, self->visitors);
    gate_resume(self);
    int cause = self->starved_by;
    if (!self->open || cause == 0) {
        self->starved_since = 0;
        return ALLFOLD_OK;
    }
    if (loop_listen(&self->source, false))
        self->starved_by = 0;
    if (loop_now() - self->starved_since < SECOND)
        return ALLFOLD_OK;
    errno = cause;
    return socket_error("accept a connection");
}
