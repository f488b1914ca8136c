/* A rank's buffers, seeded inputs and checked results. */
#include "program.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "reduce/reference.h"
#include "support/ranks.h"

static const allfold_dtype dtypes[] = {ALLFOLD_I8,  ALLFOLD_U8,   ALLFOLD_I32,    ALLFOLD_U32,
                                       ALLFOLD_I64, ALLFOLD_U64,  ALLFOLD_F16,    ALLFOLD_F32,
                                       ALLFOLD_F64, ALLFOLD_BF16, ALLFOLD_F8E4M3, ALLFOLD_F8E5M2};
static const allfold_op ops[] = {ALLFOLD_SUM, ALLFOLD_PROD, ALLFOLD_MAX, ALLFOLD_MIN, ALLFOLD_AVG};

void program_begin(void) {
    setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
    setenv("ALLFOLD_REPRODUCIBLE", "1", 1);
    setenv("ALLFOLD_TIMEOUT", "30s", 1);
}

actor actor_new(void) {
    return (actor){.stream = (cudaStream_t)stream_new(),
                   .in = buffer_new(PLAIN, BUFFER_BYTES),
                   .out = buffer_new(PLAIN, BUFFER_BYTES),
                   .scalar = buffer_new(PLAIN, 8)};
}

actor actor_on(actor self, ncclComm_t comm) {
    self.comm = comm;
    CHECK_NCCL(ncclCommUserRank(comm, &self.rank));
    CHECK_NCCL(ncclCommCount(comm, &self.size));
    return self;
}

void actor_finish(const actor *self) {
    stream_finish((cuda_stream)self->stream);
    CHECK_NCCL(await_ready(self->comm));
}

size_t type_bytes(ncclDataType_t type) {
    return (size_t)reference_types[dtypes[type]].element_bytes;
}

/* Reals lie near 1, so that every rank's part shows in a result, and most results are rounded. */
static char *input_of(span part, int rank) {
    size_t bytes = type_bytes(part.type);
    char *made = malloc(part.count * bytes + 1);
    CHECK(made);
    for (size_t i = 0; i < part.count; i++) {
        uint64_t state = (part.first + i) * MOST_RANKS + (size_t)rank, bits = test_random(&state);
        int top = 8 * ((int)bytes - 1);
        if (part.type >= ncclFloat16) {
            bool is_narrow = part.type == ncclFloat16 || bytes == 1;
            bits &= ~(UINT64_C(0x40) << top);
            bits |= (uint64_t)(is_narrow ? 0x38 : 0x3f) << top | UINT64_C(0xe0) << 48;
        }
        memcpy(made + i * bytes, &bits, bytes);
    }
    return made;
}

void put_input(void *to, span part, int rank) {
    char *input = input_of(part, rank);
    device_copy(to, input, part.count * type_bytes(part.type));
    free(input);
}

static void expect(const void *got, span part, char *wanted) {
    size_t bytes = type_bytes(part.type);
    char *seen = malloc(part.count * bytes + 1);
    CHECK(seen);
    device_copy(seen, got, part.count * bytes);
    for (size_t i = 0; i < part.count; i++) {
        unsigned long long values[2] = {0, 0};
        memcpy(&values[0], seen + i * bytes, bytes);
        memcpy(&values[1], wanted + i * bytes, bytes);
        CHECK_THAT(values[0] == values[1], "element %zu of %zu, of type %d, is %#llx and not %#llx",
                   i, part.count, part.type, values[0], values[1]);
    }
    free(seen);
    free(wanted);
}

void expect_input(const void *got, span part, int rank) {
    expect(got, part, input_of(part, rank));
}

static void combine(span part, allfold_op op, char **sources, int count, char *result) {
    static const bool partial[MOST_RANKS];
    reduce_args args = {.sources = (const void *const *)sources,
                        .partial = partial,
                        .count = part.count,
                        .source_count = count,
                        .ranks = count,
                        .final = true};
    reference_reduce(dtypes[part.type], op, &args, result);
}

void expect_reduced(const void *got, span part, ncclRedOp_t op, int size, size_t scalar_at) {
    char *inputs[MOST_RANKS] = {input_of(part, 0), input_of(part, 1), input_of(part, 2)};
    for (int rank = 0; rank < MOST_RANKS && scalar_at > 0; rank++) {
        span one = {part.type, scalar_at, 1};
        char *scalar = input_of(one, rank);
        for (size_t i = 0; i < part.count; i++) {
            char *at = inputs[rank] + i * type_bytes(part.type);
            combine(one, ALLFOLD_PROD, (char *[]){at, scalar}, 2, at);
        }
        free(scalar);
    }
    combine(part, ops[op], inputs, size, inputs[0]);
    expect(got, part, inputs[0]);
    free(inputs[1]);
    free(inputs[2]);
}

void check_allreduce(const actor *actors, int count) {
    static size_t uses;
    span part = {ncclFloat, count > 1 ? ++uses : 0, 300};
    for (const actor *each = actors; each < actors + count; each++) {
        put_input(each->in, part, each->rank);
        put_input(each->out, part, each->rank);
    }
    CHECK_NCCL(ncclGroupStart());
    for (const actor *each = actors; each < actors + count; each++)
        CHECK_NCCL(ncclAllReduce(each->in, each->out, part.count, part.type, ncclSum, each->comm,
                                 each->stream));
    CHECK_NCCL(ncclGroupEnd());
    for (const actor *each = actors; each < actors + count; each++) {
        actor_finish(each);
        expect_reduced(each->out, part, ncclSum, each->size, 0);
    }
}

static ncclResult_t await_other_than(ncclComm_t comm, ncclResult_t unwanted) {
    for (ncclResult_t state;; clock_sleep(MILLISECOND)) {
        CHECK_NCCL(ncclCommGetAsyncError(comm, &state));
        if (state != unwanted)
            return state;
    }
}

ncclResult_t await_ready(ncclComm_t comm) {
    return await_other_than(comm, ncclInProgress);
}

ncclResult_t await_failure(ncclComm_t comm) {
    return await_other_than(comm, ncclSuccess);
}

static struct {
    ncclUniqueId *id; /* shared */
    void (*body)(actor self);
    int size;
} launch;

static void be_rank(int rank) {
    ncclComm_t comm = NULL;
    device_open();
    if (rank == 0) {
        CHECK_NCCL(ncclGetUniqueId(launch.id));
        ranks_board->words[0] = 1;
    }
    ranks_await(0, 1);
    actor self = actor_new();
    CHECK_NCCL(ncclCommInitRank(&comm, launch.size, *launch.id, rank));
    self = actor_on(self, comm);
    CHECK(self.rank == rank && self.size == launch.size);
    launch.body(self);
}

void run_processes(int size, void (*body)(actor self)) {
    program_begin();
    launch.id =
        mmap(NULL, sizeof *launch.id, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(launch.id != MAP_FAILED);
    launch.body = body;
    launch.size = size;
    ranks_run(size, be_rank);
}
