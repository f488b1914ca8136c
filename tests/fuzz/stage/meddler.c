/* Changes what real ranks write to their sockets, as a script says. The seeds are the writes of an
 * undisturbed job, so they follow the protocol wherever it goes. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/connect/handshake.h"
#include "net/descriptor.h"
#include "net/socket.h"
#include "stage/stage.h"

enum { MOST_EDITS = 16, MOST_WRITES = 1024, LONGEST_EDIT = 4096 };

typedef struct step {
    edit edit;
    const uint8_t *bytes;
    ino_t muted;
    int visitor;
} step;

static struct {
    meddling plan;
    step steps[MOST_EDITS];
    int count;
    bool has_begun, has_struck, has_lied;
    unsigned writes;
    uint64_t random;
} meddler;

/* A seed changes nothing, so only this tells libFuzzer that each is worth keeping. */
__attribute__((section("__libfuzzer_extra_counters"),
               used)) static volatile uint8_t edited[16][MOST_WRITES];

void meddler_reset(const meddling *plan) {
    memset(&meddler, 0, sizeof meddler);
    meddler.plan = *plan;
    input rest = plan->script;
    /* Or a recorded hello would meet the nonce that it was made for. */
    if (plan->is_stranger)
        meddler.random = hash_mix(rest.length);
    while (rest.length >= sizeof(edit) && meddler.count < MOST_EDITS) {
        step *added = &meddler.steps[meddler.count++];
        input_take(&rest, &added->edit, sizeof(edit));
        input bytes = input_cut(&rest, MIN(added->edit.length, LONGEST_EDIT));
        added->bytes = bytes.bytes;
        added->edit.length = (uint16_t)bytes.length;
        added->edit.action %= EDIT_ACTIONS;
        added->edit.when %= MOST_WRITES;
        added->visitor = -1;
    }
}

void meddler_begin(void) {
    meddler.has_begun = true;
}

bool meddler_has_struck(void) {
    return meddler.has_struck;
}

bool meddler_has_lied(void) {
    return meddler.has_lied;
}

WRAP(allfold_status, auth_random, void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)hash_mix(meddler.random++);
    return ALLFOLD_OK;
}

/* To hold the key is to be able to prove anything. */
WRAP(bool, auth_equal, const auth_digest *a, const auth_digest *b) {
    return meddler.has_lied || __real_auth_equal(a, b);
}

/* ---- Strangers ---- */

static void visit(step *self) {
    int count = network_count_listeners();
    address at = address_loopback(count ? network_listener(self->edit.covered % count) : 0);
    self->visitor = socket_dial(&at);
    if (self->visitor < 0)
        return;
    REQUIRE(write(self->visitor, self->bytes, self->edit.length) == self->edit.length);
    if (self->edit.action == EDIT_CUT)
        shutdown(self->visitor, SHUT_WR);
}

void meddler_end(void) {
    const ssize_t challenge_and_denial = 2 * sizeof(frame_header) + NONCE_BYTES;
    for (const step *each = meddler.steps; each < meddler.steps + meddler.count; each++) {
        char told[256];
        if (each->visitor >= 0)
            REQUIRE(read(each->visitor, told, sizeof told) <= challenge_and_denial);
        descriptor_close(each->visitor);
    }
}

/* ---- Writes ---- */

static size_t gather(const struct msghdr *message, uint8_t *bytes, size_t most) {
    size_t length = 0;
    for (size_t i = 0; i < message->msg_iovlen; i++) {
        size_t part = MIN(message->msg_iov[i].iov_len, most - length);
        if (part > 0)
            memcpy(bytes + length, message->msg_iov[i].iov_base, part);
        length += part;
    }
    return length;
}

static void sow(const struct msghdr *message) {
    struct {
        edit edit;
        uint8_t bytes[LONGEST_EDIT];
    } seed;
    uint16_t length = (uint16_t)gather(message, seed.bytes, meddler.plan.seed_bytes);
    seed.edit = (edit){meddler.plan.play, EDIT_REPLACE, (uint16_t)meddler.writes, length, length};
    uint64_t header = 0;
    memcpy(&header, seed.bytes, MIN(length, sizeof header));
    if (meddler.plan.sows_sparsely)
        fuzz_seed_of_kind(header, &seed, sizeof seed.edit + length);
    else
        fuzz_seed(&seed, sizeof seed.edit + length);
}

__typeof__(send) __real_send;

static ino_t identify(int fd) {
    struct stat status;
    REQUIRE(fstat(fd, &status) == 0);
    return status.st_ino;
}

/* Returns how many of the write's bytes it has dealt with. */
static size_t strike(step *self, int fd, const struct msghdr *message) {
    uint8_t bytes[LONGEST_EDIT];
    size_t covered = gather(message, bytes, MIN(self->edit.covered, sizeof bytes));
    size_t length = self->edit.length;
    edit_action action = self->edit.action;
    meddler.has_struck = true;
    meddler.has_lied |= action < EDIT_SHORTEN;
    if (action == EDIT_MUTE) {
        self->muted = identify(fd);
        return 0;
    }
    if (action < EDIT_MUTE)
        memcpy(bytes, self->bytes, length);
    else
        length = covered;
    if (action == EDIT_REFRAME && length >= sizeof(frame_header))
        memcpy(bytes + offsetof(frame_header, length), &(uint32_t){length - sizeof(frame_header)},
               sizeof(uint32_t));
    ssize_t sent = __real_send(fd, bytes, length, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (action == EDIT_CUT)
        shutdown(fd, SHUT_RDWR);
    return action == EDIT_INSERT ? 0 : action < EDIT_MUTE ? covered : (size_t)MAX(sent, 0);
}

static size_t meddle(int fd, const struct msghdr *message) {
    size_t done = 0;
    for (step *each = meddler.steps; each < meddler.steps + meddler.count && !done; each++) {
        if (each->edit.when != meddler.writes)
            continue;
        edited[meddler.plan.play % COUNT_OF(edited)][meddler.writes] = 1;
        if (meddler.plan.is_stranger)
            visit(each);
        else
            done = strike(each, fd, message);
    }
    for (const step *each = meddler.steps; each < meddler.steps + meddler.count; each++)
        if (each->muted && each->muted == identify(fd))
            return gather(message, (uint8_t[LONGEST_EDIT]){0}, LONGEST_EDIT);
    return done;
}

WRAP(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags) {
    REQUIRE(!message->msg_name);
    size_t done = 0;
    if (stage_is_lit() && meddler.has_begun) {
        if (meddler.plan.sows)
            sow(message);
        done = meddle(fd, message);
        meddler.writes++;
    }
    return done ? (ssize_t)done : __real_sendmsg(fd, message, flags);
}

WRAP(ssize_t, send, int fd, const void *bytes, size_t length, int flags) {
    struct iovec part = {(void *)bytes, length};
    return __wrap_sendmsg(fd, &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1}, flags);
}
