/* Settings and rules as people type them. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"
#include "comm/config.h"
#include "support/harness.h"

static settings values;
static rules parsed;

static int64_t number_of(setting_id id, const char *assignment) {
    allfold_config config = ALLFOLD_CONFIG_INIT;
    config.settings = (const char *[]){assignment, NULL};
    CHECK_OK(config_load(&config, &values, &parsed));
    return values.of[id].number;
}

TEST(names_and_values_take_any_case_and_spacing) {
    CHECK(number_of(SETTING_TIMEOUT, " Timeout = 500 MS\r\n") == 500 * MILLISECOND);
    CHECK(number_of(SETTING_TIMEOUT, "ALLFOLD_TIMEOUT=5m") == 300 * SECOND);
    CHECK(number_of(SETTING_TIMEOUT, "timeout=Never") == NEVER);
    CHECK(number_of(SETTING_REPRODUCIBLE, "reproducible= ON ") == 1);
    CHECK(number_of(SETTING_LOG_LEVEL, "log_level=4") == LOG_DEBUG);
    CHECK(number_of(SETTING_TRANSPORTS, "transports=TCP, shm") == (ALLOW_TCP | ALLOW_SHM));
    CHECK(!(number_of(SETTING_TRANSPORTS, "transports=^shm") & ALLOW_SHM));
}

TEST(a_list_of_gpu_paths_keeps_the_hosts_transports) {
    const int64_t hosts = ALLOW_SHM | ALLOW_TCP | ALLOW_RDMA | ALLOW_URING | ALLOW_NETWORKS;
    CHECK(number_of(SETTING_TRANSPORTS, "transports=host_staged") == (ALLOW_HOST_STAGED | hosts));
    CHECK(number_of(SETTING_TRANSPORTS, "transports=cuda_ipc") ==
          (ALLOW_CUDA_IPC | ALLOW_NVLINK | ALLOW_PCIE_P2P | hosts));
    CHECK(number_of(SETTING_TRANSPORTS, "transports=nvlink,shm") ==
          (ALLOW_NVLINK | ALLOW_CUDA_IPC | ALLOW_CUDA_VMM | ALLOW_SHM));
}

TEST(a_config_wins_over_the_environment) {
    setenv("allfold_timeout", "7s", 1);
    CHECK(number_of(SETTING_TIMEOUT, "algo=ring") == 7 * SECOND);
    CHECK(number_of(SETTING_TIMEOUT, "timeout=9s") == 9 * SECOND);
}

static void expect_refusal(const char *name, const char *value, const char *words) {
    setenv(name, value, 1);
    CHECK_STATUS(allfold_config_check(NULL), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS(name);
    CHECK_ERROR_HAS(words);
    unsetenv(name);
}

TEST(a_bad_value_names_the_variable_and_what_it_takes) {
    expect_refusal("ALLFOLD_TIMEOUT", "soon", "500ms");
    for (transport_id id = 0; id < TRANSPORT_COUNT; id++)
        expect_refusal("ALLFOLD_TRANSPORTS", "udp", transport_names[id]);
    expect_refusal("ALLFOLD_SIZE", "0", "1 to 65536");
    expect_refusal("ALLFOLD_ALGO", "rong", "mesh_two_shot, ring");
    expect_refusal("ALLFOLD_ALGO", "allreduse=ring", "no collective \"allreduse\"");
    expect_refusal("ALLFOLD_ALGO", "allreduce:1M-4K=ring", "not a range");
    expect_refusal("ALLFOLD_ALGO", "mesh/hierarchical", "a hierarchy already");
    expect_refusal("ALLFOLD_ALGO", "mesh/ring/tree", "no algorithm \"ring/tree\"");
    expect_refusal("ALLFOLD_ALGO", "allreduce=", "no algorithm");
}

static allfold_status check_rules(const char *typed) {
    setenv("ALLFOLD_ALGO", typed, 1);
    return allfold_config_check(NULL);
}

TEST(a_ring_cannot_be_reproducible) {
    setenv("ALLFOLD_REPRODUCIBLE", "1", 1);
    const char *const refused[] = {"ring", "mesh/ring", "ring/tree", "reduce_scatter:1M-=ring"};
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        CHECK_STATUS(check_rules(refused[i]), ALLFOLD_ERR_UNSUPPORTED);
        CHECK_ERROR_HAS("canonical order");
        CHECK_ERROR_HAS("use one of auto, mesh");
    }
    CHECK_OK(check_rules("allgather=ring; barrier=ring; broadcast=mesh/chain"));
    CHECK_OK(check_rules("allreduce=tree; ring"));
}

TEST(a_rule_that_can_never_be_served_is_refused_at_once) {
    CHECK_STATUS(check_rules("alltoall=tree"), ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("tree, which ALLFOLD_ALGO names, cannot serve alltoall");
    CHECK_ERROR_HAS("pairwise");
    CHECK_STATUS(check_rules("gatherv=tree"), ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("counts");
    CHECK_OK(check_rules("tree; allgather=tree/ring"));
}

static uint64_t hash_of(const char *typed) {
    CHECK_OK(rules_parse(typed, &parsed));
    return rules_hash(&parsed);
}

TEST(rules_that_mean_the_same_agree) {
    uint64_t clean = hash_of("allreduce:0-64K=tree;allreduce=mesh/ring");
    CHECK(hash_of(" AllReduce : 0 - 64 KiB = Tree ;\r\n\r\n allreduce = MESH / ring ; ") == clean);
    CHECK(hash_of("All_Reduce:-64K=tree\nall-reduce:0-max=mesh/ring") == clean);
    CHECK(hash_of("ring") != hash_of("ring/ring"));
    CHECK(hash_of("allreduce:0-32K=tree;allreduce=mesh/ring") != clean);
}

TEST(ranks_are_crowded_when_they_outnumber_their_cores) {
    member members[3] = {{.cpus = {1}}, {.cpus = {2}}, {.cpus = {12}}};
    CHECK(!member_is_crowded(members, 3, 0));
    members[1].cpus[0] = 1;
    CHECK(member_is_crowded(members, 3, 0) && !member_is_crowded(members, 3, 2));
    members[1].machine = 1;
    CHECK(!member_is_crowded(members, 3, 0));
    members[0].quota = 1;
    CHECK(member_is_crowded(members, 3, 0));
}
