/* Gets a team its line to a tree: dials the root, follows referrals, and waits for the group. After
 * a failure it tries again, for as long as the communicator lives. */
#include <errno.h>
#include <stdio.h>

#include "control/join/door.h"
#include "control/protocol.h"
#include "net/socket.h"
#include "transport/agg/state.h"

#define SHORTEST_PAUSE (100 * MILLISECOND)
#define LONGEST_PAUSE (2 * SECOND)

/* A line that has lasted so long is not one of a service that keeps failing. */
#define STEADY (10 * SECOND)

/* Other members may be pausing. */
enum { FORMING_TIMEOUTS = 5, MOST_REFERRALS = 8 };

static agg_client *client_of(const knock *self) {
    return self->line->team->client;
}

text knock_name(const agg_client *self, int tree) {
    const root *at = &self->roots[tree];
    bool is_ipv6 = strchr(at->host, ':');
    text name = {0};
    text_add(&name, "%s%s%s:%u", is_ipv6 ? "[" : "", at->host, is_ipv6 ? "]" : "", at->port);
    return name;
}

/* ---- The hello ---- */

static uint32_t wish_for_quota(const agg_client *client, setting_id id) {
    return client->values->of[id].source == FROM_DEFAULT ? 0 : (uint32_t)agg_setting(client, id);
}

static agg_wishes make_wishes(const agg_client *client) {
    return (agg_wishes){.payload = (uint32_t)client->terms.payload,
                        .operations = (uint32_t)MIN(client->terms.operations, client->terms.depth),
                        .depth = (uint32_t)client->terms.depth,
                        .job_operations = wish_for_quota(client, SETTING_AGG_JOB_OPERATIONS),
                        .job_groups = wish_for_quota(client, SETTING_AGG_JOB_GROUPS),
                        .job_connections = wish_for_quota(client, SETTING_AGG_JOB_CONNECTIONS),
                        .lock_batch = (uint32_t)agg_setting(client, SETTING_AGG_LOCK_BATCH),
                        .priority = (uint8_t)agg_setting(client, SETTING_AGG_PRIORITY),
                        .lock = (uint8_t)agg_setting(client, SETTING_AGG_LOCK),
                        .locks_at_start = (uint8_t)agg_setting(client, SETTING_AGG_LOCK_AT_START),
                        .is_striped = client->tree_count > 1,
                        .beat_interval = agg_beat_interval(client)};
}

static bool derive_id(const agg_client *client, uint64_t name, int place, uint8_t *id) {
    const uint64_t about[] = {text_hash("aggregation"), name, (uint64_t)place};
    auth_digest made;
    if (auth_sign(door_members_key(client->job), about, sizeof about, &made) != ALLFOLD_OK)
        return false;
    memcpy(id, made.bytes, AGG_ID_BYTES);
    return true;
}

static bool make_hello(const knock *self, agg_hello *made) {
    const agg_client *client = client_of(self);
    *made = (agg_hello){.version = AGG_VERSION,
                        .purpose = AGG_JOIN,
                        .label = overlay_name(job_overlay(client->job)),
                        .ranks = (uint32_t)client->size,
                        .members = (uint32_t)client->squads.count,
                        .scope = self->scope,
                        .own = {(uint32_t)client->squads.of[client->rank], 1},
                        .wishes = make_wishes(client)};
    int place = self->line->team->number * AGG_MOST_TREES + self->line->tree;
    return derive_id(client, 0, -1, made->job) &&
           derive_id(client, job_name(client->job), place, made->group);
}

/* ---- One attempt ---- */

static void cancel(knock *self) {
    dial_cancel(&self->dial);
    channel_close(self->waiting);
    self->waiting = NULL;
}

static void rest(knock *self) {
    self->pause = MIN(MAX(2 * self->pause, SHORTEST_PAUSE), LONGEST_PAUSE);
    self->due_at = loop_now() + self->pause;
}

static void give_up(knock *self) {
    cancel(self);
    rest(self);
}

static void fail(knock *self, const char *why) {
    agg_client *client = client_of(self);
    give_up(self);
    self->has_ended = true;
    client->refusal = (text){0};
    text_add(&client->refusal, "%s: %s", knock_name(client, self->line->tree).chars, why);
    if (self->referrals > 0)
        text_add(&client->refusal, " (at %s, below it)", address_format(&self->to).chars);
    log_write(client->log, LOG_DEBUG, "no aggregation at %s", client->refusal.chars);
    start_review(client);
}

/* Of the interfaces that are allowed, the one whose address is most like the service's. */
static int dial_by_interface(const agg_client *client, const address *to) {
    const outlet_list *all = &client->outlets;
    const outlet *best = NULL;
    if (all->count == 0)
        return socket_dial(to);
    for (const outlet *each = all->of; each < all->of + all->count; each++)
        if (address_is_ipv4(&each->at) == address_is_ipv4(to) &&
            (!best || address_common_bits(&each->at, to) > address_common_bits(&best->at, to)))
            best = each;
    errno = ENETUNREACH;
    return best ? socket_dial_from(&best->at, best->device, to) : -1;
}

static void dial_at(knock *self, const address *to) {
    agg_hello body;
    self->to = *to;
    if (make_hello(self, &body))
        dial_start(&self->dial, dial_by_interface(client_of(self), to), &body, sizeof body);
    else
        fail(self, allfold_last_error());
}

