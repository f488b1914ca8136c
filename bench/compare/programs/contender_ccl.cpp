/* oneCCL as a contender. Intel MPI carries its messages, and keeps the ranks in step. */
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <oneapi/ccl.hpp>
#include <optional>
#include <string>
#include <vector>

extern "C" {
#include "contender.h"
}

/* The archive leaves out the hooks of Intel's profiler. They are null while none is attached. */
#define HOOK(name) void *__itt_##name##_ptr__3_0
HOOK(domain_create);
HOOK(event_create);
HOOK(event_start);
HOOK(event_end);
HOOK(metadata_add);
HOOK(string_handle_create);
HOOK(task_begin);
HOOK(task_end);
HOOK(thread_set_name);

static std::optional<ccl::communicator> comm;

bool contender_allocate(seat *) {
    return false;
}

void contender_start(const seat *me) {
    ccl::init();
    MPI_Init(nullptr, nullptr);
    ccl::shared_ptr_class<ccl::kvs> store;
    ccl::kvs::address_type address{};
    if (me->rank == ROOT) {
        store = ccl::create_main_kvs();
        address = store->get_address();
    }
    MPI_Bcast(address.data(), (int)address.size(), MPI_BYTE, ROOT, MPI_COMM_WORLD);
    if (me->rank != ROOT)
        store = ccl::create_kvs(address);
    comm.emplace(ccl::create_communicator(me->size, me->rank, store));
}

void contender_barrier(const seat *) {
    MPI_Barrier(MPI_COMM_WORLD);
}

int64_t contender_latest(int64_t time) {
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
    return time;
}

/* The vector keeps its memory from call to call. */
static const std::vector<size_t> &counts_of(const seat *me, const work *call) {
    static std::vector<size_t> counts;
    counts.assign(call->counts, call->counts + me->size);
    return counts;
}

/* With a name, oneCCL keeps a call's schedule and uses it again. */
template <class Attributes> static const Attributes &kept(const work *call) {
    static Attributes attributes = ccl::create_operation_attr<Attributes>();
    static size_t mean = SIZE_MAX;
    if (mean != call->mean) {
        mean = call->mean;
        std::string name = std::to_string(call->kind) + "/" + std::to_string(mean);
        attributes.template set<ccl::operation_attr_id::match_id>(ccl::string_class(name));
        attributes.template set<ccl::operation_attr_id::to_cache>(true);
    }
    return attributes;
}

static ccl::event dispatch(const seat *me, const work *call) {
    const ccl::datatype type = ccl::datatype::float32;
    const ccl::reduction sum = ccl::reduction::sum;
    const size_t count = call->count;
    void *in = me->input, *out = me->output;
    switch (call->kind) {
    case BARRIER:
        return ccl::barrier(*comm);
    case ALLREDUCE:
        return ccl::allreduce(in, out, count, type, sum, *comm, kept<ccl::allreduce_attr>(call));
    case BROADCAST:
        return ccl::broadcast(out, count, type, ROOT, *comm, kept<ccl::broadcast_attr>(call));
    case REDUCE:
        return ccl::reduce(in, out, count, type, sum, ROOT, *comm, kept<ccl::reduce_attr>(call));
    case ALLGATHER:
        return ccl::allgather(in, out, count, type, *comm, kept<ccl::allgather_attr>(call));
    case ALLGATHERV:
        return ccl::allgatherv(in, count, out, counts_of(me, call), type, *comm,
                               kept<ccl::allgatherv_attr>(call));
    case REDUCE_SCATTER:
        return ccl::reduce_scatter(in, out, count, type, sum, *comm,
                                   kept<ccl::reduce_scatter_attr>(call));
    case ALLTOALL:
        return ccl::alltoall(in, out, count, type, *comm, kept<ccl::alltoall_attr>(call));
    case ALLTOALLV: {
        const std::vector<size_t> &counts = counts_of(me, call);
        return ccl::alltoallv(in, counts, out, counts, type, *comm,
                              kept<ccl::alltoallv_attr>(call));
    }
    case GATHER:
        return ccl::gather(in, out, count, type, ROOT, *comm, kept<ccl::gather_attr>(call));
    case SCATTER:
        return ccl::scatter(in, out, count, type, ROOT, *comm, kept<ccl::scatter_attr>(call));
    default:
        give_up("oneCCL", "it has no such collective");
    }
}

void contender_call(const seat *me, const work *call) {
    dispatch(me, call).wait();
}

void contender_finish(void) {
    comm.reset();
    MPI_Finalize();
}
