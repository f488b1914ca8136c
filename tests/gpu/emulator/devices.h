/* The GPUs, and the contexts on them. A `gpu` is the machine's number for one, and an `ordinal` the
 * number that CUDA_VISIBLE_DEVICES gives it in this process. */
#ifndef ALLFOLD_TESTS_GPU_EMULATOR_DEVICES_H
#define ALLFOLD_TESTS_GPU_EMULATOR_DEVICES_H

#include <atomic>
#include <set>

#include "process.h"

constexpr int MOST_GPUS = 32, BLOCKS_A_MULTIPROCESSOR = 2;

struct Stream;

/* Never freed, so that a stale handle gets an error. */
struct Context {
    int gpu = 0;
    uint64_t id = 0;
    bool is_alive = false;
    std::atomic<Result> error{OK}; /* for good: kernels stop, and queued work is dropped */
    int retained = 0;
    int unfinished = 0; /* tasks */
    int draining = 0;   /* calls that wait for those, and keep new ones out */
    std::set<uint64_t> peers;
    Ref<Stream> legacy;
};

/* Whether any is visible. */
bool devices_find();
Result device_gpu(int ordinal, int *gpu);
/* -1 for one that is hidden. */
int device_ordinal(int gpu);
bool device_reaches(int gpu, int other);

/* The top of this thread's stack, in whatever state, or null. */
Context *context_top();
/* The same, if it can take work. */
Result context_current(Context **context);
void context_fail(Context *context, Result error);
/* Waits until it is idle, and holds up other threads' work meanwhile. */
void context_drain(Context *context);
void context_drain_all();

#endif
