/* The numbered stream of parcels between two ranks, which outlives any one connection and may run
 * over several. Each communicator that uses it has a circuit in it, with its own links and credits.
 *
 * The trunk's lock guards all of this. Whoever reads or writes a stream does so for every circuit,
 * and rouses the communicators that it has served. */
#ifndef ALLFOLD_TRANSPORT_STREAM_STREAM_H
#define ALLFOLD_TRANSPORT_STREAM_STREAM_H

#include <pthread.h>

#include "base/text.h"
#include "control/status/tally.h"
#include "plan/layout.h"
#include "transport/networks.h"
#include "transport/stream/branch.h"
#include "transport/stream/gauge.h"
#include "transport/stream/pace.h"

/* How many messages a link may have sent and the peer not released. Sends that do not wait for
 * their receives get more. */
static inline uint8_t stream_credits(int link) {
    return link == LINK_FIRST_MESSAGE ? 32 : LAYOUT_FAR_MESSAGES;
}

/* The links of collectives and those of sends and receives are busy at different times. */
typedef enum traffic { TRAFFIC_CALLS, TRAFFIC_MESSAGES, TRAFFIC_KINDS } traffic;

static inline traffic traffic_of(int link) {
    return link >= LINK_FIRST_MESSAGE && link < LINK_FIRST_BROADCAST ? TRAFFIC_MESSAGES
                                                                     : TRAFFIC_CALLS;
}

typedef struct sender {
    link_end end;
    circuit *circuit;
    uint8_t id, sent, released;
    parcel *reserved;
} sender;

typedef struct receiver {
    link_end end;
    circuit *circuit;
    uint8_t id, begun, released;
    uint8_t unreported; /* the weight of releases that the peer has not been told of */
    parcel_queue arrived;
    char *landing; /* where the next message may go, or NULL */
    size_t landing_bytes;
    signature landing_call;
} receiver;

struct circuit {
    branch *owner;
    stream *stream;
    circuit *next; /* in the stream */
    int peer;
    bool report_due;
    bool wanted[TRAFFIC_KINDS];    /* a link is blocked */
    uint64_t needs[TRAFFIC_KINDS]; /* so many parcels of the stream include all that it has sent */
    uint64_t reported_at;          /* what the peer's latest report acknowledged */
    int64_t cut_off_at;            /* when it found that it needs a wire and has none, or 0 */
    sender senders[LINK_IDS];
    receiver receivers[LINK_IDS];
};

/* How rdma has fared on a path. */
typedef struct fallback_state {
    int64_t ready_at; /* of its last wire; 0 if it has never worked */
    int64_t rest, rests_until;
    int faults;        /* the last so many wires did not last */
    const char *cause; /* for which it was last left */
} fallback_state;

/* A stream's use of one path, over one wire after another. */
typedef struct strand {
    wire *wire;                /* NULL while there is none */
    uint32_t generation;       /* of its last connection */
    int given_up;              /* the socket of a broken wire that has handed it on, or -1 */
    parcel *next;              /* no earlier parcel has a slice for it */
    size_t queued;             /* bytes of those slices */
    int64_t placed_at;         /* when it last had a share of a striped parcel */
    int64_t rest, rests_until; /* after it last fell silent */
    gauge gauge;
    pace pace;
    wire *understudy; /* see fallback.c; NULL unless there is a wire too */
    fallback_state fallback;
} strand;

/* A bit for each path. */
typedef unsigned path_set;

#define EACH_PATH(path, set)                                                                       \
    for (path_set rest_ = (set), path; rest_ && (path = __builtin_ctz(rest_), true); /* NOLINT */  \
         rest_ &= rest_ - 1)

typedef struct episode {
    path_set aside;    /* their new connections are no news */
    path_set told;     /* those of them that have had their line */
    path_set silent;   /* and those that get one when `progress` has been passed */
    path_set restored; /* those of the last episode */
    uint32_t progress;
    int64_t resumed_at, told_at, restored_at;
} episode;

struct stream {
    trunk *trunk;
    int origin;
    circuit *circuits; /* the latest to receive first */
    bool peer_left;    /* it has said so here, or the overlay has */
    bool attended;     /* it has been read since the last tick */
    int64_t nudged;

    path_set wired, ready, broken;
    path_set resting, usable; /* see silence.c; the wires that get parcels */
    wire *retired;            /* broken ones of which a kernel still has pages */
    path_set desired, asked;  /* paths that it should have, and has asked the overlay for */
    bool is_spread;           /* it desires all that there are */
    bool is_detoured;         /* path 0 goes through a third rank, whose host is not the peer's */
    path_set off_fabric;      /* see fallback.c */
    const char *transport;    /* of the latest wire that got ready */

