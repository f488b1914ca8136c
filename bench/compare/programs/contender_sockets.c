/* The limits of a network, with one rank on each host of a test cluster and plain TCP: all-reduce
 * is one exchange between all pairs, and sendrecv is a stream on each of COMPARE_RAILS rails. With
 * COMPARE_STAR=1 an all-reduce is one round trip to rank 0, which answers once it has heard all. */
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "contender.h"

enum { MOST_RAILS = 8, SMALL_BYTES = 1024, ATTEMPTS = 6000 };

static int sockets[MOST_RAILS][MOST_RANKS], rails, own_rank, ranks;
static bool is_star;

static void check(bool succeeded, const char *what) {
    if (!succeeded)
        give_up(what, strerror(errno));
}

/* Gives a socket on which `verb`, which is bind or connect, has succeeded. */
static int open_to(int host, int rail, __typeof__(connect) *verb) {
    char name[32];
    struct addrinfo *found = NULL;
    snprintf(name, sizeof name, "host%d-eth%d", host, rail);
    if (getaddrinfo(name, "7000", &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        give_up(name, "no such host");
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        int fd = socket(found->ai_family, SOCK_STREAM, 0), on = 1;
        check(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "socket");
        if (verb(fd, found->ai_addr, found->ai_addrlen) == 0) {
            freeaddrinfo(found);
            return fd;
        }
        close(fd);
        usleep(10000);
    }
    give_up(name, strerror(errno));
}

static void connect_rail(int rail) {
    int listener = open_to(own_rank, rail, bind);
    check(listen(listener, ranks) == 0, "listen");
    for (int peer = 0; peer < own_rank; peer++) {
        sockets[rail][peer] = open_to(peer, rail, connect);
        check(write(sockets[rail][peer], &own_rank, sizeof own_rank) > 0, "write");
    }
    for (int i = own_rank + 1; i < ranks; i++) {
        int fd = accept(listener, NULL, NULL), peer = 0;
        check(recv(fd, &peer, sizeof peer, MSG_WAITALL) > 0 && peer > 0 && peer < ranks, "accept");
        sockets[rail][peer] = fd;
    }
    close(listener);
}

bool contender_allocate(seat *me) {
    (void)me;
    return false;
}

void contender_start(const seat *me) {
    own_rank = me->rank;
    ranks = me->size;
    is_star = number_from("COMPARE_STAR", 0);
    rails = (int)number_from("COMPARE_RAILS", 1);
    for (int rail = 0; rail < rails; rail++)
        connect_rail(rail);
}

static void tell(int peer, const void *bytes, size_t length) {
    check(write(sockets[0][peer], bytes, length) == (ssize_t)length, "write");
}

static void tell_all(const void *bytes, size_t length) {
    for (int step = 1; step < ranks; step++)
        tell((own_rank + step) % ranks, bytes, length);
}

/* Polls, as the libraries do, unless COMPARE_SLEEP is 1. */
static void hear(int step, void *bytes, size_t length) {
    static int flags = -1;
    if (flags < 0)
        flags = number_from("COMPARE_SLEEP", 0) ? 0 : MSG_DONTWAIT;
    for (size_t done = 0; done < length;) {
        int fd = sockets[0][(own_rank + ranks - step) % ranks];
        ssize_t got = recv(fd, (char *)bytes + done, length - done, flags);
        check(got > 0 || (got < 0 && errno == EAGAIN), "recv");
        if (got > 0)
            done += got;
        else
            sched_yield();
    }
}

/* Replaces `value` with what `combine` makes of all ranks' values. */
static void exchange(void *value, size_t length, void (*combine)(void *, const void *, size_t)) {
    _Alignas(8) char other[SMALL_BYTES] = {0};
    if (length > sizeof other)
        give_up("the bare exchange", "it is for small messages");
    if (is_star && own_rank > 0) {
        tell(0, value, length);
        hear(own_rank, value, length);
        return;
    }
    if (!is_star)
        tell_all(value, length);
    for (int step = 1; step < ranks; step++) {
        hear(step, other, length);
        combine(value, other, length);
    }
    if (is_star)
        tell_all(value, length);
}

static void keep_later(void *time, const void *other, size_t length) {
    if (*(const int64_t *)other > *(int64_t *)time)
        memcpy(time, other, length);
}

static void add(void *sums, const void *other, size_t length) {
    for (size_t i = 0; i < length / sizeof(float); i++)
        ((float *)sums)[i] += ((const float *)other)[i];
}

int64_t contender_latest(int64_t time) {
    exchange(&time, sizeof time, keep_later);
    return time;
}

void contender_barrier(const seat *me) {
    (void)me;
    contender_latest(0);
}

/* Of each two flows, the first sends a rail's share of the bytes and the second receives one. */
static void stream(const seat *me, const work *call) {
    struct pollfd flows[2 * MOST_RAILS];
    size_t done[2 * MOST_RAILS] = {0}, bytes = call->count * sizeof(float);
    for (int i = 0; i < 2 * rails; i++)
        flows[i] = (struct pollfd){.fd = sockets[i / 2][i % 2 ? call->previous : call->next],
                                   .events = i % 2 ? POLLIN : POLLOUT};
    for (int open = 2 * rails; open > 0;) {
        check(poll(flows, 2 * (nfds_t)rails, -1) > 0, "poll");
        for (int i = 0; i < 2 * rails; i++) {
            if (!flows[i].revents)
                continue;
            size_t at = bytes * (i / 2) / rails + done[i], left = bytes * (i / 2 + 1) / rails - at;
            ssize_t moved = i % 2 ? recv(flows[i].fd, (char *)me->output + at, left, MSG_DONTWAIT)
                                  : send(flows[i].fd, (char *)me->input + at, left, MSG_DONTWAIT);
            check(moved > 0 || (moved < 0 && errno == EAGAIN), "a stream");
            done[i] += moved > 0 ? moved : 0;
            if (moved == (ssize_t)left) {
                flows[i].fd = -1;
                open--;
            }
        }
    }
}

void contender_call(const seat *me, const work *call) {
    size_t bytes = call->count * sizeof(float);
    if (call->kind == SENDRECV)
        stream(me, call);
    else
        exchange(memcpy(me->output, me->input, bytes), bytes, add);
}

void contender_finish(void) {
}
