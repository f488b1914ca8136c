/* A thread's waiter: it is called during every kind of wait, and can end each. */
#include <pthread.h>

#include "base/clock.h"
#include "support/harness.h"
#include "support/ranks.h"

enum { CALLS, GIVEN_UP };

static pthread_t owner;
static int calls, last_call;

static int count_call(void *context) {
    CHECK(context == &calls && pthread_equal(pthread_self(), owner));
    CHECK(allfold_waiter_set(NULL) == NULL);
    ranks_board->words[CALLS] = ++calls;
    return last_call > 0 && calls >= last_call;
}

static allfold_waiter counter = {sizeof counter, count_call, &calls, 0};

static void start_counting(int last) {
    owner = pthread_self();
    last_call = last;
    CHECK(allfold_waiter_set(&counter) == NULL);
}

typedef enum wait_kind { BLOCKING, REQUEST, SYNC, RECEIVE, GROUP, SPLIT, LIST, KINDS } wait_kind;

static wait_kind kind;

static allfold_status wait_for_peer(allfold_comm *comm, int rank) {
    allfold_request *request = NULL;
    allfold_comm *part = NULL;
    allfold_call later = ALLFOLD_CALL_INIT;
    later.request = &request;
    allfold_status status = ALLFOLD_OK;
    if (kind == BLOCKING)
        return allfold_barrier(comm, NULL);
    if (kind == RECEIVE)
        return rank == 0 ? allfold_recv(comm, &(int){0}, 1, ALLFOLD_I32, 1, 0, NULL)
                         : allfold_send(comm, &rank, 1, ALLFOLD_I32, 0, 0, NULL);
    if (kind == GROUP) {
        CHECK_OK(allfold_group_start());
        CHECK_OK(allfold_barrier(comm, NULL));
        return allfold_group_end(NULL);
    }
    if (kind == SPLIT || kind == LIST) {
        status = kind == SPLIT ? allfold_comm_dup(comm, &part)
                               : allfold_comm_create_from_ranks(comm, (int[]){0, 1}, 2, 0, &part);
        allfold_comm_destroy(part);
        return status;
    }
    CHECK_OK(allfold_barrier(comm, &later));
    if (kind == SYNC)
        status = allfold_comm_sync(comm);
    allfold_status ended = allfold_request_wait(request);
    return kind == SYNC ? status : ended;
}

static void peer_needs_the_waiter(allfold_comm *comm, int rank, int size) {
    (void)size;
    if (rank == 0)
        start_counting(0);
    else
        ranks_await(CALLS, 100);
    CHECK_OK(wait_for_peer(comm, rank));
    CHECK(allfold_waiter_set(NULL) == (rank == 0 ? &counter : NULL));
}

TEST(every_wait_keeps_calling_the_waiter) {
    counter.interval_us = 100;
    for (kind = 0; kind < KINDS; kind++) {
        ranks_per_host = (int)kind % 2;
        ranks_run_comm(2, peer_needs_the_waiter);
    }
}

static void peer_never_comes(allfold_comm *comm, int rank, int size) {
    (void)size;
    if (rank == 0) {
        start_counting(3);
        CHECK_STATUS(wait_for_peer(comm, rank), ALLFOLD_ERR_ABORTED);
        CHECK_ERROR_HAS("the program interrupted a wait");
        CHECK(calls == 3);
        ranks_board->words[GIVEN_UP] = 1;
        return;
    }
    ranks_await(GIVEN_UP, 1);
    while (kind != LIST && allfold_comm_status(comm) == ALLFOLD_OK)
        clock_sleep(MILLISECOND);
    CHECK_STATUS(allfold_comm_status(comm), kind == LIST ? ALLFOLD_OK : ALLFOLD_ERR_ABORTED);
}

TEST(the_waiter_ends_every_wait_as_an_abort_does) {
    counter.interval_us = 5000;
    for (kind = 0; kind < KINDS; kind++)
        ranks_run_comm(2, peer_never_comes);
}

static int lonely_rank;

static void start_alone(int rank) {
    allfold_comm *comm = NULL;
    if (rank != lonely_rank)
        return;
    start_counting(5);
    CHECK_STATUS(allfold_comm_create(NULL, &comm), ALLFOLD_ERR_ABORTED);
    CHECK_ERROR_HAS("the program interrupted a wait");
}

TEST(the_waiter_ends_a_start_up_to_which_nobody_comes) {
    counter.interval_us = 10000;
    for (lonely_rank = 0; lonely_rank < 2; lonely_rank++)
        ranks_run(2, start_alone);
}

static void start_late(int rank) {
    allfold_comm *comm = NULL;
    if (rank == lonely_rank)
        start_counting(0);
    else
        ranks_await(CALLS, 100);
    CHECK_OK(allfold_comm_create(NULL, &comm));
    CHECK_OK(allfold_barrier(comm, NULL));
    allfold_comm_destroy(comm);
}

TEST(start_up_keeps_calling_the_waiter) {
    for (lonely_rank = 0; lonely_rank < 2; lonely_rank++)
        ranks_run(2, start_late);
}
