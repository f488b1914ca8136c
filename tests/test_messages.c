/* Sends and receives: sizes, matching, buffering, and progress beside other calls. */
#include <malloc.h>
#include <pthread.h>

#include "message_helpers.h"
#include "support/checked.h"

static void every_size(allfold_comm *comm, int rank, int size) {
    static const size_t sizes[] = {0,     1,     32,    33,    4096,   4097,   16383,  16384,
                                   16385, 65536, 65537, 99999, 524288, 524289, 2500001};
    (void)size;
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        letter ball =
            (rank == 0 ? letter_written : letter_blank)(sizes[i / 2], i, (int)(i % 2) == rank);
        for (int turn = 0; turn < 2; turn++) {
            if (turn == 1 && rank == 0)
                memset(ball.bytes, 0, ball.count);
            CHECK_OK(
                (turn == rank ? letter_send : letter_recv)(comm, &ball, !rank, INT32_MAX, NULL));
        }
        letter_finish(&ball);
    }
    CHECK_OK(rank ? allfold_send(comm, NULL, 0, ALLFOLD_F64, 0, 0, NULL)
                  : allfold_recv(comm, NULL, 0, ALLFOLD_F64, 1, 0, NULL));
}

TEST(messages_of_every_size_arrive_whole) {
    run_on_each_transport(2, every_size);
}

static void backwards(allfold_comm *comm, int rank, int size) {
    enum { TAGS = 300, EACH = 3 };
    (void)size;
    for (int i = 0; rank == 0 && i < TAGS * EACH; i++)
        CHECK_OK(allfold_send(comm, &i, 1, ALLFOLD_I32, 1, i % TAGS, NULL));
    for (int tag = TAGS - 1; rank == 1 && tag >= 0; tag--) {
        for (int turn = 0, got = -1; turn < EACH; turn++) {
            CHECK_OK(allfold_recv(comm, &got, 1, ALLFOLD_I32, 0, tag, NULL));
            CHECK(got == turn * TAGS + tag);
        }
    }
}

TEST(tags_match_in_any_order_and_one_tag_in_the_order_sent) {
    run_on_each_transport(2, backwards);
}

static void nobody_listens(allfold_comm *comm, int rank, int size) {
    for (int tag = 0; tag < 200; tag++)
        send_checked(comm, tag % 10 ? (size_t)tag : 16384, (rank + 1) % size, tag);
    meet_at(0, size);
    CHECK_OK(allfold_comm_sync(comm));
    check_sum(comm);
    for (int tag = 0; tag < 200; tag++)
        recv_checked(comm, tag % 10 ? (size_t)tag : 16384, (rank + size - 1) % size, tag);
}

TEST(small_sends_do_not_wait_for_the_receiver) {
    run_on_each_transport(3, nobody_listens);
}

static void many_rounds(allfold_comm *comm, int rank, int size) {
    static char data[16384];
    (void)size;
    for (int round = 0; round < 12; round++) {
        for (int i = 0; rank == 0 && i < 100; i++)
            CHECK_OK(allfold_send(comm, data, sizeof data, ALLFOLD_U8, 1, 0, NULL));
        CHECK_OK(allfold_barrier(comm, NULL));
        for (int i = 0; rank == 1 && i < 100; i++)
            CHECK_OK(allfold_recv(comm, data, sizeof data, ALLFOLD_U8, 0, 0, NULL));
        CHECK_OK(allfold_barrier(comm, NULL));
    }
}

TEST(room_for_small_sends_comes_back_as_they_are_received) {
    run_on_each_transport(2, many_rounds);
}

static size_t bytes_in_use(void) {
    struct mallinfo2 now = mallinfo2();
    return now.uordblks + now.hblkhd;
}

/* 32 MiB lie before the message that is wanted first. Most of the last ones are empty. */
static void flood(allfold_comm *comm, int rank, int size) {
    enum { CALLS = 2600, FULL = 2048, BYTES = 16384 };
    static allfold_request *requests[CALLS];
    letter data = letter_written(BYTES, 5, false), empty = letter_blank(0, 0, false);
    size_t before = bytes_in_use();
    (void)size;
    if (rank == 0) {
        for (int i = 0; i < CALLS; i++)
            CHECK_OK(letter_send(comm, i < FULL ? &data : &empty, 1, 5, &requests[i]));
        send_checked(comm, 10, 1, 6);
        for (int i = 0; i < CALLS; i++)
            CHECK_OK(allfold_request_wait(requests[i]));
    } else {
        recv_checked(comm, 10, 0, 6);
        CHECK_THAT(bytes_in_use() < before + 28 * MIB, "%zu bytes", bytes_in_use() - before);
        for (int i = 0; i < CALLS; i++) {
            if (i < FULL && i % 64)
                CHECK_OK(letter_recv(comm, &data, 0, 5, NULL));
            else
                recv_checked(comm, i < FULL ? BYTES : 0, 0, 5);
        }
    }
    letter_finish(&data);
    letter_finish(&empty);
}

