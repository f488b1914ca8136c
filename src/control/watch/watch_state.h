/* The inside of a watch, for the files of src/control. */
#ifndef ALLFOLD_CONTROL_WATCH_WATCH_STATE_H
#define ALLFOLD_CONTROL_WATCH_WATCH_STATE_H

#include "base/text.h"
#include "control/job_state.h"
#include "control/status/record.h"
#include "control/watch/mismatch.h"

/* How long a call makes no progress before its signature is compared. */
#define STALL (200 * MILLISECOND)

enum { GOODBYE_CALLS = 8, TRAIL_LENGTH = 12 };

/* A rank's last words. */
typedef struct goodbye {
    int32_t rank;
    uint32_t next;                   /* the first call that it has not ended */
    uint32_t flags;                  /* GOODBYE_ bits */
    uint32_t known;                  /* how many of `recent` */
    signature recent[GOODBYE_CALLS]; /* the calls before `next`, the last first */
    signature
        refused; /* if the last was refused, the first of the refused calls that end with it */
    accord_term accord; /* the last that it knew */
} goodbye;

enum {
    GOODBYE_SAID = 1,
    GOODBYE_EXITED = 2,
    GOODBYE_FORMED = 4,   /* the rank had heard every answer to the roll call */
    GOODBYE_ALL_CUDA = 8, /* was the outcome of its memory poll */
    GOODBYE_VOTED = 16,   /* and so only its ballot can excuse it */
};

/* What one rank says in a census. */
typedef struct report {
    int32_t rank;
    uint32_t stalled_ms;      /* in the call; of ranks that report alike, one speaks for all */
    uint32_t round, sequence; /* which census it is, and the call that that is about */
    uint32_t flags;           /* REPORT_ bits */
    uint32_t spare;
    signature call; /* that call */
    signature last;
    signature pending;            /* its oldest call that has not ended */
    signature elsewhere;          /* a stalled call of its process on another communicator */
    uint32_t trail[TRAIL_LENGTH]; /* watch_chain of the calls 2^i before that one; 0: unknown */
} report;

enum {
    REPORT_GIVEN = 1,
    REPORT_MADE = 2,     /* it has made the call */
    REPORT_HAS_CALL = 4, /* and still remembers it */
    REPORT_HAS_LAST = 8,
    REPORT_HAS_PENDING = 16,
    REPORT_UNSTARTED = 32, /* the pending call waits for its stream */
    REPORT_HAS_ELSEWHERE = 64,
    REPORT_COMPLAINS = 128, /* the stall deserves a warning */
    REPORT_LEFT = 256,      /* made up from a goodbye */
};

/* Every rank hears every report on one call. A later round replaces an earlier one; of two that
 * start at once, that about the earlier call wins. */
typedef struct census {
    uint32_t round, sequence;
    bool open;
    int64_t since, last_report;
    report *reports;  /* by rank */
    uint32_t *untold; /* the set of ranks whose reports are still to be passed on */
    bool any_untold;
} census;

/* The oldest call that has started and not ended. */
typedef struct stall {
    bool active;
    watch_sample sample;
    int64_t since, probed_at;
} stall;

/* What the last tick saw of the calls. */
typedef struct glimpse {
    signature last, pending;
    bool has_last, has_pending, is_stalled;
    int64_t since; /* it has been in `pending`, or outside any call after `last` */
} glimpse;

struct watch {
    watch_history history;
    job *job;
    watch_observer *observers;
    watch *next; /* of those in this process that have stalled */

    atomic_bool failed;
    failure failure; /* constant once `failed` is set */
    int64_t failed_at;

    bool pending; /* whether there is an `oldest` */
    watch_sample oldest;
    stall stall;
    int64_t looked_at;  /* when the stall's `waiting_for` was last known to be true */
    int64_t blocked_at; /* when `blocked_in` was last seen stalled */
    uint32_t blocked_in;

