/* What the connections between neighbours cost in a larger job, and that they hold it together. */
#include <errno.h>
#include <linux/tcp.h>
#include <signal.h>

#include "comm/comm.h"
#include "control/connect/contact.h"
#include "control/overlay/overlay.h"
#include "control/watch/watch_state.h"
#include "net/socket.h"
#include "startup_helpers.h"

enum { MOST_DESCRIPTORS = 256 };

/* Words of the board. */
enum { STARTED, ENDED, BYTES, GONE };

static int count_connections(void) {
    int count = 0;
    loop_lock();
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        count += socket_is_connected(fd);
    loop_unlock();
    return count;
}

/* Those of start-up end a moment after it. */
static void await_connections(int most) {
    for (int64_t start = clock_now(); count_connections() > most; clock_sleep(10 * MILLISECOND))
        CHECK_THAT(clock_now() - start < 30 * SECOND, "%d connections, and not %d",
                   count_connections(), most);
}

static void count_peers(int rank) {
    int before = count_entries("/proc/self/fd");
    allfold_comm *comm = join_with(NULL);
    int size = allfold_comm_size(comm), neighbours = 2 * __builtin_ctz(size) - 1;
    await_connections(neighbours);
    CHECK(count_entries("/proc/self/fd") - before <= neighbours + ranks_per_host + 8);
    meet_at(STARTED, size);
    int word = rank, across = (rank + size / 2 + 1) % size, back = (rank + size / 2 - 1) % size;
    CHECK_OK(allfold_send(comm, &word, 1, ALLFOLD_I32, across, 0, NULL));
    CHECK_OK(allfold_recv(comm, &word, 1, ALLFOLD_I32, back, 0, NULL));
    CHECK(word == back);
    /* Two peers, each with a connection for data and perhaps one to ask after it. */
    await_connections(neighbours + 4);
    meet_at(ENDED, size);
    allfold_comm_destroy(comm);
}

TEST(descriptors_grow_with_peers_and_not_with_the_job) {
    ranks_per_host = 2;
    ranks_run(8, count_peers);
    ranks_run(TEST_SANITIZED ? 16 : 64, count_peers);
}

static int64_t count_bytes_received(void) {
    int64_t bytes = 0;
    loop_lock();
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) {
        struct tcp_info state;
        socklen_t length = sizeof state;
        if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &state, &length) == 0)
            bytes += (int64_t)state.tcpi_bytes_received;
    }
    loop_unlock();
    return bytes;
}

enum { CROWD = 64, NEIGHBOURS = 11 };

