/* The connections between this rank and one other: making them, and making them again. */
#include "control/connect/contact.h"

#include <errno.h>
#include <stdlib.h>

#include "base/util.h"
#include "control/connect/approach.h"
#include "control/connect/detour.h"
#include "control/overlay/overlay.h"
#include "net/socket.h"

/* A rank that refuses a first connection may have left, and its goodbye be on the way here. */
#define GOODBYE_PATIENCE (400 * MILLISECOND)
#define KNOCK_INTERVAL (250 * MILLISECOND)

/* What an acknowledgement may be held back for, and a tick. */
#define ANSWER_DELAY (250 * MILLISECOND)

/* How many attempts in a row may find no descriptor, which takes over a second. */
enum { MOST_EXHAUSTED = 8 };

/* A connection that ends this soon has not worked. After so many in a row, the next ones wait. */
#define FLAP_TIME (5 * MILLISECOND)
enum { FREE_FLAPS = 16 };

/* A new connection proves only that small packets pass. If it fails within the trial, the direct
 * way rests twice as long as the last time. */
#define TRIAL_TIME (8 * SECOND)
#define FIRST_REST SECOND
enum { MOST_DEPARTURES = 7 };

void contact_seal(contact *self, fate end) {
    if (self->fate)
        return;
    self->fate = end;
    self->ended_at = loop_now();
}

greeting contact_greeting(const connection *way) {
    const contact *self = way->contact;
    return (greeting){.from = self->overlay->rank,
                      .to = self->peer,
                      .purpose = way->purpose,
                      .path = way->path,
                      .generation = contact_is_dialled(self) ? way->spent + 1 : way->generation,
                      .is_suspect = way->is_suspect,
                      .third = way->ended ? way->via : -1};
}

/* The only rail that will do, or -1. If path 0 had to take a further rail, the paths of that one
 * try rail 0 in its place. */
static int choose_rail(const connection *way) {
    const contact *self = way->contact;
    if (way->path == 0)
        return -1;
    int own = way->path % overlay_count_rails(self->overlay, self->peer);
    if (own == 0)
        return -1;
    return self->paths[0] && self->paths[0]->rail == own ? 0 : own;
}

static bool awaits_first_path(const connection *way) {
    const connection *first = way->contact->paths[0];
    return way->path > 0 && first && first->wanted && first->generation == 0;
}

/* A knock may take any way. */
void contact_dial(connection *way) {
    const contact *self = way->contact;
    int only = contact_is_dialled(self) ? choose_rail(way) : -1;
    candidate_list list = rails_list_candidates(self->overlay, self->peer, only);
    approach_start(way, &list);
}

static bool has_strayed(const connection *way) {
    return way->via >= 0 || way->is_misplaced;
}

/* The direct way is tried while a detour serves, and so is a rail that has been left. */
static void advance(connection *way) {
    const contact *self = way->contact;
    bool may_return = has_strayed(way) && contact_is_dialled(self) && !self->overlay->leaving;
    if ((way->wanted || may_return) && !way->approach && loop_now() >= way->retry_at &&
        !self->fate && !awaits_first_path(way))
        contact_dial(way);
}

static bool has_relapsed(const connection *way) {
    return way->is_on_trial && way->via < 0 && way->wanted_at - way->made_at < TRIAL_TIME;
}

static void begin_wanting(connection *way) {
    way->wanted = true;
    way->wanted_at = way->unreached_since = loop_now();
    way->contact->is_retired = false;
    if (way->generation == 0)
        return;
    way->flaps = loop_now() - way->made_at < FLAP_TIME ? MIN(way->flaps + 1, 100) : 0;
    way->failures = 0;
    way->is_suspect = way->flaps > FREE_FLAPS;
    way->retry_at = way->ask_at =
        way->is_suspect ? loop_now() + (LOOP_TICK << MIN(way->flaps - FREE_FLAPS, 3)) : 0;
}

