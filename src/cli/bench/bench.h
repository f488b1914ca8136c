/* What a benchmark is asked to do, and what it finds. */
#ifndef ALLFOLD_CLI_BENCH_BENCH_H
#define ALLFOLD_CLI_BENCH_BENCH_H

#include "base/clock.h"
#include "base/text.h"
#include "cli/bench/buffers.h"
#include "cli/bench/collectives.h"
#include "cli/bench/paths.h"

enum { MOST_SIZES = 256, MOST_CONTENDERS = 64 };

typedef struct bench_request {
    const bench_collective *collective; /* NULL: all */
    size_t sizes[MOST_SIZES];           /* bytes of the larger buffer */
    int size_count;
    bench_memory memory;
    buffers_kind buffers;
    bool graph;             /* each call is a launch of a graph that holds one */
    bool tries_all_buffers; /* and a graph too */
    bool streams;           /* the ranks are threads of this process */
    allfold_dtype dtype;
    allfold_op op;
    int root;
    const char *algorithms; /* as typed: a list, or "all"; NULL: the library's choice */
    bool in_place;
    bool apart;         /* a barrier comes before each call, outside its time */
    int64_t iterations; /* 0: as many as take `time_each` */
    int64_t warmup;     /* -1: a tenth of the iterations */
    int64_t time_each;  /* nanoseconds, for one algorithm at one size */
    bool json;
    const char *plot; /* the file to draw into, or NULL */
} bench_request;

#define BENCH_REQUEST_INIT                                                                         \
    {                                                                                              \
        .collective = &bench_collectives[ALLFOLD_ALLREDUCE], .dtype = ALLFOLD_F32, .warmup = -1,   \
        .time_each = 200 * MILLISECOND                                                             \
    }

/* Readers of one option. NULL gives the default. Sizes are read after the type. */
exit_code bench_read_collective(const char *typed, bench_request *request);
exit_code bench_read_dtype(const char *typed, bench_request *request);
exit_code bench_read_memory(const char *typed, bench_request *request);
exit_code bench_read_sizes(const char *list, bench_request *request);

/* The count of a call whose larger buffer has `bytes`. It is 0 only if that is. */
size_t bench_count(const bench_request *request, int ranks, size_t bytes);

typedef struct bench_result {
    size_t count;          /* of the message or of a block; the mean where counts vary */
    size_t bytes;          /* of the larger buffer */
    const char *asked;     /* the algorithm that the calls named, or NULL */
    allfold_choice choice; /* empty for messages and for CUDA memory */
    int64_t iterations;
    double seconds; /* a call, on the slowest rank */
    uint64_t wrong; /* elements, over all ranks */
} bench_result;

typedef struct bench bench;

/* Says what failed, if anything did. A bad argument is a wrong call of the command. */
exit_code measure_status(allfold_status status);

/* The options of a call that only keeps the ranks in step. */
allfold_call measure_host_call(void);

/* Gives all ranks the worst of their codes. */
exit_code measure_share_code(allfold_comm *comm, exit_code own);

/* Makes buffers for counts up to `most`. Close it after a failure too. */
exit_code measure_open(allfold_comm *comm, const bench_request *request, size_t most, bench **run);
void measure_close(bench *run);

/* Whether the library takes the call with this algorithm. */
bool measure_serves(bench *run, size_t count, const char *algorithm);

/* Checks and times one size with each algorithm, in turns. All ranks get the same times. */
exit_code measure_contest(bench *run, size_t count, const char *const *algorithms, int contenders,
                          bench_result *results);

/* Runs the benchmark on `count` ranks, or with 0 on those that the launcher or the GPUs call for.
 * `typed` is the command line for processes that it starts, and NULL in those. */
exit_code ranks_start(const bench_request *request, int count, char *const *typed);

/* One rank's part in measuring one collective, or all. Rank 0 reports. */
exit_code sweep_sizes(allfold_comm *comm, const bench_request *request, const gpu_paths *paths);
exit_code tour_collectives(allfold_comm *comm, const bench_request *request,
                           const gpu_paths *paths);

/* What is measured, in a line. */
text report_setting(const bench_request *request, int ranks);

/* The title leaves its line open. */
void report_title(const bench_request *request, int ranks);
void report_heading(const bench_request *request, int ranks, const gpu_paths *paths);
void report_row(const bench_request *request, int ranks, const bench_result *result);
void report_verdict(bool is_right);

exit_code report_plot(const bench_request *request, int ranks, const bench_result *results,
                      int count);

/* Between the first two comes an object for each result, whose members the others add. */
void report_open_json(json *out, const bench_request *request, int ranks, const gpu_paths *paths);
void report_close_json(json *out);
void report_add_call(json *out, const bench_request *request);
void report_add_result(json *out, const bench_request *request, int ranks,
                       const bench_result *result);

#endif
