/* What the control plane of a job that has started costs each rank. */
#ifndef ALLFOLD_CONTROL_OVERHEAD_H
#define ALLFOLD_CONTROL_OVERHEAD_H

#include <stddef.h>

typedef struct overhead {
    size_t connections, bytes;
} overhead;

overhead overhead_of_job(int size);

#endif
