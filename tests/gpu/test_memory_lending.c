/* Loans, without a communicator: the last rank lends, and has the others look at what they map. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/settings.h"
#include "cuda/chores.h"
#include "memory/device.h"
#include "memory/heap.h"
#include "segment.h"
#include "support/ranks.h"
#include "transport/cuda/borrower.h"
#include "transport/cuda/bureau.h"
#include "transport/cuda/lending.h"

enum { BYTES = 4096, BOTH_WAYS = ALLOW_CUDA_VMM | ALLOW_CUDA_IPC };

typedef enum order { NONE, PEEK, COUNT_MAPPED, BE_BUSY, PAUSE, TIDY, REFUSE_IPC, LEAVE } order;

/* A borrower's. */
typedef struct mailbox {
    _Atomic uint32_t order;
    uint64_t value, at_leader;
    locker_key heap;
    uint64_t bureau;
} mailbox;

static mailbox *mailboxes;
static int borrowers; /* rank 0 is the leader */
static void (*script)(void);
static lending *mine;
static context_ref context;
static atomic_bool is_waiting;        /* as if a stream of this process waited for a peer */
static _Thread_local bool is_pausing; /* between two calls, too briefly for other threads to see */

/* ---- Borrowers ---- */

static bool is_busy(activity *self) {
    (void)self;
    return is_waiting && !is_pausing;
}

static void tidy(activity *self) {
    (void)self;
    lending_tidy(mine);
}

static cuda_result (*real_open)(cuda_address *, cuda_ipc_handle, unsigned);
static atomic_bool is_refusing;

static cuda_result open_or_refuse(cuda_address *at, cuda_ipc_handle handle, unsigned flags) {
    return is_refusing ? 801 : real_open(at, handle, flags);
}

static uint64_t obey(const mailbox *box, order given) {
    /* On Linux, GPUs since Pascal reach pinned memory by the host's own address. */
    const _Atomic uint64_t *directory = (void *)lending_directory(mine, borrowers);
    uint64_t answer = 0;
    if (given == PEEK) {
        cuda_address at = directory[ticket_loan(box->value)] + ticket_offset(box->value);
        CHECK(box != mailboxes || at == box->at_leader);
        device_copy(&answer, (void *)at, sizeof answer);
    }
    for (size_t i = 0; given == COUNT_MAPPED && i < BOOK_LOANS; i++)
        answer += directory[i] != 0;
    if (given == BE_BUSY)
        is_waiting = box->value;
    is_pausing = given == PAUSE;
    if (is_pausing)
        borrowers_heed();
    if (given == TIDY)
        chores_run();
    if (given == REFUSE_IPC)
        is_refusing = true;
    return answer;
}

static void borrow(int rank) {
    mailbox *box = &mailboxes[rank];
    activity calls = {.is_busy = is_busy, .tidy = tidy};
    locker *kept = NULL;
    real_open = cuda.ipc_open;
    cuda.ipc_open = open_or_refuse;
    CHECK_OK(lending_create(&context, rank, borrowers + 1, BOTH_WAYS, true, &box->bureau, &mine));
    CHECK_OK(locker_create(&(locker_item){dup(heap_descriptor()), 0}, 1, &box->heap, &kept));
    quiet_track(&calls);
    ranks_board->words[0]++;
    for (order given; (given = box->order) != LEAVE; clock_sleep(50 * MICROSECOND))
        if (given != NONE) {
            box->value = obey(box, given);
            box->order = NONE;
        }
    quiet_untrack(&calls);
    lending_destroy(mine);
    locker_destroy(kept);
    CHECK(!chores_remain());
}

/* ---- The lender ---- */

static uint64_t tell(int rank, order given, uint64_t value) {
    mailboxes[rank].value = value;
    mailboxes[rank].order = given;
    while (mailboxes[rank].order != NONE)
        clock_sleep(50 * MICROSECOND);
    return mailboxes[rank].value;
}

