/* Groups. A thread's calls and jobs are noted, and made at the outermost end. */
#ifndef ALLFOLD_NCCL_GROUP_H
#define ALLFOLD_NCCL_GROUP_H

#include "call.h"
#include "job.h"

bool group_is_open(void);

/* Returns `result`. If that is a failure, an open group makes no calls, and its end returns it. */
ncclResult_t group_note(ncclResult_t result);

/* Outside a group, these act at once. The second takes over a chain of jobs. */
ncclResult_t group_add_call(call *checked);
ncclResult_t group_add_jobs(job *first);

#endif
