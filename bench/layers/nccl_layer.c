/* Times calls through the NCCL layer and the same calls of allfold, in turns, on one GPU. */
#include <stdio.h>
#include <stdlib.h>

#include "nccl/program.h"

enum { MOST_BYTES = 16 << 20, ROUNDS = 21 };
#define TARGET 1.10

typedef struct side {
    actor ranks[2]; /* those of this process */
    allfold_comm *direct[2];
    int count;
} side;

static void through_nccl(const side *self, size_t count, bool is_exchange) {
    bool is_grouped = is_exchange || self->count > 1;
    if (is_grouped)
        ncclGroupStart();
    for (const actor *each = self->ranks; each < self->ranks + self->count; each++) {
        int peer = 1 - each->rank;
        CHECK_NCCL(is_exchange
                       ? ncclSend(each->in, count, ncclFloat, peer, each->comm, each->stream)
                       : ncclAllReduce(each->in, each->out, count, ncclFloat, ncclSum, each->comm,
                                       each->stream));
        if (is_exchange)
            CHECK_NCCL(ncclRecv(each->out, count, ncclFloat, peer, each->comm, each->stream));
    }
    if (is_grouped)
        CHECK_NCCL(ncclGroupEnd());
}

static void through_c(const side *self, size_t count, bool is_exchange) {
    bool is_grouped = is_exchange || self->count > 1;
    if (is_grouped)
        allfold_group_start();
    for (int i = 0; i < self->count; i++) {
        const actor *each = &self->ranks[i];
        allfold_call call = ALLFOLD_CALL_INIT;
        int peer = 1 - each->rank;
        call.stream = each->stream;
        call.on_stream = 1;
        CHECK_OK(is_exchange
                     ? allfold_send(self->direct[i], each->in, count, ALLFOLD_F32, peer, 0, &call)
                     : allfold_allreduce(self->direct[i], each->in, each->out, count, ALLFOLD_F32,
                                         ALLFOLD_SUM, &call));
        if (is_exchange)
            CHECK_OK(allfold_recv(self->direct[i], each->out, count, ALLFOLD_F32, peer, 0, &call));
    }
    if (is_grouped)
        CHECK_OK(allfold_group_end(NULL));
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Microseconds a call, back to back. The end of the output is spoiled before and checked after. */
static double time_batch(const side *self, size_t bytes, bool is_exchange, bool is_layer) {
    const size_t count = bytes / sizeof(float), tail = bytes - 256 * sizeof(float);
    const int calls = (int)device_scaled(bytes > 1 << 20 ? 8 : 40, 4);
    span part = {ncclFloat, 0, 256};
    for (const actor *each = self->ranks; each < self->ranks + self->count; each++) {
        put_input(each->in + tail, part, each->rank);
        put_input(each->out + tail, part, each->rank);
    }
    int64_t start = 0;
    for (int call = -1; call < calls; call++) {
        (is_layer ? through_nccl : through_c)(self, count, is_exchange);
        for (int i = 0; i < self->count && (call < 0 || call == calls - 1); i++)
            stream_finish((cuda_stream)self->ranks[i].stream);
        start = call < 0 ? clock_now() : start;
    }
    double taken = 1e6 * clock_seconds(clock_now() - start) / calls;
    for (const actor *each = self->ranks; each < self->ranks + self->count; each++)
        if (is_exchange)
            expect_input(each->out + tail, part, 1 - each->rank);
        else
            expect_reduced(each->out + tail, part, ncclSum, 2, 0);
    return taken;
}

static void time_row(const side *self, size_t bytes, bool is_exchange) {
    double times[2][ROUNDS];
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        bool is_layer = (turn + 1) / 2 % 2; /* each goes first as often */
        times[is_layer][turn / 2] = time_batch(self, bytes, is_exchange, is_layer);
    }
    for (int i = 0; i < 2; i++)
        qsort(times[i], ROUNDS, sizeof **times, compare);
    double direct = times[0][ROUNDS / 2], layer = times[1][ROUNDS / 2];
    if (self->ranks[0].rank == 0)
        printf("%-9s %6zu KiB: C %8.2f us, NCCL layer %8.2f us, ratio %.3f (target %.2f: %s)\n",
               is_exchange ? "sendrecv" : "allreduce", bytes >> 10, direct, layer, layer / direct,
               TARGET, layer <= TARGET * direct ? "met" : "missed");
}

static void time_all(side *self) {
    static const size_t sizes[] = {1 << 10, 64 << 10, 1 << 20, MOST_BYTES};
    if (device_is_emulated() && self->ranks[0].rank == 0)
        printf("The driver is emulated, so these times say little.\n");
    for (int i = 0; i < self->count; i++) {
        CHECK_NCCL(ncclMemAlloc((void **)&self->ranks[i].in, MOST_BYTES));
        CHECK_NCCL(ncclMemAlloc((void **)&self->ranks[i].out, MOST_BYTES));
    }
    for (size_t i = 0; i < device_scaled(4, 3); i++)
        time_row(self, sizes[i], false);
    /* Between processes on one GPU, a message takes the time of their turns on it. */
    if (self->count > 1)
        time_row(self, sizes[0], true);
    for (int i = 0; i < self->count; i++) {
        CHECK_NCCL(ncclCommDestroy(self->ranks[i].comm));
        allfold_comm_destroy(self->direct[i]);
    }
}

static void time_as_process(actor own) {
    side self = {.ranks = {own}, .count = 1};
    CHECK_OK(allfold_comm_create(NULL, &self.direct[0]));
    time_all(&self);
}

TEST(two_processes) {
    run_processes(2, time_as_process);
}

TEST(two_ranks_of_one_thread) {
    const int devices[] = {0, 0};
    side self = {.count = 2};
    ncclComm_t comms[2];
    program_begin();
    device_open();
    CHECK_NCCL(ncclCommInitAll(comms, 2, devices));
    CHECK_OK(allfold_comm_create_local(NULL, devices, 2, self.direct));
    for (int rank = 0; rank < 2; rank++)
        self.ranks[rank] = actor_on(actor_new(), comms[rank]);
    time_all(&self);
}
