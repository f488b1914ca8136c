/* What a rank keeps for others: for those that are dead or silent, and as a third rank. */
#include <signal.h>

#include "base/waypoint.h"
#include "net/socket.h"
#include "networks/mending.h"

enum { READY, GONE, BACK, DONE }; /* words of the board */

static bool is_retired(allfold_comm *comm, int origin) {
    loop_lock();
    const contact *other = job_overlay(comm->job)->endpoints[origin].contact;
    bool is_so = other->is_retired;
    CHECK(!is_so || (!other->line && !other->control.wanted && !other->control.approach));
    loop_unlock();
    return is_so;
}

/* -1 if there is no stream. */
static int count_wires(allfold_comm *comm, int origin) {
    pthread_mutex_lock(&trunk_of(comm)->lock);
    const stream *line = trunk_of(comm)->streams[origin];
    int count = line ? __builtin_popcount(line->wired) : -1;
    pthread_mutex_unlock(&trunk_of(comm)->lock);
    return count;
}

static int count_connections(void) {
    int count = 0;
    loop_lock();
    for (int fd = 0; fd < 256; fd++)
        count += socket_is_connected(fd);
    loop_unlock();
    return count;
}

/* Of 6 ranks, 3 is no neighbour of 0: they have a connection only for data. */
static void outlive_all_but_one(int rank) {
    capture_log();
    allfold_comm *comm = join_with(NULL),
                 *pair = rank < 2 ? join_part(comm, (int[]){0, 1}, 2) : NULL;
    checked_run(comm, 60000, "mesh", false, false);
    meet_at(READY, 6);
    if (!pair) {
        ranks_kill(rank);
        return;
    }
    checked sum = checked_make(rank, 60000, 1, false, false);
    CHECK_STATUS(checked_call(comm, &sum, NULL), ALLFOLD_ERR_PEER_LOST);
    checked_free(&sum);
    allfold_comm_destroy(comm);
    for (int dead = 2; dead < 6; dead++) {
        AWAIT(is_retired(pair, dead));
        CHECK(count_wires(pair, dead) == -1);
    }
    AWAIT(count_connections() == 2);
    checked_run(pair, 60000, NULL, false, false);
    allfold_comm_destroy(pair);
}

TEST(nothing_is_kept_for_dead_ranks_that_no_communicator_has) {
    ranks_per_host = 1;
    ranks_run(6, outlive_all_but_one);
}

/* Only while a rank is stopped, so that a busy machine silences no other. */
static void set_silence_limit(allfold_comm *comm, int64_t limit) {
    loop_lock();
    ((settings *)job_overlay(comm->job)->values)->of[SETTING_HEARTBEAT_TIMEOUT].number = limit;
    loop_unlock();
}

static bool is_stopped(int rank) {
    char path[64], line[256] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", (int)ranks_board->pids[rank]);
    FILE *file = fopen(path, "r");
    CHECK(file && fgets(line, sizeof line, file));
    fclose(file);
    return strstr(line, ") T ") != NULL;
}

static void fail_by_silence(allfold_comm *comm, checked *sum) {
    AWAIT(is_stopped(1));
    set_silence_limit(comm, 300 * MILLISECOND);
    CHECK_STATUS(checked_call(comm, sum, NULL), ALLFOLD_ERR_TIMEOUT);
    memset(sum->recv, 0x5a, sum->count * sizeof *sum->recv);
}

static void check_untouched(checked *sum) {
    for (size_t i = 0; i < sum->count; i++)
        CHECK(sum->recv[i] == 0x5a5a5a5a);
    checked_free(sum);
}

static size_t count_parcels(allfold_comm *comm, int origin) {
    size_t count = 0;
    pthread_mutex_lock(&trunk_of(comm)->lock);
    const stream *line = trunk_of(comm)->streams[origin];
    for (const parcel *each = line->kept.first; each; each = each->next)
        count++;
    for (const parcel *each = line->incoming; each; each = each->next)
        count++;
    pthread_mutex_unlock(&trunk_of(comm)->lock);
    return count;
}

