/* Takes the place of device/ptx.cuh and of nvcc's built-in names, on the processor. */
#ifndef ALLFOLD_EXEC_GPU_DEVICE_PTX_CUH
#define ALLFOLD_EXEC_GPU_DEVICE_PTX_CUH

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "runtime.h"

#define DEVICE inline
#define DEVICE_APART __attribute__((noinline, unused))
#define KERNEL(threads, blocks) static void
#define ARGUMENTS const

#define __device__
#define __host__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx (emulator::place.thread)
#define blockIdx (emulator::place.block)
#define blockDim (emulator::place.block_size)
#define gridDim (emulator::place.grid_size)

struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

struct alignas(8) uint2 {
    uint32_t x, y;
};

inline uint4 make_uint4(uint32_t x, uint32_t y, uint32_t z, uint32_t w) {
    return {x, y, z, w};
}

template <class T> T &block_memory() {
    static_assert(sizeof(T) <= 48 << 10, "a block has 48 KiB of static shared memory");
    static char key;
    return *static_cast<T *>(emulator::shared_memory(&key, sizeof(T)));
}

inline void __syncthreads() {
    emulator::barrier(false);
}

inline int __syncthreads_count(int vote) {
    return emulator::barrier(vote);
}

inline int __syncthreads_or(int vote) {
    return emulator::barrier(vote) > 0;
}

inline int __syncthreads_and(int vote) {
    return emulator::barrier(!vote) == 0;
}

[[noreturn]] inline void __trap() {
    emulator::trap();
}

/* ---- Words and packets ---- */

/* On the thread's stack, since a library that is loaded late has little thread-local room. */
struct Ordering {
    static constexpr unsigned MOST = 256;
    const void *loaded[MOST];
    unsigned loads;
    bool has_fenced;
};
static __thread Ordering *ordering __attribute__((tls_model("initial-exec")));

#ifdef __SANITIZE_THREAD__
/* The sanitizer does not model fences. So a thread's fence acquires the words that it last loaded,
 * and its stores release from then on, which also covers what it did after the fence. */
extern "C" void __tsan_acquire(void *address);

inline void note_load(const void *word) {
    for (unsigned i = 0; i < ordering->loads && i < Ordering::MOST; i++)
        if (ordering->loaded[i] == word)
            return;
    ordering->loaded[ordering->loads++ % Ordering::MOST] = word;
}

inline void fence() {
    for (unsigned i = 0; i < ordering->loads && i < Ordering::MOST; i++)
        __tsan_acquire(const_cast<void *>(ordering->loaded[i]));
    ordering->loads = 0;
    ordering->has_fenced = true;
}
#else
inline void note_load(const void *) {
}

inline void fence() {
    __atomic_thread_fence(__ATOMIC_ACQ_REL);
}
#endif

template <class T> void store_word(T *word, T value, bool releases) {
    if (emulator::touch(word, sizeof value, true) == emulator::IS_LOST)
        return;
    if (releases)
        __atomic_store_n(word, value, __ATOMIC_RELEASE);
    else
        __atomic_store_n(word, value, __ATOMIC_RELAXED);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it takes a type. */
#define WORD_ACCESS(type)                                                                          \
    inline type load_relaxed(const type *word) {                                                   \
        emulator::touch(word, sizeof *word, false);                                                \
        note_load(word);                                                                           \
        return __atomic_load_n(word, __ATOMIC_RELAXED);                                            \
    }                                                                                              \
    inline type load_acquire(const type *word) {                                                   \
        emulator::touch(word, sizeof *word, false);                                                \
        return __atomic_load_n(word, __ATOMIC_ACQUIRE);                                            \
    }                                                                                              \
    inline void store_relaxed(type *word, type value) {                                            \
        store_word(word, value, ordering->has_fenced);                                             \
    }                                                                                              \
    inline void store_release(type *word, type value) {                                            \
        store_word(word, value, true);                                                             \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

WORD_ACCESS(uint32_t)
WORD_ACCESS(uint64_t)

inline uint32_t count_on_gpu(uint32_t *word) {
    emulator::touch(word, sizeof *word, true);
    return __atomic_fetch_add(word, 1, __ATOMIC_RELAXED);
}

inline uint32_t add_on_gpu(uint32_t *word, uint32_t value) {
    emulator::touch(word, sizeof *word, true);
    return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
}

inline uint4 load_packet(const void *from) {
    emulator::touch(from, sizeof(uint4), false);
    return *static_cast<const uint4 *>(from);
}

inline void store_packet(void *to, uint4 packet) {
    const emulator::Fate fate = emulator::touch(to, sizeof packet, true);
    packet.y ^= fate == emulator::IS_GARBLED ? 0x100 : 0;
    if (fate != emulator::IS_LOST)
        *static_cast<uint4 *>(to) = packet;
}

inline uint64_t time_now() {
    return emulator::now();
}

inline void pause_for(unsigned) {
    emulator::pause();
}

/* ---- Numbers ---- */

template <class A, class B> auto min(A a, B b) -> decltype(a + b) {
    using Both = decltype(a + b);
    return Both(a) < Both(b) ? a : b;
}

template <class A, class B> auto max(A a, B b) -> decltype(a + b) {
    using Both = decltype(a + b);
    return Both(a) > Both(b) ? a : b;
}

template <class To, class From> To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

inline int32_t __float_as_int(float value) {
    return same_bits<int32_t>(value);
}

inline uint32_t __float_as_uint(float value) {
    return same_bits<uint32_t>(value);
}

inline float __uint_as_float(uint32_t bits) {
    return same_bits<float>(bits);
}

inline long long __double_as_longlong(double value) {
    return same_bits<long long>(value);
}

inline double __longlong_as_double(long long bits) {
    return same_bits<double>(bits);
}

inline uint32_t __float2uint_rn(float value) {
    return value >= 0x1p32F ? UINT32_MAX : value > 0 ? uint32_t(rintf(value)) : 0;
}

inline int __popc(uint32_t bits) {
    return __builtin_popcount(bits);
}

inline int __popcll(uint64_t bits) {
    return __builtin_popcountll(bits);
}

inline int __ffs(int bits) {
    return __builtin_ffs(bits);
}

inline int __ffsll(long long bits) {
    return __builtin_ffsll(bits);
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
    return (uint64_t(high) << 32 | low) >> shift % 32;
}

inline float f16_widen(uint16_t bits) {
    const uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float magnitude =
        exponent == 0
            ? float(fraction) * 0x1p-24F
            : __uint_as_float((exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
    return bits & 0x8000 ? -magnitude : magnitude;
}

inline uint16_t f16_round(float value) {
    const uint32_t sign = __float_as_uint(value) >> 16 & 0x8000;
    const float magnitude = fabsf(value);
    if (isnan(value))
        return 0x7fff;
    if (magnitude >= 65520)
        return sign | 0x7c00;
    if (magnitude < 0x1p-14F)
        return sign | __float2uint_rn(magnitude * 0x1p24F);
    const uint32_t bits = __float_as_uint(magnitude) - (112U << 23);
    return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

#endif