/* Where the only rail connects and then falls silent again, a detour gets a head start. */
static void suspect(connection *way) {
    const contact *self = way->contact;
    way->is_suspect = true;
    if (contact_is_dialled(self) && has_relapsed(way) &&
        overlay_count_rails(self->overlay, self->peer) == 1)
        way->retry_at = loop_now() + FIRST_REST;
}

void contact_renew(connection *way, uint32_t generation, bool is_suspect) {
    if (generation < way->generation)
        return;
    way->spent = MAX(way->spent, generation);
    if (!way->wanted)
        begin_wanting(way);
    if (is_suspect && !way->is_suspect)
        suspect(way);
}

void contact_want(connection *way, uint32_t generation) {
    contact_renew(way, generation, false);
    advance(way);
}

void contact_befriend(contact *self, int64_t delay) {
    if (self->line || self->control.wanted || self->fate)
        return;
    self->control.retry_at = loop_now() + delay;
    contact_want(&self->control, self->control.generation);
}

static void tick(connection *way) {
    if (way->approach)
        approach_tick(way->approach);
    if (!way->wanted && contact_is_dialled(way->contact) && detour_has_failed(way))
        contact_renew(way, way->generation, true);
    advance(way);
    detour_tick(way);
}

int64_t contact_patience(const overlay *owner) {
    return 2 * owner->beat_interval + ANSWER_DELAY;
}

/* The peer's host acknowledges this rank's beats even while the peer is stopped or busy. */
static bool is_cut_off(const contact *self) {
    int64_t patience = contact_patience(self->overlay);
    return self->line && loop_now() - self->heard_at > patience &&
           socket_unanswered_for(channel_fd(self->line)) > patience;
}

void contact_tick(contact *self) {
    /* The old connection stays until there is a new one, in case it recovers first. */
    if (!self->control.wanted && is_cut_off(self))
        contact_renew(&self->control, self->control.generation, true);
    tick(&self->control);
    for (int path = 0; path < MOST_PATHS; path++)
        if (self->paths[path])
            tick(self->paths[path]);
}

static const connection *find_missing(const contact *self) {
    if (self->control.wanted)
        return &self->control;
    return self->paths[0] && self->paths[0]->wanted ? self->paths[0] : NULL;
}

bool contact_is_missing(const contact *self) {
    return find_missing(self) != NULL;
}

static text list_tried(const connection *way) {
    outlet_list theirs = locator_view(way->contact->overlay, way->contact->peer);
    text out = {0};
    for (int i = 0; i < theirs.count; i++)
        if (way->causes[i] != 0)
            text_add(&out, "%s %s", out.length ? "," : "; tried",
                     dial_describe(&theirs.of[i].at, way->causes[i]).chars);
    return out;
}

text contact_explain(const contact *self) {
    const connection *way = find_missing(self);
    text out = {0};
    text_add(&out, "no connection to it could be made%s",
             list_tried(way ? way : &self->control).chars);
    if (!self->proven && !self->overlay->values->of[SETTING_PORT_RANGE].number &&
        !locator_is_near(self->overlay, self->peer))
        text_add(&out, "; behind a firewall, set ALLFOLD_PORT_RANGE to ports that it allows");
    return out;
}

/* ---- The control connection ---- */

static void hang_up(contact *self) {
    channel_close(self->line);
    self->line = NULL;
}

static void heard(void *owner, const frame *got) {
    contact *self = owner;
    self->heard_at = loop_now();
    self->warned = false;
    if (got->type == FRAME_NEWS)
        news_hear(self, got);
    if (got->type != FRAME_PART)
        return;
    if (!self->overlay->leaving)
        channel_send(self->line, FRAME_PART, NULL, 0);
    contact_seal(self, FATE_PARTED);
    hang_up(self);
}

static void closed(void *owner, int cause) {
    contact *self = owner;
    (void)cause;
    self->line = NULL;
    contact_want(&self->control, self->control.generation);
}

