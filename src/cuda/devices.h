/* The GPUs that this process can use, and the names by which other processes know them. */
#ifndef ALLFOLD_CUDA_DEVICES_H
#define ALLFOLD_CUDA_DEVICES_H

#include "cuda/driver.h"

enum { CUDA_UUID_TEXT = 48, CUDA_BUS_ID_TEXT = 16 };

/* As nvidia-smi -L shows it. */
void device_tell_uuid(const cuda_uuid *gpu, char told[CUDA_UUID_TEXT]);

/* The GPU's number in this process, or -1 if it cannot be seen here. It starts the driver. */
int device_find(const cuda_uuid *gpu);

#endif
