/* Runs a collective on copies of its buffers, in which the blocks lie packed. */
#include "exec/gpu/mirror/errand.h"

/* One of a call's two buffers, and its copy. Zeros if it needs none. */
typedef struct side {
    cuda_address buffer;
    block_table table;
    size_t offset, bytes; /* of the copy, in the mirror */
} side;

static side describe(const gpu *owner, const task *work, const gpu_call *call,
                     allfold_buffer which) {
    const void *buffer = which == ALLFOLD_BUFFER_INPUT ? work->send : work->recv;
    if (!buffer || !errand_needs_copy(buffer))
        return (side){0};
    side found = {.buffer = (uintptr_t)buffer, .table = work->tables[which]};
    if (!found.table.counts)
        found.bytes = call->bytes[which];
    for (int rank = 0; found.table.counts && rank < owner->comm.size; rank++)
        found.bytes += found.table.counts[rank] * allfold_dtype_size(work->dtype);
    return found;
}

static void copy(batch *ops, allfold_buffer which, cuda_address given, cuda_address mirrored,
                 size_t bytes) {
    if (which == ALLFOLD_BUFFER_INPUT)
        batch_copy(ops, mirrored, given, bytes);
    else
        batch_copy(ops, given, mirrored, bytes);
}

/* Blocks that adjoin go in one copy. What lies between others is the caller's. */
static void copy_side(const gpu *owner, const errand *trip, const side *of, allfold_buffer which,
                      batch *ops) {
    size_t element = allfold_dtype_size(trip->task.task.dtype);
    size_t start = 0, bytes = of->table.offsets ? 0 : of->bytes;
    cuda_address mirrored = trip->address + of->offset;
    for (int rank = 0; of->table.offsets && rank < owner->comm.size; rank++) {
        size_t first = of->table.offsets[rank] * element;
        if (of->table.counts[rank] > 0 && first != start + bytes) {
            copy(ops, which, of->buffer + start, mirrored, bytes);
            mirrored += bytes;
            start = first;
            bytes = 0;
        }
        bytes += of->table.counts[rank] * element;
    }
    copy(ops, which, of->buffer + start, mirrored, bytes);
}

static allfold_status fill_in(const gpu *owner, errand *trip, const task *work, const side *in,
                              const side *out) {
    task *own = &trip->task.task;
    *own = *work;
    own->on_gpu = false;
    if (in->buffer) {
        own->send = trip->memory + in->offset;
        own->tables[ALLFOLD_BUFFER_INPUT].offsets = NULL;
    }
    if (out->buffer) {
        own->recv = trip->memory + out->offset;
        own->tables[ALLFOLD_BUFFER_OUTPUT].offsets = NULL;
    }
    if (own->signature.memory == ALLFOLD_MEMORY_AUTO)
        own->signature.memory = owner->is_mixed ? ALLFOLD_HOST : ALLFOLD_CUDA;
    allfold_status status = task_keep_tables(own, owner->comm.size, &trip->tables);
    if (status != ALLFOLD_OK)
        errand_free(trip);
    return status;
}

/* A call without blocks runs in place, which halves its memory. */
static allfold_status queue(gpu *owner, turn *now, const task *work, const gpu_call *call) {
    side in = describe(owner, work, call, ALLFOLD_BUFFER_INPUT);
    side out = describe(owner, work, call, ALLFOLD_BUFFER_OUTPUT);
    if (collective_has_blocks(&collective_rows[work->signature.collective]))
        out.offset = round_up(in.bytes, CACHE_LINE);
    errand *trip = NULL;
    TRY(errand_create(owner, now, ERRAND_TASK, MAX(in.bytes, out.offset + out.bytes), 0, &trip));
    TRY(fill_in(owner, trip, work, &in, &out));
    TRY(errand_start(trip));
    copy_side(owner, trip, &in, ALLFOLD_BUFFER_INPUT, &now->ops);
    errand_release(trip, &now->ops);
    errand_await(owner, ERRAND_TASK, &now->ops);
    copy_side(owner, trip, &out, ALLFOLD_BUFFER_OUTPUT, &now->ops);
    batch_write(&now->ops, seat_address_of(owner, ended), now->number);
    return ALLFOLD_OK;
}

allfold_status mirror_enqueue(gpu *owner, const task *work, const gpu_call *call,
                              uint32_t *number) {
    turn now;
    TRY(turn_begin(owner, &call->stream, work, &now));
    *number = now.number;
    return turn_end(owner, &now, queue(owner, &now, work, call));
}
