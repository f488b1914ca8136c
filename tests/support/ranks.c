/* Runs a function as the ranks of a job: real processes, on loopback or in a test cluster. */
#include "support/ranks.h"

#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "net/auth.h"
#include "support/cluster.h"
#include "support/harness.h"

enum { FIRST_CLUSTER_PORT = 29400 };

typedef struct shared_page {
    board visible;
    atomic_bool doomed[MOST_TEST_RANKS];
} shared_page;

board *ranks_board;
int ranks_per_host;
static shared_page *page;

/* OpenSSL's first use takes longer than all that most ranks do, so they inherit its tables. It
 * seeds its generator anew in each. Ranks that are programs of their own still start without. */
__attribute__((constructor)) static void load_openssl(void) {
    auth_digest secret, key;
    CHECK_OK(auth_random(&secret, sizeof secret));
    CHECK_OK(auth_key(&secret, sizeof secret, &key));
    auth_tidy_thread();
}

static void set_number(const char *name, const char *prefix, int number) {
    char value[32];
    snprintf(value, sizeof value, "%s%d", prefix, number);
    setenv(name, value, 1);
}

/* Bound but not listening: nobody else is given the port, and rank 0 can still take it. */
static int reserve_port(int *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    CHECK(fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
    CHECK(bind(fd, (struct sockaddr *)&address, length) == 0);
    CHECK(getsockname(fd, (struct sockaddr *)&address, &length) == 0);
    *port = ntohs(address.sin_port);
    return fd;
}

void ranks_set_host(int host) {
    set_number("ALLFOLD_HOST_ID", "host-", host);
}

static _Noreturn void become_rank(int rank, int size, int port, void (*body)(int rank)) {
    if (cluster_is_up()) /* first, because a change of user clears the death signal */
        cluster_enter(ranks_per_host > 0 ? rank / ranks_per_host : rank);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    ranks_board->pids[rank] = getpid();
    set_number("ALLFOLD_RANK", "", rank);
    set_number("ALLFOLD_SIZE", "", size);
    set_number("ALLFOLD_ADDR", cluster_is_up() ? "host0:" : "127.0.0.1:", port);
    set_number("ALLFOLD_TOKEN", "secret-of-test-", getppid());
    if (ranks_per_host > 0 && !cluster_is_up())
        ranks_set_host(rank / ranks_per_host);
    body(rank);
    exit(0);
}

/* Ending the test ends the other ranks too, by their death signal. */
static void reap_one(int size) {
    int status = 0, rank = 0;
    pid_t pid = wait(&status);
    while (rank < size && ranks_board->pids[rank] != pid)
        rank++;
    CHECK(rank < size);
    if (WIFSIGNALED(status))
        CHECK_THAT(page->doomed[rank], "rank %d: %s", rank, strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status) == TEST_SKIPPED)
        _exit(TEST_SKIPPED);
    else
        CHECK_THAT(WEXITSTATUS(status) == 0, "rank %d of %d failed", rank, size);
}

void ranks_run(int size, void (*body)(int rank)) {
    CHECK(size <= MOST_TEST_RANKS);
    if (page)
        munmap(page, sizeof *page);
    page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    ranks_board = &page->visible;
    static int jobs; /* in a cluster, a port below those that the kernel hands out */
    int port = FIRST_CLUSTER_PORT + jobs++,
        reservation = cluster_is_up() ? -1 : reserve_port(&port);
    for (int rank = 0; rank < size; rank++) {
        pid_t pid = fork();
        CHECK(pid >= 0);
        if (pid == 0)
            become_rank(rank, size, port, body);
        ranks_board->pids[rank] = pid;
    }
    for (int i = 0; i < size; i++)
        reap_one(size);
    if (reservation >= 0)
        close(reservation);
}

static void (*comm_body)(allfold_comm *comm, int rank, int size);

static void run_with_config(const allfold_config *config, int rank) {
    allfold_comm *comm = NULL;
    CHECK_OK(allfold_comm_create(config, &comm));
    comm_body(comm, rank, allfold_comm_size(comm));
    allfold_comm_destroy(comm);
}

static void run_with_comm(int rank) {
    run_with_config(NULL, rank);
}

void ranks_run_comm(int size, void (*body)(allfold_comm *comm, int rank, int size)) {
    comm_body = body;
    ranks_run(size, run_with_comm);
}

static void *run_as_thread(void *given) {
    const allfold_config *config = given;
    run_with_config(config, config->rank);
    return NULL;
}

void ranks_run_threads(int size, void (*body)(allfold_comm *comm, int rank, int size)) {
    allfold_unique_id id;
    allfold_config configs[size];
    pthread_t threads[size];
    comm_body = body;
    CHECK_OK(allfold_unique_id_create(&id));
    for (int rank = 0; rank < size; rank++) {
        configs[rank] = (allfold_config)ALLFOLD_CONFIG_INIT;
        configs[rank].rank = rank;
        configs[rank].size = size;
        configs[rank].unique_id = &id;
        CHECK(pthread_create(&threads[rank], NULL, run_as_thread, &configs[rank]) == 0);
    }
    for (int rank = 0; rank < size; rank++)
        pthread_join(threads[rank], NULL);
}

void ranks_kill(int rank) {
    pid_t pid = ranks_board->pids[rank];
    page->doomed[rank] = true;
    CHECK(pid > 0 && kill(pid, SIGKILL) == 0);
}

void ranks_await(int word, int64_t value) {
    while (ranks_board->words[word] < value)
        clock_sleep(MILLISECOND);
}
