/* Queues a row's calls, directly or from a graph. */
#include "crew.h"

static allfold_status queue_one(const member *one, int rank, const trial *now) {
    const row *what = now->row;
    allfold_comm *comm = one->comm;
    char *send = one->inputs[what->is_unregistered], *recv = one->outputs[what->is_unregistered];
    size_t count = data_count(now);
    int ranks = what->team.ranks;
    allfold_call call = call_on(one->stream);
    switch (now->operation) {
    case ALLREDUCE:
        return allfold_allreduce(comm, send, recv, count, what->dtype, ALLFOLD_SUM, &call);
    case ALLGATHER:
        return allfold_allgather(comm, send, recv, count, what->dtype, &call);
    case REDUCE_SCATTER:
        return allfold_reduce_scatter(comm, send, recv, count, what->dtype, ALLFOLD_SUM, &call);
    case ALLTOALL:
        return allfold_alltoall(comm, send, recv, count, what->dtype, &call);
    case BROADCAST:
        return allfold_broadcast(comm, send, recv, count, what->dtype, 0, &call);
    default:
        CHECK_OK(
            allfold_send(comm, send, count, what->dtype, (rank + now->shift) % ranks, 0, &call));
        return allfold_recv(comm, recv, count, what->dtype, (rank + ranks - now->shift) % ranks, 0,
                            &call);
    }
}

void calls_queue(const crew *self, const trial *now, int first, int end) {
    if (now->operation == SENDRECV)
        CHECK_OK(allfold_group_start());
    for (int rank = first; rank < end; rank++) {
        const member *one = &self->members[rank];
        if (now->row->style == KERNEL_FIRST)
            stream_add(one->stream, one->scratch, 1, 1);
        CHECK_OK(queue_one(one, rank, now));
    }
    if (now->operation == SENDRECV)
        CHECK_OK(allfold_group_end(NULL));
}

static cuda_result (*launch_graph)(void *graph, cuda_stream stream);

void calls_capture(crew *self, const trial *now, int calls) {
    cuda_result (*begin)(cuda_stream, int) = device_symbol("cuStreamBeginCapture_v2");
    cuda_result (*finish)(cuda_stream, cuda_graph *) = device_symbol("cuStreamEndCapture");
    cuda_result (*build)(void **, cuda_graph, uint64_t) =
        device_symbol("cuGraphInstantiateWithFlags");
    cuda_result (*destroy)(cuda_graph) = device_symbol("cuGraphDestroy");
    launch_graph = device_symbol("cuGraphLaunch");
    for (int rank = self->first; rank < self->end; rank++) {
        member *one = &self->members[rank];
        cuda_graph graph = NULL;
        CHECK_CUDA(begin(one->stream, 0));
        for (int i = 0; i < calls; i++)
            calls_queue(self, now, rank, rank + 1);
        CHECK_CUDA(finish(one->stream, &graph));
        CHECK_CUDA(build(&one->graph, graph, 0));
        CHECK_CUDA(destroy(graph));
    }
}

void calls_replay(const member *one) {
    CHECK_CUDA(launch_graph(one->graph, one->stream));
}

void calls_drop_graphs(crew *self) {
    cuda_result (*destroy)(void *) = device_symbol("cuGraphExecDestroy");
    for (int rank = self->first; rank < self->end; rank++) {
        CHECK_CUDA(destroy(self->members[rank].graph));
        self->members[rank].graph = NULL;
    }
}
