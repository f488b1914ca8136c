/* Keeps account of what each job holds, and decides what a new group is granted. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "aggregate/state.h"
#include "base/util.h"

/* A job may hold half of what the others leave. Of what it may still have, a group takes a small
 * part for its slots, and a larger one to stream with. So grants shrink as the service fills, long
 * before anybody is refused. */
enum { JOBS_PART = 2, SLOTS_PART = 64, LEASES_PART = 8 };

#define refuse(...) error_set(ALLFOLD_ERR_UNSUPPORTED, __VA_ARGS__)

tenant *ledger_find(const aggregator *self, const uint8_t *job) {
    tenant *each = self->jobs;
    while (each && memcmp(each->id, job, AGG_ID_BYTES) != 0)
        each = each->next;
    return each;
}

static uint64_t choose_quota(const aggregator *self, setting_id id, uint32_t wish) {
    uint64_t most = (uint64_t)aggregator_setting(self, id);
    return wish ? MIN(wish, most) : most;
}

/* Such a setting binds jobs only where the operator has set it. */
static uint32_t cap(const aggregator *self, setting_id id, uint32_t wish) {
    const setting *limit = &self->settings.of[id];
    return limit->source == FROM_DEFAULT ? wish : (uint32_t)MIN(wish, limit->number);
}

/* Where the operator has set one, a job gets none that is stronger. */
static int choose_lock(const aggregator *self, int wish) {
    const setting *limit = &self->settings.of[SETTING_AGG_LOCK];
    bool is_allowed = limit->source == FROM_DEFAULT || limit->number == AGG_LOCK_EXCLUSIVE ||
                      wish == AGG_LOCK_SHARED;
    return is_allowed ? wish : (int)limit->number;
}

static tenant *add_job(aggregator *self, const agg_hello *said) {
    const agg_wishes *wishes = &said->wishes;
    tenant *job = calloc(1, sizeof *job);
    if (!job)
        return NULL;
    memcpy(job->id, said->job, AGG_ID_BYTES);
    job->label = said->label;
    job->groups.most = choose_quota(self, SETTING_AGG_JOB_GROUPS, wishes->job_groups);
    job->connections.most =
        choose_quota(self, SETTING_AGG_JOB_CONNECTIONS, wishes->job_connections);
    job->operations.most = choose_quota(self, SETTING_AGG_JOB_OPERATIONS, wishes->job_operations);
    job->claim.priority = (int)cap(self, SETTING_AGG_PRIORITY, wishes->priority);
    job->claim.label = said->label;
    job->claim.is_striped = wishes->is_striped != 0;
    job->claim.lock = choose_lock(self, wishes->lock);
    job->claim.batch =
        (int)cap(self, SETTING_AGG_LOCK_BATCH, MIN(MAX(wishes->lock_batch, 1), INT32_MAX));
    arbiter_add(&self->arbiter, &job->claim);
    job->next = self->jobs;
    self->jobs = job;
    return job;
}

static void drop_if_empty(aggregator *self, tenant *job) {
    if (job->cohorts)
        return;
    tenant **link = &self->jobs;
    while (*link != job)
        link = &(*link)->next;
    *link = job->next;
    arbiter_remove(&self->arbiter, &job->claim);
    free(job);
}

static uint64_t count_connections(const cohort *group) {
    return (uint64_t)group->seat_count + group->terms.has_parent;
}

static uint64_t left_for(const agg_usage *all, uint64_t held) {
    uint64_t most = (all->most - MIN(all->used - held, all->most)) / JOBS_PART;
    return most - MIN(held, most);
}

static allfold_status check_quota(const agg_usage *quota, uint64_t more, setting_id id) {
    if (quota->used + more <= quota->most)
        return ALLFOLD_OK;
    return refuse("ALLFOLD_%s is %" PRIu64 ", but the job has %" PRIu64 " and asks for %" PRIu64
                  " more",
                  setting_rows[id].name, quota->most, quota->used, more);
}

static allfold_status check_descriptors(const cohort *group) {
    struct rlimit limit = {0};
    uint64_t left = left_for(&group->home->descriptors, group->job->descriptors);
    if (count_connections(group) <= left)
        return ALLFOLD_OK;
    getrlimit(RLIMIT_NOFILE, &limit);
    return refuse("the group needs %" PRIu64 " descriptors, but the service's limit of %" PRIu64
                  " (ulimit -n) leaves the job %" PRIu64,
                  count_connections(group), (uint64_t)limit.rlim_cur, left);
}

static allfold_status check_limits(const cohort *group) {
    const tenant *job = group->job;
    uint32_t payload = cap(group->home, SETTING_AGG_PAYLOAD, group->terms.payload);
    if (payload < group->terms.payload)
        return refuse("ALLFOLD_AGG_PAYLOAD is %u bytes at the service, but the job asks for %u",
                      payload, group->terms.payload);
    TRY(check_quota(&job->groups, 1, SETTING_AGG_JOB_GROUPS));
    TRY(check_quota(&job->connections, count_connections(group), SETTING_AGG_JOB_CONNECTIONS));
    TRY(check_quota(&job->operations, 1, SETTING_AGG_JOB_OPERATIONS));
    TRY(check_descriptors(group));
    uint64_t left = left_for(&group->home->memory, job->memory);
    size_t least = pipeline_base_bytes(&group->terms) + pipeline_row_bytes(&group->terms);
    if (least > left)
        return refuse("the group needs %zu bytes, but ALLFOLD_AGG_MEMORY is %" PRIu64
                      " and leaves the job %" PRIu64,
                      least, group->home->memory.most, left);
    return ALLFOLD_OK;
}

