/* allfold bench: reads what to measure, and starts the ranks or is one of them. */
#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "cli/bench/bench.h"
#include "cli/launch/launch.h"
#include "cli/options.h"

#define SIZES_OF_ALL "8,64K,64M"
#define TIME_EACH_OF_ALL (20 * MILLISECOND)

enum {
    OPTION_RANKS,
    OPTION_SIZES,
    OPTION_MEMORY,
    OPTION_BUFFERS,
    OPTION_STREAMS,
    OPTION_GRAPH,
    OPTION_DTYPE,
    OPTION_OP,
    OPTION_ROOT,
    OPTION_ALGO,
    OPTION_IN_PLACE,
    OPTION_APART,
    OPTION_ITERS,
    OPTION_WARMUP,
    OPTION_JSON,
    OPTION_PLOT,
    OPTION_AS_RANK,
};

static const char *op_name(int index) {
    return allfold_op_name((allfold_op)index);
}

static exit_code read_collective(char *const *words, bench_request *request) {
    for (int i = 0; words[i]; i++) {
        uint64_t bytes;
        if (strchr(words[i], ',') || text_to_bytes(words[i], &bytes))
            return cli_misuse("\"%s\" stands alone; write sizes as one word, as in --sizes 8,1M",
                              words[i]);
        if (i > 0)
            return cli_misuse("it takes one collective, but also got \"%s\"", words[i]);
    }
    if (!words[0] || !options_same_name(words[0], "all"))
        return bench_read_collective(words[0], request);
    request->collective = NULL;
    request->time_each = TIME_EACH_OF_ALL;
    return EXIT_OK;
}

static exit_code refuse_idle_options(const arguments *given, const bench_collective *collective) {
    static const struct {
        int option;
        unsigned needs, refuses;
        const char *reason;
    } rules[] = {{OPTION_SIZES, 0, NO_DATA, "moves no data"},
                 {OPTION_PLOT, 0, NO_DATA, "moves no data"},
                 {OPTION_DTYPE, 0, NO_DATA, "moves no data"},
                 {OPTION_OP, 0, NO_DATA, "moves no data"},
                 {OPTION_IN_PLACE, 0, NO_DATA, "moves no data"},
                 {OPTION_IN_PLACE, 0, MESSAGES, "needs two buffers"},
                 {OPTION_ALGO, 0, MESSAGES, "has no algorithms"},
                 {OPTION_OP, REDUCES, 0, "combines nothing"},
                 {OPTION_ROOT, ROOTED, 0, "has no root"}};
    if (!collective && given->values[OPTION_PLOT])
        return cli_misuse("--plot needs one collective");
    if (!collective)
        return given->values[OPTION_ALGO] ? cli_misuse("--algo needs one collective") : EXIT_OK;
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        bool applies = (!rules[i].needs || collective->traits & rules[i].needs) &&
                       !(collective->traits & rules[i].refuses);
        if (given->values[rules[i].option] && !applies)
            return cli_misuse("%s %s, so --%s does not apply",
                              bench_collective_name(collective->id), rules[i].reason,
                              command_bench.options[rules[i].option].name);
    }
    return EXIT_OK;
}

static exit_code read_gpu_options(const char *const *values, bench_request *request) {
    int kind = BUFFERS_ALLOCATED;
    for (int i = OPTION_BUFFERS; i <= OPTION_GRAPH; i++)
        if (values[i] && request->memory != BENCH_CUDA)
            return cli_misuse("--%s needs --memory cuda", command_bench.options[i].name);
    CLI_TRY(options_choice("--buffers", values[OPTION_BUFFERS], buffers_kind_name, &kind));
    request->buffers = (buffers_kind)kind;
    request->streams = values[OPTION_STREAMS] != NULL;
    request->graph = values[OPTION_GRAPH] != NULL;
    request->tries_all_buffers =
        request->memory == BENCH_CUDA && !values[OPTION_BUFFERS] && !request->graph;
    return EXIT_OK;
}

static const char *sizes_of(const bench_collective *collective, const char *typed) {
    if (!collective)
        return typed ? typed : SIZES_OF_ALL;
    return collective->traits & NO_DATA ? "0" : typed;
}

