/* A newcomer's end of the door: dials until it is let in, and waits there for the members' word. */
#include "control/join/applicant.h"

#include <errno.h>
#include <stdlib.h>

#include "base/util.h"
#include "base/waypoint.h"
#include "control/connect/handshake.h"
#include "net/socket.h"

#define BEAT_INTERVAL (2 * LOOP_TICK)
#define LONGEST_PAUSE (250 * MILLISECOND)

/* How long one address may take, at first: it may be a black hole, and the next the right one. */
#define DIAL_PATIENCE SECOND

struct applicant {
    loop_client client;
    venue place;
    application who;
    logger log;
    int64_t timeout, patience; /* with the members, and with their keeper's silence */
    int64_t since, warn_at;

    dial attempt;
    dial_outcome outcome;
    text obstacle; /* what the last try came to */
    channel *line;
    int64_t heard_at, beat_at;

    failure refusal;
    summons summons; /* its size is 0 until it has come */
    admittance admittance;
    bool is_admitted;
};

static void hang_up(applicant *self, const char *why) {
    channel_close(self->line);
    self->line = NULL;
    self->obstacle = (text){0};
    text_add(&self->obstacle, "the job at %s %s", self->place.name, why);
}

static bool read_summons(applicant *self, const frame *got) {
    veiled_summons told;
    if (self->summons.size || !frame_unpack(got, &told, sizeof told) || told.rank < 1 ||
        told.rank >= told.size || told.size > MOST_VOTERS ||
        unique_id_unveil(&self->place.key, &told.id, &self->summons.id) != ALLFOLD_OK)
        return false;
    self->summons.rank = told.rank;
    self->summons.size = told.size;
    return true;
}

static bool read_admittance(applicant *self, const frame *got) {
    admittance *told = &self->admittance;
    if (self->is_admitted || !frame_unpack(got, told, sizeof *told) || told->members < 1 ||
        told->members > self->summons.rank || told->old_size > MOST_VOTERS)
        return false;
    int kept = 0;
    for (int rank = 0; rank < told->old_size; rank++)
        kept += admittance_keeps(told, rank);
    return self->is_admitted = kept == told->members;
}

static void heard(void *owner, const frame *got) {
    applicant *self = owner;
    self->heard_at = loop_now();
    if (got->type == FRAME_FAILURE && protocol_read_failure(got, &self->refusal))
        hang_up(self, "has refused this process");
    else if (got->type != FRAME_BEAT && !(got->type == FRAME_SUMMONS && read_summons(self, got)) &&
             !(got->type == FRAME_ADMITTED && read_admittance(self, got)))
        hang_up(self, "has sent a broken frame");
}

static void closed(void *owner, int cause) {
    applicant *self = owner;
    (void)cause;
    self->line = NULL;
    hang_up(self, "has hung up");
}

static void tick(loop_client *client) {
    applicant *self = CONTAINER_OF(client, applicant, client);
    if (!self->line)
        return;
    if (loop_now() - self->heard_at > self->patience) {
        hang_up(self, "has stopped answering");
    } else if (loop_now() >= self->beat_at && channel_is_flushed(self->line)) {
        self->beat_at = loop_now() + BEAT_INTERVAL;
        channel_send(self->line, FRAME_BEAT, NULL, 0);
    }
}

static void dialled(dial *attempt, dial_outcome outcome, channel *line) {
    static const channel_events events = {heard, closed};
    applicant *self = CONTAINER_OF(attempt, applicant, attempt);
    self->outcome = outcome;
    self->line = line;
    self->heard_at = loop_now();
    if (line)
        channel_hand_over(line, &events, self, LONGEST_FRAME);
}

static text explain(const applicant *self) {
    text out = {0};
    if (self->line)
        text_add(&out, "the job at %s has not admitted this process by allfold_comm_admit",
                 self->place.name);
    else if (self->place.addresses.count == 0)
        text_add(&out, "the name in %s resolves to nothing", self->place.name);
    else
        out = self->obstacle;
    return out;
}

static allfold_status attend(applicant *self) {
    int64_t waited = loop_now() - self->since;
    if (waited >= self->timeout)
        return error_set(ALLFOLD_ERR_TIMEOUT, "timed out after %g s (ALLFOLD_TIMEOUT): %s",
                         clock_seconds(self->timeout), explain(self).chars);
    if (waited >= self->warn_at) {
        self->warn_at = NEVER;
        log_write(&self->log, LOG_WARN, "joining has waited for %.1f s: %s", clock_seconds(waited),
                  explain(self).chars);
    }
    return loop_attend();
}

static bool is_heard(const applicant *self) {
    return self->line || self->refusal.status != ALLFOLD_OK;
}

static allfold_status try_address(applicant *self, const address *target, int round) {
    dial *attempt = &self->attempt;
    dial_start(attempt, socket_dial(target), &self->who, sizeof self->who);
    while (attempt->line && loop_now() - attempt->since < DIAL_PATIENCE << MIN(round, 3))
        TRY(attend(self));
    dial_expire(attempt);
    if (self->outcome == DIAL_ACCEPTED)
        return ALLFOLD_OK;
    self->obstacle = (text){0};
    if (self->outcome == DIAL_DECLINED)
        text_add(&self->obstacle, "the job at %s has no room, or is still starting",
                 self->place.name);
    else
        text_add(&self->obstacle, "no job admits newcomers at %s",
                 dial_describe(target, attempt->cause).chars);
    errno = attempt->cause;
    return socket_is_exhausted(errno) ? socket_error("reach the job") : ALLFOLD_OK;
}

