/* A rank that is evicted while stopped harms nobody when it wakes, and keeps no memory for ever. */
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>

#include "allfold_algorithm.h"
#include "base/waypoint.h"
#include "memory/heap.h"
#include "reduce/reduce.h"
#include "startup_helpers.h"
#include "support/checked.h"

enum { SIZE = 3, COUNT = 1 << 18 };

/* Words of the board. */
enum { READY, HEALED, WOKE };

static int variant, sleeper;

static size_t page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t heap_in_use(void) {
    struct stat status;
    CHECK(fstat(heap_descriptor(), &status) == 0);
    return (size_t)status.st_blocks * 512;
}

/* The jobs mostly wait for a silence to last, so all run at once. */
static void run_variants(int count, void (*body)(int rank)) {
    pid_t jobs[8];
    setenv("ALLFOLD_HEARTBEAT_TIMEOUT", TEST_SANITIZED ? "3s" : "1s", 1);
    for (variant = 0; variant < count; variant++) {
        sleeper = variant % SIZE;
        if ((jobs[variant] = fork()) > 0)
            continue;
        snprintf(test_note, sizeof test_note, "variant %d: ", variant);
        capture_log();
        ranks_run(SIZE, body);
        exit(0);
    }
    for (int i = 0; i < count; i++)
        reap(jobs[i]);
}

static void evict(allfold_comm *comm) {
    allfold_heal_report report = ALLFOLD_HEAL_REPORT_INIT;
    CHECK_OK(allfold_comm_heal(comm, &report));
    CHECK(report.lost_count == 1 && report.lost[0] == sleeper);
}

static void wake_the_sleeper(void) {
    meet_at(HEALED, SIZE - 1);
    CHECK(kill(ranks_board->pids[sleeper], SIGCONT) == 0 || ranks_board->words[WOKE]);
    ranks_await(WOKE, 1);
}

static void be_refused(allfold_comm *comm) {
    CHECK_STATUS(allfold_comm_heal(comm, NULL), ALLFOLD_ERR_NO_QUORUM);
    ranks_board->words[WOKE] = 1;
    allfold_comm_destroy(comm);
}

/* A communicator that has made no call has only the page of its flags. */
static void await_an_empty_heap(void) {
    for (int waited = 0; heap_in_use() > page_bytes(); waited++) {
        CHECK_THAT(waited < 20000, "%zu bytes are never freed", heap_in_use());
        clock_sleep(MILLISECOND);
    }
}

static void finish(allfold_comm *comm) {
    CHECK_OK(allfold_comm_heal(comm, NULL));
    await_an_empty_heap();
    allfold_comm_destroy(comm);
}

/* The failed call's buffers serve a new one, whose result then has to last. */
static void reuse(allfold_comm *comm, checked *sum) {
    int rank = allfold_comm_rank(comm);
    checked model = checked_make(rank, sum->count, sum->seed, false, true);
    memcpy(sum->send, model.send, sum->count * sizeof *sum->send);
    checked_free(&model);
    CHECK_OK(checked_call(comm, sum, NULL));
    wake_the_sleeper();
    checked_finish(sum, rank, SIZE - 1);
}

/* ---- With its flag up ---- */

static void stop_before_touching(const char *point) {
    if (strcmp(point, "shm.touching") == 0)
        raise(SIGSTOP);
}

enum { REUSED, REUSED_IN_PLACE, FREED, SEND_REUSED, SEND_FREED, TOUCH_VARIANTS };

static allfold_status pull_late(allfold_comm *comm, int rank, const checked *data) {
    int sender = (sleeper + 1) % SIZE;
    if (rank == sender)
        return allfold_send(comm, data->send, COUNT, ALLFOLD_U32, sleeper, 0, NULL);
    if (rank == sleeper)
        return allfold_recv(comm, data->recv, COUNT, ALLFOLD_U32, sender, 0, NULL);
    return allfold_barrier(comm, NULL);
}

static void touch_late(int rank) {
    waypoint_hook = rank == sleeper ? stop_before_touching : NULL;
    allfold_comm *comm = join_with(NULL);
    allfold_call call = ALLFOLD_CALL_INIT;
    call.algorithm = "mesh";
    checked sum = checked_make(rank, COUNT, 1, true, variant == REUSED_IN_PLACE);
    CHECK((variant >= SEND_REUSED ? pull_late(comm, rank, &sum)
                                  : checked_call(comm, &sum, &call)) != ALLFOLD_OK);
    if (rank == sleeper) {
        be_refused(comm);
        checked_free(&sum);
        return;
    }
    evict(comm);
    if (variant == FREED || variant == SEND_FREED) {
        checked_free(&sum);
        wake_the_sleeper();
    } else {
        reuse(comm, &sum);
    }
    finish(comm);
}

