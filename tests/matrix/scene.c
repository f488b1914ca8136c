/* One call of any collective. What each does is taken from allfold.h, not from the library's table.
 */
#include "matrix/scene.h"

#include <stdlib.h>

#include "base/util.h"
#include "matrix/values.h"
#include "support/harness.h"

enum { GUARD = 64, POISON = 0xa5 };

static const struct {
    bool blocks[2];    /* send or recv has a block for each rank */
    bool root_only[2]; /* the others ignore it */
    bool varies;
} kinds[] = {
    [ALLFOLD_BROADCAST] = {.root_only[SEND] = true},
    [ALLFOLD_REDUCE] = {.root_only[RECV] = true},
    [ALLFOLD_ALLGATHER] = {.blocks[RECV] = true},
    [ALLFOLD_REDUCE_SCATTER] = {.blocks[SEND] = true},
    [ALLFOLD_ALLTOALL] = {.blocks = {true, true}},
    [ALLFOLD_GATHER] = {.blocks[RECV] = true, .root_only[RECV] = true},
    [ALLFOLD_SCATTER] = {.blocks[SEND] = true, .root_only[SEND] = true},
    [ALLFOLD_ALLGATHERV] = {.blocks[RECV] = true, .varies = true},
    [ALLFOLD_REDUCE_SCATTERV] = {.blocks[SEND] = true, .varies = true},
    [ALLFOLD_ALLTOALLV] = {.blocks = {true, true}, .varies = true},
    [ALLFOLD_GATHERV] = {.blocks[RECV] = true, .root_only[RECV] = true, .varies = true},
    [ALLFOLD_SCATTERV] = {.blocks[SEND] = true, .root_only[SEND] = true, .varies = true},
};

static uint32_t draw_set(uint64_t *state) {
    uint64_t bits = test_random(state);
    return bits % 3 == 0 ? 0 : bits % 3 == 1 ? UINT32_MAX : (uint32_t)(bits >> 32);
}

void scene_vary(scene *self, int size, uint64_t *state) {
    self->seed = test_random(state);
    self->root = (int)(test_random(state) % (uint64_t)size);
    self->in_place = draw_set(state);
    self->shared[SEND] = draw_set(state);
    self->shared[RECV] = test_random(state) % 4 ? self->shared[SEND] : draw_set(state);
    self->shuffled = draw_set(state);
    self->blank = draw_set(state);
    self->askew = draw_set(state) & (uint32_t)test_random(state);
    self->requested = test_random(state) % 2 ? draw_set(state) : 0;
}

static bool is_in(const stage *self, uint32_t set) {
    return set >> self->rank & 1;
}

/* The elements of a block. At times one rank has none at all. */
static size_t length_of(const stage *self, int from, int to) {
    const scene *it = &self->scene;
    size_t group = values_group(it->op);
    if (!kinds[it->collective].varies || it->count == 0)
        return it->count * group;
    if (it->collective != ALLFOLD_ALLTOALLV)
        from = to = kinds[it->collective].blocks[SEND] ? to : from;
    int idle = (int)(it->seed % (uint64_t)(4 * self->size));
    int pair = it->in_place && from > to ? to * self->size + from : from * self->size + to;
    uint64_t bits = hash_mix(it->seed - (uint64_t)pair);
    if (from == idle || to == idle || bits % 5 == 0)
        return 0;
    return (bits % 5 == 1 ? it->count : 1 + (bits >> 8) % it->count) * group;
}

