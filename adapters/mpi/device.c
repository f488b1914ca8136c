/* The little that the layer asks of the CUDA driver, once the program has loaded that. */
#include "device.h"

#include <dlfcn.h>
#include <pthread.h>

enum { POINTER_DEVICE_ORDINAL = 9 };

#define DRIVER_NAME "libcuda.so.1"

/* Each returns 0 for success. */
static struct {
    int (*get_context)(void **context);
    int (*get_device)(int *device);
    int (*describe)(unsigned count, const int *attributes, void **answers, const void *pointer);
    int (*retain_primary)(void **context, int device);
    int (*release_primary)(int device);
    int (*push)(void *context);
    int (*pop)(void **context);
    int (*copy)(void *to, const void *from, size_t bytes, void *stream);
    int (*synchronize)(void *stream);
} cuda;

static atomic_bool is_bound;

static void bind_driver(void) {
    void *driver = dlopen(DRIVER_NAME, RTLD_LAZY | RTLD_NOLOAD);
    is_bound = driver && (cuda.get_context = dlsym(driver, "cuCtxGetCurrent")) &&
               (cuda.get_device = dlsym(driver, "cuCtxGetDevice")) &&
               (cuda.describe = dlsym(driver, "cuPointerGetAttributes")) &&
               (cuda.retain_primary = dlsym(driver, "cuDevicePrimaryCtxRetain")) &&
               (cuda.release_primary = dlsym(driver, "cuDevicePrimaryCtxRelease_v2")) &&
               (cuda.push = dlsym(driver, "cuCtxPushCurrent_v2")) &&
               (cuda.pop = dlsym(driver, "cuCtxPopCurrent_v2")) &&
               (cuda.copy = dlsym(driver, "cuMemcpyAsync")) &&
               (cuda.synchronize = dlsym(driver, "cuStreamSynchronize"));
}

static bool has_driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!is_bound && dlopen(DRIVER_NAME, RTLD_LAZY | RTLD_NOLOAD))
        pthread_once(&once, bind_driver);
    return is_bound;
}

static void *current_context(void) {
    void *context = NULL;
    return has_driver() && cuda.get_context(&context) == 0 ? context : NULL;
}

bool device_has_context(void) {
    return current_context() != NULL;
}

static int device_of(const void *pointer) {
    int device = -1;
    return cuda.describe(1, &(int){POINTER_DEVICE_ORDINAL}, &(void *){&device}, pointer) == 0
               ? device
               : -1;
}

void *device_find_context(const void *pointer) {
    void *context = current_context();
    int device = -1;
    return context && cuda.get_device(&device) == 0 && device == device_of(pointer) ? context
                                                                                    : NULL;
}

static bool copy_now(void *to, const void *from, size_t bytes) {
    return cuda.copy(to, from, bytes, NULL) == 0 && cuda.synchronize(NULL) == 0;
}

bool device_copy(void *to, const void *from, size_t bytes, const void *on_device) {
    if (device_find_context(on_device))
        return copy_now(to, from, bytes);
    void *context = NULL;
    int device = is_bound ? device_of(on_device) : -1;
    if (device < 0 || cuda.retain_primary(&context, device) != 0)
        return false;
    bool is_copied = false;
    if (cuda.push(context) == 0) {
        is_copied = copy_now(to, from, bytes);
        cuda.pop(&context);
    }
    cuda.release_primary(device);
    return is_copied;
}
