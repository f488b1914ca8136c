/* The inside of a job and of its overlay, for the files of this folder. */
#ifndef ALLFOLD_CONTROL_JOB_STATE_H
#define ALLFOLD_CONTROL_JOB_STATE_H

#include "control/handshake.h"
#include "control/job.h"
#include "control/protocol.h"
#include "control/venue.h"
#include "net/descriptor.h"

typedef struct bond bond;
typedef struct contact contact;
typedef struct epitaph epitaph;

/* Where a rank is reached from here. */
typedef struct endpoint {
    address listener;
    uint64_t local_name;
    contact *contact;  /* NULL until there is a reason to talk */
    uint32_t silences; /* how many have drawn a warning */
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

    auth_digest key; /* of this overlay alone */
    int listener, local_listener;
    gate gate;
    contact *contacts;
    acceptor *acceptor;
    void *shared;
    job *jobs;
    epitaph *epitaphs; /* the latest first */
    outbox news;
    int64_t beat_interval, last_beat;
    int64_t complained_at; /* when a failure was last logged */
    bool open;
    bool leaving; /* every job has said goodbye */
};

typedef struct answer {
    uint64_t word;
    int32_t rank;
    uint16_t roll;
    uint16_t given;
} answer;

typedef enum muster_outcome { MUSTER_OPEN, MUSTER_ALL_CUDA, MUSTER_MIXED } muster_outcome;

typedef struct muster {
    muster_outcome outcome;
    bool is_asked;
    signature call; /* the earliest to which some rank is known to pass CUDA memory */
    uint32_t span;  /* so many ranks do, from this one downwards */
    uint32_t heard; /* bit k: so do the 2^k ranks below the nearest 2^k */
} muster;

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
    bool relays;    /* its answers, and does not flood them */
    int run;        /* so many ranks have answered, from this one downwards */
    watch *sponsor; /* the parent's, until the roll has been called */
    muster muster;
    bool derived;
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

/* Posts all answers so far to one contact, or with NULL to the neighbours. */
void roll_brief(job *self, const contact *to);

#endif