static branch *branch_of(allfold_comm *comm) {
    branch *found = trunk_of(comm)->users;
    while (found->job != comm->job)
        found = found->next;
    return found;
}

static link_end *link_to_peer(allfold_comm *comm) {
    link_end *link = NULL;
    CHECK_OK(branch_link(branch_of(comm), !comm->rank, 0, true, &link));
    return link;
}

/* As a call does that has not heard of the failure yet: all that its credits allow. */
static void send_late(allfold_comm *comm) {
    branch *old = branch_of(comm);
    link_end *link = link_to_peer(comm);
    int count = 0;
    for (void *room; (room = stream_links.reserve(link, LINK_MOST_BYTES)); count++) {
        memset(room, 0xee, LINK_MOST_BYTES);
        stream_links.commit(link, &(signature){0}, LINK_MOST_BYTES, NULL);
    }
    CHECK(count > 0);
    bool moved = false;
    AWAIT((branch_progress(old, &moved), count_parcels(comm, 0) == 0));
}

static void take_back_a_sleeper(int rank) {
    capture_log();
    allfold_comm *comm = join_with(NULL);
    checked_run(comm, 60000, NULL, false, false);
    checked sum = checked_make(rank, 300000, 1, false, false);
    meet_at(READY, 2);
    if (rank == 0) {
        fail_by_silence(comm, &sum);
        set_silence_limit(comm, 60 * SECOND);
        kill(ranks_board->pids[1], SIGCONT);
    } else {
        raise(SIGSTOP);
        AWAIT(allfold_comm_status(comm) != ALLFOLD_OK);
        send_late(comm);
    }
    allfold_comm *later = join_part(comm, (int[]){0, 1}, 2);
    allfold_comm_destroy(comm);
    checked_run(later, 300000, NULL, false, false);
    (rank == 0 ? check_untouched : checked_free)(&sum);
    allfold_comm_destroy(later);
}

TEST(a_rank_that_was_silent_for_too_long_serves_a_later_communicator) {
    ranks_per_host = 1;
    ranks_run(2, take_back_a_sleeper);
}

static void drop_a_sleeper(int rank) {
    capture_log();
    allfold_comm *comm = join_with(NULL), *alone = join_part(comm, &rank, 1);
    checked_run(comm, 60000, NULL, false, false);
    checked sum = checked_make(rank, 300000, 1, false, false);
    meet_at(READY, 2);
    if (rank == 1) {
        raise(SIGSTOP);
        send_late(comm);
        checked_free(&sum);
        ranks_board->words[BACK]++;
        ranks_await(DONE, 1);
        allfold_comm_destroy(comm);
        allfold_comm_destroy(alone);
        return;
    }
    fail_by_silence(comm, &sum);
    allfold_comm_destroy(comm);
    AWAIT(is_retired(alone, 1));
    CHECK(count_wires(alone, 1) == 0);
    set_silence_limit(alone, 60 * SECOND);
    kill(ranks_board->pids[1], SIGCONT);
    ranks_await(BACK, 1);
    CHECK(!is_retired(alone, 1) && count_wires(alone, 1) == 1);
    AWAIT(count_parcels(alone, 1) == 0);
    check_untouched(&sum);
    ranks_board->words[DONE]++;
    AWAIT(count_wires(alone, 1) == -1);
    allfold_comm_destroy(alone);
}

TEST(a_silent_rank_that_no_communicator_has_is_let_go_and_harms_nothing_when_it_wakes) {
    ranks_per_host = 1;
    ranks_run(2, drop_a_sleeper);
}

static trunk *lingering;

static void lose_the_peer_while_lingering(const char *name) {
    if (strcmp(name, "linger.waits") != 0 || ranks_board->words[GONE]++ > 0)
        return;
    const overlay *own = lingering->overlay;
    ranks_kill(1);
    loop_lock();
    const contact *other = own->endpoints[1].contact;
    while (!other->fate || own->swept_at <= other->ended_at)
        loop_wait();
    CHECK(other->is_spare && lingering->streams[1]);
    loop_unlock();
}

