/* Mends a communicator in place: the ranks that are left vote, and their part takes its place. */
#include "comm/heal.h"

#include <stdlib.h>

#include "base/waypoint.h"
#include "comm/events.h"
#include "comm/group.h"
#include "comm/growth.h"
#include "comm/survive.h"
#include "control/status/record.h"

/* A heal whose recovery callbacks are running. They may heal again, and its report covers that. */
typedef struct recovery {
    const allfold_comm *comm;
    int *old_ranks; /* for the ranks as they are now; NULL if memory has run out */
    int old_size;
    struct recovery *outer;
} recovery;

static _Thread_local recovery *innermost;

uint64_t heal_settle(allfold_comm *body) {
    group_hand_over();
    survive_settle(body);
    gpu_sync(body->gpu);
    engine_wait(body->engine, NULL);
    uint32_t spoiled = 0;
    bool has_spoiled = gpu_find_spoiled_call(body->gpu, &spoiled);
    return survive_count(body, record_count_completed(body->watch, has_spoiled ? &spoiled : NULL));
}

allfold_status heal_form(allfold_comm *handle, allfold_comm *body, allfold_comm **successor) {
    int *ranks = malloc((size_t)body->size * sizeof *ranks);
    if (!ranks)
        return error_no_memory();
    int count = job_survivors(body->job, ranks);
    job *membership = NULL;
    waypoint("heal.ruled");
    allfold_status status = job_succeed(body->job, &handle->aborted, &membership);
    if (status == ALLFOLD_OK)
        status = comm_make_part(body, membership, ranks, count, successor);
    free(ranks);
    waypoint("heal.formed");
    return status;
}

static int list_lost(const int *old_ranks, int size, int old_size, int *lost) {
    int count = 0;
    for (int old = 0, rank = 0; old < old_size; old++) {
        if (rank < size && old_ranks[rank] == old)
            rank++;
        else
            lost[count++] = old;
    }
    return count;
}

allfold_heal_report heal_describe(const allfold_comm *comm, int old_rank, int old_size) {
    int *lost = comm->old_ranks + comm->size;
    return (allfold_heal_report){.struct_size = sizeof(allfold_heal_report),
                                 .rank = comm->rank,
                                 .size = comm->size,
                                 .old_rank = old_rank,
                                 .old_size = old_size,
                                 .lost_count =
                                     list_lost(comm->old_ranks, comm->size, old_size, lost),
                                 .lost = lost,
                                 .old_ranks = comm->old_ranks,
                                 .epoch = comm->epoch};
}

static void announce(allfold_comm *comm, const allfold_heal_report *made) {
    bool *is_lost = calloc((size_t)made->old_size, sizeof *is_lost);
    text lost = {0};
    for (int i = 0; is_lost && i < made->lost_count; i++)
        is_lost[made->lost[i]] = true;
    if (is_lost && made->lost_count > 0) {
        text_add(&lost, " without ");
        text_add_ranks(&lost, is_lost, made->old_size);
    }
    free(is_lost);
    int joined = made->size - (made->old_size - made->lost_count);
    if (joined > 0) {
        text news = {0};
        text_add(&news, "admitted %d newcomer%s: %d ranks go on%s", joined, joined > 1 ? "s" : "",
                 made->size, lost.chars);
        log_write(&comm->basis->log, made->lost_count > 0 ? LOG_WARN : LOG_INFO, "%s", news.chars);
        events_announce(comm, comm->watch, ALLFOLD_EVENT_JOINED, news.chars);
        return;
    }
    log_write(&comm->basis->log, made->lost_count > 0 ? LOG_WARN : LOG_INFO,
              "healed%s: rank %d of %d is now rank %d of %d", lost.chars, made->old_rank,
              made->old_size, made->rank, made->size);
    text told = {0};
    text_add(&told, "healed%s: %d ranks go on", lost.chars, made->size);
    events_announce(comm, comm->watch, ALLFOLD_EVENT_HEALED, told.chars);
}

