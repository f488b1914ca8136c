/* Every kind of memory that a CUDA program passes. */
#include <pthread.h>
#include <stdlib.h>

#include "base/util.h"
#include "device.h"

typedef struct held {
    buffer_kind kind;
    char *buffer;
    cuda_address range; /* of segments */
    size_t segments, segment_bytes;
    struct held *next;
} held;

static held *all_held;
static pthread_mutex_t held_lock = PTHREAD_MUTEX_INITIALIZER;

const char *buffer_kind_name(buffer_kind kind) {
    static const char *const names[] = {
        "shared", "plain",      "pooled",    "managed",
        "pinned", "registered", "segmented", "segmented+registered"};
    return names[kind];
}

static bool is_registered(buffer_kind kind) {
    return kind == REGISTERED || kind == SEGMENTED_REGISTERED;
}

/* However small the buffer is, it starts in one segment and ends in another. */
static cuda_address map_segments(held *self, size_t bytes) {
    enum { IS_PINNED = 1, AS_DESCRIPTOR = 1, ON_DEVICE = 1, READ_WRITE = 3 };
    int device = 0;
    CHECK_CUDA(cuda.context_device(&device));
    _Alignas(8) const int properties[8] = {IS_PINNED, AS_DESCRIPTOR, ON_DEVICE, device};
    const int access[] = {ON_DEVICE, device, READ_WRITE};
    size_t each = 0;
    CHECK_CUDA(cuda.vmm_granularity(&each, properties, 0));
    each = round_up(MAX(bytes / 4, 1), each);
    size_t start = each - round_up(MIN(bytes, each) / 2 + 1, 256);
    self->segment_bytes = each;
    self->segments = divide_up(start + bytes, each);
    CHECK_CUDA(cuda.vmm_reserve(&self->range, self->segments * each, 0, 0, 0));
    for (size_t i = 0; i < self->segments; i++) {
        uint64_t handle = 0;
        CHECK_CUDA(cuda.vmm_create(&handle, each, properties, 0));
        CHECK_CUDA(cuda.vmm_map(self->range + i * each, each, 0, handle, 0));
        CHECK_CUDA(cuda.vmm_release(handle));
    }
    CHECK_CUDA(cuda.vmm_allow(self->range, self->segments * each, access, 1));
    return self->range + start;
}

static cuda_address take_from_pool(size_t bytes) {
    cuda_result (*take)(cuda_address *, size_t, cuda_stream) = device_symbol("cuMemAllocAsync");
    cuda_address address = 0;
    cuda_stream stream = NULL;
    CHECK_CUDA(cuda.stream_create(&stream, CUDA_STREAM_NON_BLOCKING));
    CHECK_CUDA(take(&address, bytes, stream));
    stream_finish(stream);
    CHECK_CUDA(cuda.stream_destroy(stream));
    return address;
}

static char *allocate(held *self, size_t bytes) {
    void *pointer = NULL;
    cuda_address address = 0;
    if (self->kind == SHARED) {
        CHECK_OK(allfold_alloc(bytes, ALLFOLD_CUDA, &pointer));
    } else if (self->kind == PINNED) {
        cuda_result (*take)(void **, size_t, unsigned) = device_symbol("cuMemHostAlloc");
        CHECK_CUDA(take(&pointer, bytes, CUDA_HOST_PORTABLE_MAPPED));
    } else if (self->kind == POOLED) {
        address = take_from_pool(bytes);
    } else if (self->kind == MANAGED) {
        cuda_result (*take)(cuda_address *, size_t, unsigned) = device_symbol("cuMemAllocManaged");
        CHECK_CUDA(take(&address, bytes, 1));
    } else if (self->kind >= SEGMENTED) {
        address = map_segments(self, bytes);
    } else {
        CHECK_CUDA(cuda.allocate(&address, bytes));
    }
    return pointer ? pointer : (char *)address;
}

char *buffer_new(buffer_kind kind, size_t bytes) {
    held *made = calloc(1, sizeof *made);
    CHECK(made);
    made->kind = kind;
    made->buffer = allocate(made, bytes);
    if (is_registered(kind))
        CHECK_OK(allfold_register(made->buffer, bytes));
    pthread_mutex_lock(&held_lock);
    made->next = all_held;
    all_held = made;
    pthread_mutex_unlock(&held_lock);
    return made->buffer;
}

static void release(held *self) {
    cuda_result (*unpin)(void *) = device_symbol("cuMemFreeHost");
    if (is_registered(self->kind))
        CHECK_OK(allfold_deregister(self->buffer));
    for (size_t i = 0; i < self->segments; i++)
        CHECK_CUDA(cuda.vmm_unmap(self->range + i * self->segment_bytes, self->segment_bytes));
    if (self->segments)
        CHECK_CUDA(cuda.vmm_unreserve(self->range, self->segments * self->segment_bytes));
    else if (self->kind == SHARED)
        allfold_free(self->buffer);
    else
        CHECK_CUDA(self->kind == PINNED ? unpin(self->buffer)
                                        : cuda.release((uintptr_t)self->buffer));
    free(self);
}

void buffer_delete(buffer_kind kind, void *buffer) {
    if (device_ranks_are_threads)
        return;
    pthread_mutex_lock(&held_lock);
    held **link = &all_held;
    while (*link && (*link)->buffer != buffer)
        link = &(*link)->next;
    held *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&held_lock);
    if (found && found->kind == kind) {
        release(found);
        return;
    }
    test_fail(__FILE__, __LINE__, "%p is no %s buffer", buffer, buffer_kind_name(kind));
}

void buffers_sweep(void) {
    while (all_held) {
        held *first = all_held;
        all_held = first->next;
        release(first);
    }
}
