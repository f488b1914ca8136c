/* The messages between this rank and one peer, for the files of this folder. */
#ifndef ALLFOLD_EXEC_MAIL_EXCHANGE_H
#define ALLFOLD_EXEC_MAIL_EXCHANGE_H

#include <stdlib.h>

#include "base/status.h"
#include "base/text.h"
#include "exec/mail/mail.h"
#include "exec/mail/message_queue.h"
#include "memory/mapping.h"

/* What a link carries, in the `op` of its signature. The `digest` is the tag, and the `sequence`
 * numbers announcements. The first four travel on the link of envelopes, in the order of the sends;
 * the rest on the link of bulk, and a reader can always take them at once. After a bundle, the
 * first four follow it on the link of bulk. */
typedef enum note {
    NOTE_EAGER,    /* a whole message */
    NOTE_ANNOUNCE, /* the message's place in its sender's heap */
    NOTE_ASK,      /* the sender has this message on CUDA memory: see enquiry.c */
    NOTE_VOTE,     /* in `root`, a kind of memory */
    NOTE_BUNDLE,   /* `count` bytes of envelopes, each a signature and its contents */
    NOTE_CLEAR,    /* the receive has started, and wants pieces */
    NOTE_PIECE,
    NOTE_TAKEN,  /* the receiver needs the sender's buffer no more */
    NOTE_CREDIT, /* in `count`, the cost of all eager messages that were received */
} note;

enum { LINK_ENVELOPES = LINK_FIRST_MESSAGE, LINK_BULK };

/* A message is in one queue at a time. */
typedef enum stage {
    STAGE_OUTBOX,    /* sends whose envelope has had no room */
    STAGE_ANNOUNCED, /* sends that wait for a reply */
    STAGE_SENDING,
    STAGE_ARRIVED, /* sends of the peer that have no receive */
    STAGE_POSTED,  /* receives that have no send */
    STAGE_REPLYING,
    STAGE_RECEIVING,
    STAGE_PULLING,   /* receives that read the sender's buffer */
    STAGE_ENQUIRING, /* enquiries that wait for the votes */
    STAGE_ASKED,     /* the peer's, until this rank votes */
    STAGES
} stage;

struct exchange {
    link_end *envelopes_out, *envelopes_in, *bulk_out, *bulk_in; /* NULL for the rank itself */
    mail *owner;
    int peer;
    bool is_near;
    size_t eager_bytes;
    uint64_t spent, credited; /* costs of eager messages that were sent */
    uint64_t consumed, told;  /* and of those that were received */
    uint32_t announcements;
    allfold_memory vote, peer_vote; /* AUTO until they are cast */
    message_queue queues[STAGES];
    int open;
    bool is_active;
    bool moved; /* in this pass */
    bool owes;  /* a call has ended, and what it sent may not be on its way yet */
    exchange *next;

    /* The patrol's. */
    bool stirred; /* since it last came */
    bool warned;
    bool is_gone;
    int64_t quiet_for, left_for;
    uint64_t echo;

    mapping_cache windows; /* not the executor's, whose look-ups last for a whole call */
};

/* A smaller message is copied to a network link's parcel: that costs less than keeping track. */
#define MAIL_LEND_BYTES (16 * KIB)

/* Roughly what a receiver needs to keep it. */
static inline uint64_t eager_cost(size_t bytes) {
    return bytes + 128;
}

static inline bool exchange_has_room(const exchange *self, size_t bytes) {
    return self->spent - self->credited + eager_cost(bytes) <= self->owner->allowance;
}

/* The exchange of a small message through shared memory, once that is open. Otherwise NULL. */
static inline exchange *exchange_for_sprint(const mail *self, const message *work) {
    exchange *with = self->exchanges ? self->exchanges[work->peer] : NULL;
    return with && with->is_near && work->bytes <= with->eager_bytes ? with : NULL;
}

/* Both ends work it out. In shared memory, a piece is read while the next one is written. */
static inline size_t exchange_piece(const exchange *self, const message *of) {
    size_t piece = MIN(MAX(round_up(of->bytes / 8, 8 * KIB), 8 * KIB), 128 * KIB);
    return MIN(self->is_near ? piece : LINK_MOST_BYTES, of->bytes - of->done);
}

static inline signature note_label(const message *about, note kind) {
    signature label = about->label;
    label.op = (uint8_t)kind;
    return label;
}

static inline size_t envelope_bytes(const signature *label) {
    return label->op == NOTE_EAGER ? label->count * allfold_dtype_size(label->dtype)
                                   : sizeof(uint64_t);
}

/* The kernel is the quicker one for lines that another core holds, once they repay its set-up. */
static inline void mail_copy(const mail *self, void *to, const void *from, size_t bytes,
                             bool streamed) {
    if (bytes > 256)
        self->copy(&(reduce_args){.sources = &from,
                                  .destinations = &to,
                                  .count = bytes,
                                  .source_count = 1,
                                  .destination_count = 1,
                                  .streamed = streamed});
    else if (bytes > 0)
        memcpy(to, from, bytes);
}

/* ---- Queues ---- */

static inline message *exchange_first(const exchange *self, stage at) {
    return self->queues[at].first;
}

static inline void exchange_push(exchange *self, stage at, message *added) {
    message_queue_push(&self->queues[at], added);
}

static inline message *exchange_pop(exchange *self, stage at) {
    return message_queue_remove(&self->queues[at], self->queues[at].first);
}

/* Takes out the oldest message that `label` stands for, or returns NULL. */
static inline message *exchange_match(exchange *self, stage at, const signature *label) {
    message *found = message_queue_find(&self->queues[at], label);
    return found ? message_queue_remove(&self->queues[at], found) : NULL;
}

/* ---- mail.c ---- */

/* A message that owns a copy of the data, or NULL. */
message *message_copy(const signature *label, const void *data, size_t bytes);

/* Ends a message that is in no queue. */
void exchange_end(exchange *self, message *ended, allfold_status status);

/* Reads what has come on the link of bulk. */
allfold_status exchange_read_bulk(exchange *self);

/* ---- send.c ---- */

allfold_status send_post(exchange *self, message *sent);
void send_envelopes(exchange *self);
void send_pieces(exchange *self);
allfold_status send_hear_reply(exchange *self, const signature *reply);

/* ---- receive.c ---- */

allfold_status receive_post(exchange *self, message *wanted);

/* A send of this rank to itself has come. */
allfold_status receive_own(exchange *self, message *sent);

allfold_status receive_envelopes(exchange *self);

/* Takes an envelope or a bundle that has come on the link of bulk. */
allfold_status receive_diverted(exchange *self, const signature *label, const char *data);

void receive_expect_piece(exchange *self);
allfold_status receive_piece(exchange *self, const signature *label, const void *data);
allfold_status receive_pull(exchange *self);
void receive_reply(exchange *self);

/* ---- enquiry.c ---- */

allfold_status enquiry_post(exchange *self, message *asking);
allfold_status enquiry_hear(exchange *self, const signature *label);
allfold_status enquiry_advance(exchange *self);

/* ---- patrol.c ---- */

/* Warns of stalls, and fails on a time-out or a peer that has left. */
allfold_status patrol(mail *self);

allfold_status complain_of_mismatch(const exchange *self, const message *wanted,
                                    const signature *sent);
allfold_status complain_of_nonsense(const exchange *self);

#endif
