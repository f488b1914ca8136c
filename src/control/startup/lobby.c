/* Where a rank waits for the table, and passes on what concerns the ranks behind it. */
#include "control/startup/lobby.h"

#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/util.h"
#include "control/connect/contact.h"
#include "control/connect/rails.h"
#include "control/connect/sendoff.h"
#include "control/overlay/overlay.h"
#include "control/startup/table.h"
#include "net/socket.h"

/* How long one answer about who is missing serves all who ask. */
#define ANSWER_LIFE (500 * MILLISECOND)
/* Each row waits this much longer for an answer, so that the rank nearest the trouble speaks. */
#define ROW_PATIENCE (250 * MILLISECOND)
#define CONNECT_PATIENCE (250 * MILLISECOND)

/* The line to the rendezvous, or to a relay. */
typedef struct uplink {
    lobby *lobby;
    channel *line;
    rank_name name;
    candidate_list ways;
    auth_digest key; /* of its gate */
    dial attempt;
    address tried;
    int failures;
    int64_t retry_at; /* 0 while no line is wanted */
} uplink;

typedef struct follower {
    lobby *lobby;
    channel *line;
    rank_name name;
    bool seated; /* from then on, hanging up without a word is a death */
    bool asks;
} follower;

struct lobby {
    overlay *overlay;
    const venue *place;
    wait_times *times;
    uplink ups[1 + RELAYS]; /* the rendezvous first */
    follower followers[FRONT_SEATS];
    gate gate;
    int64_t seated_at, patience;
    bool stranded; /* the rendezvous knows that no relay can be reached */

    int64_t asked_at, answered_at; /* the first is 0 unless an answer is awaited */
    failure missing;
    int64_t appealed_at; /* 0 until the rendezvous has been asked to end the wait */
    failure last_resort; /* if it does not */

    bool ended;
    failure result;
};

static void hang_up(channel **line) {
    channel_close(*line);
    *line = NULL;
}

static void send_up(lobby *self, const frame *sent) {
    for (uplink *up = self->ups; up <= self->ups + RELAYS; up++)
        if (up->line)
            channel_send(up->line, sent->type, sent->bytes, sent->length);
}

/* `word` goes to the ranks behind this one. */
static void end(lobby *self, allfold_status status, const frame *word) {
    self->ended = true;
    failure_keep(&self->result, status);
    gate_close(&self->gate);
    for (follower *behind = self->followers; behind < self->followers + FRONT_SEATS; behind++) {
        sendoff(behind->line, word);
        behind->line = NULL;
    }
    send_up(self, &(frame){.type = FRAME_PART});
    for (uplink *up = self->ups; up <= self->ups + RELAYS; up++) {
        dial_cancel(&up->attempt);
        hang_up(&up->line);
    }
}

static void fail(lobby *self, allfold_status status) {
    failure reason;
    failure_keep(&reason, status);
    frame word = protocol_failure_frame(FRAME_FAILURE, &reason);
    send_up(self, &word);
    end(self, status, &word);
}

static void confess(lobby *self, allfold_status status) {
    fail(self, error_set(status, "start-up: %s: %s",
                         overlay_rank_name(self->overlay, self->overlay->rank).chars,
                         allfold_last_error()));
}

/* Asks the rendezvous to end the wait, since it may know a likelier cause than the last error. */
static void appeal(lobby *self, allfold_status status, const frame *sent) {
    if (self->appealed_at)
        return;
    self->appealed_at = loop_now();
    failure_keep(&self->last_resort, status);
    frame same = protocol_failure_frame(FRAME_FAILURE, &self->last_resort);
    send_up(self, sent ? sent : &same);
}

static allfold_status report_death(const rank_name *name) {
    return error_set(ALLFOLD_ERR_PEER_LOST, "%s died during start-up", name->chars);
}

/* ---- Only the rendezvous knows who is missing, so it is asked for the warning and the error ----
 */

static text explain_silence(const lobby *self) {
    text out = {0};
    if (self->ups[0].line) {
        text_add(&out, "%s, at %s, has stopped answering", lobby_host_name(self->place),
                 self->place->name);
        return out;
    }
    text_add(&out, "%s and %s, which pass on the word of %s, have stopped answering",
             self->ups[1].name.chars, self->ups[2].name.chars, lobby_host_name(self->place));
    return out;
}

