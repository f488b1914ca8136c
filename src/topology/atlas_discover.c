/* Finds out what joins a rank's GPU to those of its host's other ranks. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "topology/fabric_parts.h"
#include "topology/machine/machine.h"

typedef enum match { BY_UUID, BY_BUS_ID, BY_NUMBER, MATCHES } match;

typedef struct known_gpu {
    const cuda_uuid *id;
    char uuid[CUDA_UUID_TEXT], bus_id[CUDA_BUS_ID_TEXT];
    int number; /* as nvidia-smi has it, or a guess */
    int device; /* in this process, or -1 */
    int part;   /* of the machine, or -1 */
} known_gpu;

/* The GPUs in use, each once. */
typedef struct roster {
    int count;
    known_gpu gpus[ATLAS_MOST_NEAR + 1];
} roster;

static known_gpu *enrol(roster *self, const cuda_uuid *id) {
    for (known_gpu *gpu = self->gpus; gpu < self->gpus + self->count; gpu++)
        if (memcmp(gpu->id, id, sizeof *id) == 0)
            return gpu;
    self->gpus[self->count] = (known_gpu){.id = id, .number = self->count, .part = -1};
    return &self->gpus[self->count++];
}

static void ask_driver(known_gpu *gpu) {
    allfold_device described = ALLFOLD_DEVICE_INIT;
    device_tell_uuid(gpu->id, gpu->uuid);
    gpu->device = device_find(gpu->id);
    if (gpu->device < 0 || allfold_device_describe(gpu->device, &described) != ALLFOLD_OK)
        return;
    memcpy(gpu->bus_id, described.bus_id, sizeof gpu->bus_id);
    if (!getenv("CUDA_VISIBLE_DEVICES"))
        gpu->number = gpu->device;
}

/* NVML also knows the GPUs that CUDA_VISIBLE_DEVICES hides. */
static void ask_nvml(roster *self) {
    nvml_list *listed = calloc(1, sizeof *listed);
    int count = listed && nvml_list_gpus(listed) == ALLFOLD_OK ? listed->count : 0;
    for (int i = 0; i < count * self->count; i++) {
        const nvml_gpu *seen = &listed->gpus[i / self->count];
        known_gpu *gpu = &self->gpus[i % self->count];
        if (strcasecmp(seen->uuid, gpu->uuid) != 0)
            continue;
        gpu->number = seen->index;
        snprintf(gpu->bus_id, sizeof gpu->bus_id, "%04x:%02x:%02x.0",
                 seen->address.domain & 0xfffffU, seen->address.bus & 0xffU,
                 seen->address.device & 0xffU);
    }
    free(listed);
}

static bool is_match(const part *own, const known_gpu *gpu, match by) {
    if (by == BY_UUID)
        return strcasecmp(own->uuid, gpu->uuid) == 0;
    if (by == BY_BUS_ID)
        return own->bus_id[0] && strcmp(own->bus_id, gpu->bus_id) == 0;
    return own->shown.number == gpu->number;
}

static bool match_all(roster *self, const machine *box, match by) {
    bool all = true;
    for (known_gpu *gpu = self->gpus; gpu < self->gpus + self->count; gpu++) {
        gpu->part = box->ends - 1;
        while (gpu->part >= 0 && !is_match(&box->parts[gpu->part], gpu, by))
            gpu->part--;
        all &= gpu->part >= 0;
    }
    return all;
}

/* A machine that cannot be detected only leaves more to the probe. */
static allfold_status locate(roster *self, machine *box, const settings *values) {
    const char *file = values->of[SETTING_TOPOLOGY_FILE].text;
    logger log = settings_logger(values);
    box->transports = (uint32_t)values->of[SETTING_TRANSPORTS].number;
    for (int i = 0; i < self->count; i++)
        ask_driver(&self->gpus[i]);
    if (!file[0]) {
        if (machine_detect(box, &log) == ALLFOLD_OK)
            match_all(self, box, BY_UUID);
        return ALLFOLD_OK;
    }
    TRY(machine_read_file(box, file));
    ask_nvml(self);
    match by = BY_UUID;
    while (by < MATCHES && !match_all(self, box, by))
        by++;
    if (by == MATCHES)
        log_write(&log, LOG_WARN, "ALLFOLD_TOPOLOGY_FILE %s lacks some of the GPUs in use", file);
    return ALLFOLD_OK;
}

static bool driver_denies(const known_gpu *from, const known_gpu *to) {
    int reaches = 1;
    return from->device >= 0 && to->device >= 0 &&
           cuda.device_reaches(&reaches, from->device, to->device) == CUDA_OK && !reaches;
}

static gpu_path find_path(const machine *box, const known_gpu *from, const known_gpu *to,
                          double *bandwidth) {
    if (from == to)
        return PATH_SAME_GPU;
    gpu_path path = box->transports & ALLOW_PCIE_P2P ? PATH_PCIE_P2P : PATH_NVLINK;
    if (from->part >= 0 && to->part >= 0 && from->part != to->part)
        path = machine_gpu_path(box, from->part, to->part, bandwidth);
    return driver_denies(from, to) ? MAX(path, PATH_HOST_STAGED) : path;
}

allfold_status atlas_discover(const fabric *hosts, const gpu_card *cards, int rank,
                              const settings *values, gpu_reach *mine) {
    roster in_use = {0};
    const known_gpu *near[ATLAS_MOST_NEAR];
    int count = 0;
    for (int peer = 0; peer < hosts->size && count < ATLAS_MOST_NEAR; peer++)
        if (hosts->memory_groups[peer] == hosts->memory_groups[rank])
            near[count++] = enrol(&in_use, &cards[peer].gpu);
    const known_gpu *own = enrol(&in_use, &cards[rank].gpu);
    machine *box = calloc(1, sizeof *box);
    if (!box)
        return error_no_memory();
    allfold_status status = in_use.count > 1 ? locate(&in_use, box, values) : ALLFOLD_OK;
    *mine = (gpu_reach){0};
    for (int i = 0; status == ALLFOLD_OK && i < count; i++) {
        double bandwidth = 0;
        mine->paths[i] = (uint8_t)find_path(box, own, near[i], &bandwidth);
        mine->rates[i] = (uint16_t)MIN(bandwidth / WIRING_UNIT, UINT16_MAX);
    }
    allfold_topology_destroy(box);
    return status;
}
