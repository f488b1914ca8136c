/* How the GPUs of a communicator's ranks are joined, and which ranks share one. It is a pure
 * function of what the ranks have told each other. */
#ifndef ALLFOLD_TOPOLOGY_ATLAS_H
#define ALLFOLD_TOPOLOGY_ATLAS_H

#include "cuda/driver.h"
#include "topology/fabric.h"

enum { ATLAS_MOST_NEAR = 64 };

/* Best first. */
typedef enum gpu_path {
    PATH_SAME_GPU, /* allowed with either of the next two */
    PATH_NVLINK,
    PATH_PCIE_P2P,
    PATH_HOST_STAGED,
    PATH_PROXY
} gpu_path;

const char *gpu_path_name(gpu_path path);

/* What a rank tells of itself. It travels as it lies, and has no padding. */
typedef struct gpu_card {
    cuda_uuid gpu;
    uint64_t process;     /* equal for ranks of one process */
    uint32_t transports;  /* ALLOW_ bits */
    uint32_t may_follow;  /* ALLFOLD_GPU_LEADER is on, and its GPU has stream waits */
    uint32_t most_blocks; /* of the collectives' kernel, that its GPU holds at once */
    uint32_t blocks;      /* ALLFOLD_GPU_BLOCKS; 0 leaves it open */
} gpu_card;

/* What a rank knows of the way from its GPU to those of the ranks that share host memory with it,
 * the first ATLAS_MOST_NEAR of them, in rank order. It travels as it lies. */
typedef struct gpu_reach {
    uint8_t paths[ATLAS_MOST_NEAR];  /* the best that may work; a probe that fails makes it worse */
    uint16_t rates[ATLAS_MOST_NEAR]; /* of the peer path, in 100 MB/s; 0 if it is unknown */
} gpu_reach;

/* Asks NVML and the driver, or ALLFOLD_TOPOLOGY_FILE. Where neither knows, as of a GPU that this
 * process cannot see, it is hopeful and leaves the question to the probe. */
allfold_status atlas_discover(const fabric *hosts, const gpu_card *cards, int rank,
                              const settings *values, gpu_reach *mine);

typedef struct atlas {
    /* Its memory groups are the groups of near ranks, in which no two need the proxy. Its lowest
     * level is the GPU wherever ranks share one, and `on_gpus` is set. */
    fabric *fabric;
    /* For each rank. A crew has ranks of one GPU that share host memory, and each of which is the
     * only one in its process; its lowest leads. Only ranks that a gpu_reach tells of are in crews.
     */
    int *stations;
    int channels; /* see site.h */
    struct atlas_paths *paths;
} atlas;

/* It refuses more ranks in one process than their GPU can run side by side. */
allfold_status atlas_draw(const fabric *hosts, const gpu_card *cards, const gpu_reach *reaches,
                          atlas *made);
void atlas_destroy(atlas *self);

/* Between the stations of two ranks; it is symmetric. Within a crew it tells where the follower
 * stages: PATH_SAME_GPU in device memory, PATH_HOST_STAGED in pinned memory. */
gpu_path atlas_path(const atlas *self, int from, int to);

#endif