static void expire(lobby *self, int64_t timeout) {
    appeal(self,
           error_set(ALLFOLD_ERR_TIMEOUT, "start-up timed out after %g s (ALLFOLD_TIMEOUT): %s",
                     clock_seconds(timeout), explain_silence(self).chars),
           &(frame){FRAME_EXPIRED, sizeof timeout, (const uint8_t *)&timeout});
}

static void answer_all(lobby *self) {
    if (loop_now() >= self->times->warn_at)
        lobby_warn(self->overlay, self->times, self->missing.text);
    for (follower *behind = self->followers; behind < self->followers + FRONT_SEATS; behind++) {
        if (behind->line && behind->asks)
            protocol_send_failure(behind->line, FRAME_MISSING, &self->missing);
        behind->asks = false;
    }
}

static void take_answer(lobby *self, const failure *told) {
    self->missing = *told;
    self->asked_at = 0;
    self->answered_at = loop_now();
    answer_all(self);
}

static void ask(lobby *self) {
    if (self->answered_at && loop_now() - self->answered_at < ANSWER_LIFE) {
        answer_all(self);
    } else if (!self->asked_at) {
        self->asked_at = loop_now();
        send_up(self, &(frame){.type = FRAME_ASK});
    }
}

/* ---- The ranks behind this one ---- */

static void heard_behind(void *owner, const frame *got) {
    follower *from = owner;
    failure told;
    int64_t timeout;
    if (got->type == FRAME_SEATED) {
        from->seated = true;
    } else if (got->type == FRAME_PART) {
        hang_up(&from->line);
    } else if (got->type == FRAME_ASK) {
        from->asks = true;
        ask(from->lobby);
    } else if (got->type == FRAME_EXPIRED && frame_unpack(got, &timeout, sizeof timeout)) {
        expire(from->lobby, timeout);
    } else if (got->type == FRAME_FAILURE && protocol_read_failure(got, &told)) {
        appeal(from->lobby, failure_raise(&told), NULL);
    }
}

static void closed_behind(void *owner, int cause) {
    follower *from = owner;
    (void)cause;
    from->line = NULL;
    if (from->seated)
        appeal(from->lobby, report_death(&from->name), NULL);
}

static follower *find_room(lobby *self) {
    for (follower *behind = self->followers; behind < self->followers + FRONT_SEATS; behind++)
        if (!behind->line)
            return behind;
    return NULL;
}

/* A neighbour that has the table already is declined, and comes again. */
static bool judge(gate *door, const frame *body) {
    return body->length == sizeof(identity) && find_room(CONTAINER_OF(door, lobby, gate));
}

static void admit(gate *door, const frame *body, channel *line) {
    static const channel_events events = {heard_behind, closed_behind};
    lobby *self = CONTAINER_OF(door, lobby, gate);
    follower *added = find_room(self);
    identity who;
    memcpy(&who, body->bytes, sizeof who);
    *added = (follower){.lobby = self, .line = line, .name = protocol_identify(who)};
    channel_hand_over(line, &events, added, LONGEST_FRAME);
}

/* ---- The lines towards the rendezvous ---- */

static allfold_status send_entry(lobby *self, const welcome *told) {
    overlay *owner = self->overlay;
    channel *line = self->ups[0].line;
    address own = socket_address(channel_fd(line));
    table_entry entry = {.member = owner->members[owner->rank],
                         .heartbeat_timeout = owner->values->of[SETTING_HEARTBEAT_TIMEOUT].number};
    owner->name = told->name;
    TRY(auth_sign(&self->place->key, told->nonce, sizeof told->nonce, &owner->key));
    TRY(locator_publish(owner, self->place, &own, &told->reached, &entry.locator));
    owner->endpoints[owner->rank].locator = entry.locator;
    channel_send(line, FRAME_ENTRY, &entry, sizeof entry);
    return ALLFOLD_OK;
}

/* The kernel connects for a relay that is busy, so an address that does not is soon given up. */
static bool is_overdue(const uplink *up) {
    if (!up->attempt.line)
        return false;
    bool is_connected = socket_is_connected(channel_fd(up->attempt.line));
    return loop_now() - up->attempt.since >
           (is_connected ? HANDSHAKE_PATIENCE
                         : CONNECT_PATIENCE << MIN(up->failures / up->ways.count, 4));
}

