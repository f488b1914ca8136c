/* Chooses the algorithm of a call on CUDA memory. */
#ifndef ALLFOLD_SELECT_ON_GPU_H
#define ALLFOLD_SELECT_ON_GPU_H

#include "select/select.h"

/* `self` was opened on the fabric of an atlas, and `call->named` is what select_vet made of the
 * call on the host's. A user's algorithm is proved for the GPUs' fabric first. Of the choice,
 * `recipe` is for ordinary buffers and `mapped` for when all near ranks' are mapped: the two are
 * the same if any rank is far, and always give the same bits. `offers` says that `mapped` makes use
 * of mapped buffers. */
allfold_status select_on_gpu(selector *self, const call_shape *call, choice *made);

#endif
