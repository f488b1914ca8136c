/* NCCL's calls, as each process of a job makes them. */
#include <stdio.h>

#include "program.h"

enum { COUNT = 257 };

#define NOTE(...) snprintf(test_note, sizeof test_note, __VA_ARGS__)

static span block(ncclDataType_t type, int index) {
    return (span){type, (size_t)index * COUNT, COUNT};
}

static char *block_in(char *buffer, ncclDataType_t type, int index) {
    return buffer + (size_t)index * COUNT * type_bytes(type);
}

/* Rewrites both buffers, so that no earlier result can pass for the next. */
static void refill(const actor *self, ncclDataType_t type) {
    size_t count = (size_t)self->size * COUNT;
    put_input(self->in, (span){type, 0, count}, self->rank);
    put_input(self->out, (span){type, 9999, count}, self->rank);
}

static void play_reductions(const actor *self, ncclDataType_t type, ncclRedOp_t op,
                            size_t scalar_at, bool in_place) {
    ncclRedOp_t meant = scalar_at ? ncclSum : op;
    char *out = in_place ? self->in : self->out;
    int root = (int)type % self->size;
    refill(self, type);
    /* Blocks 0 and 1, in one group. */
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclAllReduce(self->in, out, COUNT, type, op, self->comm, self->stream));
    CHECK_NCCL(ncclReduce(block_in(self->in, type, 1),
                          self->rank == root ? block_in(out, type, 1) : NULL, COUNT, type, op, root,
                          self->comm, self->stream));
    CHECK_NCCL(ncclGroupEnd());
    actor_finish(self);
    expect_reduced(out, block(type, 0), meant, self->size, scalar_at);
    if (self->rank == root)
        expect_reduced(block_in(out, type, 1), block(type, 1), meant, self->size, scalar_at);
    else
        expect_input(block_in(self->in, type, 1), block(type, 1), self->rank);

    int other = (self->rank + 1) % self->size;
    refill(self, type);
    out = block_in(out, type, self->rank);
    CHECK_NCCL(ncclReduceScatter(self->in, out, COUNT, type, op, self->comm, self->stream));
    actor_finish(self);
    expect_reduced(out, block(type, self->rank), meant, self->size, scalar_at);
    expect_input(block_in(self->in, type, other), block(type, other), self->rank);
}

static void expect_from_all(const actor *self, char *got, ncclDataType_t type, int index) {
    actor_finish(self);
    for (int rank = 0; rank < self->size; rank++)
        expect_input(block_in(got, type, rank), block(type, index < 0 ? rank : index), rank);
}

static void play_copies(const actor *self, ncclDataType_t type, bool in_place) {
    char *out = in_place ? self->in : self->out, *own = block_in(self->in, type, self->rank);
    int root = self->size - 1;
    bool is_root = self->rank == root;
    refill(self, type);
    CHECK_NCCL(in_place ? ncclBcast(out, COUNT, type, root, self->comm, self->stream)
                        : ncclBroadcast(is_root ? self->in : NULL, out, COUNT, type, root,
                                        self->comm, self->stream));
    actor_finish(self);
    expect_input(out, block(type, 0), root);

    refill(self, type);
    CHECK_NCCL(ncclAllGather(own, out, COUNT, type, self->comm, self->stream));
    expect_from_all(self, out, type, -1);

    refill(self, type);
    CHECK_NCCL(ncclAlltoAll(self->in, out, COUNT, type, self->comm, self->stream));
    expect_from_all(self, out, type, self->rank);

    refill(self, type);
    CHECK_NCCL(ncclGather(own, is_root ? out : NULL, COUNT, type, root, self->comm, self->stream));
    actor_finish(self);
    if (is_root)
        expect_from_all(self, out, type, -1);

    refill(self, type);
    out = block_in(out, type, self->rank);
    CHECK_NCCL(
        ncclScatter(is_root ? self->in : NULL, out, COUNT, type, root, self->comm, self->stream));
    actor_finish(self);
    expect_input(out, block(type, self->rank), root);
}

/* Minimum and maximum tell signed types from unsigned ones. */
void play_collectives(actor self) {
    for (ncclDataType_t type = 0; type < ncclNumTypes; type++) {
        ncclRedOp_t op = type < ncclFloat16 ? ncclMax + type % 3 : type % ncclNumOps;
        NOTE("type %d, operation %d: ", type, op);
        play_reductions(&self, type, op, 0, type % 2);
    }
    for (int in_place = 0; in_place < 2; in_place++) {
        NOTE("copies, in place %d: ", in_place);
        play_copies(&self, in_place ? ncclBfloat16 : ncclInt64, in_place);
    }
    CHECK_NCCL(ncclAllReduce(NULL, NULL, 0, ncclFloat, ncclSum, self.comm, self.stream));
    NOTE("the default stream: ");
    self.stream = NULL;
    check_allreduce(&self, 1);
}

