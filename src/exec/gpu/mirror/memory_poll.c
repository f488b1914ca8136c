/* The memory poll is the control plane's, since a host rank's control thread has to answer for it.
 */
#include "exec/gpu/mirror/memory_poll.h"

allfold_status memory_poll_hold(gpu *owner, const task *first, bool *is_mixed) {
    TRY(job_memory_poll(owner->comm.job, &first->signature, first->timeout, is_mixed));
    if (*is_mixed)
        log_write(owner->comm.log, LOG_INFO,
                  "some ranks pass host memory, so this communicator's calls on CUDA memory are "
                  "copied through the host");
    return ALLFOLD_OK;
}