static void renumber(recovery *self) {
    const allfold_comm *comm = self->comm;
    int *traced = malloc(((size_t)comm->size + self->old_size) * sizeof *traced);
    for (int rank = 0; traced && rank < comm->size; rank++)
        traced[rank] = comm->old_ranks[rank] < 0 ? -1 : self->old_ranks[comm->old_ranks[rank]];
    free(self->old_ranks);
    self->old_ranks = traced;
}

static allfold_status recover(allfold_comm *handle, allfold_heal_report *made) {
    for (recovery *each = innermost; each; each = each->outer)
        if (each->comm == handle && each->old_ranks)
            renumber(each);
    recovery own = {handle, handle->old_ranks, made->old_size, innermost};
    handle->old_ranks = NULL;
    innermost = &own;
    events_recover(handle, made);
    innermost = own.outer;
    free(handle->old_ranks);
    handle->old_ranks = own.old_ranks;
    if (!own.old_ranks)
        return error_no_memory();
    allfold_heal_report whole = heal_describe(handle, made->old_rank, made->old_size);
    whole.struct_size = made->struct_size;
    whole.last_call = made->last_call;
    whole.own_last_call = made->own_last_call;
    *made = whole;
    return ALLFOLD_OK;
}

allfold_status heal_conclude(allfold_comm *handle, allfold_comm *successor, int *old_ranks,
                             uint64_t last_call, uint64_t own_last_call,
                             allfold_heal_report *report) {
    int old_rank = handle->rank, old_size = handle->size;
    handle->epoch++;
    free(handle->old_ranks);
    handle->old_ranks = old_ranks;
    comm_replace(handle, successor);
    allfold_heal_report made = heal_describe(handle, old_rank, old_size);
    made.struct_size = report ? report->struct_size : sizeof made;
    made.last_call = last_call;
    made.own_last_call = own_last_call;
    announce(handle, &made);
    TRY(recover(handle, &made));
    if (report)
        *report = made;
    return ALLFOLD_OK;
}

/* Once the handle has taken `*old_ranks`, that is NULL. */
static allfold_status heal(allfold_comm *comm, int **old_ranks, allfold_heal_report *report) {
    uint64_t completed = heal_settle(comm);
    ruling ruled;
    vote mine = {2 * completed, WISH_RENUMBER | growth_wishes(comm)};
    TRY(comm->survival ? survive_elect(comm->survival, mine, &ruled)
                       : job_vote(comm->job, mine, &comm->aborted, &ruled));
    uint64_t last_call = ruled.all.stage / 2;
    allfold_comm *successor = growth_take(comm, ruled.all.wishes, last_call, old_ranks);
    if (!successor) {
        TRY(heal_form(comm, survive_body(comm), &successor));
        survive_list(comm, *old_ranks);
    }
    int *taken = *old_ranks;
    *old_ranks = NULL;
    return heal_conclude(comm, successor, taken, last_call, completed, report);
}

allfold_status allfold_comm_heal(allfold_comm *comm, allfold_heal_report *report) {
    TRY(comm_check(comm));
    if (report)
        TRY(comm_check_struct(report, sizeof *report, "ALLFOLD_HEAL_REPORT_INIT"));
    if (comm->growth && comm->growth->has_left)
        return error_set(ALLFOLD_ERR_NO_QUORUM,
                         "the other ranks have put %s out while they admitted newcomers",
                         job_rank_name(comm->job, comm->rank).chars);
    int *old_ranks = malloc(2 * (size_t)comm->size * sizeof *old_ranks);
    if (!old_ranks)
        return error_no_memory();
    comm_forget_abort(comm);
    allfold_status status = heal(comm, &old_ranks, report);
    free(old_ranks);
    if (status == ALLFOLD_ERR_NO_QUORUM)
        growth_retreat(comm, survive_body(comm));
    return status;
}