static loan_terms find(const char *at, size_t bytes) {
    allocation found = allocation_of(at);
    return lending_find(mine, &found, at, bytes);
}

static bool is_staged(const char *at, size_t bytes) {
    loan_terms terms = find(at, bytes);
    return !terms.ticket && !terms.at_leader;
}

/* A loaded machine may take longer than a call waits. */
#define EVENTUALLY(condition)                                                                      \
    for (int64_t end_ = clock_now() + 5 * SECOND; !(condition); clock_sleep(MILLISECOND))          \
    CHECK_THAT(clock_now() < end_, "never %s (last error: %s)", #condition, allfold_last_error())

#define CHECK_MAPPED(count)                                                                        \
    for (int rank_ = 0; rank_ < borrowers; rank_++)                                                \
    EVENTUALLY(tell(rank_, COUNT_MAPPED, 0) == (count))

static uint64_t peek(int rank, loan_terms terms, size_t offset) {
    mailboxes[rank].at_leader = terms.at_leader + offset;
    return tell(rank, PEEK, terms.ticket + offset);
}

static uint64_t stamp(char *at) {
    static uint64_t seed;
    uint64_t word = test_random(&seed);
    device_copy(at, &word, sizeof word);
    return word;
}

/* Every borrower sees new words at the range's ends and in its middle. */
static bool is_lent(char *at, size_t bytes) {
    loan_terms terms = find(at, bytes);
    size_t offsets[] = {0, bytes / 16 * 8, bytes - 8};
    for (size_t i = 0; terms.ticket && i < COUNT_OF(offsets); i++) {
        uint64_t word = stamp(at + offsets[i]);
        for (int rank = 0; rank < borrowers; rank++)
            CHECK_THAT(peek(rank, terms, offsets[i]) == word, "rank %d maps other pages at %zu",
                       rank, offsets[i]);
    }
    return terms.ticket != 0;
}

static char *registered_new(size_t bytes) {
    char *buffer = buffer_new(PLAIN, bytes);
    CHECK_OK(allfold_register(buffer, bytes));
    return buffer;
}

static void registered_delete(char *buffer) {
    CHECK_OK(allfold_deregister(buffer));
    buffer_delete(PLAIN, buffer);
}

static void connect_all(uint32_t ways) {
    uint64_t unused = 0;
    CHECK_OK(lending_create(&context, borrowers, borrowers + 1, ways, false, &unused, &mine));
    for (int rank = 0; rank < borrowers; rank++) {
        locker_item heap;
        CHECK_OK(locker_fetch(&mailboxes[rank].heap, 0, 10 * SECOND, &heap));
        CHECK_OK(lending_connect(mine, rank, heap.fd, mailboxes[rank].bureau, rank == 0));
    }
}

static void disconnect_all(void) {
    lending_destroy(mine);
    EVENTUALLY((chores_run(), !chores_remain()));
}

static void take_part(int rank) {
    cuda_context current = NULL;
    device_open();
    CHECK_CUDA(cuda.context_current(&current));
    CHECK_OK(context_keep(current, &context));
    if (rank < borrowers) {
        borrow(rank);
        return;
    }
    ranks_await(0, borrowers);
    connect_all(BOTH_WAYS);
    script();
    disconnect_all();
    for (int i = 0; i < borrowers; i++)
        mailboxes[i].order = LEAVE;
}

static void run(int count, void (*body)(void)) {
    mailboxes = mmap(NULL, count * sizeof *mailboxes, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(mailboxes != MAP_FAILED);
    borrowers = count;
    script = body;
    ranks_run(count + 1, take_part);
}

/* ---- What is lent ---- */

static void lend_what_is_registered(void) {
    char *buffer = buffer_new(PLAIN, 4L * BYTES), *part = buffer + BYTES;
    allocation found = allocation_of(part);
    CHECK(is_staged(part, BYTES) && !device_is_lendable(&found, part));
    CHECK_OK(allfold_register(part, BYTES));
    CHECK_OK(allfold_register(part + BYTES - 8, BYTES));
    CHECK(device_is_lendable(&found, part) && device_is_peer_readable(&found));
    CHECK_MAPPED(0);
    EVENTUALLY(is_lent(part + 16, 2 * BYTES - 24));
    CHECK(is_staged(part - 8, BYTES) && is_staged(part, 2L * BYTES) && is_staged(part, 0));
    CHECK_OK(allfold_deregister(part));
    CHECK(is_staged(part, BYTES) && is_lent(part + BYTES, 64));
    CHECK_MAPPED(1);
    CHECK_OK(allfold_deregister(part + BYTES - 8));
    CHECK_MAPPED(0);
    buffer_delete(PLAIN, buffer);
}

static void stage_other_kinds(void) {
    static const buffer_kind kinds[] = {POOLED, MANAGED, PINNED};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        char *buffer = buffer_new(kinds[i], BYTES);
        CHECK_OK(allfold_register(buffer, BYTES));
        CHECK_THAT(is_staged(buffer, BYTES), "kind %d is lent", kinds[i]);
        CHECK_OK(allfold_deregister(buffer));
    }
    char *private = segment_reserve(1);
    segment_map(private, false);
    CHECK_OK(allfold_register(private, PIECE));
    CHECK(is_staged(private, BYTES) && is_staged(private, BYTES));
    CHECK_OK(allfold_deregister(private));
}

static cuda_result refuse_to_export(cuda_ipc_handle *handle, cuda_address at) {
    (void)handle, (void)at;
    return 801;
}

static void lend_allocated(const char *transports, uint32_t way) {
    setenv("ALLFOLD_TRANSPORTS", transports, 1);
    char *buffer = buffer_new(SHARED, BYTES);
    CHECK(allocation_of(buffer).is_plain == (way == ALLOW_CUDA_IPC));
    disconnect_all();
    connect_all(BOTH_WAYS & ~way);
    CHECK(is_staged(buffer, BYTES));
    disconnect_all();
    connect_all(way);
    EVENTUALLY(is_lent(buffer + 8, BYTES - 8));
    CHECK_OK(allfold_register(buffer, BYTES));
    CHECK_OK(allfold_deregister(buffer));
    allfold_free(buffer);
    CHECK_MAPPED(1);
    CHECK(chores_remain());
    for (int rank = 0; rank < borrowers; rank++)
        tell(rank, TIDY, 0);
    CHECK_MAPPED(0);
    chores_run();
    CHECK(!chores_remain());
}

static void lend_all_kinds(void) {
    lend_what_is_registered();
    stage_other_kinds();
    lend_allocated("^cuda_vmm", ALLOW_CUDA_IPC);
    lend_allocated("^cuda_ipc", ALLOW_CUDA_VMM);
    lend_allocated("", ALLOW_CUDA_IPC);
    cuda.ipc_export = refuse_to_export;
    lend_allocated("", ALLOW_CUDA_VMM);
}

TEST(registered_and_allocated_memory_is_lent_by_the_allowed_way) {
    run(2, lend_all_kinds);
}

static void lend_a_segment(void) {
    enum { PIECES = 5 };
    char *segment = segment_reserve(PIECES + 1), *across = segment + PIECE / 2;
    for (size_t i = 0; i < PIECES; i++) {
        segment_map(segment + i * PIECE, true);
        CHECK_OK(allfold_register(segment + i * PIECE, PIECE));
    }
    EVENTUALLY(is_lent(across, 4 * PIECE));
    EVENTUALLY(is_lent(across, BYTES));
    CHECK(is_lent(across + 64, 4 * PIECE) && is_staged(across, 5 * PIECE));
    CHECK_MAPPED(2);
    /* Behind the library's back: the first piece, one in the middle, and the last. */
    for (size_t i = 0; i < PIECES; i += 2) {
        segment_unmap(segment + i * PIECE);
        segment_map(segment + i * PIECE, true);
        EVENTUALLY(is_lent(across, 4 * PIECE));
        EVENTUALLY(is_lent(across, BYTES));
    }
    CHECK_MAPPED(2);
    CHECK_OK(allfold_deregister(segment + 3 * PIECE));
    CHECK_MAPPED(1);
    CHECK(is_staged(across, 4 * PIECE) && is_lent(across, BYTES));
}

TEST(a_range_of_several_mappings_is_lent_as_it_is_now) {
    run(1, lend_a_segment);
}

static void lend_thousands(void) {
    static char *buffers[BOOK_LOANS];
    size_t count = device_scaled(600, TEST_SANITIZED ? 40 : 300);
    for (size_t i = 0; i < count; i++)
        buffers[i] = registered_new(BYTES);
    for (size_t i = 0; i < count; i++)
        EVENTUALLY(find(buffers[i], BYTES).ticket);
    for (size_t i = 0; i < count; i += 37)
        CHECK(is_lent(buffers[i], BYTES));
    CHECK_MAPPED(count);
    for (size_t i = 0; i < count; i++)
        CHECK_OK(allfold_deregister(buffers[i]));
    CHECK_MAPPED(0);
    CHECK_OK(allfold_register(buffers[0], BYTES));
    EVENTUALLY(is_lent(buffers[0], BYTES));
    CHECK(ticket_loan(find(buffers[0], BYTES).ticket) == 0);
}

TEST(many_loans_are_out_at_once_and_their_numbers_return) {
    run(1, lend_thousands);
}

/* Allocations that are only described fill the book, and cost the driver nothing. */
static void fill_the_book(void) {
    char *real = registered_new(BYTES), *described = (char *)MIB;
    cuda_result (*export)(cuda_ipc_handle *, cuda_address) = cuda.ipc_export;
    cuda.ipc_export = refuse_to_export;
    CHECK_OK(allfold_register(described, BOOK_LOANS));
    for (uint64_t i = 0; i < BOOK_LOANS; i++) {
        allocation found = {UINT32_MAX + i, MIB + i, 1, .is_reachable = true, .is_plain = true};
        CHECK(!lending_find(mine, &found, described + i, 1).ticket);
    }
    cuda.ipc_export = export;
    CHECK(is_staged(real, BYTES));
    CHECK_OK(allfold_deregister(described));
    EVENTUALLY(is_lent(real, BYTES));
}

static void pass_the_limits(void) {
    enum { DESCRIPTORS = 128, PIECES = DESCRIPTORS / 4 + 1 };
    char *segment = segment_reserve(PIECES);
    for (size_t i = 0; i < PIECES; i++)
        segment_map(segment + i * PIECE, true);
    CHECK_OK(allfold_register(segment, PIECES * PIECE));
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, limit.rlim_max}) == 0);
    CHECK(is_staged(segment, PIECES * PIECE));
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    EVENTUALLY(is_lent(segment, (PIECES - 1) * PIECE));
    CHECK_OK(allfold_deregister(segment));
    CHECK_MAPPED(0);
    if (!TEST_SANITIZED)
        fill_the_book();
}

