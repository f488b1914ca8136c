/* CUDA memory, on whatever libcuda.so.1 is found. The MPI under test need not know CUDA, so the
 * library's own calls are made on host memory. */
#include <dlfcn.h>

#include "copies.h"

typedef enum placing { ALL_ON_DEVICE, ONE_ON_HOST, OUTPUTS_ON_HOST, PLACINGS } placing;

static void *driver;

#define CUDA(name, types, ...) CHECK(((int(*) types)dlsym(driver, #name))(__VA_ARGS__) == 0)

static void start_cuda(void) {
    void *context = NULL;
    CHECK(driver = dlopen("libcuda.so.1", RTLD_NOW));
    CUDA(cuInit, (unsigned), 0);
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    CUDA(cuCtxSetCurrent, (void *), context);
}

static void copy(void *to, const void *from, size_t bytes) {
    CUDA(cuMemcpyAsync, (void *, const void *, size_t, void *), to, from, bytes, NULL);
    CUDA(cuStreamSynchronize, (void *), NULL);
}

/* Those past the copies reduce. */
static void make_call(bool is_own, int kind, void *input, void *output, int count) {
    side in = {input, MPI_INT, count, {0}, {0}}, out = {output, MPI_INT, count, {0}, {0}};
    for (int peer = 0; peer < size; peer++) {
        in.counts[peer] = out.counts[peer] = count;
        in.places[peer] = out.places[peer] = (size - 1 - peer) * count;
    }
    MPI_Comm comm = MPI_COMM_WORLD;
    if (kind < COPY_KINDS)
        copy_call(is_own, kind, &in, &out, 1);
    else if (kind == COPY_KINDS)
        EITHER(is_own, Allreduce)(input, output, count, MPI_INT, MPI_BXOR, comm);
    else
        EITHER(is_own, Reduce_scatter_block)(MPI_IN_PLACE, output, count, MPI_INT, MPI_MAX, comm);
}

static void compare(int kind, int count, placing where, void *const *on_device) {
    size_t bytes = (size_t)count * size * sizeof(int);
    char *input = make_bytes(bytes, rank), *expected = make_bytes(bytes, rank + 50),
         *got = make_bytes(bytes, rank + 50);
    bool has_device = where != ONE_ON_HOST || rank != 0;
    bool has_output_there = has_device && where != OUTPUTS_ON_HOST;
    snprintf(note, sizeof note, "call %d of %d, placing %d", kind, count, where);
    copy(on_device[0], input, bytes);
    copy(on_device[1], got, bytes);
    make_call(false, kind, has_device ? on_device[0] : input, has_output_there ? on_device[1] : got,
              count);
    if (has_output_there)
        copy(got, on_device[1], bytes);
    make_call(true, kind, input, expected, count);
    CHECK(memcmp(got, expected, kind > COPY_KINDS ? count * sizeof(int) : bytes) == 0);
    free(got);
    free(expected);
    free(input);
}

SCENE(device) {
    enum { LARGE = 9000 };
    void *on_device[2];
    start_cuda();
    for (int i = 0; i < 2; i++)
        CUDA(cuMemAlloc_v2, (void **, size_t), &on_device[i], (size_t)LARGE * size * sizeof(int));
    for (int kind = 0; kind < COPY_KINDS + 2; kind++) {
        compare(kind, 5, ALL_ON_DEVICE, on_device);
        for (placing where = 0; where < PLACINGS; where++)
            compare(kind, LARGE, where, on_device);
    }
}
