/* A wire: one connection that carries slices of parcels to a peer and back. This is all that a
 * network transport provides. Order, credits, striping and sending again are the stream's job.
 *
 * Slices may arrive in any order, and those of a wire that breaks may be lost. Everything here runs
 * under the trunk's lock, on any thread, the control thread among them, and must not block. */
#ifndef ALLFOLD_TRANSPORT_STREAM_WIRE_H
#define ALLFOLD_TRANSPORT_STREAM_WIRE_H

#include <poll.h>

#include "transport/stream/window.h"

typedef struct carrier carrier;
typedef struct stream stream;

/* A header and the part of a parcel that follows it. The wire owns the struct, and may move it. */
typedef struct slice {
    parcel_header header;
    parcel *parcel; /* NULL where no data follows; then nothing more is owed for it */
    uint32_t offset, bytes;
    bool is_pinned;
} slice;

/* Between two calls of a wire's methods this may change, unless the slice is pinned. */
static inline char *slice_data(const slice *self) {
    return self->parcel->data + self->offset;
}

/* Whether that is a range of the caller's, which may be unmapped after the call. */
static inline bool slice_is_lent(const slice *self) {
    return self->parcel->data != self->parcel->room;
}

/* A transport puts this first in its own struct, as zeros but for `carrier` and `is_ready`. */
typedef struct wire {
    carrier *carrier;
    bool is_ready; /* it takes slices. One that starts otherwise calls wire_get_ready */
    /* The stream's, from when `open` has returned. */
    bool is_broken;
    stream *stream;
    int path;
    struct wire *next;
} wire;

enum { WIRE_MOST_POLLS = 2 };

/* Which wire is to be made. Both ends have the same `path`. */
typedef struct wire_order {
    int fd; /* a proven, non-blocking TCP socket to the peer, now the callee's */
    int origin, path;
    const char *refusal; /* unless it is NULL, a wire that can give up does so, for that cause */
} wire_order;

typedef struct carrier_methods {
    const char *name;
    /* NULL without memory, and then the socket has been closed. */
    wire *(*open)(carrier *self, const wire_order *order);
    /* Drops its slices and frees it. Afterwards no kernel, device or peer touches their data. */
    void (*close)(wire *self);
    /* For a wire whose kernel has its own hold on the pinned pages that it has sent, and that asks
     * slice_data anew for the rest; otherwise NULL. Ends a broken wire's connection, and drops all
     * slices but those. Returns whether none is left. Only this and `close` may follow. */
    bool (*let_go)(wire *self);
    /* Takes slices, and sends as much as goes. */
    void (*send)(wire *self);
    /* Takes in a slice or some bytes, and returns false if nothing more has arrived. It should not
     * begin a slice sooner than it must: one that comes when its link waits lands in place. */
    bool (*receive)(wire *self);
    /* The same for only what has arrived in a way that no poll would tell of. */
    bool (*receive_staged)(wire *self);
    /* Whether it holds something that only more calls of `send` and `receive` will get out. */
    bool (*is_sending)(const wire *self);
    /* Bytes that it has taken, headers included, and that have not reached the peer's host. */
    size_t (*in_flight)(wire *self);
    /* May be NULL. Whether the peer's host has long answered nothing of what it has sent. */
    bool (*is_silent)(wire *self);
    /* May be NULL. For every tick: whether the peer is there, and what it sends has long not come.
     */
    bool (*is_stuck)(wire *self);
    /* Lists what to poll until it can receive or, if `sending`, send. It may shorten `*longest`. */
    int (*prepare_sleep)(wire *self, bool sending, struct pollfd *descriptors, int64_t *longest);
    /* May be NULL. `send` and `receive` may put their work off until this, which serves all wires
     * at once. It runs on every pass over the links, and returns whether anything moved. */
    bool (*pump)(carrier *self);
    /* May be NULL. How many wires to a peer pay, where that is not the number of rails. */
    int (*count_paths)(carrier *self, int origin);
    /* May be NULL. Whether it has yet to say a word without which the peer's call cannot end. */
    bool (*owes_answer)(const wire *self);
    /* May be NULL together; one fabric at most has them. `fetch` returns false if it has no room
     * now. */
    allfold_status (*open_window)(carrier *self, window *opened);
    void (*close_window)(carrier *self, window *closed);
    bool (*fetch)(wire *self, fetch *wanted);
    /* Its wires have been closed. */
    void (*destroy)(carrier *self);
} carrier_methods;

/* What the wires of one transport share. A transport puts this first in its own struct. */
struct carrier {
    const carrier_methods *methods;
};

/* What a transport is opened with. All of it outlives the carrier. */
typedef struct carrier_brief {
    const settings *values;
    const logger *log;
    const member *members; /* by origin */
    int origin, size;
} carrier_brief;

/* What a transport's file defines as <name>_network, for its row in base/transports.h. */
typedef struct network {
    /* NULL, or whether this rank should claim it. It loads nothing, since every job asks. */
    bool (*is_at_hand)(const settings *values);
    /* It may block. After an error the next transport is used, and the error is logged. */
    allfold_status (*open)(const carrier_brief *brief, carrier **opened);
} network;

/* ---- What a wire calls, from any method of its own or of its carrier ---- */

/* The next slice to send, if there is one. Its header has the latest news, so take it late. */
bool wire_take(wire *self, slice *taken);

/* Whether wire_take may have one. */
bool wire_has_more(const wire *self);

/* The slice will arrive without more help from this process, unless the wire breaks. */
void wire_sent(wire *self, const slice *sent);

/* Checks `coming->header`, acts on it, and fills in the rest. If it returns false, the wire has
 * been broken. */
bool wire_begin(wire *self, slice *coming);

/* All of its data is in place. This drops it too. */
void wire_deliver(wire *self, slice *whole);

/* Keeps its data where it is, for a kernel or a device that uses it after the method has returned.
 * A call waits for that before it overwrites the range or ends; if it fails, the wire is closed. */
void wire_pin(wire *self, slice *held);

/* The wire is done with a slice that it took or began. Nothing happens if it has no parcel. */
void wire_drop(wire *self, slice *held);

/* Part of a slice has moved, which tells a slow call from a stalled one. */
void wire_stir(const slice *moving);

/* For each fetch that it has taken, at the latest when it is closed. */
void wire_end_fetch(fetch *ended, bool is_done);

void wire_get_ready(wire *self);

/* Has the wire closed and replaced, once the running method has returned. */
void wire_break(wire *self, const char *cause);

/* The same, but the next transport goes on with the socket, which the wire must not close. Both
 * ends do this, and neither has taken a slice or left a byte of its own talk unread. */
void wire_give_up(wire *self, int fd, const char *cause);

#endif
