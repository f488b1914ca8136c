/* Seeded random exchanges. Every rank draws the same script, and knows from it what must arrive. */
#include <pthread.h>

#include "message_helpers.h"

#include "comm/comm.h"
#include "exec/engine_state.h"
#include "support/checked.h"
#include "support/wires.h"

enum { ROUNDS = TEST_SANITIZED ? 5 : 24, LINES = 48, TAGS = 4 };

typedef struct line {
    int from, to, tag;
    size_t count;
    uint64_t seed;
} line;

/* This rank's end of a line. */
typedef struct chore {
    const line *of;
    bool receives;
    letter data;
    allfold_request *request;
} chore;

static line draw_line(uint64_t *state, int size) {
    static const size_t limits[] = {2, 40, 40, 5000, 5000, 20000, 80000, 700000};
    line made = {.from = (int)(test_random(state) % (unsigned)size)};
    made.to = (int)(test_random(state) % (unsigned)size);
    made.tag = (int)(test_random(state) % TAGS);
    size_t limit = limits[test_random(state) % COUNT_OF(limits)];
    made.count = test_random(state) % limit;
    made.seed = test_random(state);
    return made;
}

/* Any order that keeps that of calls with one peer, direction and tag. */
static void shuffle(chore *chores, int count, uint64_t *own) {
    for (int i = 0; count > 1 && i < 20 * count; i++) {
        chore *a = &chores[test_random(own) % (unsigned)(count - 1)], *b = a + 1, held = *a;
        if (a->receives == b->receives && a->of->from == b->of->from && a->of->to == b->of->to &&
            a->of->tag == b->of->tag)
            continue;
        *a = *b;
        *b = held;
    }
}

static int list_chores(const line *lines, int rank, uint64_t *own, chore *chores) {
    int count = 0;
    for (const line *each = lines; each < lines + LINES; each++) {
        for (int receives = 0; receives < 2; receives++) {
            if ((receives ? each->to : each->from) != rank)
                continue;
            letter data = (receives ? letter_blank : letter_written)(each->count, each->seed,
                                                                     test_random(own) % 3 == 0);
            chores[count++] = (chore){each, receives, data, NULL};
        }
    }
    return count;
}

static void start(allfold_comm *comm, chore *self, bool with_request) {
    allfold_request **request = with_request ? &self->request : NULL;
    CHECK_OK(self->receives ? letter_recv(comm, &self->data, self->of->from, self->of->tag, request)
                            : letter_send(comm, &self->data, self->of->to, self->of->tag, request));
}

static void finish(chore *self, bool polls) {
    for (int done = 0; self->request && polls && !done; sched_yield())
        CHECK_OK(allfold_request_test(self->request, &done));
    if (self->request && !polls)
        CHECK_OK(allfold_request_wait(self->request));
    letter_finish(&self->data);
}

/* Blocking calls in the order of the script cannot deadlock, whatever way the other ranks take. */
static void play_round(allfold_comm *comm, int rank, int size, uint64_t *common, uint64_t *own) {
    enum { BLOCKING, REQUESTS, GROUP } way = test_random(own) % 3;
    line lines[LINES];
    chore chores[2 * LINES];
    for (int i = 0; i < LINES; i++)
        lines[i] = draw_line(common, size);
    checked sum = checked_make(rank, test_random(common) % 100000, 7, false, false);
    int count = list_chores(lines, rank, own, chores);
    if (way != BLOCKING)
        shuffle(chores, count, own);
    if (way == GROUP)
        CHECK_OK(allfold_group_start());
    for (chore *each = chores; each < chores + count; each++)
        start(comm, each,
              way == REQUESTS || (each->of->from == each->of->to && !each->receives) ||
                  test_random(own) % 8 == 0);
    CHECK_OK(checked_call(comm, &sum, NULL));
    if (way == GROUP)
        CHECK_OK(allfold_group_end(NULL));
    for (int i = count - 1; i >= 0; i--)
        finish(&chores[i], test_random(own) % 4 == 0);
    checked_finish(&sum, rank, size);
}

static void play(allfold_comm *comm, int rank, int size) {
    uint64_t common = 1000 * (uint64_t)size + (uint64_t)ranks_per_host, own = common + 100 + rank;
    for (int round = 0; round < ROUNDS; round++)
        play_round(comm, rank, size, &common, &own);
}

TEST(random_exchanges_deliver_what_the_script_says) {
    run_on_each_transport(2, play);
    run_on_each_transport(5, play);
}

static atomic_int cuts;
static atomic_bool enough;

/* Connecting to nothing resets a connection, and drops what either kernel holds of it. */
static void *cut_now_and_then(void *argument) {
    trunk *streams = argument;
    for (uint64_t state = 1; !enough;) {
        clock_sleep((int64_t)(test_random(&state) % 20) * MILLISECOND);
        pthread_mutex_lock(&streams->lock);
        wire *way = streams->open_count ? streams->open[0]->strands[0].wire : NULL;
        int fd = way ? *socket_of(way) : -1;
        cuts += connect(fd, &(struct sockaddr){AF_UNSPEC, ""}, sizeof(struct sockaddr)) == 0;
        pthread_mutex_unlock(&streams->lock);
    }
    return NULL;
}

static void play_under_cuts(allfold_comm *comm, int rank, int size) {
    uint64_t common = 1, own = 2 + (uint64_t)rank;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, cut_now_and_then, comm->engine->links.hub->trunk) == 0);
    for (int fewest = 0; fewest < 10;) {
        play_round(comm, rank, size, &common, &own);
        fewest = cuts;
        CHECK_OK(allfold_allreduce(comm, &fewest, &fewest, 1, ALLFOLD_I32, ALLFOLD_MIN, NULL));
    }
    enough = true;
    pthread_join(thread, NULL);
}

TEST(messages_survive_cut_connections) {
    ranks_per_host = 1;
    ranks_run_comm(2, play_under_cuts);
}

/* Threads of one process, so that the thread sanitizer sees both ends. */
TEST(threads_of_one_process_have_groups_of_their_own) {
    ranks_run_threads(3, play);
}
