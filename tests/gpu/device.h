/* What a CUDA program does around its calls, through the driver alone. Any error fails the test. */
#ifndef ALLFOLD_TESTS_GPU_DEVICE_H
#define ALLFOLD_TESTS_GPU_DEVICE_H

#include "cuda/driver.h"
#include "support/harness.h"

#define CHECK_CUDA(call) CHECK_OK(cuda_check(call, "do that"))

/* ---- The machine. These may be asked before forking, and skip the test if there is no GPU. ----
 */

bool device_is_emulated(void);

/* A size or a number of rounds. The emulator is far slower than a GPU. */
size_t device_scaled(size_t on_a_gpu, size_t emulated);

/* How many GPUs the ranks of later jobs see, at most `wanted`. The emulator makes so many. */
int device_ask_for(int wanted);

/* ---- A rank's GPU ---- */

/* Makes GPU 0 current and loads the kernel below, or skips the test. Call it after forking. */
void device_open(void);

/* The same for any GPU and thread. It loads only the first time, which waits for all streams. */
void device_use(int index);

/* Runs ranks that have opened the device and made a communicator. See also placements.h. */
void device_run(int size, void (*body)(allfold_comm *comm, int rank, int size));

/* Runs them once through device memory and once through host memory. */
void device_run_both_paths(int size, void (*body)(allfold_comm *comm, int rank, int size));

/* Set while the ranks of a job are threads of this process. */
extern bool device_ranks_are_threads;

/* A function of the driver that the library has no use for. */
void *device_symbol(const char *name);

/* Copies in any direction, on a stream of its own, and waits. */
void device_copy(void *to, const void *from, size_t bytes);

size_t device_free_bytes(void);

/* ---- Buffers ---- */

typedef enum buffer_kind {
    SHARED, /* from allfold_alloc */
    PLAIN,  /* as from cudaMalloc */
    POOLED,
    MANAGED,
    PINNED,
    REGISTERED, /* plain, and given to allfold_register */
    SEGMENTED, /* across pieces that are mapped side by side, as in PyTorch's expandable segments */
    SEGMENTED_REGISTERED,
    BUFFER_KINDS
} buffer_kind;

const char *buffer_kind_name(buffer_kind kind);
char *buffer_new(buffer_kind kind, size_t bytes);

/* It waits for all streams of the process, so ranks that are threads leave it to buffers_sweep. */
void buffer_delete(buffer_kind kind, void *buffer);

/* Deletes all that buffer_delete has not. */
void buffers_sweep(void);

/* ---- Streams ---- */

cuda_stream stream_new(void);
void stream_finish(cuda_stream stream);
allfold_call call_on(cuda_stream stream);

/* Destroys all that stream_new has made, since streams beyond 32 share queues with others. */
void streams_sweep(void);

/* Holds a stream, as a long kernel would, until the thread's stream_let_go. One at a time. */
void stream_hold(cuda_stream stream);
void stream_let_go(void);

/* A kernel that adds `value` to each of `count` 32-bit integers. */
void stream_add(cuda_stream stream, void *words, size_t count, uint32_t value);

/* ---- Graphs ---- */

typedef struct replay {
    cuda_graph graph;
    void *runnable;
} replay;

/* Captures in the global mode, the strictest. Where other threads are ranks too, that would forbid
 * their tests' own calls, so there it is the thread-local one. */
void replay_begin(cuda_stream stream);

/* Ends the capture and instantiates its graph. */
replay replay_end(cuda_stream stream);

/* Ends the capture and destroys its graph. */
void replay_drop(cuda_stream stream);

void replay_launch(replay self, cuda_stream stream);
void replay_delete(replay self);

#endif
