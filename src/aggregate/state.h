/* An aggregator's books. All of this is under the lock of the control loop. */
#ifndef ALLFOLD_AGGREGATE_STATE_H
#define ALLFOLD_AGGREGATE_STATE_H

#include "aggregate/aggregator.h"
#include "aggregate/workers.h"
#include "base/settings.h"
#include "control/connect/handshake.h"

typedef struct traffic_meter {
    agg_traffic gone; /* of groups that have been freed */
    agg_traffic before, rate;
} traffic_meter;

/* A job. It lasts as long as any of its groups. */
typedef struct tenant {
    uint8_t id[AGG_ID_BYTES];
    uint64_t label;
    claim claim;
    agg_usage groups, connections, operations;
    uint64_t memory, descriptors;   /* these count until a group has been freed, not just ended */
    unsigned first_thread, started; /* the latter counts groups */
    struct cohort *cohorts;
    traffic_meter meter;
    struct tenant *next;
} tenant;

/* A lower aggregator. */
typedef struct offspring {
    aggregator *home;
    channel *line;
    address at;
    int64_t heard_at;
    struct offspring *next;
} offspring;

/* The place of one line in a group. */
typedef struct seat {
    struct cohort *group;
    channel *line;     /* while the group forms */
    offspring *filler; /* who is to take it, unless that is a member or has gone */
} seat;

typedef enum cohort_stage { COHORT_FORMING, COHORT_WORKING, COHORT_ENDED } cohort_stage;

/* A group, or the part of it that this aggregator combines. */
typedef struct cohort {
    aggregator *home;
    tenant *job;
    agg_hello hello; /* the first */
    cohort_stage stage;
    pipeline_terms terms;
    uint32_t operations; /* that it is charged for */
    uint64_t memory;
    seat *seats;
    int seat_count, seated;
    int64_t called_at; /* by the last hello */
    dial dial;         /* to the parent, once all are seated */
    channel *uplink;
    workers_task task;
    struct cohort *next;
} cohort;

typedef struct parentage {
    const char *name; /* NULL for a root */
    address_list found;
    unsigned attempts;
    address at, advertised;
    dial dial;
    channel *line;
    bool is_adopted, has_complained;
    int64_t heard_at, tried_at;
} parentage;

struct aggregator {
    settings settings;
    logger log;
    auth_digest key;
    loop_client client;
    int listener, threads;
    gate gate;
    workers *workers;
    unsigned started; /* groups */
    arbiter arbiter;
    tenant *jobs;
    offspring *children;
    parentage parent;
    struct reading *readings; /* reports that are on their way */
    agg_usage memory, descriptors;
    traffic_meter meter;
    uint64_t refusals;
    int64_t started_at, metered_at, resolved_at, complained_at;
    int64_t drained_by; /* 0 unless it drains */
};

static inline int64_t aggregator_setting(const aggregator *self, setting_id id) {
    return self->settings.of[id].number;
}

/* ---- aggregator.c ---- */

/* The addresses of a host:port, in the family of the settings. It may wait for a name server. */
allfold_status aggregator_resolve(const settings *values, const char *name, address_list *found);
allfold_status aggregator_key(const settings *values, auth_digest *key);

/* ---- reception.c ---- */

allfold_status reception_open(aggregator *self);

/* Sends the reason, and closes the line. */
void reception_refuse(aggregator *self, channel *line, const agg_reason *why);
agg_reason reception_reason(agg_cause cause, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* ---- ledger.c ---- */

tenant *ledger_find(const aggregator *self, const uint8_t *job);

/* Charges a new group to its job, and sets its grant. If not, the last error says why. */
allfold_status ledger_charge(cohort *group);

/* Changes the rows that it is charged for, as far as they can be had. Returns how many. */
uint32_t ledger_lease(cohort *group, uint32_t rows);

/* The first gives back its part of the job's quotas, and the second all; it may free the job. */
void ledger_end(cohort *group);
void ledger_discharge(cohort *group);

agg_traffic ledger_traffic(const tenant *job);
agg_traffic ledger_all_traffic(const aggregator *self);
void ledger_tick(aggregator *self);

/* ---- cohort.c ---- */

/* Takes the line. */
void cohort_join(aggregator *home, const agg_hello *said, channel *line);

/* Refuses all who wait in a group that is forming, and frees it. */
void cohort_disband(cohort *self, const agg_reason *why);

/* `visit` may free its group. */
void cohort_visit_all(aggregator *home, void (*visit)(cohort *group, void *context), void *context);
void cohort_tick(cohort *self, void *unused);

/* ---- cohort_start.c ---- */

/* Once all seats are taken: starts to work, or first asks the parent. The group may be freed. */
void cohort_complete(cohort *self);
void cohort_leave_parent(cohort *self);

/* ---- family.c ---- */

void family_adopt(aggregator *self, const agg_request *asked, channel *line);

/* How many members each line of a new group is to speak for; then, who fills its seats. */
uint32_t family_choose_span(const aggregator *self, uint32_t members);
void family_assign(cohort *group);

/* Then it can have neither children nor a parent. */
bool family_lacks_secret(const aggregator *self);
bool family_is_silent(const offspring *child);
void family_tick(aggregator *self);
void family_leave_parent(aggregator *self);
void family_close(aggregator *self);

/* ---- report.c ---- */

void report_send(aggregator *self, channel *line);

/* Closes the lines whose reports have gone out or are overdue, or all. */
void report_sweep(aggregator *self, bool closes_all);

#endif
