/* The little that the layer asks of the CUDA driver, once the program has loaded that. */
#ifndef ALLFOLD_MPI_DEVICE_H
#define ALLFOLD_MPI_DEVICE_H

#include "base.h"

/* Whether the calling thread has a current context. */
HIDDEN bool device_has_context(void);

/* The current context if `pointer`, which is CUDA memory, is on its device. Otherwise NULL. */
HIDDEN void *device_find_context(const void *pointer);

/* `on_device` is one of the other two. The copy has ended on return. */
HIDDEN bool device_copy(void *to, const void *from, size_t bytes, const void *on_device);

#endif
