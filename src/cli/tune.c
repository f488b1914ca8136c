/* allfold tune: reads what to measure, and starts the ranks or is one of them. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/draft.h"
#include "cli/launch/launch.h"
#include "cli/options.h"
#include "cli/tune/tune.h"

enum {
    OPTION_RANKS,
    OPTION_SIZES,
    OPTION_OUTPUT,
    OPTION_MEMORY,
    OPTION_DTYPE,
    OPTION_TIME,
    OPTION_JSON,
    OPTION_AS_RANK
};

static const char *name_collective(int index) {
    return allfold_collective_name((allfold_collective)index);
}

static exit_code read_collectives(char **words, uint32_t *chosen) {
    for (; *words; words++) {
        text copy = {0};
        text_add(&copy, "%s", *words);
        for (char *rest = copy.chars; rest;) {
            const char *name = text_trim(strsep(&rest, ","));
            int index = -1;
            CLI_TRY(options_choice("a collective", *name ? name : NULL, name_collective, &index));
            *chosen |= index < 0 ? 0 : COLLECTIVE_BIT(index);
        }
    }
    *chosen = *chosen ? *chosen : COLLECTIVE_BIT(COLLECTIVE_COUNT) - 1;
    return EXIT_OK;
}

static int compare_sizes(const void *a, const void *b) {
    return (*(const size_t *)a > *(const size_t *)b) - (*(const size_t *)a < *(const size_t *)b);
}

static exit_code read_time(const char *typed, int64_t *each) {
    text copy = {0};
    text_add(&copy, "%s", typed ? typed : "30ms");
    if (text_to_duration(text_trim(copy.chars), each) && *each > 0 && *each <= 60 * SECOND)
        return EXIT_OK;
    return cli_misuse("--time is \"%s\", but it takes a time such as 30ms, up to 1m", copy.chars);
}

static exit_code read_request(const arguments *given, tune_request *request) {
    const char *const *values = given->values;
    bench_request *each = &request->bench;
    CLI_TRY(read_collectives(given->words, &request->collectives));
    CLI_TRY(bench_read_memory(values[OPTION_MEMORY], each));
    CLI_TRY(bench_read_dtype(values[OPTION_DTYPE], each));
    CLI_TRY(bench_read_sizes(values[OPTION_SIZES], each));
    CLI_TRY(read_time(values[OPTION_TIME], &each->time_each));
    if (each->memory == BENCH_CUDA)
        return cli_misuse("rules are for host memory, so --memory takes host or shared");
    if (each->size_count > MOST_TUNED_SIZES)
        return cli_misuse("--sizes takes at most %d sizes", MOST_TUNED_SIZES);
    qsort(each->sizes, (size_t)each->size_count, sizeof *each->sizes, compare_sizes);
    each->json = values[OPTION_JSON] != NULL;
    request->path = values[OPTION_OUTPUT] ? values[OPTION_OUTPUT] : "allfold-tuning.txt";
    return *request->path ? EXIT_OK : cli_misuse("--output needs the name of a file");
}

static exit_code run_tune(const arguments *given) {
    int64_t ranks = 0;
    tune_request request = {.bench = BENCH_REQUEST_INIT};
    CLI_TRY(options_integer("-n", given->values[OPTION_RANKS], 1, MOST_LOCAL_RANKS, &ranks));
    CLI_TRY(read_request(given, &request));
    if (ranks == 0 || given->values[OPTION_AS_RANK])
        return comparisons_run(&request);
    CLI_TRY(draft_check(request.path));
    return launch_self(given->typed, (int)ranks);
}

const command command_tune = {
    .name = "tune",
    .summary = "measure every algorithm, and save the fastest as rules",
    .usage = "[COLLECTIVE...] [-n N] [OPTION...]",
    .description =
        "Times every algorithm that serves each collective (default: all of them), in turns, and\n"
        "checks the results. It tells how the library's own choice compares with the fastest,\n"
        "and saves rules that ALLFOLD_TUNING_FILE loads for such a job on such a machine.\n\n"
        "Without -n it is one rank of a job that another launcher has started.",
    .options =
        {
            [OPTION_RANKS] = {"ranks", "n", "N", "how many ranks to start on this machine"},
            [OPTION_SIZES] = {"sizes", NULL, "LIST",
                              "bytes of the larger buffer, such as 8,1M (default: 8 to 128M)"},
            [OPTION_OUTPUT] = {"output", "o", "FILE",
                               "where rank 0 saves the rules (default: allfold-tuning.txt)"},
            [OPTION_MEMORY] = {"memory", NULL, "KIND",
                               "host (malloc; default) or shared (allfold_alloc)"},
            [OPTION_DTYPE] = {"dtype", NULL, "TYPE", "such as i32 or bf16 (default: f32)"},
            [OPTION_TIME] = {"time", NULL, "TIME", "for one algorithm at one size (default: 30ms)"},
            [OPTION_JSON] = {"json", NULL, NULL, "report as JSON"},
            [OPTION_AS_RANK] = {"as-rank", NULL, NULL, NULL},
        },
    .run = run_tune,
};