TEST(a_late_touch_reaches_no_buffer_that_was_reused_and_leaves_no_page_in_a_freed_one) {
    run_variants(TOUCH_VARIANTS, touch_late);
}

/* ---- In the middle of a message ---- */

static char *trap;

static void stop_at_the_trap(int signal) {
    (void)signal;
    raise(SIGSTOP);
    mprotect(trap, page_bytes(), PROT_READ | PROT_WRITE);
}

/* The page that begins in the middle of the message faults. */
static char *make_output(size_t bytes, bool is_trapped) {
    size_t half = round_up(bytes / 2, page_bytes());
    char *base = mmap(NULL, 2 * half, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(base != MAP_FAILED);
    trap = base + half;
    if (is_trapped) {
        CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = stop_at_the_trap}, NULL) == 0);
        CHECK(mprotect(trap, page_bytes(), PROT_NONE) == 0);
    }
    return trap - bytes / 2;
}

/* From READS_A_TRADE on each rank sleeps in turn, since the slots are in the lower one's heap. */
enum { KILLED, READS_AN_AREA, READS_A_SLOT, READS_A_TRADE, READER_VARIANTS = READS_A_TRADE + SIZE };

static void read_late(int rank) {
    allfold_comm *comm = join_with(NULL);
    size_t bytes = variant == READS_AN_AREA ? 4 * KIB : 64 * KIB;
    int root = (sleeper + 1) % SIZE;
    checked_run(comm, 2 * (size_t)COUNT, "mesh", false, true);
    size_t before = heap_in_use();
    char *data = make_output(bytes, rank == sleeper);
    if (rank == root)
        memset(data, 7, bytes);
    static char blocks[(size_t)SIZE * 64 * KIB];
    memset(blocks, 7, sizeof blocks);
    allfold_status status =
        variant >= READS_A_TRADE
            ? allfold_scatter(comm, blocks, data, bytes, ALLFOLD_U8, root, NULL)
            : allfold_broadcast(comm, data, data, bytes, ALLFOLD_U8, root, NULL);
    for (size_t i = 0; i < bytes && status == ALLFOLD_OK; i++)
        CHECK_THAT(data[i] == 7, "byte %zu is %d", i, data[i]);
    if (rank == sleeper) {
        be_refused(comm);
        return;
    }
    CHECK(allfold_barrier(comm, NULL) != ALLFOLD_OK);
    evict(comm);
    CHECK_THAT(heap_in_use() < before / 2, "%zu of %zu bytes are kept", heap_in_use(), before);
    if (variant == KILLED) {
        meet_at(HEALED, SIZE - 1);
        if (rank == root)
            ranks_kill(sleeper);
    } else {
        wake_the_sleeper();
    }
    await_an_empty_heap();
    allfold_comm_destroy(comm);
}

TEST(a_late_reader_finds_its_messages_whole_and_the_other_slots_are_freed) {
    run_variants(READER_VARIANTS, read_late);
}

/* ---- In the middle of a result ---- */

static void add_and_stop(const void *left, const void *right, void *out, size_t count,
                         allfold_dtype dtype, void *stops) {
    (void)dtype;
    uint32_t *sums = out;
    for (size_t i = 0; i < count; i++)
        sums[i] = ((const uint32_t *)left)[i] + ((const uint32_t *)right)[i];
    if (*(bool *)stops && sums[0] == SIZE)
        raise(SIGSTOP);
}

static allfold_status around_the_sleeper(allfold_plan *plan) {
    int rank = allfold_plan_rank(plan);
    allfold_plan_step(plan, 0, 0, 1, rank == sleeper ? ALLFOLD_FORM_FINAL : ALLFOLD_FORM_INPUT);
    allfold_step_read(plan, rank, ALLFOLD_BUFFER_INPUT, 0, ALLFOLD_FORM_INPUT);
    if (rank == sleeper) {
        for (int distance = 1; distance < SIZE; distance++)
            allfold_step_receive(plan, (rank + distance) % SIZE, ALLFOLD_FORM_INPUT);
        for (int distance = 1; distance < SIZE; distance++)
            allfold_step_send(plan, (rank + distance) % SIZE, 0, ALLFOLD_FORM_FINAL);
    } else {
        allfold_step_send(plan, sleeper, 0, ALLFOLD_FORM_INPUT);
        allfold_plan_step(plan, 0, 0, 1, ALLFOLD_FORM_FINAL);
        allfold_step_receive(plan, sleeper, ALLFOLD_FORM_FINAL);
    }
    allfold_step_write(plan, rank, ALLFOLD_BUFFER_OUTPUT, 0);
    return ALLFOLD_OK;
}

