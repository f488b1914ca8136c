/* Finalizes, revokes, destroys and aborts communicators. */
#ifndef ALLFOLD_NCCL_CLOSE_H
#define ALLFOLD_NCCL_CLOSE_H

#include "job.h"

/* A job that ends the communicator's calls, by force if need be. It takes no more calls from now
 * on. NULL without memory. */
job *close_plan_stop(ncclComm_t comm);

#endif
