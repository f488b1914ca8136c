/* The file of tuned rules: reading it, judging whether it fits the job, and following it. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "comm/query.h"
#include "support/checked.h"
#include "support/harness.h"
#include "support/ranks.h"

#define HEAD                                                                                       \
    "format = 1\nprocessor = P 1\nranks = 2\nsockets = 1\nhosts = 1\nswitches = 1\n"               \
    "transports = shm\nlinks = mesh\ncrowded = no\n"

static settings values;
static rules parsed;

/* A file that only this process and its children see, and that goes when they do. */
static const char *file_of(const char *content, size_t length) {
    static char paths[2][32];
    static int next;
    FILE *file = tmpfile();
    CHECK(file && fwrite(content, 1, length, file) == length && fflush(file) == 0);
    char *path = paths[next++ % 2];
    snprintf(path, sizeof *paths, "/proc/self/fd/%d", dup(fileno(file)));
    fclose(file);
    return path;
}

static allfold_status load(const char *content) {
    return tuning_load(file_of(content, strlen(content)), &parsed.tuned);
}

static uint64_t hash_of(const char *content) {
    CHECK_OK(load(content));
    return parsed.tuned.hash;
}

#define NO_BREAK "\xc2\xa0"

TEST(a_file_means_the_same_however_it_was_saved) {
    uint64_t clean = hash_of(HEAD "allreduce:0-64K = tree\nreduce_scatter = mesh\n");
    CHECK(hash_of("\xef\xbb\xbf" HEAD "allreduce:0-64K=tree\nreduce_scatter=mesh") == clean);
    CHECK(hash_of("$ cat rules.txt\r\nRules of node-a\r\n\r\n FORMAT=1 \r\nRanks :\t02\r\n"
                  "processor =  p   1\rSockets = 1\rhosts = 1\r\nswitches = 1 # one rack\r\n\r\n"
                  "transports = SHM\r\nlinks = Mesh\r\ncrowded = False\r\n"
                  "  All_Reduce : 0 - 64 KiB = Tree\r\n# comment\r\nReduceScatter = MESH\r\n") ==
          clean);
    CHECK(hash_of("format" NO_BREAK "=" NO_BREAK "1\nprocessor = P" NO_BREAK "1\nranks = 2\n"
                  "sockets = 1\nhosts = 1\nswitches = 1\ntransports = shm\nlinks = mesh\n"
                  "crowded = no\n" NO_BREAK
                  "allreduce:0-64K = tree\nreduce_scatter = mesh") == clean);
    CHECK(hash_of(HEAD "allreduce:0-32K = tree\nreduce_scatter = mesh\n") != clean);
}

static void expect_refusal(const char *content, allfold_status status, const char *words) {
    CHECK_STATUS(load(content), status);
    CHECK_ERROR_HAS("ALLFOLD_TUNING_FILE /proc/self/fd/");
    CHECK_ERROR_HAS(words);
}

