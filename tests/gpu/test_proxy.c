/* GPU ranks that only the proxy joins: over tcp between hosts, and over shm within one. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"
#include "pattern.h"
#include "placements.h"
#include "support/checked.h"

enum { MOST = 4, WORDS = 1000 };

#define OVER_SHM "transports=shm"

static void check_proxied(allfold_comm *comm, int rank, int size) {
    const char *path = allfold_comm_gpu_transport(comm, rank < size / 2 ? size - 1 : 0);
    CHECK_THAT(path && strcmp(path, "proxy") == 0, "the path is %s", path ? path : "unknown");
}

static void sum_by(allfold_comm *comm, char *buffer, size_t count, const char *algorithm) {
    allfold_call call = ALLFOLD_CALL_INIT;
    call.algorithm = algorithm;
    uint32_t seed = (uint32_t)count + (algorithm ? (uint32_t)strlen(algorithm) : 0);
    pattern_write(buffer, count, allfold_comm_rank(comm), seed);
    CHECK_THAT(pattern_sum(comm, buffer, buffer, count, &call) == ALLFOLD_OK, "%s: %s",
               algorithm ? algorithm : "auto", allfold_last_error());
    pattern_check(buffer, count, allfold_comm_size(comm), seed, 0);
}

/* Block `from` to `to` has its own length, which may be 0, and its own seed. */
static size_t block_words(int from, int to, size_t most) {
    return (from + 2 * to) % 3 * (most / 2) + (size_t)(from > to);
}

static void exchange_uneven_blocks(allfold_comm *comm, int rank, int size, size_t most) {
    size_t sent[MOST], received[MOST], offsets[MOST], stride = most + 3;
    char *send = buffer_new(PLAIN, 4 * stride * MOST), *recv = buffer_new(PLAIN, 4 * stride * MOST);
    for (int peer = 0; peer < size; peer++) {
        sent[peer] = block_words(rank, peer, most);
        received[peer] = block_words(peer, rank, most);
        offsets[peer] = (size_t)peer * stride;
        pattern_write(send + 4 * offsets[peer], stride, 0, (uint32_t)(rank * MOST + peer));
    }
    CHECK_OK(
        allfold_alltoallv(comm, send, sent, offsets, recv, received, offsets, ALLFOLD_U32, NULL));
    for (int peer = 0; peer < size; peer++)
        if (received[peer] > 0)
            pattern_check(recv + 4 * offsets[peer], received[peer], 1,
                          (uint32_t)(peer * MOST + rank), 0);
}

static void copy_to_all(allfold_comm *comm, int rank, int size, char *buffer, size_t count) {
    size_t each = count / (size_t)size;
    char *own = buffer + 4 * each * (size_t)rank;
    pattern_write(buffer, count, 0, (uint32_t)rank);
    CHECK_OK(allfold_broadcast(comm, buffer, buffer, count, ALLFOLD_U32, size - 1, NULL));
    pattern_check(buffer, count, 1, (uint32_t)size - 1, 0);
    pattern_write(own, each, 0, 50 + (uint32_t)rank);
    CHECK_OK(allfold_allgather(comm, own, buffer, each, ALLFOLD_U32, NULL));
    for (int peer = 0; peer < size; peer++)
        pattern_check(buffer + 4 * each * (size_t)peer, each, 1, 50 + (uint32_t)peer, 0);
}

/* The long calls go round the slots of each link. */
static void run_collectives(allfold_comm *comm, int rank, int size) {
    static const char *const algorithms[] = {
        NULL, "ring", "tree", "mesh_one_shot", "mesh_two_shot", "hierarchical"};
    size_t some = TEST_SANITIZED ? 3001 : 30011;
    size_t many = !placed()->variant ? some : TEST_SANITIZED ? 50021 : 800003;
    char *buffer = buffer_new(rank % 2 ? SHARED : PLAIN, 4 * many);
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        sum_by(comm, buffer, i, algorithms[i]);
        sum_by(comm, buffer, i == 1 || i == 3 ? many : some, algorithms[i]);
    }
    check_proxied(comm, rank, size);
    copy_to_all(comm, rank, size, buffer, many);
    exchange_uneven_blocks(comm, rank, size, many / 2);
    allfold_call queued = call_on(stream_new());
    CHECK_OK(allfold_barrier(comm, &queued));
    CHECK_OK(allfold_comm_sync(comm));
}

