/* The parts of allfold status: finding ranks, asking them, judging and showing what they say. */
#ifndef ALLFOLD_CLI_STATUS_STATUS_H
#define ALLFOLD_CLI_STATUS_STATUS_H

#include "base/settings.h"
#include "cli/cli.h"
#include "cli/json.h"
#include "control/status/snapshot.h"

/* A rank of this host, as the name of its window tells. */
typedef struct local_rank {
    uint64_t job;
    unsigned user;
    int rank, size, pid;
    bool is_chosen;
    char name[108];
} local_rank;

/* A rank of a job. */
typedef struct rank_view {
    char host[64]; /* empty if it is unknown */
    int pid;       /* or 0 */
    presence_kind presence;
    uint32_t untold;
    bool waits;      /* in some communicator */
    bool is_awaited; /* it holds up a call or a message */
    bool is_straggler;
    const struct comm_view *holds_up; /* of those in which it does, that with the fewest holders */
    int holds_up_as;                  /* its rank there */
} rank_view;

/* A rank of a communicator. Unless `is_told`, only `said.origin` is known, and that may be -1. */
typedef struct seat_view {
    snapshot said;
    bool is_told;
} seat_view;

typedef struct comm_view {
    uint64_t name;
    int size;
    bool is_derived;
    char *error;            /* NULL unless it has failed */
    const signature *front; /* the earliest call in which a rank waits, or NULL */
    int holders;            /* ranks that hold that call up */
    seat_view *seats;
} comm_view;

typedef struct job_view {
    uint64_t name;
    int size;
    rank_view *ranks;
    comm_view *comms;
    int comm_count;
    int unheard;      /* ranks that are PRESENCE_SILENT */
    uint32_t version; /* of the protocol, once a rank has told it */
    bool is_cycle;    /* every straggler waits too */
} job_view;

/* ---- find.c ---- */

/* Lists this host's ranks in the order of jobs, and chooses the user's own, or with a `pid` those
 * of that process and its descendants. The caller frees the list. */
exit_code status_find(int pid, local_rank **found, int *count);

/* ---- ask.c ---- */

/* Fills in `view` through the ranks of one job, each of which gets `patience`. */
void status_ask(const local_rank *ranks, int count, int64_t patience, job_view *view);

/* ---- view.c ---- */

/* Zeroed. These two end the command if memory has run out. */
void *status_allocate(size_t count, size_t size);
void *status_grow(void *array, size_t count, size_t size);

/* Ends a string inside its array, and leaves only printable ASCII in it. */
void view_clean(char *string, size_t size);

void view_open(job_view *self, uint64_t name, int size);
void view_close(job_view *self);
void view_hear(job_view *self, const frame *got);
void view_note(job_view *self, int origin, presence_kind kind);

/* Ends the hearing: puts the communicators in order, and places the ranks that have not told. */
void view_settle(job_view *self);

/* A seat's rank in the job; all zeros if it is not known who that is. */
const rank_view *view_rank(const job_view *self, const seat_view *seat);

/* The word for what the rank does, as the manual lists them. */
const char *view_state(const job_view *self, const seat_view *seat);

/* The call that it is in, or else its last. NULL if none is known. */
const signature *view_call(const seat_view *seat);

/* Whether `said.lasted` means anything. */
bool view_is_timed(const seat_view *seat);

/* ---- judge.c ---- */

void status_judge(job_view *view);

/* Why a straggler is one, such as "has not made allreduce #812 (512 x f32)". */
text status_charge(const job_view *view, int origin);

/* ---- aggregators.c ---- */

/* Shows those of a list such as ALLFOLD_AGG, and returns how many have answered. */
int status_show_aggregators(const setting *list, int64_t patience, json *out, bool is_first);

/* ---- print.c and report.c ---- */

void status_print(const job_view *view);
void status_report(json *out, const job_view *view);

#endif