/* The sleeper's result goes to two slots, which the survivors free, and to its output. It needs
 * nothing more, so its call may well succeed. */
static void copy_late(int rank) {
    enum { ELEMENTS = SIZE * 256 };
    static uint32_t ones[ELEMENTS], sums[ELEMENTS];
    bool stops = rank == sleeper;
    allfold_op_definition adding = ALLFOLD_OP_DEFINITION_INIT;
    adding.name = "add_and_stop";
    adding.function = add_and_stop;
    adding.context = &stops;
    adding.commutative = true;
    allfold_op op;
    CHECK_OK(allfold_op_create(&adding, &op));
    CHECK_OK(
        allfold_algorithm_register("around_the_sleeper", around_the_sleeper, ALLFOLD_ALLREDUCE));
    allfold_comm *comm = join_with(NULL);
    allfold_call call = ALLFOLD_CALL_INIT;
    call.algorithm = "around_the_sleeper";
    for (size_t i = 0; i < ELEMENTS; i++)
        ones[i] = 1;
    allfold_status status = allfold_allreduce(comm, ones, sums, ELEMENTS, ALLFOLD_U32, op, &call);
    for (size_t i = 0; i < ELEMENTS && status == ALLFOLD_OK; i++)
        CHECK_THAT(sums[i] == SIZE, "element %zu is %u", i, sums[i]);
    if (rank == sleeper) {
        be_refused(comm);
        return;
    }
    evict(comm);
    wake_the_sleeper();
    finish(comm);
}

TEST(a_late_writer_takes_no_result_from_a_slot_that_was_freed) {
    run_variants(SIZE, copy_late);
}

static float slot;

static void free_the_slot(int signal) {
    (void)signal;
    slot = 0;
    mprotect(trap, page_bytes(), PROT_READ | PROT_WRITE);
}

/* The scaled kernel takes another way to so many destinations. */
TEST(a_scaled_result_outlasts_the_first_of_many_destinations) {
    enum { DESTINATIONS = 10 };
    float *outputs = (float *)(void *)make_output(2 * sizeof(float) * DESTINATIONS, true) + 2;
    CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = free_the_slot}, NULL) == 0);
    void *destinations[DESTINATIONS] = {&slot};
    for (int i = 1; i < DESTINATIONS; i++)
        destinations[i] = &outputs[i];
    reducer found;
    CHECK_OK(reduce_find_scaled(ALLFOLD_F32, ALLFOLD_SUM, &found));
    found.kernel(&(reduce_args){.sources = (const void *[]){&(float){3}},
                                .destinations = destinations,
                                .partial = (bool[]){false},
                                .count = 1,
                                .source_count = 1,
                                .destination_count = DESTINATIONS,
                                .ranks = 1,
                                .final = true,
                                .context = &(reduce_context){NULL, ALLFOLD_F32, ALLFOLD_SUM, 2}});
    for (int i = 1; i < DESTINATIONS; i++)
        CHECK_THAT(outputs[i] == 6, "destination %d has %g", i, (double)outputs[i]);
}

/* ---- Anywhere ---- */

static void *stop_soon(void *unused) {
    uint64_t state = (uint64_t)variant;
    clock_sleep((int64_t)(test_random(&state) % (5 * MILLISECOND)));
    kill(getpid(), SIGSTOP);
    return unused;
}

/* The last two variants have the sleeper alone on a host, and beside a survivor. */
static void stop_anywhere(int rank) {
    if (variant >= 4)
        ranks_set_host(variant == 4 ? rank : rank > 0);
    allfold_comm *comm = join_with(NULL);
    size_t count = variant == 0 ? 2 : COUNT / 8;
    pthread_t thread = pthread_self();
    checked_run(comm, count, NULL, variant >= 2, false);
    if (rank == sleeper)
        CHECK(pthread_create(&thread, NULL, stop_soon, NULL) == 0);
    checked sum;
    for (uint32_t seed = 0;; seed++) {
        sum = checked_make(rank, count, seed, variant >= 2, variant == 3);
        if (checked_call(comm, &sum, NULL) != ALLFOLD_OK)
            break;
        checked_finish(&sum, rank, SIZE);
    }
    if (rank == sleeper) {
        pthread_join(thread, NULL);
        be_refused(comm);
        checked_free(&sum);
        return;
    }
    evict(comm);
    sum.seed = 0;
    reuse(comm, &sum);
    finish(comm);
}

TEST(wherever_a_rank_was_stopped_every_result_is_right) {
    run_variants(6, stop_anywhere);
}