static void take_control(contact *self, channel *line) {
    static const channel_events events = {heard, closed};
    hang_up(self);
    self->line = line;
    self->heard_at = loop_now();
    channel_hand_over(line, &events, self, LONGEST_FRAME);
    for (job *each = self->overlay->jobs; each; each = each->next)
        bond_greet(each, self);
    news_send(self->overlay);
    if (self->overlay->leaving)
        channel_send(line, FRAME_PART, NULL, 0);
}

/* ---- How attempts end ---- */

static void deliver(connection *way) {
    acceptor *taker = way->contact->overlay->acceptor;
    int fd = way->parked;
    if (!taker || fd < 0)
        return;
    way->parked = -1;
    taker->connected(taker, way->contact->peer, way->path, fd, way->generation, way->via >= 0);
}

void contact_deliver(contact *self) {
    for (int path = 0; path < MOST_PATHS; path++)
        if (self->paths[path])
            deliver(self->paths[path]);
}

static void log_path(const connection *way) {
    const overlay *owner = way->contact->overlay;
    address own = socket_address(way->parked), other = socket_peer(way->parked);
    log_write(&owner->log, LOG_DEBUG, "path %d to %s goes from %s to %s", way->path,
              overlay_rank_name(owner, way->contact->peer).chars, address_format_host(&own).chars,
              address_format_host(&other).chars);
}

static void stop_seeking(connection *way) {
    approach_cancel(way);
    detour_cancel(way);
    memset(way->causes, 0, sizeof way->causes);
    way->wanted = way->is_suspect = way->is_misplaced = false;
    way->failures = way->starvations = 0;
    way->retry_at = way->refused_since = way->ask_at = 0;
    way->asks = 0;
}

static void note_way(connection *way, int via) {
    if (via >= 0 && way->via < 0)
        way->departures = has_relapsed(way) ? MIN(way->departures + 1, MOST_DEPARTURES) : 1;
    way->is_on_trial = way->is_suspect || way->via >= 0;
    way->via = via;
    way->made_at = loop_now();
}

static void follow_first_path(connection *way) {
    int own = way->generation > 0 ? choose_rail(way) : -1;
    way->is_misplaced = own >= 0 && own != way->rail;
    advance(way);
}

void contact_establish(connection *way, const greeting *said, channel *line) {
    contact *self = way->contact;
    note_way(way, said->third);
    stop_seeking(way);
    way->generation = way->spent = said->generation;
    way->retry_at = way->via >= 0 ? loop_now() + (FIRST_REST << (way->departures - 1)) : 0;
    self->is_retired = false;
    detour_tell(self);
    if (way->purpose == PURPOSE_CONTROL) {
        take_control(self, line);
        return;
    }
    descriptor_close(way->parked);
    way->parked = channel_release(line);
    log_path(way);
    deliver(way);
    for (int path = 1; path < MOST_PATHS && way->path == 0; path++)
        if (self->paths[path])
            follow_first_path(self->paths[path]);
}

/* Nothing of this overlay listens where the peer did. */
static void note_refusal(connection *way) {
    bool was_linked = way->purpose == PURPOSE_CONTROL && way->generation > 0;
    if (!way->refused_since)
        way->refused_since = loop_now();
    if (was_linked || loop_now() - way->refused_since >= GOODBYE_PATIENCE)
        contact_seal(way->contact, was_linked ? FATE_DIED : FATE_REFUSES);
}

static void note_failure(connection *way, dial_outcome outcome) {
    contact *self = way->contact;
    int64_t pause = way->failures < 4 ? 0 : LOOP_TICK << MIN(way->failures - 4, 3);
    /* A first connection is declined by a rank to which the table is still on its way. */
    if (outcome == DIAL_DECLINED)
        pause = contact_is_dialled(self) && way->generation == 0 ? LOOP_TICK : KNOCK_INTERVAL;
    way->failures = outcome == DIAL_DECLINED ? 0 : MIN(way->failures + 1, 100);
    way->retry_at = loop_now() + pause;
    if (outcome == DIAL_DECLINED)
        way->unreached_since = way->retry_at;
    if (outcome == DIAL_REFUSED) {
        way->retry_at = 0;
        note_refusal(way);
        return;
    }
    way->refused_since = 0;
    /* The peer has heard this rank part, and only its answer was lost. */
    if (outcome == DIAL_DECLINED && contact_is_dialled(self) && self->overlay->leaving)
        contact_seal(self, FATE_PARTED);
}

