/* The paths between a machine's devices, and the best orders of its GPUs. */
#include "base/status.h"
#include "base/util.h"
#include "topology/graph.h"
#include "topology/links.h"
#include "topology/machine/machine.h"

#define USUAL_PCIE 15.75e9 /* third generation, 16 lanes */

static int parent_of(const machine *self, int index) {
    return self->parts[index].shown.parent;
}

static bool holds(const machine *self, int holder, int index) {
    while (index >= 0 && index != holder)
        index = parent_of(self, index);
    return index >= 0;
}

static allfold_path_kind kind_in_tree(const machine *self, int a, int b) {
    int meeting = a;
    while (!holds(self, meeting, b))
        meeting = parent_of(self, meeting);
    switch (self->parts[meeting].shown.kind) {
    case ALLFOLD_PART_PCIE_SWITCH:
        return parent_of(self, a) == parent_of(self, b) ? ALLFOLD_PATH_PIX : ALLFOLD_PATH_PXB;
    case ALLFOLD_PART_HOST_BRIDGE:
        return ALLFOLD_PATH_PHB;
    case ALLFOLD_PART_NUMA_NODE:
        return ALLFOLD_PATH_NODE;
    default:
        return ALLFOLD_PATH_SYS;
    }
}

static bool is_nvlink(allfold_path_kind kind) {
    return kind == ALLFOLD_PATH_NVLINK || kind == ALLFOLD_PATH_NVSWITCH;
}

static double own_bandwidth(const part *own) {
    return own->pcie_bandwidth > 0 ? own->pcie_bandwidth : USUAL_PCIE;
}

/* A path gets a share of its slower end's rate, which shrinks the more of the processor it crosses.
 */
static double pcie_bandwidth(const machine *self, int a, int b, allfold_path_kind kind) {
    static const double shares[] = {[ALLFOLD_PATH_PIX] = 1,
                                    [ALLFOLD_PATH_PXB] = 1,
                                    [ALLFOLD_PATH_PHB] = 0.8,
                                    [ALLFOLD_PATH_NODE] = 0.7,
                                    [ALLFOLD_PATH_SYS] = 0.5};
    const part *from = &self->parts[a], *to = &self->parts[b];
    if (from->shown.kind == ALLFOLD_PART_NUMA_NODE)
        return shares[kind] * own_bandwidth(to);
    if (to->shown.kind == ALLFOLD_PART_NUMA_NODE)
        return shares[kind] * own_bandwidth(from);
    return shares[kind] * MIN(own_bandwidth(from), own_bandwidth(to));
}

static allfold_path direct_path(const machine *self, int a, int b) {
    allfold_path path = ALLFOLD_PATH_INIT;
    pairing known =
        a < self->paired && b < self->paired ? *machine_pairing(self, a, b) : (pairing){0};
    path.kind = a == b ? ALLFOLD_PATH_SELF : known.kind ? known.kind : kind_in_tree(self, a, b);
    path.links = known.links;
    path.bandwidth = is_nvlink(path.kind) ? known.bandwidth : pcie_bandwidth(self, a, b, path.kind);
    return path;
}

/* ---- Orders ---- */

static uint64_t cost(const void *context, int a, int b) {
    allfold_path path = direct_path(context, a, b);
    return (uint64_t)(1e15 / MAX(path.bandwidth, 1e3)) << 4 | path.kind;
}

static graph gpu_graph(const machine *self) {
    return (graph){self->ends, self, cost, NULL, NULL};
}

/* Further rings take only NVLinks that no ring has yet. All else is shared by several pairs. */
static uint64_t cost_of_spare(const void *context, int a, int b) {
    const machine *self = context;
    if (machine_pairing(self, a, b)->kind != ALLFOLD_PATH_NVLINK)
        return GRAPH_NO_LINK;
    for (int ring = 0; ring < self->ring_count; ring++) {
        const int *order = self->rings[ring];
        for (int at = 0, last = order[self->ends - 1]; at < self->ends; last = order[at++])
            if ((order[at] == a && last == b) || (order[at] == b && last == a))
                return GRAPH_NO_LINK;
    }
    return cost(self, a, b);
}

static allfold_status find_rings(machine *self) {
    graph joined = gpu_graph(self);
    while (self->ring_count < (self->ends > 3 ? FABRIC_MOST_RINGS : 1)) {
        int *ring = self->rings[self->ring_count];
        for (int gpu = 0; gpu < self->ends; gpu++)
            ring[gpu] = gpu;
        TRY(graph_improve_ring(&joined, ring));
        if (graph_worst_hop(&joined, ring) >= GRAPH_NO_LINK)
            break;
        graph_turn_ring(ring, self->ends);
        self->ring_count++;
        joined.cost = cost_of_spare;
    }
    return ALLFOLD_OK;
}

