/* News between ranks: verdicts, probes and reports, goodbyes, roll calls, memory polls, bulletins
 * on health, and ballots. */
#include "comm/comm.h"
#include "stage/troupe.h"

static allfold_status differ(allfold_comm *comm, int rank) {
    TRY(troupe_sum(comm, rank == 1 ? 2 : 1));
    return troupe_sum(comm, 1);
}

static allfold_status stay_away(allfold_comm *comm, int rank) {
    if (rank == 1)
        clock_sleep(2500 * MILLISECOND);
    return allfold_barrier(comm, NULL);
}

static allfold_status leave_early(allfold_comm *comm, int rank) {
    TRY(allfold_barrier(comm, NULL));
    return rank == 1 ? ALLFOLD_OK : allfold_barrier(comm, NULL);
}

static allfold_status give_up(allfold_comm *comm, int rank) {
    if (rank == 1)
        allfold_comm_abort(comm);
    return allfold_barrier(comm, NULL);
}

static allfold_status derive(allfold_comm *comm, int rank) {
    allfold_comm *part = NULL;
    (void)rank;
    TRY(allfold_comm_create_from_ranks(comm, (const int[]){2, 0, 1}, 3, 7, &part));
    failure outcome;
    failure_keep(&outcome, allfold_barrier(part, NULL));
    allfold_comm_destroy(part);
    TRY(failure_raise(&outcome));
    return allfold_barrier(comm, NULL);
}

/* What a rank does before its first call on CUDA memory. */
static allfold_status memory_poll(allfold_comm *comm, int rank) {
    signature call = {.sequence = watch_next_sequence(comm->history),
                      .collective = ALLFOLD_BARRIER};
    bool is_mixed = false;
    (void)rank;
    watch_record(comm->history, &call);
    TRY(job_memory_poll(comm->job, &call, comm->timeout, &is_mixed));
    REQUIRE(!is_mixed || meddler_has_lied());
    return ALLFOLD_OK;
}

/* Long enough to be called slow, and then back. */
static allfold_status straggle(allfold_comm *comm, int rank) {
    if (rank == 1)
        clock_sleep(1500 * MILLISECOND);
    TRY(allfold_barrier(comm, NULL));
    clock_sleep(200 * MILLISECOND);
    return ALLFOLD_OK;
}

static allfold_status heal(allfold_comm *comm, int rank) {
    allfold_heal_report report = ALLFOLD_HEAL_REPORT_INIT;
    if (rank == 1)
        return ALLFOLD_OK;
    TRY(allfold_comm_heal(comm, &report));
    REQUIRE(report.old_ranks[report.rank] == rank && report.size + report.lost_count == 3);
    REQUIRE(report.size == 2 || meddler_has_lied());
    return troupe_sum(comm, 1);
}

static const play plays[] = {
    {.size = 3, .act = differ, .outcome = ALLFOLD_ERR_MISMATCH},
    {.size = 2, .act = stay_away, .outcome = ALLFOLD_ERR_TIMEOUT},
    {.size = 2, .act = leave_early, .outcome = ALLFOLD_ERR_PEER_LOST},
    {.size = 2, .act = give_up, .outcome = ALLFOLD_ERR_ABORTED},
    {.size = 3, .act = derive},
    {.size = 3, .act = memory_poll},
    {.size = 2, .act = straggle, .setting = "timeout=4s"},
    {.size = 3, .act = heal, .setting = "timeout=4s"},
};

static const repertory news = {plays, COUNT_OF(plays), .seed_bytes = 1024};

static void sow(void) {
    troupe_sow(&news);
}

TARGET(news, sow, 500) {
    troupe_perform(&news, given);
}
