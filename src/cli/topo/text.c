/* Prints a machine for people. */
#include <string.h>

#include "base/util.h"
#include "cli/topo/report.h"

static const char *const nouns[TOPO_KINDS][2] = {
    [ALLFOLD_PART_HOST] = {"host", "hosts"},
    [ALLFOLD_PART_SOCKET] = {"socket", "sockets"},
    [ALLFOLD_PART_NUMA_NODE] = {"NUMA node", "NUMA nodes"},
    [ALLFOLD_PART_HOST_BRIDGE] = {"host bridge", "host bridges"},
    [ALLFOLD_PART_PCIE_SWITCH] = {"PCIe switch", "PCIe switches"},
    [ALLFOLD_PART_NVSWITCH] = {"NVSwitch", "NVSwitches"},
    [ALLFOLD_PART_GPU] = {"GPU", "GPUs"},
    [ALLFOLD_PART_NIC] = {"NIC", "NICs"}};

static const char *const meanings[] = {[ALLFOLD_PATH_NVLINK] = "direct NVLinks",
                                       [ALLFOLD_PATH_NVSWITCH] = "NVLinks through NVSwitch",
                                       [ALLFOLD_PATH_PIX] = "through one PCIe switch",
                                       [ALLFOLD_PATH_PXB] = "through several PCIe switches",
                                       [ALLFOLD_PATH_PHB] = "through a host bridge",
                                       [ALLFOLD_PATH_NODE] = "between host bridges of a NUMA node",
                                       [ALLFOLD_PATH_SYS] = "between NUMA nodes"};

static const char *name_of(const overview *self, int index) {
    return overview_part(self, index)->name;
}

static void print_counts(const overview *self) {
    const char *separator = "";
    for (int kind = ALLFOLD_PART_SOCKET; kind <= ALLFOLD_PART_NIC; kind++) {
        if (!self->counts[kind] && kind != ALLFOLD_PART_GPU)
            continue;
        printf("%s%d %s", separator, self->counts[kind], nouns[kind][self->counts[kind] != 1]);
        separator = ", ";
    }
    printf("\n\n");
}

static void print_parts(const overview *self, int parent, int depth) {
    const allfold_part *own;
    for (int index = 0; (own = overview_part(self, index)); index++) {
        if (own->parent != parent)
            continue;
        printf("%*s%s%s%s\n", 2 * depth, "", own->name, *own->description ? "  " : "",
               own->description);
        print_parts(self, index, depth + 1);
    }
}

static void print_matrix(const overview *self, const char *title, int count, bool transports) {
    int width = transports ? 12 : 7;
    printf("\n%s\n%-7s", title, "");
    for (int column = 0; column < count; column++)
        printf("%*s", width, name_of(self, self->rows[column]));
    for (int row = 0; row < count; row++) {
        printf("\n%-7s", name_of(self, self->rows[row]));
        for (int column = 0; column < count; column++) {
            allfold_path path = overview_path(self, self->rows[row], self->rows[column]);
            path_label label = topo_label(path.kind, path.links);
            const char *transport = path.transport ? path.transport : "none";
            printf("%*s", width, transports && row != column ? transport : label.chars);
        }
    }
    printf("\n");
}

static void print_tallies(const overview *self) {
    printf("\n%-6s %5s %11s\n", "Path", "pairs", "GB/s");
    for (const tally *own = self->tallies; own < self->tallies + self->tally_count; own++) {
        char rate[64];
        int length = snprintf(rate, sizeof rate, "%.1f", own->least / 1e9);
        if (own->most > own->least)
            snprintf(rate + length, sizeof rate - (size_t)length, "-%.1f", own->most / 1e9);
        printf("%-6s %5d %11s  %s\n", topo_label(own->kind, own->links).chars, own->pairs, rate,
               meanings[own->kind]);
    }
    printf("Rates are nominal, for one direction.\n");
}

static void print_transports(const overview *self) {
    const char *first = overview_path(self, self->rows[0], self->rows[1]).transport;
    bool alike = first;
    for (int a = 0; a < self->peers; a++) {
        for (int b = 0; alike && b < a; b++) {
            const char *own = overview_path(self, self->rows[a], self->rows[b]).transport;
            alike = own && strcmp(own, first) == 0;
        }
    }
    if (alike)
        printf("\nBest transport: %s, for every pair\n", first);
    else
        print_matrix(self, "Best transports", self->peers, true);
}

static void print_detours(const overview *self) {
    int count = 0;
    for (int a = 0; a < self->gpus; a++) {
        for (int b = a + 1; b < self->gpus; b++) {
            int via = overview_path(self, a, b).via;
            if (via >= 0)
                printf("%s%s-%s via %s",
                       count == 0  ? "\nDetours: "
                       : count % 4 ? ", "
                                   : ",\n         ",
                       name_of(self, a), name_of(self, b), name_of(self, via));
            count += via >= 0;
        }
    }
    printf("%s", count ? "\n" : "");
}

static void print_orders(const overview *self) {
    printf("\nShape:");
    for (int kind = ALLFOLD_PART_PCIE_SWITCH; kind >= ALLFOLD_PART_HOST; kind--)
        if (overview_most_gpus(self, kind) > 1)
            printf(" %s in a %s%s", topo_shape_name(allfold_topology_shape(self->machine, kind)),
                   nouns[kind][0], kind == ALLFOLD_PART_HOST ? "\n" : ",");
    for (int ring = 0; ring < allfold_topology_rings(self->machine); ring++) {
        const int *order = allfold_topology_ring(self->machine, ring);
        printf("%s", ring == 0 ? "Ring: " : "Also: ");
        for (int at = 0; at < self->gpus; at++) {
            allfold_path hop = overview_hop(self, ring, at);
            printf(" %s -%s-", name_of(self, order[at]), topo_label(hop.kind, hop.links).chars);
        }
        printf(" %s  (%.1f GB/s)\n", name_of(self, 0), overview_ring_bandwidth(self, ring) / 1e9);
    }
    printf("Tree, as parent>child:");
    for (int gpu = 1; gpu < self->gpus; gpu++)
        printf(" %s>%s", name_of(self, allfold_topology_tree(self->machine)[gpu]),
               name_of(self, gpu));
    printf("\n");
}

void topo_print_text(const overview *self) {
    print_counts(self);
    print_parts(self, -1, 0);
    print_matrix(self, "Paths", self->row_count, false);
    if (self->peers > 1) {
        print_tallies(self);
        print_transports(self);
    } else {
        printf("\nWith one %s there is no path to choose.\n", self->gpus ? "GPU" : "NUMA node");
    }
    print_detours(self);
    if (self->gpus > 1)
        print_orders(self);
}
