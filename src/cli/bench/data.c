/* A benchmark's call with its data: lays out the blocks, fills the input and checks the output. */
#include "cli/bench/data.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/bench/gpu.h"

static bool has(const bench_data *self, unsigned traits) {
    return self->call.collective->traits & traits;
}

size_t bench_count(const bench_request *request, int ranks, size_t bytes) {
    size_t blocks = request->collective->traits & HAS_BLOCKS ? (size_t)ranks : 1;
    return MAX(bytes / allfold_dtype_size(request->dtype) / blocks, (size_t)(bytes > 0));
}

exit_code data_open(bench_data *self, allfold_comm *comm, const bench_request *request,
                    size_t most) {
    bench_call *call = &self->call;
    *call = (bench_call){.collective = request->collective,
                         .comm = comm,
                         .rank = allfold_comm_rank(comm),
                         .size = allfold_comm_size(comm),
                         .root = request->root,
                         .dtype = request->dtype,
                         .op = request->op,
                         .options = ALLFOLD_CALL_INIT};
    self->values =
        (pattern){call->dtype, has(self, REDUCES) ? call->op : ALLFOLD_MAX, call->size, 0};
    call->counts = calloc((size_t)call->size, sizeof *call->counts);
    if (!call->counts)
        return cli_fail("out of memory");
    if (request->memory == BENCH_CUDA) {
        call->options.stream = gpu_stream();
        call->options.on_stream = 1;
    }
    data_set_count(self, most);
    return buffers_allocate(&self->memory, request->memory, request->buffers, self->bytes,
                            request->in_place);
}

void data_close(bench_data *self) {
    buffers_free(&self->memory);
    free(self->call.counts);
}

/* Variable counts are a half and three halves in turn, so that their mean is `count`. In an
 * all-to-all the turn starts at the rank, so that both directions of a pair agree. */
static size_t block_count(const bench_data *self, size_t count, int block) {
    const bench_call *call = &self->call;
    int turn = (block + (call->collective->id == ALLFOLD_ALLTOALLV ? call->rank : 0)) % call->size;
    if (!has(self, VARIES) || (turn ^ 1) == call->size)
        return count;
    return turn % 2 ? count + count / 2 : count - count / 2;
}

void data_set_count(bench_data *self, size_t count) {
    bench_call *call = &self->call;
    size_t element = allfold_dtype_size(call->dtype), own = 0;
    self->longest = 0;
    for (int block = 0; block < call->size; block++) {
        call->counts[block] = block_count(self, count, block);
        own += block < call->rank ? call->counts[block] * element : 0;
        self->longest = MAX(self->longest, call->counts[block]);
    }
    call->count = call->counts[call->rank];
    self->bytes = count * element * (has(self, HAS_BLOCKS) ? (size_t)call->size : 1);
    call->send = self->memory.send;
    call->recv = self->memory.recv;
    if (call->send && call->send == call->recv &&
        has(self, SENDS_BLOCKS) != has(self, RECEIVES_BLOCKS))
        *(has(self, SENDS_BLOCKS) ? &call->recv : &call->send) += own;
}

static size_t bytes_of(const bench_data *self, unsigned blocks) {
    return has(self, blocks) ? self->bytes
                             : self->call.count * allfold_dtype_size(self->call.dtype);
}

exit_code data_refresh(bench_data *self) {
    const bench_call *call = &self->call;
    self->values.seed++;
    if (!has(self, TO_ROOT) || call->rank == call->root) {
        memset(buffers_view(&self->memory, call->recv), 0xff, bytes_of(self, RECEIVES_BLOCKS));
        CLI_TRY(buffers_store(&self->memory, call->recv, bytes_of(self, RECEIVES_BLOCKS)));
    }
    if (has(self, FROM_ROOT) && call->rank != call->root)
        return EXIT_OK;
    char *next = buffers_view(&self->memory, call->send);
    for (int block = 0; block < (has(self, SENDS_BLOCKS) ? call->size : 1); block++) {
        size_t count = has(self, SENDS_BLOCKS) ? call->counts[block] : call->count;
        pattern_fill(&self->values, (origin){call->rank, call->rank + 1, block}, next, count);
        next += count * allfold_dtype_size(call->dtype);
    }
    return buffers_store(&self->memory, call->send, bytes_of(self, SENDS_BLOCKS));
}

exit_code data_count_wrong(const bench_data *self, uint64_t *wrong) {
    const bench_call *call = &self->call;
    CLI_TRY(buffers_load(&self->memory, call->recv, bytes_of(self, RECEIVES_BLOCKS)));
    const char *next = buffers_view(&self->memory, call->recv);
    *wrong = 0;
    for (int block = 0; block < (has(self, RECEIVES_BLOCKS) ? call->size : 1); block++) {
        size_t count = has(self, RECEIVES_BLOCKS) ? call->counts[block] : call->count;
        origin from = {.block = has(self, SENDS_BLOCKS) ? call->rank : 0};
        bench_call_sources(call, block, &from.first, &from.end);
        if (from.first < from.end)
            *wrong += pattern_count_wrong(&self->values, from, next, count);
        next += count * allfold_dtype_size(call->dtype);
    }
    return EXIT_OK;
}
