/* Where newcomers wait to join a running job. */
#include "control/join/door.h"

#include <errno.h>
#include <stdlib.h>

#include "base/util.h"
#include "control/connect/handshake.h"
#include "control/connect/sendoff.h"
#include "control/job_state.h"
#include "control/launch/secret.h"
#include "control/startup/agreement.h"
#include "control/startup/rendezvous.h"
#include "net/descriptor.h"
#include "net/socket.h"

/* A newcomer that is this quiet loses its place before it can hold up the job. It may come again.
 */
#define STALE (2 * SECOND)

/* A keeper that has just died may hold the port a moment longer than its other sockets. */
#define PORT_PATIENCE (250 * MILLISECOND)

enum { ROOM = 32 }; /* for visitors that have proved nothing: the job needs its descriptors */

typedef struct newcomer {
    door *door;
    channel *line; /* NULL for a reserved one that has gone */
    application who;
    int64_t heard_at;
    bool is_reserved;
    struct newcomer *next;
} newcomer;

struct door {
    loop_client client;
    gate gate;
    int listener;
    auth_digest key;
    allfold_unique_id id;
    application keeper;
    logger log;
    char log_file[SETTING_BYTES]; /* a door outlives the settings that it was opened with */
    int64_t patience;             /* with a reserved newcomer's silence */
    newcomer *queue;              /* the oldest first */
    int count, room;
    rendezvous *server; /* until it has decided */
    text refusal;
};

allfold_status door_locate(const settings *values, const allfold_unique_id *id, venue *place) {
    if (id)
        return venue_find(values, id, place);
    if (!*values->of[SETTING_ADDR].text)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "newcomers have nowhere to meet the job; set ALLFOLD_ADDR, or pass an "
                         "address or a unique id");
    settings *copy = malloc(sizeof *copy);
    if (!copy)
        return error_no_memory();
    *copy = *values;
    allfold_status status = secret_read_named(copy);
    /* A door stays open for long, so even one on loopback has a secret. */
    if (status == ALLFOLD_OK && !*copy->of[SETTING_TOKEN].text)
        status = secret_read_own(copy);
    if (status == ALLFOLD_OK)
        status = venue_find(copy, NULL, place);
    free(copy);
    return status;
}

const auth_digest *door_members_key(job *members) {
    return &members->overlay->key;
}

bool door_is_near(const venue *place) {
    int fd = -1;
    for (int i = 0; i < place->addresses.count && fd < 0; i++) {
        address any_port = place->addresses.of[i];
        any_port.port = 0;
        fd = socket_listen(&any_port);
    }
    descriptor_close(fd);
    return fd >= 0;
}

/* ---- On the control thread ---- */

static void forget(newcomer *gone) {
    newcomer **link = &gone->door->queue;
    while (*link != gone)
        link = &(*link)->next;
    *link = gone->next;
    gone->door->count--;
    channel_close(gone->line);
    free(gone);
}

static void heard(void *owner, const frame *got) {
    newcomer *from = owner;
    from->heard_at = loop_now();
    if (got->type == FRAME_BEAT && channel_is_flushed(from->line))
        channel_send(from->line, FRAME_BEAT, NULL, 0);
}

static void closed(void *owner, int cause) {
    newcomer *from = owner;
    (void)cause;
    from->line = NULL;
    if (!from->is_reserved)
        forget(from);
}

static bool judge(gate *entrance, const frame *body) {
    const door *self = CONTAINER_OF(entrance, door, gate);
    application who;
    return agreement_read(body, &who) && who.rank == NEWCOMER && self->count < self->room;
}

/* The same process may try again and again, and gets one line in the log. */
static void turn_away(door *self, channel *line, allfold_status status) {
    failure why;
    failure_keep(&why, status);
    if (strcmp(self->refusal.chars, why.text) != 0)
        log_write(&self->log, LOG_WARN, "%s", why.text);
    self->refusal = (text){0};
    text_add(&self->refusal, "%s", why.text);
    frame word = protocol_failure_frame(FRAME_FAILURE, &why);
    sendoff(line, &word);
}

static void let_in(gate *entrance, const frame *body, channel *line) {
    static const channel_events events = {heard, closed};
    door *self = CONTAINER_OF(entrance, door, gate);
    application who;
    agreement_read(body, &who);
    allfold_status status = agreement_check_newcomer(&who, &self->keeper);
    newcomer *added = status == ALLFOLD_OK ? malloc(sizeof *added) : NULL;
    if (!added) {
        turn_away(self, line, status == ALLFOLD_OK ? error_no_memory() : status);
        return;
    }
    *added = (newcomer){.door = self, .line = line, .who = who, .heard_at = loop_now()};
    newcomer **end = &self->queue;
    while (*end)
        end = &(*end)->next;
    *end = added;
    self->count++;
    channel_hand_over(line, &events, added, 0);
}

/* A gate that lacks descriptors tries again by itself. */
static void tick(loop_client *client) {
    door *self = CONTAINER_OF(client, door, client);
    gate_tick(&self->gate);
    for (newcomer *each = self->queue, *next; each; each = next) {
        next = each->next;
        if (!each->is_reserved && loop_now() - each->heard_at > STALE)
            forget(each);
    }
}

