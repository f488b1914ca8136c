/* The server at which the ranks of one job meet. */
#include "control/startup/rendezvous.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"
#include "control/connect/sendoff.h"
#include "control/startup/agreement.h"
#include "control/startup/lobby.h"
#include "control/startup/table.h"
#include "net/descriptor.h"
#include "net/socket.h"

/* Once ranks differ, the rest are still awaited: they decide who is in the minority, and nobody
 * could tell them later. That ends when a warning is due or, if it is in doubt who the rest are,
 * when none has come for this long. */
#define LAST_ORDERS (1500 * MILLISECOND)

/* How many connections there may be besides those of the front seats: ranks on their way to a
 * relay, and visitors that have proved nothing yet. */
enum { ROOM = 32, MOST_GUESTS = 2 * MAX_RANKS };

typedef struct guest {
    rendezvous *server;
    channel *line; /* NULL once it has moved behind a relay */
    application who;
    table_entry entry;
    bool entered, moves;
    struct guest *next;
} guest;

struct rendezvous {
    loop_client client;
    rendezvous **handle;
    failure *witness;
    auth_digest key;
    gate gate;
    int listener;
    welcome welcome;
    guest *guests;
    guest *seats[MOST_GUESTS / HALF_ROW]; /* those that may be relays */
    int count, distinct, entered;
    int size;      /* the largest that a guest has claimed */
    bool troubled; /* ranks differ */
    bool in_doubt; /* and do so in their sizes, or by claiming the same rank */
    int64_t last_arrival;
    const guest *stranded; /* the last that could reach no relay, and why */
    failure stranding;
    failure dismissal; /* for ranks of another version that find no room */
    bool came[MAX_RANKS];
};

/* The last server without a handle that could not serve. Its key is that of one unique id. */
static struct {
    auth_digest key;
    failure reason;
} breakdown;

/* Frees the server. The port is free before any rank hears the outcome, and so before it starts
 * another job. */
static void decide(rendezvous *self, const frame *outcome) {
    gate_close(&self->gate);
    descriptor_close(self->listener);
    if (self->handle)
        *self->handle = NULL;
    for (guest *each = self->guests, *next; each; each = next) {
        next = each->next;
        sendoff(each->line, outcome);
        free(each);
    }
    loop_remove(&self->client);
    free(self);
}

void rendezvous_label(rendezvous *self, uint64_t label) {
    self->gate.label = label;
}

void rendezvous_witness(rendezvous *self, failure *reason) {
    self->witness = reason;
}

allfold_status rendezvous_recall(const auth_digest *key) {
    return auth_equal(key, &breakdown.key) ? failure_raise(&breakdown.reason) : ALLFOLD_OK;
}

void rendezvous_fail(rendezvous *self, const failure *reason) {
    if (self->witness)
        *self->witness = *reason;
    if (!self->handle && reason->status == ALLFOLD_ERR_SYSTEM) {
        breakdown.key = self->key;
        breakdown.reason = *reason;
    }
    frame outcome = protocol_failure_frame(FRAME_FAILURE, reason);
    decide(self, &outcome);
}

static allfold_status explain_trouble(const rendezvous *self) {
    application *all = malloc(self->count * sizeof *all), *next = all;
    if (!all)
        return error_no_memory();
    for (const guest *each = self->guests; each; each = each->next)
        *next++ = each->who;
    allfold_status status = agreement_check(all, self->count);
    free(all);
    return status;
}

/* Fails with the last error, unless ranks differ, which is then the likelier cause. */
static void fail(rendezvous *self, allfold_status status) {
    failure reason;
    failure_keep(&reason, self->troubled ? explain_trouble(self) : status);
    rendezvous_fail(self, &reason);
}

static void send_table(rendezvous *self) {
    table_row *rows = malloc(self->size * sizeof *rows);
    uint8_t *packed = malloc(table_limit(self->size));
    for (const guest *each = self->guests; each && rows; each = each->next)
        rows[each->who.rank] = (table_row){each->who.rank, &each->entry};
    if (rows && packed)
        decide(self, &(frame){FRAME_TABLE, (uint32_t)table_pack(rows, self->size, packed), packed});
    else
        fail(self, error_no_memory());
    free(packed);
    free(rows);
}

static rank_name name_of(const guest *who) {
    return protocol_name(who->who.rank, who->who.host, who->who.pid);
}

/* Sets the last error. */
static allfold_status name_missing(const rendezvous *self) {
    bool *missing = calloc(self->size, sizeof *missing);
    if (!missing)
        return error_no_memory();
    bool all_came = self->distinct == self->size;
    for (int rank = 0; rank < self->size; rank++)
        missing[rank] = !self->came[rank];
    for (const guest *each = self->guests; each && all_came; each = each->next)
        missing[each->who.rank] = !each->entered;
    text out = {0};
    text_add_ranks(&out, missing, self->size);
    free(missing);
    text_add(&out, all_came ? " came, and then fell silent" : " never came");
    if (self->gate.held >= ROOM && self->stranded && self->stranded->line)
        text_add(&out, ", or found no room, since %s %s", name_of(self->stranded).chars,
                 self->stranding.text);
    if (self->gate.denied > 0)
        text_add(&out, "; a process with another ALLFOLD_TOKEN was turned away");
    return error_set(ALLFOLD_ERR_TIMEOUT, "%s", out.chars);
}

static void make_room(rendezvous *self) {
    self->gate.held--;
    gate_resume(&self->gate);
}

