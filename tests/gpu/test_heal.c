/* GPU ranks heal, whichever of them died, and go on with the buffers and streams that they had. */
#include <pthread.h>
#include <signal.h>

#include "base/clock.h"
#include "base/util.h"
#include "pattern.h"
#include "placements.h"
#include "support/ranks.h"

enum { RANKS = 3, COUNT = 1000, ROUNDS = 3 };

/* A job's variant is the victim, plus one of these. Rank 0 leads where any does. */
enum { AWAITED = 0, AT_FULL_SPEED = 10 };

static int victim(void) {
    return placed()->variant % AT_FULL_SPEED;
}

static void *kill_soon(void *unused) {
    clock_sleep(30 * MILLISECOND);
    placed_kill(victim());
    return unused;
}

/* Returns how many calls are known to have completed. */
static uint64_t sum_until_failure(allfold_comm *comm, void *buffer, size_t count,
                                  const allfold_call *call) {
    for (uint64_t calls = 0;; calls += 2) {
        for (int i = 0; i < 2; i++)
            pattern_sum(comm, buffer, buffer, count, call);
        if (allfold_comm_sync(comm) != ALLFOLD_OK)
            return calls;
    }
}

static void lose_one(allfold_comm *comm, int rank, int size) {
    const size_t count = device_scaled(MIB, 16 * KIB);
    void *shared = buffer_new(SHARED, 4 * count), *plain = buffer_new(PLAIN, 4 * count);
    allfold_call call = call_on(stream_new());
    pthread_t killer;
    for (int i = 0; i < ROUNDS; i++)
        pattern_round(comm, shared, shared, COUNT, 0);
    placed_meet();
    if (rank == victim() && placed()->variant < AT_FULL_SPEED)
        kill_soon(NULL);
    if (rank == victim())
        CHECK(pthread_create(&killer, NULL, kill_soon, NULL) == 0);
    uint64_t known = ROUNDS + sum_until_failure(comm, shared, count, &call);
    CHECK_STATUS(allfold_comm_status(comm), ALLFOLD_ERR_PEER_LOST);

    allfold_heal_report report = ALLFOLD_HEAL_REPORT_INIT;
    CHECK_OK(allfold_comm_heal(comm, &report));
    CHECK(report.size == size - 1 && report.lost_count == 1 && report.lost[0] == victim());
    CHECK(report.last_call >= ROUNDS && report.last_call <= report.own_last_call);
    CHECK(report.own_last_call >= known && report.own_last_call <= known + 2);
    CHECK(placed()->variant >= AT_FULL_SPEED || report.own_last_call == ROUNDS);

    pattern_round(comm, shared, shared, count, 1);
    pattern_round(comm, plain, plain, count, 2);
    pattern_write(shared, COUNT, report.rank, 3);
    CHECK_OK(pattern_sum(comm, shared, shared, COUNT, &call));
    CHECK_OK(allfold_comm_sync(comm));
    pattern_check(shared, COUNT, report.size, 3, 0);
}

TEST(survivors_go_on_even_if_their_leader_died) {
    static const struct {
        gpu_placement where;
        int variant;
    } trials[] = {{ON_CREW, AT_FULL_SPEED},     {ON_CREW, AWAITED + 1},
                  {ON_HOST_CREWS, AWAITED},     {ON_GPUS, AT_FULL_SPEED + 1},
                  {ON_CREW_IPC, AT_FULL_SPEED}, {ON_STATIONS, AT_FULL_SPEED + 2},
                  {ON_CREW_STAGED, AWAITED},    {ON_GPU_CREWS, AT_FULL_SPEED}};
    for (size_t i = 0; i < device_scaled(COUNT_OF(trials), 5); i++)
        placements_add((placed_job){trials[i].where, RANKS, lose_one, NULL, trials[i].variant,
                                    1U << trials[i].variant % AT_FULL_SPEED});
    placements_run_or_sample();
}

enum { HEALED, WOKEN }; /* words of the board */

/* The sleeper's call is queued behind work of its own, and starts only when it has woken. */
static void evict_a_sleeper(allfold_comm *comm, int rank, int size) {
    void *buffer = buffer_new(SHARED, 4 * (size_t)COUNT);
    allfold_call call = call_on(stream_new());
    pattern_round(comm, buffer, buffer, COUNT, 0);
    pattern_write(buffer, COUNT, rank, 3);
    if (rank == victim())
        stream_hold(call.stream);
    CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
    placed_meet();
    if (rank == victim()) {
        raise(SIGSTOP);
        stream_let_go();
        /* A station has its peers' data already, and may end well before it hears of its fate. */
        if (allfold_comm_sync(comm) == ALLFOLD_OK) {
            CHECK(placed()->where == ON_STATIONS);
            pattern_check(buffer, COUNT, size, 3, 0);
            CHECK(allfold_barrier(comm, NULL) != ALLFOLD_OK);
        }
        CHECK_STATUS(allfold_comm_heal(comm, NULL), ALLFOLD_ERR_NO_QUORUM);
        ranks_board->words[WOKEN] = 1;
        return;
    }
    CHECK_STATUS(allfold_comm_sync(comm), ALLFOLD_ERR_TIMEOUT);
    CHECK_OK(allfold_comm_heal(comm, NULL));
    CHECK(allfold_comm_size(comm) == size - 1);
    pattern_round(comm, buffer, buffer, COUNT, 1);
    if (++ranks_board->words[HEALED] == size - 1)
        kill(placed_pid(victim()), SIGCONT);
    ranks_await(WOKEN, 1);
    pattern_check(buffer, COUNT, size - 1, 1, 0);
    pattern_round(comm, buffer, buffer, COUNT, 2);
}

TEST(a_leader_that_wakes_after_eviction_is_refused_and_writes_nothing) {
    const char *setting = "heartbeat_timeout=1500ms";
    placements_add((placed_job){ON_CREW, RANKS, evict_a_sleeper, setting, 0, 0});
    if (device_scaled(1, 0))
        placements_add((placed_job){ON_STATIONS, RANKS, evict_a_sleeper, setting, 1, 0});
    placements_run_or_sample();
}
