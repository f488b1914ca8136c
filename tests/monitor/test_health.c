/* Stopped against cut off against slow, and slow links. A loaded machine adds events of its own,
 * so these tests wait for theirs and pass over the rest. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include "base/process.h"
#include "comm/comm.h"
#include "control/connect/contact.h"
#include "control/watch/health.h"
#include "monitor/journal.h"
#include "startup_helpers.h"
#include "support/cluster.h"
#include "transport/stream/pace.h"

enum { STARTED, READY, SEEN, DONE, HELD, RELEASED }; /* words of the board */
enum { RANKS = 3, CULPRIT = 1 };

static journal heard;

static void await_sight(const overlay *net) {
    for (int origin = 0; origin < net->size; origin++)
        while (origin != net->rank && !net->endpoints[origin].vitals.is_visible)
            loop_wait();
}

/* The limit of silence is lowered only after start-up, which a loaded machine would not survive. */
static allfold_comm *join_and_listen(int64_t limit) {
    if (!process_pid_space())
        test_skip("/proc does not show this process");
    capture_log();
    allfold_comm *comm = join_with(NULL);
    overlay *net = job_overlay(comm->job);
    loop_lock();
    net->beat_interval = LOOP_TICK;
    await_sight(net);
    loop_unlock();
    meet_at(STARTED, net->size);
    journal_open(&heard, comm);
    loop_lock();
    comm->basis->settings.of[SETTING_HEARTBEAT_TIMEOUT].number = limit;
    for (int origin = 0; origin < net->size; origin++)
        net->endpoints[origin].vitals.excused_at = loop_now();
    loop_unlock();
    return comm;
}

static vitals *vitals_of_culprit(allfold_comm *comm) {
    return &job_overlay(comm->job)->endpoints[CULPRIT].vitals;
}

/* As if the culprit ran on another machine. */
static void lose_sight(allfold_comm *comm) {
    loop_lock();
    vitals_of_culprit(comm)->is_visible = false;
    loop_unlock();
}

static void leave_together(allfold_comm *comm) {
    meet_at(DONE, allfold_comm_size(comm));
    allfold_comm_destroy(comm);
}

/* Holding the lock keeps the control thread from its turn, as a busy machine would. */
static void check_late_turn_is_excused(allfold_comm *comm) {
    const overlay *net = job_overlay(comm->job);
    loop_lock();
    int64_t since = pulse_silent_since(net->endpoints[CULPRIT].contact);
    int64_t ticked_at = net->health.ticked_at;
    clock_sleep(4 * LOOP_TICK);
    while (net->health.ticked_at == ticked_at)
        loop_wait();
    CHECK(pulse_silent_since(net->endpoints[CULPRIT].contact) >= since + 2 * LOOP_TICK);
    loop_unlock();
}

static void stop_for_a_while(int rank) {
    allfold_comm *comm = join_and_listen(600 * MILLISECOND);
    if (rank != CULPRIT && ranks_per_host > 0)
        lose_sight(comm);
    meet_at(READY, RANKS);
    if (rank == CULPRIT)
        raise(SIGSTOP);
    const allfold_event *stopped = journal_await(&heard, NULL, ALLFOLD_EVENT_RANK_STOPPED, CULPRIT);
    if (rank != CULPRIT) {
        meet_at(SEEN, RANKS - 1);
        while (!process_look_up(ranks_board->pids[CULPRIT]).is_stopped && rank == 0)
            clock_sleep(MILLISECOND);
        if (rank == 0 && ranks_per_host == 0)
            check_late_turn_is_excused(comm);
        CHECK(rank != 0 || kill(ranks_board->pids[CULPRIT], SIGCONT) == 0);
    }
    journal_await(&heard, stopped, ALLFOLD_EVENT_RANK_BACK, CULPRIT);
    CHECK(!journal_find(&heard, NULL, ALLFOLD_EVENT_RANK_DIED, CULPRIT));
    leave_together(comm);
}

TEST(a_stopped_rank_is_known_by_proc_or_by_its_host_and_comes_back) {
    for (ranks_per_host = 0; ranks_per_host < 2; ranks_per_host++)
        ranks_run(RANKS, stop_for_a_while);
}

static const allfold_event *await_slowness(const char *words) {
    const allfold_event *slow = NULL;
    do
        slow = journal_await(&heard, slow, ALLFOLD_EVENT_RANK_SLOW, CULPRIT);
    while (!strstr(slow->text, words));
    return slow;
}

/* While a thread that wants a core holds the control lock, no heartbeat leaves. */
static void starve(void) {
    loop_lock();
    ranks_board->words[HELD] = 1;
    while (!ranks_board->words[RELEASED])
        sched_yield();
    loop_unlock();
}

static void await_silence(allfold_comm *comm, int64_t length) {
    const contact *other = job_overlay(comm->job)->endpoints[CULPRIT].contact;
    loop_lock();
    while (loop_now() - other->heard_at < length ||
           vitals_of_culprit(comm)->excused_at <= other->heard_at ||
           vitals_of_culprit(comm)->condition != CONDITION_STARVED)
        loop_wait();
    loop_unlock();
}

static void *heal(void *comm) {
    CHECK_OK(allfold_comm_heal(comm, NULL));
    CHECK(allfold_comm_size(comm) == RANKS);
    return NULL;
}

/* Rank 0 sees the culprit, and is the only one with a limit. Rank 2 takes its word. Meanwhile both
 * heal a copy of the communicator. */
