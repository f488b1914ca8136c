/* What the ranks of a host can testify of each other: exits, and the votes of those that exited. */
#include <signal.h>
#include <sys/syscall.h>

#include "base/process.h"
#include "comm/comm.h"
#include "control/loop.h"
#include "control/vote/witness.h"
#include "startup_helpers.h"

/* The first three share a host. */
enum { WITNESS, SHUNNED, VICTIM, FAR, SIZE };

/* Words of the board. */
enum { READY, DONE };

static bool saw_exit(overlay *net, int origin) {
    loop_lock();
    bool seen = witness_saw_exit(net, origin);
    loop_unlock();
    return seen;
}

static void skip_without_pidfds(void) {
    int fd = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (fd < 0)
        test_skip("pidfd_open is not allowed");
    close(fd);
}

/* The child outlives the rank. */
static _Noreturn void vote_and_stop(overlay *net) {
    loop_lock();
    witness_record(net, SHUNNED);
    loop_unlock();
    if (fork() == 0) {
        witness_record(net, WITNESS);
        ranks_board->words[READY]++;
        for (int waited = 0; waited < 60000 && !ranks_board->words[DONE]; waited++)
            clock_sleep(MILLISECOND);
        _exit(0);
    }
    for (;;)
        raise(SIGSTOP);
}

static void testify(overlay *net) {
    ranks_await(READY, SIZE - 1);
    while (!process_look_up(ranks_board->pids[VICTIM]).is_stopped)
        clock_sleep(MILLISECOND);
    for (int origin = 0; origin < SIZE; origin++)
        CHECK(!saw_exit(net, origin));
    ranks_kill(FAR);
    ranks_kill(VICTIM);
    while (!saw_exit(net, VICTIM) || kill(ranks_board->pids[FAR], 0) == 0 ||
           kill(ranks_board->pids[VICTIM], 0) == 0)
        clock_sleep(MILLISECOND);
    CHECK(saw_exit(net, VICTIM) && !saw_exit(net, FAR) && !saw_exit(net, SHUNNED));
    for (int other = 0; other < SIZE; other++)
        CHECK(witness_has_shunned(net, VICTIM, other) == (other == SHUNNED));
    ranks_board->words[DONE] = 1;
}

static void take_part(int rank) {
    capture_log();
    allfold_comm *comm = join_with(NULL);
    overlay *net = job_overlay(comm->job);
    if (rank == VICTIM)
        vote_and_stop(net);
    if (rank == WITNESS)
        testify(net);
    ranks_board->words[READY]++;
    ranks_await(DONE, 1);
    allfold_comm_destroy(comm);
}

TEST(a_rank_of_the_same_host_sees_an_exit_and_reads_the_votes) {
    skip_without_pidfds();
    ranks_per_host = FAR;
    ranks_run(SIZE, take_part);
}

TEST(so_it_does_without_shm) {
    skip_without_pidfds();
    setenv("ALLFOLD_TRANSPORTS", "tcp", 1);
    ranks_per_host = FAR;
    ranks_run(SIZE, take_part);
}

static int count_records(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int count = 0;
    CHECK(maps);
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "votes-of-allfold") != NULL;
    fclose(maps);
    return count;
}

static void leave_but_live(int rank) {
    allfold_comm *comm = join_with(NULL);
    CHECK(count_records() == 2);
    if (rank == 0) {
        ranks_await(READY, 1);
        CHECK(!saw_exit(job_overlay(comm->job), 1));
    }
    allfold_comm_destroy(comm);
    CHECK(count_records() == 0);
    meet_at(READY, 2);
}

TEST(a_rank_that_has_closed_its_connections_has_not_exited) {
    ranks_run(2, leave_but_live);
}
