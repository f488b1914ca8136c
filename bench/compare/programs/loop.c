/* One rank of a contender: the timing loop that all of them share.
 *
 * A job lives for a whole comparison, and sleeps on the driver's socket between its turns:
 *   rank:    RANK PID                      once its buffers are in memory
 *   driver:  start
 *   rank:    ready
 *   driver:  NAME BYTES WARM_UPS CALLS     one turn; closing the socket ends the job
 *   rank:    WRONG_ELEMENTS LOOP_NS CALL_NS... */
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "contender.h"

enum { PAGE = 4096, MOST_CALLS = 4096, NOTICE_NS = 40000, CROWDED_NOTICE_NS = 400000 };
enum { REST_US = 2000 };

void give_up(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}

long number_from(const char *variable, long fallback) {
    const char *value = getenv(variable);
    return value ? strtol(value, NULL, 10) : fallback;
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Launchers bind nothing, so that all contenders get this same placement: a processor of the list
 * for each rank, or the whole list for all when there are too few. */
static void pin(seat *me, char *list) {
    cpu_set_t all, own;
    CPU_ZERO(&all);
    CPU_ZERO(&own);
    int count = 0;
    for (; *list; count++) {
        long cpu = strtol(list, &list, 10);
        list += *list != '\0';
        CPU_SET(cpu, &all);
        if (count == me->rank)
            CPU_SET(cpu, &own);
    }
    me->crowded = count < me->size;
    if (sched_setaffinity(0, sizeof all, me->crowded ? &all : &own) != 0)
        give_up("sched_setaffinity", strerror(errno));
}

static void allocate(seat *me) {
    if (!contender_allocate(me)) {
        size_t bytes = (me->most_bytes / PAGE + 1) * PAGE;
        me->input = aligned_alloc(PAGE, bytes);
        me->output = aligned_alloc(PAGE, bytes);
    }
    if (!me->input || !me->output)
        give_up("buffers", "out of memory");
    memset(me->input, 1, me->most_bytes);
    memset(me->output, 1, me->most_bytes);
}

static int connect_to_driver(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) != 0)
        give_up(path, strerror(errno));
    return fd;
}

/* A rank that left a barrier early would do a one-way call's work before the others' clocks ran. So
 * all start at one instant, far enough ahead for the slowest library to have spread the news. */
static int64_t start_together(const seat *me) {
    int64_t usual = me->crowded ? CROWDED_NOTICE_NS : NOTICE_NS;
    int64_t start = contender_latest(now()) + (me->notice ? me->notice : usual);
    while (now() < start)
        if (me->crowded)
            sched_yield();
    return start;
}

static int64_t time_call(const seat *me, const work *call, uint32_t stamp) {
    work_rewrite_input(me, call, stamp);
    contender_barrier(me);
    bool together = call->one_way || me->notice;
    int64_t start = together ? start_together(me) : now();
    contender_call(me, call);
    int64_t elapsed = now() - start;
    if (me->notice) /* the barrier's packets would delay those of ranks that are still timed */
        usleep(REST_US);
    /* Or a rank that is done would rewrite its input, and take memory bandwidth from the others. */
    if (together)
        contender_barrier(me);
    return elapsed;
}

static void take_turn(const seat *me, char *order, FILE *replies) {
    static int64_t times[MOST_CALLS];
    static uint32_t stamp;
    const char *name = strsep(&order, " ");
    if (!order)
        give_up("the driver's order", "too short");
    work call;
    size_t bytes = strtoull(order, &order, 10);
    long warm_up = strtol(order, &order, 10), calls = strtol(order, &order, 10);
    if (bytes > me->most_bytes || calls < 1 || calls > MOST_CALLS ||
        !work_make(me, name, bytes, &call))
        give_up("the driver's order", "out of range");
    for (long i = 0; i < warm_up; i++)
        time_call(me, &call, ++stamp);
    int64_t start = now();
    for (long i = 0; i < calls; i++)
        times[i] = time_call(me, &call, ++stamp);
    int64_t elapsed = now() - start;
    /* Nobody checks or reports while another rank is still being timed. */
    contender_barrier(me);
    fprintf(replies, "%" PRIu32 " %" PRId64, work_count_wrong(me, &call, stamp), elapsed);
    for (long i = 0; i < calls; i++)
        fprintf(replies, " %" PRId64, times[i]);
    fprintf(replies, "\n");
    fflush(replies);
}

static int find_rank(void) {
    return (int)number_from("ALLFOLD_RANK",
                            number_from("OMPI_COMM_WORLD_RANK", number_from("PMI_RANK", 0)));
}

int main(int argc, char **argv) {
    if (argc != 5)
        give_up("usage", "SOCKET RANKS CPU_LIST MOST_BYTES; ./dev compare runs this program");
    static seat me;
    me.rank = find_rank();
    me.size = (int)strtol(argv[2], NULL, 10);
    me.most_bytes = strtoull(argv[4], NULL, 10);
    me.notice = 1000 * number_from("COMPARE_NOTICE_US", 0);
    if (me.size > MOST_RANKS)
        give_up("usage", "too many ranks");
    if (me.most_bytes < MOST_RANKS * sizeof(float))
        me.most_bytes = MOST_RANKS * sizeof(float);
    pin(&me, argv[3]);
    allocate(&me);

    int driver = connect_to_driver(argv[1]);
    FILE *orders = fdopen(driver, "r"), *replies = fdopen(dup(driver), "w");
    char order[128];
    if (!orders || !replies)
        give_up("fdopen", strerror(errno));
    dprintf(driver, "%d %d\n", me.rank, (int)getpid());
    if (!fgets(order, sizeof order, orders))
        give_up("the driver", "has gone");
    contender_start(&me);
    contender_barrier(&me);
    dprintf(driver, "ready\n");
    while (fgets(order, sizeof order, orders))
        take_turn(&me, order, replies);
    contender_finish();
    fclose(replies);
    fclose(orders);
    return 0;
}
