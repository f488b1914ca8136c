/* What travels between a member of a group and an aggregator: docs/aggregation.md tells how it is
 * used. Structs travel as they lie, and have no padding.
 *
 * A line starts with the handshake of control/connect/handshake.h, under the service's secret, with
 * an agg_hello as its body. The aggregator then sends one frame of net/frame.h. After AGG_READY,
 * both ends send only packets: an agg_header and `bytes` more. */
#ifndef ALLFOLD_TRANSPORT_AGG_PROTOCOL_H
#define ALLFOLD_TRANSPORT_AGG_PROTOCOL_H

#include "net/address.h"
#include "plan/signature.h"

/* A service outlives the versions of its clients. The start of a hello up to `purpose`, and
 * AGG_REFUSED, never change. */
enum { AGG_VERSION = 1 };

enum { AGG_ID_BYTES = 16, AGG_TEXT_BYTES = 248 };

typedef enum agg_purpose { AGG_JOIN, AGG_ADOPT, AGG_INSPECT } agg_purpose;

typedef enum agg_lock { AGG_LOCK_SHARED, AGG_LOCK_EXCLUSIVE, AGG_LOCK_BATCH } agg_lock;

/* The job's settings. A quota of 0 leaves it to the service. */
typedef struct agg_wishes {
    uint32_t payload, operations, depth;
    uint32_t job_operations, job_groups, job_connections;
    uint32_t lock_batch;
    uint8_t priority, lock, locks_at_start;
    uint8_t is_striped;    /* over several trees */
    int64_t beat_interval; /* the member wants to hear something so often, in nanoseconds */
} agg_wishes;

/* Some consecutive members of a group. */
typedef struct agg_span {
    uint32_t first, count;
} agg_span;

typedef struct agg_hello {
    uint32_t version, purpose;
    /* Only the job's ranks can work these two out, so they are never shown. */
    uint8_t job[AGG_ID_BYTES], group[AGG_ID_BYTES];
    uint64_t label;   /* the job's name, as `allfold status` shows it */
    uint32_t ranks;   /* of the communicator: what an average is divided by */
    uint32_t members; /* of the whole group */
    agg_span scope;   /* those that this aggregator is to combine: at first all */
    agg_span own;     /* those that the line speaks for: one, unless it is a lower aggregator's */
    agg_wishes wishes;
} agg_hello;

typedef enum agg_answer {
    AGG_READY = 0x100, /* an agg_grant, once all members of the whole group have joined */
    AGG_REDIRECT,      /* an agg_referral; the line then ends */
    AGG_REFUSED,       /* an agg_reason; the same */
} agg_answer;

/* A line may have so many fragments without a result: at least 1, and at most what it asked for. */
typedef struct agg_grant {
    uint32_t operations; /* when it sends a small one */
    uint32_t depth;      /* when it sends one that streams */
    uint32_t may_stream; /* 0 while another job has the lock for itself */
} agg_grant;

typedef struct agg_referral {
    address to;
    agg_span scope;
} agg_referral;

typedef enum agg_cause {
    AGG_CAUSE_LEFT,    /* a member has said AGG_BYE */
    AGG_CAUSE_DROPPED, /* a member's line has ended without that, or has long been silent */
    AGG_CAUSE_DISPUTE, /* members have sent fragments that do not belong together */
    AGG_CAUSE_DRAINED,
    AGG_CAUSE_QUOTA,
    AGG_CAUSE_OTHER,
} agg_cause;

typedef struct agg_reason {
    uint32_t cause, spare;
    char text[AGG_TEXT_BYTES]; /* finishes "it was refused: ..." or "it ended the group: ..." */
} agg_reason;

typedef enum agg_kind {
    AGG_FRAGMENT = 1, /* up */
    AGG_RESULT,       /* down, for each fragment and in their order */
    AGG_BEAT,         /* either way, when `mark` has moved or nothing has been sent for a while */
    AGG_BYE,      /* up: the member has every result, and leaves; its mark is one that all have */
    AGG_GRANT,    /* down, with an agg_grant that replaces the last */
    AGG_DRAINING, /* down: stop using this tree, which will end the group once it is idle */
    AGG_ENDED,    /* down, last, with an agg_reason: after all results that could be made */
    AGG_YIELD,    /* up: the job is barred at another tree, and gives up its exclusive lock here */
} agg_kind;

typedef struct agg_header {
    uint8_t kind;
    uint8_t form;    /* of a fragment: input, partial, rounded, or a signal, which has no bytes */
    uint8_t takes;   /* of a fragment: unless this is 1, its result comes without bytes */
    uint8_t streams; /* of a fragment */
    uint32_t bytes;
    /* Of a fragment or a result: it rises on a line, by more than 1 where trees share the work. */
    uint64_t number;
    /* Up: the sender has all results with lower numbers, from any tree. Down: so have all. */
    uint64_t mark;
    signature call; /* of a fragment or a result */
} agg_header;

_Static_assert(sizeof(agg_hello) == 112 && sizeof(agg_header) == 48, "they have no padding");

#endif