/* Returns the elements that the buffer spans. */
static size_t lay_out(stage *self, int which) {
    const scene *it = &self->scene;
    stage_side *side = &self->sides[which];
    bool shuffles = kinds[it->collective].varies && kinds[it->collective].blocks[which] &&
                    is_in(self, it->shuffled);
    uint64_t state = it->seed + (uint64_t)(self->rank * 1000 + (it->in_place ? 0 : which * 500));
    int order[MOST_SCENE_RANKS] = {0};
    side->blocks = kinds[it->collective].blocks[which] ? self->size : 1;
    side->ignored = kinds[it->collective].root_only[which] && self->rank != it->root;
    for (int i = 0; i < side->blocks; i++) {
        int other = shuffles ? (int)(test_random(&state) % (uint64_t)(i + 1)) : i;
        order[i] = order[other];
        order[other] = i;
    }
    size_t end = 0;
    for (int i = 0; i < side->blocks; i++) {
        int block = order[i], peer = side->blocks > 1 ? block : self->rank;
        side->counts[block] =
            which == SEND ? length_of(self, self->rank, peer) : length_of(self, peer, self->rank);
        side->offsets[block] = end + (shuffles ? test_random(&state) % 4 : 0);
        end = side->offsets[block] + side->counts[block];
    }
    return end;
}

static char *take(stage_side *side, int pool, size_t bytes) {
    if (side->pools[pool].bytes < bytes) {
        void *fresh = NULL;
        (pool == 1 ? allfold_free : free)(side->pools[pool].start);
        if (pool == 1)
            CHECK_OK(allfold_alloc(2 * bytes, ALLFOLD_HOST, &fresh));
        else
            CHECK(fresh = malloc(2 * bytes));
        side->pools[pool].start = fresh;
        side->pools[pool].bytes = 2 * bytes;
    }
    return side->pools[pool].start;
}

static void allocate(stage *self, int which, size_t bytes) {
    stage_side *side = &self->sides[which];
    side->bytes = GUARD + bytes + GUARD;
    side->memory =
        take(side, !self->on_device && is_in(self, self->scene.shared[which]), side->bytes);
    side->wanted = take(side, 2, side->bytes);
    side->buffer = side->memory + GUARD - is_in(self, self->scene.askew);
    memset(side->memory, POISON, side->bytes);
}

static void expect_block(const stage *self, int block, char *to) {
    const scene *it = &self->scene;
    size_t count = self->sides[RECV].counts[block];
    int for_me = kinds[it->collective].blocks[SEND] ? self->rank : 0;
    switch (it->collective) {
    case ALLFOLD_ALLREDUCE:
    case ALLFOLD_REDUCE:
    case ALLFOLD_REDUCE_SCATTER:
    case ALLFOLD_REDUCE_SCATTERV:
        values_combined(it, self->size, for_me, count, to);
        break;
    case ALLFOLD_SCAN:
        values_combined(it, self->rank + 1, 0, count, to);
        break;
    case ALLFOLD_EXSCAN:
        if (self->rank > 0)
            values_combined(it, self->rank, 0, count, to);
        break;
    default:
        values_input(it, kinds[it->collective].root_only[SEND] ? it->root : block, for_me, count,
                     to);
    }
}

void stage_set(stage *self, allfold_comm *comm, const scene *wanted) {
    self->comm = comm;
    self->rank = allfold_comm_rank(comm);
    self->size = allfold_comm_size(comm);
    self->scene = *wanted;
    self->request = NULL;
    CHECK(self->size <= MOST_SCENE_RANKS);
    if (wanted->collective == ALLFOLD_BARRIER)
        self->scene.count = 0;
    stage_side *send = &self->sides[SEND], *recv = &self->sides[RECV], *outer = recv;
    size_t width = allfold_dtype_size(wanted->dtype);
    size_t spans[] = {lay_out(self, SEND) * width, lay_out(self, RECV) * width};
    const bool *blocks = kinds[wanted->collective].blocks;
    int larger = blocks[SEND] && !blocks[RECV] ? SEND : RECV;
    allocate(self, larger, spans[larger]);
    allocate(self, !larger, is_in(self, wanted->in_place) ? 0 : spans[!larger]);
    if (is_in(self, wanted->in_place)) {
        outer = &self->sides[larger];
        size_t own = blocks[SEND] == blocks[RECV] ? 0 : outer->offsets[self->rank];
        self->sides[!larger].buffer = outer->buffer + own * width;
    }
    for (int block = 0; !send->ignored && block < send->blocks; block++)
        values_input(wanted, self->rank, block, send->counts[block],
                     send->buffer + send->offsets[block] * width);
    memcpy(send->wanted, send->memory, send->bytes);
    memcpy(recv->wanted, recv->memory, recv->bytes);
    for (int block = 0; !recv->ignored && block < recv->blocks; block++)
        expect_block(self, block,
                     outer->wanted + (recv->buffer - outer->memory) + recv->offsets[block] * width);
}

