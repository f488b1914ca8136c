/* Runs jobs with their ranks placed in every way that has code of its own.
 *
 * A CUDA context is slow to make, so the jobs of a test are listed first, and one set of processes
 * runs them in turn. Variables choose a slice, and add settings:
 *
 *     MATRIX_PLACEMENT=crew,threads MATRIX_RANKS=3 MATRIX_SETTINGS="log_level=debug" PROGRAM
 *
 * MATRIX_VERBOSE=1 tells each job and its time. For more, see rehearsal.h. */
#ifndef ALLFOLD_TESTS_GPU_PLACEMENTS_H
#define ALLFOLD_TESTS_GPU_PLACEMENTS_H

#include <sys/types.h>

#include "device.h"

/* Their names are these in lower case, without ON_. Staged ones go through pinned host memory. */
typedef enum gpu_placement {
    ON_CREW,     /* processes on one GPU, which a leader serves */
    ON_CREW_VMM, /* with one way to map memory */
    ON_CREW_IPC,
    ON_CREW_STAGED,
    ON_THREADS, /* of one process, on one GPU */
    ON_THREADS_STAGED,
    /* From here on, kernels of several processes take turns on one GPU: milliseconds a step. */
    ON_STATIONS, /* processes on one GPU without a leader */
    ON_STATIONS_STAGED,
    ON_HOSTS,      /* a host for each rank, so all goes through the proxy */
    ON_HOST_CREWS, /* hosts of two ranks */
    /* From here on they need two GPUs or more, and are left out elsewhere. */
    ON_GPUS, /* a process and a GPU for each rank, as far as the GPUs go */
    ON_GPUS_IPC,
    ON_GPUS_STAGED,
    ON_GPU_THREADS, /* a thread and a GPU for each */
    ON_GPU_CREWS,   /* even ranks on one GPU, and odd ones on another */
    PLACEMENT_COUNT
} gpu_placement;

typedef void (*rank_function)(allfold_comm *comm, int rank, int size);

typedef struct placed_job {
    gpu_placement where;
    int size;
    rank_function body;  /* its GPU is current; its buffers and streams are swept afterwards */
    const char *setting; /* optional, such as "gpu_blocks=3" */
    int variant;         /* for the body */
    uint32_t victims;    /* a bit for each rank that may die or break its context; not threads */
} placed_job;

void placements_add(placed_job job);

/* Runs the jobs that have been added. The test is skipped if this machine can run none. */
void placements_run(void);

/* The same, but a sanitizer is slow, and gets only the first job of each body and every fourth. */
void placements_run_or_sample(void);

/* Adds a job for every placement, and runs them. */
void placements_run_all(int size, rank_function body);

bool placement_has_threads(gpu_placement where);

/* Whether kernels of several processes wait for each other on one real GPU. */
bool placement_is_slow(gpu_placement where);

/* ---- For a body. The words of ranks_board are zeros when its job starts. ---- */

const placed_job *placed(void);

/* Waits for all ranks of the job, without the communicator. */
void placed_meet(void);

pid_t placed_pid(int rank);
void placed_kill(int rank);

/* Fails unless the communicator's paths are those that the placement is meant to try. */
void placed_check_paths(allfold_comm *comm);

#endif
