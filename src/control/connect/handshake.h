/* Both ends of a new connection prove that they hold a key, without sending it.
 *
 *     gate:  CHALLENGE  nonce
 *     dial:  HELLO      nonce, proof, body
 *     gate:  ACCEPT or DECLINE with a proof; DENY with the gate's label, if the hello's is wrong
 *
 * A proof covers the frame's type, both nonces and the body. */
#ifndef ALLFOLD_CONTROL_CONNECT_HANDSHAKE_H
#define ALLFOLD_CONTROL_CONNECT_HANDSHAKE_H

#include "base/text.h"
#include "control/channel.h"
#include "control/loop.h"
#include "net/auth.h"
#include "net/interface.h"

#define HANDSHAKE_PATIENCE (10 * SECOND)

enum { NONCE_BYTES = 16, LONGEST_HELLO_BODY = 512 };

/* What a proof covers. */
typedef struct transcript {
    uint32_t type;
    uint32_t length; /* of the body */
    uint8_t gate_nonce[NONCE_BYTES], dial_nonce[NONCE_BYTES];
    uint8_t body[LONGEST_HELLO_BODY];
} transcript;

typedef struct hello {
    uint8_t nonce[NONCE_BYTES];
    auth_digest proof;
    uint8_t body[LONGEST_HELLO_BODY]; /* only as much as is used travels */
} hello;

static inline bool transcript_sign(transcript *self, uint32_t type, const auth_digest *key,
                                   auth_digest *proof) {
    self->type = type;
    return auth_sign(key, self, offsetof(transcript, body) + self->length, proof) == ALLFOLD_OK;
}

/* ---- The end that connects ---- */

typedef enum dial_outcome {
    DIAL_ACCEPTED,
    DIAL_DECLINED, /* by a holder of the key */
    DIAL_DENIED,   /* the other end has another key */
    DIAL_STRANGER, /* it is some other service, or cannot prove the key */
    DIAL_REFUSED,  /* nothing listens there */
    DIAL_BROKEN,   /* anything else: worth another try */
} dial_outcome;

typedef struct dial {
    const auth_digest *key;
    uint64_t label; /* unless it is 0, a gate that denies under another one is a stranger */
    /* `line` comes only with DIAL_ACCEPTED, and must be handed over, released or closed. */
    void (*done)(struct dial *self, dial_outcome outcome, channel *line);
    /* The rest starts as zeros, and is only read by the owner. */
    channel *line; /* NULL unless an attempt is under way */
    int64_t since;
    bool greeted; /* the hello has been sent */
    int cause;    /* the errno of the last attempt that failed */
    transcript said;
} dial;

/* Takes `fd`. If that is -1, errno says why, and `done` is called at once. */
void dial_start(dial *self, int fd, const void *body, size_t length);

/* Ends an attempt, if one is under way: silently, or as DIAL_BROKEN. */
void dial_cancel(dial *self);
void dial_expire(dial *self);

/* Such as "10.0.0.1:29400 (no answer)", for the `cause` of an attempt. */
text dial_describe(const address *to, int cause);

/* ---- The end that listens ---- */

typedef struct visitor visitor;

typedef struct gate {
    const auth_digest *key;
    uint64_t label;          /* tells anybody which job this is, or is 0 */
    const outlet_list *only; /* unless it is NULL, connections to other addresses are closed */
    /* Whether to accept a hello, whose proof is right. */
    bool (*judge)(struct gate *self, const frame *body);
    /* `line` must be handed over, released or closed. This may close the gate. */
    void (*admit)(struct gate *self, const frame *body, channel *line);
    /* Optional: the most descriptors for visitors and for the `held` lines that the owner has not
     * done with. It calls gate_resume when those become fewer. */
    int room, held;
    /* The rest starts as zeros, and is only read by the owner. */
    int judged; /* the socket whose hello `judge` is given */
    int denied; /* hellos that were made with another key */
    bool open;
    loop_source source;
    visitor *visitors; /* those that have proved nothing yet, oldest first */
    int visitor_count;
    int streak; /* proofs since a visitor was last pushed out */
    int64_t proved_at;
    bool resting; /* it is full, and leaves connections in the backlog */
    int64_t starved_since;
    int starved_by; /* an errno, while accepting waits for the next tick */
} gate;

/* The listener stays the caller's. Closing a gate that is not open does nothing. */
allfold_status gate_open(gate *self, int listener);
void gate_close(gate *self);
void gate_resume(gate *self);

/* Takes a socket as if it had just been accepted. */
void gate_challenge(gate *self, int fd);

/* An error says that there has been no descriptor to accept with for a second. */
allfold_status gate_tick(gate *self);

#endif
