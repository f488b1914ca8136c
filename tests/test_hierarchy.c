/* Hierarchies: proved on seeded placements, with their traffic counted. */
#include <stdlib.h>

#include "algorithms/hierarchical.h"
#include "algorithms/registry.h"
#include "base/util.h"
#include "plan/verify.h"
#include "support/harness.h"

enum { MOST_RANKS = 24 };

static const allfold_collective served[] = {
    ALLFOLD_ALLREDUCE,      ALLFOLD_REDUCE, ALLFOLD_BROADCAST, ALLFOLD_ALLGATHER,
    ALLFOLD_REDUCE_SCATTER, ALLFOLD_GATHER, ALLFOLD_SCATTER};

static const recipe leaders = {ALGORITHM_HIERARCHICAL, ALGORITHM_MESH_ONE_SHOT, 0};
static const recipe shares = {ALGORITHM_HIERARCHICAL, 0, 0};

static int below(uint64_t *seed, int limit) {
    return (int)(test_random(seed) % (uint64_t)limit);
}

static fabric *describe(const char *description) {
    fabric *made = NULL;
    CHECK_OK(allfold_private_fabric_describe(description, &made));
    return made;
}

static fabric *on_hosts(const int *hosts, int size) {
    fabric *made = NULL;
    CHECK_OK(fabric_imagine((const int *[]){hosts, hosts, NULL}, size, &made));
    return made;
}

/* Sockets, hosts and switches of uneven sizes, whose ranks are neighbours or are shuffled. */
static fabric *random_cluster(uint64_t *seed) {
    int rows[FABRIC_LEVELS][MOST_RANKS] = {{0}}, size = 1 + below(seed, MOST_RANKS);
    int odds[FABRIC_LEVELS] = {1 + below(seed, 5), 1 + below(seed, 2), 1 + below(seed, 6)};
    bool shuffled = below(seed, 3) == 0;
    for (int rank = 1; rank < size; rank++) {
        bool fresh = true;
        for (int level = 0; level < FABRIC_LEVELS; level++) {
            fresh = fresh && below(seed, odds[level]) == 0;
            rows[level][rank] = rows[level][rank - 1] + fresh;
        }
    }
    for (int rank = 1; shuffled && rank < size; rank++) {
        for (int level = 0, other = below(seed, rank + 1); level < FABRIC_LEVELS; level++) {
            int kept = rows[level][rank];
            rows[level][rank] = rows[level][other];
            rows[level][other] = kept;
        }
    }
    fabric *made = NULL;
    CHECK_OK(fabric_imagine((const int *[]){rows[0], rows[1], rows[2]}, size, &made));
    return made;
}

static findings prove(verify_request request, int trial) {
    findings found;
    request.algorithm = hierarchical_row.build;
    CHECK_THAT(verify_plans(&request, &found) == ALLFOLD_OK, "trial %d, %s%s by %s/%s: %s", trial,
               request.ordered ? "ordered " : "", collective_name((int)request.collective),
               algorithm_get(request.recipe.inner)->name, algorithm_get(request.recipe.outer)->name,
               allfold_last_error());
    CHECK_THAT(found.canonical || !request.ordered, "trial %d is not canonical", trial);
    return found;
}

static void prove_somewhere(recipe named, allfold_collective collective, bool ordered, int trial) {
    uint64_t seed = (uint64_t)trial;
    fabric *cluster = random_cluster(&seed);
    prove((verify_request){.collective = collective,
                           .fabric = cluster,
                           .root = below(&seed, cluster->size),
                           .ordered = ordered,
                           .narrow =
                               !ordered && collective_rows[collective].reduces && below(&seed, 2),
                           .recipe = named,
                           .mappings = 1U << below(&seed, 3)},
          trial);
    fabric_destroy(cluster);
}

TEST(the_defaults_are_right_on_any_placement) {
    for (int trial = 0; trial < (TEST_SANITIZED ? 140 : 1400); trial++)
        prove_somewhere(trial % 2 ? shares : leaders, served[trial % COUNT_OF(served)], false,
                        trial);
}

TEST(the_order_is_canonical_on_any_placement) {
    static const allfold_collective reducing[] = {ALLFOLD_ALLREDUCE, ALLFOLD_REDUCE,
                                                  ALLFOLD_REDUCE_SCATTER};
    for (int trial = 0; trial < (TEST_SANITIZED ? 60 : 600); trial++)
        prove_somewhere(trial % 2 ? shares : leaders, reducing[trial % 3], true, trial);
}