TEST(past_the_limits_a_buffer_is_staged) {
    run(1, pass_the_limits);
}

/* ---- Taking back ---- */

static void reuse_addresses(size_t bytes) {
    char *buffer = registered_new(bytes);
    EVENTUALLY(is_lent(buffer, bytes));
    tell(0, BE_BUSY, true);
    registered_delete(buffer);
    CHECK_MAPPED(1);
    buffer = registered_new(bytes);
    is_lent(buffer, bytes); /* or staged, but never the old pages */
    tell(0, BE_BUSY, false);
    EVENTUALLY(is_lent(buffer, bytes));
    CHECK_MAPPED(1);
    /* Freed without being deregistered. */
    buffer_delete(PLAIN, buffer);
    char *next = registered_new(bytes);
    EVENTUALLY(is_lent(next, bytes));
    CHECK_OK(allfold_deregister(buffer));
    registered_delete(next);
    CHECK_MAPPED(0);
}

static void register_again_while_mapped(void) {
    char *buffer = registered_new(BYTES);
    EVENTUALLY(is_lent(buffer, BYTES));
    tell(0, BE_BUSY, true);
    CHECK_OK(allfold_deregister(buffer));
    CHECK_OK(allfold_register(buffer, BYTES));
    EVENTUALLY(is_lent(buffer, BYTES));
    tell(0, PAUSE, 0);
    CHECK_MAPPED(1);
    tell(0, BE_BUSY, false);
    CHECK(is_lent(buffer, BYTES));
    registered_delete(buffer);
}