TEST(unwanted_messages_take_bounded_memory_and_hold_up_no_other) {
    if (TEST_SANITIZED)
        test_skip("a sanitizer's allocator does not tell how much is in use");
    run_on_each_transport(2, flood);
}

static void to_itself(allfold_comm *comm, int rank, int size) {
    (void)size;
    send_checked(comm, 100, rank, 1);
    recv_checked(comm, 100, rank, 1);
    for (int order = 0; order < 2; order++) {
        allfold_request *request = NULL;
        letter sent = letter_written(LARGE_BYTES, 2, false);
        letter got = letter_blank(LARGE_BYTES, 2, false);
        CHECK_STATUS(order ? letter_send(comm, &sent, rank, 2, NULL)
                           : letter_recv(comm, &got, rank, 2, NULL),
                     ALLFOLD_ERR_ARGUMENT);
        CHECK_ERROR_HAS("wait for ever");
        CHECK_OK(order ? letter_send(comm, &sent, rank, 2, &request)
                       : letter_recv(comm, &got, rank, 2, &request));
        CHECK_OK(order ? letter_recv(comm, &got, rank, 2, NULL)
                       : letter_send(comm, &sent, rank, 2, NULL));
        CHECK_OK(allfold_request_wait(request));
        letter_finish(&sent);
        letter_finish(&got);
    }
}

TEST(a_rank_sends_to_itself) {
    ranks_run_comm(1, to_itself);
    ranks_run_comm(2, to_itself);
}

/* Rank 1 joins the collective only once its message has gone both ways. */
static void beside_collectives(allfold_comm *comm, int rank, int size) {
    letter sent = letter_written(LARGE_BYTES, 1, false), got = letter_blank(LARGE_BYTES, 2, false);
    allfold_request *sending = NULL, *receiving = NULL;
    int done = 1;
    (void)size;
    if (rank == 0) {
        CHECK_OK(letter_recv(comm, &got, 1, 2, &receiving));
        CHECK_OK(letter_send(comm, &sent, 1, 1, &sending));
    }
    for (int i = 0; i < 3; i++)
        checked_run(comm, 50000, NULL, false, false);
    if (rank == 0)
        CHECK(allfold_request_test(receiving, &done) == ALLFOLD_OK && !done);
    check_sum(comm);
    if (rank == 1) {
        recv_checked(comm, LARGE_BYTES, 0, 1);
        send_checked(comm, LARGE_BYTES, 0, 2);
    }
    check_sum(comm);
    if (rank == 0) {
        CHECK_OK(allfold_comm_sync(comm));
        CHECK(allfold_request_test(receiving, &done) == ALLFOLD_OK && done);
        CHECK(allfold_request_test(sending, &done) == ALLFOLD_OK && done);
    }
    letter_finish(&sent);
    (rank == 0 ? letter_finish : letter_free)(&got);
}

TEST(messages_and_collectives_do_not_hold_each_other_up) {
    run_on_each_transport(3, beside_collectives);
}

static void away(allfold_comm *comm, int rank, int size) {
    letter got = letter_blank(LARGE_BYTES, 1, false);
    allfold_request *request = NULL;
    (void)size;
    if (rank == 0) {
        CHECK_OK(letter_recv(comm, &got, 1, 1, &request));
        ranks_await(0, 1);
        CHECK_OK(allfold_request_wait(request));
    } else {
        clock_sleep(10 * MILLISECOND);
        send_checked(comm, LARGE_BYTES, 0, 1);
        ranks_board->words[0] = 1;
    }
    (rank == 0 ? letter_finish : letter_free)(&got);
}

TEST(a_receive_advances_while_its_caller_is_away) {
    run_on_each_transport(2, away);
}

/* The part numbers the ranks backwards. */
static void in_a_part(allfold_comm *comm, int rank, int size) {
    allfold_comm *part = NULL;
    CHECK_OK(allfold_comm_split(comm, 0, -rank, &part));
    int next = (rank + 1) % size, last = (rank + size - 1) % size;
    send_checked(comm, 10, next, 0);
    send_checked(part, 20, size - 1 - next, 0);
    recv_checked(part, 20, size - 1 - last, 0);
    recv_checked(comm, 10, last, 0);
    allfold_comm_destroy(part);
}

TEST(each_communicator_has_its_own_messages_and_numbers) {
    run_on_each_transport(3, in_a_part);
}

static void *wait_in_thread(void *request) {
    CHECK_OK(allfold_request_wait(request));
    return NULL;
}

