/* One rank's side of the rendezvous: reaching it, and opening it on rank 0. */
#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"
#include "base/waiter.h"
#include "control/startup/agreement.h"
#include "control/startup/lobby.h"
#include "control/startup/rendezvous.h"
#include "net/socket.h"

/* The ranks of a large job together dial no more often than this, which is about what one
 * rendezvous serves. A listener's backlog takes the first ones at once. */
#define DIAL_SPACING (100 * MICROSECOND)
enum { FIRST_WAVE = 1024 };

/* How long one of several addresses may take to connect, so that a black hole costs little. Some
 * rounds wait longer, for a distant host; every spare port has its turn in those too. */
#define BRIEF_PATIENCE (100 * MILLISECOND)
enum { ROUNDS_TO_A_PATIENT_ONE = 5 };

typedef struct enrolment {
    overlay *overlay;
    venue *place;
    application who;
    wait_times times;
    rendezvous *server; /* rank 0's, until it has decided */
    failure port_taken; /* why rank 0 has none */
    failure decided;    /* why it has ended */

    dial attempt;
    dial_outcome outcome;
    int causes[MOST_ADDRESSES]; /* an errno for each of the venue's that has been tried */
    bool admitted;
    lobby *lobby;
} enrolment;

static void dialled(dial *attempt, dial_outcome outcome, channel *line) {
    enrolment *self = CONTAINER_OF(attempt, enrolment, attempt);
    self->outcome = outcome;
    self->admitted = line != NULL;
    if (line)
        self->lobby = lobby_enter(self->overlay, self->place, &self->times, line);
}

static text explain_absence(const enrolment *self) {
    text out = {0};
    const address_list *list = &self->place->addresses;
    text_add(&out, "%s %s", lobby_host_name(self->place),
             self->place->from_id ? "is out of reach" : "never came");
    if (list->count == 0)
        text_add(&out, ": the name in ALLFOLD_ADDR, %s, resolves to nothing", self->place->name);
    for (int i = 0; i < list->count && self->causes[i] != 0; i++)
        text_add(&out, "%s %s", i ? "," : " at",
                 dial_describe(&list->of[i], self->causes[i]).chars);
    return out;
}

static void warn_if_due(enrolment *self) {
    if (loop_now() >= self->times.warn_at)
        lobby_warn(self->overlay, &self->times, explain_absence(self).chars);
}

static bool is_brief(const venue *place, int round) {
    return place->addresses.count > 1 && (round + 1) % ROUNDS_TO_A_PATIENT_ONE != 0;
}

/* Once the hello is out, hanging up would look like a death: only the deadline ends that wait. */
static bool is_worth_waiting(const enrolment *self, int round) {
    const dial *attempt = &self->attempt;
    const venue *place = self->place;
    int64_t age = loop_now() - attempt->since;
    if (!attempt->line || (loop_now() >= self->times.deadline && age >= LOOP_TICK))
        return false;
    if (attempt->greeted)
        return true;
    if (place->addresses.count > 1 && !socket_is_connected(channel_fd(attempt->line)))
        return age < (is_brief(place, round) ? BRIEF_PATIENCE : ANSWER_PATIENCE);
    bool hurried = place->addresses.count > 1 || place->spare_ports > 0 ||
                   self->port_taken.status != ALLFOLD_OK;
    return age < (hurried ? ANSWER_PATIENCE << MIN(round, 3) : HANDSHAKE_PATIENCE);
}

/* `is_foreign` tells that something listens there which is silent, or not of this job. */
static allfold_status try_port(enrolment *self, const address *target, int round,
                               bool *is_foreign) {
    dial_start(&self->attempt, socket_dial(target), &self->who, sizeof self->who);
    while (is_worth_waiting(self, round)) {
        warn_if_due(self);
        TRY(lobby_attend(self->overlay));
    }
    *is_foreign = self->attempt.line ? socket_is_connected(channel_fd(self->attempt.line))
                                     : self->outcome == DIAL_STRANGER;
    dial_expire(&self->attempt);
    return ALLFOLD_OK;
}