static void hold_for_a_graph(bool is_allocated) {
    char *buffer = is_allocated ? buffer_new(SHARED, BYTES) : registered_new(BYTES);
    uint32_t holds[2];
    EVENTUALLY(is_lent(buffer, BYTES));
    loan_terms terms = find(buffer + 8, 8);
    uint64_t word = stamp(buffer + 8);
    lending_hold(mine, buffer + 8, terms, &holds[0]);
    lending_hold(mine, buffer + 8, (loan_terms){.at_leader = terms.at_leader}, &holds[1]);
    if (is_allocated)
        allfold_free(buffer);
    else
        CHECK_OK(allfold_deregister(buffer));
    for (size_t i = 0; i < COUNT_OF(holds); i++) {
        chores_run();
        tell(0, TIDY, 0);
        CHECK(peek(0, terms, 0) == word);
        lending_let_go(mine, holds[i]);
    }
    if (is_allocated)
        tell(0, TIDY, 0);
    CHECK_MAPPED(0);
}

static void take_back(void) {
    reuse_addresses(BYTES);
    reuse_addresses(4 * MIB);
    register_again_while_mapped();
    hold_for_a_graph(false);
    hold_for_a_graph(true);
}

TEST(a_recalled_loan_is_closed_when_it_may_be_and_never_used_again) {
    run(1, take_back);
}