void play_messages(actor self) {
    NOTE("messages: ");
    refill(&self, ncclInt32);
    CHECK_NCCL(ncclGroupStart());
    for (int peer = 0; peer < self.size; peer++) {
        CHECK_NCCL(ncclGroupStart());
        CHECK_NCCL(ncclRecv(block_in(self.out, ncclInt32, peer), COUNT, ncclInt32, peer, self.comm,
                            self.stream));
        CHECK_NCCL(ncclSend(block_in(self.in, ncclInt32, peer), COUNT, ncclInt32, peer, self.comm,
                            self.stream));
        CHECK_NCCL(ncclGroupEnd());
    }
    CHECK_NCCL(ncclGroupEnd());
    expect_from_all(&self, self.out, ncclInt32, self.rank);

    span large = {ncclDouble, 5, BUFFER_BYTES / 32};
    put_input(self.in, large, self.rank);
    if (self.rank > 0)
        CHECK_NCCL(
            ncclRecv(self.in, large.count, large.type, self.rank - 1, self.comm, self.stream));
    if (self.rank + 1 < self.size)
        CHECK_NCCL(
            ncclSend(self.in, large.count, large.type, self.rank + 1, self.comm, self.stream));
    actor_finish(&self);
    expect_input(self.in, large, 0);
}

static ncclRedOp_t make_sum(const actor *self, ncclDataType_t type, size_t at, bool on_device) {
    ncclRedOp_t op = ncclSum;
    uint64_t value = 0;
    put_input(self->scalar, (span){type, at, 1}, self->rank);
    device_copy(&value, self->scalar, type_bytes(type));
    CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, on_device ? (void *)self->scalar : &value, type,
                                        on_device ? ncclScalarDevice : ncclScalarHostImmediate,
                                        self->comm));
    return op;
}

void play_premultiplied_sums(actor self) {
    for (ncclDataType_t type = 0; type < ncclNumTypes; type++) {
        NOTE("pre-multiplied sum of type %d: ", type);
        ncclRedOp_t op = make_sum(&self, type, 77, (type + (unsigned)self.rank) % 2);
        play_reductions(&self, type, op, 77, type / 2 % 2);
        CHECK_NCCL(ncclRedOpDestroy(op, self.comm));
    }
    NOTE("a scalar that is written after the call: ");
    span part = {ncclFloat, 0, 5000};
    ncclRedOp_t op = make_sum(&self, ncclFloat, 1, true);
    put_input(self.in, part, self.rank);
    stream_hold((cuda_stream)self.stream);
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclAllReduce(self.in, self.out, part.count, part.type, op, self.comm, self.stream));
    CHECK_NCCL(ncclRedOpDestroy(op, self.comm));
    CHECK_NCCL(ncclGroupEnd());
    put_input(self.scalar, (span){ncclFloat, 2, 1}, self.rank);
    stream_let_go();
    actor_finish(&self);
    expect_reduced(self.out, part, ncclSum, self.size, 2);
}

/* The first call's input is ready only when the other stream is, and only one is waited for. */
void play_streams_of_a_group(actor self) {
    const ncclDataType_t type = ncclInt32;
    cudaStream_t streams[] = {self.stream, (cudaStream_t)stream_new()};
    refill(&self, ncclInt8);
    stream_hold((cuda_stream)streams[1]);
    CHECK_NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        CHECK_NCCL(ncclAllReduce(block_in(self.in, type, i), block_in(self.out, type, i), COUNT,
                                 type, ncclSum, self.comm, streams[i]));
    CHECK_NCCL(ncclGroupEnd());
    clock_sleep(100 * MILLISECOND);
    put_input(self.in, (span){type, 0, 2 * (size_t)COUNT}, self.rank);
    stream_let_go();
    actor_finish(&self);
    expect_reduced(self.out, (span){type, 0, 2 * (size_t)COUNT}, ncclSum, self.size, 0);
}

