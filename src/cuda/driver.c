/* Loads and initialises the CUDA driver. */
#include "cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/symbols.h"
#include "base/util.h"

_Static_assert(sizeof(cuda_memory_op) == 48, "the driver's layout");

#define NO_CUDA "CUDA memory cannot be used here: "

cuda_driver cuda;
static failure start_outcome;

static const symbol_row functions[] = {
#define CUDA_ROW(name, symbol, ...) {#symbol, &cuda.name},
    CUDA_FUNCTIONS(CUDA_ROW)
#undef CUDA_ROW
};

static const char *reason_for(cuda_result result) {
    const char *reason = NULL;
    return cuda.error_string(result, &reason) == CUDA_OK && reason ? reason : "unknown error";
}

void cuda_explain(cuda_result result, const char *action) {
    if (!ALLFOLD_HAS_KERNELS && cuda_is_bad_image(result)) {
        error_format(NO_CUDA "allfold was built without its GPU kernels; build it again with nvcc "
                             "on the PATH");
        return;
    }
    error_format("cannot %s: %s (CUDA error %d)", action, reason_for(result), result);
}

static allfold_status load(void) {
    void *library = dlopen(CUDA_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_set(ALLFOLD_ERR_UNSUPPORTED, NO_CUDA "no NVIDIA GPU driver was found (%s)",
                         dlerror());
    const char *absent = symbols_bind(library, functions, COUNT_OF(functions), COUNT_OF(functions));
    if (absent)
        return error_set(ALLFOLD_ERR_UNSUPPORTED,
                         NO_CUDA "the GPU driver lacks %s; install one for CUDA 12 or later",
                         absent);
    cuda_result result = cuda.init(0);
    if (result != CUDA_OK)
        return error_set(ALLFOLD_ERR_UNSUPPORTED,
                         NO_CUDA "the driver offers no GPU: %s (CUDA error %d)", reason_for(result),
                         result);
    return ALLFOLD_OK;
}

static void load_once(void) {
    failure_keep(&start_outcome, load());
}

allfold_status cuda_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return failure_raise(&start_outcome);
}