/* OK without a line means that it is worth trying again. */
static allfold_status try_addresses(applicant *self, int round) {
    const address_list *list = &self->place.addresses;
    bool hopeful = false, denied = false;
    for (int i = 0; i < list->count && !is_heard(self); i++) {
        TRY(try_address(self, &list->of[i], round));
        denied |= self->outcome == DIAL_DENIED;
        hopeful |= self->outcome == DIAL_ACCEPTED || self->outcome == DIAL_DECLINED ||
                   self->outcome == DIAL_BROKEN;
    }
    if (denied && !hopeful)
        return error_set(ALLFOLD_ERR_DENIED, "the job at %s has another secret; %s",
                         self->place.name,
                         self->place.from_id ? "the unique id is damaged or stale"
                                             : "set ALLFOLD_TOKEN to that of its ranks");
    if (self->place.from_id && !hopeful)
        return error_set(ALLFOLD_ERR_PEER_LOST,
                         "nobody serves the unique id at %s any more; get the one that the job's "
                         "latest allfold_comm_admit gave",
                         self->place.name);
    return ALLFOLD_OK;
}

/* A name may move to another host with the door. */
static allfold_status rest(applicant *self, int round) {
    int64_t until = loop_now() + MIN(10 * MILLISECOND * (round + 1), LONGEST_PAUSE);
    while (loop_now() < until)
        TRY(attend(self));
    venue place = self->place;
    loop_unlock();
    allfold_status status = round % 4 == 3 ? venue_refresh(&place) : ALLFOLD_OK;
    loop_lock();
    self->place = place;
    return status;
}

static allfold_status await_summons(applicant *self) {
    bool is_again = self->summons.size > 0;
    if (is_again)
        hang_up(self, "began to admit this process, and could not finish");
    for (int round = 0;; round++) {
        self->summons = (summons){0};
        self->is_admitted = false;
        if (round > 0 || is_again)
            TRY(rest(self, round));
        TRY(try_addresses(self, round));
        if (self->line)
            waypoint("join.waiting");
        while (self->line && !self->summons.size)
            TRY(attend(self));
        TRY(failure_raise(&self->refusal));
        if (self->line)
            return ALLFOLD_OK;
    }
}

allfold_status applicant_await_summons(applicant *self, summons *heard_of) {
    loop_lock();
    allfold_status status = await_summons(self);
    if (status == ALLFOLD_OK)
        *heard_of = self->summons;
    loop_unlock();
    return status;
}

static allfold_status check(const applicant *self) {
    return self->line || self->is_admitted
               ? ALLFOLD_OK
               : error_set(ALLFOLD_ERR_PEER_LOST, "%s", self->obstacle.chars);
}

allfold_status applicant_check(const applicant *self) {
    loop_lock();
    allfold_status status = check(self);
    loop_unlock();
    return status;
}

/* It has a time-out of its own: to give up now would cost the members a heal. */
static allfold_status await_admittance(applicant *self) {
    for (int64_t start = loop_now(); !self->is_admitted;) {
        TRY(check(self));
        if (loop_now() - start >= self->timeout)
            return error_set(ALLFOLD_ERR_TIMEOUT, "the members have not agreed to admit it");
        TRY(loop_attend());
    }
    return ALLFOLD_OK;
}

allfold_status applicant_await_admittance(applicant *self, admittance *heard_of) {
    loop_lock();
    allfold_status status = await_admittance(self);
    if (status == ALLFOLD_OK)
        *heard_of = self->admittance;
    loop_unlock();
    return status;
}

allfold_status applicant_open(const settings *values, const allfold_unique_id *id,
                              const application *who, applicant **opened) {
    applicant *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    int64_t timeout = values->of[SETTING_TIMEOUT].number;
    *self = (applicant){.client = {.tick = tick},
                        .who = *who,
                        .log = settings_logger(values),
                        .timeout = timeout,
                        .patience = MAX(values->of[SETTING_HEARTBEAT_TIMEOUT].number, SECOND),
                        .warn_at = protocol_warning_time(timeout),
                        .attempt = {.key = &self->place.key, .label = DOOR_LABEL, .done = dialled}};
    self->who.rank = NEWCOMER;
    allfold_status status = door_locate(values, id, &self->place);
    text_add(&self->obstacle, "no job admits newcomers at %s", self->place.name);
    loop_lock();
    if (status == ALLFOLD_OK)
        status = loop_add(&self->client);
    self->since = loop_now();
    loop_unlock();
    if (status == ALLFOLD_OK)
        *opened = self;
    else
        free(self);
    return status;
}

void applicant_close(applicant *self) {
    loop_lock();
    dial_cancel(&self->attempt);
    channel_close(self->line);
    loop_remove(&self->client);
    loop_settle();
    loop_unlock();
    free(self);
}
