/* Non-blocking calls: they advance by themselves, in order, and keep their status. */
#include <pthread.h>
#include <signal.h>

#include "base/clock.h"
#include "base/util.h"
#include "support/checked.h"
#include "support/harness.h"
#include "support/ranks.h"

static allfold_request *start(allfold_comm *comm, const checked *sum) {
    allfold_request *request = NULL;
    allfold_call call = ALLFOLD_CALL_INIT;
    call.request = &request;
    CHECK_OK(checked_call(comm, sum, &call));
    return request;
}

static void on_each_transport(int size, void (*body)(allfold_comm *, int, int)) {
    for (ranks_per_host = 0; ranks_per_host <= 2; ranks_per_host++)
        ranks_run_comm(size, body);
}

static void many_pending(allfold_comm *comm, int rank, int size) {
    enum { CALLS = 40 };
    checked sums[CALLS];
    allfold_request *requests[CALLS];
    for (int i = 0; i < CALLS; i++) {
        sums[i] = checked_make(rank, (size_t)i * i * 61, (uint32_t)i, i % 3 == 0, i % 2);
        requests[i] = start(comm, &sums[i]);
        if (i % 16 == 15)
            checked_run(comm, 5, NULL, false, false);
    }
    for (int i = CALLS - 1; i >= 0; i--) {
        for (int done = 0; rank == 1 && !done;)
            CHECK_OK(allfold_request_test(requests[i], &done));
        if (rank != 1)
            CHECK_OK(allfold_request_wait(requests[i]));
        checked_finish(&sums[i], rank, size);
    }
}

TEST(requests_mix_with_blocking_calls_and_end_in_any_order) {
    on_each_transport(3, many_pending);
}

static void unattended(allfold_comm *comm, int rank, int size) {
    checked sum = checked_make(rank, 1000000, 1, false, false);
    if (rank == 0) {
        allfold_request *request = start(comm, &sum);
        ranks_board->words[0] = 1;
        ranks_await(1, size - 1);
        CHECK_OK(allfold_request_wait(request));
    } else {
        ranks_await(0, 1);
        clock_sleep(20 * MILLISECOND);
        CHECK_OK(checked_call(comm, &sum, NULL));
        ranks_board->words[1]++;
    }
    checked_finish(&sum, rank, size);
}

TEST(a_request_advances_while_its_caller_is_away) {
    on_each_transport(3, unattended);
}

static void not_yet(allfold_comm *comm, int rank, int size) {
    (void)size;
    allfold_request *request = NULL;
    allfold_call call = ALLFOLD_CALL_INIT;
    call.request = &request;
    int done = 1;
    if (rank == 1)
        ranks_await(0, 1);
    CHECK_OK(allfold_barrier(comm, &call));
    if (rank == 0) {
        CHECK_OK(allfold_request_test(request, &done));
        CHECK(!done);
        ranks_board->words[0] = 1;
    }
    CHECK_OK(allfold_comm_sync(comm));
    CHECK_OK(allfold_request_test(request, &done));
    CHECK(done);
}

TEST(a_test_does_not_wait_and_a_sync_does) {
    ranks_run_comm(2, not_yet);
}

static void wait_after_destroy(int rank) {
    allfold_comm *comm = NULL;
    CHECK_OK(allfold_comm_create(NULL, &comm));
    checked sum = checked_make(rank, 300000, 2, false, false);
    allfold_request *request = start(comm, &sum);
    allfold_comm_destroy(comm);
    CHECK_OK(allfold_request_wait(request));
    checked_finish(&sum, rank, 3);
}

TEST(destroy_lets_pending_calls_end) {
    ranks_per_host = 2;
    ranks_run(3, wait_after_destroy);
}

static void more_than_the_history(allfold_comm *comm, int rank, int size) {
    enum { CALLS = 5000 };
    static int32_t values[CALLS];
    static allfold_request *requests[CALLS];
    if (rank == 1)
        clock_sleep(100 * MILLISECOND);
    for (int i = 0; i < CALLS; i++) {
        allfold_call call = ALLFOLD_CALL_INIT;
        call.request = &requests[i];
        values[i] = i;
        CHECK_OK(
            allfold_allreduce(comm, values + i, values + i, 1, ALLFOLD_I32, ALLFOLD_SUM, &call));
    }
    for (int i = 0; i < CALLS; i++) {
        CHECK_OK(allfold_request_wait(requests[i]));
        CHECK(values[i] == i * size);
    }
}

TEST(thousands_of_pending_calls_are_held_back_not_lost) {
    ranks_run_comm(2, more_than_the_history);
}

static void *wait_in_thread(void *request) {
    CHECK_OK(allfold_request_wait(request));
    return NULL;
}

static void other_threads_wait(allfold_comm *comm, int rank, int size) {
    checked sums[3];
    pthread_t threads[COUNT_OF(sums)];
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        clock_sleep(rank * 10 * MILLISECOND);
        sums[i] = checked_make(rank, 100000, (uint32_t)i, false, false);
        CHECK(pthread_create(&threads[i], NULL, wait_in_thread, start(comm, &sums[i])) == 0);
    }
    checked_run(comm, 9, NULL, false, false);
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        pthread_join(threads[i], NULL);
        checked_finish(&sums[i], rank, size);
    }
}

TEST(other_threads_may_wait_for_requests) {
    on_each_transport(2, other_threads_wait);
}

static void hold_up(int signal) {
    (void)signal;
    clock_sleep(300 * MILLISECOND);
}

static void destroy_under_a_waiter(int rank) {
    allfold_comm *comm = NULL;
    CHECK_OK(allfold_comm_create(NULL, &comm));
    checked sum = checked_make(rank, 10, 1, false, false);
    if (rank == 1)
        ranks_await(0, 1);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, wait_in_thread, start(comm, &sum)) == 0);
    if (rank == 0) {
        CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = hold_up}, NULL) == 0);
        clock_sleep(MILLISECOND);
        pthread_kill(thread, SIGUSR1);
        ranks_board->words[0] = 1;
    }
    allfold_comm_destroy(comm);
    pthread_join(thread, NULL);
    checked_finish(&sum, rank, 2);
}

TEST(a_communicator_may_be_destroyed_while_another_thread_waits) {
    for (int round = 0; round < 3; round++)
        ranks_run(2, destroy_under_a_waiter);
}

static void fails_behind_a_good_one(allfold_comm *comm, int rank, int size) {
    checked good = checked_make(rank, 10, 1, false, false);
    checked bad = checked_make(rank, 10 + (size_t)rank, 2, false, false);
    allfold_request *first = start(comm, &good), *second = start(comm, &bad);
    CHECK_STATUS(allfold_request_wait(second), ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS("#2");
    CHECK_OK(allfold_request_wait(first));
    checked_finish(&good, rank, size);
    checked_free(&bad);
}

TEST(a_request_keeps_its_own_status) {
    ranks_run_comm(2, fails_behind_a_good_one);
}

/* Threads of one process, so that the thread sanitizer sees both ends of every call. */
TEST(ranks_of_one_process_share_the_progress_thread) {
    ranks_run_threads(3, many_pending);
}
