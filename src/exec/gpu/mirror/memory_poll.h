/* Finds out, at a communicator's first collective on CUDA memory, whether every rank passes such
 * memory. Ranks that pass host memory are in an ordinary call meanwhile, and know nothing of it.
 *
 * Until that is settled, CUDA calls are recorded with ALLFOLD_MEMORY_AUTO, which agrees with either
 * kind. Afterwards they are ALLFOLD_HOST where the ranks are mixed, and ALLFOLD_CUDA otherwise. */
#ifndef ALLFOLD_EXEC_GPU_MIRROR_MEMORY_POLL_H
#define ALLFOLD_EXEC_GPU_MIRROR_MEMORY_POLL_H

#include "exec/gpu/state.h"

/* `first` has been recorded. It waits until every rank has made that call. */
allfold_status memory_poll_hold(gpu *owner, const task *first, bool *is_mixed);

#endif
