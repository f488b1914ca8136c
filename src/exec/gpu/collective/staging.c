/* A follower's side of a call: it arrives at its gate and waits there, and copies the buffers that
 * its leader does not map through its staging, one round at a time.
 *
 * The staging holds a round of the message, or of each block. It is used in place, but for an
 * all-to-all, whose output follows its input. With two buffers, the copies of one round overlap the
 * kernel of the next. */
#include "exec/gpu/collective/collective.h"

static const char *pointer_of(const task *work, allfold_buffer buffer) {
    return buffer == ALLFOLD_BUFFER_INPUT ? work->send : work->recv;
}

/* From the start of the staging. Data keeps its place within a packet, so that it is aligned like
 * the other ranks'. */
static size_t find_offset(const collectives *self, const task *work, const gpu_shape *of,
                          allfold_buffer buffer) {
    const collective_row *row = &collective_rows[work->signature.collective];
    const bool by_output = work->recv && (row->holds[1] != HOLDS_OWN_BLOCK || !work->send);
    const size_t skew = (uintptr_t)pointer_of(work, by_output) % PACKET_BYTES;
    size_t blocks = 0;
    if (row->holds[buffer] == HOLDS_OWN_BLOCK)
        blocks = (size_t)self->owner->comm.rank;
    else if (row->pattern == ALLFOLD_ALLTOALL && buffer == ALLFOLD_BUFFER_OUTPUT)
        blocks = (size_t)self->owner->comm.size;
    return skew + blocks * of->round_count * of->element_bytes;
}

void staging_place(const collectives *self, const task *work, const gpu_shape *of,
                   descriptor *part) {
    const site *place = self->site;
    for (allfold_buffer buffer = 0; buffer <= ALLFOLD_BUFFER_OUTPUT; buffer++)
        if (part->flags & PART_STAGES << buffer)
            part->addresses[buffer] =
                place->staging_at_leader + find_offset(self, work, of, buffer);
    if (place->staging_depth > 1)
        part->staging_stride = (uint32_t)(place->staging_bytes + STAGING_SPARE_BYTES);
}

typedef struct stager {
    const collectives *owner;
    const task *work;
    const gpu_shape *shape;
    const descriptor *part;
    batch *ops;
} stager;

static void copy_round(const stager *self, allfold_buffer buffer, size_t round) {
    const task *work = self->work;
    const collective_row *row = &collective_rows[work->signature.collective];
    const size_t size = (size_t)self->owner->owner->comm.size;
    const size_t element = self->shape->element_bytes, round_count = self->shape->round_count;
    if (!(self->part->flags & PART_STAGES << buffer))
        return;
    const cuda_address staging = self->owner->site->staging +
                                 round % 2 * self->part->staging_stride +
                                 find_offset(self->owner, work, self->shape, buffer);
    size_t slots = row->holds[buffer] == HOLDS_BLOCKS ? size : 1, together = 1;
    if (row->counts == COUNTS_EQUAL && round_count == work->count) {
        together = slots;
        slots = 1;
    }
    for (size_t slot = 0; slot < slots; slot++) {
        const extent block = row->counts == COUNTS_EQUAL
                                 ? (extent){slot * work->count, work->count}
                                 : self->owner->tables[buffer * size + slot];
        const size_t done = MIN(round * round_count, block.count);
        const size_t bytes = together * MIN(block.count - done, round_count) * element;
        const cuda_address own =
            (uintptr_t)pointer_of(work, buffer) + (block.first + done) * element;
        const cuda_address staged = staging + slot * round_count * element;
        if (buffer == ALLFOLD_BUFFER_INPUT)
            batch_copy(self->ops, staged, own, bytes);
        else
            batch_copy(self->ops, own, staged, bytes);
    }
}

void staging_follow(const collectives *self, const task *work, const gpu_shape *of,
                    const descriptor *part, uint32_t note, batch *ops) {
    const stager copies = {self, work, of, part, ops};
    const size_t rounds = part->flags & PART_STAGES_ANY ? part->rounds : 1;
    const size_t ahead = (size_t)self->site->staging_depth - 1;
    for (size_t round = 0; round < rounds + ahead; round++) {
        if (round < rounds)
            copy_round(&copies, ALLFOLD_BUFFER_INPUT, round);
        if (ahead && round > 0)
            crew_await_release(self, ops);
        if (round < rounds)
            crew_arrive(self, note, ops);
        if (!ahead)
            crew_await_release(self, ops);
        if (round >= ahead)
            copy_round(&copies, ALLFOLD_BUFFER_OUTPUT, round - ahead);
    }
}