static uint64_t count_rows_left(const cohort *group) {
    return left_for(&group->home->memory, group->job->memory) / pipeline_row_bytes(&group->terms);
}

static void size_up(cohort *group) {
    const aggregator *self = group->home;
    const tenant *job = group->job;
    const agg_wishes *wishes = &group->hello.wishes;
    pipeline_terms *terms = &group->terms;
    uint64_t sharers = MIN(MAX(job->groups.most - job->groups.used, 1), SLOTS_PART);
    uint64_t slots = MIN((job->operations.most - job->operations.used) / sharers,
                         count_rows_left(group) / SLOTS_PART);
    uint64_t depth = MIN(job->operations.most,
                         self->memory.most / JOBS_PART / LEASES_PART / pipeline_row_bytes(terms));
    terms->slots =
        (uint32_t)MIN(MAX(slots, 1), cap(self, SETTING_AGG_OPERATIONS, wishes->operations));
    terms->most_depth = (uint32_t)MIN(MAX(depth, 1), cap(self, SETTING_AGG_DEPTH, wishes->depth));
    terms->grant = (agg_grant){terms->slots, MIN(terms->slots, terms->most_depth), 0};
}

static void set_rows(cohort *group, uint32_t rows) {
    uint64_t memory =
        rows ? pipeline_base_bytes(&group->terms) + rows * pipeline_row_bytes(&group->terms) : 0;
    group->job->memory += memory - group->memory;
    group->home->memory.used += memory - group->memory;
    group->memory = memory;
    if (group->stage != COHORT_ENDED)
        group->job->operations.used += (uint64_t)rows - group->operations;
    group->operations = rows;
}

uint32_t ledger_lease(cohort *group, uint32_t rows) {
    const agg_usage *quota = &group->job->operations;
    /* A group that asks again is to get no more than if it had had nothing. */
    uint64_t held = group->operations - group->terms.slots;
    uint64_t fair = MIN(divide_up(quota->most - quota->used + held, 2),
                        (count_rows_left(group) + held) / LEASES_PART);
    set_rows(group, (uint32_t)MIN(rows, group->terms.slots + MAX(fair, held)));
    return group->operations;
}

static void charge(cohort *group) {
    tenant *job = group->job;
    set_rows(group, group->terms.slots);
    job->groups.used++;
    job->connections.used += count_connections(group);
    job->descriptors += count_connections(group);
    group->home->descriptors.used += count_connections(group);
    group->next = job->cohorts;
    job->cohorts = group;
}

allfold_status ledger_charge(cohort *group) {
    tenant *job = ledger_find(group->home, group->hello.job);
    group->job = job ? job : add_job(group->home, &group->hello);
    if (!group->job)
        return error_no_memory();
    size_up(group);
    allfold_status status = check_limits(group);
    if (status == ALLFOLD_OK)
        charge(group);
    drop_if_empty(group->home, group->job);
    return status;
}

void ledger_end(cohort *group) {
    tenant *job = group->job;
    if (group->stage == COHORT_ENDED)
        return;
    group->stage = COHORT_ENDED;
    job->connections.used -= count_connections(group);
    job->operations.used -= group->operations;
    if (--job->groups.used == 0)
        arbiter_unlock(&group->home->arbiter, &job->claim, clock_now());
}

static void add_traffic(agg_traffic *sum, agg_traffic more) {
    sum->received += more.received;
    sum->sent += more.sent;
    sum->operations += more.operations;
}

static agg_traffic traffic_of(const cohort *group) {
    const pipeline_desk *desk = &group->task.desk;
    return (agg_traffic){desk->received, desk->sent, desk->operations};
}

void ledger_discharge(cohort *group) {
    aggregator *self = group->home;
    tenant *job = group->job;
    ledger_end(group);
    set_rows(group, 0);
    job->descriptors -= count_connections(group);

    self->descriptors.used -= count_connections(group);
    add_traffic(&job->meter.gone, traffic_of(group));
    cohort **link = &job->cohorts;
    while (*link != group)
        link = &(*link)->next;
    *link = group->next;
    if (!job->cohorts)
        add_traffic(&self->meter.gone, job->meter.gone);
    drop_if_empty(self, job);
}

agg_traffic ledger_traffic(const tenant *job) {
    agg_traffic sum = job->meter.gone;
    for (const cohort *each = job->cohorts; each; each = each->next)
        add_traffic(&sum, traffic_of(each));
    return sum;
}

agg_traffic ledger_all_traffic(const aggregator *self) {
    agg_traffic sum = self->meter.gone;
    for (const tenant *each = self->jobs; each; each = each->next)
        add_traffic(&sum, ledger_traffic(each));
    return sum;
}

static uint64_t rate(uint64_t change, int64_t elapsed) {
    return (uint64_t)((double)change / clock_seconds(elapsed) + 0.5);
}

static void measure(traffic_meter *meter, agg_traffic now, int64_t elapsed) {
    meter->rate = (agg_traffic){rate(now.received - meter->before.received, elapsed),
                                rate(now.sent - meter->before.sent, elapsed),
                                rate(now.operations - meter->before.operations, elapsed)};
    meter->before = now;
}

void ledger_tick(aggregator *self) {
    int64_t elapsed = clock_now() - self->metered_at;
    if (elapsed < SECOND)
        return;
    self->metered_at += elapsed;
    for (tenant *each = self->jobs; each; each = each->next)
        measure(&each->meter, ledger_traffic(each), elapsed);
    measure(&self->meter, ledger_all_traffic(self), elapsed);
}
