/* allfold and the CUDA driver, loaded at first use. */
#include "libraries.h"

#include <dlfcn.h>
#include <libgen.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct allfold_functions allfold;
struct cuda_functions cuda;
static failure allfold_outcome, cuda_outcome;

typedef struct row {
    const char *symbol;
    void *place;
} row;

#define ALLFOLD_ROW(name) {"allfold_" #name, &allfold.name},
#define CUDA_ROW(name, symbol, ...) {#symbol, &cuda.name},

static ncclResult_t fill(const char *file, const row *rows, ncclResult_t refusal) {
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    for (; rows->symbol; rows++) {
        void *function = library ? dlsym(library, rows->symbol) : NULL;
        if (!function)
            return FAIL(refusal, "allfold's NCCL layer needs %s: %s", file, dlerror());
        memcpy(rows->place, &function, sizeof function);
    }
    return ncclSuccess;
}

/* The one that was installed with this library, also if this one was found through a link. */
static void find_allfold(void) {
    static const row rows[] = {ALLFOLD_FUNCTIONS(ALLFOLD_ROW){"allfold_register", &allfold.enrol},
                               {0}};
    char own[PATH_MAX] = "", file[PATH_MAX + 32] = "liballfold.so.0";
    Dl_info found;
    if (dladdr(&allfold, &found) && realpath(found.dli_fname, own))
        snprintf(file, sizeof file, "%s/../../liballfold.so.0", dirname(own));
    failure_keep(&allfold_outcome, fill(file, rows, ncclSystemError));
}

static void find_cuda(void) {
    static const row rows[] = {CUDA_FUNCTIONS(CUDA_ROW){0}};
    if (!failure_keep(&cuda_outcome, fill("libcuda.so.1", rows, ncclUnhandledCudaError)))
        failure_keep(&cuda_outcome, cuda_check(cuda.init(0), "find a GPU"));
}

ncclResult_t load_allfold(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_allfold);
    TRY(failure_raise(&allfold_outcome));
    report_version();
    return ncclSuccess;
}

ncclResult_t load_cuda(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TRY(load_allfold());
    pthread_once(&once, find_cuda);
    return failure_raise(&cuda_outcome);
}

ncclResult_t cuda_check(int result, const char *action) {
    const char *reason = NULL;
    if (result == 0)
        return ncclSuccess;
    cuda.error_string(result, &reason);
    return FAIL(ncclUnhandledCudaError, "cannot %s: %s (CUDA error %d)", action,
                reason ? reason : "unknown error", result);
}

ncclResult_t cuda_enter(cuda_context context, int *mode) {
    TRY(cuda_check(cuda.context_push(context), "enter the communicator's CUDA context"));
    *mode = CUDA_CAPTURE_RELAXED;
    cuda.swap_capture_mode(mode);
    return ncclSuccess;
}

void cuda_leave(int mode) {
    cuda_context left = NULL;
    cuda.swap_capture_mode(&mode);
    cuda.context_pop(&left);
}