TEST(every_pair_of_algorithms_is_right_or_objected_to) {
    int proved = 0;
    for (int trial = 0; trial < ALGORITHM_COUNT * ALGORITHM_COUNT * 14; trial++) {
        int pair = trial / 14;
        recipe named = {ALGORITHM_HIERARCHICAL, (algorithm_id)(pair / ALGORITHM_COUNT),
                        (algorithm_id)(pair % ALGORITHM_COUNT)};
        allfold_collective collective = served[trial % COUNT_OF(served)];
        bool ordered = trial % 2;
        if (hierarchical_objection(named, collective, ordered) ||
            (ordered && !collective_rows[collective].reduces) || (TEST_SANITIZED && trial % 5))
            continue;
        prove_somewhere(named, collective, ordered, trial);
        proved++;
    }
    CHECK(proved > ALGORITHM_COUNT);
}

/* Between the hosts of a switch, a ring goes up and recursive doubling comes down. */
TEST(a_ring_and_a_butterfly_between_the_same_ranks_have_lanes_enough) {
    recipe named = {ALGORITHM_HIERARCHICAL, ALGORITHM_MESH, ALGORITHM_RECURSIVE_DOUBLING};
    for (int trial = 0; trial < (TEST_SANITIZED ? 20 : 300); trial++)
        prove_somewhere(named, ALLFOLD_ALLREDUCE, false, trial);
}

/* Steps of many chunks fill their links, which would deadlock a mesh or a ring. Slow links make
 * algorithms take other ways. */
TEST(every_algorithm_copes_with_many_chunks_for_each_of_its_own) {
    static const char *const clusters[] = {"hosts=7 per_host=5",
                                           "switches=3 hosts=15 per_host=2 h0-h1=none 2-3=1Mbit"};
    for (int trial = 0; trial < (TEST_SANITIZED ? 2 : 4) * ALGORITHM_COUNT; trial++) {
        fabric *cluster = describe(clusters[trial / ALGORITHM_COUNT / 2]);
        algorithm_id id = (algorithm_id)(trial % ALGORITHM_COUNT);
        bool within = trial / ALGORITHM_COUNT % 2;
        verify_request request = {.fabric = cluster, .root = 8, .recipe = leaders};
        *(within ? &request.recipe.inner : &request.recipe.outer) = id;
        for (size_t i = 0; i < COUNT_OF(served); i++) {
            request.collective = served[i];
            if (!hierarchical_objection(request.recipe, served[i], false))
                prove(request, trial);
        }
        fabric_destroy(cluster);
    }
}

TEST(ranks_of_a_host_need_not_share_memory) {
    fabric *cluster = describe("hosts=2 per_host=3 transport=tcp");
    for (int trial = 0; trial < 2 * (int)COUNT_OF(served); trial++)
        prove((verify_request){.collective = served[trial % COUNT_OF(served)],
                               .fabric = cluster,
                               .root = VERIFY_ROOTS,
                               .recipe = trial % 2 ? shares : leaders,
                               .mappings = MAPPED_ANY},
              trial);
    fabric_destroy(cluster);
}

/* An all-reduce or reduce-scatter that adds up one rank at a time, always in scratch chunk 0. */
static allfold_status one_at_a_time(allfold_plan *plan) {
    int rank = allfold_plan_rank(plan), size = allfold_plan_size(plan);
    bool blocks = allfold_plan_collective(plan) == ALLFOLD_REDUCE_SCATTER;
    for (int target = 0; target < size; target++) {
        int chunk = blocks ? target : 0;
        for (int peer = 0; peer < (target == rank ? size : 1); peer++) {
            allfold_plan_step(plan, 0, chunk, 1,
                              target == rank ? ALLFOLD_FORM_PARTIAL : ALLFOLD_FORM_INPUT);
            if (peer > 0)
                allfold_step_read(plan, rank, ALLFOLD_BUFFER_SCRATCH, 0, ALLFOLD_FORM_PARTIAL);
            if (target != rank || peer == rank)
                allfold_step_read(plan, rank, ALLFOLD_BUFFER_INPUT, chunk, ALLFOLD_FORM_INPUT);
            else
                allfold_step_receive(plan, peer, ALLFOLD_FORM_INPUT);
            if (target == rank)
                allfold_step_write(plan, rank, ALLFOLD_BUFFER_SCRATCH, 0);
            else
                allfold_step_send(plan, target, 0, ALLFOLD_FORM_INPUT);
        }
    }
    int own = blocks ? rank : 0;
    allfold_plan_step(plan, 0, own, 1, ALLFOLD_FORM_FINAL);
    allfold_step_read(plan, rank, ALLFOLD_BUFFER_SCRATCH, 0, ALLFOLD_FORM_PARTIAL);
    allfold_step_write(plan, rank, ALLFOLD_BUFFER_OUTPUT, own);
    return ALLFOLD_OK;
}

