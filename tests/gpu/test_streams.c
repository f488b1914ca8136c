/* Calls keep stream order, leave the host free, and leave the caller's CUDA state alone. */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "pattern.h"
#include "placements.h"
#include "startup_helpers.h"
#include "support/ranks.h"

enum { COUNT = 1000, BYTES = 4 * COUNT };

/* Each call reads what the one before wrote, on another stream. */
static void chain_streams(allfold_comm *comm, int rank, int size) {
    enum { CALLS = 60 };
    cuda_stream streams[] = {stream_new(), stream_new(),
                             device_ranks_are_threads ? stream_new() : NULL};
    char *buffer = buffer_new(rank == 1 ? PLAIN : SHARED, BYTES);
    uint32_t words[COUNT], expected = 1;
    pattern_round(comm, buffer, buffer, COUNT, 0);
    for (int i = 0; i < COUNT; i++)
        words[i] = 1;
    device_copy(buffer, words, BYTES);
    stream_hold(streams[rank % 3]);
    for (int i = 0; i < CALLS; i++) {
        allfold_call call = call_on(streams[(rank + i) % 3]);
        CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
        expected *= size;
    }
    stream_let_go();
    CHECK_OK(allfold_comm_sync(comm));
    device_copy(words, buffer, BYTES);
    for (int i = 0; i < COUNT; i++)
        CHECK(words[i] == expected);
}

static void hold_a_barrier(allfold_comm *comm, int rank, int size) {
    char *buffer = buffer_new(SHARED, BYTES);
    allfold_call call = call_on(stream_new());
    for (int late = 0; late < size; late++) {
        /* Before the first call on CUDA memory, a barrier takes another way. */
        if (late == 1)
            pattern_round(comm, buffer, buffer, COUNT, 0);
        if (rank == late)
            stream_hold(call.stream);
        CHECK_OK(allfold_barrier(comm, &call));
        placed_meet();
        clock_sleep(20 * MILLISECOND);
        CHECK(cuda.stream_query(call.stream) == CUDA_NOT_READY);
        placed_meet();
        stream_let_go();
        CHECK_OK(allfold_comm_sync(comm));
    }
}

/* A real driver would give streams that start at the same moment one hardware queue. */
static void start_new_streams_together(allfold_comm *comm, int rank, int size) {
    static atomic_int arrivals;
    char *send = buffer_new(SHARED, BYTES), *recv = buffer_new(SHARED, BYTES);
    pattern_round(comm, send, recv, COUNT, 0);
    for (int round = 1; round <= (int)device_scaled(8, 1); round++) {
        allfold_call call = call_on(stream_new());
        pattern_write(send, COUNT, rank, round);
        for (arrivals++; arrivals < round * size;)
            cpu_relax();
        for (size_t i = 0; i < device_scaled(100, 3); i++)
            CHECK_OK(pattern_sum(comm, send, recv, COUNT, &call));
        CHECK_OK(allfold_comm_sync(comm));
        pattern_check(recv, COUNT, size, round, 0);
    }
}

TEST(calls_and_barriers_keep_stream_order) {
    placements_add((placed_job){ON_THREADS, 3, .body = start_new_streams_together});
    placements_add((placed_job){ON_CREW, 3, .body = chain_streams});
    placements_add((placed_job){ON_THREADS, 3, .body = chain_streams});
    placements_add((placed_job){ON_GPUS, 3, .body = chain_streams});
    placements_add((placed_job){ON_CREW, 3, .body = hold_a_barrier});
    placements_add((placed_job){ON_THREADS, 3, .body = hold_a_barrier});
    placements_add((placed_job){ON_HOSTS, 2, .body = hold_a_barrier});
    placements_run_or_sample();
}

/* One rank queues nothing until the other has queued all, behind a stream that is held. */
static void queue_ahead(allfold_comm *comm, int rank, int size) {
    const size_t count = device_scaled(9 * MIB, 64 * KIB) + 1;
    char *const buffers[] = {buffer_new(SHARED, 4 * count + 4), buffer_new(PLAIN, 4 * count + 4)};
    cuda_stream stream = stream_new();
    allfold_call call = call_on(stream);
    pattern_round(comm, buffers[1], buffers[1], COUNT, 0);
    for (int turn = 0; turn < 4; turn++) {
        char *buffer = buffers[turn % 2] + 4;
        pattern_write(buffer, count, rank, turn);
        CHECK_OK(allfold_comm_sync(comm));
        bool goes_first = rank == turn / 2;
        if (goes_first)
            stream_hold(stream);
        else
            ranks_await(0, turn + 1);
        stream_add(stream, buffer, count, 5);
        CHECK_OK(pattern_sum(comm, buffer, buffer, count, &call));
        stream_add(stream, buffer, count, 1);
        if (goes_first) {
            ranks_board->words[0]++;
            clock_sleep(20 * MILLISECOND);
            CHECK(cuda.stream_query(stream) == CUDA_NOT_READY);
            stream_let_go();
        }
        stream_finish(stream);
        CHECK_OK(allfold_comm_status(comm));
        pattern_check(buffer, count, size, turn, 5 * size + 1);
    }
}

