/* The floor of all-reduce: a plain loop over buffers that all ranks map, with no checks and no way
 * to fail. The buffers lie in the memory file whose descriptor is COMPARE_FD.
 *
 * No one way is the fastest on every machine and at every rank count, so COMPARE_WAY chooses:
 *              waits for flags   one cache line     up to 1 KiB        more
 *   PLAIN      one by one        all read all       all read all       slices
 *   SWEPT      all at once       all read all       slices             slices, in huge pages
 *   STREAMED   all at once       through rank 0     through rank 0     the same, past the caches */
#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __AVX__
#include <immintrin.h>
#endif

#include "contender.h"

enum { PAGE = 4096, LINE_COUNT = 15, SMALL_COUNT = 256, BLOCK = 64 };

/* The first values share a cache line with the flag. */
typedef struct mailbox {
    _Alignas(128) atomic_uint call;
    float values[SMALL_COUNT];
} mailbox;

typedef struct header {
    _Alignas(128) atomic_uint barriers;
    mailbox mailboxes[2]; /* used in turn, which spares a closing barrier */
} header;

static enum { PLAIN, SWEPT, STREAMED } way;
static header *headers[MOST_RANKS];
static float *inputs[MOST_RANKS], *outputs[MOST_RANKS];

bool contender_allocate(seat *me) {
    /* The extra page keeps the buffers of different ranks from competing for the same cache sets.
     */
    size_t buffer = (me->most_bytes / PAGE + 2) * PAGE, share = PAGE + 2 * buffer;
    int fd = (int)number_from("COMPARE_FD", -1);
    if (ftruncate(fd, (off_t)(share * me->size)) != 0)
        give_up("COMPARE_FD", strerror(errno));
    char *base = mmap(NULL, share * me->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED)
        give_up("mmap", strerror(errno));
    way = number_from("COMPARE_WAY", PLAIN);
    if (way != PLAIN) /* where the system grants them to shared memory */
        madvise(base, share * me->size, MADV_HUGEPAGE);
    for (int rank = 0; rank < me->size; rank++, base += share) {
        headers[rank] = (header *)base;
        inputs[rank] = (float *)(base + PAGE);
        outputs[rank] = (float *)(base + PAGE + buffer);
    }
    me->input = inputs[me->rank];
    me->output = outputs[me->rank];
    return true;
}

void contender_start(const seat *me) {
    (void)me;
}

static void await(const seat *me, atomic_uint *counter, unsigned value) {
    while (atomic_load_explicit(counter, memory_order_acquire) < value)
        if (me->crowded)
            sched_yield();
}

/* Waits for the flag that lies where `own` does, in each other rank's header. No branch depends on
 * a single flag, so their cache misses overlap. */
static void sweep(const seat *me, const atomic_uint *own, unsigned value) {
    size_t offset = (const char *)own - (const char *)headers[me->rank];
    for (bool is_late = true; is_late;) {
        is_late = false;
        for (int rank = 0; rank < me->size; rank++) {
            atomic_uint *flag = (atomic_uint *)((char *)headers[rank] + offset);
            if (rank != me->rank)
                is_late |= atomic_load_explicit(flag, memory_order_acquire) < value;
        }
        if (is_late && me->crowded)
            sched_yield();
    }
}

void contender_barrier(const seat *me) {
    static unsigned barriers;
    atomic_store_explicit(&headers[me->rank]->barriers, ++barriers, memory_order_release);
    if (way != PLAIN) {
        sweep(me, &headers[me->rank]->barriers, barriers);
        return;
    }
    for (int rank = 0; rank < me->size; rank++)
        if (rank != me->rank)
            await(me, &headers[rank]->barriers, barriers);
}

static mailbox *mailbox_of(int rank, unsigned call) {
    return &headers[rank]->mailboxes[call % 2];
}

static void post(const seat *me, unsigned call, const float *values, size_t count) {
    mailbox *own = mailbox_of(me->rank, call);
    memcpy(own->values, values, count * sizeof(float));
    atomic_store_explicit(&own->call, call, memory_order_release);
}

static void sum_mailboxes(const seat *me, unsigned call, size_t count) {
    memcpy(me->output, me->input, count * sizeof(float));
    if (way != PLAIN)
        sweep(me, &mailbox_of(me->rank, call)->call, call);
    for (int rank = 0; rank < me->size; rank++) {
        if (rank == me->rank)
            continue;
        mailbox *other = mailbox_of(rank, call);
        await(me, &other->call, call);
        for (size_t i = 0; i < count; i++)
            me->output[i] += other->values[i];
    }
}

static void reduce_everything(const seat *me, unsigned call, size_t count) {
    post(me, call, me->input, count);
    sum_mailboxes(me, call, count);
}

/* Two hops, but 2(n - 1) mailboxes are read, where reduce_everything reads n(n - 1). */
static void reduce_through_root(const seat *me, unsigned call, size_t count) {
    if (me->rank == ROOT) {
        sum_mailboxes(me, call, count);
        post(me, call, me->output, count);
        return;
    }
    post(me, call, me->input, count);
    await(me, &mailbox_of(ROOT, call)->call, call);
    memcpy(me->output, mailbox_of(ROOT, call)->values, count * sizeof(float));
}

#ifdef __AVX512F__
typedef float vector __attribute__((vector_size(64), may_alias));
#define STREAM(to, value) _mm512_stream_ps((float *)(to), value)
#elif defined(__AVX__)
typedef float vector __attribute__((vector_size(32), may_alias));
#define STREAM(to, value) _mm256_stream_ps((float *)(to), value)
#else
typedef float vector __attribute__((vector_size(32), may_alias));
#define STREAM(to, value) (*(to) = (value))
#endif

/* A last block may run past the count, into the buffers' spare page. */
static inline void reduce_block(int size, size_t first, bool streams) {
    enum { VECTORS = BLOCK * sizeof(float) / sizeof(vector) };
    vector sums[VECTORS] = {0};
    for (int rank = 0; rank < size; rank++)
        for (int i = 0; i < VECTORS; i++)
            sums[i] += ((const vector *)(inputs[rank] + first))[i];
    for (int rank = 0; rank < size; rank++) {
        vector *out = (vector *)(outputs[rank] + first);
#pragma GCC unroll 8
        for (int i = 0; i < VECTORS; i++) {
            if (streams)
                STREAM(&out[i], sums[i]);
            else
                out[i] = sums[i];
        }
    }
}

static void reduce_slice(const seat *me, size_t count) {
    size_t blocks = (count + BLOCK - 1) / BLOCK, end = blocks * (me->rank + 1) / me->size;
    contender_barrier(me);
    for (size_t block = blocks * me->rank / me->size; block < end; block++)
        reduce_block(me->size, block * BLOCK, way == STREAMED);
    if (way == STREAMED) /* a release alone does not order such stores */
        atomic_thread_fence(memory_order_seq_cst);
    contender_barrier(me);
}

int64_t contender_latest(int64_t time) {
    (void)time;
    give_up("the bare loop", "it has only all-reduce");
}

void contender_call(const seat *me, const work *call) {
    static unsigned small_calls;
    if (call->count > (way == SWEPT ? LINE_COUNT : SMALL_COUNT))
        reduce_slice(me, call->count);
    else if (way == STREAMED)
        reduce_through_root(me, ++small_calls, call->count);
    else
        reduce_everything(me, ++small_calls, call->count);
}

void contender_finish(void) {
}