    parcel_queue kept;  /* sent or not, but not acknowledged */
    parcel *unplaced;   /* all units of earlier ones are in some strand's share */
    parcel *unwritten;  /* the oldest that has yet to be sent whole, or NULL */
    uint64_t committed; /* counts of parcels */
    uint64_t written;
    int reports_due;    /* of circuits */
    path_set notes_due; /* these are to send a header, with data or without */
    uint32_t told;      /* the last acknowledgement that went out */
    bool goodbye_due;
    int64_t gauge_due; /* when the wires' gauges want another look, or 0 */

    parcel *incoming; /* not whole yet, or behind one that is not; by number */
    uint32_t received;
    uint32_t announced; /* the peer is known to have committed so many */
    bool said_goodbye;
    unsigned lull; /* reads since the last large parcel */

    strand strands[MOST_PATHS];
    episode episode;
};

struct branch {
    trunk *trunk;
    job *job;
    uint64_t name;
    const bell *bell;
    int size;
    circuit **circuits; /* for each rank, or NULL */
    circuit **open;     /* the same, packed */
    int open_count;
    int lent;
    bool moved;
    bool roused; /* since its last look, so that it must not sleep */
    bool asleep;
    branch *next;
};

/* A connection that the overlay has made. */
typedef struct newcomer {
    int origin, path, fd;
    uint32_t generation;
    bool is_detour;
} newcomer;

struct trunk {
    pthread_mutex_t lock;
    acceptor acceptor;
    overlay *overlay;
    const logger *log;
    networks networks;
    stream **streams; /* for each origin, or NULL */
    stream **open;    /* the same, packed */
    int open_count;
    branch *users;
    int sleepers;
    parcel_pool pool;
    bool has_broken;      /* wires that are yet to be closed */
    bool is_lingering;    /* linger.c holds streams without the lock, so none may be freed */
    bool has_exited;      /* libraries under the wires may be gone */
    bool has_fallen_back; /* and has logged that */
    failure failure;      /* of every call from now on */
    trunk *next;
    newcomer *newcomers; /* that found the lock taken; the control lock guards these */
    int newcomer_count;
    tally tally;
};

static inline uint64_t slice_units(const slice *self) {
    return parcel_units(self->header.first_unit, self->header.units);
}

/* Fills in a slice from its header. */
static inline void slice_hold(slice *self, parcel *whole) {
    self->parcel = whole;
    self->offset = self->header.first_unit * PARCEL_UNIT;
    self->bytes =
        MIN((uint32_t)self->header.units * PARCEL_UNIT, whole->header.bytes - self->offset);
    self->is_pinned = false;
    whole->holds++;
}

/* ---- trunk.c ---- */

/* Both are NULL if memory has run out, which fails the trunk. */
stream *trunk_stream(trunk *self, int origin);
parcel *trunk_parcel(trunk *self, size_t bytes);

/* With the last error, unless it has failed before. */
void trunk_fail(trunk *self, allfold_status status);

/* ---- strands.c ---- */

/* Makes a wire of a new connection, in place of the path's old one. */
void strand_connect(stream *self, const newcomer *given);

/* The wire for small parcels and for reports. Some wire is ready. */
static inline int stream_lead(const stream *self) {
    return __builtin_ctz(self->usable);
}

static inline void stream_choose_usable(stream *self) {
    path_set rested = self->ready & ~self->resting;
    self->usable = rested ? rested : self->ready;
}

/* Closes those whose kernel has let go or, with `all`, waits a while for that and closes them all.
 */
void stream_close_retired(stream *self, bool all);

void stream_break(stream *self, path_set paths, const char *cause);
void trunk_close_broken(trunk *self);

/* Follows every call of a method that may break a wire, before the lock is given up. */
static inline void trunk_tidy(trunk *self) {
    if (UNLIKELY(self->has_broken))
        trunk_close_broken(self);
}

static inline bool trunk_pump(trunk *self) {
    bool moved = networks_pump(&self->networks);
    trunk_tidy(self);
    return moved;
}

/* Asks for the paths that it should have and lacks. It gives up the lock meanwhile, since the
 * control thread takes that inside its own. */
void stream_ask(stream *self);

/* Asks for newer connections than those paths have or had. Only in a tick. */
void stream_renew(stream *self, path_set paths, bool is_silent);