static void queue_thousands(allfold_comm *comm, int rank, int size) {
    enum { CALLS = TEST_SANITIZED ? 300 : 2500 };
    allfold_call call = call_on(stream_new());
    char *send = buffer_new(SHARED, 4 * (size_t)CALLS),
         *recv = buffer_new(SHARED, 4 * (size_t)CALLS);
    pattern_write(send, CALLS, rank, 1);
    for (size_t i = 0; i < CALLS; i++) {
        CHECK_OK(pattern_sum(comm, send + 4 * i, recv + 4 * i, 1, &call));
        if (i == 0 && rank == 1)
            clock_sleep(100 * MILLISECOND);
    }
    CHECK_OK(allfold_comm_sync(comm));
    pattern_check(recv, CALLS, size, 1, 0);
}

TEST(queueing_waits_for_neither_stream_nor_peer) {
    placements_add((placed_job){ON_CREW, 2, .body = queue_ahead});
    placements_add((placed_job){ON_CREW_STAGED, 2, .body = queue_ahead});
    placements_add((placed_job){ON_THREADS, 2, .body = queue_ahead});
    placements_add((placed_job){ON_HOSTS, 2, .body = queue_ahead});
    placements_add((placed_job){ON_GPUS, 2, .body = queue_ahead});
    placements_add((placed_job){ON_CREW, 2, .body = queue_thousands});
    placements_add((placed_job){ON_THREADS, 2, .body = queue_thousands});
    placements_run_or_sample();
}

static void mix_calls(allfold_comm *comm, int rank, int size) {
    char *first = buffer_new(SHARED, BYTES), *second = buffer_new(PLAIN, BYTES);
    allfold_call streamed = call_on(stream_new()), pending = ALLFOLD_CALL_INIT;
    allfold_request *request = NULL;
    pending.request = &request;
    for (int i = 0; i < (placement_is_slow(placed()->where) ? 6 : (int)device_scaled(50, 10));
         i++) {
        int value = 1, done = 0;
        pattern_write(first, COUNT, rank, i);
        pattern_write(second, COUNT, rank, i + 100);
        CHECK_OK(pattern_sum(comm, first, first, COUNT, &streamed));
        CHECK_OK(allfold_allreduce(comm, &value, &value, 1, ALLFOLD_I32, ALLFOLD_SUM, NULL));
        CHECK_OK(allfold_barrier(comm, &streamed));
        CHECK_OK(pattern_sum(comm, second, second, COUNT, &pending));
        for (; i % 2 && !done; clock_sleep(50 * MICROSECOND))
            CHECK_OK(allfold_request_test(request, &done));
        if (!done)
            CHECK_OK(allfold_request_wait(request));
        CHECK(value == size);
        pattern_check(first, COUNT, size, i, 0);
        pattern_check(second, COUNT, size, i + 100, 0);
    }
}

TEST(host_calls_requests_and_barriers_interleave) {
    placements_add((placed_job){ON_CREW, 2, .body = mix_calls});
    placements_add((placed_job){ON_THREADS, 2, .body = mix_calls});
    placements_add((placed_job){ON_HOSTS, 2, .body = mix_calls});
    placements_run_or_sample();
}

/* The stream orders each rank's own kernels around its call, as any other would. */
static void share_the_default_stream(allfold_comm *comm, int rank, int size) {
    char *buffer = buffer_new(PLAIN, BYTES);
    allfold_call call = call_on(NULL);
    for (uint32_t seed = 0; seed < 10; seed++) {
        pattern_write(buffer, COUNT, rank, seed);
        stream_add(NULL, buffer, COUNT, 5);
        CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, seed % 2 ? &call : NULL));
        stream_add(NULL, buffer, COUNT, 1);
        stream_finish(NULL);
        pattern_check(buffer, COUNT, size, seed, 5 * size + 1);
    }
}

/* The first kernel would wait for the one behind it. */
static void share_another_stream(allfold_comm *comm, int rank, int size) {
    static cuda_stream stream;
    (void)size;
    char *buffer = buffer_new(PLAIN, BYTES);
    pattern_round(comm, buffer, buffer, COUNT, 0);
    if (rank == 0)
        stream = stream_new();
    placed_meet();
    allfold_call call = call_on(stream);
    if (rank == 0)
        CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
    placed_meet();
    if (rank == 1)
        CHECK_STATUS(pattern_sum(comm, buffer, buffer, COUNT, &call), ALLFOLD_ERR_ARGUMENT);
    stream_finish(stream);
    CHECK(allfold_comm_status(comm) != ALLFOLD_OK);
    CHECK_ERROR_HAS("same stream");
}

static int log_file;

