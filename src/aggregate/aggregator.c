/* Starts, drains and stops an aggregator. */
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "aggregate/state.h"
#include "base/util.h"
#include "net/descriptor.h"
#include "net/socket.h"
#include "topology/member.h"

enum { FAMILY_ANY, FAMILY_IPV4, FAMILY_IPV6 };
enum { MOST_DESCRIPTORS = 1 << 20, MOST_VISITORS = 1024, OWN_DESCRIPTORS = 16 };

static allfold_status split(const char *name, text *host, uint16_t *port) {
    text typed = {0};
    int64_t number;
    text_add(&typed, "%s", name);
    char *colon = strrchr(typed.chars, ':');
    if (!colon || !text_to_integer(text_trim(colon + 1), 0, UINT16_MAX, &number))
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "\"%s\" is not host:port, such as agg-a:29500 or [::1]:29500", name);
    *colon = '\0';
    const char *bare = text_trim(typed.chars);
    int length = (int)strlen(bare), brackets = bare[0] == '[' && bare[length - 1] == ']';
    text_add(host, "%.*s", length - 2 * brackets, bare + brackets);
    *port = (uint16_t)number;
    return ALLFOLD_OK;
}

allfold_status aggregator_resolve(const settings *values, const char *name, address_list *found) {
    text host = {0};
    uint16_t port = 0;
    TRY(split(name, &host, &port));
    int64_t family = values->of[SETTING_AGG_FAMILY].number;
    const char *any = family == FAMILY_IPV4 ? "0.0.0.0" : "::";
    address_list all = address_resolve(host.length ? host.chars : any, port, false), kept = {0};
    for (int i = 0; i < all.count; i++)
        if (family == FAMILY_ANY || address_is_ipv4(&all.of[i]) == (family == FAMILY_IPV4))
            address_list_add(&kept, &all.of[i]);
    if (kept.count == 0)
        return error_set(ALLFOLD_ERR_SYSTEM, "\"%s\" has no address%s", host.chars,
                         all.count ? " that ALLFOLD_AGG_FAMILY allows" : "");
    *found = kept;
    return ALLFOLD_OK;
}

allfold_status aggregator_key(const settings *values, auth_digest *key) {
    const char *token = values->of[SETTING_AGG_TOKEN].text;
    return auth_key(token, strlen(token), key);
}

static allfold_status start_listening(aggregator *self, const char *name) {
    address_list found;
    TRY(aggregator_resolve(&self->settings, name, &found));
    if (!self->settings.of[SETTING_AGG_TOKEN].text[0] && !address_is_loopback(found.of))
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "other hosts could reach %s, so the service needs a secret: set "
                         "ALLFOLD_AGG_TOKEN, or listen on loopback",
                         address_format(found.of).chars);
    self->listener = socket_listen(found.of);
    return self->listener >= 0
               ? ALLFOLD_OK
               : error_system("cannot listen on %s", address_format(found.of).chars);
}

/* The parent's name may come to exist only later, but it must have the right form. */
static allfold_status name_parent(aggregator *self, const aggregator_options *options) {
    text host = {0};
    uint16_t port = 0;
    address_list own = {{socket_address(self->listener)}, 1};
    self->parent.name = options->parent;
    if (options->parent)
        TRY(split(options->parent, &host, &port));
    if (options->parent && (port == 0 || host.length == 0))
        return error_set(ALLFOLD_ERR_ARGUMENT, "the parent \"%s\" needs a host and a port",
                         options->parent);
    if (options->parent && family_lacks_secret(self))
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "a tree needs ALLFOLD_AGG_TREE_TOKEN: a second secret, which its "
                         "aggregators share and jobs do not have");
    port = own.of->port;
    if (options->advertise)
        TRY(aggregator_resolve(&self->settings, options->advertise, &own));
    self->parent.advertised = own.of[0];
    self->parent.advertised.port = own.of->port ? own.of->port : port;
    return ALLFOLD_OK;
}

static void budget_descriptors(aggregator *self) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {MIN(limit.rlim_max, MOST_DESCRIPTORS), limit.rlim_max};
    if (raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    int all = (int)MIN(limit.rlim_cur, MOST_DESCRIPTORS);
    self->gate.room = MIN(all / 8 + 1, MOST_VISITORS);
    int left = all - self->gate.room - OWN_DESCRIPTORS - 3 * self->threads;
    self->descriptors.most = (uint64_t)MAX(left, 0);
}

