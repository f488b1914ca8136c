/* Ranks whose settings differ are all told. */
#include "control/startup/agreement.h"
#include "startup_helpers.h"

typedef struct difference {
    int rank;
    const char *name, *value;
    const char *odd, *usual;
} difference;

static const difference *chosen;

static void differ_in_a_setting(int rank) {
    if (rank == chosen->rank)
        setenv(chosen->name, chosen->value, 1);
    meet_at(0, 4);
    check_refusal(NULL, ALLFOLD_ERR_MISMATCH, chosen->odd);
    CHECK_ERROR_HAS(chosen->usual);
}

TEST(every_rank_is_told_of_a_differing_setting) {
    static const difference differences[] = {
        {2, "ALLFOLD_ALGO", "ring", "has ALLFOLD_ALGO=ring", "ranks 0,1,3 have ALLFOLD_ALGO unset"},
        {0, "ALLFOLD_REPRODUCIBLE", "on", "rank 0 (", "ranks 1,2,3 have ALLFOLD_REPRODUCIBLE=0"},
        {1, "ALLFOLD_OPTIMISE", "yes", "rank 1 (", "ranks 0,2,3 have ALLFOLD_OPTIMISE=0"},
        {3, "ALLFOLD_SIZE", "5", "has ALLFOLD_SIZE=5", "ranks 0,1,2 have ALLFOLD_SIZE=4"},
        {0, "ALLFOLD_SIZE", "2", "has ALLFOLD_SIZE=2", "ranks 1,2,3 have ALLFOLD_SIZE=4"},
        {3, "ALLFOLD_RANK", "1", "two processes claim to be rank 1", "ALLFOLD_RANK"},
        {3, "ALLFOLD_RANK", "0", "two processes claim to be rank 0", "ALLFOLD_RANK"},
    };
    for (chosen = differences; chosen < differences + COUNT_OF(differences); chosen++)
        ranks_run(4, differ_in_a_setting);
}

static void come_late_to_a_difference(int rank) {
    setenv("ALLFOLD_REPRODUCIBLE", rank == 0 ? "1" : "0", 1);
    if (rank == 2)
        clock_sleep(2 * SECOND);
    check_refusal(NULL, ALLFOLD_ERR_MISMATCH, "start-up: rank 0 (");
}

TEST(a_late_rank_is_told_too_and_decides_the_minority) {
    ranks_run(3, come_late_to_a_difference);
}

static void spell_differently(int rank) {
    setenv("ALLFOLD_ALGO", rank ? "ring" : " RING ", 1);
    setenv("ALLFOLD_REPRODUCIBLE", rank ? "0" : "off", 1);
    join_and_sum(rank);
}

TEST(settings_that_mean_the_same_agree) {
    ranks_run(2, spell_differently);
}

/* The help is the promise. A setting that holds text is compared by whatever reads it. */
TEST(a_number_that_ranks_must_agree_on_is_compared) {
    static settings values;
    CHECK_OK(settings_load(&values, (const char *[]){"agg=localhost:1", NULL}));
    uint64_t usual = settings_hash_agreed(&values);
    for (setting_id id = 0; id < SETTING_COUNT; id++) {
        const setting_row *row = &setting_rows[id];
        bool is_promised = id == SETTING_AGG || (row->parse && strstr(row->help, "must agree"));
        values.of[id].number++;
        CHECK_THAT((settings_hash_agreed(&values) != usual) == is_promised, "%s", row->name);
        values.of[id].number--;
    }
}

TEST(a_differing_version_is_judged_before_all_else) {
    application all[3];
    for (int rank = 0; rank < 3; rank++)
        all[rank] = (application){1, 1 << 10, rank, 3, 40 + rank, .host = "node"};
    CHECK_OK(agreement_check(all, 3));
    all[1].protocol = 2;
    all[1].library = 2 << 10 | 5;
    all[2].rules = 9;
    CHECK_STATUS(agreement_check(all, 3), ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS("rank 1 (node, pid 41) has allfold 0.2.5 (protocol 2), ranks 0,2 have allfold "
                    "0.1.0 (protocol 1)");
    CHECK_STATUS(agreement_check((application[]){all[0], all[2]}, 2), ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS("rank 2 (node, pid 42) differs from rank 0 in ALLFOLD_TUNING_FILE");
}

static void name_no_interface(int rank) {
    (void)rank;
    setenv("ALLFOLD_IFNAME", "nowhere7", 1);
    check_refusal(NULL, ALLFOLD_ERR_ARGUMENT, "ALLFOLD_IFNAME");
    CHECK_ERROR_HAS(" lo (127.0.0.1)");
}

TEST(an_unknown_interface_is_an_error_that_lists_the_known) {
    ranks_run(2, name_no_interface);
}