/* Freeing waits for rank 0's kernel, and holds up the launch that this waits for. */
static void free_between_launches(allfold_comm *comm, int rank, int size) {
    (void)size;
    char *buffer = buffer_new(PLAIN, BYTES);
    allfold_call call = call_on(stream_new());
    cuda_address spare = 0;
    if (rank == 0)
        CHECK_CUDA(cuda.allocate(&spare, BYTES));
    pattern_round(comm, buffer, buffer, COUNT, 0);
    if (rank == 0)
        CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
    placed_meet();
    if (rank == 0) {
        CHECK_CUDA(cuda.release(spare));
    } else {
        clock_sleep(100 * MILLISECOND);
        CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
    }
    CHECK_STATUS(allfold_comm_sync(comm), ALLFOLD_ERR_TIMEOUT);
    check_warning(log_file, "the CUDA driver has held up");
}

TEST(threads_may_share_the_default_stream_and_no_other) {
    placements_add((placed_job){ON_THREADS, 3, .body = share_the_default_stream});
    placements_add((placed_job){ON_THREADS, 2, .body = share_another_stream});
    /* Which of its calls a real driver holds up is its own affair. */
    if (device_is_emulated() && !TEST_SANITIZED) {
        log_file = capture_log();
        placements_add((placed_job){ON_THREADS, 2, free_between_launches, .setting = "timeout=1s"});
    }
    placements_run_or_sample();
}

static void work_without_context(allfold_comm *comm, int rank, int size) {
    char *buffer = buffer_new(PLAIN, BYTES);
    cuda_context context = NULL, current = NULL;
    void *other = NULL;
    pattern_write(buffer, COUNT, rank, 1);
    CHECK_CUDA(cuda.context_pop(&context));
    CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, NULL));
    CHECK_OK(allfold_alloc(BYTES, ALLFOLD_CUDA, &other));
    allfold_free(other);
    CHECK_CUDA(cuda.context_current(&current));
    CHECK(!current);
    CHECK_CUDA(cuda.context_push(context));
    pattern_check(buffer, COUNT, size, 1, 0);
}

static void make_wrong_calls(allfold_comm *comm, int rank, int size) {
    (void)rank;
    (void)size;
    uint32_t on_host[COUNT] = {0};
    char *buffer = buffer_new(SHARED, BYTES);
    allfold_call stated = ALLFOLD_CALL_INIT;
    stated.memory = ALLFOLD_CUDA;
    for (uint32_t seed = 0; seed < 2; seed++) {
        CHECK_STATUS(pattern_sum(comm, on_host, buffer, COUNT, NULL), ALLFOLD_ERR_ARGUMENT);
        CHECK_ERROR_HAS("one kind");
        CHECK_STATUS(pattern_sum(comm, on_host, on_host, COUNT, &stated), ALLFOLD_ERR_ARGUMENT);
        CHECK_ERROR_HAS("not memory that the GPU can reach");
        CHECK_STATUS(pattern_sum(comm, buffer, buffer, MIB, NULL), ALLFOLD_ERR_ARGUMENT);
        CHECK_ERROR_HAS("past the end");
        pattern_round(comm, buffer, buffer, COUNT, seed);
    }
}

static void fork_a_worker(allfold_comm *comm, int rank, int size) {
    (void)rank;
    (void)size;
    char *buffer = buffer_new(SHARED, BYTES);
    int status = 0;
    pattern_round(comm, buffer, buffer, COUNT, 1);
    pid_t child = fork();
    if (child == 0) {
        allfold_free(buffer);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    pattern_round(comm, buffer, buffer, COUNT, 2);
}

TEST(wrong_calls_a_missing_context_and_a_forked_worker_do_no_harm) {
    placements_add((placed_job){ON_CREW, 2, .body = make_wrong_calls});
    placements_add((placed_job){ON_CREW, 2, .body = work_without_context});
    placements_add((placed_job){ON_GPUS, 2, .body = work_without_context});
    placements_add((placed_job){ON_CREW, 2, .body = fork_a_worker});
    placements_add((placed_job){ON_HOSTS, 2, .body = fork_a_worker});
    placements_run_or_sample();
}

static void start_cuda_late(allfold_comm *comm, int rank, int size) {
    uint32_t value = 1;
    cuda_context context = NULL;
    CHECK_OK(pattern_sum(comm, &value, &value, 1, NULL));
    if (!dlopen(CUDA_LIBRARY, RTLD_NOW))
        test_skip("there is no NVIDIA driver");
    clock_sleep(20 * MILLISECOND);
    CHECK_OK(pattern_sum(comm, &value, &value, 1, NULL));
    cuda_result (*current)(cuda_context *) = device_symbol("cuCtxGetCurrent");
    CHECK(current(&context) != CUDA_OK);
    device_open();
    char *buffer = buffer_new(PLAIN, BYTES);
    pattern_write(buffer, COUNT, rank, 1);
    CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, NULL));
    pattern_check(buffer, COUNT, size, 1, 0);
}

TEST(cuda_may_start_after_the_first_host_call) {
    ranks_run_comm(2, start_cuda_late);
}
