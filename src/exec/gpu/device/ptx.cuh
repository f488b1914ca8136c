/* All that device code needs beyond plain C++, so that the tests can also run it on a processor.
 *
 * The rest works for any blockDim.x, uses no warp-wide operation, and reaches shared memory through
 * block_memory alone. Words that another block, GPU or host may touch meanwhile go through these
 * functions. Their scope is the system's unless the name says otherwise. */
#ifndef ALLFOLD_EXEC_GPU_DEVICE_PTX_CUH
#define ALLFOLD_EXEC_GPU_DEVICE_PTX_CUH

#include <stdint.h>

#define DEVICE __device__ __forceinline__
#define DEVICE_APART __device__ __noinline__
#define KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
#define ARGUMENTS const __grid_constant__

/* The block's one T, which starts as garbage. */
template <class T> static DEVICE T &block_memory() {
    __shared__ T one;
    return one;
}

#define WORD_ACCESS(type, suffix, constraint)                                                      \
    static DEVICE type load_relaxed(const type *word) {                                            \
        type value;                                                                                \
        asm volatile("ld.relaxed.sys.global." suffix " %0, [%1];"                                  \
                     : "=" constraint(value)                                                       \
                     : "l"(word)                                                                   \
                     : "memory");                                                                  \
        return value;                                                                              \
    }                                                                                              \
    static DEVICE type load_acquire(const type *word) {                                            \
        type value;                                                                                \
        asm volatile("ld.acquire.sys.global." suffix " %0, [%1];"                                  \
                     : "=" constraint(value)                                                       \
                     : "l"(word)                                                                   \
                     : "memory");                                                                  \
        return value;                                                                              \
    }                                                                                              \
    static DEVICE void store_relaxed(type *word, type value) {                                     \
        asm volatile("st.relaxed.sys.global." suffix " [%0], %1;"                                  \
                     :                                                                             \
                     : "l"(word), constraint(value)                                                \
                     : "memory");                                                                  \
    }                                                                                              \
    /* After a __syncthreads it also publishes what the block's other threads have done. */        \
    static DEVICE void store_release(type *word, type value) {                                     \
        asm volatile("st.release.sys.global." suffix " [%0], %1;"                                  \
                     :                                                                             \
                     : "l"(word), constraint(value)                                                \
                     : "memory");                                                                  \
    }

WORD_ACCESS(uint32_t, "u32", "r")
WORD_ACCESS(uint64_t, "u64", "l")

/* Acquires and releases. */
static DEVICE void fence() {
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}

/* Counts among the blocks of one GPU, in its own memory, and acquires and releases among them. */
static DEVICE uint32_t add_on_gpu(uint32_t *word, uint32_t value) {
    uint32_t before;
    asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(word), "r"(value)
                 : "memory");
    return before;
}

/* Adds one, and orders nothing. */
static DEVICE uint32_t count_on_gpu(uint32_t *word) {
    return atomicAdd(word, 1U);
}

/* 16 aligned bytes of data that is used once, in any memory. */
static DEVICE uint4 load_packet(const void *from) {
    uint4 packet;
    asm volatile("ld.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(packet.x), "=r"(packet.y), "=r"(packet.z), "=r"(packet.w)
                 : "l"(from)
                 : "memory");
    return packet;
}

static DEVICE void store_packet(void *to, uint4 packet) {
    asm volatile("st.cg.v4.u32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(to), "r"(packet.x), "r"(packet.y), "r"(packet.z), "r"(packet.w)
                 : "memory");
}

/* Nanoseconds, in steps of up to some tens of microseconds. */
static DEVICE uint64_t time_now() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* Every loop that waits calls this once a pass, with 0 while it is impatient. */
static DEVICE void pause_for(unsigned nanoseconds) {
    if (nanoseconds > 0)
        __nanosleep(nanoseconds);
}

static DEVICE float f16_widen(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

static DEVICE uint16_t f16_round(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

#endif
