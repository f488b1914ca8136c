/* The threads that drive pipelines. A pipeline stays with one of them, so its data takes no lock.
 */
#ifndef ALLFOLD_AGGREGATE_WORKERS_H
#define ALLFOLD_AGGREGATE_WORKERS_H

#include "aggregate/pipeline.h"

typedef struct workers workers;

/* Links a pipeline into a thread's list. It lasts until the desk has been told that it is freed. */
typedef struct workers_task {
    pipeline *pipeline;
    pipeline_desk desk;
    struct workers_task *next;
} workers_task;

allfold_status workers_create(int threads, workers **made);

/* Frees the pipelines that are left, which calls their desks. NULL is ignored. */
void workers_destroy(workers *self);

/* `thread` counts round and round. */
void workers_assign(workers *self, workers_task *task, unsigned thread);

#endif