static void differ_in_a_crowd(int rank) {
    int values[2] = {0};
    capture_log();
    allfold_comm *comm = join_with(NULL);
    await_connections(NEIGHBOURS);
    meet_at(STARTED, CROWD);
    int64_t before = count_bytes_received();
    CHECK_STATUS(
        allfold_allreduce(comm, values, values, rank == 37 ? 2 : 1, ALLFOLD_I32, ALLFOLD_SUM, NULL),
        ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS("rank 37 (");
    ranks_board->words[BYTES] += count_bytes_received() - before;
    meet_at(ENDED, CROWD);
    allfold_comm_destroy(comm);
}

TEST(a_diagnosis_does_not_send_every_report_to_every_neighbour) {
    if (TEST_SANITIZED)
        test_skip("so many ranks take too long under a sanitizer");
    ranks_per_host = 4;
    ranks_run(CROWD, differ_in_a_crowd);
    int64_t each = ranks_board->words[BYTES] / CROWD / NEIGHBOURS;
    CHECK_THAT(each < CROWD * (int64_t)sizeof(report) / 2, "%d bytes a connection", (int)each);
}

enum { HALTED_FROM = 16, RUMOURS = 8 };

static void watch_most_fall_silent(int rank) {
    int log = capture_log();
    setenv("ALLFOLD_HEARTBEAT_TIMEOUT", "4500ms", 1);
    allfold_comm *comm = join_with(NULL);
    meet_at(STARTED, CROWD);
    if (rank >= HALTED_FROM)
        raise(SIGSTOP);
    while (count_lines(log) < RUMOURS && allfold_comm_status(comm) == ALLFOLD_OK)
        clock_sleep(LOOP_TICK);
    meet_at(ENDED, HALTED_FROM);
    clock_sleep(8 * LOOP_TICK); /* for all that others have noticed to come here */
    check_warning(log, "has been silent");
    CHECK_THAT(count_lines(log) <= NEIGHBOURS + 2 * RUMOURS + 1, "%d lines", count_lines(log));
    meet_at(GONE, HALTED_FROM);
    for (int other = HALTED_FROM; rank == 0 && other < CROWD; other++)
        ranks_kill(other);
    allfold_comm_destroy(comm);
}

TEST(a_partition_is_not_told_rank_by_rank) {
    if (TEST_SANITIZED)
        test_skip("so many ranks take too long under a sanitizer");
    ranks_per_host = 4;
    ranks_run(CROWD, watch_most_fall_silent);
}

static allfold_status await_failure(allfold_comm *comm) {
    for (int64_t start = clock_now(); clock_now() - start < 60 * SECOND; clock_sleep(LOOP_TICK))
        if (allfold_comm_status(comm) != ALLFOLD_OK)
            break;
    return allfold_comm_status(comm);
}

/* They are no neighbours, and have none in common that stays. */
enum { SIZE = 16, HEARER = 2, SPEAKER = 7 };

static bool in_a_part;

/* The neighbours of the two leave first, so that they hear no goodbye of the others. */
static void leave_two_behind(int rank) {
    allfold_comm *whole = join_with(NULL), *comm = whole;
    if (in_a_part)
        CHECK_OK(allfold_comm_dup(whole, &comm));
    meet_at(STARTED, SIZE);
    if (rank != HEARER && rank != SPEAKER) {
        ranks_await(GONE, rank == 12 || rank == 13 ? SIZE - 4 : 0);
        allfold_comm_destroy(comm);
        ranks_board->words[GONE]++;
    }
    ranks_await(GONE, SIZE - 2);
    if (rank == SPEAKER) {
        CHECK_OK(allfold_comm_status(comm));
        allfold_comm_abort(comm);
    } else if (rank == HEARER) {
        CHECK_STATUS(await_failure(comm), ALLFOLD_ERR_ABORTED);
        CHECK_ERROR_HAS("rank 7 (");
    }
    meet_at(ENDED, SIZE);
    if (rank == HEARER || rank == SPEAKER)
        allfold_comm_destroy(comm);
    if (in_a_part)
        allfold_comm_destroy(whole);
}

TEST(news_reaches_a_rank_whose_neighbours_have_all_left) {
    ranks_per_host = 4;
    ranks_run(SIZE, leave_two_behind);
    in_a_part = true;
    ranks_run(SIZE, leave_two_behind);
}

static bool has_sent_a_scout(const job *own) {
    loop_lock();
    bool has_sent = own->scouted > 0;
    CHECK(bond_find_unlinked(own) < 0);
    loop_unlock();
    return has_sent;
}

/* Of 8 ranks, 3 is no neighbour of 0, and is the next in its ring once 1 and 2 have left. */
static void mend_towards_a_stopped_rank(int rank) {
    allfold_comm *comm = join_with(NULL);
    meet_at(STARTED, 8);
    if (rank == 0) {
        kill(ranks_board->pids[3], SIGSTOP);
        ranks_board->words[GONE]++;
        while (!has_sent_a_scout(comm->job))
            clock_sleep(MILLISECOND);
        kill(ranks_board->pids[3], SIGCONT);
        ranks_board->words[ENDED]++;
    }
    ranks_await(rank == 1 || rank == 2 ? GONE : ENDED, 1);
    allfold_comm_destroy(comm);
}

TEST(a_roll_call_does_not_wait_for_a_rank_that_is_only_sought_to_mend_the_ring) {
    ranks_run(8, mend_towards_a_stopped_rank);
}

static void fail_attempts(allfold_comm *comm, int count, int cause) {
    loop_lock();
    connection *way = contact_path(contact_get(job_overlay(comm->job), 0), 1);
    while (count-- > 0)
        contact_fail(way, DIAL_BROKEN, cause);
    loop_unlock();
}

static void lack_descriptors_on_a_dead_rail(int rank) {
    capture_log();
    allfold_comm *comm = join_with(NULL);
    for (int round = 0; rank == 1 && round < 20; round++) {
        fail_attempts(comm, 1, 0);
        fail_attempts(comm, 1, EMFILE);
        CHECK_OK(allfold_comm_status(comm));
    }
    if (rank == 1) {
        fail_attempts(comm, 20, EMFILE);
        CHECK_STATUS(allfold_comm_status(comm), ALLFOLD_ERR_SYSTEM);
    }
    meet_at(ENDED, 2);
    allfold_comm_destroy(comm);
}

TEST(only_a_lasting_lack_of_descriptors_fails_the_job) {
    ranks_run(2, lack_descriptors_on_a_dead_rail);
}