TEST(a_users_algorithm_serves_within_and_between_hosts) {
    recipe named = shares;
    CHECK_OK(allfold_algorithm_register("slow", one_at_a_time, ALLFOLD_ALLREDUCE));
    CHECK_OK(allfold_algorithm_register("slow", one_at_a_time, ALLFOLD_REDUCE_SCATTER));
    CHECK_OK(algorithm_find("slow", &named.inner));
    named.outer = named.inner;
    CHECK(hierarchical_choose(named, true, ALLFOLD_REDUCE_SCATTER, false) == named.inner);
    for (int trial = 0; trial < 40; trial++)
        prove_somewhere(named, trial % 2 ? ALLFOLD_ALLREDUCE : ALLFOLD_REDUCE_SCATTER, false,
                        trial);
    CHECK_CONTAINS(hierarchical_objection(named, ALLFOLD_GATHER, false), "does not serve");
}

TEST(levels_too_uneven_for_rails_are_left_out) {
    enum { SIZE = 30 };
    int sockets[SIZE], hosts[SIZE], switches[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        sockets[rank] = rank < 10 ? 0 : rank;
        hosts[rank] = rank < 20 ? rank / 10 : rank;
        switches[rank] = rank / 20;
    }
    fabric *cluster = NULL;
    CHECK_OK(fabric_imagine((const int *[]){sockets, hosts, switches}, SIZE, &cluster));
    for (size_t i = 0; i < COUNT_OF(served); i++)
        prove((verify_request){.collective = served[i], .fabric = cluster, .recipe = shares}, 0);
    fabric_destroy(cluster);
}

TEST(a_thousand_ranks_are_proved) {
    fabric *cluster = describe(TEST_SANITIZED ? "switches=2 hosts=16 sockets=2 per_host=8"
                                              : "switches=8 hosts=128 sockets=2 per_host=8");
    verify_request request = {.collective = ALLFOLD_ALLREDUCE, .fabric = cluster};
    for (int trial = 0; trial < 2; trial++) {
        request.recipe = trial ? shares : leaders;
        prove(request, trial);
    }
    fabric_destroy(cluster);
}

/* ---- Traffic ---- */

static allfold_plan *build(const fabric *cluster, plan_request request) {
    allfold_plan *plan = NULL;
    request.fabric = cluster;
    request.size = cluster->size;
    CHECK_OK(plan_build(hierarchical_row.build, &request, &plan));
    return plan;
}

static int count_readers_abroad(const allfold_plan *plan, const operand *item, const int *groups) {
    int rank = plan->request.rank, readers = 0;
    if (!item->written || item->kind == OPERAND_BUFFER || item->near ||
        item->form == ALLFOLD_FORM_SIGNAL)
        return 0;
    if (item->kind == OPERAND_LINK)
        return groups[item->rank] != groups[rank];
    for (int reader = 0; reader < plan->request.size; reader++)
        readers += groups[reader] != groups[rank];
    return readers;
}

/* What a rank sends out of its group, as a fraction of all chunks. */
static double rank_sends(const fabric *cluster, allfold_level level, plan_request request) {
    allfold_plan *plan = build(cluster, request);
    double sent = 0;
    for (const step *each = plan->steps; each < plan->steps + plan->step_count; each++)
        for (int i = 0; i < each->operand_count; i++)
            sent +=
                (double)each->chunks / plan->chunks *
                count_readers_abroad(plan, &plan_operands(plan, each)[i], cluster->groups[level]);
    plan_destroy(plan);
    return sent;
}

