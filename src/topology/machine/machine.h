/* What lies behind an allfold_topology, and the readers that fill it. */
#ifndef ALLFOLD_TOPOLOGY_MACHINE_MACHINE_H
#define ALLFOLD_TOPOLOGY_MACHINE_MACHINE_H

#include <hwloc.h>

#include "cuda/devices.h"
#include "cuda/nvml.h"
#include "topology/atlas.h"

enum { MACHINE_MOST_GPUS = NVML_MOST_GPUS, PART_KINDS = ALLFOLD_PART_RANK + 1 };

#define NVLINK_BANDWIDTH 25e9 /* of one link, where nothing says more */

typedef struct part {
    allfold_part shown;
    hwloc_bitmap_t cpus;   /* of a socket; may be NULL */
    double pcie_bandwidth; /* 0 if it is unknown */
    char name[32], description[128];
    char uuid[CUDA_UUID_TEXT], bus_id[CUDA_BUS_ID_TEXT]; /* of a GPU; empty if they are unknown */
} part;

/* What is known of two devices beyond their places in the tree. */
typedef struct pairing {
    allfold_path_kind kind; /* NONE: the tree tells it */
    int links;
    double bandwidth; /* of NVLink */
    bool no_peer_access;
} pairing;

typedef struct allfold_topology {
    part *parts;
    int count, capacity;
    int counts[PART_KINDS];
    int ends;
    int paired; /* the first so many parts have pairings */
    pairing *pairings;
    uint32_t transports; /* ALLOW_ bits */
    allfold_shape shapes[PART_KINDS];
    int ring_count;
    int rings[FABRIC_MOST_RINGS][MACHINE_MOST_GPUS], tree[MACHINE_MOST_GPUS];
    fabric *ranks; /* of a communicator; it then has the rings and the tree */
} machine;

/* ---- parts.c ---- */

/* Appends a part, numbered after those of its kind. Pointers to parts do not survive it. */
allfold_status machine_add(machine *self, allfold_part_kind kind, int parent, int *index);
void machine_renumber(machine *self, int index, int number);
void machine_describe(machine *self, int index, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
allfold_status machine_set_cpus(machine *self, int index, hwloc_const_bitmap_t cpus);

/* Makes room for the pairings of the first `count` parts. */
allfold_status machine_pair(machine *self, int count);

static inline pairing *machine_pairing(const machine *self, int a, int b) {
    return &self->pairings[a * self->paired + b];
}

/* Hands a machine over if `status` is OK, and destroys it otherwise. */
allfold_status machine_finish(machine *self, allfold_status status, machine **made);

/* ---- Readers, each of which fills an empty machine. `name` is for messages. ---- */

allfold_status machine_detect(machine *self, const logger *log);
allfold_status machine_read_file(machine *self, const char *name);
allfold_status machine_read_xml(machine *self, const char *name, const char *xml, int line);
allfold_status machine_read_matrix(machine *self, const char *name, char *contents);

/* Checks the XML that starts at `xml`, on `line`. It blanks comments, and cuts off what follows. */
allfold_status machine_check_xml(const char *name, char *xml, int line);

/* Builds the tree above devices that have only pairings. `cpus` has a set for each GPU, empty where
 * it is unknown, and `nodes` a NUMA node or -1. */
allfold_status machine_infer(machine *self, const hwloc_bitmap_t *cpus, const int *nodes);

#define machine_refuse(name, line, format, ...)                                                    \
    error_set(ALLFOLD_ERR_ARGUMENT, "%.400s, line %d: " format, name, line, ##__VA_ARGS__)

/* ---- paths.c ---- */

/* Finds the rings, the tree and the shapes of a machine's GPUs. */
allfold_status machine_survey(machine *self);

/* The best path between two GPUs that `transports` allows, and the nominal rate of its wires. */
gpu_path machine_gpu_path(const machine *self, int a, int b, double *bandwidth);

/* ---- file.c ---- */

/* The socket of the file that holds all of `binding`, or -1. NULL only checks the file. */
allfold_status machine_find_socket(const char *name, hwloc_const_bitmap_t binding, int *socket);

/* ---- ranks.c ---- */

allfold_status machine_of_ranks(const fabric *ranks, machine **made);
allfold_path machine_rank_path(const machine *self, int from, int to);

#endif