static exit_code read_request(const arguments *given, bench_request *request) {
    const char *const *values = given->values;
    int op = ALLFOLD_SUM;
    int64_t root = 0;
    CLI_TRY(read_collective(given->words, request));
    CLI_TRY(refuse_idle_options(given, request->collective));
    CLI_TRY(bench_read_memory(values[OPTION_MEMORY], request));
    CLI_TRY(bench_read_dtype(values[OPTION_DTYPE], request));
    CLI_TRY(bench_read_sizes(sizes_of(request->collective, values[OPTION_SIZES]), request));
    CLI_TRY(read_gpu_options(values, request));
    CLI_TRY(options_choice("--op", values[OPTION_OP], op_name, &op));
    CLI_TRY(options_integer("--root", values[OPTION_ROOT], 0, INT_MAX, &root));
    CLI_TRY(options_integer("--iters", values[OPTION_ITERS], 1, INT_MAX, &request->iterations));
    CLI_TRY(options_integer("--warmup", values[OPTION_WARMUP], 0, INT_MAX, &request->warmup));
    request->op = (allfold_op)op;
    request->root = (int)root;
    request->algorithms = values[OPTION_ALGO];
    request->in_place = values[OPTION_IN_PLACE] != NULL;
    request->apart = values[OPTION_APART] != NULL;
    request->json = values[OPTION_JSON] != NULL;
    request->plot = values[OPTION_PLOT];
    if (request->plot && !*request->plot)
        return cli_misuse("--plot needs the name of a file");
    if (request->memory == BENCH_CUDA && request->algorithms &&
        options_same_name(request->algorithms, "all"))
        return cli_misuse("--algo all is for host memory; name the algorithms");
    return EXIT_OK;
}

static exit_code run_bench(const arguments *given) {
    int64_t ranks = 0;
    bench_request request = BENCH_REQUEST_INIT;
    CLI_TRY(options_integer("-n", given->values[OPTION_RANKS], 1, MOST_LOCAL_RANKS, &ranks));
    CLI_TRY(read_request(given, &request));
    return ranks_start(&request, (int)ranks, given->values[OPTION_AS_RANK] ? NULL : given->typed);
}

const command command_bench = {
    .name = "bench",
    .summary = "measure a collective and check its results",
    .usage = "[COLLECTIVE] [-n N] [OPTION...]",
    .description =
        "Times calls made back to back, and checks the result at every size. The time is the\n"
        "slowest rank's mean; algorithm and bus bandwidth are defined as in nccl-tests.\n\n"
        "COLLECTIVE is allreduce (the default), barrier, broadcast, reduce, scan or exscan;\n"
        "allgather, reduce_scatter, alltoall, gather or scatter, each also with a v at its end;\n"
        "or sendrecv (round a ring) or pingpong (in pairs); or all, for a short run of each.\n\n"
        "Without -n it is one rank of a job that another launcher has started.\n\n"
        "\"allfold bench all --memory cuda\" checks this machine's GPUs: it starts a rank for\n"
        "each, shows the path of every pair, and tries every kind of buffer.",
    .options =
        {
            [OPTION_RANKS] = {"ranks", "n", "N", "how many ranks to start on this machine"},
            [OPTION_SIZES] = {"sizes", NULL, "LIST",
                              "bytes of the larger buffer, such as 8,1M (default: 8 to 128M)"},
            [OPTION_MEMORY] = {"memory", NULL, "KIND",
                               "host (malloc; default), shared (allfold_alloc) or cuda"},
            [OPTION_BUFFERS] =
                {"buffers", NULL, "KIND",
                 "for cuda: allocated (by allfold; default), registered or unregistered"},
            [OPTION_STREAMS] = {"streams", NULL, NULL,
                                "for cuda: the ranks are streams of one process"},
            [OPTION_GRAPH] = {"graph", NULL, NULL, "for cuda: replay the call from a graph"},
            [OPTION_DTYPE] = {"dtype", NULL, "TYPE", "such as i32 or bf16 (default: f32)"},
            [OPTION_OP] = {"op", NULL, "OP", "such as max or avg (default: sum)"},
            [OPTION_ROOT] = {"root", "r", "RANK", "where the collective has one (default: 0)"},
            [OPTION_ALGO] =
                {"algo", NULL, "LIST",
                 "such as ring, or auto,ring,tree, or all (default: the library's choice)"},
            [OPTION_IN_PLACE] = {"in-place", NULL, NULL, "use one buffer as input and output"},
            [OPTION_APART] = {"apart", NULL, NULL, "time each call by itself, after a barrier"},
            [OPTION_ITERS] = {"iters", "i", "N",
                              "timed calls at each size (default: 0.2 s of them)"},
            [OPTION_WARMUP] = {"warmup", "w", "N", "calls before those (default: a tenth)"},
            [OPTION_JSON] = {"json", NULL, NULL, "report as JSON"},
            [OPTION_PLOT] = {"plot", NULL, "FILE",
                             "also plot time and bandwidth against size, as SVG"},
            [OPTION_AS_RANK] = {"as-rank", NULL, NULL, NULL},
        },
    .run = run_bench,
};