/* ---- On the keeper's thread ---- */

static allfold_status listen_at(door *self, venue *place) {
    int64_t until = clock_now() + PORT_PATIENCE;
    self->key = place->key;
    while ((self->listener = venue_listen(place)) < 0 && errno == EADDRINUSE && clock_now() < until)
        clock_sleep(10 * MILLISECOND);
    return self->listener >= 0 ? ALLFOLD_OK
                               : error_system("cannot listen for newcomers at %s", place->name);
}

static allfold_status serve(door *self) {
    loop_lock();
    allfold_status status = loop_add(&self->client);
    if (status == ALLFOLD_OK)
        status = gate_open(&self->gate, self->listener);
    loop_unlock();
    return status;
}

allfold_status door_open(const settings *values, venue *place, const application *keeper,
                         door **opened) {
    door *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    *self = (door){.client = {.tick = tick},
                   .gate = {.key = &self->key,
                            .label = DOOR_LABEL,
                            .judge = judge,
                            .admit = let_in,
                            .room = ROOM},
                   .listener = -1,
                   .keeper = *keeper,
                   .log = settings_logger(values),
                   .patience = MAX(values->of[SETTING_HEARTBEAT_TIMEOUT].number, 6 * LOOP_TICK),
                   .room = 1};
    self->log.file = memcpy(self->log_file, values->of[SETTING_LOG_FILE].text, SETTING_BYTES);
    allfold_status status = place
                                ? listen_at(self, place)
                                : unique_id_listen(values, &self->listener, &self->key, &self->id);
    if (status == ALLFOLD_OK)
        status = serve(self);
    if (status == ALLFOLD_OK)
        *opened = self;
    else
        door_close(self);
    return status;
}

void door_close(door *self) {
    if (!self)
        return;
    door_release(self, NULL);
    loop_lock();
    gate_close(&self->gate);
    descriptor_close(self->listener);
    for (newcomer *each = self->queue, *next; each; each = next) {
        next = each->next;
        channel_close(each->line);
        free(each);
    }
    loop_remove(&self->client);
    loop_settle();
    loop_unlock();
    free(self);
}

const allfold_unique_id *door_id(const door *self) {
    return &self->id;
}

allfold_status door_await(door *self, int least, int room, int64_t patience, int *count) {
    allfold_status status = ALLFOLD_OK;
    int64_t until = clock_now() + patience;
    loop_lock();
    self->room = room;
    while (status == ALLFOLD_OK && self->count < least && clock_now() < until)
        status = loop_attend();
    *count = MIN(self->count, room);
    loop_unlock();
    return status;
}

text door_recall(const door *self) {
    loop_lock();
    text why = self->refusal;
    if (why.length == 0 && self->gate.denied > 0)
        text_add(&why, "a process with another secret was turned away");
    loop_unlock();
    return why;
}

allfold_status door_reserve(door *self, const settings *values, int *count, allfold_unique_id *id) {
    auth_digest key;
    int listener = -1, reserved = 0;
    TRY(unique_id_listen(values, &listener, &key, id));
    loop_lock();
    allfold_status status = rendezvous_open(listener, &key, &self->server);
    for (newcomer *each = self->queue; each && reserved < *count; each = each->next, reserved++)
        each->is_reserved = status == ALLFOLD_OK;
    loop_unlock();
    *count = reserved;
    return status;
}

allfold_status door_summon(door *self, const allfold_unique_id *id, int members) {
    veiled_summons sent = {.rank = members, .size = members};
    TRY(unique_id_veil(&self->key, id, &sent.id));
    loop_lock();
    for (const newcomer *each = self->queue; each; each = each->next)
        sent.size += each->is_reserved;
    for (const newcomer *each = self->queue; each && each->is_reserved; each = each->next) {
        if (each->line)
            channel_send(each->line, FRAME_SUMMONS, &sent, sizeof sent);
        sent.rank++;
    }
    loop_unlock();
    return ALLFOLD_OK;
}

allfold_status door_check(const door *self) {
    allfold_status status = ALLFOLD_OK;
    loop_lock();
    for (const newcomer *each = self->queue; each && each->is_reserved; each = each->next)
        if (!each->line || loop_now() - each->heard_at > self->patience)
            status =
                error_set(ALLFOLD_ERR_PEER_LOST, "a newcomer (%s, pid %d) has %s", each->who.host,
                          each->who.pid, each->line ? "fallen silent" : "gone");
    loop_unlock();
    return status;
}

void door_release(door *self, const admittance *word) {
    static const failure called_off = {ALLFOLD_ERR_PEER_LOST, "the members have called it off"};
    loop_lock();
    if (self->server)
        rendezvous_fail(self->server, &called_off);
    for (newcomer *each = self->queue, *next; each && each->is_reserved; each = next) {
        next = each->next;
        if (word) {
            sendoff(each->line, &(frame){FRAME_ADMITTED, sizeof *word, (const uint8_t *)word});
            each->line = NULL;
        }
        forget(each);
    }
    loop_unlock();
}
