/* Device memory whose pages and addresses are managed apart, and which is shared by descriptor. */
#ifndef ALLFOLD_CUDA_VMM_H
#define ALLFOLD_CUDA_VMM_H

#include "cuda/driver.h"

/* Reserved addresses, of which the first `mapped` bytes have pages. */
typedef struct vmm_range {
    cuda_address start;
    size_t bytes, mapped;
} vmm_range;

/* Exportable memory of the current context's GPU, which can use it at once. */
cuda_result vmm_allocate(size_t bytes, vmm_range *made);

cuda_result vmm_reserve(size_t bytes, vmm_range *made);

/* Maps the pages behind `fd` after those that the range has. The descriptor stays the caller's. */
cuda_result vmm_import(vmm_range *self, int fd, size_t bytes);

/* Lets the current context's GPU read and write the range. */
cuda_result vmm_allow(const vmm_range *self);

/* It may wait for streams. It needs no context: this memory outlives a device reset. */
void vmm_free(const vmm_range *self);

/* Whether the address lies in such memory, which may be the program's own. */
bool vmm_is_mapped(cuda_address at);

/* A new descriptor of all the pages that were mapped together with the address. */
cuda_result vmm_export(cuda_address at, int *fd);

#endif