static void seek_relay(uplink *up) {
    const overlay *owner = up->lobby->overlay;
    if (is_overdue(up))
        dial_expire(&up->attempt);
    if (!up->retry_at || up->attempt.line || loop_now() < up->retry_at)
        return;
    identity who = protocol_identity(owner->rank, &owner->members[owner->rank]);
    up->tried = up->ways.of[up->failures % up->ways.count].to;
    dial_start(&up->attempt, socket_dial(&up->tried), &who, sizeof who);
}

static allfold_status take_seat(lobby *self, const seating *told) {
    overlay *owner = self->overlay;
    self->seated_at = loop_now();
    if (lobby_is_relay(told->seat, owner->size))
        TRY(overlay_open_gate(owner, &self->gate));
    for (int seat = told->seat; seat >= FRONT_SEATS; seat = lobby_relay_of(seat, 0))
        self->patience += ROW_PATIENCE;
    for (int i = 0; i < RELAYS && told->seat >= FRONT_SEATS; i++) {
        uplink *up = &self->ups[1 + i];
        up->name = protocol_identify(told->relays[i].who);
        up->ways = rails_list_for_row(owner, &told->relays[i].row);
        up->ways.count = MAX(up->ways.count, 1); /* an empty address fails like any other */
        TRY(contact_derive_key(owner, told->relays[i].who.rank, &up->key));
        up->retry_at = loop_now();
        seek_relay(up);
    }
    return ALLFOLD_OK;
}

static void take_row(void *context, table_row row) {
    overlay *owner = context;
    member *kept = &owner->members[row.rank];
    *kept = row.entry->member;
    protocol_clean(kept->name, sizeof kept->name);
    protocol_clean(kept->processor, sizeof kept->processor);
    owner->endpoints[row.rank].locator = row.entry->locator;
    /* Often enough that the least patient rank hears several before it warns. */
    owner->beat_interval = MIN(owner->beat_interval, row.entry->heartbeat_timeout / 12);
}

static void take_table(lobby *self, const frame *got) {
    overlay *owner = self->overlay;
    owner->beat_interval = SECOND;
    if (owner->listener >= 0 && table_unpack(got, owner->size, take_row, owner))
        end(self, ALLFOLD_OK, got);
    else
        fail(self, error_set(ALLFOLD_ERR_SYSTEM, "start-up: %s sent a broken table",
                             lobby_host_name(self->place)));
}

static void heard_ahead(void *owner, const frame *got) {
    lobby *self = ((uplink *)owner)->lobby;
    bool listens = self->overlay->listener >= 0;
    allfold_status status = ALLFOLD_OK;
    welcome greeted;
    seating placed;
    failure told;
    if (got->type == FRAME_WELCOME && !listens && frame_unpack(got, &greeted, sizeof greeted))
        status = send_entry(self, &greeted);
    else if (got->type == FRAME_SEAT && listens && !self->seated_at &&
             frame_unpack(got, &placed, sizeof placed) && (uint32_t)placed.seat < 2 * MAX_RANKS)
        status = take_seat(self, &placed);
    else if (got->type == FRAME_TABLE)
        take_table(self, got);
    else if (got->type == FRAME_MISSING && protocol_read_failure(got, &told))
        take_answer(self, &told);
    else if (got->type == FRAME_FAILURE && protocol_read_failure(got, &told))
        end(self, failure_raise(&told), got);
    if (status != ALLFOLD_OK)
        confess(self, status);
}

static void closed_ahead(void *owner, int cause) {
    uplink *up = owner;
    lobby *self = up->lobby;
    (void)cause;
    up->line = NULL;
    if (up == self->ups)
        fail(self, error_set(ALLFOLD_ERR_PEER_LOST, "%s, at %s, died during start-up",
                             lobby_host_name(self->place), self->place->name));
    else if (self->ups[1].line || self->ups[2].line)
        appeal(self, report_death(&up->name), NULL);
    else
        fail(self, report_death(&up->name));
}

static void take_line(uplink *up, channel *line) {
    static const channel_events events = {heard_ahead, closed_ahead};
    up->line = line;
    up->retry_at = 0;
    channel_hand_over(line, &events, up, MAX(table_limit(up->lobby->overlay->size), LONGEST_FRAME));
}

