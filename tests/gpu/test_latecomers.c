/* A kernel that starts long after its call was queued finds the notices of ranks that have gone. */
#include "base/clock.h"
#include "base/util.h"
#include "pattern.h"
#include "placements.h"
#include "support/ranks.h"

enum { LEADER, LATECOMER, FOLLOWER, RANKS, COUNT = 100000 };
enum { REUSED, CAUGHT_UP }; /* words of the board */

/* The leader dies once its kernel has offered the follower's buffer, so nobody closes the run. */
static void outlive_a_leader(allfold_comm *comm, int rank, int size) {
    (void)size;
    char *buffer = buffer_new(SHARED, 4 * (size_t)COUNT);
    const allfold_call call = call_on(stream_new());
    pattern_round(comm, buffer, buffer, COUNT, 0);
    if (rank == LATECOMER)
        stream_hold(call.stream);
    CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
    placed_meet();
    if (rank == LEADER) {
        clock_sleep(50 * MILLISECOND);
        placed_kill(LEADER);
    } else if (rank == LATECOMER) {
        ranks_await(REUSED, 1);
        stream_let_go();
        stream_finish(call.stream);
        ranks_board->words[CAUGHT_UP]++;
    } else {
        stream_finish(call.stream);
        pattern_write(buffer, COUNT, 0, 1);
        ranks_board->words[REUSED]++;
        ranks_await(CAUGHT_UP, 1);
        pattern_check(buffer, COUNT, 1, 1, 0);
    }
    CHECK_STATUS(allfold_comm_sync(comm), ALLFOLD_ERR_PEER_LOST);
}

TEST(a_late_kernel_leaves_alone_the_buffer_of_a_dead_leaders_follower) {
    placements_add((placed_job){ON_GPU_CREWS, RANKS, outlive_a_leader, "algo=mesh_two_shot",
                                .victims = 1U << LEADER});
    placements_run();
}