static void give_seat(rendezvous *self, guest *to, int seat) {
    seating told = {.seat = seat};
    if ((size_t)seat < COUNT_OF(self->seats))
        self->seats[seat] = to;
    for (int i = 0; i < RELAYS && seat >= FRONT_SEATS; i++) {
        const guest *relay = self->seats[lobby_relay_of(seat, i)];
        told.relays[i].who = protocol_identity(relay->who.rank, &relay->entry.member);
        told.relays[i].row = relay->entry.locator;
    }
    to->moves = seat >= FRONT_SEATS;
    if (!to->moves)
        make_room(self);
    channel_send(to->line, FRAME_SEAT, &told, sizeof told);
}

static void take_entry(guest *from, const frame *got) {
    rendezvous *self = from->server;
    if (from->entered || !frame_unpack(got, &from->entry, sizeof from->entry))
        return;
    from->entered = true;
    if (++self->entered < self->size || self->troubled)
        give_seat(self, from, self->entered - 1);
    else
        send_table(self);
}

static void heard(void *owner, const frame *got) {
    guest *from = owner;
    rendezvous *self = from->server;
    failure told;
    int64_t timeout;
    if (got->type == FRAME_ENTRY) {
        take_entry(from, got);
    } else if (got->type == FRAME_SEATED && from->moves) {
        channel_close(from->line);
        from->line = NULL;
        make_room(self);
    } else if (got->type == FRAME_STRANDED && protocol_read_failure(got, &self->stranding)) {
        self->stranded = from;
    } else if (got->type == FRAME_ASK && self->troubled) {
        fail(self, ALLFOLD_ERR_MISMATCH);
    } else if (got->type == FRAME_ASK) {
        failure_keep(&told, name_missing(self));
        protocol_send_failure(from->line, FRAME_MISSING, &told);
    } else if (got->type == FRAME_EXPIRED && frame_unpack(got, &timeout, sizeof timeout)) {
        allfold_status status = name_missing(self);
        fail(self, error_set(status, "start-up timed out after %g s (ALLFOLD_TIMEOUT): %s",
                             clock_seconds(timeout), allfold_last_error()));
    } else if (got->type == FRAME_FAILURE && protocol_read_failure(got, &told)) {
        fail(self, failure_raise(&told));
    }
}

static void closed(void *owner, int cause) {
    guest *from = owner;
    (void)cause;
    from->line = NULL;
    fail(from->server,
         error_set(ALLFOLD_ERR_PEER_LOST, "%s died during start-up", name_of(from).chars));
}

static bool judge(gate *door, const frame *body) {
    application who;
    return agreement_read(body, &who) && who.rank >= 0 && who.rank < who.size &&
           who.size <= MAX_RANKS && CONTAINER_OF(door, rendezvous, gate)->count < MOST_GUESTS;
}

static void register_guest(rendezvous *self, guest *added) {
    bool repeated = self->came[added->who.rank];
    self->troubled |=
        repeated || (self->guests && !agreement_holds(&added->who, &self->guests->who));
    self->in_doubt |= repeated || (self->guests && added->who.size != self->size);
    self->came[added->who.rank] = true;
    self->distinct += !repeated;
    self->size = MAX(self->size, added->who.size);
    self->count++;
    self->last_arrival = loop_now();
    added->next = self->guests;
    self->guests = added;
}

/* A rank of another version cannot wait behind a relay, so it is told what is known by now. */
static void dismiss(rendezvous *self, guest *other) {
    if (self->dismissal.status == ALLFOLD_OK)
        failure_keep(&self->dismissal, explain_trouble(self));
    protocol_send_failure(other->line, FRAME_FAILURE, &self->dismissal);
    channel_close(other->line);
    other->line = NULL;
}

static void admit(gate *door, const frame *body, channel *line) {
    static const channel_events events = {heard, closed};
    rendezvous *self = CONTAINER_OF(door, rendezvous, gate);
    guest *added = malloc(sizeof *added);
    if (!added) {
        channel_close(line);
        fail(self, error_no_memory());
        return;
    }
    *added = (guest){.server = self, .line = line};
    agreement_read(body, &added->who);
    register_guest(self, added);
    if (added->who.protocol != PROTOCOL_VERSION && self->troubled && door->held >= ROOM / 2) {
        dismiss(self, added);
    } else {
        door->held++;
        channel_hand_over(line, &events, added, LONGEST_FRAME);
        self->welcome.reached = socket_address(channel_fd(line));
        channel_send(line, FRAME_WELCOME, &self->welcome, sizeof self->welcome);
    }
    if (self->troubled && self->distinct == self->size)
        fail(self, ALLFOLD_ERR_MISMATCH);
}

static void tick(loop_client *client) {
    rendezvous *self = CONTAINER_OF(client, rendezvous, client);
    if (gate_tick(&self->gate) != ALLFOLD_OK) {
        fail(self, error_set(ALLFOLD_ERR_SYSTEM, "start-up: the rendezvous (pid %d) %s", getpid(),
                             allfold_last_error()));
    } else if (self->in_doubt && loop_now() - self->last_arrival > LAST_ORDERS) {
        fail(self, ALLFOLD_ERR_MISMATCH);
    }
}

allfold_status rendezvous_open(int listener, const auth_digest *key, rendezvous **handle) {
    rendezvous *self = calloc(1, sizeof *self);
    if (!self) {
        descriptor_close(listener);
        return error_no_memory();
    }
    self->client = (loop_client){.tick = tick};
    self->key = *key;
    self->gate = (gate){.key = &self->key, .judge = judge, .admit = admit, .room = ROOM};
    self->listener = listener;
    allfold_status status = auth_random(&self->welcome, sizeof self->welcome);
    if (status == ALLFOLD_OK)
        status = loop_add(&self->client);
    if (status == ALLFOLD_OK)
        status = gate_open(&self->gate, listener);
    if (status != ALLFOLD_OK) {
        decide(self, NULL);
        return status;
    }
    self->handle = handle;
    if (handle)
        *handle = self;
    return ALLFOLD_OK;
}