void play_graphs(actor self) {
    const ncclDataType_t type = ncclHalf;
    int next = (self.rank + 1) % self.size, last = (self.rank + self.size - 1) % self.size;
    NOTE("a graph: ");
    ncclRedOp_t op = make_sum(&self, type, 1, true);
    replay_begin((cuda_stream)self.stream);
    CHECK_NCCL(ncclAllReduce(self.in, self.out, COUNT, type, ncclAvg, self.comm, self.stream));
    CHECK_NCCL(ncclReduceScatter(self.in, block_in(self.out, type, 1), COUNT, type, op, self.comm,
                                 self.stream));
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclSend(self.in, COUNT, type, next, self.comm, self.stream));
    CHECK_NCCL(ncclRecv(block_in(self.out, type, 2), COUNT, type, last, self.comm, self.stream));
    CHECK_NCCL(ncclGroupEnd());
    replay graph = replay_end((cuda_stream)self.stream);
    CHECK_NCCL(ncclRedOpDestroy(op, self.comm));
    for (size_t round = 2; round < 5; round++) {
        span first = {type, round, COUNT}, own = {type, round + (size_t)self.rank * COUNT, COUNT};
        put_input(self.in, (span){type, round, (size_t)self.size * COUNT}, self.rank);
        put_input(self.scalar, (span){type, round, 1}, self.rank);
        replay_launch(graph, (cuda_stream)self.stream);
        actor_finish(&self);
        expect_reduced(self.out, first, ncclAvg, self.size, 0);
        expect_reduced(block_in(self.out, type, 1), own, ncclSum, self.size, round);
        expect_input(block_in(self.out, type, 2), first, last);
    }
    replay_delete(graph);
}

void play_memory(actor self) {
    void *handle = NULL, *left_over = NULL;
    ncclWindow_t window = NULL;
    NOTE("registered memory: ");
    CHECK_NCCL(ncclMemAlloc((void **)&self.in, BUFFER_BYTES));
    CHECK_NCCL(
        ncclCommWindowRegister(self.comm, self.in, BUFFER_BYTES, &window, NCCL_WIN_COLL_SYMMETRIC));
    CHECK_NCCL(ncclCommRegister(self.comm, self.out, BUFFER_BYTES, &handle));
    CHECK_NCCL(ncclCommRegister(self.comm, self.out, BUFFER_BYTES, &left_over));
    CHECK(window && handle && handle != left_over);
    check_allreduce(&self, 1);
    CHECK_NCCL(ncclCommDeregister(self.comm, handle));
    CHECK_REFUSED(ncclCommDeregister(self.comm, handle), ncclInvalidUsage, "is not a handle");
    CHECK_NCCL(ncclCommWindowDeregister(self.comm, window));
    check_allreduce(&self, 1);
    CHECK_NCCL(ncclMemFree(self.in));
}

/* One rank errs, and the others never notice. */
void play_bad_arguments(actor self) {
    NOTE("bad arguments: ");
    if (self.rank == 1) {
        ncclComm_t comm = self.comm, part = NULL;
        cudaStream_t stream = self.stream;
        ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
        ncclRedOp_t op = make_sum(&self, ncclHalf, 1, false);
        CHECK_REFUSED(ncclAllReduce(self.in, self.out, 1, ncclFloat, op, comm, stream),
                      ncclInvalidArgument, "not an operation");
        CHECK_NCCL(ncclRedOpDestroy(op, comm));
        CHECK_REFUSED(ncclAllReduce(self.in, self.out, 1, ncclHalf, op, comm, stream),
                      ncclInvalidArgument, "not an operation");
        CHECK_RESULT(ncclRedOpDestroy(ncclSum, comm), ncclInvalidArgument);
        CHECK_REFUSED(ncclAllGather(self.in, NULL, 1, ncclFloat, comm, stream), ncclInvalidArgument,
                      "ncclAllGather on rank 1: a buffer is NULL");
        CHECK_REFUSED(ncclBcast(self.in, 1, ncclNumTypes, 0, comm, stream), ncclInvalidArgument,
                      "12 is not a data type");
        CHECK_REFUSED(ncclBcast(self.in, 1, ncclFloat, 0, NULL, stream), ncclInvalidArgument,
                      "not a communicator");
        CHECK_REFUSED(ncclCommSplit(comm, -2, 0, &part, NULL), ncclInvalidArgument,
                      "the color is -2");
        CHECK_REFUSED(ncclCommShrink(comm, (int[]){1}, 1, &part, NULL, 0), ncclInvalidArgument,
                      "cannot leave out rank 1");
        CHECK_REFUSED(ncclGroupEnd(), ncclInvalidUsage, "no open group");

        CHECK_NCCL(ncclGroupStart());
        CHECK_NCCL(ncclBcast(self.in, 1, ncclFloat, 0, comm, stream));
        CHECK_NCCL(ncclGroupStart());
        CHECK_RESULT(ncclSend(self.in, 1, ncclFloat, 7, comm, stream), ncclInvalidArgument);
        CHECK_NCCL(ncclGroupEnd());
        CHECK_REFUSED(ncclGroupEnd(), ncclInvalidArgument, "the peer is 7");

        CHECK_NCCL(ncclGroupStart());
        CHECK_NCCL(ncclBcast(self.in, 1, ncclFloat, 0, comm, stream));
        CHECK_REFUSED(ncclGroupSimulateEnd(&estimate), ncclInvalidUsage, "no estimate");
    }
    check_allreduce(&self, 1);
}
