/* One rank's side of the rendezvous: reaching it, and waiting for the table. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/util.h"
#include "base/waiter.h"
#include "control/job_state.h"
#include "control/rendezvous.h"
#include "net/socket.h"

/* How long the rendezvous may take to answer, where there is something else to try or to say. */
#define ANSWER_PATIENCE SECOND

typedef struct enrolment {
    overlay *overlay;
    venue *place;
    application who;
    int64_t timeout, deadline, warn_at;
    rendezvous *server; /* rank 0's, until it has decided */
    failure port_taken; /* why rank 0 has none */

    dial attempt;
    dial_outcome outcome;
    address tried;
    channel *line;
    bool admitted;
    address own, reached; /* the two ends of `line`, each as it sees itself */

    bool answered; /* the warning has been given */
    bool ended;
    failure result;
} enrolment;

static void end(enrolment *self, allfold_status status) {
    if (!self->ended)
        failure_keep(&self->result, status);
    self->ended = true;
}

static void attend(enrolment *self) {
    allfold_status status = loop_attend();
    if (status != ALLFOLD_OK)
        end(self, error_set(status, "start-up: %s: %s",
                            overlay_rank_name(self->overlay, self->overlay->rank).chars,
                            allfold_last_error()));
}

static const char *host_name(const enrolment *self) {
    return self->place->from_id ? "the process that made the unique id" : "rank 0";
}

/* ---- Once admitted ---- */

static allfold_status open_listeners(enrolment *self, table_entry *entry) {
    overlay *owner = self->overlay;
    bool chosen = !address_is_any(&self->place->advertised);
    entry->listener = chosen ? self->place->advertised : self->own;
    address at = chosen || self->place->loopback_only ? entry->listener : address_any(0);
    TRY(socket_listen_within(owner->values->of[SETTING_PORT_RANGE].number, &at, &owner->listener));
    entry->listener.port = at.port;
    TRY(auth_random(&entry->local_name, sizeof entry->local_name));
    owner->local_listener = socket_listen_local(entry->local_name);
    return owner->local_listener < 0 ? socket_error("open a Unix socket") : ALLFOLD_OK;
}

static void send_entry(enrolment *self) {
    overlay *owner = self->overlay;
    table_entry entry = {.member = owner->members[owner->rank],
                         .heartbeat_timeout = owner->values->of[SETTING_HEARTBEAT_TIMEOUT].number};
    allfold_status status = open_listeners(self, &entry);
    if (status == ALLFOLD_OK) {
        channel_send(self->line, FRAME_ENTRY, &entry, sizeof entry);
        return;
    }
    end(self, error_set(status, "start-up: %s: %s", overlay_rank_name(owner, owner->rank).chars,
                        allfold_last_error()));
    protocol_send_failure(self->line, FRAME_FAILURE, &self->result);
}

/* A rank that gave a loopback address is on the host of the rendezvous. */
static address as_seen_from_here(const enrolment *self, address listener) {
    if (address_is_loopback(&listener) && !address_is_loopback(&self->reached) &&
        !address_is_loopback(&self->place->advertised))
        memcpy(listener.bytes, self->reached.bytes, sizeof listener.bytes);
    listener.scope =
        self->place->advertised.scope ? self->place->advertised.scope : self->own.scope;
    return listener;
}

static size_t table_bytes(const overlay *owner) {
    return sizeof(table_head) + owner->size * sizeof(table_entry);
}

static allfold_status read_table(enrolment *self, const frame *got) {
    overlay *owner = self->overlay;
    if (got->length != table_bytes(owner) || owner->listener < 0)
        return error_set(ALLFOLD_ERR_SYSTEM, "start-up: %s sent a broken table", host_name(self));
    table_head head;
    memcpy(&head, got->bytes, sizeof head);
    owner->name = head.name;
    owner->beat_interval = SECOND;
    for (int rank = 0; rank < owner->size; rank++) {
        table_entry entry;
        memcpy(&entry, got->bytes + sizeof head + rank * sizeof entry, sizeof entry);
        protocol_clean(entry.member.name, sizeof entry.member.name);
        owner->members[rank] = entry.member;
        owner->endpoints[rank].listener = as_seen_from_here(self, entry.listener);
        owner->endpoints[rank].local_name = entry.local_name;
        /* Often enough that the least patient rank hears several before it warns. */
        owner->beat_interval = MIN(owner->beat_interval, entry.heartbeat_timeout / 12);
    }
    return auth_sign(&self->place->key, head.nonce, sizeof head.nonce, &owner->key);
}

static void warn(enrolment *self, const char *reason) {
    if (!self->answered)
        log_write(&self->overlay->log, LOG_WARN, "start-up has waited for %.1f s: %s",
                  clock_seconds(loop_now() - self->deadline + self->timeout), reason);
    self->answered = true;
}