TEST(collectives_cross_the_proxy) {
    placements_add((placed_job){ON_HOSTS, 2, .body = run_collectives, .setting = "gpu_blocks=2",
                                .variant = 1});
    placements_add(
        (placed_job){ON_STATIONS, 2, .body = run_collectives, .setting = OVER_SHM, .variant = 1});
    placements_add((placed_job){ON_THREADS, 2, .body = run_collectives, .setting = OVER_SHM});
    placements_add((placed_job){ON_HOSTS, 3, .body = run_collectives});
    placements_add((placed_job){ON_HOST_CREWS, 4, .body = run_collectives});
    placements_run();
}

static replay capture_sum(allfold_comm *comm, cuda_stream stream, char *buffer, size_t count) {
    allfold_call queued = call_on(stream);
    replay_begin(stream);
    CHECK_OK(pattern_sum(comm, buffer, buffer, count, &queued));
    return replay_end(stream);
}

static void sum_on_host(allfold_comm *comm, int rank, int size) {
    checked sum = checked_make(rank, WORDS, 1, false, false);
    CHECK_OK(checked_call(comm, &sum, NULL));
    checked_finish(&sum, rank, size);
}

/* Even ranks launch before a call on host memory, and odd ones after it. */
static void replay_around_host_calls(allfold_comm *comm, int rank, int size) {
    char *buffer = buffer_new(PLAIN, sizeof(uint32_t) * WORDS);
    cuda_stream stream = stream_new();
    sum_by(comm, buffer, WORDS, NULL);
    replay graph = capture_sum(comm, stream, buffer, WORDS);
    for (uint32_t round = 0; round < 4; round++) {
        pattern_write(buffer, WORDS, rank, round);
        if (rank % 2)
            sum_on_host(comm, rank, size);
        replay_launch(graph, stream);
        if (rank % 2 == 0)
            sum_on_host(comm, rank, size);
        stream_finish(stream);
        pattern_check(buffer, WORDS, size, round, 0);
        sum_by(comm, buffer, round, NULL);
    }
    replay_delete(graph);
}

/* How often the proxy's thread has gone to sleep. */
static long count_naps(void) {
    glob_t threads;
    long naps = -1;
    CHECK(glob("/proc/self/task/*/status", 0, NULL, &threads) == 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char status[8192] = "";
        FILE *file = fopen(threads.gl_pathv[i], "r");
        if (file && fread(status, 1, sizeof status - 1, file) && strstr(status, "allfold-proxy")) {
            const char *label = "\nvoluntary_ctxt_switches:", *line = strstr(status, label);
            naps = line ? strtol(line + strlen(label), NULL, 10) : 0;
        }
        if (file)
            fclose(file);
    }
    globfree(&threads);
    return naps;
}

/* No call follows the graph's end. */
static void replay_and_rest(allfold_comm *comm, int rank, int size) {
    replay_around_host_calls(comm, rank, size);
    for (int32_t round = 0, polls = 1; polls; round++) {
        CHECK_THAT(round < 100, "the proxy polls with nothing to wait for");
        clock_sleep((10 + round) * MILLISECOND);
        long naps = count_naps();
        CHECK_THAT(naps >= 0, "there is no proxy thread");
        clock_sleep(30 * MILLISECOND);
        polls = count_naps() != naps;
        CHECK_OK(allfold_allreduce(comm, &polls, &polls, 1, ALLFOLD_I32, ALLFOLD_MAX, NULL));
    }
}