/* ---- Faults ---- */

static void outlast_a_stopped_borrower(void) {
    char *first = registered_new(BYTES), *second = registered_new(BYTES);
    CHECK(kill(ranks_board->pids[1], SIGSTOP) == 0);
    clock_sleep(50 * MILLISECOND);
    find(first, BYTES);
    find(second, BYTES);
    registered_delete(first);
    CHECK(kill(ranks_board->pids[1], SIGCONT) == 0);
    EVENTUALLY(is_lent(second, BYTES));
    registered_delete(second);
    CHECK_MAPPED(0);
}

static void outlast_a_child(char *lent) {
    pid_t child = fork();
    if (child == 0)
        _exit(allfold_deregister(lent));
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(is_lent(lent, BYTES));
}

static void outlast_faults(void) {
    outlast_a_stopped_borrower();
    char *lent = registered_new(BYTES), *allocated = buffer_new(SHARED, BYTES);
    EVENTUALLY(is_lent(lent, BYTES) && is_lent(allocated, BYTES));
    outlast_a_child(lent);

    tell(1, REFUSE_IPC, 0);
    char *refused = registered_new(BYTES);
    EVENTUALLY(find(refused, BYTES).at_leader);
    CHECK(!find(refused, BYTES).ticket);

    ranks_kill(1);
    allfold_free(allocated);
    tell(0, TIDY, 0);
    EVENTUALLY((chores_run(), !chores_remain()));
    registered_delete(lent);
}

TEST(a_lender_outlasts_borrowers_that_stop_refuse_or_die) {
    run(2, outlast_faults);
}