static void dial_root(knock *self) {
    agg_client *client = client_of(self);
    const address_list *known = &client->roots[self->line->tree].addresses;
    self->scope = (agg_span){0, (uint32_t)client->squads.count};
    self->referrals = 0;
    if (known->count > 0)
        dial_at(self, &known->of[self->next_address++ % known->count]);
    else
        fail(self, "the name has no address, or none of ALLFOLD_AGG_FAMILY");
}

static void take_line(knock *self, agg_grant grant) {
    agg_client *client = client_of(self);
    int fd = channel_release(self->waiting);
    socket_allow_bursts(fd);
    self->waiting = NULL;
    self->has_ended = true;
    self->ready_at = self->heard_at = self->sent_at = loop_now();
    agg_lock_client(client);
    line_open(self->line, fd, grant);
    agg_unlock_client(client);
    start_review(client);
}

static void heard(void *owner, const frame *got) {
    knock *self = owner;
    agg_grant grant;
    agg_referral referral;
    agg_reason reason;
    if (got->type == AGG_READY && frame_unpack(got, &grant, sizeof grant)) {
        take_line(self, grant);
    } else if (got->type == AGG_REDIRECT && frame_unpack(got, &referral, sizeof referral) &&
               self->referrals++ < MOST_REFERRALS) {
        cancel(self);
        self->scope = referral.scope;
        dial_at(self, &referral.to);
    } else if (got->type == AGG_REFUSED && frame_unpack(got, &reason, sizeof reason)) {
        text why = {0};
        protocol_clean(reason.text, sizeof reason.text);
        text_add(&why, "it refuses: %s", reason.text);
        fail(self, why.chars);
    } else {
        fail(self, "it answers what the protocol does not allow");
    }
}

static void closed(void *owner, int cause) {
    knock *self = owner;
    (void)cause;
    self->waiting = NULL;
    fail(self, "it has hung up");
}

static void dialled(dial *attempt, dial_outcome outcome, channel *proven) {
    static const channel_events events = {heard, closed};
    knock *self = CONTAINER_OF(attempt, knock, dial);
    int addresses = client_of(self)->roots[self->line->tree].addresses.count;
    char room[128];
    if (outcome == DIAL_ACCEPTED) {
        self->waiting = proven;
        channel_hand_over(proven, &events, self, sizeof(agg_reason));
    } else if (outcome == DIAL_DENIED) {
        fail(self, "its secret is not that of ALLFOLD_AGG_TOKEN");
    } else if (self->referrals == 0 && self->next_address < addresses) {
        dial_root(self);
    } else if (outcome == DIAL_STRANGER || outcome == DIAL_DECLINED) {
        fail(self, "something other than an aggregator answers");
    } else {
        fail(self, attempt->cause == ETIMEDOUT ? "it does not answer"
                                               : strerror_r(attempt->cause, room, sizeof room));
    }
}

/* ---- Over time ---- */

/* For a knock whose line is closed. */
void knock_tick(knock *self) {
    agg_client *client = client_of(self);
    int64_t now = loop_now(), patience = agg_patience(client);
    if (self->ready_at != 0) {
        self->pause = now - self->ready_at > STEADY ? 0 : self->pause;
        self->ready_at = 0;
        rest(self);
    }
    root_refresh(&client->roots[self->line->tree], agg_setting(client, SETTING_AGG_FAMILY));
    if (self->dial.line) {
        if (now - self->dial.since > patience)
            dial_expire(&self->dial);
    } else if (self->waiting) {
        /* That says nothing of the service: lazy ranks come when their programs do. */
        if (now - self->dial.since > FORMING_TIMEOUTS * MAX(patience, LONGEST_PAUSE))
            give_up(self);
    } else if (now >= self->due_at) {
        self->next_address = 0;
        dial_root(self);
    }
}

void knocks_restart(agg_client *self) {
    for (int i = 0; i < agg_count_lines(self); i++)
        cancel(agg_knock(self, i));
}

allfold_status knocks_open(agg_client *self) {
    const setting *of = self->values->of;
    char typed[SETTING_BYTES], *rest = typed;
    const char *host = NULL;
    uint16_t port = 0;
    snprintf(typed, sizeof typed, "%s", of[SETTING_AGG].text);
    for (int tree = 0; self->team_count > 0 && settings_next_address(&rest, &host, &port); tree++)
        root_open(&self->roots[tree], host, port, of[SETTING_AGG_FAMILY].number);
    for (int i = 0; i < agg_count_lines(self); i++)
        agg_knock(self, i)->dial = (dial){.key = &self->key, .done = dialled};
    const char *filter = of[SETTING_AGG_IFNAME].text, *token = of[SETTING_AGG_TOKEN].text;
    if (*filter && interface_survey(filter, &self->outlets) != ALLFOLD_OK)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "ALLFOLD_AGG_IFNAME is \"%.100s\", which leaves this host no interface "
                         "that is up",
                         filter);
    return auth_key(token, strlen(token), &self->key);
}

void knocks_close(agg_client *self) {
    knocks_restart(self);
    for (int tree = 0; tree < self->tree_count; tree++)
        root_close(&self->roots[tree]);
}
