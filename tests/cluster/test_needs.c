/* The simulator's choice, connections and memory, against those of real jobs on a test cluster. */
#include <dirent.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "exec/needs.h"
#include "memory/heap.h"
#include "select/scenario.h"
#include "support/cluster.h"
#include "support/harness.h"
#include "support/ranks.h"

enum { COUNTED, MOST_CONNECTIONS, SHARED_BYTES }; /* words of the board */
enum { RAILS = 2 };

/* The allocator's own, the stack and a library's first use of a page. */
#define SLACK_BYTES (256 * KIB)

static int hosts;
static size_t count;

static int64_t count_connections(void) {
    DIR *folder = opendir("/proc/self/fd");
    int64_t found = 0;
    CHECK(folder);
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct tcp_info info;
        socklen_t length = sizeof info;
        int fd = (int)strtol(entry->d_name, NULL, 10);
        found += getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 &&
                 info.tcpi_state == TCP_ESTABLISHED;
    }
    closedir(folder);
    return found;
}

static int64_t read_private_bytes(void) {
    char all[4096] = {0};
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status && fread(all, 1, sizeof all - 1, status) > 0);
    fclose(status);
    const char *line = strstr(all, "RssAnon:");
    CHECK(line);
    return 1024 * strtoll(line + strlen("RssAnon:"), NULL, 10);
}

static void raise_to(int word, int64_t value) {
    for (int64_t seen = ranks_board->words[word];
         seen < value && !atomic_compare_exchange_weak(&ranks_board->words[word], &seen, value);)
        continue;
}

static sim_needs predict(const char *algorithm, int size) {
    text description = {0};
    fabric *joined = NULL;
    recipe named;
    recipe_name told;
    prediction made;
    text_add(&description, "hosts=%d ranks=%d rails=%d", hosts, size, RAILS);
    CHECK_OK(allfold_private_fabric_describe(description.chars, &joined));
    scenario calls = {.fabric = joined,
                      .machine = &sim_usual_machine,
                      .collective = ALLFOLD_ALLREDUCE,
                      .dtype = ALLFOLD_F32,
                      .assess = allfold_private_needs_assess,
                      .counts = &count,
                      .size_count = 1};
    CHECK_OK(allfold_private_recipe_find(algorithm, &named, &told));
    CHECK_OK(allfold_private_scenario_predict(&calls, named, &made));
    fabric_destroy(joined);
    return made.needs;
}

/* Further rails are dialled, and spare attempts closed, a moment after the call that asked. */
static void await_connections(int rank, int size, const char *algorithm, int64_t wanted) {
    for (int round = 1;; round++) {
        raise_to(MOST_CONNECTIONS, (int64_t)round << 32 | count_connections());
        ranks_board->words[COUNTED]++;
        ranks_await(COUNTED, (2 * round - 1) * (int64_t)size);
        int64_t most = ranks_board->words[MOST_CONNECTIONS] & UINT32_MAX;
        ranks_board->words[COUNTED]++;
        ranks_await(COUNTED, 2 * round * (int64_t)size);
        if (most == wanted)
            return;
        CHECK_THAT(round < 300 || rank > 0, "%s on %zu elements: %d connections, not %d", algorithm,
                   count, (int)most, (int)wanted);
        clock_sleep(20 * MILLISECOND);
    }
}

static void call_and_count(allfold_comm *comm, int rank, int size) {
    allfold_choice chosen = ALLFOLD_CHOICE_INIT;
    float *data = malloc(count * sizeof *data);
    CHECK(data);
    for (size_t i = 0; i < count; i++)
        data[i] = 1;
    int64_t before = read_private_bytes();
    CHECK_OK(allfold_allreduce(comm, data, data, count, ALLFOLD_F32, ALLFOLD_SUM, NULL));
    int64_t growth = read_private_bytes() - before;
    CHECK(data[count - 1] == (float)size);
    free(data);
    CHECK_OK(allfold_comm_query(comm, ALLFOLD_ALLREDUCE, count, ALLFOLD_F32, ALLFOLD_SUM, 0, NULL,
                                &chosen));
    sim_needs needs = predict(chosen.algorithm, size);
    size_t most = needs_bytes(&needs) - needs.bytes[MEMORY_SHARED] + SLACK_BYTES;
    CHECK_THAT(TEST_SANITIZED || growth <= (int64_t)most, "%s took %lld bytes, not %zu",
               chosen.algorithm, (long long)growth, most);
    await_connections(rank, size, chosen.algorithm, (int64_t)needs_connections(&needs));
}

static void run_jobs(int host_count, int per_host) {
    hosts = host_count;
    ranks_per_host = per_host;
    cluster_start("--hosts %d --rails %d", hosts, RAILS);
    for (count = 2; count <= MIB; count *= MIB / 2)
        ranks_run_comm(hosts * per_host, call_and_count);
}

TEST(hosts_of_one_rank_need_what_was_predicted) {
    run_jobs(6, 1);
}

TEST(hosts_of_several_ranks_need_what_was_predicted) {
    run_jobs(4, 2);
}

/* A pair's slots lie in one rank's heap, so only the sum over all ranks can be compared. */
static void call_and_weigh_heaps(allfold_comm *comm, int rank, int size) {
    allfold_call call = ALLFOLD_CALL_INIT;
    call.algorithm = "ring";
    float *data = calloc(count, sizeof *data);
    CHECK(data);
    for (int turn = 0; turn < 16; turn++)
        CHECK_OK(allfold_allreduce(comm, data, data, count, ALLFOLD_F32, ALLFOLD_SUM, &call));
    free(data);
    struct stat heap;
    CHECK(fstat(heap_descriptor(), &heap) == 0);
    ranks_board->words[SHARED_BYTES] += heap.st_blocks * 512;
    ranks_board->words[COUNTED]++;
    ranks_await(COUNTED, size);
    size_t taken = (size_t)ranks_board->words[SHARED_BYTES] / (size_t)size;
    size_t predicted = predict(call.algorithm, size).bytes[MEMORY_SHARED];
    CHECK_THAT(rank > 0 || taken <= predicted + SLACK_BYTES, "a rank took %zu bytes, not %zu",
               taken, predicted);
}

TEST(ranks_of_one_host_share_no_more_memory_than_was_predicted) {
    hosts = 1;
    count = MIB;
    ranks_run_comm(3, call_and_weigh_heaps);
}
