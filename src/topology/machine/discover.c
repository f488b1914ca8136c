/* Fills a machine from hwloc: from its XML, or from this machine together with NVML. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "base/text.h"
#include "base/util.h"
#include "topology/machine/machine.h"

enum { NVIDIA = 0x10de, CLASS_NETWORK = 2, CLASS_DISPLAY = 3 };
enum { CLASS_OTHER_BRIDGE = 0x0680, CLASS_INFINIBAND = 0x0c06 };

typedef struct reader {
    machine *machine;
    hwloc_topology_t source;
    const nvml_list *listed;                /* NULL without NVML */
    hwloc_obj_t objects[MACHINE_MOST_GPUS]; /* where each GPU is; NULL if hwloc lacks it */
    pairing to_switches[MACHINE_MOST_GPUS]; /* each GPU's links to all NVSwitches */
    int host;
} reader;

static const char *info(hwloc_obj_t object, const char *name) {
    const char *value = object ? hwloc_obj_get_info_by_name(object, name) : NULL;
    return value ? value : "";
}

static bool is_pci(hwloc_obj_t object) {
    return object && object->type == HWLOC_OBJ_PCI_DEVICE;
}

/* A recorded one may have lost its PCI class, and then only its subtype tells. */
static bool is_nvswitch(hwloc_obj_t object) {
    if (is_pci(object) && object->subtype && strcmp(object->subtype, "NVSwitch") == 0)
        return true;
    return is_pci(object) && object->attr->pcidev.vendor_id == NVIDIA &&
           object->attr->pcidev.class_id == CLASS_OTHER_BRIDGE;
}

static void describe_device(machine *self, int index, const char *model, hwloc_obj_t object) {
    machine_describe(self, index, "%s", model);
    if (!is_pci(object))
        return;
    const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;
    char *bus_id = self->parts[index].bus_id;
    snprintf(bus_id, CUDA_BUS_ID_TEXT, "%04x:%02x:%02x.%x", pci->domain & 0xfffffU, pci->bus,
             pci->dev, pci->func);
    machine_describe(self, index, "%.100s%s%s", model, model[0] ? ", " : "", bus_id);
    if (pci->linkspeed > 0 && pci->linkspeed < 1e4)
        self->parts[index].pcie_bandwidth = pci->linkspeed * 1e9;
}

/* ---- GPUs ---- */

static allfold_status add_gpu(reader *self, hwloc_obj_t object, int number, const char *model) {
    int index = 0;
    if (self->machine->ends == MACHINE_MOST_GPUS)
        return error_set(ALLFOLD_ERR_UNSUPPORTED, "the machine has more than %d GPUs",
                         MACHINE_MOST_GPUS);
    TRY(machine_add(self->machine, ALLFOLD_PART_GPU, -1, &index));
    machine_renumber(self->machine, index, number);
    describe_device(self->machine, index, model[0] ? model : info(object, "PCIDevice"), object);
    self->objects[index] = object;
    return ALLFOLD_OK;
}

static hwloc_obj_t find_address(const reader *self, nvml_address at) {
    return hwloc_get_pcidev_by_busid(self->source, at.domain, at.bus, at.device, 0);
}

static allfold_status add_listed_gpus(reader *self) {
    for (int i = 0; i < self->listed->count; i++) {
        const nvml_gpu *gpu = &self->listed->gpus[i];
        TRY(add_gpu(self, find_address(self, gpu->address), gpu->index, gpu->name));
        memcpy(self->machine->parts[i].uuid, gpu->uuid, CUDA_UUID_TEXT);
        if (gpu->pcie_bandwidth > 0)
            self->machine->parts[i].pcie_bandwidth = gpu->pcie_bandwidth;
    }
    return ALLFOLD_OK;
}

