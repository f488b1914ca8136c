/* When the offer of the aggregation service is taken up: by rates, tuned rules and the optimiser.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "select/lesson.h"
#include "select/offer.h"
#include "select/playoff.h"
#include "select/scenario.h"
#include "select/trend.h"
#include "support/harness.h"
#include "topology/links.h"

#define HEAD                                                                                       \
    "processor = unknown\nranks = 8\nsockets = 8\nhosts = 8\nswitches = 1\ntransports = tcp\n"     \
    "links = mesh\ncrowded = no\n"

static settings values;
static rules parsed;
static fabric *joined;
static selector choices;
static allfold_choice told;

static void close_job(void) {
    selector_close(&choices);
    fabric_destroy(joined);
    joined = NULL;
}

/* Eight hosts that name a service of so many trees, with these ALLFOLD_LINKS. */
static void open_job(const char *stated, int trees) {
    links rates;
    close_job();
    CHECK_OK(allfold_private_fabric_describe("hosts=8", &joined));
    CHECK_OK(links_parse(stated, "ALLFOLD_LINKS", NULL, NULL, &rates));
    links_fill_tiers(&rates, joined->tiers);
    joined->service = service_imagine_terms();
    joined->service.trees = trees;
    links_rate_service(&rates, &joined->service);
    CHECK_OK(selector_open(&choices, &parsed, &values, joined, NULL));
}

static call_shape allreduce(size_t bytes, bool is_offered) {
    return (call_shape){.collective = ALLFOLD_ALLREDUCE,
                        .dtype = ALLFOLD_F32,
                        .bytes = bytes,
                        .named = is_offered ? offer_make(false) : (recipe){0}};
}

static bool takes(call_shape call, const char *typed, const char *algorithm) {
    choice made;
    CHECK_OK(select_explain(&choices, typed, &call, &made, &told));
    return strcmp(told.algorithm, algorithm) == 0;
}

static bool aggregates(size_t bytes) {
    return takes(allreduce(bytes, true), NULL, "aggregate");
}

TEST(without_the_rate_of_the_hosts_the_service_is_used) {
    open_job("", 1);
    for (size_t bytes = 0; bytes < 512 * MIB; bytes = 8 * bytes + 4)
        CHECK(aggregates(bytes) && told.seconds > 0);
    CHECK_CONTAINS(told.reason, "no stated or measured rate says that it loses");
    CHECK(takes(allreduce(16 * MIB, false), NULL, "ring"));
    open_job("agg=1Mbit", 1);
    CHECK(aggregates(16 * MIB));
    CHECK_CONTAINS(told.reason, "agg= counts only beside net=");
    close_job();
}

TEST(stated_rates_turn_the_service_down_only_where_it_loses) {
    static const struct {
        const char *stated;
        int trees;
        bool wins;
    } cases[] = {{"net=200Mbit", 1, true},
                 {"net=200Mbit agg=1600Mbit", 1, true},
                 {"net=200Mbit agg=1Gbit", 1, true},
                 {"net=200Mbit agg=800Mbit", 1, false},
                 {"net=200Mbit; AGG = 200 Mbit", 8, true},
                 {"net=200Mbit agg=200Mbit", 4, false},
                 {"net=200Mbit agg=1600Mbit@1s", 1, false}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        open_job(cases[i].stated, cases[i].trees);
        CHECK_THAT(aggregates(16 * MIB) == cases[i].wins, "%s: %s", cases[i].stated, told.reason);
        CHECK_CONTAINS(told.reason, cases[i].wins ? "is used, since by the stated rates"
                                                  : "is not used, since by the stated rates");
        CHECK(takes(allreduce(16 * MIB, true), "aggregate", "aggregate"));
    }
    close_job();
}

