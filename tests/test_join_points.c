/* A process dies or stalls at each point of joining, and the rest end in one communicator. */
#include <signal.h>
#include <sys/prctl.h>

#include "base/waypoint.h"
#include "comm/comm.h"
#include "control/overlay/overlay.h"
#include "control/vote/council_state.h"
#include "join_helpers.h"

enum { WORD_STRUCK, WORD_LEFT, WORD_DONE };

typedef struct fault {
    int victim;
    const char *point;
} fault;

static fault planned;
static int signal_of_fault;
static atomic_bool is_armed; /* members pass "start.met" once before the test begins */

static void strike(const char *point) {
    if (strcmp(point, "join.left") == 0)
        ranks_board->words[WORD_LEFT] = 1;
    if (!is_armed || strcmp(point, planned.point) != 0)
        return;
    is_armed = false;
    ranks_board->words[WORD_STRUCK] = 1;
    if (signal_of_fault == SIGKILL)
        ranks_kill(planned.victim);
    else
        raise(SIGSTOP);
    clock_sleep(100 * MILLISECOND); /* a keeper mostly hears of the death before it goes on */
}

static allfold_comm *start(int process, int members) {
    snprintf(test_note, sizeof test_note, "process %d at %s: ", planned.victim, planned.point);
    waypoint_hook = strike;
    allfold_comm *comm = process < members ? start_member(members) : NULL;
    /* The keeper strikes a newcomer at a point that only it passes. */
    is_armed = process == (strcmp(planned.point, "admit.counted") ? planned.victim : 0);
    if (comm)
        return comm;
    capture_log();
    return start_newcomer(NULL, NULL);
}

/* Several at once, since they mostly wait. Where each process has a host of its own, nobody
 * witnesses a death. Some deaths are in survive mode.
 */
