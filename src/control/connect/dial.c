/* The handshake, on the end that connects. */
#include <errno.h>
#include <string.h>

#include "control/connect/handshake.h"
#include "control/protocol.h"

void dial_cancel(dial *self) {
    channel_close(self->line);
    self->line = NULL;
}

static void fail(dial *self, dial_outcome outcome, int cause) {
    dial_cancel(self);
    self->cause = cause;
    self->done(self, outcome, NULL);
}

void dial_expire(dial *self) {
    if (self->line)
        fail(self, DIAL_BROKEN, ETIMEDOUT);
}

static void closed(void *owner, int cause) {
    dial *self = owner;
    dial_outcome other = cause == EPROTO ? DIAL_STRANGER : DIAL_BROKEN;
    self->line = NULL;
    fail(self, cause == ECONNREFUSED ? DIAL_REFUSED : other, cause);
}

static void answer_challenge(dial *self, const frame *got) {
    hello sent;
    if (got->type != FRAME_CHALLENGE || !frame_unpack(got, self->said.gate_nonce, NONCE_BYTES)) {
        fail(self, DIAL_STRANGER, EPROTO);
    } else if (auth_random(self->said.dial_nonce, NONCE_BYTES) != ALLFOLD_OK ||
               !transcript_sign(&self->said, FRAME_HELLO, self->key, &sent.proof)) {
        fail(self, DIAL_BROKEN, ENOMEM);
    } else {
        memcpy(sent.nonce, self->said.dial_nonce, NONCE_BYTES);
        memcpy(sent.body, self->said.body, self->said.length);
        channel_send(self->line, FRAME_HELLO, &sent, offsetof(hello, body) + self->said.length);
        self->greeted = true;
    }
}

static bool is_of_own_job(const dial *self, const frame *denial) {
    uint64_t label;
    return !self->label || (frame_unpack(denial, &label, sizeof label) && label == self->label);
}

static void read_answer(dial *self, const frame *got) {
    auth_digest proof, expected;
    if (got->type == FRAME_DENY && is_of_own_job(self, got)) {
        fail(self, DIAL_DENIED, EACCES);
    } else if (!transcript_sign(&self->said, got->type, self->key, &expected)) {
        fail(self, DIAL_BROKEN, ENOMEM);
    } else if ((got->type != FRAME_ACCEPT && got->type != FRAME_DECLINE) ||
               !frame_unpack(got, &proof, sizeof proof) || !auth_equal(&proof, &expected)) {
        fail(self, DIAL_STRANGER, EPROTO);
    } else if (got->type == FRAME_DECLINE) {
        fail(self, DIAL_DECLINED, 0);
    } else {
        channel *line = self->line;
        self->line = NULL;
        self->done(self, DIAL_ACCEPTED, line);
    }
}

static void heard(void *owner, const frame *got) {
    dial *self = owner;
    if (self->greeted)
        read_answer(self, got);
    else
        answer_challenge(self, got);
}

void dial_start(dial *self, int fd, const void *body, size_t length) {
    static const channel_events events = {heard, closed};
    self->line = fd < 0 ? NULL : channel_open(fd, &events, self, sizeof(auth_digest));
    int cause = errno;
    self->since = loop_now();
    self->greeted = false;
    self->said.length = (uint32_t)length;
    memcpy(self->said.body, body, length);
    if (!self->line)
        closed(self, cause);
}

static const char *describe_cause(int cause, char *room, size_t size) {
    if (cause == ETIMEDOUT)
        return "no answer";
    if (cause == EPROTO)
        return "another service answers";
    return cause == EACCES ? "another job or rank answers" : strerror_r(cause, room, size);
}

text dial_describe(const address *to, int cause) {
    text out = {0};
    char room[128];
    text_add(&out, "%s (%s)", address_format(to).chars, describe_cause(cause, room, sizeof room));
    return out;
}
