/* Queries, the optimiser and allfold tune in jobs that have a real service. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "base/waypoint.h"
#include "select/tuning.h"
#include "support/checked.h"
#include "support/harness.h"
#include "support/ranks.h"
#include "support/service.h"

enum { COUNT = 64 * 1024 };

static test_service service;
static atomic_int results;

static void count_results(const char *name) {
    results += strcmp(name, "agg.result") == 0 || strcmp(name, "agg.standing_in") == 0;
}

/* A busy machine must not pass for a silent service. */
static void serve(void) {
    setenv("ALLFOLD_AGG_TIMEOUT", "30s", 1);
    service = test_service_start((test_service_options){.arguments = "--threads 1"});
    setenv("ALLFOLD_AGG", service.address, 1);
    ranks_per_host = 1;
    waypoint_hook = count_results;
}

static allfold_choice ask(allfold_comm *comm, allfold_collective collective,
                          const allfold_call *call) {
    allfold_choice told = ALLFOLD_CHOICE_INIT;
    CHECK_OK(allfold_comm_query(comm, collective, COUNT, ALLFOLD_U32, ALLFOLD_SUM, 0, call, &told));
    return told;
}

/* It holds the query to what a call then does. */
static bool aggregates(allfold_comm *comm) {
    allfold_choice told = ask(comm, ALLFOLD_ALLREDUCE, NULL);
    int before = results;
    checked_run(comm, COUNT, NULL, false, true);
    bool says_so = strcmp(told.algorithm, "aggregate") == 0;
    CHECK_THAT(says_so == (results > before), "%s", told.reason);
    CHECK(says_so == (strcmp(told.transports, "agg") == 0) && told.seconds > 0);
    CHECK_CONTAINS(told.reason, says_so ? "service is used, since" : "service is not used, since");
    return says_so;
}

static void asks_with_and_without(allfold_comm *comm, int rank, int size) {
    (void)size;
    allfold_call scaled = ALLFOLD_CALL_INIT, named = ALLFOLD_CALL_INIT;
    scaled.scale = &(double){0.5};
    named.algorithm = "aggregate";
    CHECK(aggregates(comm));
    CHECK_CONTAINS(ask(comm, ALLFOLD_ALLTOALL, NULL).reason, "does not serve this collective");
    CHECK_CONTAINS(ask(comm, ALLFOLD_ALLREDUCE, &scaled).reason, "neither scales nor");
    CHECK_CONTAINS(ask(comm, ALLFOLD_REDUCE, &named).reason, "the call names aggregate");
    ranks_board->words[0]++;
    ranks_await(0, 3);
    if (rank == 0)
        test_service_signal(&service, SIGKILL);
    for (int32_t has = 1; has; clock_sleep(MILLISECOND)) {
        has = strcmp(ask(comm, ALLFOLD_ALLREDUCE, &named).algorithm, "aggregate") == 0;
        CHECK_OK(allfold_allreduce(comm, &has, &has, 1, ALLFOLD_I32, ALLFOLD_MAX, NULL));
    }
    CHECK_CONTAINS(ask(comm, ALLFOLD_ALLREDUCE, &named).reason, "does not have it now");
    /* The latest long call was offered the service, which a survey must not judge in its absence.
     */
    int before = results;
    CHECK_OK(allfold_comm_optimise(comm, NULL));
    CHECK(results == before);
    CHECK(!aggregates(comm));
}

TEST(a_query_tells_whether_the_service_is_used_and_why) {
    serve();
    ranks_run_comm(3, asks_with_and_without);
}

static void keeps_off_and_times_it(allfold_comm *comm, int rank, int size) {
    (void)rank, (void)size;
    CHECK(!aggregates(comm));
    CHECK_CONTAINS(ask(comm, ALLFOLD_ALLREDUCE, NULL).reason, "by the stated rates");
    allfold_optimise_report report = ALLFOLD_OPTIMISE_REPORT_INIT;
    do /* noise may pass for a slow link, and then no algorithm is timed */
        CHECK_OK(allfold_comm_optimise(comm, &report));
    while (strstr(report.changes, "chosen anew"));
    CHECK(results > 0);
    aggregates(comm);
}

TEST(stated_rates_keep_calls_off_the_service_and_the_optimiser_times_it_all_the_same) {
    serve();
    setenv("ALLFOLD_LINKS", "net=10Gbit agg=1Gbit", 1);
    ranks_run_comm(2, keeps_off_and_times_it);
}

static char path[32];

static void tunes(int rank) {
    (void)rank;
    CHECK(freopen("/dev/null", "w", stdout));
    execl(TEST_COMMAND, TEST_COMMAND, "tune", "barrier,allreduce", "--sizes", "8,64K", "--time",
          "1ms", "-o", path, NULL);
    CHECK(false);
}

static const tuning *tune(void) {
    static tuning loaded;
    snprintf(path, sizeof path, "/tmp/allfold-tuned-XXXXXX");
    CHECK(close(mkstemp(path)) == 0);
    ranks_run(2, tunes);
    allfold_status status = tuning_load(path, &loaded);
    unlink(path);
    CHECK_OK(status);
    return &loaded;
}

/* Whichever wins, every size keeps a rule for when the service is away. */
TEST(tuned_rules_claim_to_have_met_the_service_only_if_it_was_there) {
    serve();
    const tuning *tuned = tune();
    int own = 0;
    for (const rule *each = tuned->of; each < tuned->of + tuned->count; each++)
        own += each->wanted.between_hosts != ALGORITHM_AGGREGATE;
    CHECK(tuned->trees == 1 && own == 3);
    setenv("ALLFOLD_AGG_LAZY", "1000000", 1);
    CHECK(tune()->trees == 0);
}
