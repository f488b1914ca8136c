/* A member of a group that a test drives packet by packet. */
#include "aggregate/fake.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "control/connect/handshake.h"
#include "control/protocol.h"
#include "net/descriptor.h"
#include "net/socket.h"

#define PATIENCE (30 * SECOND)

fake *fake_group(int label, int group, int members) {
    fake *all = mmap(NULL, (size_t)members * sizeof *all, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(all != MAP_FAILED);
    for (int i = 0; i < members; i++)
        all[i].hello = (agg_hello){.version = AGG_VERSION,
                                   .job = {(uint8_t)label},
                                   .group = {(uint8_t)group},
                                   .label = (uint64_t)label,
                                   .ranks = (uint32_t)members,
                                   .members = (uint32_t)members,
                                   .scope = {0, (uint32_t)members},
                                   .own = {(uint32_t)i, 1},
                                   .wishes = {.payload = FAKE_PAYLOAD,
                                              .operations = FAKE_OPERATIONS,
                                              .depth = FAKE_DEPTH,
                                              .lock_batch = 2,
                                              .beat_interval = 50 * MILLISECOND}};
    return all;
}

static void take(int fd, void *bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        ssize_t got = recv(fd, (char *)bytes + done, length - done, 0);
        CHECK_THAT(got > 0, "the service %s", got == 0 ? "has hung up" : strerror(errno));
        done += (size_t)got;
    }
}