/* The most that one group sends, and the least that one rank does. */
static double group_sends(const fabric *cluster, allfold_level level, plan_request request,
                          double *least) {
    double *sums = calloc((size_t)cluster->size, sizeof *sums), most = 0;
    CHECK(sums);
    *least = cluster->size;
    for (request.rank = 0; request.rank < cluster->size; request.rank++) {
        double sent = rank_sends(cluster, level, request);
        double sum = sums[cluster->groups[level][request.rank]] += sent;
        most = MAX(most, sum);
        *least = MIN(*least, sent);
    }
    free(sums);
    return most;
}

static void check_sends(const fabric *cluster, allfold_level level, plan_request request,
                        double expected) {
    double least, most = group_sends(cluster, level, request, &least);
    CHECK_THAT(most > expected - 1e-9 && most < expected + 1e-9, "%d ranks: %g, and not %g",
               cluster->size, most, expected);
    CHECK(least > 0 || !hierarchical_shares(request.recipe));
}

static const plan_request large = {.collective = ALLFOLD_ALLREDUCE,
                                   .recipe = {.algorithm = ALGORITHM_HIERARCHICAL}};

TEST(a_host_sends_the_least_possible_from_all_its_ranks) {
    static const char *const clusters[] = {
        "hosts=2 per_host=8", "hosts=5 per_host=3 numbering=scattered", "hosts=3 ranks=11",
        "hosts=4 sockets=2 per_host=6", "switches=2 hosts=6 sockets=2 per_host=4"};
    for (size_t i = 0; i < COUNT_OF(clusters); i++) {
        fabric *cluster = describe(clusters[i]);
        double hosts = cluster->group_counts[ALLFOLD_LEVEL_HOST];
        check_sends(cluster, ALLFOLD_LEVEL_HOST, large, 2 * (hosts - 1) / hosts);
        fabric_destroy(cluster);
    }
    fabric *uneven = on_hosts((const int[]){0, 1, 1, 2, 1, 1, 2, 1, 3, 3, 3}, 11);
    check_sends(uneven, ALLFOLD_LEVEL_HOST, large, 1.5);
    fabric_destroy(uneven);
}

TEST(a_switch_sends_the_least_possible) {
    fabric *cluster = describe("switches=3 hosts=12 per_host=2");
    check_sends(cluster, ALLFOLD_LEVEL_SWITCH, large, 4.0 / 3);
    fabric_destroy(cluster);
}

TEST(a_block_leaves_its_host_once_for_each_other_host) {
    fabric *cluster = describe("hosts=4 per_host=4 numbering=scattered");
    plan_request request = {.collective = ALLFOLD_ALLGATHER, .recipe = shares};
    check_sends(cluster, ALLFOLD_LEVEL_HOST, request, 0.75);
    request.collective = ALLFOLD_REDUCE_SCATTER;
    check_sends(cluster, ALLFOLD_LEVEL_HOST, request, 0.75);
    fabric_destroy(cluster);
}

TEST(only_leaders_send_small_messages) {
    fabric *cluster = describe("hosts=4 per_host=3");
    plan_request request = {.collective = ALLFOLD_ALLREDUCE, .recipe = leaders};
    for (; request.rank < cluster->size; request.rank++)
        CHECK((rank_sends(cluster, ALLFOLD_LEVEL_HOST, request) > 0) == (request.rank % 3 == 0));
    fabric_destroy(cluster);
}

TEST(whole_subtrees_are_combined_before_they_leave_a_host) {
    plan_request ordered = large;
    ordered.ordered = true;
    ordered.recipe.outer = ALGORITHM_MESH;
    fabric *aligned = describe("hosts=3 per_host=8"), *odd = describe("hosts=4 per_host=7");
    check_sends(aligned, ALLFOLD_LEVEL_HOST, ordered, 4.0 / 3);
    /* A flat mesh would send 7 x 2 x 21/28 = 10.5. */
    double least, most = group_sends(odd, ALLFOLD_LEVEL_HOST, ordered, &least);
    CHECK_THAT(most < 10.5 / 2, "a host sends %g", most);
    fabric_destroy(odd);
    fabric_destroy(aligned);
}

/* ---- Plans ---- */

