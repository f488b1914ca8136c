/* One rank's part of a benchmark: checks and times one size with several algorithms. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/util.h"
#include "cli/bench/data.h"
#include "cli/bench/gpu.h"

#define SHORTEST_PROBE (5 * MILLISECOND)
/* Calls run in batches of about this length, so the clock is not read between two of them. */
#define BATCH_TIME (500 * MILLISECOND)
#define PROGRESS_GAP (2 * SECOND)

enum { FEWEST_ITERATIONS = 3, ROUNDS = 5 };

struct bench {
    const bench_request *request;
    bench_data data;
    void *graph; /* of the call, with its present count and algorithm */
    int64_t last_sign_of_life;
};

typedef struct contender {
    bench_result *result;
    int64_t batch, warmup;
    double means[ROUNDS];
    int rounds; /* that it has run */
} contender;

exit_code measure_status(allfold_status status) {
    if (status == ALLFOLD_OK)
        return EXIT_OK;
    cli_say("%s: %s", allfold_status_name(status), allfold_last_error());
    return status == ALLFOLD_ERR_ARGUMENT ? EXIT_MISUSE : EXIT_FAILED;
}

exit_code measure_open(allfold_comm *comm, const bench_request *request, size_t most, bench **run) {
    *run = calloc(1, sizeof **run);
    if (!*run)
        return cli_fail("out of memory");
    (*run)->request = request;
    return data_open(&(*run)->data, comm, request, most);
}

void measure_close(bench *run) {
    if (!run)
        return;
    gpu_drop_graph(&run->graph);
    data_close(&run->data);
    free(run);
}

/* ALLFOLD_ALGO may name an algorithm that does not serve the call. */
allfold_call measure_host_call(void) {
    allfold_call call = ALLFOLD_CALL_INIT;
    call.memory = ALLFOLD_HOST;
    call.algorithm = "auto";
    return call;
}

exit_code measure_share_code(allfold_comm *comm, exit_code own) {
    allfold_call on_host = measure_host_call();
    int64_t worst = own;
    CLI_TRY(measure_status(
        allfold_allreduce(comm, &worst, &worst, 1, ALLFOLD_I64, ALLFOLD_MAX, &on_host)));
    return (exit_code)worst;
}

static exit_code agree(const bench *run, allfold_op op, int64_t *value) {
    allfold_call on_host = measure_host_call();
    return measure_status(
        allfold_allreduce(run->data.call.comm, value, value, 1, ALLFOLD_I64, op, &on_host));
}

/* While a stream waits for another thread's rank, that thread may block in the driver. So threads
 * meet between their calls and all else that they ask of it. */
static exit_code keep_in_step(const bench *run) {
    return run->request->streams ? agree(run, ALLFOLD_MAX, &(int64_t){0}) : EXIT_OK;
}

static exit_code make_calls(bench *run, int64_t times) {
    const bench_call *call = &run->data.call;
    exit_code code =
        run->graph ? gpu_replay(run->graph, times) : measure_status(bench_call_repeat(call, times));
    if (!call->options.on_stream)
        return code;
    if (code == EXIT_OK)
        return measure_status(allfold_comm_sync(call->comm));
    /* What is left on the stream may wait for ever, and must end before its buffers are freed. */
    if (code == EXIT_FAILED) {
        allfold_comm_abort(call->comm);
        allfold_comm_sync(call->comm);
    }
    return code;
}

/* A call outside the graph comes first, and sets up what the captured one needs. */
static exit_code capture(bench *run) {
    CLI_TRY(keep_in_step(run));
    gpu_drop_graph(&run->graph);
    CLI_TRY(keep_in_step(run));
    CLI_TRY(make_calls(run, 1));
    CLI_TRY(keep_in_step(run));
    CLI_TRY(gpu_begin_capture());
    exit_code code = measure_status(bench_call_repeat(&run->data.call, 1));
    exit_code ended = gpu_end_capture(&run->graph);
    return code != EXIT_OK ? code : ended;
}

static exit_code choose(bench *run, const char *algorithm) {
    run->data.call.options.algorithm = algorithm;
    return run->request->graph ? capture(run) : EXIT_OK;
}

static allfold_status ask(const bench *run, allfold_choice *choice) {
    const bench_call *call = &run->data.call;
    *choice = (allfold_choice)ALLFOLD_CHOICE_INIT;
    if (call->collective->traits & MESSAGES || call->options.on_stream)
        return ALLFOLD_OK;
    return allfold_comm_query(call->comm, (allfold_collective)call->collective->id,
                              run->data.longest, call->dtype, call->op, call->root, &call->options,
                              choice);
}

bool measure_serves(bench *run, size_t count, const char *algorithm) {
    allfold_choice choice;
    data_set_count(&run->data, count);
    run->data.call.options.algorithm = algorithm;
    return ask(run, &choice) != ALLFOLD_ERR_UNSUPPORTED;
}

static void show_progress(bench *run, const char *phase, int64_t done, int64_t calls) {
    const bench_call *call = &run->data.call;
    if (call->rank != 0 || clock_now() - run->last_sign_of_life < PROGRESS_GAP)
        return;
    cli_say("%s%s%s (%zu bytes): %" PRId64 " of %" PRId64 " %s calls",
            bench_collective_name(call->collective->id), call->options.algorithm ? " by " : "",
            call->options.algorithm ? call->options.algorithm : "", run->data.bytes, done, calls,
            phase);
    run->last_sign_of_life = clock_now();
}

