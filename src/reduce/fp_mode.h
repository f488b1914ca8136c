/* The thread's floating-point mode. The default rounds to nearest even, keeps subnormals and traps
 * nothing. The memory clobbers keep loads, and so the arithmetic on them, on their side. */
#ifndef ALLFOLD_REDUCE_FP_MODE_H
#define ALLFOLD_REDUCE_FP_MODE_H

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)

typedef uint32_t fp_mode;
enum { FP_MODE_DEFAULT = 0x1f80, FP_MODE_FLAGS = 0x3f };

static inline fp_mode fp_mode_get(void) {
    fp_mode mode;
    __asm__ volatile("stmxcsr %0" : "=m"(mode) : : "memory");
    return mode;
}

static inline void fp_mode_set(fp_mode mode) {
    __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
}

#else

typedef uint64_t fp_mode;
enum { FP_MODE_DEFAULT = 0, FP_MODE_FLAGS = 0 };

static inline fp_mode fp_mode_get(void) {
    fp_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
    return mode;
}

static inline void fp_mode_set(fp_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#endif

static inline bool fp_mode_is_default(fp_mode mode) {
    return (mode & ~(fp_mode)FP_MODE_FLAGS) == FP_MODE_DEFAULT;
}

/* Sets the default mode, and returns the caller's for fp_mode_leave. */
static inline fp_mode fp_mode_enter(void) {
    fp_mode mode = fp_mode_get();
    if (!fp_mode_is_default(mode))
        fp_mode_set(FP_MODE_DEFAULT);
    return mode;
}

static inline void fp_mode_leave(fp_mode mode) {
    if (!fp_mode_is_default(mode))
        fp_mode_set(mode);
}

#endif
