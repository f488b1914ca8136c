/* What monitoring costs an all-reduce when nothing is wrong: see docs/testing.md.
 *
 *     allfold run -n 4 -- bench_monitor [PAIRS]
 *
 * Samples with a subscriber and a running control thread alternate with samples that have neither.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/util.h"
#include "control/loop.h"

enum { USUAL_PAIRS = 11, MOST_PAIRS = 1000 };

/* Three ticks. A sample starts at any phase of the tick, so it has its fair share of them. */
#define SAMPLE_TIME (3 * LOOP_TICK)

static const size_t sizes[] = {8,         64,      512,      4 * KIB, 32 * KIB,
                               256 * KIB, 2 * MIB, 16 * MIB, 64 * MIB};

static allfold_comm *comm;
static uint32_t *send_buffer, *recv_buffer;

static void check(bool holds, const char *what) {
    if (holds)
        return;
    fprintf(stderr, "bench_monitor: %s\n", what);
    exit(1);
}

static void must(allfold_status status) {
    check(status == ALLFOLD_OK, allfold_last_error());
}

static double combine(double value, allfold_op op) {
    must(allfold_allreduce(comm, &value, &value, 1, ALLFOLD_F64, op, NULL));
    return value;
}

static int64_t cpu_time_of_other_threads(void) {
    struct timespec own, all;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &all);
    return (all.tv_sec - own.tv_sec) * SECOND + all.tv_nsec - own.tv_nsec;
}

/* Seconds a call on the slowest rank. `*aside` grows by what the library's threads have used. */
static double sample(size_t count, long calls, double *aside) {
    static uint32_t seed;
    uint32_t rank = (uint32_t)allfold_comm_rank(comm), size = (uint32_t)allfold_comm_size(comm);
    seed++;
    for (uint32_t i = 0; i < count; i++)
        send_buffer[i] = (rank + 1) * (i + seed);
    must(allfold_barrier(comm, NULL));
    int64_t used = cpu_time_of_other_threads(), start = clock_now();
    for (long i = 0; i < calls; i++)
        must(allfold_allreduce(comm, send_buffer, recv_buffer, count, ALLFOLD_U32, ALLFOLD_SUM,
                               NULL));
    double seconds = clock_seconds(clock_now() - start);
    *aside += clock_seconds(cpu_time_of_other_threads() - used) / seconds;
    for (uint32_t i = 0; i < count; i++)
        check(recv_buffer[i] == size * (size + 1) / 2 * (i + seed), "a result is wrong");
    return combine(seconds, ALLFOLD_MAX) / (double)calls;
}

static void show(const allfold_event *event, void *unused) {
    (void)unused;
    fprintf(stderr, "bench_monitor: %s: %s\n", allfold_event_name(event->kind), event->text);
}

static void suspend(bool is_suspended) {
    loop_lock();
    loop_suspend(is_suspended);
    loop_unlock();
}

static double sample_with(bool is_on, size_t count, long calls, double *aside) {
    static uint64_t random = 1;
    uint64_t id = 0;
    if (is_on)
        must(allfold_comm_subscribe(comm, show, NULL, &id));
    else
        suspend(true);
    random = hash_mix(random);
    clock_sleep((int64_t)(random % LOOP_TICK));
    double seconds = sample(count, calls, aside);
    if (is_on)
        must(allfold_comm_unsubscribe(comm, id));
    else
        suspend(false);
    return seconds;
}

static long count_calls(size_t count) {
    double unused = 0, best = sample(count, 1, &unused);
    for (int round = 0; round < 4; round++) {
        double seconds = sample(count, (long)(0.01 / best) + 1, &unused);
        best = MIN(best, seconds);
    }
    return (long)(clock_seconds(SAMPLE_TIME) / best) + 1;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(size_t bytes, int pairs) {
    static double times[2][MOST_PAIRS], costs[MOST_PAIRS];
    size_t count = bytes / sizeof(uint32_t);
    long calls = count_calls(count);
    double aside[2] = {0};
    for (int pair = 0; pair < pairs; pair++) {
        for (int turn = 0; turn < 2; turn++) {
            int is_on = (pair + turn) % 2;
            times[is_on][pair] = sample_with(is_on, count, calls, &aside[is_on]);
        }
        costs[pair] = 100 * (times[1][pair] / times[0][pair] - 1);
    }
    qsort(times[0], (size_t)pairs, sizeof(double), compare);
    qsort(times[1], (size_t)pairs, sizeof(double), compare);
    qsort(costs, (size_t)pairs, sizeof(double), compare);
    double off = combine(aside[0], ALLFOLD_MAX), on = combine(aside[1], ALLFOLD_MAX);
    if (allfold_comm_rank(comm) == 0)
        printf("%10zu %8ld %11.3f %11.3f %+7.2f %+7.2f %+7.2f %8.3f %8.3f\n", bytes, calls,
               times[0][pairs / 2] * 1e6, times[1][pairs / 2] * 1e6, costs[pairs / 2],
               costs[pairs / 4], costs[pairs - 1 - pairs / 4], 100 * off / pairs, 100 * on / pairs);
    fflush(stdout);
}

int main(int argc, char **argv) {
    int64_t pairs = USUAL_PAIRS;
    check(argc == 1 || (argc == 2 && text_to_integer(argv[1], 1, MOST_PAIRS, &pairs)),
          "usage: allfold run -n N -- bench_monitor [PAIRS], with 1 to 1000 pairs of samples");
    must(allfold_comm_create(NULL, &comm));
    check(allfold_comm_size(comm) > 1, "it takes several ranks: allfold run -n 4 -- bench_monitor");
    send_buffer = malloc(sizes[COUNT_OF(sizes) - 1]);
    recv_buffer = malloc(sizes[COUNT_OF(sizes) - 1]);
    check(send_buffer && recv_buffer, "out of memory");
    if (allfold_comm_rank(comm) == 0)
        printf("all-reduce of %d ranks over %s; medians of %d pairs of samples\n"
               "%10s %8s %11s %11s %7s %15s %17s\n",
               allfold_comm_size(comm), allfold_comm_transport(comm, 1), (int)pairs, "bytes",
               "calls", "off (us)", "on (us)", "cost %", "quartiles", "threads % off, on");
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        measure(sizes[i], (int)pairs);
    allfold_comm_destroy(comm);
    free(recv_buffer);
    free(send_buffer);
    return 0;
}
