/* A newcomer's side of joining: it waits at the door, and starts a larger job with the members. */
#include <stdlib.h>

#include "base/waypoint.h"
#include "comm/config.h"
#include "comm/group.h"
#include "comm/growth.h"
#include "comm/heal.h"
#include "control/join/applicant.h"

static allfold_status check_applicant(void *context) {
    return applicant_check(context);
}

/* It makes no call and casts no vote until it is admitted: the members may yet stay where they are.
 * To leave is always safe. */
static allfold_status await_admittance(applicant *way, allfold_comm *comm,
                                       allfold_heal_report *report) {
    admittance word;
    waypoint("join.formed");
    TRY(applicant_await_admittance(way, &word));
    waypoint("join.admitted");
    if (!(comm->old_ranks = growth_list_ranks(&word, comm->size)))
        return error_no_memory();
    comm->epoch = word.epoch;
    allfold_heal_report made = heal_describe(comm, -1, word.old_size);
    made.struct_size = report ? report->struct_size : sizeof made;
    made.last_call = word.last_call;
    if (report)
        *report = made;
    return ALLFOLD_OK;
}

static allfold_status follow(applicant *way, const comm_basis *model, allfold_memory memory,
                             const summons *place, allfold_comm **comm,
                             allfold_heal_report *report) {
    allfold_comm *made = NULL;
    waypoint("join.summoned");
    TRY(growth_start(model, memory, place, check_applicant, way, &made));
    failure outcome;
    failure_keep(&outcome, await_admittance(way, made, report));
    if (outcome.status == ALLFOLD_OK)
        *comm = made;
    else
        allfold_comm_destroy(made);
    return failure_raise(&outcome);
}

static allfold_status persist(applicant *way, const comm_basis *model, allfold_memory memory,
                              allfold_comm **comm, allfold_heal_report *report) {
    for (;;) {
        summons place;
        TRY(applicant_await_summons(way, &place));
        allfold_status status = follow(way, model, memory, &place, comm, report);
        if (status != ALLFOLD_ERR_PEER_LOST && status != ALLFOLD_ERR_TIMEOUT)
            return status;
        waypoint("join.left");
        log_write(&model->log, LOG_WARN, "joining starts again: %s", allfold_last_error());
    }
}

static allfold_status join(const allfold_config *config, comm_basis *model, allfold_comm **comm,
                           allfold_heal_report *report) {
    if (!comm)
        return error_set(ALLFOLD_ERR_ARGUMENT, "comm is NULL");
    if (report)
        TRY(comm_check_struct(report, sizeof *report, "ALLFOLD_HEAL_REPORT_INIT"));
    TRY(config_load(config, &model->settings, &model->rules));
    /* What a launcher has left in the environment is of the job as it began. */
    model->settings.of[SETTING_RANK] = model->settings.of[SETTING_SIZE] = (setting){.number = -1};
    model->log = settings_logger(&model->settings);
    application who;
    applicant *way = NULL;
    TRY(growth_describe(model, &who));
    group_hand_over();
    TRY(applicant_open(&model->settings, config ? config->unique_id : NULL, &who, &way));
    allfold_status status =
        persist(way, model, config ? config->memory : ALLFOLD_MEMORY_AUTO, comm, report);
    applicant_close(way);
    return status;
}

allfold_status allfold_comm_join(const allfold_config *config, allfold_comm **comm,
                                 allfold_heal_report *report) {
    comm_basis *model = calloc(1, sizeof *model);
    allfold_status status = model ? join(config, model, comm, report) : error_no_memory();
    if (model)
        rules_release(&model->rules);
    free(model);
    return status == ALLFOLD_OK ? status
                                : error_set(status, "allfold_comm_join: %s", allfold_last_error());
}
