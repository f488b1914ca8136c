/* One of two ranks: lists the instructions of an 8-byte all-reduce that has nothing to wait for.
 *
 * The processor's trap flag raises SIGTRAP after each instruction. Rank 1 steps into its call until
 * it first spins, and stays there, awake and with its message sent. Only then does rank 0 make its
 * call. So the path is the same however busy the machine is. Rank 0 prints a line for each call,
 * with "FILE+OFFSET" for each instruction and tabs between them.
 *
 * The argument is a file of zeros, through which the ranks take turns. */
#include <allfold.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

enum { WARM_UPS = 100, CALLS = 15, MOST_STEPS = 20000, TRAP_FLAG = 0x100 };
enum { CLOCK_STEPS = 60 }; /* what a reading of the clock is charged: about its length with a TSC */

static struct { atomic_int sent, counted; /* the last call of which that is so */ } * turns;

static int rank, call;
static const unsigned char *volatile steps[MOST_STEPS];
static volatile int step_count, clock_reads;
static volatile bool is_inside;

static void require(bool condition, const char *complaint) {
    if (!condition) {
        fprintf(stderr, "stepper: %s\n", complaint);
        _Exit(1);
    }
}

static void await(const atomic_int *turn) {
    while (*turn < call)
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

static bool is_pause(const unsigned char *instruction) {
    return instruction[0] == 0xf3 && instruction[1] == 0x90;
}

static void on_step(int number, siginfo_t *details, void *context) {
    (void)number;
    (void)details;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const unsigned char *next = (void *)registers[REG_RIP]; // NOLINT(performance-no-int-to-ptr)
    /* A string instruction traps at each repeat. */
    if (is_inside && (step_count == 0 || steps[step_count - 1] != next)) {
        require(step_count < MOST_STEPS, "the call neither ends nor spins");
        steps[step_count++] = next;
    }
    if (!is_pause(next))
        return;
    require(rank == 1, "rank 0 had to wait");
    registers[REG_EFL] &= ~TRAP_FLAG;
    turns->sent = call;
    await(&turns->counted);
}

/* Returns whether it was on. */
__attribute__((noinline)) static bool set_stepping(bool on) {
    unsigned long long flags = __builtin_ia32_readeflags_u64();
    __builtin_ia32_writeeflags_u64(on ? flags | TRAP_FLAG : flags & ~(unsigned long long)TRAP_FLAG);
    return flags & TRAP_FLAG;
}

/* Replaces the C library's, whose length differs between machines, and which starts again whenever
 * the kernel's tick comes between its steps. For steps the coarse clock stands still: a stepped
 * call is so slow that what is due once a tick would be due in each. */
int clock_gettime(clockid_t clock, struct timespec *time) { // NOLINT(readability-inconsistent-*)
    bool was_stepping = set_stepping(false);
    int result = (int)syscall(SYS_clock_gettime, clock, time);
    if (was_stepping && clock == CLOCK_MONOTONIC_COARSE)
        *time = (struct timespec){.tv_sec = 1};
    if (was_stepping)
        clock_reads++;
    set_stepping(was_stepping);
    return result;
}

static void reduce(allfold_comm *comm, bool is_stepped) {
    float input[2] = {(float)call, (float)rank}, output[2] = {0};
    step_count = clock_reads = 0;
    set_stepping(is_stepped);
    is_inside = true;
    allfold_status status =
        allfold_allreduce(comm, input, output, 2, ALLFOLD_F32, ALLFOLD_SUM, NULL);
    is_inside = false;
    set_stepping(false);
    require(status == ALLFOLD_OK, allfold_last_error());
    require(output[0] == 2 * input[0] && output[1] == 1, "the sum is wrong");
}

static void print_steps(void) {
    for (int i = 0; i < step_count; i++) {
        Dl_info object;
        require(dladdr(steps[i], &object), "an instruction belongs to no file");
        printf("%s+%tx\t", object.dli_fname, steps[i] - (const unsigned char *)object.dli_fbase);
    }
    for (int i = 0; i < clock_reads * CLOCK_STEPS; i++)
        printf("clock_gettime+0\t");
    printf("\n");
}

int main(int argc, char **argv) {
    require(argc == 2, "it takes one file");
    int file = open(argv[1], O_RDWR | O_CLOEXEC);
    turns = mmap(NULL, sizeof *turns, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    require(turns != MAP_FAILED, "the file cannot be mapped");
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    allfold_comm *comm = NULL;
    allfold_status status = allfold_comm_create(NULL, &comm);
    require(status == ALLFOLD_OK, allfold_last_error());
    rank = allfold_comm_rank(comm);
    for (int i = 0; i < WARM_UPS; i++)
        reduce(comm, false);
    for (call = 1; call <= CALLS; call++) {
        if (rank == 0)
            await(&turns->sent);
        reduce(comm, true);
        if (rank == 0) {
            turns->counted = call;
            print_steps();
        }
    }
    allfold_comm_destroy(comm);
    return 0;
}
