/* The embedded kernels, loaded once for each context. */
#include "exec/gpu/kernels.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/util.h"
#include "exec/gpu/seat.h"

#ifdef ALLFOLD_KERNEL_IMAGE
__asm__(".pushsection .rodata\n"
        ".balign 64\n"
        ".globl kernels_image\n"
        ".hidden kernels_image\n"
        "kernels_image:\n"
        ".incbin \"" ALLFOLD_KERNEL_IMAGE "\"\n"
        ".popsection");
extern const char kernels_image[];
#else
static const char kernels_image[] = ""; /* never loaded: cuda_start refuses */
#endif

/* A module stays as long as its context: unloading blocks as loading does. */
typedef struct module {
    uint64_t context_id;
    kernel kernels[KERNEL_COUNT];
    struct module *next;
} module;

static const char *const names[KERNEL_COUNT] = {[KERNEL_COLLECTIVE] = "allfold_collective_kernel",
                                                [KERNEL_SMALL] = "allfold_small_kernel",
                                                [KERNEL_MESSAGES] = "allfold_messages_kernel",
                                                [KERNEL_PROBE] = "allfold_probe_kernel"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static module *modules;

static allfold_status load(module *made, int device) {
    cuda_module image = NULL;
    int processors = 0;
    TRY(cuda_check(cuda.device_attribute(&processors, CUDA_DEVICE_MULTIPROCESSORS, device),
                   "count the GPU's multiprocessors"));
    TRY(cuda_check(cuda.module_load(&image, kernels_image), "load allfold's GPU kernels"));
    for (kernel_id id = 0; id < KERNEL_COUNT; id++) {
        kernel *one = &made->kernels[id];
        int blocks = 0;
        TRY(cuda_check(cuda.module_function(&one->function, image, names[id]),
                       "find a GPU kernel"));
        TRY(cuda_check(cuda.occupancy(&blocks, one->function, KERNEL_THREADS, 0),
                       "size a GPU kernel"));
        one->most_blocks = (unsigned)(MAX(blocks, 1) * processors);
    }
    return ALLFOLD_OK;
}

static allfold_status find_or_load(uint64_t context_id, int device, const kernel **by_id) {
    module *found = modules;
    while (found && found->context_id != context_id)
        found = found->next;
    if (!found) {
        module loaded = {.context_id = context_id, .next = modules};
        TRY(load(&loaded, device));
        found = malloc(sizeof *found);
        if (!found)
            return error_no_memory();
        *found = loaded;
        modules = found;
    }
    *by_id = found->kernels;
    return ALLFOLD_OK;
}

allfold_status kernels_find(uint64_t context_id, int device, const kernel **by_id) {
    pthread_mutex_lock(&lock);
    allfold_status status = find_or_load(context_id, device, by_id);
    pthread_mutex_unlock(&lock);
    return status;
}
