/* The few calls of the CUDA driver that the benchmark makes, loaded at run time. */
#ifndef ALLFOLD_CLI_BENCH_GPU_H
#define ALLFOLD_CLI_BENCH_GPU_H

#include <stddef.h>

#include "cli/cli.h"

/* Loads the driver and counts the GPUs. It comes first, while the process has one thread. */
exit_code gpu_start(void);
int gpu_count(void);

/* The GPUs are dealt out to the ranks in turn. */
int gpu_of_rank(int rank);

/* Makes the rank's GPU current on this thread, and gives the thread a stream on it. */
exit_code gpu_open(int rank);
void *gpu_stream(void);

/* As cudaMalloc and cudaFree. */
exit_code gpu_allocate(size_t bytes, void **buffer);
void gpu_free(void *buffer);

/* Between host and device, either way. The copy has ended when this returns. */
exit_code gpu_copy(void *to, const void *from, size_t bytes);

/* What is queued on the stream between the two becomes a graph. */
exit_code gpu_begin_capture(void);
exit_code gpu_end_capture(void **graph);

/* The launches have ended when this returns. */
exit_code gpu_replay(void *graph, int64_t times);
void gpu_drop_graph(void **graph);

#endif
