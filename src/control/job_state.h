/* The inside of a job and of its overlay, for the files of src/control. */
#ifndef ALLFOLD_CONTROL_JOB_STATE_H
#define ALLFOLD_CONTROL_JOB_STATE_H

#include "control/connect/handshake.h"
#include "control/job.h"
#include "control/protocol.h"
#include "control/startup/venue.h"
#include "control/vote/accord.h"
#include "net/descriptor.h"

typedef struct bond bond;
typedef struct contact contact;
typedef struct council council;
typedef struct epitaph epitaph;
typedef struct testament testament;
typedef struct ferry ferry;
typedef struct window window;

/* What is known here of a rank's health: see health.h. */
typedef struct vitals {
    uint32_t number;     /* of the last bulletin about it */
    uint8_t condition;   /* as that has it */
    uint8_t seen;        /* as this rank finds it */
    bool is_visible;     /* in this rank's /proc */
    uint32_t introduced; /* the last control connection that has carried FRAME_PID_SPACE */
    int64_t last_heard;  /* as of the last tick */
    int64_t excused_at;  /* its silence until then does not count */
} vitals;

/* Where a rank is reached from here. */
typedef struct endpoint {
    locator locator;
    contact *contact;   /* NULL until there is a reason to talk */
    uint32_t silences;  /* how many have drawn a warning */
    uint32_t inquiries; /* the number of its last */
    contact *inquirer;  /* from which that came first */
    testament *record;  /* of a rank of this host: see witness.c */
    bool has_exited;    /* as a pidfd has shown */
    vitals vitals;
} endpoint;

/* News that waits for the end of the turn. It has one addressee: a contact, the neighbours in a
 * job, or with neither every contact. */
typedef struct outbox {
    const contact *to;
    const job *among;
    size_t length;
    uint8_t bytes[LONGEST_FRAME];
} outbox;

struct overlay {
    loop_client client;
    unsigned generation; /* of descriptors */
    const settings *values;
    logger log;
    int rank, size; /* of the job that was joined, and so are the next three */
    uint64_t name;
    member *members;
    endpoint *endpoints;
    bool crowded;

    auth_digest key;      /* of this overlay alone */
    auth_digest gate_key; /* of this rank alone */
    int listener, local_listener;
    window *window; /* takes the place of `local_listener` once the job has started */
    bearings bearings;
    gate gate;
    contact *contacts;
    ferry *ferries;
    int64_t swept_at;
    acceptor *acceptor;
    void *shared;
    job *jobs;
    epitaph *epitaphs; /* the latest first */
    outbox news;
    int64_t beat_interval, last_beat;
    int64_t complained_at; /* when a failure was last logged */
    int64_t rumoured_at;
    int rumours; /* silences that have been heard of since then */
    struct {
        int64_t ticked_at, relayed_at;
        int relayed; /* bulletins, since then */
    } health;
    bool open;
    bool leaving; /* every job has said goodbye */
};

typedef struct answer {
    uint64_t word;
    bool given;
} answer;

/* Neighbours lie at distances of 2^k, for k below this. */
enum { MOST_LEVELS = 16 };

/* How far the answers to one roll call have been relayed. */
typedef struct relay_state {
    int run;               /* so many ranks have answered, from this one downwards */
    int sent[MOST_LEVELS]; /* and so many of those have gone 2^k ranks on */
} relay_state;

typedef enum memory_poll_outcome {
    MEMORY_POLL_OPEN,
    MEMORY_POLL_ALL_CUDA,
    MEMORY_POLL_MIXED
} memory_poll_outcome;

typedef struct memory_poll {
    memory_poll_outcome outcome;
    bool is_asked;
    signature call; /* the earliest to which some rank is known to pass CUDA memory */
    uint32_t span;  /* so many ranks do, from this one downwards */
    uint32_t heard; /* bit k: so do the 2^k ranks below the nearest 2^k */
} memory_poll;

typedef struct accord {
    accord_party *party;
    _Atomic uint64_t latch; /* that calls pass */
    accord_term decided;
    accord_term merged; /* of the round that is open: the votes of 2^level ranks */
    int level;
    uint32_t summoned; /* the latest round that another rank is known to be in */
    bool has_begun, is_wanted, is_open, is_stepping;
    accord_term heard[2][MOST_LEVELS], sent[2][MOST_LEVELS]; /* in even rounds, and in odd ones */
} accord;

struct job {
    overlay *overlay;
    int rank, size;
    uint64_t name;
    int *origins;
    member *members;
    watch *watch;
    bond *bonds;
    answer *answers; /* by roll and rank */
    int answer_counts[ROLL_COUNT];
    relay_state relayed[ROLL_COUNT];
    int holdup;     /* one more than the rank for which others have seen the roll call wait */
    int gap;        /* so many ranks after this one are gone */
    int scouted;    /* and so many have been sought out since the ring was last whole */
    watch *sponsor; /* the parent's, until the roll has been called */
    memory_poll memory_poll;
    accord accord;
    council *council;
    _Atomic uint64_t stage;          /* see job_stage */
    const _Atomic uint64_t *unended; /* see job_follow_calls */
    const atomic_bool *aborted;      /* may end the roll call */
    uint64_t predecessor;            /* of a successor: the name of the job that voted for it */
    int predecessor_size;
    bool derived, is_successor, has_successor;
    bool has_met_silence;
    bool leaving; /* the goodbye has been said */
    job *next;
};

/* In a forked child, the parent's overlays have no descriptors and no thread. */
static inline bool overlay_is_inherited(const overlay *self) {
    return self->generation != descriptor_generation;
}

static inline bool job_is_inherited(const job *self) {
    return overlay_is_inherited(self->overlay);
}

/* Whether every rank is known to have the job. */
static inline bool job_is_formed(const job *self) {
    return self->answer_counts[ROLL_SEGMENTS] == self->size;
}

static inline rank_name overlay_rank_name(const overlay *self, int origin) {
    return protocol_name(origin, self->members[origin].name, self->members[origin].pid);
}

/* Meets the others at the rendezvous, and fills in the overlay's name, key, listeners, members,
 * endpoints and beat interval. `deadline` is on the loop's clock. It gives up the lock meanwhile.
 */
allfold_status enrol(overlay *owner, venue *place, uint64_t rules, int64_t deadline);

/* ---- roll.c ---- */

/* Waits for the neighbours and, unless `roll` is ROLL_COUNT, for all answers to it. */
allfold_status roll_await(job *self, job_roll roll, int64_t deadline);
bool roll_has_answer(const job *self, job_roll roll, int rank);
void roll_hear(job *self, const frame *got);

/* Posts to a neighbour that has just connected what it should have been sent. */
void roll_brief(job *self, const contact *to);

enum { MOST_ANSWERS = 512 };

/* The answers of the ranks from `top` downwards. Only those that there are travel. */
typedef struct answer_run {
    uint32_t roll, top;
    uint64_t words[MOST_ANSWERS];
} answer_run;

/* Fills `out` with up to `count` of the `size` answers in `all`, and returns its length. */
size_t roll_pack(const answer *all, int size, int count, answer_run *out);

#endif
