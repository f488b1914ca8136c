/* Device memory whose pages and addresses are managed apart, and which is shared by descriptor. */
#include "cuda/vmm.h"

#include <fcntl.h>

#include "base/util.h"

enum { PINNED = 1, ON_DEVICE = 1, BY_DESCRIPTOR = 1, READ_AND_WRITE = 3, LEAST_GRANULE = 0 };

typedef struct page_properties {
    int type, handle_types;
    int location_type, device;
    uint64_t unused[2];
} page_properties;

typedef struct page_access {
    int location_type, device;
    int flags;
} page_access;

cuda_result vmm_reserve(size_t bytes, vmm_range *made) {
    cuda_address start = 0;
    cuda_result result = cuda.vmm_reserve(&start, bytes, 0, 0, 0);
    if (result == CUDA_OK)
        *made = (vmm_range){.start = start, .bytes = bytes};
    return result;
}

static cuda_result append(vmm_range *self, uint64_t pages, size_t bytes) {
    cuda_result result = cuda.vmm_map(self->start + self->mapped, bytes, 0, pages, 0);
    if (result == CUDA_OK)
        self->mapped += bytes;
    return result;
}

cuda_result vmm_allow(const vmm_range *self) {
    page_access wanted = {.location_type = ON_DEVICE, .flags = READ_AND_WRITE};
    cuda_result result = cuda.context_device(&wanted.device);
    return result == CUDA_OK ? cuda.vmm_allow(self->start, self->mapped, &wanted, 1) : result;
}

static cuda_result create_pages(size_t *bytes, uint64_t *pages) {
    page_properties wanted = {
        .type = PINNED, .handle_types = BY_DESCRIPTOR, .location_type = ON_DEVICE};
    size_t granule = 1;
    cuda_result result = cuda.context_device(&wanted.device);
    if (result == CUDA_OK)
        result = cuda.vmm_granularity(&granule, &wanted, LEAST_GRANULE);
    if (result != CUDA_OK)
        return result;
    if (*bytes > SIZE_MAX - granule)
        return CUDA_OUT_OF_MEMORY;
    *bytes = round_up(*bytes, granule);
    return cuda.vmm_create(pages, *bytes, &wanted, 0);
}

/* Here and in vmm_import the handle goes at once, since a mapping keeps its pages. */
cuda_result vmm_allocate(size_t bytes, vmm_range *made) {
    uint64_t pages = 0;
    vmm_range range = {0};
    cuda_result result = create_pages(&bytes, &pages);
    if (result != CUDA_OK)
        return result;
    result = vmm_reserve(bytes, &range);
    if (result == CUDA_OK)
        result = append(&range, pages, bytes);
    cuda.vmm_release(pages);
    if (result == CUDA_OK)
        result = vmm_allow(&range);
    if (result == CUDA_OK)
        *made = range;
    else
        vmm_free(&range);
    return result;
}

cuda_result vmm_import(vmm_range *self, int fd, size_t bytes) {
    uint64_t pages = 0;
    cuda_result result = cuda.vmm_import(&pages, (void *)(intptr_t)fd, BY_DESCRIPTOR);
    if (result != CUDA_OK)
        return result;
    result = append(self, pages, bytes);
    cuda.vmm_release(pages);
    return result;
}

void vmm_free(const vmm_range *self) {
    if (self->mapped)
        cuda.vmm_unmap(self->start, self->mapped);
    if (self->start)
        cuda.vmm_unreserve(self->start, self->bytes);
}

bool vmm_is_mapped(cuda_address at) {
    uint64_t pages = 0;
    return cuda.vmm_retain(&pages, (void *)at) == CUDA_OK && cuda.vmm_release(pages) == CUDA_OK;
}

cuda_result vmm_export(cuda_address at, int *fd) {
    uint64_t pages = 0;
    cuda_result result = cuda.vmm_retain(&pages, (void *)at);
    if (result != CUDA_OK)
        return result;
    result = cuda.vmm_export(fd, pages, BY_DESCRIPTOR, 0);
    cuda.vmm_release(pages);
    if (result == CUDA_OK)
        fcntl(*fd, F_SETFD, FD_CLOEXEC);
    return result;
}