static void heard(void *owner, const frame *got) {
    enrolment *self = owner;
    failure told;
    if (self->ended)
        return;
    if (got->type == FRAME_WELCOME && self->overlay->listener < 0 &&
        frame_unpack(got, &self->reached, sizeof self->reached))
        send_entry(self);
    else if (got->type == FRAME_TABLE)
        end(self, read_table(self, got));
    else if (got->type == FRAME_MISSING && protocol_read_failure(got, &told))
        warn(self, told.text);
    else if (got->type == FRAME_FAILURE && protocol_read_failure(got, &told))
        end(self, failure_raise(&told));
}

static void closed(void *owner, int cause) {
    enrolment *self = owner;
    (void)cause;
    self->line = NULL;
    end(self, error_set(ALLFOLD_ERR_PEER_LOST, "%s, at %s, died during start-up", host_name(self),
                        self->place->name));
}

/* Only the rendezvous knows who is missing, so it is asked for the warning and for the error. */
static allfold_status await_table(enrolment *self) {
    int64_t asked = 0, expired = 0;
    text silent = {0};
    text_add(&silent, "%s, at %s, has stopped answering", host_name(self), self->place->name);
    for (; !self->ended; attend(self)) {
        int64_t now = loop_now();
        if (!asked && now >= self->warn_at) {
            asked = now;
            channel_send(self->line, FRAME_ASK, NULL, 0);
        }
        if (!expired && now >= self->deadline) {
            expired = now;
            channel_send(self->line, FRAME_EXPIRED, &self->timeout, sizeof self->timeout);
        }
        if (asked && now - asked > ANSWER_PATIENCE)
            warn(self, silent.chars);
        if (expired && now - expired > ANSWER_PATIENCE)
            return error_set(ALLFOLD_ERR_TIMEOUT,
                             "start-up timed out after %g s (ALLFOLD_TIMEOUT): %s",
                             clock_seconds(self->timeout), silent.chars);
    }
    return failure_raise(&self->result);
}

/* ---- Getting there ---- */

static void dialled(dial *attempt, dial_outcome outcome, channel *line) {
    static const channel_events events = {heard, closed};
    enrolment *self = CONTAINER_OF(attempt, enrolment, attempt);
    self->outcome = outcome;
    if (!line)
        return;
    self->line = line;
    self->admitted = true;
    self->own = socket_address(channel_fd(line));
    channel_hand_over(line, &events, self, MAX(table_bytes(self->overlay), LONGEST_FRAME));
}

static text explain_absence(const enrolment *self) {
    text out = {0};
    char meaning[128];
    int cause = self->attempt.line ? ETIMEDOUT : self->attempt.cause;
    text_add(&out, "%s %s", host_name(self),
             self->place->from_id ? "is out of reach" : "never came");
    if (self->place->addresses.count == 0)
        text_add(&out, ": the name in ALLFOLD_ADDR, %s, resolves to nothing", self->place->name);
    else if (cause == EPROTO)
        text_add(&out, ": another service answers at %s", address_format(&self->tried).chars);
    else
        text_add(&out, " at %s (%s)", address_format(&self->tried).chars,
                 strerror_r(cause, meaning, sizeof meaning));
    return out;
}

static void pause_a_turn(enrolment *self) {
    if (!self->answered && loop_now() >= self->warn_at)
        warn(self, explain_absence(self).chars);
    attend(self);
}

/* Once the hello is out, hanging up would look like a death: only the deadline ends that wait. */
static void try_address(enrolment *self, const address *to, int64_t patience) {
    dial *attempt = &self->attempt;
    self->tried = *to;
    dial_start(attempt, socket_dial(to), &self->who, sizeof self->who);
    while (attempt->line && !self->ended &&
           loop_now() < MAX(self->deadline, attempt->since + LOOP_TICK) &&
           (attempt->greeted || loop_now() - attempt->since < patience))
        pause_a_turn(self);
    dial_expire(attempt);
}

static allfold_status deny(const enrolment *self) {
    const char *advice = self->place->has_secret ? "ALLFOLD_TOKEN must be the same on every rank"
                                                 : "set ALLFOLD_TOKEN to that of the other ranks";
    return error_set(ALLFOLD_ERR_DENIED, "start-up: the job at %s has another secret; %s",
                     self->place->name,
                     self->place->from_id ? "the unique id is damaged or stale" : advice);
}