/* Closes all its wires, and asks for none in their place. */
void stream_hang_up(stream *self);

/* ---- circuit.c ---- */

/* Both make it on first use, and are NULL without memory or for an unknown job. */
circuit *circuit_to(branch *owner, int peer);
circuit *circuit_named(stream *line, uint64_t name);
void circuit_close(circuit *self, bool failed);

/* Copies what the circuit was lent of a range, on links of that kind or, with TRAFFIC_KINDS, all.
 * Returns false if some of that is pinned. */
bool circuit_recall(circuit *self, traffic kind, const void *start, size_t bytes);

/* Whether all that those links have committed is on its way, and none that they were lent pinned.
 */
bool circuit_is_settled(const circuit *self, traffic kind);

/* After this, those links neither read nor write the caller's buffers. */
void circuit_end(circuit *self, traffic kind);

static inline void circuit_set_due(circuit *self, bool due) {
    self->stream->reports_due += due - self->report_due;
    self->report_due = due;
}

/* ---- branch.c ---- */

bool branch_recall_locked(branch *self, const void *start, size_t bytes);

static inline void branch_set_asleep(branch *self, bool asleep) {
    self->trunk->sleepers += asleep - self->asleep;
    self->asleep = asleep;
}

/* Has the communicator look at its links again. */
static inline void branch_rouse(branch *self) {
    self->roused = true;
    if (self->asleep)
        bell_ring(self->bell);
    branch_set_asleep(self, false);
}

/* The same after progress. */
static inline void circuit_stir(circuit *self) {
    self->owner->moved = true;
    branch_rouse(self->owner);
}

/* ---- silence.c ---- */

/* For every tick. */
void silence_watch(stream *self);

/* ---- fallback.c ---- */

static inline bool wire_is_fabric(const wire *self) {
    return networks_is_fabric(&self->stream->trunk->networks, self->carrier);
}

/* Whether the stream starts with rdma, and has sockets to go on with. */
bool fallback_has_stand_in(const stream *self);

/* Has the path do without rdma from its next connection on, if it can. `cause` must last. */
void fallback_begin(stream *self, int path, const char *cause);

/* A wire of rdma has got ready; one that was has been closed. */
void fallback_note_ready(stream *self, int path);
void fallback_note_loss(stream *self, int path);

/* Whether the path's wire can go on while a new connection tries rdma. */
bool fallback_may_audition(const stream *self, int path);
void fallback_dismiss(strand *way);

/* For every tick. */
void fallback_watch(stream *self);

/* ---- episode.c ---- */

void episode_resume(stream *self, int path);
void episode_silence(stream *self, path_set paths);
void episode_set_aside(stream *self, path_set paths, const text *news);

/* Tells what has been put off. */
void episode_catch_up(stream *self);

/* For every tick. */
void episode_watch(stream *self);

/* ---- stripe.c ---- */

/* Has the stream desire all paths that there are. */
void stripe_spread(stream *self);

/* Shares out the parcels from `unplaced` on among the usable wires. */
void stripe_place(stream *self);

/* Looks at the gauges, if that is due. */
void stripe_watch(stream *self);

/* Takes back the shares of a wire that has been closed. */
void stripe_withdraw(stream *self, int path);

/* ---- writer.c ---- */

/* Numbers a parcel and sends it. Returns how many the stream has with it. */
uint64_t stream_commit(stream *self, parcel *made);
void stream_flush(stream *self);
void stream_acknowledge(stream *self, const parcel_header *header, circuit *of);

/* Has the lead send a header, if the peer lacks an acknowledgement. */
void stream_own_up(stream *self);

bool strand_has_backlog(const stream *self, int path);
bool stream_has_backlog(const stream *self);

/* ---- reader.c ---- */

/* Takes in a slice or some bytes from each wire. Returns false if nothing more has arrived. */
bool stream_read(stream *self);

/* The same for a link that will ask again: it mostly leaves out wires that have long been idle. */
bool stream_glance(stream *self);

/* Takes in all that has arrived. */
void stream_drain(stream *self);

/* Takes in what has left the kernel already, which no poll would tell of. */
void stream_unstage(stream *self);

/* Hands the parcels that are whole and in order to their links. */
void stream_promote(stream *self);

/* ---- links.c ---- */

extern const link_methods stream_links;

/* ---- linger.c: a closed socket may drop what it has not delivered, so leaving waits ---- */

void linger_enrol(trunk *self);
void linger_leave(trunk *self);

#endif
