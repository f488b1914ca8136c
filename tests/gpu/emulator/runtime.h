/* What compiled device code and the driver offer each other. It stays clear of the C++ library, so
 * that the kernels compile quickly and see no name that nvcc would not give them. */
#ifndef ALLFOLD_TESTS_GPU_EMULATOR_RUNTIME_H
#define ALLFOLD_TESTS_GPU_EMULATOR_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

namespace emulator {

struct Kernel {
    const char *name;
    size_t parameter_bytes[4]; /* ends with 0 */
    void (*run)(const void *parameters);
};

/* Ends with a null name. */
extern const Kernel kernels[];

struct Index {
    unsigned x, y, z;
};

struct Place {
    Index thread, block, block_size, grid_size;
};

extern __thread Place place __attribute__((tls_model("initial-exec")));

/* The block's memory for `key`. */
void *shared_memory(const void *key, size_t bytes);

/* Waits for the block's threads, and returns how many of them voted. */
unsigned barrier(bool vote);

/* Stops the kernel and fails its context unless it may touch these aligned bytes. Returns what the
 * link does to a store. */
enum Fate { ARRIVES, IS_LOST, IS_GARBLED };
Fate touch(const void *address, size_t bytes, bool writes);

void pause();
uint64_t now();
[[noreturn]] void trap();

} // namespace emulator

#endif
