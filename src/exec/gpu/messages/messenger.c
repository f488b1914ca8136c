/* The life of what a rank keeps for its messages on CUDA memory. */
#include "exec/gpu/messages/messenger.h"

#include <stdlib.h>

enum { MOST_BLOCKS = 2 * PAIR_CHANNELS };

allfold_status messenger_pin(const messenger *self, size_t bytes, pinned **made) {
    TRY(pinned_create(&self->owner->place.context, bytes, made));
    return pinned_pin(*made);
}

static void clear_area(ring_area *self) {
    block_destroy(self->block);
    pinned_destroy(self->pages);
    *self = (ring_area){0};
}

void pair_clear(messenger *self, pair *with) {
    if (with->mine.block)
        self->device_bytes -= with->area_bytes;
    clear_area(&with->theirs);
    clear_area(&with->mine);
}

static void close_messenger(gpu_part *part) {
    messenger *self = CONTAINER_OF(part, messenger, part);
    relay_stop(self->relay);
    watch_detach(self->owner->comm.watch, &self->observer);
    vigil_release(self);
}

static void destroy(gpu_part *part) {
    messenger *self = CONTAINER_OF(part, messenger, part);
    relay_destroy(self->relay);
    for (int peer = 0; self->pairs && peer < self->owner->comm.size; peer++) {
        pair *with = self->pairs[peer];
        if (!with)
            continue;
        pair_clear(self, with);
        pinned_destroy(with->bell);
        pinned_destroy(with->page);
        free(with);
    }
    if (self->junction && context_try_enter(&self->owner->place.context)) {
        cuda.event_destroy(self->junction);
        context_leave();
    }
    pinned_destroy(self->bell);
    free(self->pairs);
    free(self);
}

/* The kernels of all the process's ranks may have to fit on one GPU, beside other work. */
static unsigned limit_blocks(const gpu *owner) {
    const member *members = job_members(owner->comm.job), *own = &members[owner->comm.rank];
    unsigned twins = 0, wished = (unsigned)owner->comm.settings->of[SETTING_GPU_BLOCKS].number;
    for (int rank = 0; rank < owner->comm.size; rank++)
        twins += members[rank].machine == own->machine && members[rank].pid == own->pid;
    unsigned fitting = owner->kernels[KERNEL_MESSAGES].most_blocks / (2 * MAX(twins, 1));
    return MAX(MIN(fitting, wished > 0 ? MIN(wished, MOST_BLOCKS) : MOST_BLOCKS), 1);
}

static allfold_status equip(messenger *self) {
    const gpu *owner = self->owner;
    int has_waits = 0;
    cuda.device_attribute(&has_waits, CUDA_DEVICE_HAS_64_BIT_OPS, owner->place.device);
    self->has_stream_waits = has_waits;
    self->most_blocks = limit_blocks(owner);
    self->pairs = calloc((size_t)owner->comm.size, sizeof(pair *));
    if (!self->pairs)
        return error_no_memory();
    TRY(messenger_pin(self, sizeof(doorbell), &self->bell));
    self->finished = self->bell->address + offsetof(doorbell, finished);
    return cuda_check(cuda.event_create(&self->junction, CUDA_EVENT_UNTIMED), "create an event");
}

allfold_status messenger_open(gpu *owner) {
    if (owner->messenger)
        return ALLFOLD_OK;
    TRY(gpu_open(owner));
    messenger *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    self->part = (gpu_part){.close = close_messenger, .destroy = destroy};
    self->owner = owner;
    gpu_visit visit;
    allfold_status status = gpu_enter(owner, &visit);
    if (status == ALLFOLD_OK) {
        status = equip(self);
        gpu_leave(&visit);
    }
    if (status != ALLFOLD_OK) {
        destroy(&self->part);
        return status;
    }
    vigil_start(self);
    gpu_add_part(owner, &self->part);
    owner->messenger = self;
    return ALLFOLD_OK;
}