TEST(a_malformed_file_gets_its_line_and_cause) {
    const char *const cases[][2] = {
        {HEAD "allreduce = rong", "line 10: there is no algorithm \"rong\""},
        {HEAD "\r\n\r\nallreduse = ring", "line 12: there is no collective \"allreduse\""},
        {HEAD "allreduce:4K-1K = ring", "line 10: \"4K-1K\" is not a range"},
        {HEAD "allreduce:0-4", "line 10: \"allreduce:0-4\" is not a rule"},
        {HEAD "ranks = 3", "line 10: ranks is given twice"},
        {HEAD "trees = 17", "line 10: trees is \"17\""},
        {HEAD "trees = 1\ntrees = 1", "line 11: trees is given twice"},
        {HEAD HEAD, "line 10: format is given twice"},
        {"format = one", "line 1: format is \"one\""},
        {"format = 1\nranks = many", "line 2: ranks is \"many\""},
        {"format = 1\nranks = 2", "the line \"processor = ...\" is missing"},
        {"allreduce = ring", "no line reads \"format = 1\""},
        {"", "no line reads"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(cases[i][0], ALLFOLD_ERR_ARGUMENT, cases[i][1]);
    expect_refusal("format = 3\nanything else", ALLFOLD_ERR_UNSUPPORTED, "format 3 is newer");
}

TEST(what_is_no_text_file_is_refused) {
    const char *const cases[][2] = {{file_of("\xff\xfe"
                                             "f\0o\0",
                                             6),
                                     "save it as UTF-8"},
                                    {"/dev/zero", "larger than 1 MiB"},
                                    {"/", "Is a directory"},
                                    {"/no/such/file", "No such file"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK_STATUS(tuning_load(cases[i][0], &parsed.tuned), ALLFOLD_ERR_ARGUMENT);
        CHECK_ERROR_HAS(cases[i][1]);
    }
}

/* What is chosen under the checked-in file of format 1. */
static const char *chosen(const char *cluster, const char *processor, call_shape call) {
    static allfold_choice told;
    fabric *joined = NULL;
    CHECK_OK(allfold_private_fabric_describe(cluster, &joined));
    snprintf(joined->processor, sizeof joined->processor, "%s", processor);
    selector choices;
    choice made;
    CHECK_OK(selector_open(&choices, &parsed, &values, joined, NULL));
    CHECK(!choices.steered);
    CHECK_OK(select_explain(&choices, NULL, &call, &made, &told));
    selector_close(&choices);
    fabric_destroy(joined);
    return strstr(told.reason, "ALLFOLD_TUNING_FILE names") ? told.algorithm : "not tuned";
}

TEST(a_file_of_format_1_steers_the_job_that_it_describes_and_no_other) {
    static const char cluster[] = "hosts=2 ranks=8", processor[] = "Example 9000, 8 CPUs";
    CHECK_OK(tuning_load(TEST_FIXTURES "/tuning_format_1.txt", &parsed.tuned));
    call_shape call = {.collective = ALLFOLD_ALLREDUCE, .bytes = 4095};
    CHECK_CONTAINS(chosen(cluster, processor, call), "tree");
    call.bytes = 4096;
    CHECK_CONTAINS(chosen(cluster, processor, call), "mesh/ring");
    call.bytes = MIB;
    CHECK_CONTAINS(chosen(cluster, processor, call), "ring");
    CHECK_CONTAINS(chosen(cluster, "Example 9100, 8 CPUs", call), "not tuned");
    CHECK_CONTAINS(chosen("hosts=2 ranks=6", processor, call), "not tuned");
    CHECK_CONTAINS(chosen("hosts=4 ranks=8", processor, call), "not tuned");
    CHECK_CONTAINS(chosen("hosts=2 ranks=8 transport=tcp", processor, call), "not tuned");
    call.ordered = true;
    CHECK_CONTAINS(chosen(cluster, processor, call), "mesh_two_shot");
    call.collective = ALLFOLD_SCAN;
    CHECK_CONTAINS(chosen(cluster, processor, call), "not tuned");
}

TEST(a_file_of_format_2_opens_whole) {
    CHECK_OK(tuning_load(TEST_FIXTURES "/tuning_format_2.txt", &parsed.tuned));
    const tuning *read = &parsed.tuned;
    CHECK(read->trees == 1 && read->count == 2);
    CHECK(read->of[0].high == 16 && read->of[0].wanted.between_hosts == ALGORITHM_TREE);
    CHECK(read->of[1].low == 32769 && read->of[1].wanted.between_hosts == ALGORITHM_AGGREGATE);
}

/* Each line that is no comment is taken away in turn, and the file must then mean another thing. */
static void check_that_every_line_counts(const char *sample) {
    uint64_t whole = hash_of(sample);
    for (const char *line = sample; *line; line = strchr(line, '\n') + 1) {
        char rest[4096];
        snprintf(rest, sizeof rest, "%.*s%s", (int)(line - sample), sample, strchr(line, '\n'));
        bool is_same = load(rest) == ALLFOLD_OK && parsed.tuned.hash == whole;
        CHECK(is_same == (*line == '#' || *line == '\n'));
    }
}

TEST(every_format_has_a_stored_sample_that_opens_whole) {
    for (int format = 1; format <= TUNING_FORMAT; format++) {
        char path[PATH_MAX], heading[32], sample[4096] = "";
        snprintf(path, sizeof path, TEST_FIXTURES "/tuning_format_%d.txt", format);
        snprintf(heading, sizeof heading, "\nformat = %d\n", format);
        CHECK_OK(tuning_load(path, &parsed.tuned));
        FILE *file = fopen(path, "r");
        size_t length = file ? fread(sample, 1, sizeof sample - 1, file) : 0;
        CHECK(length > 0 && feof(file) && sample[length - 1] == '\n');
        fclose(file);
        CHECK_CONTAINS(sample, heading);
        check_that_every_line_counts(sample);
    }
}

/* ---- In a job ---- */

static allfold_comm *create_with(const char *content) {
    setenv("ALLFOLD_TUNING_FILE", file_of(content, strlen(content)), 1);
    allfold_comm *comm = NULL;
    CHECK_OK(allfold_comm_create(NULL, &comm));
    return comm;
}

static const char *chosen_in(allfold_comm *comm, size_t count) {
    static allfold_choice told = ALLFOLD_CHOICE_INIT;
    CHECK_OK(allfold_comm_query(comm, ALLFOLD_ALLREDUCE, count, ALLFOLD_U32, ALLFOLD_SUM, 0, NULL,
                                &told));
    checked_run(comm, count, NULL, false, false);
    return told.algorithm;
}

static allfold_status idle(allfold_plan *plan) {
    (void)plan;
    return ALLFOLD_OK;
}

static void follow_tuned_rules(int rank) {
    (void)rank;
    CHECK_OK(allfold_algorithm_register("mine", ring_row.build, ALLFOLD_ALLREDUCE));
    CHECK_OK(allfold_algorithm_register("idle", idle, ALLFOLD_ALLREDUCE));
    allfold_comm *first = NULL;
    CHECK_OK(allfold_comm_create(NULL, &first));
    text content = {0};
    allfold_private_tuning_heading(allfold_private_comm_selector(first)->fabric, false, &content);
    text_add(&content, "allreduce:0-40 = idle\nallreduce:0-400 = tree\nallreduce = mine\n");
    setenv("ALLFOLD_ALGO", "allreduce:8=mesh_two_shot", 1);
    allfold_comm *comm = create_with(content.chars);
    CHECK_CONTAINS(chosen_in(comm, 2), "mesh_two_shot");
    CHECK_CONTAINS(chosen_in(comm, 10), "tree");
    CHECK_CONTAINS(chosen_in(comm, 1000), "mine");
    allfold_comm_destroy(comm);
    allfold_comm_destroy(first);
}

TEST(tuned_rules_yield_to_the_users_and_pass_over_a_flawed_algorithm) {
    ranks_run(2, follow_tuned_rules);
}

static void ignore_foreign_rules(int rank) {
    (void)rank;
    for (int again = 0; again < 2; again++) {
        allfold_comm *comm = create_with(HEAD "allreduce = ring");
        CHECK_CONTAINS(chosen_in(comm, 1), "mesh_one_shot");
        allfold_comm_destroy(comm);
    }
}

TEST(rules_of_another_machine_draw_one_warning_and_are_not_used) {
    const char *path = file_of("", 0);
    setenv("ALLFOLD_LOG_FILE", path, 1);
    ranks_run(2, ignore_foreign_rules);
    char logged[2048] = "";
    FILE *file = fopen(path, "r");
    CHECK(file && fread(logged, 1, sizeof logged - 1, file) > 0);
    fclose(file);
    CHECK_CONTAINS(logged, "another machine or job (processor = P 1, here ");
    CHECK_THAT(strchr(logged, '\n') == strrchr(logged, '\n'), "%s", logged);
}

static void start_with_other_files(int rank) {
    const char *content = rank ? HEAD "allreduce = ring" : HEAD "allreduce = tree";
    setenv("ALLFOLD_TUNING_FILE", file_of(content, strlen(content)), 1);
    allfold_comm *comm = NULL;
    CHECK_STATUS(allfold_comm_create(NULL, &comm), ALLFOLD_ERR_MISMATCH);
}

TEST(ranks_with_other_files_mismatch) {
    ranks_run(2, start_with_other_files);
}