/* Those that NVML named when the file was made. */
static allfold_status add_named_gpus(reader *self) {
    for (int64_t last = -1, least = 0, number = 0;; last = least) {
        hwloc_obj_t next = NULL;
        for (hwloc_obj_t at = NULL; (at = hwloc_get_next_osdev(self->source, at));) {
            if (at->name && strncmp(at->name, "nvml", 4) == 0 &&
                text_to_integer(at->name + 4, last + 1, next ? least - 1 : INT16_MAX, &number)) {
                next = at;
                least = number;
            }
        }
        if (!next)
            return ALLFOLD_OK;
        TRY(add_gpu(self, is_pci(next->parent) ? next->parent : next, (int)least,
                    info(next, "GPUModel")));
        snprintf(self->machine->parts[self->machine->ends - 1].uuid, CUDA_UUID_TEXT, "%s",
                 info(next, "NVIDIAUUID"));
    }
}

static allfold_status add_gpus(reader *self) {
    if (self->listed)
        return add_listed_gpus(self);
    TRY(add_named_gpus(self));
    if (self->machine->ends > 0)
        return ALLFOLD_OK;
    for (hwloc_obj_t at = NULL; (at = hwloc_get_next_pcidev(self->source, at));)
        if (at->attr->pcidev.vendor_id == NVIDIA && at->attr->pcidev.class_id >> 8 == CLASS_DISPLAY)
            TRY(add_gpu(self, at, self->machine->ends, info(at->io_first_child, "GPUModel")));
    return ALLFOLD_OK;
}

/* ---- The tree ---- */

/* The part of this kind that has all of `cpus`, or `otherwise`. */
static int find_holder(const machine *self, allfold_part_kind kind, hwloc_const_bitmap_t cpus,
                       int otherwise) {
    for (int i = 0; i < self->count && !hwloc_bitmap_iszero(cpus); i++)
        if (self->parts[i].shown.kind == kind && hwloc_bitmap_isincluded(cpus, self->parts[i].cpus))
            return i;
    return otherwise;
}

static allfold_status add_processors(reader *self, hwloc_obj_type_t type, allfold_part_kind kind) {
    for (hwloc_obj_t at = NULL; (at = hwloc_get_next_obj_by_type(self->source, type, at));) {
        int index = type == HWLOC_OBJ_PACKAGE
                        ? self->host
                        : find_holder(self->machine, ALLFOLD_PART_SOCKET, at->cpuset, self->host);
        TRY(machine_add(self->machine, kind, index, &index));
        TRY(machine_set_cpus(self->machine, index, at->cpuset));
        if (type == HWLOC_OBJ_NUMANODE && at->os_index <= INT16_MAX)
            machine_renumber(self->machine, index, (int)at->os_index);
    }
    return ALLFOLD_OK;
}

static int count_bridges_above(hwloc_obj_t object) {
    int count = 0;
    while ((object = object->parent) && object->type == HWLOC_OBJ_BRIDGE)
        count++;
    return count;
}

/* The part that stands for `object`, or else for what holds it. Below a host bridge come a root
 * port, and then by turns a switch and one of its ports. Bridges remember their parts. */
static allfold_status place(reader *self, hwloc_obj_t object, int *index) {
    machine *made = self->machine;
    if (object->cpuset) {
        *index = find_holder(made, ALLFOLD_PART_NUMA_NODE, object->cpuset,
                             find_holder(made, ALLFOLD_PART_SOCKET, object->cpuset, self->host));
        return ALLFOLD_OK;
    }
    *index = (int)(intptr_t)object->userdata;
    if (*index)
        return ALLFOLD_OK;
    TRY(place(self, object->parent, index));
    int above = count_bridges_above(object);
    if (object->type != HWLOC_OBJ_BRIDGE || above % 2)
        return ALLFOLD_OK;
    TRY(machine_add(made, above ? ALLFOLD_PART_PCIE_SWITCH : ALLFOLD_PART_HOST_BRIDGE, *index,
                    index));
    object->userdata = (void *)(intptr_t)*index;
    return ALLFOLD_OK;
}

static const char *nic_name(hwloc_obj_t object) {
    const char *name = info(object, "PCIDevice");
    for (hwloc_obj_t at = object->io_first_child; at; at = at->next_sibling) {
        if (at->name && info(at, "NodeGUID")[0])
            return at->name;
        name = at->name ? at->name : name;
    }
    return name;
}