TEST(replays_pass_host_calls_and_then_the_proxy_rests) {
    placements_add((placed_job){ON_HOSTS, 2, .body = replay_and_rest});
    placements_add((placed_job){ON_STATIONS, 2, .body = replay_and_rest, .setting = OVER_SHM});
    placements_add((placed_job){ON_HOST_CREWS, 3, .body = replay_and_rest});
    placements_run();
}

static void replay_in_two_orders(allfold_comm *comm, int rank, int size) {
    char *buffer = buffer_new(PLAIN, sizeof(uint32_t) * WORDS);
    cuda_stream stream = stream_new();
    sum_by(comm, buffer, WORDS, NULL);
    replay graphs[2];
    for (int i = 0; i < size; i++)
        graphs[i] = capture_sum(comm, stream, buffer, WORDS);
    placed_meet();
    replay_launch(graphs[rank], stream);
    stream_finish(stream);
    CHECK_STATUS(allfold_comm_status(comm), ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS("allreduce #2");
    CHECK_ERROR_HAS("allreduce #3");
    CHECK_ERROR_HAS("rank 0");
    CHECK_ERROR_HAS("rank 1");
    for (int i = 0; i < size; i++)
        replay_delete(graphs[i]);
}

static void pass_two_counts(allfold_comm *comm, int rank, int size) {
    char *buffer = buffer_new(PLAIN, sizeof(uint32_t) * WORDS);
    sum_by(comm, buffer, WORDS, NULL);
    placed_meet();
    CHECK_STATUS(pattern_sum(comm, buffer, buffer, WORDS - (rank == size - 1), NULL),
                 ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS("999 x u32");
    CHECK_ERROR_HAS("1000 x u32");
}

static void expect_a_longer_block(allfold_comm *comm, int rank, int size) {
    const size_t sent[] = {5, 5}, received[] = {5 + (size_t)rank, 5}, offsets[] = {0, 8};
    char *send = buffer_new(PLAIN, 32 * (size_t)size), *recv = buffer_new(PLAIN, 32 * (size_t)size);
    sum_by(comm, send, 1, NULL);
    placed_meet();
    allfold_status status =
        allfold_alltoallv(comm, send, sent, offsets, recv, received, offsets, ALLFOLD_U32, NULL);
    /* The sender's own output is right, so it may learn only in its next call. */
    if (rank == 0 && status == ALLFOLD_OK)
        status = pattern_sum(comm, send, send, 1, NULL);
    CHECK_STATUS(status, ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS("rank 0 sends 5 x u32, and rank 1 expects 6 x u32");
}

static void lose_the_last(allfold_comm *comm, int rank, int size) {
    char *buffer = buffer_new(PLAIN, sizeof(uint32_t) * WORDS);
    cuda_stream stream = stream_new();
    allfold_call queued = call_on(stream);
    sum_by(comm, buffer, WORDS, NULL);
    if (rank < size - 1)
        CHECK_OK(pattern_sum(comm, buffer, buffer, WORDS, &queued));
    placed_meet();
    if (rank == size - 1)
        placed_kill(rank);
    stream_finish(stream);
    CHECK_STATUS(allfold_comm_sync(comm), ALLFOLD_ERR_PEER_LOST);
    CHECK_ERROR_HAS("rank 2");
    pattern_write(buffer, WORDS, 0, 1);
    pattern_check(buffer, WORDS, 1, 1, 0);
}

TEST(faults_behind_the_proxy_are_named) {
    placements_add((placed_job){ON_HOSTS, 2, .body = replay_in_two_orders});
    placements_add((placed_job){ON_HOST_CREWS, 3, .body = pass_two_counts});
    placements_add(
        (placed_job){ON_STATIONS, 2, .body = expect_a_longer_block, .setting = OVER_SHM});
    placements_add((placed_job){ON_HOST_CREWS, 3, .body = lose_the_last, .victims = 1 << 2});
    placements_run();
}