/* The rendezvous watches this rank until a relay does. */
static void dialled(dial *attempt, dial_outcome outcome, channel *line) {
    uplink *up = CONTAINER_OF(attempt, uplink, attempt), *front = up->lobby->ups;
    (void)outcome;
    if (!line) {
        up->failures++;
        up->retry_at = loop_now() + (up->failures % up->ways.count ? 0 : CONNECT_PATIENCE);
        return;
    }
    take_line(up, line);
    channel_send(line, FRAME_SEATED, NULL, 0);
    if (up->lobby->asked_at)
        channel_send(line, FRAME_ASK, NULL, 0);
    if (front->line)
        channel_send(front->line, FRAME_SEATED, NULL, 0);
    hang_up(&front->line);
}

static void report_stranding(lobby *self) {
    const uplink *up = &self->ups[1];
    if (self->stranded || !self->ups[0].line || !up->retry_at || up->failures == 0 ||
        loop_now() - self->seated_at < ANSWER_PATIENCE)
        return;
    self->stranded = true;
    errno = up->attempt.cause;
    text action = {0};
    text_add(&action, "reach %s at %s", up->name.chars, address_format(&up->tried).chars);
    failure why;
    failure_keep(&why, socket_error(action.chars));
    if (socket_is_exhausted(up->attempt.cause))
        confess(self, why.status);
    else
        protocol_send_failure(self->ups[0].line, FRAME_STRANDED, &why);
}

/* ---- Waiting ---- */

static void take_turn(lobby *self) {
    int64_t now = loop_now();
    for (uplink *up = self->ups; up <= self->ups + RELAYS; up++)
        seek_relay(up);
    if (now >= self->times->warn_at)
        ask(self);
    if (now >= self->times->deadline)
        expire(self, self->times->timeout);
    if (self->asked_at && now - self->asked_at > self->patience) {
        failure silent;
        failure_keep(&silent, error_set(ALLFOLD_ERR_TIMEOUT, "%s", explain_silence(self).chars));
        take_answer(self, &silent);
    }
    allfold_status status = gate_tick(&self->gate);
    if (status != ALLFOLD_OK)
        confess(self, status);
    else if (self->appealed_at && now - self->appealed_at > self->patience)
        fail(self, failure_raise(&self->last_resort));
    else
        report_stranding(self);
}

allfold_status lobby_await(lobby *self) {
    for (int64_t looked_at = 0; !self->ended;) {
        if (loop_now() - looked_at >= LOOP_TICK / 2) {
            looked_at = loop_now();
            take_turn(self);
        } else {
            TRY(lobby_attend(self->overlay));
        }
    }
    return failure_raise(&self->result);
}

lobby *lobby_enter(overlay *owner, const venue *place, wait_times *times, channel *line) {
    lobby *self = malloc(sizeof *self);
    if (!self) {
        channel_close(line);
        return NULL;
    }
    *self = (lobby){.overlay = owner,
                    .place = place,
                    .times = times,
                    .gate = {.judge = judge, .admit = admit},
                    .patience = ANSWER_PATIENCE};
    for (uplink *up = self->ups; up <= self->ups + RELAYS; up++)
        *up = (uplink){.lobby = self, .attempt = {.key = &up->key, .done = dialled}};
    take_line(self->ups, line);
    return self;
}

/* To the others, a rank that gives up looks as if it had died. */
void lobby_leave(lobby *self) {
    if (!self)
        return;
    gate_close(&self->gate);
    for (follower *behind = self->followers; behind < self->followers + FRONT_SEATS; behind++)
        channel_close(behind->line);
    for (uplink *up = self->ups; up <= self->ups + RELAYS; up++) {
        dial_cancel(&up->attempt);
        channel_close(up->line);
    }
    free(self);
}

void lobby_warn(const overlay *owner, wait_times *times, const char *reason) {
    log_write(&owner->log, LOG_WARN, "start-up has waited for %.1f s: %s",
              clock_seconds(loop_now() - times->deadline + times->timeout), reason);
    times->warn_at = NEVER;
}

allfold_status lobby_attend(const overlay *owner) {
    allfold_status status = loop_attend();
    if (status == ALLFOLD_OK)
        return status;
    return error_set(status, "start-up: %s: %s", overlay_rank_name(owner, owner->rank).chars,
                     allfold_last_error());
}