static void leave_with_a_debt(int rank) {
    capture_log();
    allfold_comm *comm = join_with(NULL), *alone = join_part(comm, &rank, 1);
    checked_run(comm, 60000, NULL, false, false);
    meet_at(READY, 2);
    while (rank == 1)
        raise(SIGSTOP);
    AWAIT(is_stopped(1));
    link_end *link = link_to_peer(comm);
    char *room = stream_links.reserve(link, 1);
    CHECK(room);
    *room = 0;
    stream_links.commit(link, &(signature){0}, 1, NULL);
    allfold_comm_destroy(comm);
    lingering = trunk_of(alone);
    pthread_mutex_lock(&lingering->lock);
    stream_hang_up(lingering->streams[1]);
    pthread_mutex_unlock(&lingering->lock);
    allfold_comm_destroy(alone);
    CHECK(ranks_board->words[GONE] > 0);
}

TEST(a_stream_outlasts_the_wait_for_its_delivery_although_its_peer_dies) {
    ranks_per_host = 1;
    waypoint_hook = lose_the_peer_while_lingering;
    ranks_run(2, leave_with_a_debt);
}

static dial_outcome last_outcome;
static int held[4 * MOST_FERRIES], held_count;

static void hold_leg(connection *leg, dial_outcome outcome, channel *line) {
    (void)leg;
    last_outcome = outcome;
    if (line)
        held[held_count++] = channel_release(line);
}

static dial_outcome ask_rank_0_for(contact *by, int third) {
    loop_lock();
    connection leg = contact_leg(by, PURPOSE_FERRY, third, hold_leg);
    for (contact_dial(&leg); leg.approach;)
        loop_wait();
    dial_outcome outcome = last_outcome;
    loop_unlock();
    return outcome;
}

static bool has_ferries(allfold_comm *comm) {
    loop_lock();
    bool has = job_overlay(comm->job)->ferries != NULL;
    loop_unlock();
    return has;
}

static void ask_too_much(allfold_comm *comm, int rank, int size) {
    meet_at(READY, size);
    if (rank == 2) {
        overlay *own = job_overlay(comm->job);
        contact *by = own->endpoints[0].contact, keyless = {.overlay = own};
        static const int wrong[] = {-2, -1, 0, 2, 3, INT32_MAX};
        for (size_t i = 0; i < COUNT_OF(wrong); i++)
            CHECK(ask_rank_0_for(by, wrong[i]) == DIAL_DECLINED);
        CHECK(ask_rank_0_for(&keyless, 1) == DIAL_REFUSED);
        while (ask_rank_0_for(by, 1) == DIAL_ACCEPTED)
            CHECK(held_count < (int)COUNT_OF(held));
        CHECK(last_outcome == DIAL_DECLINED && held_count >= MOST_FERRIES);
        while (held_count > 0)
            descriptor_close(held[--held_count]);
    }
    meet_at(DONE, size);
    AWAIT(!has_ferries(comm));
    check_sum(comm);
}

TEST(a_third_rank_serves_only_the_job_and_only_so_many) {
    ranks_run_comm(3, ask_too_much);
}

/* Each is made to seem new, however long the machine has taken. */
static void cut_again_and_again(allfold_comm *comm, int rank, int size) {
    check_sum(comm);
    meet_at(READY, size);
    loop_lock();
    connection *way = &job_overlay(comm->job)->endpoints[!rank].contact->control;
    for (int cuts = 0; rank == 1 && way->retry_at <= loop_now(); cuts++) {
        CHECK_THAT(cuts < 100, "it never pauses");
        way->made_at = loop_now();
        contact_want(way, way->generation);
        while (way->approach)
            loop_wait();
    }
    while (way->wanted)
        loop_wait();
    loop_unlock();
    meet_at(DONE, size);
    check_sum(comm);
}

TEST(connections_that_end_at_once_are_made_again_after_a_pause) {
    ranks_run_comm(2, cut_again_and_again);
}
