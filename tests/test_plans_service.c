/* The verifier on plans with the aggregation service: aggregate is proved, and flaws are found. */
#include "algorithms/aggregate.h"
#include "algorithms/steps.h"
#include "base/util.h"
#include "plan/service.h"
#include "select/scenario.h"
#include "support/harness.h"

static fabric *describe(const char *cluster) {
    fabric *made = NULL;
    CHECK_OK(allfold_private_fabric_describe(cluster, &made));
    return made;
}

/* Small and streamed, narrow and wide, and in the canonical order. */
static void prove(const fabric *joined, const char *where) {
    int served = 0;
    for (int id = 0; id < COLLECTIVE_COUNT; id++) {
        allfold_collective collective = (allfold_collective)id;
        findings found;
        if (!aggregate_serves(collective))
            continue;
        CHECK_THAT(allfold_private_prove((recipe){.algorithm = ALGORITHM_AGGREGATE}, collective,
                                         joined, joined->size, &found) == ALLFOLD_OK,
                   "%s: %s", where, allfold_last_error());
        CHECK(found.races_checked);
        CHECK(found.canonical == (collective_rows[id].reduces && id != ALLFOLD_BARRIER));
        served++;
    }
    CHECK(served == 8);
}

TEST(aggregate_is_proved_on_described_clusters) {
    static const char *const clusters[] = {"hosts=2",
                                           "hosts=7",
                                           "hosts=2 ranks=3",
                                           "hosts=3 per_host=4",
                                           "hosts=3 ranks=17",
                                           "hosts=3 ranks=8 numbering=scattered",
                                           "hosts=2 ranks=7 transport=tcp",
                                           "hosts=3 ranks=9 0-1=none h0-h1=none"};
    for (size_t i = 0; i < COUNT_OF(clusters); i++) {
        fabric *joined = describe(clusters[i]);
        prove(joined, clusters[i]);
        fabric_destroy(joined);
    }
}

TEST(aggregate_is_proved_wherever_ranks_lie_and_for_any_number_of_teams) {
    uint64_t state = 8;
    for (int trial = 0; trial < (TEST_SANITIZED ? 4 : 24); trial++) {
        int hosts[14] = {0}, size = 3 + (int)(test_random(&state) % 12);
        for (int rank = 1; rank < size; rank++)
            hosts[rank] =
                test_random(&state) % 2 ? hosts[rank - 1] : (int)(test_random(&state) % 3);
        hosts[size - 1] = 3;
        fabric *joined = NULL;
        CHECK_OK(fabric_imagine((const int *[]){NULL, hosts, NULL}, size, &joined));
        joined->service = service_imagine_terms();
        joined->service.most_teams = 1 + trial % AGG_MOST_TEAMS;
        prove(joined, "random hosts");
        fabric_destroy(joined);
    }
}

/* ---- An all-reduce of two chunks among three hosts, in which the last rank errs ---- */

static enum { NONE, SENDS_AHEAD, SKIPS, SWAPS, DECLINES, SIGNALS, TWO_LANES, OVERWRITES } mistake;

static void give(allfold_plan *plan, int chunk, int errs) {
    allfold_form form = errs == SIGNALS ? ALLFOLD_FORM_SIGNAL : ALLFOLD_FORM_INPUT;
    steps_begin(plan, errs == TWO_LANES ? chunk : 0, one_chunk(chunk), form);
    if (errs != SIGNALS)
        steps_read(plan, IN_INPUT, chunk);
    service_send(plan, (service_port){.form = form, .takes = errs != DECLINES});
}

static void take(allfold_plan *plan, int lane, int chunk) {
    steps_begin(plan, lane, one_chunk(chunk), ALLFOLD_FORM_FINAL);
    service_receive(plan, 0, ALLFOLD_FORM_FINAL);
    steps_write(plan, IN_OUTPUT, chunk);
}

static allfold_status faulty(allfold_plan *plan) {
    int errs = plan->request.rank == 2 ? (int)mistake : NONE;
    plan->aggregated = true;
    allfold_plan_set_chunks(plan, 2);
    if (errs == OVERWRITES)
        steps_copy(plan, 3, one_chunk(1), IN_INPUT, IN_OUTPUT);
    for (int chunk = 0; chunk < (errs == SKIPS ? 1 : 2); chunk++)
        give(plan, errs == SWAPS ? 1 - chunk : chunk, errs);
    for (int chunk = 0; chunk < 2; chunk++)
        take(plan, errs == SENDS_AHEAD ? 0 : 2, errs == SWAPS ? 1 - chunk : chunk);
    return ALLFOLD_OK;
}

TEST(flaws_in_the_use_of_the_service_are_found) {
    static const char *const flaws[] = {[SENDS_AHEAD] = "until the service's last answer",
                                        [SKIPS] = "sends the service 1 messages and receives 2",
                                        [SWAPS] = "finds chunk 1 in the message from rank 2",
                                        [DECLINES] = "asks the service for a signal",
                                        [SIGNALS] = "nothing that it can combine",
                                        [TWO_LANES] = "send on one link",
                                        [OVERWRITES] = "race on chunk 1"};
    fabric *joined = describe("hosts=3");
    verify_request request = {.algorithm = faulty,
                              .collective = ALLFOLD_ALLREDUCE,
                              .fabric = joined,
                              .imagines_service = true};
    findings found;
    CHECK_OK(verify_plans(&request, &found));
    CHECK(found.canonical);
    for (mistake = SENDS_AHEAD; mistake <= OVERWRITES; mistake++) {
        CHECK_STATUS(verify_plans(&request, &found), ALLFOLD_ERR_ARGUMENT);
        CHECK_ERROR_HAS(flaws[mistake]);
    }
    fabric_destroy(joined);
}