typedef struct arguments {
    void *buffer;
    size_t count;
    const size_t *counts, *offsets;
} arguments;

static allfold_status dispatch(allfold_comm *comm, const scene *it, arguments in, arguments out,
                               const allfold_call *call) {
    const void *send = in.buffer;
    void *recv = out.buffer;
    switch (it->collective) {
    case ALLFOLD_BARRIER:
        return allfold_barrier(comm, call);
    case ALLFOLD_ALLREDUCE:
        return allfold_allreduce(comm, send, recv, in.count, it->dtype, it->op, call);
    case ALLFOLD_BROADCAST:
        return allfold_broadcast(comm, send, recv, in.count, it->dtype, it->root, call);
    case ALLFOLD_REDUCE:
        return allfold_reduce(comm, send, recv, in.count, it->dtype, it->op, it->root, call);
    case ALLFOLD_ALLGATHER:
        return allfold_allgather(comm, send, recv, in.count, it->dtype, call);
    case ALLFOLD_REDUCE_SCATTER:
        return allfold_reduce_scatter(comm, send, recv, in.count, it->dtype, it->op, call);
    case ALLFOLD_ALLTOALL:
        return allfold_alltoall(comm, send, recv, in.count, it->dtype, call);
    case ALLFOLD_GATHER:
        return allfold_gather(comm, send, recv, in.count, it->dtype, it->root, call);
    case ALLFOLD_SCATTER:
        return allfold_scatter(comm, send, recv, in.count, it->dtype, it->root, call);
    case ALLFOLD_SCAN:
        return allfold_scan(comm, send, recv, in.count, it->dtype, it->op, call);
    case ALLFOLD_EXSCAN:
        return allfold_exscan(comm, send, recv, in.count, it->dtype, it->op, call);
    case ALLFOLD_ALLGATHERV:
        return allfold_allgatherv(comm, send, recv, out.counts, out.offsets, it->dtype, call);
    case ALLFOLD_REDUCE_SCATTERV:
        return allfold_reduce_scatterv(comm, send, recv, in.counts, in.offsets, it->dtype, it->op,
                                       call);
    case ALLFOLD_ALLTOALLV:
        return allfold_alltoallv(comm, send, in.counts, in.offsets, recv, out.counts, out.offsets,
                                 it->dtype, call);
    case ALLFOLD_GATHERV:
        return allfold_gatherv(comm, send, in.count, recv, out.counts, out.offsets, it->dtype,
                               it->root, call);
    case ALLFOLD_SCATTERV:
        return allfold_scatterv(comm, send, in.counts, in.offsets, recv, out.count, it->dtype,
                                it->root, call);
    }
    test_fail(__FILE__, __LINE__, "there is no scene for collective %d", (int)it->collective);
}

static char *given_buffer(const stage *self, int which) {
    char *buffer = self->sides[which].buffer;
    const stage_side *holder = &self->sides[which];
    if (!ranges_overlap(buffer, 1, holder->memory, holder->bytes))
        holder = &self->sides[!which];
    return self->on_device ? holder->twin + (buffer - holder->memory) : buffer;
}

