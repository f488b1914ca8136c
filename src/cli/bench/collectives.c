/* The table of calls that can be measured. */
#include "cli/bench/collectives.h"

const bench_collective bench_collectives[BENCH_COLLECTIVES] = {
    {ALLFOLD_BARRIER, NO_DATA},
    {ALLFOLD_ALLREDUCE, REDUCES},
    {ALLFOLD_BROADCAST, FROM_ROOT},
    {ALLFOLD_REDUCE, REDUCES | TO_ROOT},
    {ALLFOLD_ALLGATHER, RECEIVES_BLOCKS},
    {ALLFOLD_REDUCE_SCATTER, REDUCES | SENDS_BLOCKS},
    {ALLFOLD_ALLTOALL, SENDS_BLOCKS | RECEIVES_BLOCKS},
    {ALLFOLD_GATHER, RECEIVES_BLOCKS | TO_ROOT},
    {ALLFOLD_SCATTER, SENDS_BLOCKS | FROM_ROOT},
    {ALLFOLD_SCAN, REDUCES},
    {ALLFOLD_EXSCAN, REDUCES},
    {ALLFOLD_ALLGATHERV, VARIES | RECEIVES_BLOCKS},
    {ALLFOLD_REDUCE_SCATTERV, VARIES | REDUCES | SENDS_BLOCKS},
    {ALLFOLD_ALLTOALLV, VARIES | SENDS_BLOCKS | RECEIVES_BLOCKS},
    {ALLFOLD_GATHERV, VARIES | RECEIVES_BLOCKS | TO_ROOT},
    {ALLFOLD_SCATTERV, VARIES | SENDS_BLOCKS | FROM_ROOT},
    {BENCH_SENDRECV, MESSAGES},
    {BENCH_PINGPONG, MESSAGES},
};

const char *bench_collective_name(int id) {
    if (id == BENCH_SENDRECV || id == BENCH_PINGPONG)
        return id == BENCH_SENDRECV ? "sendrecv" : "pingpong";
    return allfold_collective_name((allfold_collective)id);
}

/* A rank need not move its own block. An all-reduce moves the others twice. */
double bench_bus_factor(const bench_collective *collective, int ranks) {
    double others = (double)(ranks - 1) / ranks;
    if (collective->id == ALLFOLD_ALLREDUCE)
        return 2 * others;
    return collective->traits & HAS_BLOCKS ? others : 1;
}

static allfold_status send_to(const bench_call *it, int peer) {
    return allfold_send(it->comm, it->send, it->count, it->dtype, peer, 0, &it->options);
}

static allfold_status receive_from(const bench_call *it, int peer) {
    return allfold_recv(it->comm, it->recv, it->count, it->dtype, peer, 0, &it->options);
}

static allfold_status pass_round(const bench_call *it) {
    allfold_status status = allfold_group_start();
    if (status != ALLFOLD_OK)
        return status;
    status = receive_from(it, (it->rank + it->size - 1) % it->size);
    if (status == ALLFOLD_OK)
        status = send_to(it, (it->rank + 1) % it->size);
    allfold_status ended = allfold_group_end(NULL);
    return status != ALLFOLD_OK ? status : ended;
}

static allfold_status ping_pong(const bench_call *it) {
    int peer = it->rank ^ 1;
    if (peer == it->size)
        return ALLFOLD_OK;
    allfold_status status = (it->rank < peer ? send_to : receive_from)(it, peer);
    return status != ALLFOLD_OK ? status : (it->rank < peer ? receive_from : send_to)(it, peer);
}

static inline allfold_status call_once(const bench_call *it) {
    allfold_comm *comm = it->comm;
    const allfold_call *options = &it->options;
    char *send = it->send, *recv = it->recv;
    switch (it->collective->id) {
    case ALLFOLD_BARRIER:
        return allfold_barrier(comm, options);
    case ALLFOLD_ALLREDUCE:
        return allfold_allreduce(comm, send, recv, it->count, it->dtype, it->op, options);
    case ALLFOLD_BROADCAST:
        return allfold_broadcast(comm, send, recv, it->count, it->dtype, it->root, options);
    case ALLFOLD_REDUCE:
        return allfold_reduce(comm, send, recv, it->count, it->dtype, it->op, it->root, options);
    case ALLFOLD_ALLGATHER:
        return allfold_allgather(comm, send, recv, it->count, it->dtype, options);
    case ALLFOLD_REDUCE_SCATTER:
        return allfold_reduce_scatter(comm, send, recv, it->count, it->dtype, it->op, options);
    case ALLFOLD_ALLTOALL:
        return allfold_alltoall(comm, send, recv, it->count, it->dtype, options);
    case ALLFOLD_GATHER:
        return allfold_gather(comm, send, recv, it->count, it->dtype, it->root, options);
    case ALLFOLD_SCATTER:
        return allfold_scatter(comm, send, recv, it->count, it->dtype, it->root, options);
    case ALLFOLD_SCAN:
        return allfold_scan(comm, send, recv, it->count, it->dtype, it->op, options);
    case ALLFOLD_EXSCAN:
        return allfold_exscan(comm, send, recv, it->count, it->dtype, it->op, options);
    case ALLFOLD_ALLGATHERV:
        return allfold_allgatherv(comm, send, recv, it->counts, NULL, it->dtype, options);
    case ALLFOLD_REDUCE_SCATTERV:
        return allfold_reduce_scatterv(comm, send, recv, it->counts, NULL, it->dtype, it->op,
                                       options);
    case ALLFOLD_ALLTOALLV:
        return allfold_alltoallv(comm, send, it->counts, NULL, recv, it->counts, NULL, it->dtype,
                                 options);
    case ALLFOLD_GATHERV:
        return allfold_gatherv(comm, send, it->count, recv, it->counts, NULL, it->dtype, it->root,
                               options);
    case ALLFOLD_SCATTERV:
        return allfold_scatterv(comm, send, it->counts, NULL, recv, it->count, it->dtype, it->root,
                                options);
    case BENCH_SENDRECV:
        return pass_round(it);
    default:
        return ping_pong(it);
    }
}

allfold_status bench_call_repeat(const bench_call *call, int64_t times) {
    allfold_status status = ALLFOLD_OK;
    for (int64_t i = 0; i < times && status == ALLFOLD_OK; i++)
        status = call_once(call);
    return status;
}

void bench_call_sources(const bench_call *call, int block, int *first, int *end) {
    int id = call->collective->id;
    unsigned traits = call->collective->traits;
    if (traits & REDUCES) {
        *first = 0;
        *end = id == ALLFOLD_SCAN ? call->rank + 1 : id == ALLFOLD_EXSCAN ? call->rank : call->size;
    } else {
        *first = traits & FROM_ROOT ? call->root : block;
        if (traits & MESSAGES)
            *first =
                id == BENCH_PINGPONG ? call->rank ^ 1 : (call->rank + call->size - 1) % call->size;
        *end = *first + (*first < call->size);
    }
    if (traits & TO_ROOT && call->rank != call->root)
        *end = *first;
}
