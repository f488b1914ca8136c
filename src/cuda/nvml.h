/* Asks NVML, loaded at run time, for the GPUs and their links. That makes no CUDA context. */
#ifndef ALLFOLD_CUDA_NVML_H
#define ALLFOLD_CUDA_NVML_H

#include <stdbool.h>
#include <stdint.h>

#include "cuda/devices.h"

enum { NVML_MOST_GPUS = 128, NVML_MOST_LINKS = 36 };

typedef struct nvml_address {
    unsigned domain, bus, device;
} nvml_address;

typedef struct nvml_link {
    nvml_address remote;
    bool to_switch; /* an old driver does not say so */
    double bandwidth;
} nvml_link;

typedef struct nvml_gpu {
    int index;
    char name[96];
    char uuid[CUDA_UUID_TEXT]; /* empty if it is unknown */
    nvml_address address;
    double pcie_bandwidth; /* 0 if it is unknown */
    int link_count;
    nvml_link links[NVML_MOST_LINKS];  /* the active ones */
    bool cannot_reach[NVML_MOST_GPUS]; /* by place in the list: peer access is denied */
} nvml_gpu;

typedef struct nvml_list {
    int count;
    nvml_gpu gpus[NVML_MOST_GPUS];
} nvml_list;

/* UNSUPPORTED where NVML is not installed, and CUDA where it does not work. */
allfold_status nvml_list_gpus(nvml_list *zeroed);

#endif
