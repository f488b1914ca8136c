/* NCCL makes a group one operation: it waits for all its streams, and they all wait for it. allfold
 * does that only among messages. */
#ifndef ALLFOLD_NCCL_STREAMS_H
#define ALLFOLD_NCCL_STREAMS_H

#include "call.h"

/* For each communicator with a collective among the calls, makes its calls' streams wait for what
 * is now queued on any of them. With one stream it does not call the driver. */
ncclResult_t streams_join(const call *calls, size_t count);

#endif