/* The job needs neither a further path nor the way back from a detour, so their failures say
 * nothing about the peer. */
static void back_off(connection *way, dial_outcome outcome) {
    const contact *self = way->contact;
    if (way->failures == 0 && way->generation == 0 && outcome == DIAL_BROKEN &&
        contact_is_dialled(self))
        log_write(&self->overlay->log, LOG_INFO,
                  "path %d to %s does not connect, and the others do its work%s", way->path,
                  overlay_rank_name(self->overlay, self->peer).chars, list_tried(way).chars);
    way->retry_at = loop_now() + (KNOCK_INTERVAL << MIN(way->failures, way->path > 0 ? 7 : 5));
    way->failures = MIN(way->failures + 1, 100);
}

void contact_fail(connection *way, dial_outcome outcome, int cause) {
    bool is_needless = !way->wanted && has_strayed(way);
    bool is_starved = !is_needless && socket_is_exhausted(cause);
    if ((way->path > 0 || is_needless) && !is_starved)
        back_off(way, outcome);
    else
        note_failure(way, outcome);
    way->starvations = is_starved ? MIN(way->starvations + 1, MOST_EXHAUSTED) : 0;
    errno = cause;
    if (way->starvations == MOST_EXHAUSTED)
        overlay_confess(way->contact->overlay, socket_error("connect to a peer"));
}

/* ---- Life ---- */

static connection fresh_connection(contact *self, int purpose, int path) {
    return (connection){.contact = self,
                        .purpose = (uint8_t)purpose,
                        .path = (uint8_t)path,
                        .parked = -1,
                        .via = -1};
}

connection contact_leg(contact *self, int purpose, int third,
                       void (*ended)(connection *leg, dial_outcome outcome, channel *line)) {
    connection made = fresh_connection(self, purpose, 0);
    made.via = third;
    made.ended = ended;
    return made;
}

allfold_status contact_derive_key(const overlay *owner, int origin, auth_digest *key) {
    return auth_sign(&owner->key, &origin, sizeof origin, key);
}

contact *contact_get(overlay *owner, int peer) {
    contact *self = owner->endpoints[peer].contact;
    if (self)
        return self;
    auth_digest key;
    allfold_status status = contact_derive_key(owner, peer, &key);
    if (status != ALLFOLD_OK || !(self = malloc(sizeof *self))) {
        overlay_confess(owner, status != ALLFOLD_OK ? status : error_no_memory());
        return NULL;
    }
    *self = (contact){.overlay = owner, .peer = peer, .key = key};
    self->control = fresh_connection(self, PURPOSE_CONTROL, 0);
    self->next = owner->contacts;
    owner->contacts = owner->endpoints[peer].contact = self;
    return self;
}

connection *contact_path(contact *self, int path) {
    if (self->paths[path])
        return self->paths[path];
    connection *way = self->paths[path] = malloc(sizeof *way);
    if (way)
        *way = fresh_connection(self, PURPOSE_DATA, path);
    else
        overlay_confess(self->overlay, error_no_memory());
    return way;
}

static void retire(connection *way) {
    stop_seeking(way);
    descriptor_close(way->parked);
    way->parked = way->via = -1;
}

void contact_retire(contact *self) {
    retire(&self->control);
    for (int path = 0; path < MOST_PATHS; path++)
        if (self->paths[path])
            retire(self->paths[path]);
    hang_up(self);
    self->is_detoured = false;
    self->is_retired = true;
}

void contact_free(contact *self) {
    contact_retire(self);
    for (int path = 0; path < MOST_PATHS; path++)
        free(self->paths[path]);
    free(self);
}