/* The good links of a group are its NVLinks or, without any, its shortest kind of path. */
typedef struct standard {
    const machine *machine;
    allfold_path_kind worst;
} standard;

static bool is_joined(const void *context, int a, int b) {
    const standard *self = context;
    return direct_path(self->machine, a, b).kind <= self->worst;
}

static allfold_shape shape_within(const machine *self, int holder) {
    int gpus[MACHINE_MOST_GPUS], count = 0;
    standard good = {self, ALLFOLD_PATH_SYS};
    for (int at = 0; at < self->ends; at++)
        if (holds(self, holder, self->rings[0][at]))
            gpus[count++] = self->rings[0][at];
    for (int a = 0; a < count; a++) {
        for (int b = 0; b < a; b++) {
            allfold_path_kind kind = direct_path(self, gpus[a], gpus[b]).kind;
            good.worst = MIN(good.worst, is_nvlink(kind) ? ALLFOLD_PATH_NVSWITCH : kind);
        }
    }
    return graph_shape(&(graph_group){gpus, count, NULL, is_joined, &good});
}

allfold_status machine_survey(machine *self) {
    if (self->ends == 0)
        return ALLFOLD_OK;
    graph joined = gpu_graph(self);
    self->tree[0] = -1;
    TRY(find_rings(self));
    TRY(graph_improve_tree(&joined, self->rings[0], self->tree));
    for (int holder = self->ends; holder < self->count; holder++) {
        allfold_shape *shape = &self->shapes[self->parts[holder].shown.kind];
        *shape = graph_merge_shapes(*shape, shape_within(self, holder));
    }
    return ALLFOLD_OK;
}

/* ---- Transports ---- */

/* Peer access beyond a host bridge is slow or broken on many processors, so it comes last. */
gpu_path machine_gpu_path(const machine *self, int a, int b, double *bandwidth) {
    allfold_path path = direct_path(self, a, b);
    bool peers = !machine_pairing(self, a, b)->no_peer_access;
    bool stages = self->transports & ALLOW_HOST_STAGED;
    *bandwidth = path.bandwidth;
    if (peers && is_nvlink(path.kind) && (self->transports & ALLOW_NVLINK))
        return PATH_NVLINK;
    allfold_path_kind kind = is_nvlink(path.kind) ? kind_in_tree(self, a, b) : path.kind;
    *bandwidth = pcie_bandwidth(self, a, b, kind);
    if (peers && (kind <= ALLFOLD_PATH_PHB || !stages) && (self->transports & ALLOW_PCIE_P2P))
        return PATH_PCIE_P2P;
    return stages ? PATH_HOST_STAGED : PATH_PROXY;
}

static allfold_path machine_path(const machine *self, int a, int b) {
    allfold_path path = direct_path(self, a, b);
    graph joined = gpu_graph(self);
    if (a != b && a < self->ends && b < self->ends) {
        double bandwidth = 0;
        path.transport = gpu_path_name(machine_gpu_path(self, a, b, &bandwidth));
        path.via = graph_via(&joined, a, b);
    } else if (a != b && self->parts[a].shown.kind == ALLFOLD_PART_NUMA_NODE &&
               self->parts[b].shown.kind == ALLFOLD_PART_NUMA_NODE) {
        path.bandwidth = LINKS_SHM_BANDWIDTH * LINKS_CROSS_SOCKET_SHARE;
        path.transport = self->transports & ALLOW_SHM   ? "shm"
                         : self->transports & ALLOW_TCP ? "tcp"
                                                        : NULL;
    }
    return path;
}

static allfold_status check_end(const machine *self, int index) {
    const allfold_part *own = allfold_topology_part(self, index);
    if (own && (own->kind >= ALLFOLD_PART_GPU || own->kind == ALLFOLD_PART_NUMA_NODE))
        return ALLFOLD_OK;
    return error_set(ALLFOLD_ERR_ARGUMENT,
                     "allfold_topology_path: part %d is not a GPU, NIC, NUMA node or rank", index);
}

allfold_status allfold_topology_path(const allfold_topology *topology, int from, int to,
                                     allfold_path *path) {
    if (!topology || !path || path->struct_size < sizeof *path)
        return error_set(ALLFOLD_ERR_ARGUMENT, "allfold_topology_path needs a topology, and a path "
                                               "that starts from ALLFOLD_PATH_INIT");
    TRY(check_end(topology, from));
    TRY(check_end(topology, to));
    size_t given = path->struct_size;
    *path =
        topology->ranks ? machine_rank_path(topology, from, to) : machine_path(topology, from, to);
    path->struct_size = given;
    return ALLFOLD_OK;
}
