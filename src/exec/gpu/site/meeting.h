/* How ranks talk while they set up: by host tasks among all, and by slates among near ones. */
#ifndef ALLFOLD_EXEC_GPU_SITE_MEETING_H
#define ALLFOLD_EXEC_GPU_SITE_MEETING_H

#include "exec/gpu/inbox.h"
#include "exec/gpu/state.h"
#include "transport/cuda/block.h"

/* What a rank shows to its neighbours, who read it from its heap after the next meeting_any. So
 * none of it crosses the network. */
typedef struct slate {
    uint64_t is_valid; /* it reads as zeros once its rank has failed and left */
    /* A station's inboxes, or a follower's staging: */
    block_pass device;
    uint64_t host;
    uint64_t seat, wharf, bureau;           /* like `host`, offsets in its heap */
    cuda_address stagings[NEAR_MOST_RANKS]; /* where a leader has mapped them */
} slate;

typedef struct meeting {
    gpu *owner;
    const task *first;
    slate *mine;
    heap_range range;
    uint64_t *slates; /* the offset of each rank's */
} meeting;

/* No rank gets past this unless all have made the same first call. Close it after a failure too. */
allfold_status meeting_open(meeting *self, gpu *owner, const task *first);
void meeting_close(meeting *self);

/* `all` has `bytes` for each rank, and this rank's are in place. */
allfold_status meeting_gather(const meeting *self, void *all, size_t bytes);

/* Waits for all ranks, and tells whether `*flag` was set on any. It may be NULL. */
allfold_status meeting_any(const meeting *self, bool *flag);

/* Gives all ranks the bytes of one. */
allfold_status meeting_hear(const meeting *self, int speaker, void *words, size_t bytes);

allfold_status meeting_read(const meeting *self, int rank, slate *theirs);

#endif