TEST(aggregate_is_no_part_of_a_hierarchy) {
    wish wanted;
    open_job("", 1);
    CHECK(takes(allreduce(8, true), "mesh/aggregate", "aggregate"));
    CHECK(!takes(allreduce(8, false), "aggregate", "aggregate"));
    CHECK_STATUS(wish_parse("aggregate/ring", &wanted), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS("cannot come before the slash");
    close_job();
}

/* ---- Tuned rules ---- */

static void tune(const char *content, int trees) {
    char path[32];
    FILE *file = tmpfile();
    CHECK(file && fputs(content, file) >= 0 && fflush(file) == 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    CHECK_OK(tuning_load(path, &parsed.tuned));
    fclose(file);
    open_job("", trees);
    CHECK(choices.tuned);
}

TEST(tuned_rules_count_against_the_service_only_if_they_met_it) {
    static const char compared[] = "format = 2\n" HEAD "trees = 2\n"
                                   "allreduce:1M- = aggregate\nallreduce = chain\n";
    tune("format = 1\n" HEAD "allreduce = chain\n", 1);
    CHECK(aggregates(8) && takes(allreduce(8, false), NULL, "chain"));
    tune(compared, 2);
    CHECK(takes(allreduce(8, true), NULL, "chain"));
    CHECK_CONTAINS(told.reason, "is not used, since ALLFOLD_TUNING_FILE");
    CHECK(aggregates(MIB) && takes(allreduce(MIB, false), NULL, "chain"));
    tune(compared, 3);
    CHECK(aggregates(8));
    close_job();
    CHECK_OK(tuning_load("", &parsed.tuned));
}

/* ---- The optimiser ---- */

/* Own algorithms all take 100. */
static void play(lesson *learnt, call_shape call, uint64_t service_time, int entrants) {
    playoff game;
    CHECK_OK(playoff_open(&game, lesson_selector(&choices, (recipe){0}), &call));
    CHECK(game.count == entrants);
    for (const entrant *next; (next = playoff_next(&game));)
        playoff_note(&game, next->recipe.algorithm == ALGORITHM_AGGREGATE ? service_time : 100);
    if (playoff_winner(&game))
        lesson_add_winner(learnt, &call, playoff_winner(&game)->recipe);
    CHECK_OK(lesson_teach(&choices, learnt));
}

TEST(the_optimiser_drops_the_service_and_takes_it_back) {
    lesson learnt = {0};
    open_job("", 1);
    call_shape offered = allreduce(MIB, true), away = allreduce(MIB, false);
    lesson_add_winner(&learnt, &away, (recipe){.algorithm = ALGORITHM_CHAIN});
    play(&learnt, offered, 110, 3);
    CHECK(aggregates(MIB));
    play(&learnt, offered, 200, 3);
    CHECK(aggregates(8) && !aggregates(MIB));
    CHECK_CONTAINS(told.reason, "is not used, since the optimiser measured");
    offered.is_sampled = true;
    play(&learnt, offered, 50, 2);
    CHECK(takes(away, NULL, "chain") && aggregates(MIB));
    CHECK_CONTAINS(told.reason, "is used, since the optimiser measured");
    close_job();
}

TEST(a_part_stands_for_a_long_call_only_if_that_is_offered_the_service) {
    for (int is_offered = 0; is_offered < 2; is_offered++) {
        trend times = {0};
        uint64_t words[TREND_WORDS];
        call_kind seen = {.call = allreduce(16 * MIB, is_offered), 4 * MIB, 16 * MIB};
        call_kind *kind = trend_count(&times, &seen);
        trend_time(&times, kind, 3 * SECOND);
        trend_tell(&times, words);
        trend_hear(&times, words);
        CHECK(kind->bytes == (is_offered ? 512 * KIB : 16 * MIB) && kind->count == kind->bytes / 4);
        CHECK(kind->call.is_sampled == is_offered && kind->call.bytes == 16 * MIB);
        CHECK(trend_count(&times, &seen)->bytes == 16 * MIB && !kind->call.is_sampled);
    }
}

/* ---- Predictions ---- */

static void compare_predictions(allfold_collective collective, allfold_dtype dtype, bool ordered) {
    const recipe named = {.algorithm = ALGORITHM_AGGREGATE};
    bool has_blocks = collective_has_blocks(&collective_rows[collective]);
    size_t bytes = 16 * MIB / (has_blocks ? (size_t)joined->size : 1);
    size_t count = bytes / allfold_dtype_size(dtype);
    bool widens = dtype == ALLFOLD_BF16 && collective_rows[collective].reduces;
    scenario asked = {joined,           &sim_usual_machine, collective, dtype, .ordered = ordered,
                      .counts = &count, .size_count = 1};
    call_shape call = {collective, dtype, bytes, widens, widens, ordered, .named = named};
    prediction walked;
    candidate weighed;
    CHECK_OK(allfold_private_scenario_predict(&asked, named, &walked));
    CHECK_OK(candidate_weigh(&choices, named, &call, &weighed));
    CHECK_THAT(weighed.seconds > 0.8 * walked.seconds && weighed.seconds < 1.25 * walked.seconds,
               "%s of %s: the model has %g s, and the simulator %g", collective_name(collective),
               allfold_dtype_name(dtype), weighed.seconds, walked.seconds);
}

TEST(the_cost_model_agrees_with_the_simulator) {
    static const char *const clusters[] = {
        "hosts=8 net=200Mbit agg=1600Mbit", "hosts=8 per_host=4 net=200Mbit agg=400Mbit",
        "hosts=8 net=200Mbit agg=200Mbit trees=8", "hosts=4 per_host=6 net=1Gbit@1ms agg=10Gbit"};
    static const allfold_collective served[] = {ALLFOLD_ALLREDUCE, ALLFOLD_REDUCE,
                                                ALLFOLD_BROADCAST, ALLFOLD_ALLGATHER,
                                                ALLFOLD_REDUCE_SCATTER};
    for (size_t i = 0; i < 2 * COUNT_OF(clusters); i++) {
        CHECK_OK(allfold_private_fabric_describe(clusters[i / 2], &joined));
        joined->service.keeps_order = i % 2;
        CHECK_OK(selector_open(&choices, &parsed, &values, joined, NULL));
        for (size_t j = 0; j < 2 * COUNT_OF(served); j++)
            compare_predictions(served[j / 2], j % 2 ? ALLFOLD_BF16 : ALLFOLD_F32, i % 2);
        close_job();
    }
}
