/* The Unix socket at which a rank's own user looks into the job: see snapshot.h. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "control/status/inquiry.h"
#include "net/socket.h"

enum { MOST_ONLOOKERS = 4, ACCEPTS_PER_TICK = 16, NAMES_PER_FRAME = 64 };

typedef struct onlooker {
    channel *line; /* NULL for a free place */
    uint32_t number;
    int64_t since;
} onlooker;

struct window {
    overlay *owner;
    loop_source source;
    int accepts; /* that are left until the next tick, so that a flood cannot occupy the thread */
    onlooker onlookers[MOST_ONLOOKERS];
};

static void dismiss(onlooker *self) {
    channel_close(self->line);
    self->line = NULL;
}

static void heard(void *owner, const frame *got) {
    (void)got;
    dismiss(owner);
}

static void closed(void *owner, int cause) {
    (void)cause;
    ((onlooker *)owner)->line = NULL;
}

static bool may_look(int fd) {
    struct ucred other;
    socklen_t length = sizeof other;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &length) == 0 &&
           (other.uid == geteuid() || other.uid == 0);
}

/* Visitors that came while the process was stopped have mostly gone again. */
static bool has_hung_up(int fd) {
    char byte;
    return recv(fd, &byte, 1, MSG_PEEK) == 0;
}

static void introduce(const overlay *owner, channel *line) {
    channel_send(line, FRAME_PANE, &(uint32_t){PROTOCOL_VERSION}, sizeof(uint32_t));
    for (int first = 0; first < owner->size; first += NAMES_PER_FRAME) {
        identity names[NAMES_PER_FRAME];
        int count = MIN(owner->size - first, NAMES_PER_FRAME);
        for (int i = 0; i < count; i++)
            names[i] = protocol_identity(first + i, &owner->members[first + i]);
        channel_send(line, FRAME_NAMES, names, count * sizeof *names);
    }
}

static void admit(window *self, int fd) {
    static const channel_events events = {heard, closed};
    overlay *owner = self->owner;
    onlooker *place = NULL;
    for (int i = 0; i < MOST_ONLOOKERS; i++)
        if (!self->onlookers[i].line)
            place = &self->onlookers[i];
    if (!place || owner->leaving || !may_look(fd) || has_hung_up(fd)) {
        descriptor_close(fd);
        return;
    }
    inquiry asked = {owner->rank, ++owner->endpoints[owner->rank].inquiries};
    *place = (onlooker){channel_open(fd, &events, place, 0), asked.number, loop_now()};
    if (!place->line)
        return;
    introduce(owner, place->line);
    inquiry_serve(owner, &asked);
}

static void serve(loop_source *source) {
    window *self = CONTAINER_OF(source, window, source);
    int fd = socket_accept(source->fd);
    if (fd >= 0)
        admit(self, fd);
    else if (errno != EAGAIN)
        self->accepts = 0;
    if (--self->accepts <= 0)
        loop_ignore(source);
}

void window_open(overlay *owner) {
    text name = {0};
    uint64_t salt = 0; /* so that nobody can take the name first */
    window *self = calloc(1, sizeof *self);
    if (!self || auth_random(&salt, sizeof salt) != ALLFOLD_OK) {
        free(self);
        return;
    }
    text_add(&name, WINDOW_PREFIX "-%x-%" PRIx64 "-%x-%x-%x-%" PRIx64, geteuid(), owner->name,
             (unsigned)owner->rank, (unsigned)owner->size, (unsigned)getpid(), salt);
    *self = (window){.owner = owner, .source = {socket_listen_named(name.chars), serve}};
    if (self->source.fd < 0) {
        log_write(&owner->log, LOG_INFO, "allfold status cannot ask this rank: %m");
        free(self);
        return;
    }
    owner->window = self;
    window_tick(owner);
}

void window_close(overlay *owner) {
    window *self = owner->window;
    if (!self)
        return;
    for (int i = 0; i < MOST_ONLOOKERS; i++)
        dismiss(&self->onlookers[i]);
    loop_ignore(&self->source);
    descriptor_close(self->source.fd);
    free(self);
    owner->window = NULL;
}

void window_tick(overlay *owner) {
    window *self = owner->window;
    if (!self)
        return;
    if (self->accepts > 0 || loop_listen(&self->source, false))
        self->accepts = ACCEPTS_PER_TICK;
    for (onlooker *each = self->onlookers; each < self->onlookers + MOST_ONLOOKERS; each++) {
        if (loop_now() - each->since > WINDOW_PATIENCE)
            dismiss(each);
        /* A rank that has gone since the question will never answer it. */
        if (each->line)
            snapshot_tell_of_contacts(owner, &(inquiry){owner->rank, each->number});
    }
}

void window_show(overlay *owner, uint32_t number, const frame *reply) {
    for (int i = 0; owner->window && i < MOST_ONLOOKERS; i++) {
        const onlooker *each = &owner->window->onlookers[i];
        if (each->line && each->number == number)
            channel_send(each->line, reply->type, reply->bytes, reply->length);
    }
}
