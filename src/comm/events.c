/* A communicator's subscribers. */
#include "comm/events.h"

#include <inttypes.h>

#include "base/util.h"
#include "comm/comm.h"
#include "control/watch/health.h"

const char *allfold_event_name(allfold_event_kind kind) {
    static const char *const names[] = {
        [ALLFOLD_EVENT_OVERFLOW] = "overflow",
        [ALLFOLD_EVENT_RANK_DIED] = "rank_died",
        [ALLFOLD_EVENT_RANK_LEFT] = "rank_left",
        [ALLFOLD_EVENT_RANK_STOPPED] = "rank_stopped",
        [ALLFOLD_EVENT_RANK_CUT_OFF] = "rank_cut_off",
        [ALLFOLD_EVENT_RANK_SLOW] = "rank_slow",
        [ALLFOLD_EVENT_RANK_BACK] = "rank_back",
        [ALLFOLD_EVENT_LINK_ERROR] = "link_error",
        [ALLFOLD_EVENT_LINK_SLOW] = "link_slow",
        [ALLFOLD_EVENT_LINK_SET_ASIDE] = "link_set_aside",
        [ALLFOLD_EVENT_LINK_RESTORED] = "link_restored",
        [ALLFOLD_EVENT_GPU_FAULT] = "gpu_fault",
        [ALLFOLD_EVENT_FAILED] = "failed",
        [ALLFOLD_EVENT_HEALED] = "healed",
        [ALLFOLD_EVENT_JOINED] = "joined",
        [ALLFOLD_EVENT_OPTIMISED] = "optimised",
    };
    return (size_t)kind < COUNT_OF(names) ? names[kind] : NULL;
}

/* A failure shows before its event is reported, both under this lock. So a program that has seen
 * one is given the event too, however soon it unsubscribes. */
static void await_reports(void) {
    loop_lock();
    loop_unlock();
}

void events_close(allfold_comm *comm) {
    await_reports();
    audience_destroy(comm->audience);
    comm->audience = NULL;
}

allfold_status events_open(allfold_comm *comm) {
    TRY(audience_create(&comm->audience));
    events_follow(comm);
    return ALLFOLD_OK;
}

void events_follow(allfold_comm *comm) {
    audience_aim(comm->audience, comm->job, job_overlay(comm->job), job_origins(comm->job),
                 comm->size);
}

void events_announce(allfold_comm *comm, const watch *calls, allfold_event_kind kind,
                     const char *sentence) {
    loop_lock();
    event_report(comm->audience, kind, -1, "%s", sentence);
    watch_report_failure(calls);
    loop_unlock();
}

void events_recover(allfold_comm *comm, const struct allfold_heal_report *report) {
    audience_recover(comm->audience, comm, report);
}

allfold_status allfold_comm_subscribe(allfold_comm *comm, allfold_event_function function,
                                      void *context, uint64_t *id) {
    TRY(comm_check(comm));
    if (!function)
        return error_set(ALLFOLD_ERR_ARGUMENT, "allfold_comm_subscribe: function is NULL");
    return audience_add(comm->audience, (callback){.on_event = function, .context = context}, id);
}

allfold_status allfold_comm_on_recovery(allfold_comm *comm, allfold_recovery_function function,
                                        void *context, uint64_t *id) {
    TRY(comm_check(comm));
    if (!function)
        return error_set(ALLFOLD_ERR_ARGUMENT, "allfold_comm_on_recovery: function is NULL");
    return audience_add(comm->audience, (callback){.on_recovery = function, .context = context},
                        id);
}

allfold_status allfold_comm_unsubscribe(allfold_comm *comm, uint64_t id) {
    TRY(comm_check(comm));
    await_reports();
    if (audience_remove(comm->audience, id))
        return ALLFOLD_OK;
    return error_set(ALLFOLD_ERR_ARGUMENT,
                     "allfold_comm_unsubscribe: the communicator has no subscription %" PRIu64, id);
}
