/* Fills inputs and checks outputs. An input repeats random whole numbers, whose sums are exact,
 * with a prime period: so the device fills it by copies, and the host checks it by comparing bytes.
 */
#include "crew.h"

enum { PERIOD = 8191 };

/* The sum of some ranks' inputs, from an element on. */
typedef struct source {
    int first, end;
    size_t offset;
} source;

static bool has_blocks(operation kind) {
    return kind == ALLGATHER || kind == REDUCE_SCATTER || kind == ALLTOALL;
}

size_t data_count(const trial *now) {
    size_t count = now->row->bytes / allfold_dtype_size(now->row->dtype);
    return has_blocks(now->operation) ? count / (size_t)now->row->team.ranks : count;
}

static int32_t input_at(const trial *now, int rank, size_t index) {
    int32_t half = now->row->dtype == ALLFOLD_BF16 ? 1 << 5 : 1 << 21;
    uint64_t bits = hash_mix((now->seed * MOST_RANKS + (uint64_t)rank) * PERIOD + index % PERIOD);
    return (int32_t)(bits & (uint64_t)(2 * half - 1)) - half;
}

/* A bf16 is the upper half of the f32. Returns the bytes. */
static size_t write_period(const trial *now, source from, char *period) {
    size_t element = allfold_dtype_size(now->row->dtype);
    for (size_t i = 0; i < PERIOD; i++) {
        int32_t sum = 0;
        for (int rank = from.first; rank < from.end; rank++)
            sum += input_at(now, rank, from.offset + i);
        float value = (float)sum;
        memcpy(period + i * element, (char *)&value + sizeof value - element, element);
    }
    return PERIOD * element;
}

void data_fill(const crew *self, const trial *now) {
    char period[PERIOD * sizeof(float)];
    size_t bytes = now->row->bytes;
    for (int rank = self->first; rank < self->end; rank++) {
        const member *one = &self->members[rank];
        char *input = one->inputs[now->row->is_unregistered];
        size_t done = write_period(now, (source){rank, rank + 1, 0}, period);
        device_copy(input, period, MIN(done, bytes));
        for (; done < bytes; done *= 2)
            CHECK_CUDA(cuda.stream_copy((uintptr_t)input + done, (uintptr_t)input,
                                        MIN(done, bytes - done), one->stream));
        CHECK_CUDA(cuda.stream_synchronize(one->stream));
    }
}

void data_spoil(const crew *self, const trial *now) {
    for (int rank = self->first; rank < self->end; rank++) {
        const member *one = &self->members[rank];
        CHECK_CUDA(cuda.stream_fill((uintptr_t)one->outputs[now->row->is_unregistered], 0xff,
                                    now->row->bytes, one->stream));
        CHECK_CUDA(cuda.stream_synchronize(one->stream));
    }
}

static source source_of(const trial *now, int rank, int block) {
    int ranks = now->row->team.ranks, before = (rank + ranks - now->shift) % ranks;
    size_t own = (size_t)rank * data_count(now);
    const source sources[] = {[ALLREDUCE] = {0, ranks, 0},
                              [ALLGATHER] = {block, block + 1, 0},
                              [REDUCE_SCATTER] = {0, ranks, own},
                              [ALLTOALL] = {block, block + 1, own},
                              [BROADCAST] = {0, 1, 0},
                              [SENDRECV] = {before, before + 1, 0}};
    return sources[now->operation];
}

/* The first byte that differs from the repeated period, or `bytes`. */
static size_t first_wrong(const char *got, size_t bytes, const char *period, size_t period_bytes) {
    for (size_t at = 0; at < bytes; at += period_bytes)
        if (memcmp(got + at, period, MIN(period_bytes, bytes - at)) != 0) {
            while (got[at] == period[at % period_bytes])
                at++;
            return at;
        }
    return bytes;
}

static void check_block(const crew *self, const trial *now, int rank, int block) {
    char period[PERIOD * sizeof(float)];
    size_t element = allfold_dtype_size(now->row->dtype), bytes = data_count(now) * element;
    size_t period_bytes = write_period(now, source_of(now, rank, block), period);
    size_t piece = self->window_bytes / period_bytes * period_bytes;
    const char *output = self->members[rank].outputs[now->row->is_unregistered];
    for (size_t at = 0; at < bytes; at += piece) {
        size_t length = MIN(piece, bytes - at);
        device_copy(self->window, output + (size_t)block * bytes + at, length);
        size_t wrong = first_wrong(self->window, length, period, period_bytes);
        if (wrong == length)
            continue;
        uint32_t got = 0, expected = 0;
        wrong -= wrong % element;
        memcpy(&got, self->window + wrong, element);
        memcpy(&expected, period + wrong % period_bytes, element);
        test_fail(__FILE__, __LINE__, "WRONG: rank %d, block %d, element %zu is %#x and not %#x",
                  rank, block, (at + wrong) / element, got, expected);
    }
}

void data_check(const crew *self, const trial *now) {
    bool gathers = now->operation == ALLGATHER || now->operation == ALLTOALL;
    for (int rank = self->first; rank < self->end; rank++)
        for (int block = 0; block < (gathers ? self->team.ranks : 1); block++)
            check_block(self, now, rank, block);
}
