/* Ranges of a rank's heap that its own kernels and those of other ranks reach. */
#include "exec/gpu/site/pinned.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "memory/unpin.h"

static size_t with_count(size_t bytes) {
    return round_up(bytes + sizeof(uint32_t), (size_t)sysconf(_SC_PAGESIZE));
}

static uint32_t *guests_of(const heap_range *range) {
    return (uint32_t *)((char *)range->base + range->bytes) - 1;
}

void pinned_leave(heap_range *range) {
    if (!range->base)
        return;
    if (__atomic_fetch_sub(guests_of(range), 1, __ATOMIC_SEQ_CST) == 0)
        madvise(range->base, range->bytes, MADV_REMOVE);
    munmap(range->base, range->bytes);
    range->base = NULL;
}

static bool try_release(chore *release, bool in_context) {
    pinned *self = CONTAINER_OF(release, pinned, release);
    if (in_context && self->address) {
        if (!quiet_enter())
            return false;
        unpin(self->range.base);
        quiet_leave();
    }
    pinned_leave(&self->range);
    free(self);
    return true;
}

static allfold_status adopt(const context_ref *context, heap_range range, pinned **made) {
    pinned *self = malloc(sizeof *self);
    if (!self) {
        pinned_leave(&range);
        return error_no_memory();
    }
    *self = (pinned){.range = range, .release = {.attempt = try_release, .context = *context}};
    *made = self;
    return ALLFOLD_OK;
}

allfold_status pinned_create(const context_ref *context, size_t bytes, pinned **made) {
    heap_range range;
    TRY(heap_allocate(with_count(bytes), &range));
    return adopt(context, range, made);
}

allfold_status pinned_visit(const context_ref *context, int heap, uint64_t offset, size_t bytes,
                            pinned **made) {
    heap_range range = {.bytes = with_count(bytes), .offset = offset};
    TRY(heap_map(heap, offset, range.bytes, &range.base));
    __atomic_fetch_add(guests_of(&range), 1, __ATOMIC_SEQ_CST);
    return adopt(context, range, made);
}

allfold_status pinned_pin(pinned *self) {
    return context_pin(self->range.base, self->range.bytes, &self->address);
}

void pinned_destroy(pinned *self) {
    if (self)
        chores_add(&self->release);
}
