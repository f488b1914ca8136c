/* Asks NVML, loaded at run time, for the GPUs and their links. That makes no CUDA context. */
#include "cuda/nvml.h"

#include <dlfcn.h>
#include <stdio.h>

#include "base/status.h"
#include "base/symbols.h"
#include "base/util.h"
#include "cuda/nvml_api.h"

enum { NVML_REMOTE_SWITCH = 2, NVML_PEER_READ = 0, NVML_PEER_OK = 0 };

#define ANSWERS(function, ...) ((function) && (function)(__VA_ARGS__) == NVML_OK)

static allfold_status load(nvml *self) {
    const symbol_row functions[] = {
#define NVML_ROW(name, symbol, ...) {#symbol, &self->name},
        NVML_FUNCTIONS(NVML_ROW)
#undef NVML_ROW
    };
    /* It stays loaded, since it may have started threads. */
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_set(ALLFOLD_ERR_UNSUPPORTED, "NVML was not found (%s)", dlerror());
    const size_t needed = offsetof(nvml, pci) / sizeof self->pci + 1;
    const char *absent = symbols_bind(library, functions, COUNT_OF(functions), needed);
    return absent ? error_set(ALLFOLD_ERR_CUDA, "NVML lacks %s", absent) : ALLFOLD_OK;
}

/* The highest generation, since an idle GPU drops to the first. */
static double pcie_bandwidth(const nvml *self, void *device) {
    static const double lanes[] = {0, 0.25e9, 0.5e9, 0.9846e9, 1.9692e9, 3.9385e9, 7.563e9};
    unsigned generation = 0, width = 0;
    if (!ANSWERS(self->generation, device, &generation) || !ANSWERS(self->width, device, &width))
        return 0;
    return lanes[MIN(generation, COUNT_OF(lanes) - 1)] * width;
}

static void read_link(const nvml *self, void *device, unsigned number, nvml_link *link) {
    enum { FIRST_VERSION = 1, FIFTH_VERSION = 7 };
    unsigned version = 0, type = 0;
    nvml_pci remote;
    bool located = ANSWERS(self->link_remote, device, number, &remote);
    link->remote = located ? remote.address : (nvml_address){~0U, ~0U, ~0U};
    /* A switch that a virtual machine is not shown has an address of all ones. */
    link->to_switch = ANSWERS(self->link_type, device, number, &type)
                          ? type == NVML_REMOTE_SWITCH
                          : located && remote.address.domain == ~0U;
    if (!ANSWERS(self->link_version, device, number, &version))
        version = 0;
    link->bandwidth = version == FIRST_VERSION ? 20e9 : version >= FIFTH_VERSION ? 50e9 : 25e9;
}

static bool read_gpu(const nvml *self, void *device, nvml_gpu *gpu) {
    nvml_pci pci;
    if (self->pci(device, &pci) != NVML_OK)
        return false;
    gpu->address = pci.address;
    if (self->name(device, gpu->name, sizeof gpu->name) != NVML_OK)
        gpu->name[0] = '\0';
    char uuid[96]; /* it refuses less room than its longest takes */
    if (ANSWERS(self->uuid, device, uuid, sizeof uuid))
        snprintf(gpu->uuid, sizeof gpu->uuid, "%.47s", uuid);
    gpu->pcie_bandwidth = pcie_bandwidth(self, device);
    for (unsigned link = 0, active = 0; link < NVML_MOST_LINKS; link++)
        if (ANSWERS(self->link_state, device, link, &active) && active)
            read_link(self, device, link, &gpu->links[gpu->link_count++]);
    return true;
}

/* A GPU that this process may not use, or that has left the bus, is left out. */
static void read_gpus(const nvml *self, unsigned count, nvml_list *list) {
    void *devices[NVML_MOST_GPUS] = {0};
    for (unsigned index = 0; index < count && list->count < NVML_MOST_GPUS; index++) {
        void **device = &devices[list->count];
        if (self->handle(index, device) == NVML_OK &&
            read_gpu(self, *device, &list->gpus[list->count]))
            list->gpus[list->count++].index = (int)index;
    }
    for (int a = 0; a < list->count; a++) {
        for (int b = 0; b < a; b++) {
            unsigned status = NVML_PEER_OK;
            list->gpus[a].cannot_reach[b] = list->gpus[b].cannot_reach[a] =
                ANSWERS(self->peer_status, devices[a], devices[b], NVML_PEER_READ, &status) &&
                status != NVML_PEER_OK;
        }
    }
}

allfold_status nvml_start(nvml *self) {
    TRY(load(self));
    int result = self->init();
    if (result != NVML_OK)
        return error_set(ALLFOLD_ERR_CUDA, "NVML does not start (its error %d)", result);
    return ALLFOLD_OK;
}

allfold_status nvml_list_gpus(nvml_list *zeroed) {
    nvml self;
    unsigned count = 0;
    TRY(nvml_start(&self));
    int result = self.count(&count);
    if (result == NVML_OK)
        read_gpus(&self, count, zeroed);
    self.shut_down();
    return result == NVML_OK
               ? ALLFOLD_OK
               : error_set(ALLFOLD_ERR_CUDA, "NVML cannot count GPUs (its error %d)", result);
}
