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

static void calls_queue(const crew *self, const trial *now, int first, int end) {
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

/* Not replay_launch, whose search for the symbol would be timed too. */
static cuda_result (*launch_graph)(void *runnable, cuda_stream stream);

void calls_capture(crew *self, const trial *now, int calls) {
    launch_graph = device_symbol("cuGraphLaunch");
    for (int rank = self->first; rank < self->end; rank++) {
        member *one = &self->members[rank];
        replay_begin(one->stream);
        for (int i = 0; i < calls; i++)
            calls_queue(self, now, rank, rank + 1);
        one->graph = replay_end(one->stream);
    }
}

void calls_repeat(const crew *self, const trial *now, int first, int end) {
    if (!self->members[first].graph.runnable) {
        calls_queue(self, now, first, end);
        return;
    }
    for (int rank = first; rank < end; rank++)
        CHECK_CUDA(launch_graph(self->members[rank].graph.runnable, self->members[rank].stream));
}

void calls_drop_graphs(crew *self) {
    for (int rank = self->first; rank < self->end; rank++) {
        replay_delete(self->members[rank].graph);
        self->members[rank].graph = (replay){0};
    }
}