/* A try at a silent port costs seconds, so all spare ports after it are tried in the same round. */
static allfold_status try_address(enrolment *self, int index, int round) {
    const address *first = &self->place->addresses.of[index];
    address target = venue_target(self->place, index, round);
    bool is_foreign = false;
    if (self->causes[index] == 0)
        self->causes[index] = ETIMEDOUT;
    TRY(try_port(self, &target, round, &is_foreign));
    if (target.port != first->port)
        return ALLFOLD_OK;
    self->causes[index] = self->attempt.cause;
    for (int spare = is_foreign ? self->place->spare_ports : 0;
         spare > 0 && !self->admitted && self->outcome != DIAL_DENIED; spare--) {
        target.port++;
        TRY(try_port(self, &target, round, &is_foreign));
    }
    return ALLFOLD_OK;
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
    bool hopeful = false, denied = false;
    for (int i = 0; i < list->count; i++) {
        TRY(try_address(self, i, round));
        if (self->admitted)
            return ALLFOLD_OK;
        errno = self->attempt.cause;
        if (socket_is_exhausted(errno))
            return socket_error("reach the other ranks");
        hopeful |= self->outcome == DIAL_BROKEN;
        denied |= self->outcome == DIAL_DENIED;
    }
    TRY(failure_raise(&self->port_taken));
    TRY(self->place->from_id ? rendezvous_recall(&self->place->key)
                             : failure_raise(&self->decided));
    /* The denial may come from another host, while the right one has had too little time. */
    if (denied && !(hopeful && is_brief(self->place, round)))
        return deny(self);
    if (self->place->from_id && !hopeful)
        return error_set(ALLFOLD_ERR_PEER_LOST,
                         "start-up: nobody serves the unique id at %s; it has been used, or the "
                         "process that made it has ended",
                         self->place->name);
    return ALLFOLD_OK;
}

static allfold_status sleep_for(int64_t pause) {
    for (int64_t until = clock_now() + pause, left = pause; left > 0; left = until - clock_now()) {
        loop_unlock();
        clock_sleep(waiter_bound(left));
        allfold_status status = waiter_call();
        loop_lock();
        TRY(status);
    }
    return ALLFOLD_OK;
}

/* A resolver that cannot open its files says only that it has found nothing. */
static allfold_status look_up(venue *place) {
    int spare = eventfd(0, EFD_CLOEXEC);
    if (spare < 0 && socket_is_exhausted(errno))
        return socket_error("look up ALLFOLD_ADDR");
    if (spare >= 0)
        close(spare);
    return venue_refresh(place);
}

/* Ranks start together, so the first pauses are short, and they differ by rank. */
static allfold_status rest(enrolment *self, int round) {
    int64_t pause = MIN(MILLISECOND * (round + 1), 250 * MILLISECOND);
    warn_if_due(self);
    if (self->place->addresses.count == 0)
        pause = 250 * MILLISECOND;
    pause = MAX(pause, self->who.size * DIAL_SPACING);
    uint64_t chance = hash_mix((uint64_t)self->who.rank << 32 | (uint32_t)round);
    TRY(sleep_for(pause / 2 + (int64_t)(chance % (uint64_t)pause)));
    loop_unlock();
    bool stale = self->place->addresses.count == 0 || round % 32 == 31;
    allfold_status status = stale ? look_up(self->place) : ALLFOLD_OK;
    loop_lock();
    return status;
}

static allfold_status reach(enrolment *self) {
    TRY(sleep_for((self->who.rank - FIRST_WAVE) * DIAL_SPACING));
    for (int round = 0;; round++) {
        TRY(try_addresses(self, round));
        if (self->admitted)
            return ALLFOLD_OK;
        if (loop_now() >= self->times.deadline)
            return error_set(ALLFOLD_ERR_TIMEOUT,
                             "start-up timed out after %g s (ALLFOLD_TIMEOUT): %s",
                             clock_seconds(self->times.timeout), explain_absence(self).chars);
        TRY(rest(self, round));
    }
}

/* If the port is taken, it may be by a second rank 0 of this job. That is worth one try, since the
 * rendezvous there would then tell every rank. */
static allfold_status open_server(enrolment *self) {
    int listener = venue_listen(self->place);
    if (listener >= 0) {
        TRY(rendezvous_open(listener, &self->place->key, &self->server));
        rendezvous_label(self->server, self->place->label);
        rendezvous_witness(self->server, &self->decided);
        return ALLFOLD_OK;
    }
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

allfold_status enrol(overlay *owner, venue *place, uint64_t rules, int64_t deadline) {
    int64_t timeout = owner->values->of[SETTING_TIMEOUT].number;
    enrolment self = {.overlay = owner,
                      .place = place,
                      .who = agreement_describe(owner->values, &owner->members[owner->rank], rules),
                      .times = {timeout, deadline, loop_now() + protocol_warning_time(timeout)},
                      .attempt = {.key = &place->key, .label = place->label, .done = dialled}};
    bool opens = place->opener == OPENER_RANK_0 ? owner->rank == 0 && !place->from_id
                                                : place->opener == OPENER_THIS_RANK;
    allfold_status status = opens ? open_server(&self) : ALLFOLD_OK;
    if (status == ALLFOLD_OK)
        status = reach(&self);
    if (status == ALLFOLD_OK)
        status = self.lobby ? lobby_await(self.lobby) : error_no_memory();
    if (self.server) {
        failure reason;
        failure_keep(&reason, status);
        rendezvous_fail(self.server, &reason);
    }
    dial_cancel(&self.attempt);
    lobby_leave(self.lobby);
    return status;
}