static void give(int fd, const void *head, size_t head_bytes, const void *body, size_t bytes) {
    struct iovec parts[] = {{(void *)head, head_bytes}, {(void *)body, bytes}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    CHECK(sendmsg(fd, &message, MSG_NOSIGNAL) == (ssize_t)(head_bytes + bytes));
}

static uint32_t take_frame(int fd, void *body, size_t room) {
    frame_header header;
    take(fd, &header, sizeof header);
    CHECK(header.length <= room);
    take(fd, body, header.length);
    return header.type;
}

int fake_dial(int port, const char *secret, const void *body, size_t length) {
    address to = address_loopback((uint16_t)port);
    struct timeval patience = {PATIENCE / SECOND, 0};
    transcript said = {.length = (uint32_t)length};
    hello sent = {0};
    auth_digest key;
    int tracked = socket_dial(&to), fd = fcntl(tracked, F_DUPFD_CLOEXEC, 0);
    descriptor_close(tracked);
    CHECK(fd >= 0 && fcntl(fd, F_SETFL, 0) == 0);
    CHECK(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0);
    CHECK(take_frame(fd, said.gate_nonce, NONCE_BYTES) == FRAME_CHALLENGE);
    memcpy(said.body, body, length);
    memcpy(sent.body, body, length);
    CHECK_OK(auth_key(secret, strlen(secret), &key));
    CHECK(transcript_sign(&said, FRAME_HELLO, &key, &sent.proof));
    frame_header header = {FRAME_HELLO, (uint32_t)(offsetof(hello, body) + length)};
    give(fd, &header, sizeof header, &sent, header.length);
    if (take_frame(fd, &key, sizeof key) == FRAME_ACCEPT)
        return fd;
    close(fd);
    return -1;
}

void fake_knock(fake *self, int port) {
    const char *secret = getenv("ALLFOLD_AGG_TOKEN");
    self->port = port;
    self->fd = fake_dial(port, secret ? secret : "", &self->hello, sizeof self->hello);
    CHECK(self->fd >= 0);
}

static agg_answer read_answer(fake *self) {
    agg_referral referral;
    agg_answer answer = take_frame(self->fd, self->body, sizeof(agg_reason));
    if (answer == AGG_READY) {
        memcpy(&self->grant, self->body, sizeof self->grant);
        return answer;
    }
    close(self->fd);
    self->fd = -1;
    if (answer == AGG_REFUSED) {
        memcpy(&self->reason, self->body, sizeof self->reason);
        return answer;
    }
    CHECK(answer == AGG_REDIRECT);
    memcpy(&referral, self->body, sizeof referral);
    self->hello.scope = referral.scope;
    self->referrals++;
    fake_knock(self, referral.to.port);
    return answer;
}

bool fake_await(fake *self) {
    agg_answer answer;
    while ((answer = read_answer(self)) == AGG_REDIRECT)
        continue;
    return answer == AGG_READY;
}

/* None is ready before all have followed their referrals, so none may be waited for. */
bool fake_try_join(fake *group, const test_service *service) {
    int members = (int)group->hello.members, ready = 0;
    for (int i = 0; i < members; i++) {
        group[i].hello.scope = (agg_span){0, (uint32_t)members};
        group[i].grant = (agg_grant){0};
        group[i].referrals = 0;
        fake_knock(&group[i], service->port);
    }
    for (int64_t deadline = clock_now() + PATIENCE, i = 0; ready < members; i++) {
        fake *each = &group[i % members];
        struct pollfd line = {each->fd, POLLIN, 0};
        CHECK(clock_now() < deadline);
        if (each->grant.depth > 0 || poll(&line, 1, i % members == 0) == 0)
            continue;
        agg_answer answer = read_answer(each);
        ready += answer == AGG_READY;
        if (answer == AGG_REFUSED) {
            group->reason = each->reason;
            fake_close(group);
            return false;
        }
    }
    return true;
}

void fake_join(fake *group, const test_service *service) {
    CHECK_THAT(fake_try_join(group, service), "refused: %s", group->reason.text);
}

agg_header fake_fragment(fake *self, size_t bytes, bool streams) {
    uint64_t number = self->sent++;
    return (agg_header){.kind = AGG_FRAGMENT,
                        .form = ALLFOLD_FORM_INPUT,
                        .takes = 1,
                        .streams = streams,
                        .bytes = (uint32_t)bytes,
                        .number = number,
                        .mark = self->mark,
                        .call = {.count = bytes / sizeof(float),
                                 .sequence = (uint32_t)number,
                                 .collective = ALLFOLD_ALLREDUCE,
                                 .dtype = ALLFOLD_F32,
                                 .op = ALLFOLD_SUM}};
}

void fake_send(fake *self, agg_header header, const void *body) {
    give(self->fd, &header, sizeof header, body, body ? header.bytes : 0);
}

void fake_note(fake *self, agg_kind kind) {
    fake_send(self, (agg_header){.kind = (uint8_t)kind, .mark = self->mark}, NULL);
}

agg_kind fake_hear(fake *self) {
    take(self->fd, &self->got, sizeof self->got);
    CHECK(self->got.bytes <= sizeof self->body);
    take(self->fd, self->body, self->got.bytes);
    if (self->got.kind == AGG_GRANT)
        memcpy(&self->grant, self->body, sizeof self->grant);
    if (self->got.kind == AGG_ENDED)
        memcpy(&self->reason, self->body, sizeof self->reason);
    return self->got.kind;
}

void fake_expect(fake *self, agg_kind kind) {
    int64_t deadline = clock_now() + PATIENCE;
    while (fake_hear(self) != kind)
        CHECK_THAT((self->got.kind == AGG_BEAT || self->got.kind == AGG_GRANT) &&
                       clock_now() < deadline,
                   "a packet of kind %d came, not %d: %s", self->got.kind, kind, self->reason.text);
}

void fake_expect_end(fake *self, agg_cause cause, const char *words) {
    char more;
    fake_expect(self, AGG_ENDED);
    CHECK_CONTAINS(self->reason.text, words);
    CHECK(self->reason.cause == cause && recv(self->fd, &more, 1, 0) == 0);
}

void fake_give(fake *group, bool streams) {
    for (uint32_t i = 0; i < group->hello.members; i++) {
        float value = (float)i + 1;
        fake_send(&group[i], fake_fragment(&group[i], sizeof value, streams), &value);
    }
}

void fake_take(fake *group) {
    uint32_t members = group->hello.members;
    for (fake *each = group; each < group + members; each++) {
        float sum;
        fake_expect(each, AGG_RESULT);
        memcpy(&sum, each->body, sizeof sum);
        CHECK(each->got.bytes == sizeof sum && 2 * sum == (float)(members * (members + 1)));
    }
}

void fake_sum(fake *group, bool streams) {
    fake_give(group, streams);
    fake_take(group);
}

void fake_deepen(fake *group, uint32_t depth) {
    fake_sum(group, true);
    for (fake *each = group; each < group + group->hello.members; each++)
        while (each->grant.depth < depth)
            fake_expect(each, AGG_GRANT);
}

void fake_close(fake *group) {
    for (fake *each = group; each < group + group->hello.members; each++) {
        if (each->fd >= 0)
            close(each->fd);
        each->fd = -1;
    }
}

agg_report fake_inspect(const test_service *service) {
    agg_report report;
    CHECK_OK(allfold_private_agg_inspect(service->address, PATIENCE, &report));
    return report;
}

void fake_forget(agg_report *report, bool is_last) {
    static int64_t waited;
    free(report->jobs);
    free(report->children);
    waited = is_last ? 0 : waited + 5 * MILLISECOND;
    CHECK_THAT(waited < PATIENCE, "the service's report has not become what was awaited");
    if (!is_last)
        clock_sleep(5 * MILLISECOND);
}