static uint64_t hash_abroad(const allfold_plan *plan, const int *hosts) {
    uint64_t hash = (uint64_t)plan->chunks;
    for (const step *each = plan->steps; each < plan->steps + plan->step_count; each++) {
        for (int i = 0; i < each->operand_count; i++) {
            const operand *item = &plan_operands(plan, each)[i];
            for (int j = 0; hosts[item->rank] != hosts[plan->request.rank] && j < each->chunks; j++)
                hash = hash_mix(hash ^ (uint64_t)step_chunk(plan, each, j)) +
                       (uint64_t)(item->rank << 8 | item->lane << 4 | (int)item->form);
        }
    }
    return hash;
}

TEST(mapped_buffers_are_used_and_change_nothing_between_hosts) {
    static const bool shared[6] = {true, true, true, true, true, true};
    fabric *cluster = describe("hosts=2 per_host=3");
    for (size_t i = 0; i < COUNT_OF(served); i++) {
        verify_request mapped = {
            .collective = served[i], .fabric = cluster, .recipe = shares, .mappings = MAPPED_ANY};
        CHECK(prove(mapped, 0).maps);
        plan_request request = {.collective = served[i], .recipe = shares};
        for (; request.rank < cluster->size; request.rank++) {
            request.shared = NULL;
            allfold_plan *without = build(cluster, request);
            request.shared = shared;
            allfold_plan *with = build(cluster, request);
            const int *hosts = cluster->groups[ALLFOLD_LEVEL_HOST];
            CHECK(hash_abroad(with, hosts) == hash_abroad(without, hosts));
            plan_destroy(with);
            plan_destroy(without);
        }
    }
    fabric_destroy(cluster);
}

TEST(a_plan_among_16384_ranks_has_a_few_steps_for_each) {
    fabric *cluster = describe("hosts=2048 per_host=8");
    plan_request request = large;
    request.rank = 9001;
    allfold_plan *plan = build(cluster, request);
    CHECK(plan->step_count < 3 * cluster->size && plan->scratch_chunks <= plan->chunks / 8);
    plan_destroy(plan);
    fabric_destroy(cluster);
}

TEST(one_group_runs_the_plain_algorithm) {
    static const char *const clusters[] = {"hosts=1 ranks=5", "hosts=5 ranks=5"};
    for (int i = 0; i < 2; i++) {
        fabric *cluster = describe(clusters[i]);
        plan_request request = {.collective = ALLFOLD_ALLREDUCE,
                                .size = 5,
                                .recipe = {ALGORITHM_HIERARCHICAL, ALGORITHM_MESH, ALGORITHM_RING},
                                .fabric = cluster};
        allfold_plan *plan = build(cluster, request), *plain = NULL;
        CHECK_OK(plan_build((i ? ring_row : mesh_two_shot_row).build, &request, &plain));
        CHECK(plan->chunks == plain->chunks && plan->step_count == plain->step_count &&
              plan->operand_count == plain->operand_count && plan->lanes == plain->lanes);
        plan_destroy(plain);
        plan_destroy(plan);
        fabric_destroy(cluster);
    }
}

TEST(a_recipe_that_cannot_serve_says_why) {
    recipe ring_within = {ALGORITHM_HIERARCHICAL, ALGORITHM_RING, 0};
    recipe ring_between = {ALGORITHM_HIERARCHICAL, 0, ALGORITHM_RING};
    recipe nested = {ALGORITHM_HIERARCHICAL, ALGORITHM_HIERARCHICAL, 0};
    CHECK_CONTAINS(hierarchical_objection(ring_within, ALLFOLD_REDUCE_SCATTER, true),
                   "within a host does not keep the canonical order");
    CHECK_CONTAINS(hierarchical_objection(ring_between, ALLFOLD_ALLREDUCE, true),
                   "between hosts does not keep the canonical order");
    CHECK(!hierarchical_objection(ring_between, ALLFOLD_BARRIER, true));
    CHECK_CONTAINS(hierarchical_objection(nested, ALLFOLD_ALLREDUCE, false), "plain algorithms");
    CHECK_CONTAINS(hierarchical_objection(shares, ALLFOLD_GATHERV, false), "do not serve");
    fabric *cluster = describe("hosts=2 per_host=2");
    allfold_plan *plan = NULL;
    plan_request request = {.collective = ALLFOLD_SCAN, .size = 4, .fabric = cluster};
    CHECK_STATUS(plan_build(hierarchical_row.build, &request, &plan), ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("do not serve");
    fabric_destroy(cluster);
}