    glimpse glimpse;
    signature held;     /* a call in which a neighbour waits, and which this rank has not reached */
    int64_t held_since; /* 0 if there is none */

    census census;
    int64_t suspect_since; /* 0 unless ranks seem to differ in call `suspect` */
    uint32_t suspect;
    bool warned; /* of call `warned_of` */
    uint32_t warned_of;

    goodbye *goodbyes;    /* by rank */
    const goodbye *first; /* of the rank that ended the fewest calls, or NULL */
    uint32_t *departed;   /* the set of ranks that have left */
    uint32_t *untold;     /* and of those whose goodbyes are still to be passed on */
    bool any_untold;
    int64_t departed_at; /* when the last goodbye came */

    record_book record;
};

/* ---- watch.c ---- */

/* These two need no lock. A watch that has been ticked is retired first. */
watch *watch_create(job *owner);
void watch_destroy(watch *self);

void watch_retire(watch *self);
void watch_tick(watch *self);
void watch_look(watch *self);
void watch_hear(watch *self, const frame *got);

/* Tells a neighbour that has just connected what it may have missed. */
void watch_brief(watch *self, const contact *to);

/* False if the call has not been made, or has been forgotten. */
bool watch_recall(const watch *self, uint32_t sequence, signature *call);

/* A call of this process that is stalled on another communicator, or was a moment ago. */
bool watch_find_elsewhere(const watch *self, signature *call);

/* ---- verdict.c ---- */

/* Each does nothing if a failure stands. The first two decide here, and the second does so with the
 * last error, told as this rank's. The third passes on what another rank has said. */
void verdict_reach(watch *self, allfold_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void verdict_confess(watch *self, allfold_status status);
void verdict_adopt(watch *self, const failure *decided);

/* The job has a successor. All its ranks know, so this tells nobody, and is no fault. */
void verdict_retire(watch *self);

/* What ends a message about a derived job, to tell which it is. Empty for others. */
text verdict_place(const watch *self);

/* The failure, once it has stood for a while. Start-up goes on until then, so that a rank that
 * fails right after its own start-up does not fail that of the others. */
allfold_status verdict_ends_start_up(watch *self);

/* loop_attend, for a thread whose waiter may fail this communicator. */
void verdict_wait(watch *self);

/* ---- departure.c ---- */

void departure_announce(watch *self);
void departure_hear(watch *self, const frame *got);
void departure_pass_on(watch *self);
void departure_brief(watch *self, const contact *to);
const goodbye *departure_find(const watch *self, int rank);

/* False if the goodbye does not tell what that call was. */
bool departure_recall(const goodbye *said, uint32_t sequence, signature *call);

/* Fails the communicator if its oldest call needs a rank that has left. */
void departure_check(watch *self);

/* ---- census.c ---- */

void census_suspect(watch *self, uint32_t sequence);
void census_hear(watch *self, const frame *got);
void census_pass_on(watch *self);
void census_brief(watch *self, const contact *to);
void census_tick(watch *self);

/* ---- mismatch.c ---- */

/* Refused calls are all alike, since none of them sent anything. ALLFOLD_MEMORY_AUTO agrees
 * with either kind of memory. */
bool mismatch_between(const signature *a, const signature *b);

/* Whether the census shows that ranks differ in `*earlier`, or before it, already. */
bool mismatch_lies_earlier(const watch *self, uint32_t *earlier);

/* How many ranks of the census made the commonest form of the call, or 0 if no two differ. */
int mismatch_majority(const watch *self);

/* Shows the forms of the call, the minority first. */
void mismatch_describe(const watch *self, text *out);

/* ---- blame.c ---- */

/* Adds whom the census shows to hold up its call, and why. False if it shows nobody. */
bool blame_from_census(const watch *self, text *out);

/* Adds whom this rank waits for. */
void blame_from_here(const watch *self, text *out);

#endif