static void run_all(const fault *faults, size_t count, int processes, void (*body)(int process)) {
    enum { AT_ONCE = TEST_SANITIZED ? 8 : 11 };
    pid_t runs[AT_ONCE];
    for (size_t i = 0; i < count + AT_ONCE; i++) {
        if (i >= AT_ONCE)
            reap(runs[i % AT_ONCE]);
        if (i >= count || (runs[i % AT_ONCE] = fork()) != 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        planned = faults[i];
        ranks_per_host = planned.victim == 0 || i % 2 == 1;
        setenv("ALLFOLD_ON_FAILURE", signal_of_fault == SIGKILL && i % 3 == 2 ? "survive" : "error",
               1);
        ranks_run(processes, body);
        _exit(0);
    }
}

/* Three members and a newcomer. Process 4 comes when the victim has died, to take its place. */
static void outlive_a_death(int process) {
    if (process == 4)
        ranks_await(WORD_STRUCK, 1);
    allfold_comm *comm = start(process, 3);
    allfold_admission terms = between(1, 1);
    for (int present = 0;;) {
        allfold_status status = find_present(comm, process, &present);
        if (status == ALLFOLD_OK && present == 31 - (1 << planned.victim))
            break;
        if (status == ALLFOLD_OK)
            status = allfold_comm_admit(comm, &terms, NULL);
        /* Without a word from the newcomer that leaves, two of four would be no quorum. */
        if (status != ALLFOLD_OK && planned.victim == 0 && !strcmp(planned.point, "admit.ruled"))
            ranks_await(WORD_LEFT, 1);
        if (status != ALLFOLD_OK)
            CHECK_OK(allfold_comm_heal(comm, NULL));
    }
    CHECK(allfold_comm_contributors(comm, NULL, 0) == 4);
    meet_at(WORD_DONE, 4);
    allfold_comm_destroy(comm);
}

TEST(a_death_at_any_point_leaves_the_rest_together_and_able_to_admit) {
    static const fault faults[] = {
        {0, "admit.opened"},    {0, "admit.counted"},  {0, "admit.announced"},
        {0, "admit.summoned"},  {0, "start.met"},      {0, "admit.formed"},
        {0, "heal.voted"},      {0, "admit.ruled"},    {0, "admit.committed"},
        {1, "admit.announced"}, {1, "admit.summoned"}, {1, "start.met"},
        {1, "admit.formed"},    {1, "heal.voted"},     {1, "admit.ruled"},
        {1, "admit.committed"}, {3, "join.waiting"},   {3, "admit.counted"},
        {3, "join.summoned"},   {3, "start.met"},      {3, "join.formed"},
        {3, "join.admitted"}};
    signal_of_fault = SIGKILL;
    /* A sanitizer is slow, and gets every third. */
    enum { STRIDE = TEST_SANITIZED ? 3 : 1, COUNT = COUNT_OF(faults) / STRIDE };
    fault chosen[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        chosen[i] = faults[i * STRIDE + STRIDE / 2];
    run_all(chosen, COUNT, 5, outlive_a_death);
}

/* Member 2 is put out once all have the larger job, and before it has voted for that. */
static allfold_comm *outcast;

static void put_out_at_the_vote(const char *point) {
    if (!is_armed || (strcmp(point, "heal.called") != 0 && strcmp(point, "join.formed") != 0))
        return;
    is_armed = false;
    meet_at(WORD_STRUCK, 4);
    if (!outcast)
        return;
    loop_lock();
    council_dismiss(outcast->job);
    news_send(outcast->job->overlay);
    loop_unlock();
}

static void go_on_without_an_outcast(int process) {
    waypoint_hook = put_out_at_the_vote;
    is_armed = true;
    capture_log();
    allfold_comm *comm = process < 3 ? start_member(3) : start_newcomer(NULL, NULL);
    outcast = process == 2 ? comm : NULL;
    if (process < 3)
        CHECK_STATUS(allfold_comm_admit(comm, NULL, NULL),
                     outcast ? ALLFOLD_ERR_NO_QUORUM : ALLFOLD_OK);
    if (outcast) {
        CHECK_STATUS(allfold_comm_heal(comm, NULL), ALLFOLD_ERR_NO_QUORUM);
    } else {
        CHECK_STATUS(allfold_barrier(comm, NULL), ALLFOLD_ERR_PEER_LOST);
        CHECK_OK(allfold_comm_heal(comm, NULL));
        CHECK(allfold_comm_size(comm) == 3);
        check_sum(comm);
    }
    meet_at(WORD_DONE, 4);
    allfold_comm_destroy(comm);
}

TEST(a_member_that_is_put_out_of_the_vote_does_not_hold_up_the_larger_job) {
    ranks_run(4, go_on_without_an_outcast);
}

/* Two members and a newcomer. Only process 0 is impatient, and only it is judged: on a busy machine
 * it may leave out more than the victim. */
static void outlive_a_stall(int process) {
    if (process == 0)
        setenv("ALLFOLD_HEARTBEAT_TIMEOUT", TEST_SANITIZED ? "2s" : "1s", 1);
    allfold_comm *comm = start(process, 2);
    allfold_admission terms = between(0, 1);
    for (int present = 0;; clock_sleep(20 * MILLISECOND)) {
        bool is_due = process == 0 && (ranks_board->words[WORD_STRUCK] || planned.victim == 1);
        allfold_status status = allfold_comm_admit(comm, &terms, NULL);
        if (status == ALLFOLD_OK)
            status = find_present(comm, process, &present);
        if (status != ALLFOLD_OK)
            allfold_comm_heal(comm, NULL);
        else if (is_due && !(present & 1 << planned.victim))
            break;
    }
    ranks_kill(1);
    ranks_kill(2);
    allfold_comm_destroy(comm);
}

/* With a `victim`, a poll in survive mode finds that out, and otherwise a heal. */
static void lose_the_quorum(int process) {
    ranks_set_host(process);
    if (planned.victim)
        setenv("ALLFOLD_ON_FAILURE", "survive", 1);
    allfold_comm *comm = start_member(3), *late = NULL;
    allfold_admission terms = between(0, 1);
    allfold_config config = ALLFOLD_CONFIG_INIT;
    allfold_unique_id id;
    config.unique_id = terms.unique_id = &id;
    CHECK_OK(allfold_comm_admit(comm, &terms, NULL));
    meet_at(WORD_DONE, 3);
    if (process > 0)
        ranks_kill(process);
    CHECK_STATUS(planned.victim ? allfold_comm_admit(comm, &terms, NULL)
                                : allfold_comm_heal(comm, NULL),
                 ALLFOLD_ERR_NO_QUORUM);
    CHECK_STATUS(allfold_comm_join(&config, &late, NULL), ALLFOLD_ERR_PEER_LOST);
    allfold_comm_destroy(comm);
}

static void stall_or_lose_the_quorum(int process) {
    (planned.point ? outlive_a_stall : lose_the_quorum)(process);
}

TEST(a_stall_costs_the_members_only_time_and_a_keeper_without_a_quorum_stops_listening) {
    static const fault faults[] = {{2, "join.waiting"},
                                   {2, "join.summoned"},
                                   {2, "start.met"},
                                   {2, "join.formed"},
                                   {2, "join.admitted"},
                                   {1, "admit.summoned"},
                                   {1, "admit.formed"},
                                   {0, NULL},
                                   {1, NULL}};
    signal_of_fault = SIGSTOP;
    run_all(faults, COUNT_OF(faults), 3, stall_or_lose_the_quorum);
}
