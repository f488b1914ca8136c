/* Pre-multiplied sums. Each rank has a scalar of its own, perhaps on the device, and allfold's
 * scale is one for all. So a kernel multiplies the input first, and the call is a plain sum. */
#ifndef ALLFOLD_NCCL_PREMUL_H
#define ALLFOLD_NCCL_PREMUL_H

#include "call.h"

/* Copies the operation's scalar into the call, since the operation may be destroyed next. */
ncclResult_t premul_find(call *self, const char *function);

/* Queues the multiplication, and makes its result the call's input. */
ncclResult_t premul_begin(call *self);

/* Frees `copy`, once the call is on its stream. */
void premul_end(const call *self);

#endif