/* Tries each address once. OK without admission means that it is worth trying again. */
static allfold_status try_addresses(enrolment *self, int round) {
    const address_list *list = &self->place->addresses;
    bool hurried = list->count > 1 || self->port_taken.status != ALLFOLD_OK;
    int64_t patience = hurried ? ANSWER_PATIENCE << MIN(round, 3) : HANDSHAKE_PATIENCE;
    bool hopeful = false, denied = false;
    for (int i = 0; i < list->count; i++) {
        try_address(self, &list->of[i], patience);
        if (self->admitted)
            return ALLFOLD_OK;
        TRY(failure_raise(&self->result));
        errno = self->attempt.cause;
        if (socket_is_exhausted(errno))
            return socket_error("reach the other ranks");
        hopeful |= self->outcome == DIAL_BROKEN;
        denied |= self->outcome == DIAL_DENIED;
    }
    TRY(failure_raise(&self->port_taken));
    if (denied)
        return deny(self);
    if (self->place->from_id && !hopeful)
        return error_set(ALLFOLD_ERR_PEER_LOST,
                         "start-up: nobody serves the unique id at %s; it has been used, or the "
                         "process that made it has ended",
                         self->place->name);
    return ALLFOLD_OK;
}

/* Ranks start together, so the first pauses are short. */
static allfold_status rest(enrolment *self, int round) {
    int64_t pause = MIN(MILLISECOND * (round + 1), 250 * MILLISECOND);
    if (!self->answered && loop_now() >= self->warn_at)
        warn(self, explain_absence(self).chars);
    if (self->place->addresses.count == 0)
        pause = 250 * MILLISECOND;
    for (int64_t until = clock_now() + pause; clock_now() < until;) {
        loop_unlock();
        clock_sleep(waiter_bound(pause));
        allfold_status status = waiter_call();
        loop_lock();
        TRY(status);
    }
    loop_unlock();
    bool stale = self->place->addresses.count == 0 || round % 32 == 31;
    allfold_status status = stale ? venue_refresh(self->place) : ALLFOLD_OK;
    loop_lock();
    return status;
}

static allfold_status reach(enrolment *self) {
    for (int round = 0;; round++) {
        TRY(try_addresses(self, round));
        if (self->admitted)
            return ALLFOLD_OK;
        if (loop_now() >= self->deadline)
            return error_set(ALLFOLD_ERR_TIMEOUT,
                             "start-up timed out after %g s (ALLFOLD_TIMEOUT): %s",
                             clock_seconds(self->timeout), explain_absence(self).chars);
        TRY(rest(self, round));
    }
}

/* If the port is taken, it may be by a second rank 0 of this job. That is worth one try, since the
 * rendezvous there would then tell every rank. */
static allfold_status open_server(enrolment *self) {
    int listener = venue_listen(self->place);
    if (listener >= 0)
        return rendezvous_open(listener, &self->place->key, &self->server);
    int cause = errno;
    text action = {0};
    text_add(&action, "listen at ALLFOLD_ADDR, %s", self->place->name);
    errno = cause;
    allfold_status status = socket_error(action.chars);
    if (cause != EADDRINUSE)
        return status;
    failure_keep(&self->port_taken,
                 error_set(status, "%s; give each job a port of its own", allfold_last_error()));
    return ALLFOLD_OK;
}

static application describe(const overlay *owner, uint64_t rules) {
    const member *me = &owner->members[owner->rank];
    application who = {.protocol = PROTOCOL_VERSION,
                       .library = LIBRARY_VERSION,
                       .rank = owner->rank,
                       .size = owner->size,
                       .pid = me->pid,
                       .reproducible = (uint32_t)owner->values->of[SETTING_REPRODUCIBLE].number,
                       .rules = rules};
    snprintf(who.host, sizeof who.host, "%s", me->name);
    snprintf(who.algo, sizeof who.algo, "%.*s", (int)sizeof who.algo - 1,
             owner->values->of[SETTING_ALGO].text);
    return who;
}

allfold_status enrol(overlay *owner, venue *place, uint64_t rules, int64_t deadline) {
    int64_t timeout = owner->values->of[SETTING_TIMEOUT].number;
    enrolment self = {.overlay = owner,
                      .place = place,
                      .who = describe(owner, rules),
                      .timeout = timeout,
                      .deadline = deadline,
                      .warn_at = loop_now() + protocol_warning_time(timeout),
                      .attempt = {.key = &place->key, .done = dialled}};
    allfold_status status = owner->rank == 0 && !place->from_id ? open_server(&self) : ALLFOLD_OK;
    if (status == ALLFOLD_OK)
        status = reach(&self);
    if (status == ALLFOLD_OK)
        status = await_table(&self);
    if (self.server) {
        failure_keep(&self.result, status);
        rendezvous_fail(self.server, &self.result);
    }
    channel_close(self.line);
    return status;
}