static void tick(loop_client *client) {
    aggregator *self = CONTAINER_OF(client, aggregator, client);
    if (gate_tick(&self->gate) != ALLFOLD_OK && loop_now() - self->complained_at > SECOND) {
        self->complained_at = loop_now();
        log_write(&self->log, LOG_WARN, "%s", allfold_last_error());
    }
    arbiter_tick(&self->arbiter, clock_now());
    family_tick(self);
    cohort_visit_all(self, cohort_tick, NULL);
    ledger_tick(self);
    report_sweep(self, false);
}

static int count_cores(const settings *values) {
    member own;
    member_describe(&own, values);
    int cores = MAX(member_count_cpus(&own), 1);
    return own.quota ? MIN(cores, (int)own.quota) : cores;
}

static allfold_status start(aggregator *self, const aggregator_options *options) {
    TRY(settings_load(&self->settings, NULL));
    self->log = settings_logger(&self->settings);
    self->threads = options->threads ? options->threads : count_cores(&self->settings);
    self->memory.most = (uint64_t)aggregator_setting(self, SETTING_AGG_MEMORY);
    self->started_at = self->metered_at = clock_now();
    arbiter_open(&self->arbiter, aggregator_setting(self, SETTING_AGG_CHECK_INTERVAL));
    budget_descriptors(self);
    TRY(aggregator_key(&self->settings, &self->key));
    TRY(start_listening(self, options->listen));
    TRY(name_parent(self, options));
    TRY(workers_create(self->threads, &self->workers));
    loop_lock();
    allfold_status status = loop_add(&self->client);
    if (status == ALLFOLD_OK)
        status = reception_open(self);
    loop_unlock();
    return status;
}

allfold_status allfold_private_agg_start(const aggregator_options *options, address *listening,
                                         aggregator **made) {
    aggregator *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    self->listener = -1;
    self->client.tick = tick;
    allfold_status status = start(self, options);
    if (status != ALLFOLD_OK) {
        allfold_private_agg_stop(self);
        return status;
    }
    *listening = socket_address(self->listener);
    *made = self;
    return ALLFOLD_OK;
}

/* A parent that returns may have another address. */
static void look_up_parent(aggregator *self) {
    address_list found = {0};
    bool is_first = self->resolved_at == 0;
    self->resolved_at = clock_now();
    if (aggregator_resolve(&self->settings, self->parent.name, &found) != ALLFOLD_OK) {
        log_write(&self->log, is_first ? LOG_WARN : LOG_DEBUG, "cannot find the parent yet: %s",
                  allfold_last_error());
        return;
    }
    loop_lock();
    self->parent.found = found;
    loop_unlock();
}

bool allfold_private_agg_tend(aggregator *self) {
    loop_lock();
    bool is_drained = self->drained_by && !self->jobs;
    bool is_orphan = self->parent.name && !self->parent.is_adopted && !self->drained_by;
    loop_unlock();
    if (is_orphan && clock_now() - self->resolved_at > SECOND)
        look_up_parent(self);
    return !is_drained;
}

static void disband_if_forming(cohort *group, void *unused) {
    agg_reason why = reception_reason(AGG_CAUSE_DRAINED, "it is shutting down");
    (void)unused;
    if (group->stage == COHORT_FORMING)
        cohort_disband(group, &why);
}

static void stop_growing(aggregator *self, int64_t patience) {
    self->drained_by = clock_now() + patience;
    family_leave_parent(self);
    cohort_visit_all(self, disband_if_forming, NULL);
}

void allfold_private_agg_drain(aggregator *self, int64_t patience) {
    loop_lock();
    log_write(&self->log, LOG_INFO, "draining");
    stop_growing(self, patience);
    cohort_visit_all(self, cohort_tick, NULL);
    loop_unlock();
}

void allfold_private_agg_stop(aggregator *self) {
    loop_lock();
    gate_close(&self->gate);
    stop_growing(self, 0);
    family_close(self);
    report_sweep(self, true);
    loop_remove(&self->client);
    loop_settle();
    loop_unlock();
    workers_destroy(self->workers);
    descriptor_close(self->listener);
    free(self);
}
