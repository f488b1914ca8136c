/* Keeps descriptors for other processes of this user and host, which fetch copies with a key. */
#include "net/locker.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/status.h"
#include "base/thread.h"
#include "base/util.h"
#include "net/descriptor.h"
#include "net/rights.h"
#include "net/socket.h"

/* Callers that have not yet asked. One more puts out the oldest, so silence blocks nobody. */
enum { MOST_CALLERS = 128 };

enum { STOP, LISTENER, FIRST_CALLER };

typedef struct keeper {
    uint64_t name;
    pthread_t thread;
    struct pollfd watched[FIRST_CALLER + MOST_CALLERS];
    int count;
} keeper;

struct locker {
    auth_digest secret;
    struct locker *next;
    size_t count;
    locker_item items[];
};

/* A connection carries one of these, and then one descriptor. */
typedef struct claim {
    auth_digest secret;
    uint64_t index;
} claim;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static locker *lockers;
static keeper *on_duty;

static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    lockers = NULL;
    on_duty = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

static bool is_same_user(int connection) {
    struct ucred other;
    socklen_t length = sizeof other;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &other, &length) == 0 &&
           other.uid == geteuid();
}

/* ---- Keeping ---- */

static void answer(int connection) {
    claim asked;
    if (recv(connection, &asked, sizeof asked, 0) != sizeof asked)
        return;
    pthread_mutex_lock(&lock);
    for (const locker *each = lockers; each; each = each->next)
        if (auth_equal(&each->secret, &asked.secret) && asked.index < each->count)
            rights_send(connection, each->items[asked.index].fd, each->items[asked.index].label);
    pthread_mutex_unlock(&lock);
}

static void dismiss(keeper *self, int at) {
    descriptor_close(self->watched[at].fd);
    self->count--;
    memmove(&self->watched[at], &self->watched[at + 1],
            (size_t)(self->count - at) * sizeof self->watched[0]);
}

static void admit(keeper *self) {
    int connection = socket_accept(self->watched[LISTENER].fd);
    if (connection < 0 && socket_is_exhausted(errno))
        clock_sleep(10 * MILLISECOND);
    if (connection < 0 || !is_same_user(connection)) {
        descriptor_close(connection);
        return;
    }
    if (self->count == COUNT_OF(self->watched))
        dismiss(self, FIRST_CALLER);
    self->watched[self->count++] = (struct pollfd){.fd = connection, .events = POLLIN};
}

static void *keep(void *argument) {
    keeper *self = argument;
    while (!self->watched[STOP].revents) {
        if (poll(self->watched, (nfds_t)self->count, -1) < 0) {
            clock_sleep(MILLISECOND);
            continue;
        }
        for (int at = self->count - 1; at >= FIRST_CALLER; at--)
            if (self->watched[at].revents) {
                answer(self->watched[at].fd);
                dismiss(self, at);
            }
        if (self->watched[LISTENER].revents)
            admit(self);
    }
    return NULL;
}

static void dispose(keeper *self) {
    while (self->count > 0)
        dismiss(self, self->count - 1);
    free(self);
}

static allfold_status watch(keeper *self, int fd) {
    if (fd < 0)
        return socket_error("offer descriptors to other ranks");
    self->watched[self->count++] = (struct pollfd){.fd = fd, .events = POLLIN};
    return ALLFOLD_OK;
}

static allfold_status start(keeper *self) {
    TRY(auth_random(&self->name, sizeof self->name));
    TRY(watch(self, descriptor_track(eventfd(0, EFD_CLOEXEC))));
    TRY(watch(self, socket_listen_local(self->name)));
    return thread_start(&self->thread, "allfold-locker", keep, self);
}

static allfold_status hire(void) {
    keeper *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    allfold_status status = start(self);
    if (status == ALLFOLD_OK)
        on_duty = self;
    else
        dispose(self);
    return status;
}

allfold_status locker_create(const locker_item *items, size_t count, locker_key *key,
                             locker **made) {
    auth_digest secret;
    TRY(auth_random(&secret, sizeof secret));
    locker *self = malloc(sizeof *self + count * sizeof *items);
    if (!self)
        return error_no_memory();
    *self = (locker){.secret = secret, .count = count};
    memcpy(self->items, items, count * sizeof *items);
    pthread_mutex_lock(&lock);
    allfold_status status = on_duty ? ALLFOLD_OK : hire();
    if (status == ALLFOLD_OK) {
        *key = (locker_key){.socket = on_duty->name, .secret = secret};
        self->next = lockers;
        *made = lockers = self;
    } else {
        free(self);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void locker_destroy(locker *self) {
    if (!self)
        return;
    pthread_mutex_lock(&lock);
    locker **link = &lockers;
    while (*link && *link != self)
        link = &(*link)->next;
    /* A forked child has closed its parent's descriptors already. */
    bool is_ours = *link != NULL;
    if (is_ours)
        *link = self->next;
    keeper *idle = lockers ? NULL : on_duty;
    if (idle)
        on_duty = NULL;
    pthread_mutex_unlock(&lock);
    for (size_t i = 0; is_ours && i < self->count; i++)
        descriptor_close(self->items[i].fd);
    free(self);
    if (idle) {
        eventfd_write(idle->watched[STOP].fd, 1);
        pthread_join(idle->thread, NULL);
        dispose(idle);
    }
}

/* ---- Fetching ---- */

/* Returns 0 or an errno. */
static int ask(int connection, const claim *asked, int64_t deadline, locker_item *copy) {
    if (!is_same_user(connection))
        return EACCES;
    if (send(connection, asked, sizeof *asked, MSG_NOSIGNAL) < 0)
        return errno;
    int cause;
    while ((cause = rights_receive(connection, &copy->fd, &copy->label)) == EAGAIN) {
        if (clock_now() >= deadline)
            return ETIMEDOUT;
        poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, 10);
    }
    return cause;
}

allfold_status locker_fetch(const locker_key *key, size_t index, int64_t patience,
                            locker_item *copy) {
    int64_t deadline = clock_now() + patience;
    int connection;
    while ((connection = socket_dial_local(key->socket)) < 0 && errno == EAGAIN &&
           clock_now() < deadline)
        clock_sleep(MILLISECOND);
    int cause =
        connection < 0 ? errno : ask(connection, &(claim){key->secret, index}, deadline, copy);
    descriptor_close(connection);
    errno = cause;
    return cause ? socket_error("fetch a descriptor from another process") : ALLFOLD_OK;
}
