/* Counts a machine's parts and paths. */
#include <stdlib.h>

#include "base/util.h"
#include "cli/topo/report.h"

const allfold_part *overview_part(const overview *self, int index) {
    return allfold_topology_part(self->machine, index);
}

allfold_path overview_path(const overview *self, int from, int to) {
    allfold_path path = ALLFOLD_PATH_INIT;
    allfold_topology_path(self->machine, from, to, &path);
    return path;
}

allfold_path overview_hop(const overview *self, int ring, int position) {
    const int *order = allfold_topology_ring(self->machine, ring);
    return overview_path(self, order[position], order[(position + 1) % self->gpus]);
}

double overview_ring_bandwidth(const overview *self, int ring) {
    double least = overview_hop(self, ring, 0).bandwidth;
    for (int position = 1; position < self->gpus; position++) {
        double own = overview_hop(self, ring, position).bandwidth;
        least = MIN(least, own);
    }
    return least;
}

int overview_most_gpus(const overview *self, allfold_part_kind kind) {
    int most = 0;
    for (int holder = self->gpus; overview_part(self, holder); holder++) {
        int count = 0;
        for (int gpu = 0; overview_part(self, holder)->kind == kind && gpu < self->gpus; gpu++)
            for (int at = gpu; at >= 0; at = overview_part(self, at)->parent)
                count += at == holder;
        most = MAX(most, count);
    }
    return most;
}

static void add_rows(overview *self, allfold_part_kind kind) {
    for (int index = 0; overview_part(self, index); index++)
        if (overview_part(self, index)->kind == kind)
            self->rows[self->row_count++] = index;
}

static void count_path(overview *self, allfold_path path) {
    tally *own = self->tallies, *end = own + self->tally_count;
    while (own < end && (own->kind != path.kind || own->links != path.links))
        own++;
    if (own == end)
        self->tallies[self->tally_count++] = (tally){path.kind, path.links, 0, path.bandwidth, 0};
    own->pairs++;
    own->least = MIN(own->least, path.bandwidth);
    own->most = MAX(own->most, path.bandwidth);
}

static int compare_tallies(const void *left, const void *right) {
    const tally *a = left, *b = right;
    return a->links != b->links ? b->links - a->links : (int)a->kind - (int)b->kind;
}

bool overview_open(overview *self, const allfold_topology *machine) {
    *self = (overview){.machine = machine, .gpus = allfold_topology_ends(machine)};
    self->rows = calloc((size_t)allfold_topology_parts(machine), sizeof *self->rows);
    /* At most one for each pair of GPUs; NUMA nodes have one kind of path. */
    self->tallies = calloc((size_t)self->gpus * (size_t)self->gpus + 1, sizeof *self->tallies);
    if (!self->rows || !self->tallies)
        return false;
    for (int index = 0; overview_part(self, index); index++)
        self->counts[overview_part(self, index)->kind]++;
    add_rows(self, self->gpus ? ALLFOLD_PART_GPU : ALLFOLD_PART_NUMA_NODE);
    self->peers = self->row_count;
    add_rows(self, ALLFOLD_PART_NIC);
    for (int a = 0; a < self->peers; a++)
        for (int b = 0; b < a; b++)
            count_path(self, overview_path(self, self->rows[a], self->rows[b]));
    qsort(self->tallies, (size_t)self->tally_count, sizeof *self->tallies, compare_tallies);
    return true;
}

void overview_close(overview *self) {
    free(self->rows);
    free(self->tallies);
}

path_label topo_label(allfold_path_kind kind, int links) {
    static const char *const names[] = {"-",   "X",   "NV",   "NV",  "PIX",
                                        "PXB", "PHB", "NODE", "SYS", "NET"};
    path_label label;
    if (links)
        snprintf(label.chars, sizeof label.chars, "NV%d", links);
    else
        snprintf(label.chars, sizeof label.chars, "%s", names[kind]);
    return label;
}

const char *topo_kind_key(allfold_part_kind kind) {
    static const char *const keys[TOPO_KINDS] = {
        "cluster",     "network_switch", "host", "socket", "numa_node", "host_bridge",
        "pcie_switch", "nvswitch",       "gpu",  "nic",    "rank"};
    return keys[kind];
}

const char *topo_shape_name(allfold_shape shape) {
    return shape == ALLFOLD_SHAPE_MESH ? "mesh" : shape == ALLFOLD_SHAPE_RING ? "ring" : "other";
}