/* The call gets copies of its arrays and its scale, which are spoilt as soon as it returns. */
allfold_status stage_call(stage *self) {
    static _Thread_local struct {
        size_t counts[2][MOST_SCENE_RANKS], offsets[2][MOST_SCENE_RANKS];
        double scale;
    } lent;
    const scene *it = &self->scene;
    arguments given[2];
    for (int which = SEND; which <= RECV; which++) {
        const stage_side *side = &self->sides[which];
        given[which] = (arguments){.count = side->counts[0]};
        if (side->ignored && is_in(self, it->blank))
            continue;
        given[which].buffer = given_buffer(self, which);
        given[which].counts = memcpy(lent.counts[which], side->counts, sizeof side->counts);
        if (is_in(self, it->shuffled))
            given[which].offsets = memcpy(lent.offsets[which], side->offsets, sizeof side->offsets);
    }
    lent.scale = it->scale;
    allfold_call call = self->on_device ? *self->on_device : (allfold_call)ALLFOLD_CALL_INIT;
    call.algorithm = it->algorithm;
    call.scale = it->scale != 0 ? &lent.scale : NULL;
    call.request = is_in(self, it->requested) ? &self->request : NULL;
    bool plain = !call.algorithm && !call.scale && !call.request && !self->on_device;
    allfold_status status =
        dispatch(self->comm, it, given[SEND], given[RECV], plain ? NULL : &call);
    memset(&lent, POISON, sizeof lent);
    return status;
}

static text describe(const stage *self) {
    const scene *it = &self->scene;
    uint32_t all = UINT32_MAX >> (32 - self->size);
    text words = {0};
    text_add(&words, "%s by %s at %d ranks, %zu x %s, %s, root %d, scale %g",
             allfold_collective_name(it->collective), it->algorithm ? it->algorithm : "auto",
             self->size, it->count, allfold_dtype_name(it->dtype), allfold_op_name(it->op),
             it->root, it->scale);
    text_add(&words,
             " (in place %x, shared %x and %x, shuffled %x, blank %x, askew %x, requested %x)%s",
             it->in_place & all, it->shared[SEND] & all, it->shared[RECV] & all, it->shuffled & all,
             it->blank & all, it->askew & all, it->requested & all, self->remark.chars);
    return words;
}

static _Noreturn void tell_difference(const stage *self, int which) {
    const stage_side *side = &self->sides[which];
    size_t width = allfold_dtype_size(self->scene.dtype), first = SIZE_MAX, last = 0, wrong = 0;
    for (size_t at = 0; at < side->bytes; at++) {
        if (side->memory[at] != side->wanted[at]) {
            first = MIN(first, at);
            last = at;
            wrong++;
        }
    }
    size_t start = GUARD - is_in(self, self->scene.askew);
    text words = describe(self);
    text_add(&words, ": %zu of the %zu bytes of %s are wrong, from %td to %td, first ", wrong,
             side->bytes - GUARD - GUARD, which == SEND ? "send" : "recv",
             (ptrdiff_t)(first - start), (ptrdiff_t)(last - start));
    int block = 0;
    while (block < side->blocks &&
           (first - start) / width - side->offsets[block] >= side->counts[block])
        block++;
    if (block < side->blocks)
        text_add(&words, "at element %zu of %zu in block %d:",
                 (first - start) / width - side->offsets[block], side->counts[block], block);
    else
        text_add(&words, "outside the blocks:");
    for (size_t at = first; at < MIN(first + 8, side->bytes); at++)
        text_add(&words, " %02x", (uint8_t)side->memory[at]);
    text_add(&words, " should be");
    for (size_t at = first; at < MIN(first + 8, side->bytes); at++)
        text_add(&words, " %02x", (uint8_t)side->wanted[at]);
    test_fail(__FILE__, __LINE__, "%s", words.chars);
}

void stage_check(stage *self, allfold_status status) {
    if (status == ALLFOLD_OK && self->request)
        status = allfold_request_wait(self->request);
    CHECK_THAT(status == ALLFOLD_OK, "%s: %s: %s", describe(self).chars,
               allfold_status_name(status), allfold_last_error());
    for (int which = SEND; which <= RECV; which++)
        if (memcmp(self->sides[which].memory, self->sides[which].wanted, self->sides[which].bytes))
            tell_difference(self, which);
}

void stage_play(stage *self, allfold_comm *comm, const scene *wanted) {
    stage_set(self, comm, wanted);
    stage_check(self, stage_call(self));
}

void stage_free(stage *self) {
    for (int which = SEND; which <= RECV; which++)
        for (int pool = 0; pool < 3; pool++)
            (pool == 1 ? allfold_free : free)(self->sides[which].pools[pool].start);
    *self = (stage){0};
}
