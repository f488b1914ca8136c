/* Runs a call on CUDA memory as a call on a copy in host memory, which other ranks cannot tell from
 * any other. It serves communicators that have host ranks, and users' operations. */
#ifndef ALLFOLD_EXEC_GPU_MIRROR_MIRROR_H
#define ALLFOLD_EXEC_GPU_MIRROR_MIRROR_H

#include "exec/gpu/state.h"
#include "exec/gpu/turn.h"

/* Each takes a turn, from turn_begin to turn_end, and makes `owner->mirror` if need be. A capture
 * fails the communicator. */
allfold_status mirror_enqueue(gpu *owner, const task *work, const gpu_call *call, uint32_t *number);

/* Sends and receives that advance together, as ordinary messages on host memory. */
allfold_status mirror_enqueue_messages(gpu *owner, const gpu_stream *stream, const message *list,
                                       int count, uint32_t *number);

/* The same in two halves, for a turn that does other work between them, and then ends itself. The
 * second follows only if the first has succeeded. */
allfold_status mirror_start_messages(gpu *owner, turn *now, const message *list, int count);
void mirror_finish_messages(gpu *owner, turn *now, const message *list, int count);

/* Tells for each message whether its peer is reached through the mirror: see engine_enquire. It
 * waits for peers that have not been met. */
allfold_status mirror_meet(gpu *owner, const message *list, int count, bool *on_host);

#endif