static allfold_status add_device(reader *self, hwloc_obj_t object) {
    unsigned class = object->attr->pcidev.class_id;
    bool nic = class >> 8 == CLASS_NETWORK || class == CLASS_INFINIBAND;
    int index = self->host;
    if (!nic && !is_nvswitch(object))
        return ALLFOLD_OK;
    if (nic)
        TRY(place(self, object, &index));
    TRY(machine_add(self->machine, nic ? ALLFOLD_PART_NIC : ALLFOLD_PART_NVSWITCH, index, &index));
    describe_device(self->machine, index, nic ? nic_name(object) : "", object);
    return ALLFOLD_OK;
}

static allfold_status add_tree(reader *self) {
    hwloc_obj_t root = hwloc_get_root_obj(self->source);
    const char *name = info(root, "HostName");
    TRY(machine_add(self->machine, ALLFOLD_PART_HOST, -1, &self->host));
    machine_describe(self->machine, self->host, "%s",
                     name[0] ? name : info(root, "DMIProductName"));
    TRY(add_processors(self, HWLOC_OBJ_PACKAGE, ALLFOLD_PART_SOCKET));
    TRY(add_processors(self, HWLOC_OBJ_NUMANODE, ALLFOLD_PART_NUMA_NODE));
    for (int gpu = 0, parent = 0; gpu < self->machine->ends; gpu++) {
        TRY(place(self, self->objects[gpu] ? self->objects[gpu] : root, &parent));
        self->machine->parts[gpu].shown.parent = parent;
    }
    for (hwloc_obj_t at = NULL; (at = hwloc_get_next_pcidev(self->source, at));)
        TRY(add_device(self, at));
    return ALLFOLD_OK;
}

/* ---- NVLink ---- */

/* `peer` is a GPU, or -1 for something else. */
static void add_links(reader *self, int gpu, int peer, bool to_switch, pairing more) {
    if (peer == gpu || (peer < 0 && !to_switch))
        return;
    pairing *links = peer < 0 ? &self->to_switches[gpu] : machine_pairing(self->machine, gpu, peer);
    links->links += more.links;
    links->bandwidth += more.bandwidth;
}

static void add_listed_links(reader *self) {
    const nvml_list *listed = self->listed;
    for (int gpu = 0; gpu < listed->count; gpu++) {
        const nvml_gpu *own = &listed->gpus[gpu];
        for (const nvml_link *link = own->links; link < own->links + own->link_count; link++) {
            int peer = listed->count - 1;
            while (peer >= 0 &&
                   memcmp(&listed->gpus[peer].address, &link->remote, sizeof link->remote) != 0)
                peer--;
            add_links(self, gpu, peer,
                      link->to_switch || is_nvswitch(find_address(self, link->remote)),
                      (pairing){.links = 1, .bandwidth = link->bandwidth});
        }
        for (int peer = 0; peer < listed->count; peer++)
            machine_pairing(self->machine, gpu, peer)->no_peer_access = own->cannot_reach[peer];
    }
}

static int find_gpu(const reader *self, hwloc_obj_t object) {
    for (int gpu = 0; object && gpu < self->machine->ends; gpu++)
        if (self->objects[gpu] == object || self->objects[gpu] == object->parent)
            return gpu;
    return -1;
}

/* hwloc gives megabytes a second. Links of the first version have 20,000. */
static void add_recorded_links(reader *self) {
    struct hwloc_distances_s *table = NULL;
    unsigned count = 1;
    if (hwloc_distances_get_by_name(self->source, "NVLinkBandwidth", &count, &table, 0) || !count)
        return;
    for (unsigned from = 0; from < table->nbobjs; from++) {
        int gpu = find_gpu(self, table->objs[from]);
        for (unsigned to = 0; gpu >= 0 && to < table->nbobjs; to++) {
            uint64_t rate = MIN(table->values[from * table->nbobjs + to], UINT32_MAX);
            int links = (int)divide_up(rate, rate % 25000 && rate % 20000 == 0 ? 20000 : 25000);
            add_links(self, gpu, find_gpu(self, table->objs[to]), is_nvswitch(table->objs[to]),
                      (pairing){.links = links, .bandwidth = (double)rate * 1e6});
        }
    }
    hwloc_distances_release(self->source, table);
}