static void starve_for_a_while(int rank) {
    pthread_t healer;
    allfold_comm *comm = join_and_listen(rank == 0 ? 400 * MILLISECOND : NEVER), *copy = NULL;
    CHECK_OK(allfold_comm_dup(comm, &copy));
    if (rank == 2)
        lose_sight(comm);
    meet_at(READY, RANKS);
    if (rank == CULPRIT) {
        starve();
        heal(copy);
    } else {
        ranks_await(HELD, 1);
        CHECK(pthread_create(&healer, NULL, heal, copy) == 0);
        await_silence(comm, 700 * MILLISECOND);
        meet_at(SEEN, RANKS - 1);
        ranks_board->words[RELEASED] = 1;
        CHECK(pthread_join(healer, NULL) == 0);
    }
    const allfold_event *slow = await_slowness("its machine is busy");
    journal_await(&heard, slow, ALLFOLD_EVENT_RANK_BACK, CULPRIT);
    check_sum(comm);
    check_sum(copy);
    allfold_comm_destroy(copy);
    leave_together(comm);
}

TEST(a_rank_that_waits_for_a_core_is_slow_and_neither_times_out_nor_is_left_out) {
    ranks_run(RANKS, starve_for_a_while);
}

/* In a ring most ranks wait for one that waits in turn. */
static void come_late(int rank) {
    setenv("ALLFOLD_ALGO", "ring", 1);
    allfold_comm *comm = join_and_listen(NEVER);
    meet_at(READY, 4);
    if (rank == CULPRIT)
        await_slowness("keeps others waiting in allreduce #1");
    check_sum(comm);
    const allfold_event *slow = await_slowness("keeps others waiting in allreduce #1");
    journal_await(&heard, slow, ALLFOLD_EVENT_RANK_BACK, CULPRIT);
    CHECK_OK(allfold_comm_status(comm));
    leave_together(comm);
}

TEST(a_straggler_is_an_event_on_every_rank_and_no_failure) {
    ranks_run(4, come_late);
}

/* ---- Networks ---- */

static void be_cut_off(int rank) {
    allfold_comm *comm = join_and_listen(600 * MILLISECOND);
    meet_at(READY, 2);
    if (rank == 0)
        cluster_ask("cut");
    const allfold_event *cut = journal_await(&heard, NULL, ALLFOLD_EVENT_RANK_CUT_OFF, 1 - rank);
    CHECK_CONTAINS(cut->text, "neither it nor its host answers");
    meet_at(SEEN, 2);
    if (rank == 0)
        cluster_ask("mend");
    journal_await(&heard, cut, ALLFOLD_EVENT_RANK_BACK, 1 - rank);
    leave_together(comm);
}

/* A call at a time, until rank 0 has had the event. */
static void send_until(allfold_comm *comm, allfold_event_kind kind) {
    static char data[512 * KIB];
    do {
        data[0] = journal_find(&heard, NULL, kind, 1) != NULL;
        CHECK_OK(allfold_broadcast(comm, data, data, sizeof data, ALLFOLD_U8, 0, NULL));
    } while (!data[0]);
}

static void be_slowed(int rank) {
    static char data[512 * KIB];
    allfold_comm *comm = join_and_listen(NEVER);
    for (int i = 0; i < 16; i++)
        CHECK_OK(allfold_broadcast(comm, data, data, sizeof data, ALLFOLD_U8, 0, NULL));
    if (rank == 0)
        cluster_ask("rate 10Mbit");
    send_until(comm, ALLFOLD_EVENT_LINK_SLOW);
    if (rank == 0)
        cluster_ask("rate none");
    send_until(comm, ALLFOLD_EVENT_LINK_RESTORED);
    leave_together(comm);
}

TEST(a_rank_behind_a_cut_is_not_taken_for_stopped) {
    cluster_start("--hosts 2");
    ranks_run(2, be_cut_off);
}

/* Rates are measured, so a loaded machine could keep the events away. */
TEST(a_link_that_is_slowed_is_reported_and_so_is_its_return) {
    if (!getenv("MONITOR_RATES"))
        test_skip("it depends on measured rates; set MONITOR_RATES=1 on a quiet machine");
    cluster_start("--hosts 2 --rate 200Mbit");
    ranks_run(2, be_slowed);
}

/* Half a second of ticks, in each of which the wire delivers `bytes` and keeps `left`. */
static pace_news run_wire(pace *wire, size_t bytes, size_t left, double others) {
    pace_news news = PACE_SAME;
    for (int tick = 0; tick < 10; tick++) {
        wire->outstanding = bytes + left;
        pace_look(wire, left, wire->looked_at + LOOP_TICK);
        pace_news latest = pace_judge(wire, wire->rate + others);
        news = MAX(news, latest);
    }
    return news;
}

TEST(a_wire_is_slow_only_if_it_is_busy_alone_and_moving) {
    pace wire = {0};
    CHECK(run_wire(&wire, 10 * MIB, MIB, 0) == PACE_SAME);
    for (int i = 0; i < 5; i++)
        CHECK(run_wire(&wire, KIB, 0, 0) == PACE_SAME);
    for (int i = 0; i < 5; i++)
        CHECK(run_wire(&wire, MIB, MIB, 180e6) == PACE_SAME);
    for (int i = 0; i < 5; i++)
        CHECK(run_wire(&wire, 0, MIB, 0) == PACE_SAME);
    for (int i = 0; i < 5; i++)
        CHECK(run_wire(&wire, MIB, i % 2 * MIB, 0) == PACE_SAME);
    CHECK(run_wire(&wire, MIB, MIB, 0) == PACE_SAME);
    CHECK(run_wire(&wire, MIB, MIB, 0) == PACE_SLOW);
    CHECK(run_wire(&wire, 3 * MIB, MIB, 0) == PACE_SAME);
    CHECK(run_wire(&wire, 6 * MIB, MIB, 0) == PACE_RESTORED);
}
