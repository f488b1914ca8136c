/* What the tests of links that mend share. */
#ifndef ALLFOLD_TESTS_NETWORKS_MENDING_H
#define ALLFOLD_TESTS_NETWORKS_MENDING_H

#include "comm/comm.h"
#include "control/connect/detour.h"
#include "networks/helpers.h"
#include "rdma_helpers.h"
#include "transport/stream/stream.h"

#define AWAIT(condition)                                                                           \
    for (int64_t since_ = clock_now(); !(condition); clock_sleep(5 * MILLISECOND))                 \
    CHECK_THAT(clock_now() - since_ < 120 * SECOND, "it has waited in vain for %s", #condition)

static inline trunk *trunk_of(allfold_comm *comm) {
    return ((hub *)*overlay_shared(job_overlay(comm->job)))->trunk;
}

/* The third rank through which the data connection to a peer goes, or else the control connection;
 * or -1. */
static inline int find_ferry(allfold_comm *comm, int origin, bool of_data) {
    loop_lock();
    const contact *other = job_overlay(comm->job)->endpoints[origin].contact;
    const connection *way = !other ? NULL : of_data ? other->paths[0] : &other->control;
    int via = way ? way->via : -1;
    loop_unlock();
    return via;
}

static inline allfold_comm *join_part(allfold_comm *comm, const int *ranks, int count) {
    allfold_comm *part = NULL;
    CHECK_OK(allfold_comm_create_from_ranks(comm, ranks, count, 0, &part));
    return part;
}

/* Makes checked calls, in which every pair exchanges data, until all ranks find that it is so. */
static inline void sum_until(allfold_comm *comm, bool (*is_so)(allfold_comm *comm)) {
    int64_t since = clock_now();
    for (int done = 0; !done; clock_sleep(done ? 0 : 20 * MILLISECOND)) {
        CHECK_THAT(clock_now() - since < 120 * SECOND, "it has summed in vain");
        checked_run(comm, 60000, "mesh", false, false);
        done = is_so(comm);
        CHECK_OK(allfold_allreduce(comm, &done, &done, 1, ALLFOLD_I32, ALLFOLD_MIN, NULL));
    }
}

/* Rank 0 makes the request, between two calls of all ranks. */
static inline void befall(allfold_comm *comm, const char *request) {
    CHECK_OK(allfold_barrier(comm, NULL));
    if (allfold_comm_rank(comm) == 0)
        cluster_ask("%s", request);
}

static atomic_int link_events[ALLFOLD_EVENT_LINK_RESTORED + 1];

static inline void count_link_event(const allfold_event *event, void *context) {
    (void)context;
    if (event->kind < COUNT_OF(link_events) && !strstr(event->text, "is fast again"))
        link_events[event->kind]++;
}

static inline void count_link_events(allfold_comm *comm) {
    uint64_t id = 0;
    CHECK_OK(allfold_comm_subscribe(comm, count_link_event, NULL, &id));
}

static inline bool is_restored(allfold_comm *comm) {
    (void)comm;
    return link_events[ALLFOLD_EVENT_LINK_RESTORED] >= link_events[ALLFOLD_EVENT_LINK_SET_ASIDE];
}

static inline bool is_on_rdma(allfold_comm *comm) {
    return strcmp(allfold_comm_transport(comm, !allfold_comm_rank(comm)), "rdma") == 0;
}

/* Two hosts whose sockets have rail 0. */
static inline void use_a_fabric_on_rail_1(int provider) {
    if (getenv("TEST_RDMA_PROVIDER") || TEST_SANITIZED)
        test_skip("it runs on software providers, and without a sanitizer");
    rdma_use(provider);
    cluster_start("--hosts 2 --rails 2");
    setenv("ALLFOLD_TRANSPORTS", "rdma,tcp", 1);
    setenv("ALLFOLD_IFNAME", "eth0", 1);
    setenv("ALLFOLD_RDMA_DEVICES", "eth1", 1);
}

#endif