static pairing weaker(const pairing *a, const pairing *b, allfold_path_kind kind) {
    const pairing *less = a->bandwidth < b->bandwidth ? a : b;
    return (pairing){less->links ? kind : ALLFOLD_PATH_NONE, less->links, less->bandwidth, false};
}

/* All of a host's NVSwitches form one fabric, though no table shows the links between boards. */
static allfold_status settle_links(reader *self) {
    machine *made = self->machine;
    int index = 0;
    for (int a = 0; a < made->ends; a++) {
        for (int b = 0; b < a; b++) {
            pairing *there = machine_pairing(made, a, b), *back = machine_pairing(made, b, a);
            pairing best = weaker(there, back, ALLFOLD_PATH_NVLINK);
            pairing switched =
                weaker(&self->to_switches[a], &self->to_switches[b], ALLFOLD_PATH_NVSWITCH);
            best = switched.bandwidth > best.bandwidth ? switched : best;
            best.no_peer_access = there->no_peer_access;
            *there = *back = best;
        }
        if (self->to_switches[a].links && !made->counts[ALLFOLD_PART_NVSWITCH]) {
            TRY(machine_add(made, ALLFOLD_PART_NVSWITCH, self->host, &index));
            machine_describe(made, index, "one or more");
        }
    }
    return ALLFOLD_OK;
}

/* ---- Loading ---- */

static allfold_status convert(reader *self) {
    TRY(add_gpus(self));
    TRY(add_tree(self));
    TRY(machine_pair(self->machine, self->machine->ends));
    if (self->listed)
        add_listed_links(self);
    else
        add_recorded_links(self);
    return settle_links(self);
}

static allfold_status open_source(reader *self) {
    /* These would start a GPU's runtime, or look for displays. The pci plug-in leaks, and on Linux
     * only adds names to what hwloc finds without it. */
    static const char *const unwanted[] = {"cuda",      "nvml", "opencl", "rsmi",
                                           "levelzero", "gl",   "pci"};
    if (hwloc_topology_init(&self->source) != 0)
        return error_system("cannot start hwloc");
    for (size_t i = 0; i < COUNT_OF(unwanted); i++)
        hwloc_topology_set_components(self->source, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    hwloc_topology_set_io_types_filter(self->source, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_flags(self->source, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    return ALLFOLD_OK;
}

allfold_status machine_read_xml(machine *self, const char *name, const char *xml, int line) {
    reader state = {.machine = self};
    TRY(open_source(&state));
    bool loaded = hwloc_topology_set_xmlbuffer(state.source, xml, (int)strlen(xml) + 1) == 0 &&
                  hwloc_topology_load(state.source) == 0;
    allfold_status status =
        loaded ? convert(&state)
               : machine_refuse(name, line,
                                "hwloc refuses the <topology> that starts here; with "
                                "HWLOC_XML_VERBOSE=1 it says why");
    hwloc_topology_destroy(state.source);
    return status;
}

static allfold_status detect(reader *self, nvml_list *listed, const logger *log) {
    /* Ranks of one process come here at once, and libudev, which hwloc calls, has no lock. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    int failed = hwloc_topology_load(self->source);
    pthread_mutex_unlock(&lock);
    if (failed)
        return error_system("hwloc cannot discover this machine");
    allfold_status asked = nvml_list_gpus(listed);
    self->listed = asked == ALLFOLD_OK ? listed : NULL;
    TRY(convert(self));
    if (asked != ALLFOLD_OK)
        log_write(log, asked == ALLFOLD_ERR_CUDA || self->machine->ends ? LOG_WARN : LOG_DEBUG,
                  "NVLinks cannot be seen: %s", allfold_last_error());
    return ALLFOLD_OK;
}

allfold_status machine_detect(machine *self, const logger *log) {
    reader state = {.machine = self};
    TRY(open_source(&state));
    nvml_list *listed = calloc(1, sizeof *listed);
    allfold_status status = listed ? detect(&state, listed, log) : error_no_memory();
    free(listed);
    hwloc_topology_destroy(state.source);
    return status;
}