static void beside_a_waiter(allfold_comm *comm, int rank, int size) {
    letter got = letter_blank(10, 99, false);
    allfold_request *request = NULL;
    pthread_t thread;
    CHECK_OK(letter_recv(comm, &got, size - 1 - rank, 99, &request));
    CHECK(pthread_create(&thread, NULL, wait_in_thread, request) == 0);
    for (int tag = 0; tag < 5; tag++) {
        clock_sleep(4 * MILLISECOND);
        send_checked(comm, 100, size - 1 - rank, tag);
        recv_checked(comm, 100, size - 1 - rank, tag);
        check_sum(comm);
    }
    send_checked(comm, 10, size - 1 - rank, 99);
    pthread_join(thread, NULL);
    letter_finish(&got);
}

TEST(calls_go_on_while_another_thread_waits_for_a_message) {
    ranks_run_comm(1, beside_a_waiter);
    run_on_each_transport(2, beside_a_waiter);
}

/* The same pages again and again, so that a long buffer takes little memory. */
static unsigned char *map_repeated(size_t bytes, size_t period) {
    int fd = memfd_create("repeated", 0);
    CHECK(fd >= 0 && ftruncate(fd, (off_t)period) == 0);
    size_t all = round_up(bytes, period);
    unsigned char *base = mmap(NULL, all, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(base != MAP_FAILED);
    for (size_t at = 0; at < all; at += period)
        CHECK(mmap(base + at, period, PROT_READ | PROT_WRITE,
                   MAP_FIXED | MAP_POPULATE | (at + period < all ? MAP_SHARED : MAP_PRIVATE), fd,
                   0) != MAP_FAILED);
    close(fd);
    return base;
}

static void past_two_to_the_31(allfold_comm *comm, int rank, int size) {
    size_t count = 2048 * MIB + 1000;
    unsigned char *data = map_repeated(count, 4 * MIB);
    (void)size;
    for (size_t at = count - 1000; rank == 0 && at <= count; at++)
        data[at] = letter_byte(1, at) | 1;
    CHECK_OK(rank == 0 ? allfold_send(comm, data, count, ALLFOLD_U8, 1, 0, NULL)
                       : allfold_recv(comm, data, count, ALLFOLD_U8, 0, 0, NULL));
    for (size_t at = count - 1000; at < count; at++)
        CHECK(data[at] == (letter_byte(1, at) | 1));
    CHECK(data[0] == 0 && (rank == 0 || data[count] == 0));
}

TEST(a_count_may_pass_two_to_the_31) {
    if (TEST_SANITIZED)
        test_skip("a sanitizer would need gigabytes of shadow memory");
    ranks_run_comm(2, past_two_to_the_31);
}

#define CHECK_REFUSED(call, status, part)                                                          \
    do {                                                                                           \
        CHECK_STATUS(call, status);                                                                \
        CHECK_ERROR_HAS(part);                                                                     \
    } while (0)

static void bad_arguments(allfold_comm *comm, int rank, int size) {
    const allfold_status bad = ALLFOLD_ERR_ARGUMENT;
    allfold_call on_stream = ALLFOLD_CALL_INIT, named = on_stream;
    on_stream.on_stream = 1;
    on_stream.memory = ALLFOLD_HOST;
    named.algorithm = "ring";
    int x = 0;
    if (rank == 0) {
        CHECK_REFUSED(allfold_send(NULL, &x, 1, ALLFOLD_I32, 1, 0, NULL), bad, "NULL");
        CHECK_REFUSED(allfold_send(comm, NULL, 1, ALLFOLD_I32, 1, 0, NULL), bad, "buffer is NULL");
        CHECK_REFUSED(allfold_send(comm, &x, 1, ALLFOLD_I32, size, 0, NULL), bad, "peer, 2,");
        CHECK_REFUSED(allfold_recv(comm, &x, 1, ALLFOLD_I32, -1, 0, NULL), bad, "recv on rank 0");
        CHECK_REFUSED(allfold_recv(comm, &x, 1, ALLFOLD_I32, 1, -1, NULL), bad, "tag, -1,");
        CHECK_REFUSED(allfold_recv(comm, &x, 1, (allfold_dtype)99, 1, 0, NULL), bad, "data type");
        CHECK_REFUSED(allfold_send(comm, &x, SIZE_MAX / 2, ALLFOLD_I32, 1, 0, NULL), bad, "count");
        CHECK_REFUSED(allfold_send(comm, &x, 1, ALLFOLD_I32, 1, 0, &named), bad, "algorithm");
        CHECK_REFUSED(allfold_send(comm, &x, 1, ALLFOLD_I32, 1, 0, &on_stream),
                      ALLFOLD_ERR_UNSUPPORTED, "stream");
    }
    (rank == 0 ? send_checked : recv_checked)(comm, 7, !rank, 0);
    check_sum(comm);
}

TEST(a_refused_message_leaves_the_communicator_whole) {
    ranks_run_comm(2, bad_arguments);
}
