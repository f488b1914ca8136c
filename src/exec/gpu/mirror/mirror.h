/* Runs a call on CUDA memory as a call on a copy in host memory, which other ranks cannot tell from
 * any other. It serves communicators that have host ranks, users' operations, and calls through the
 * aggregation service. */
#ifndef ALLFOLD_EXEC_GPU_MIRROR_MIRROR_H
#define ALLFOLD_EXEC_GPU_MIRROR_MIRROR_H

#include "exec/gpu/state.h"
#include "exec/gpu/turn.h"

/* Takes a turn, from turn_begin to turn_end. None of this can be captured. */
allfold_status mirror_enqueue(gpu *owner, const task *work, const gpu_call *call, uint32_t *number);

/* Sends and receives that advance together, as ordinary messages on host memory. They are part of a
 * turn, which may do other work between the two halves, and then ends itself. The second follows
 * only if the first has succeeded. */
allfold_status mirror_start_messages(gpu *owner, turn *now, const message *list, int count);
void mirror_finish_messages(gpu *owner, turn *now, const message *list, int count);

#endif