static exit_code time_apart(bench *run, const char *phase, int64_t calls, int64_t *elapsed) {
    for (int64_t done = 0; done < calls; done++) {
        show_progress(run, phase, done, calls);
        CLI_TRY(measure_status(allfold_barrier(run->data.call.comm, NULL)));
        int64_t start = clock_now();
        CLI_TRY(make_calls(run, 1));
        *elapsed += clock_now() - start;
    }
    return agree(run, ALLFOLD_MAX, elapsed);
}

/* Starts all ranks together, and yields the nanoseconds that the slowest took. */
static exit_code time_calls(bench *run, const char *phase, int64_t calls, int64_t batch,
                            int64_t *elapsed) {
    *elapsed = 0;
    if (run->request->apart)
        return time_apart(run, phase, calls, elapsed);
    CLI_TRY(agree(run, ALLFOLD_MAX, elapsed));
    int64_t start = clock_now();
    for (int64_t done = 0; done < calls; done += batch) {
        show_progress(run, phase, done, calls);
        CLI_TRY(make_calls(run, MIN(batch, calls - done)));
    }
    *elapsed = clock_now() - start;
    return agree(run, ALLFOLD_MAX, elapsed);
}

/* Roughly the nanoseconds of one call, and the same on every rank. */
static exit_code estimate_call(bench *run, int64_t *estimate) {
    int64_t calls = 1, elapsed = 0;
    CLI_TRY(time_calls(run, "trial", calls, calls, &elapsed));
    while (elapsed < MIN(SHORTEST_PROBE, run->request->time_each / 16)) {
        calls *= 4;
        CLI_TRY(time_calls(run, "trial", calls, calls, &elapsed));
    }
    *estimate = MAX(elapsed / calls, 1);
    return EXIT_OK;
}

static exit_code count_wrong(bench *run, uint64_t *worst) {
    uint64_t wrong = 0;
    CLI_TRY(data_count_wrong(&run->data, &wrong));
    /* Said by the rank itself, since the tally travels through the library that is in doubt. */
    if (wrong > 0)
        cli_say("rank %d got %" PRIu64 " wrong elements at %zu bytes in %s", run->data.call.rank,
                wrong, run->data.bytes, bench_collective_name(run->request->collective->id));
    int64_t total = (int64_t)wrong;
    CLI_TRY(agree(run, ALLFOLD_SUM, &total));
    *worst = MAX(*worst, MAX((uint64_t)total, wrong));
    return EXIT_OK;
}

static exit_code checked_call(bench *run, uint64_t *wrong) {
    CLI_TRY(data_refresh(&run->data));
    CLI_TRY(keep_in_step(run));
    CLI_TRY(make_calls(run, 1));
    return count_wrong(run, wrong);
}

static exit_code enter(bench *run, contender *one) {
    const bench_request *request = run->request;
    int64_t estimate = 0, calls = request->iterations;
    CLI_TRY(choose(run, one->result->asked));
    CLI_TRY(checked_call(run, &one->result->wrong));
    CLI_TRY(measure_status(ask(run, &one->result->choice)));
    CLI_TRY(estimate_call(run, &estimate));
    if (calls == 0)
        calls = MAX(request->time_each / estimate, FEWEST_ITERATIONS);
    one->result->iterations = calls;
    one->batch = MAX(BATCH_TIME / estimate, 1);
    one->warmup = request->warmup < 0 ? (calls + 9) / 10 : request->warmup;
    return EXIT_OK;
}

/* The last round has fresh data, and its result is checked. */
static exit_code run_round(bench *run, contender *one, int round, int rounds) {
    int64_t total = one->result->iterations, elapsed = 0;
    int64_t calls = total * (round + 1) / rounds - total * round / rounds;
    bool last = round == rounds - 1;
    if (calls == 0)
        return EXIT_OK;
    if (rounds > 1)
        CLI_TRY(choose(run, one->result->asked));
    if (last)
        CLI_TRY(data_refresh(&run->data));
    CLI_TRY(time_calls(run, "warm-up", (one->warmup + rounds - 1) / rounds, one->batch, &elapsed));
    CLI_TRY(time_calls(run, "timed", calls, one->batch, &elapsed));
    one->means[one->rounds++] = clock_seconds(elapsed) / (double)calls;
    if (!last)
        return EXIT_OK;
    /* In place, the timed calls have fed on each other's results. */
    return (run->request->in_place ? checked_call : count_wrong)(run, &one->result->wrong);
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

exit_code measure_contest(bench *run, size_t count, const char *const *algorithms, int contenders,
                          bench_result *results) {
    contender all[MOST_CONTENDERS];
    int rounds = contenders > 1 ? ROUNDS : 1;
    if (contenders > MOST_CONTENDERS)
        return cli_misuse("at most %d algorithms can be compared at once", MOST_CONTENDERS);
    run->last_sign_of_life = clock_now();
    data_set_count(&run->data, count);
    for (int i = 0; i < contenders; i++) {
        results[i] =
            (bench_result){.count = count, .bytes = run->data.bytes, .asked = algorithms[i]};
        all[i] = (contender){.result = &results[i]};
        CLI_TRY(enter(run, &all[i]));
    }
    for (int round = 0; round < rounds; round++)
        for (int i = 0; i < contenders; i++)
            CLI_TRY(run_round(run, &all[round % 2 ? contenders - 1 - i : i], round, rounds));
    for (int i = 0; i < contenders; i++) {
        qsort(all[i].means, (size_t)all[i].rounds, sizeof(double), compare_times);
        results[i].seconds = all[i].means[all[i].rounds / 2];
        if (run->request->collective->id == BENCH_PINGPONG)
            results[i].seconds /= 2;
    }
    return EXIT_OK;
}
